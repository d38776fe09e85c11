"""The list of jobs, and a job's page: its owner, tools and resume contracts, and the form that starts a run."""

import secrets
from dataclasses import dataclass

from django.db.models import Count
from django.http import HttpResponse
from django.urls import reverse

from narrows import Job
from narrows.definitions import limited
from narrows.definitions.jobs import Member
from narrows.problems import Conflict, NotFound, Problem
from narrows_server.console import startup
from narrows_server.console.pages.display import schema_forms
from narrows_server.console.pages.jobs import schedule_panel
from narrows_server.console.pages.layout import frame, visits
from narrows_server.console.pages.layout.visits import Visit, page
from narrows_server.console.shared import links
from narrows_server.engine.actions import run_start
from narrows_server.engine.jobs import resume_contract
from narrows_server.engine.jobs.app_tools import AppToolset, CallerTool
from narrows_server.engine.jobs.catalog import AnyJob
from narrows_server.principals.roles import Right
from narrows_server.runs import budgets, queries


@dataclass(frozen=True)
class ListedTool:
    name: str
    kind: str
    description: str
    only: str

    @classmethod
    def of(cls, job: AnyJob, member: Member) -> "ListedTool":
        choices = job.toolbox.only.get(member.name)
        only = limited.sentence(member.parameters, choices) if choices else ""
        return cls(member.name, "" if isinstance(member, Job) else member.kind, member.description, only)


@dataclass(frozen=True)
class Contract:
    tool: str
    answers: list[resume_contract.Answer]

    @property
    def gaps(self) -> int:
        return sum(len(answer.gaps) for answer in self.answers)


@dataclass(frozen=True)
class Listing:
    """A job as plain data. Jobs and tools are callable, and a template would call them."""

    name: str
    description: str
    owner: str
    done_when: str
    tools: list[ListedTool]
    contracts: list[Contract]
    budget: str
    schedule: str
    may_start: bool
    may_import: bool
    is_toolset: bool
    is_app: bool

    @classmethod
    def of(cls, visit: Visit, job: AnyJob) -> "Listing":
        return cls(
            job.name,
            job.description,
            job.owner,
            job.check.description if job.check else "",
            [ListedTool.of(job, member) for member in job.toolbox.members.values()],
            [
                Contract(name, resume_contract.of(job, tool, startup.catalog().values()))
                for name, tool in job.writes.items()
                # A contract's advice is for the author of a function, and a coding agent's command has none.
                if not isinstance(tool, CallerTool) or tool.is_a_python_function
            ],
            ", ".join(budgets.spell(measure, most) for measure, most in _budget(job).items()),
            job.schedule.words if job.schedule else "",
            visit.rights.may(Right.START, job.name),
            visit.rights.may(Right.RESOLVE, job.name) and not job.is_toolset,
            job.is_toolset,
            isinstance(job, AppToolset),
        )

    @property
    def gaps(self) -> int:
        return sum(each.gaps for each in self.contracts)


@page()
def job_list(visit: Visit) -> HttpResponse:
    unfinished = queries.visible_runs(visit.rights).filter(finished_at=None)
    counts = dict(unfinished.order_by("job").values_list("job").annotate(Count("id")))
    jobs = _visible(visit)

    def context() -> dict[str, object]:
        return {"listings": [(Listing.of(visit, job), counts.get(name, 0)) for name, job in jobs.items()]}

    return frame.show(visit, "jobs/list.html", "jobs", context, watched=[list(jobs), counts])


@page(posts=True)
def job_page(visit: Visit, name: str) -> HttpResponse:
    if (job := _visible(visit, with_apps=name not in startup.catalog()).get(name)) is None:
        raise NotFound("no_such_job", "There is no such job on this server, or you may not see it.")
    key = secrets.token_urlsafe(16)
    problem = None
    if (posted := visit.posted) is not None:
        try:
            if "schedule" in posted:
                schedule_panel.act(visit, name, posted)
                return visits.redirect(visit.http, visit.http.path)
            queries.require(visit.rights, Right.START, name)
            given = schema_forms.read(schema_forms.filled(schema_forms.of_parameters(job.parameters), posted))
            started = run_start.start(visit.account, startup.catalog(), name, given, key=posted.get("key", ""))
            return visits.redirect(visit.http, reverse("run", args=[started.run.id]))
        except Problem as refusal:
            problem = refusal
        if problem.code == "idempotency_key_reused":
            detail = "This form has already started a run with other input. Send it again to start a second run."
            problem = Conflict(problem.code, detail)

    def context() -> dict[str, object]:
        form = schema_forms.filled(schema_forms.of_parameters(job.parameters), visit.posted)
        return {"job": Listing.of(visit, job), "fields": form, "key": key, "schedule": card, "site": site}

    card = schedule_panel.card(visit, name)
    site = links.site(visit.http)
    return frame.show(visit, "jobs/page.html", "jobs", context, watched=[name, card], problem=problem)


def _budget(job: AnyJob) -> budgets.Amounts:
    """Return the budget of a job's run. A toolset has no model and no children, so those measures are left out."""
    idle = (budgets.Measure.TURNS, budgets.Measure.DEPTH) if job.is_toolset else ()
    return {measure: most for measure, most in budgets.of_root(job.budget).items() if measure not in idle}


def _visible(visit: Visit, *, with_apps: bool = True) -> dict[str, AnyJob]:
    rights = visit.rights
    catalog = startup.catalog_with_apps() if with_apps else startup.catalog()
    return {name: catalog[name] for name in catalog if rights.may(Right.SEE, name) or rights.may(Right.START, name)}
