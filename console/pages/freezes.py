"""The page that freezes writes, lifts a freeze, and lists the writes that each freeze came too late for."""

from collections import Counter
from dataclasses import dataclass

from django.contrib import messages
from django.http import HttpResponse, QueryDict

from narrows.problems import Invalid, Problem
from narrows_server.approvals.authority import freeze_queries
from narrows_server.approvals.models import Freeze
from narrows_server.console import startup
from narrows_server.console.pages.display import tones
from narrows_server.console.pages.display.tones import Status
from narrows_server.console.pages.layout import frame, visits
from narrows_server.console.pages.layout.visits import Visit, page
from narrows_server.engine.actions import freeze_control
from narrows_server.runs.models import Call
from narrows_server.runs.queries import visible_jobs

PAGE = 20
_MOST_CALLS = 20


@dataclass(frozen=True)
class InFlightWrite:
    """A write that had already started when a freeze began."""

    call: Call
    status: Status
    sent_again: bool
    """Whether its receipt is from an attempt that began after the freeze did."""


@dataclass(frozen=True)
class Report:
    """A freeze, with what became of the writes that were in flight."""

    freeze: Freeze
    may_lift: bool
    writes: list[InFlightWrite]
    """The writes that were in flight, with those that have no outcome first."""
    outcomes: list[tuple[str, int]]
    count: int


@page(posts=True)
def freeze_page(visit: Visit) -> HttpResponse:
    problem = None
    if visit.posted is not None:
        try:
            _act(visit, visit.posted)
            return visits.redirect(visit.http, visit.http.path)
        except Problem as refusal:
            problem = refusal
    number = visit.page_number
    found = list(freeze_queries.all_of(visit.rights)[(number - 1) * PAGE : number * PAGE + 1])
    calls = freeze_queries.in_flight_of(visit.rights, found[:PAGE])
    reports = [_report(visit, freeze, calls[freeze.pk]) for freeze in found[:PAGE]]

    def context() -> dict[str, object]:
        return {
            "active": [each for each in reports if not each.freeze.lifted_at],
            "lifted": [each for each in reports if each.freeze.lifted_at],
            "choices": _choices(visit),
            "submitted": {name: visit.form_field(name) for name in ("action", "what", "freeze", "reason")},
            "previous": number - 1,
            "following": number + 1 if len(found) > PAGE else None,
        }

    watched = [(each.freeze.pk, each.freeze.lifted_at, each.outcomes) for each in reports]
    return frame.show(visit, "freezes/page.html", "freezes", context, watched=watched, problem=problem)


def _act(visit: Visit, posted: QueryDict) -> None:
    action, reason, number = (posted.get(name, "") for name in ("action", "reason", "freeze"))
    job, slash, tool = posted.get("what", "").rpartition("/")
    if action == "freeze" and slash:
        freeze_control.freeze(visit.account, startup.catalog_with_apps(), reason, job=job, tool=tool)
        messages.success(visit.http, "Frozen. No such write starts from now on.")
    elif action == "lift" and number.isascii() and number.isdigit() and len(number) < 10:
        freeze_control.lift(visit.account, int(number), reason)
        messages.success(visit.http, "The freeze was lifted.")
    else:
        raise Invalid("invalid_action", "Choose what to freeze, or a freeze to lift. Nothing was changed.")


def _choices(visit: Visit) -> list[tuple[str, list[tuple[str, str]]]]:
    """Return what the viewer may freeze, under headings. A value is `job/tool`, where a blank means all."""
    catalog = startup.catalog_with_apps()
    everywhere = freeze_control.may_freeze(visit.rights, "")
    jobs = sorted(job for job in visible_jobs(visit.rights) if freeze_control.may_freeze(visit.rights, job))
    writes = [(job, tool) for job in jobs if job in catalog for tool in sorted(catalog[job].writes)]
    tools = sorted({tool for job in catalog.values() for tool in job.writes}) if everywhere else []
    headed = {
        "Everything": [("/", "All writes")] if everywhere else [],
        "One job": [(f"{job}/", f"The job {job}") for job in jobs],
        "One tool, in every job": [(f"/{tool}", f"The tool {tool}") for tool in tools],
        "One tool of one job": [(f"{job}/{tool}", f"{tool} in {job}") for job, tool in writes],
    }
    return [(heading, options) for heading, options in headed.items() if options]


def _report(visit: Visit, freeze: Freeze, calls: list[Call]) -> Report:
    writes = [
        InFlightWrite(
            call,
            tones.of_call(call, call.run, visit.now),
            bool(call.applied_attempt and call.applied_attempt.started_at > freeze.frozen_at),
        )
        for call in sorted(calls, key=lambda call: (call.settled_at is not None, call.created_at))
    ]
    outcomes = Counter(write.status.word for write in writes).most_common()
    return Report(
        freeze, freeze_control.may_freeze(visit.rights, freeze.job), writes[:_MOST_CALLS], outcomes, len(writes)
    )
