"""Cancel, pause and resume runs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from uuid import UUID

from narrows import Revoked
from narrows.problems import Conflict
from narrows_server.approvals.actions import escalations, requests
from narrows_server.approvals.queries.request_queries import halting_escalations, open_escalations
from narrows_server.approvals.states import ABOUT_AN_EFFECT, EscalationKind
from narrows_server.engine.actions import inputs
from narrows_server.engine.wakeups import wake_worker
from narrows_server.principals.models import Account
from narrows_server.principals.queries import rights_of
from narrows_server.principals.roles import Right, Rights
from narrows_server.runs import queries
from narrows_server.runs.actions import lifecycle
from narrows_server.runs.changes import Change, changing
from narrows_server.runs.models import Call, Run
from narrows_server.runs.states import MOVING, RunState


def may_cancel(rights: Rights, run: Run) -> bool:
    return queries.is_own(rights, run) or rights.may(Right.CONTROL, run.root_job_id)


def cancel(account: Account, run_id: UUID, reason: str = "") -> list[Call]:
    """Cancel a run, and return the writes that had already started. Cancelling does not stop or undo those."""
    reason = inputs.reason(reason, required=False)
    with _controlling(account, run_id, own_is_enough=True) as change:
        if change.run.state != RunState.CANCELLED:
            _require_possible(change, "cancelled", not change.run.is_final)
            cancel_run(change, inputs.with_reason(f"Cancelled by {account.username}", reason))
        return list(queries.started_calls(change.run))


def pause(account: Account, run_id: UUID, reason: str = "") -> None:
    """Stop a run from starting anything more. A write in flight finishes, and a request's deadlines still pass."""
    reason = inputs.reason(reason, required=False)
    with _controlling(account, run_id) as change:
        if change.run.state != RunState.PAUSED:
            _require_possible(change, "paused", change.run.state in MOVING)
            lifecycle.pause(change, inputs.with_reason(f"Paused by {account.username}", reason))


def resume(account: Account, run_id: UUID) -> None:
    with _controlling(account, run_id) as change:
        _require_possible(change, "resumed", change.run.state == RunState.PAUSED)
        if open_escalations(run_id).filter(kind=EscalationKind.BUDGET).exists():
            raise Conflict("budget_spent", "The run has spent its budget. It goes on when an owner extends that.")
        unpause(change)


def unpause(change: Change) -> None:
    """Let a paused run go on, or return it to `escalated` if an escalation still halts it."""
    change.go_on()
    escalation = halting_escalations(change.run.id).first()
    if escalation:
        change.move(RunState.ESCALATED, escalation.summary)
    change.record("run.resumed", state=change.run.state)


def wake_all(account: Account, run_ids: Iterable[UUID]) -> None:
    """Wake these runs, so that a change shows sooner. Votes and claims do not rely on it: they check for themselves."""
    for run_id in set(run_ids):
        with changing(run_id, account.actor) as change:
            change.wake()
        wake_worker(run_id)


def cancel_run(change: Change, reason: str) -> None:
    """Cancel a run and every run under it, in one commit."""
    for each in (*change.below(), change):
        _cancel_one(each, reason)


def _cancel_one(change: Change, reason: str) -> None:
    requests.refuse_waiting(change, Revoked(reason), granted_too=True)
    for escalation in open_escalations(change.run.id).exclude(kind__in=ABOUT_AN_EFFECT):
        escalations.close(change, escalation, None, reason)
    started = sorted({call.tool for call in queries.started_calls(change.run)})
    if started:
        reason = f"{reason.removesuffix('.')}. {', '.join(started)} had already started, and is not undone."
    lifecycle.finish(change, RunState.CANCELLED, reason, Revoked)
    if change.run.leased_by or queries.open_calls(change.run.id).exists():
        change.wake()


@contextmanager
def _controlling(account: Account, run_id: UUID, *, own_is_enough: bool = False) -> Iterator[Change]:
    """Check the account's right to control a run, lock the run for the block, and then wake its worker."""
    rights = rights_of(account)
    run = queries.visible_run(rights, run_id)
    if not (own_is_enough and may_cancel(rights, run)):
        queries.require(rights, Right.CONTROL, run.root_job_id)
    with changing(run_id, account.actor) as change:
        yield change
    wake_worker(run_id)


def _require_possible(change: Change, participle: str, possible: bool) -> None:
    if not possible:
        code = "run_finished" if change.run.is_final else "wrong_state"
        raise Conflict(code, f"The run is {change.run.state}, so it cannot be {participle}.")
