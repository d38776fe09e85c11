"""The run page: its three proofs, why it waits, its writes, phases and history, and the ways to steer it."""

import secrets
from collections import Counter
from uuid import UUID

from django.contrib import messages
from django.db.models import Count
from django.http import HttpResponse, QueryDict

from approvals import guidance
from approvals import queries as approvals
from approvals.states import RequestState
from console import startup
from console.pages import frame, proofs, signals, timeline, tones, visits
from console.pages.visits import Visit, page
from engine.actions import starting, steering
from narrows.problems import Invalid, NotFound, Problem
from principals.roles import Right
from runs import queries
from runs.models import Run
from runs.states import MOVING, RunState

_MOST_SHOWN = 50


@page(posts=True)
def run_page(visit: Visit, run_id: UUID) -> HttpResponse:
    run, problem = queries.visible_run(visit.rights, run_id), None
    if visit.posted is not None:
        try:
            _act(visit, run, visit.posted)
            return visits.go(visit.http, visit.http.path)
        except Problem as refusal:
            run, problem = queries.visible_run(visit.rights, run_id), refusal
    overdue = run.requests.filter(approvals.in_state(RequestState.EXPIRED, visit.now)).count()
    return frame.show(
        visit,
        "runs/page.html",
        "runs",
        lambda: {**_record(visit, run), **_history(visit, run), **_controls(visit, run)},
        watched=[run.events, run.state, overdue],
        problem=problem,
    )


@page()
def event_page(visit: Visit, run_id: UUID, number: int) -> HttpResponse:
    run = queries.visible_run(visit.rights, run_id)
    if not 1 <= number <= run.events:
        raise NotFound("no_such_event", f"This run has events 1 to {run.events}.")

    def context() -> dict[str, object]:
        return {"run": run, "entry": timeline.entry(queries.whole_event(run.id, number))}

    return frame.show(visit, "runs/event.html", "runs", context, watched=number)


def _act(visit: Visit, run: Run, posted: QueryDict) -> None:
    match posted.get("action"):
        case "cancel":
            steering.cancel(visit.account, run.id, posted.get("reason", ""))
        case "pause":
            steering.pause(visit.account, run.id, posted.get("reason", ""))
        case "resume":
            steering.resume(visit.account, run.id)
        case "signal":
            _signal(visit, run, posted)
        case _:
            raise Invalid("invalid_action", "Choose to cancel, pause, resume or send a signal.")


def _signal(visit: Visit, run: Run, posted: QueryDict) -> None:
    queries.require(visit.rights, Right.START, run.job_id)
    catalog = startup.catalog()
    for form in signals.forms(catalog.get(run.job_id), run, posted):
        if form.name == posted.get("signal"):
            starting.send_signal(visit.account, catalog, run.id, form.name, form.value(), key=posted.get("key", ""))
            return messages.success(visit.http, f"The signal {form.name} was sent.")
    raise Invalid("invalid_signal", "The run does not wait for that signal, so nothing was sent.")


def _record(visit: Visit, run: Run) -> dict[str, object]:
    latest = {request.call_id: request for request in approvals.latest_requests(run.id)}
    asked = Counter[str](request.state_at(visit.now) for request in latest.values())
    calls = Counter(dict(run.calls.order_by().values_list("state").annotate(Count("id"))))
    writes = []
    for call in run.calls.defer("arguments", "grounds", "observed").order_by("-position")[:_MOST_SHOWN]:
        request = latest.get(call.id)
        decision = tones.REQUESTS[request.state_at(visit.now)] if request else None
        writes.append((call, request, decision, tones.CALLS[call.state]))
    return {
        "run": run,
        "proofs": proofs.of_run(run, asked, calls, approvals.approvers(run.id)),
        "writes": writes[::-1],
        "write_count": calls.total(),
        "pending": [each for each in latest.values() if each.state_at(visit.now) == RequestState.PENDING],
        "escalations": [(each, guidance.guidance(each.kind).title) for each in approvals.open_escalations(run.id)],
    }


def _history(visit: Visit, run: Run) -> dict[str, object]:
    asked, everything = visit.asked("before"), bool(visit.asked("all"))
    before = int(asked) if asked.isdecimal() and len(asked) < 10 else None
    return {
        "timeline": timeline.of(run, before=before, everything=everything),
        "everything": everything,
        "before": before,
        "phases": [timeline.entry(each) for each in queries.latest_events(run.id, _MOST_SHOWN, only="phase.done")],
    }


def _controls(visit: Visit, run: Run) -> dict[str, object]:
    steers, posted = visit.rights.may(Right.STEER, run.job_id), visit.posted
    may_signal = not run.is_final and visit.rights.may(Right.START, run.job_id)
    return {
        "may_cancel": not run.is_final and steering.may_cancel(visit.rights, run),
        "may_pause": steers and run.state in MOVING,
        "may_resume": steers and run.state == RunState.PAUSED,
        "signals": signals.forms(startup.catalog().get(run.job_id), run, posted) if may_signal else [],
        "key": secrets.token_urlsafe(16),
        "tried": {name: visit.typed(name) for name in ("action", "signal", "reason")},
    }
