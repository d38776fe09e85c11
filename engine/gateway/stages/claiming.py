"""Stage 4, claim: spend the grant, in the one commit that divides a write that has not run from one that may have."""

import time
from datetime import datetime, timedelta

from narrows.values import codec
from narrows_server.approvals.actions import requests
from narrows_server.approvals.queries.compiled_reads import latest_request
from narrows_server.approvals.states import RequestState
from narrows_server.engine.attempts import once_conflicts
from narrows_server.engine.execution.context import Execution
from narrows_server.engine.execution.interruptions import Objection, Woken
from narrows_server.engine.gateway.checks import authorization, rewind, target_holds
from narrows_server.engine.gateway.stage_results import Claim, PreflightResult
from narrows_server.engine.jobs.app_tools import CallerTool
from narrows_server.engine.monitoring import metrics
from narrows_server.engine.user_code import fault_points
from narrows_server.runs.actions import calls, once
from narrows_server.runs.changes import Change
from narrows_server.runs.models import Attempt, Call
from narrows_server.runs.states import AttemptState, CallState
from narrows_server.runs.worker_queries import attempts_of


def claim(
    execution: Execution, call: Call, preflight_result: PreflightResult, *, not_after: datetime | None = None
) -> Claim:
    """Commit a new attempt, and return the right to send it. Raise Objection if the grant must not be used."""
    fault_points.reach(fault_points.Point.BEFORE_CLAIM, call.tool)
    rewind.before_claim(execution)
    with execution.changing_unless_woken(with_control_lock=True) as change:
        expires = time.monotonic() + preflight_result.tool.timeout
        attempt = _start_attempt(execution, change, call, preflight_result, not_after)
    if attempt is None:
        raise Woken  # Only now, so that what became of the call is committed.
    if attempt.number == 1:
        metrics.GRANT_WAIT.observe((attempt.started_at - preflight_result.request.grant.granted_at).total_seconds())
    return Claim(preflight_result, attempt, expires)


def _start_attempt(
    execution: Execution, change: Change, call: Call, preflight_result: PreflightResult, not_after: datetime | None
) -> Attempt | None:
    """Check everything again under the locks, spend the grant and store the attempt. This runs no tool code.

    Nothing that was read before the locks is trusted. Return None if the call turns out to be a duplicate, or may
    repeat a claim that the store has lost. Raise Woken to roll back, read the call again and start over.
    """
    tool = preflight_result.tool
    first = call.state == CallState.WAITING
    if not execution.running:
        raise Woken  # Pausing an ancestor raises no counter here.
    if first:
        execution.require_budget({})
    request = latest_request(call)
    if request is None or request.state != (RequestState.GRANTED if first else RequestState.USED):
        raise Woken  # The grant has ended since preflight.
    if change.now >= min(request.grant.start_by, not_after or request.grant.start_by):
        raise Woken  # It is too late. The next pass records that.
    if not rewind.at_claim(change, call):
        return None
    authorized = authorization.check(change, call, preflight_result, request, first=first)

    target = calls.lock_target(change, call, request.proposal.target)
    target_holds.require_free(target, call, request)
    if target.claims != preflight_result.target_claims:
        raise Woken  # Another write has reached the target since preflight read its facts.
    rivals = once.take(change, call)
    if rivals.holder:
        duplicate = once_conflicts.duplicate_of(call, rivals.holder)
        if not first:
            raise Objection(duplicate.reason)
        requests.cancel_live(change, call, duplicate.reason)
        calls.end(change, call, duplicate)
        return None
    if not rivals.this_call_holds_name:
        raise Woken  # The call that kept it from taking the name has just let that go.
    if first:
        once_conflicts.require_warned(request, rivals.near)

    number = len(attempts_of(call.id)) + 1
    if first:
        authorized.draw_on_standing_rule()
        requests.spend(change, request)
    attempt = Attempt(
        call=call,
        number=number,
        state=AttemptState.SENT,
        request_id=request.id,
        arguments=request.grant.arguments,
        approvers=codec.dumps(authorized.approvers),
        comment=authorized.comment,
        idempotent=tool.terms.idempotent_for is not None,
        reads_back="read_back" in tool.hooks,
        worker=execution.context.name,
        started_at=change.now,
        deadline=change.now + timedelta(seconds=tool.timeout),
    )
    facts: codec.Arguments = {"reads": preflight_result.reads, **authorized.rules}
    if isinstance(tool, CallerTool):
        claimed = tool.require_claim()
        facts["caller"] = attempt.worker = claimed.caller
        attempt.held_until = change.now + execution.context.lease if claimed.renews else attempt.deadline
    calls.start(change, call, target, attempt, **facts)
    return attempt
