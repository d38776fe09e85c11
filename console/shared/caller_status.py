"""Describing an app's call to its caller, with the step that the caller should take next."""

from datetime import datetime
from functools import partial
from uuid import UUID

from narrows.apps.protocol import CallerStatus, GrantedAttempt, Question
from narrows.values import codec
from narrows_server.approvals.models import Request
from narrows_server.console.shared import call_status
from narrows_server.database import clock
from narrows_server.engine.callers import asking
from narrows_server.engine.jobs.app_tools import CALLER
from narrows_server.principals.models import Account
from narrows_server.principals.queries import rights_of
from narrows_server.runs.actions import external_calls, leases
from narrows_server.runs.models import Attempt, Call, OutsideCall, Run, Target
from narrows_server.runs.states import AttemptState, CallState, Wait

_WHILE_HELD_SECONDS = 1.0


def of(
    account: Account, app: str, call_id: UUID, site: str, *, question: Question | None = None, caller: str = ""
) -> CallerStatus:
    """Return the status of the account's own call. Only the `caller` that has claimed it is told to run it."""
    external_call = asking.own_call(account, app, call_id)
    status = call_status.of(rights_of(account), call_id, site)
    run, now = external_call.run, clock.now()
    attempt = _granted_to(caller, call_id, now) if caller else None
    notes = Call.objects.get(pk=call_id).receipt_notes if status.state == CallState.APPLIED else ""
    with_step = partial(CallerStatus, **dict(status), notes=codec.loads(notes or "{}"))
    if status.is_final:
        external_calls.mark_delivered(external_call)
        return with_step(step="done")
    if attempt:
        return with_step(step="run", attempt=attempt)
    if question:
        return with_step(step="answer", question=question)
    if leases.is_ready(run, now, {CALLER}):
        return with_step(step="claim")
    claim_in = _claim_in(run, status.state, now)
    return with_step(step="wait", claim_in=claim_in, blocked_by=_blocker(account, external_call))


def _granted_to(caller: str, call_id: UUID, now: datetime) -> GrantedAttempt | None:
    attempt = Attempt.objects.filter(call=call_id, worker=caller, state=AttemptState.SENT).first()
    if attempt is None or attempt.held_until is None or attempt.request_id is None:
        return None
    return GrantedAttempt(
        number=attempt.number,
        arguments=codec.loads(attempt.arguments),
        facts=Request.objects.get(pk=attempt.request_id).proposal.facts,
        approvers=codec.loads(attempt.approvers),
        deadline=attempt.deadline,
        lease_seconds=max((min(attempt.held_until, attempt.deadline) - now).total_seconds(), 0),
    )


def _claim_in(run: Run, state: str, now: datetime) -> float | None:
    """Return when a pause of Narrows' own ends, such as that before a hook is tried again. None for any other wait."""
    if run.leased_by:
        return _WHILE_HELD_SECONDS
    if run.due_at and (run.waiting_for == Wait.RETRY or state == CallState.UNKNOWN):
        return max((run.due_at - now).total_seconds(), 0)
    return None


def _blocker(account: Account, external_call: OutsideCall) -> str | None:
    """Return the id of the caller's own unknown write that holds this call's target, if there is one."""
    run = external_call.run
    if run.blocked_on_id is None:
        return None
    holder = Target.objects.filter(name=run.blocked_on_id).values("holder")
    holders = Call.objects.filter(pk__in=holder, state=CallState.UNKNOWN)
    own = holders.filter(run__job=run.job_id, run__started_by=account, run__on_behalf_of=run.on_behalf_of_id).first()
    return str(own.id) if own else None
