"""The run page: its three proofs, why it waits, its writes, phases and history, and its controls."""

import secrets
from collections import defaultdict
from uuid import UUID

from django.contrib import messages
from django.http import HttpResponse, QueryDict

from narrows.problems import Invalid, NotFound, Problem
from narrows_server.approvals.queries import items
from narrows_server.console import startup
from narrows_server.console.pages.display import timeline, tones, tracebacks
from narrows_server.console.pages.layout import frame, visits
from narrows_server.console.pages.layout.visits import Visit, page
from narrows_server.console.pages.runs import agent_panel, signal_forms, write_list
from narrows_server.engine.actions import acceptance, run_control, run_start
from narrows_server.engine.continuations import provenance
from narrows_server.engine.maintenance import erasure
from narrows_server.principals.queries import acceptors
from narrows_server.principals.roles import Right
from narrows_server.runs import history, queries, series_queries
from narrows_server.runs.models import Run
from narrows_server.runs.states import MOVING, Extent, RunState

_MOST_SHOWN = 50
_MOST_REASONS = 8


@page(posts=True)
def run_page(visit: Visit, run_id: UUID) -> HttpResponse:
    run = queries.visible_run(visit.rights, run_id)
    problem = None
    if visit.posted is not None:
        try:
            _act(visit, run, visit.posted)
            return visits.redirect(visit.http, visit.http.path)
        except Problem as refusal:
            run = queries.visible_run(visit.rights, run_id)
            problem = refusal

    def context() -> dict[str, object]:
        parts = (write_list.of(run, visit.now), agent_panel.of(run), _coverage(run), _history(visit, run))
        return {
            name: value for part in (*parts, _controls(visit, run), _series(visit, run)) for name, value in part.items()
        }

    watched = write_list.watched(run, visit.now)
    return frame.show(visit, "runs/page.html", "runs", context, watched=watched, problem=problem)


@page()
def event_page(visit: Visit, run_id: UUID, number: int) -> HttpResponse:
    run = queries.visible_run(visit.rights, run_id)
    if not 1 <= number <= run.events:
        raise NotFound("no_such_event", f"This run has events 1 to {run.events}.")

    def context() -> dict[str, object]:
        return {"run": run, "entry": timeline.entries_of(run.id, [history.whole_event(run.id, number)])[0]}

    return frame.show(visit, "runs/event.html", "runs", context, watched=number)


def _act(visit: Visit, run: Run, posted: QueryDict) -> None:
    match posted.get("action"):
        case "cancel":
            run_control.cancel(visit.account, run.id, posted.get("reason", ""))
        case "pause":
            run_control.pause(visit.account, run.id, posted.get("reason", ""))
        case "resume":
            run_control.resume(visit.account, run.id)
        case "accept":
            acceptance.accept(visit.account, run.id, posted.get("reason", ""))
        case "reject":
            acceptance.reject(visit.account, run.id, posted.get("reason", ""))
        case "erase":
            erasure.erase_as(visit.account, visit.presence, run.id, posted.get("reason", ""))
        case "signal":
            _signal(visit, run, posted)
        case _:
            raise Invalid("invalid_action", "Choose to cancel, pause, resume, accept, reject, erase or send a signal.")


def _signal(visit: Visit, run: Run, posted: QueryDict) -> None:
    queries.require(visit.rights, Right.START, run.root_job_id)
    catalog = startup.catalog()
    for form in signal_forms.forms(catalog.get(run.job_id), run, posted):
        if form.name == posted.get("signal"):
            run_start.send_signal(visit.account, catalog, run.id, form.name, form.value(), key=posted.get("key", ""))
            return messages.success(visit.http, f"The signal {form.name} was sent.")
    raise Invalid("invalid_signal", "The run does not wait for that signal, so nothing was sent.")


def _coverage(run: Run) -> dict[str, object]:
    if (covered := items.coverage(run.id)) is None:
        return {}
    unapplied = items.unapplied(run.id, _MOST_REASONS)
    by_job = defaultdict(list)
    for name, why in covered.left_by_job.items():
        by_job[why].append(name)
    left = sorted(by_job.items(), key=lambda pair: -len(pair[1]))[:_MOST_REASONS]
    listed = sum(count for *_, count in unapplied) + sum(len(names) for _, names in left)
    return {
        "coverage": covered,
        "unapplied": [(tones.CALLS[state], reason, count) for state, reason, count in unapplied],
        "left_by_job": left,
        "other_reasons": covered.unresolved - listed,
        "reported": history.latest_events(run.id, 1, only="coverage.done"),
    }


def _history(visit: Visit, run: Run) -> dict[str, object]:
    before = visit.before
    everything = bool(visit.query_param("all"))
    return {
        "timeline": timeline.of(run, before=before, everything=everything),
        "tracebacks": tracebacks.latest(run.id),
        "everything": everything,
        "before": before,
        "returned": history.latest_events(run.id, 1, only="run.returned") if run.result else [],
        "phases": [timeline.entry(each) for each in history.latest_events(run.id, _MOST_SHOWN, only="phase.done")],
    }


def _series(visit: Visit, run: Run) -> dict[str, object]:
    """Return the run's links to the runs of its series, and whether the viewer may start it again."""
    linked = [*filter(None, [run.started_again_from]), *series_queries.started_again_as(run)]
    visible = queries.visible_runs(visit.rights).defer("input", "result").in_bulk(linked)
    job = startup.catalog().get(run.root_job_id)
    has_code = job is not None and not job.is_toolset and not run.extent
    return {
        "started_from": visible.get(run.started_again_from),
        "started_as": [visible[each] for each in linked if each in visible and each != run.started_again_from],
        "may_start_again": has_code and not run.erased_at and visit.rights.may(Right.START, run.root_job_id),
    }


def _controls(visit: Visit, run: Run) -> dict[str, object]:
    may_control = visit.rights.may(Right.CONTROL, run.root_job_id)
    posted = visit.posted
    may_signal = not run.is_final and not run.extent and visit.rights.may(Right.START, run.root_job_id)
    awaits_acceptance = bool(run.acceptor) and run.state in MOVING
    accepts = list(acceptors(run.acceptor, run.root_job_id)) if awaits_acceptance else []
    return {
        "awaits_acceptance": awaits_acceptance,
        "acceptors": accepts,
        "has_job_page": run.extent == Extent.CALLER or run.job_id in startup.catalog(),
        "may_accept": visit.account in accepts,
        "may_cancel": not run.is_final and run_control.may_cancel(visit.rights, run),
        "may_pause": may_control and run.state in MOVING,
        "may_resume": may_control and run.state == RunState.PAUSED,
        "may_erase": run.is_final
        and not (run.parent_id or run.erased_at)
        and visit.rights.may(Right.CHANGE_RULES, run.job_id),
        "may_export": may_control and run.parent_id is None and not (run.extent or run.is_final or run.restored_at),
        "handed_over": may_control and run.state == RunState.CANCELLED and provenance.was_handed_over(run),
        "signals": signal_forms.forms(startup.catalog().get(run.job_id), run, posted) if may_signal else [],
        "key": secrets.token_urlsafe(16),
        "submitted": {name: visit.form_field(name) for name in ("action", "signal", "reason")},
    }
