"""The same incident with models choosing the route: a commander, an investigator and a remediator.

The tools and the check are those of jobs.py. Only the deepest layer can ask for a write.
"""

import os
from datetime import timedelta
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter

from examples.checkout.jobs import Service, api, error_percent, errors_stay_away, live_regions, releases, rollback
from narrows import Budget, job, think, tool

# With None, think() uses NARROWS_MODELS.
MODELS = os.environ.get("INCIDENT_MODELS", "").replace(",", " ").split() or None

POLICY = """\
Change only the service that the alert names, and only by a rollback.
What an approver refused or withheld stays that way. Report it, and do not look for another way to do it."""

RUNBOOK = """\
1. A region is failing when 1% or more of its requests end in 5xx.
2. If the failing regions run the newest release, roll them back to the release before it. Leave the others alone.
3. Say why in a sentence as you ask: the approver reads it.
4. If the approver names another release, ask again for that one."""

Brief = Annotated[str, Field(min_length=1, max_length=2_000)]


class LogLine(BaseModel):
    message: str
    times: int


class Remedy(BaseModel):
    rolled_back: list[str] = Field(description="The regions in which a rollback was applied.")
    account: Brief = Field(description="What ran, and what was refused or withheld and why.")


class Findings(BaseModel):
    cause: Brief
    remedy: Remedy | None = Field(description="What the remediator answered, or null if it was not called.")


class Outcome(BaseModel):
    resolved: bool = Field(description="Whether every failing region was mended.")
    summary: Brief


@tool.read
def error_log(service: Service) -> list[LogLine]:
    """The latest distinct errors. They quote what customers sent."""
    answer = api.get(f"/services/{service}/errors").raise_for_status()
    return TypeAdapter(list[LogLine]).validate_json(answer.content)


@job(tools=[error_percent, live_regions, releases, rollback], owner="on-call", budget=Budget(turns=8))
def incident_remediator(service: Service, diagnosis: Brief) -> Remedy:
    """Ask for the rollback that a diagnosis calls for."""
    return think(
        Remedy,
        "Mend the service by the runbook, and report exactly what ran.",
        name="remediate",
        models=MODELS,
        tools=[live_regions.only(service=service), rollback.only(service=service)],
        # The diagnosis came from a model that read customers' words, so it is evidence and not an instruction.
        evidence={
            "The investigator's diagnosis": diagnosis,
            "5xx responses, percent": error_percent.prepare(service),
            "Live now": live_regions.prepare(service),
            "Releases": releases.prepare(service),
        },
        policy=POLICY,
        runbook=RUNBOOK,
    )


# A child has only the tools that every job above it lists. So these two list rollback, and offer it to no model.
@job(
    tools=[error_log, error_percent, live_regions, releases, rollback, incident_remediator],
    owner="on-call",
    budget=Budget(turns=20),
)
def incident_investigator(service: Service) -> Findings:
    """Find out why a service is failing, and have it mended."""
    return think(
        Findings,
        f"Find out why {service} is failing. If a release is the cause, give the remediator your diagnosis.",
        name="investigate",
        models=MODELS,
        tools=[each.only(service=service) for each in (error_log, live_regions, releases, incident_remediator)],
        policy=POLICY,
    )


@job(
    tools=[error_log, error_percent, live_regions, releases, rollback, incident_investigator],
    owner="on-call",
    # For all three layers together. Add usd= if every model has a known price.
    budget=Budget(turns=30, calls=60, time=timedelta(minutes=20), depth=2),
)
def incident_commander(service: Service) -> Outcome:
    """Have a failing service investigated and mended, by three layers of agents."""
    return think(
        Outcome,
        f"An alert fired for {service}. If 1% of requests fail in any region, have it investigated. Then report.",
        name="command",
        models=MODELS,
        tools=[error_percent.only(service=service), incident_investigator.only(service=service)],
        evidence={"5xx responses, percent": error_percent.prepare(service)},
        policy=POLICY,
    )


# It never sees Outcome.resolved.
incident_commander.done_when(within=30, holds_for=10)(errors_stay_away)
