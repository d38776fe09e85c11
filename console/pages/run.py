"""The run page: its three proofs, why it waits, its writes, phases and history, and the ways to steer it."""

import secrets
from collections import Counter, defaultdict
from decimal import Decimal
from uuid import UUID

from django.contrib import messages
from django.db.models import Count
from django.http import HttpResponse, QueryDict

from approvals import guidance, items
from approvals import queries as approvals
from approvals.states import RequestState
from console import startup
from console.pages import frame, proofs, signals, timeline, tones, visits
from console.pages.visits import Visit, page
from engine.actions import accepting, starting, steering
from narrows.problems import Invalid, NotFound, Problem
from principals.queries import acceptors
from principals.roles import Right
from runs import queries
from runs.models import Run
from runs.states import MOVING, RunState

_MOST_SHOWN = 50
_MOST_NOTICES = 3
_MOST_REASONS = 8


@page(posts=True)
def run_page(visit: Visit, run_id: UUID) -> HttpResponse:
    run, problem = queries.visible_run(visit.rights, run_id), None
    if visit.posted is not None:
        try:
            _act(visit, run, visit.posted)
            return visits.go(visit.http, visit.http.path)
        except Problem as refusal:
            run, problem = queries.visible_run(visit.rights, run_id), refusal
    overdue = run.requests.filter(approvals.in_state(RequestState.EXPIRED, visit.now), place=None).count()
    return frame.show(
        visit,
        "runs/page.html",
        "runs",
        lambda: {**_record(visit, run), **_coverage(run), **_history(visit, run), **_controls(visit, run)},
        watched=[run.events, run.state, overdue, tones.has_worker(run, visit.now)],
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
        case "accept":
            accepting.accept(visit.account, run.id, posted.get("reason", ""))
        case "reject":
            accepting.reject(visit.account, run.id, posted.get("reason", ""))
        case "signal":
            _signal(visit, run, posted)
        case _:
            raise Invalid("invalid_action", "Choose to cancel, pause, resume, accept, reject or send a signal.")


def _signal(visit: Visit, run: Run, posted: QueryDict) -> None:
    queries.require(visit.rights, Right.START, run.root_job_id)
    catalog = startup.catalog()
    for form in signals.forms(catalog.get(run.job_id), run, posted):
        if form.name == posted.get("signal"):
            starting.send_signal(visit.account, catalog, run.id, form.name, form.value(), key=posted.get("key", ""))
            return messages.success(visit.http, f"The signal {form.name} was sent.")
    raise Invalid("invalid_signal", "The run does not wait for that signal, so nothing was sent.")


def _record(visit: Visit, run: Run) -> dict[str, object]:
    now, asked = visit.now, approvals.decisions(run.id, visit.now)
    calls = Counter(dict(run.calls.order_by().values_list("state").annotate(Count("id"))))
    alone = run.calls.filter(batch=None)
    shown = list(alone.defer("arguments", "grounds", "observed").order_by("-position")[:_MOST_SHOWN])
    latest = {request.call_id: request for request in approvals.latest_requests(run.id).filter(call__in=shown)}
    writes = []
    for call in shown[::-1]:
        request = latest.get(call.id)
        decision = tones.REQUESTS[request.state_at(now)] if request else None
        writes.append((call, request, decision, tones.of_call(call, run, now)))
    decided = run.requests.filter(place=None).select_related("grant").defer("text").order_by("-created_at")
    pending = list(decided.filter(approvals.in_state(RequestState.PENDING, now))[:_MOST_NOTICES])
    filled, escalations = approvals.seats_filled(pending), approvals.open_escalations(run.id)
    rules = approvals.granting_rules(run.id)
    return {
        "run": run,
        "proofs": proofs.of_run(run, now, asked, calls, approvals.approvers(run.id), rules),
        "by_rule": sum(rules.values()),
        "writes": writes,
        "write_count": alone.count(),
        "batches": [(each, tones.REQUESTS[each.state_at(now)]) for each in decided.filter(call=None)[:_MOST_SHOWN]][
            ::-1
        ],
        "pending": [(each, filled[each.id]) for each in pending],
        "escalations": [(each, guidance.guidance(each.kind).title) for each in escalations[:_MOST_NOTICES]],
        "more_escalations": max(0, escalations.count() - _MOST_NOTICES),
        "cost": None if run.cost_micro_usd is None else _dollars(run.cost_micro_usd),
    }


def _coverage(run: Run) -> dict[str, object]:
    if (covered := items.coverage(run.id)) is None:
        return {}
    unapplied, by_job = items.unapplied(run.id, _MOST_REASONS), defaultdict(list)
    for name, why in covered.left_by_job.items():
        by_job[why].append(name)
    left = sorted(by_job.items(), key=lambda pair: -len(pair[1]))[:_MOST_REASONS]
    listed = sum(count for *_, count in unapplied) + sum(len(names) for _, names in left)
    return {
        "coverage": covered,
        "unapplied": [(tones.CALLS[state], reason, count) for state, reason, count in unapplied],
        "left_by_job": left,
        "other_reasons": covered.unresolved - listed,
        "reported": queries.latest_events(run.id, 1, only="coverage.done"),
    }


def _dollars(millionths: int) -> str:
    """Cents, or as many places as show that it is not nothing."""
    amount = Decimal(millionths).scaleb(-6)
    return f"${amount:,.2f}" if amount >= 1 or not millionths % 10_000 else f"${amount.normalize():f}"


def _history(visit: Visit, run: Run) -> dict[str, object]:
    asked, everything = visit.asked("before"), bool(visit.asked("all"))
    before = int(asked) if asked.isdecimal() and len(asked) < 10 else None
    return {
        "timeline": timeline.of(run, before=before, everything=everything),
        "everything": everything,
        "before": before,
        "returned": queries.latest_events(run.id, 1, only="run.returned") if run.result else [],
        "phases": [timeline.entry(each) for each in queries.latest_events(run.id, _MOST_SHOWN, only="phase.done")],
    }


def _controls(visit: Visit, run: Run) -> dict[str, object]:
    steers, posted = visit.rights.may(Right.STEER, run.root_job_id), visit.posted
    may_signal = not run.is_final and visit.rights.may(Right.START, run.root_job_id)
    awaits_acceptance = bool(run.acceptor) and run.state in MOVING
    accepts = list(acceptors(run.acceptor, run.root_job_id)) if awaits_acceptance else []
    return {
        "awaits_acceptance": awaits_acceptance,
        "acceptors": accepts,
        "has_job_page": run.job_id in startup.catalog(),
        "may_accept": visit.account in accepts,
        "may_cancel": not run.is_final and steering.may_cancel(visit.rights, run),
        "may_pause": steers and run.state in MOVING,
        "may_resume": steers and run.state == RunState.PAUSED,
        "signals": signals.forms(startup.catalog().get(run.job_id), run, posted) if may_signal else [],
        "key": secrets.token_urlsafe(16),
        "tried": {name: visit.typed(name) for name in ("action", "signal", "reason")},
    }
