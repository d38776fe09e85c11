"""Stage 7, recover: settle a call that was claimed and has no outcome, by a lookup, a resend or its owner."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal

from narrows import NotApplied
from narrows.values import codec
from narrows_server.approvals.actions import escalations
from narrows_server.approvals.differences import Difference
from narrows_server.approvals.models import Escalation, Request
from narrows_server.approvals.queries import request_queries
from narrows_server.approvals.queries.compiled_reads import latest_request
from narrows_server.approvals.states import EscalationKind
from narrows_server.database import clock
from narrows_server.engine import changed_tools
from narrows_server.engine.attempts import overruns, reconciliation, retry_policy, settlement
from narrows_server.engine.attempts.overruns import Overruns
from narrows_server.engine.execution.context import Execution
from narrows_server.engine.execution.interruptions import Objection, Suspend
from narrows_server.engine.gateway import hook_retries
from narrows_server.engine.gateway.checks import target_lookup
from narrows_server.engine.gateway.stage_results import Resend
from narrows_server.engine.jobs.app_tools import CallerTool
from narrows_server.engine.jobs.catalog import AnyWrite, version_need
from narrows_server.engine.user_code.hooks import HookFailed, Hooks
from narrows_server.runs.actions import calls
from narrows_server.runs.actions.leases import Stop
from narrows_server.runs.changes import Change
from narrows_server.runs.models import Attempt, Call
from narrows_server.runs.states import IN_DOUBT, IN_FLIGHT, AttemptState, CallState, Wait

LookupResult = Literal["none", "absent", "failed"]


def recover(execution: Execution, call: Call) -> Resend | None:
    """Take one step toward the call's outcome, or suspend the run. Return a Resend if it should be sent again now."""
    if call.state in IN_FLIGHT:
        return _recover_in_flight(execution, call)
    _look_up_ruled_out(execution, call)
    return None


def cancel_resend(execution: Execution, call: Call, objection: Objection) -> None:
    """Ask the owner about a resend that met an objection. No new request is made: the change may be its own effect."""
    _ask_owner(execution, call, f"It was not sent again. {objection.why}", objection.changes)


def _recover_in_flight(execution: Execution, call: Call) -> Resend | None:
    attempts = list(call.attempts.order_by("number"))
    if any(attempt.state == AttemptState.SENT for attempt in attempts):
        _wait_for_callers_report(call, attempts[-1])
        with execution.changing_unless_woken() as change:
            abandon_open_attempts(change, call)
        return None
    escalation = unknown_escalation(call)
    if escalation and not execution.caller:
        raise Suspend
    tool = execution.tool_for(call)
    request = latest_request(call)
    if tool is None:
        _ask_owner(execution, call, f"No worker has the tool {call.tool} any more.")
        return None

    hook_retries.wait_until_due(call)
    now = (execution.caller and execution.caller.lookup_asked_at()) or clock.now()
    is_in_doubt = any(attempt.state in IN_DOUBT for attempt in attempts)
    # Before the lookup, or a body could send and end between the two, and be seen by neither.
    overrun = overruns.among(attempts, execution.context, now)
    lookup: LookupResult = "none"
    failure = None
    if is_in_doubt and "lookup" in tool.hooks:
        try:
            if target_lookup.apply_if_found(execution, call, tool):
                return None
            lookup = "absent"
        except HookFailed as error:
            lookup, failure = "failed", error

    if request is None or attempts[-1].is_suspected:
        cleared_at = reconciliation.cleared_at(call, tool, attempts) if lookup == "absent" else None
        if overrun.running:
            cleared_at = None
        elif cleared_at and overrun.last_alive:
            cleared_at = max(cleared_at, overrun.last_alive + timedelta(seconds=tool.settles or 0))
        _after_restore(execution, call, cleared_at, now, failure)
        return None
    if tool.fingerprint != request.proposal.fingerprint:
        # What makes a resend safe is the contract that the attempt was sent under, and not today's.
        reason = f"Waiting for a worker that has {call.tool} as it was sent."
        execution.leave_for_another_worker(version_need(execution.run.job_id, request.proposal.fingerprint), reason)
        changed = changed_tools.what_changed(tool, request.proposal)
        _ask_owner(execution, call, f"{call.tool} has changed since it was sent, so it is not sent again. {changed}")
        return None
    verdict = retry_policy.decide(_situation(call, tool, request, attempts, now, lookup, overrun))
    if (
        escalation
        and isinstance(verdict, retry_policy.SendAgain)
        and _has_its_caller_back(execution, escalation, request)
    ):
        with execution.changing_unless_woken() as change:
            escalations.close(change, escalation, None, "Its caller has come back, and can safely send it again.")
            escalations.wake_or_resume(change)
        return None
    return _follow_verdict(execution, call, request, tool, verdict, now, overrun, failure)


def unknown_escalation(call: Call) -> Escalation | None:
    """Return the open escalation that asks whether the write happened, if there is one."""
    return request_queries.open_escalations(call.run_id).filter(call=call, kind=EscalationKind.UNKNOWN_OUTCOME).first()


def _has_its_caller_back(execution: Execution, escalation: Escalation, request: Request) -> bool:
    """Return whether the owner was asked only for want of a caller, and one is now here to use a grant that stands."""
    is_ready = execution.caller is not None and execution.caller.claim is not None
    may_send = not execution.run.is_final and clock.now() < request.grant.start_by
    return escalation.findings.awaits_caller and is_ready and may_send


def _wait_for_callers_report(call: Call, attempt: Attempt) -> None:
    """Suspend the run while an app's caller holds the lease on the attempt, and the attempt has time left."""
    until = attempt.held_until and min(attempt.held_until, attempt.deadline)
    if until and clock.now() < until:
        raise Suspend(Stop(Wait.CALLER, f"Its caller is running {call.tool}.", until))


def _follow_verdict(
    execution: Execution,
    call: Call,
    request: Request,
    tool: AnyWrite,
    verdict: retry_policy.Verdict,
    now: datetime,
    overrun: Overruns,
    failure: HookFailed | None,
) -> Resend | None:
    """Act on the retry policy's verdict. A resend also needs a grant that has not expired, and a running run."""
    if isinstance(verdict, retry_policy.AskOwner):
        _ask_owner(execution, call, f"{verdict.why} {failure or ''}".strip())
    elif isinstance(verdict, retry_policy.LookAgain):
        if overrun.running:
            reason = f"{overruns.describe(overrun.running)}, so {call.tool} is not sent again."
            raise Suspend(Stop(Wait.OUTCOME, reason, verdict.at))
        if failure:
            raise hook_retries.postpone(execution, call, failure)
        raise Suspend(Stop(Wait.OUTCOME, f"The outcome of {call.tool} is unknown, and is being looked up.", verdict.at))
    elif clock.now() >= request.grant.start_by:
        _ask_owner(execution, call, "It would be safe to send again, but its grant has expired.")
    elif execution.run.is_final:
        _ask_owner(execution, call, "The run was cancelled, so it is not sent again.")
    elif not execution.running:
        reason = f"The outcome of {call.tool} is unknown. It is not sent again while the run is held."
        raise Suspend(Stop(Wait.OUTCOME, reason, request.grant.start_by))
    elif now < verdict.not_before:
        reason = f"The outcome of {call.tool} is unknown. It will be sent again with the same key."
        raise Suspend(Stop(Wait.OUTCOME, reason, verdict.not_before))
    else:
        return Resend(request, tool, verdict.not_after)
    return None


def _after_restore(
    execution: Execution, call: Call, cleared_at: datetime | None, now: datetime, failure: HookFailed | None
) -> None:
    """Wait, ask the owner, or clear the call for a new request. No grant from before a restore is used again."""
    if failure and call.tries + 1 < retry_policy.MOST_LOOKUP_FAILURES:
        raise hook_retries.postpone(execution, call, failure)
    if cleared_at is None or execution.run.is_final:
        _ask_owner(execution, call, f"No lookup can show that it did not happen. {failure or ''}".strip())
    elif now < cleared_at:
        raise Suspend(
            Stop(Wait.OUTCOME, f"{reconciliation.RESTORED_REASON} {call.tool} is being looked up.", cleared_at)
        )
    else:
        with execution.changing_unless_woken() as change:
            reconciliation.clear(change, call)


def _look_up_ruled_out(execution: Execution, call: Call) -> None:
    """Look up, for the last time, a call that its owner ruled out and that then ended unsent.

    A new request is often refused because someone can see that the first attempt happened after all.
    """
    hook_retries.wait_until_due(call)
    tool = execution.tool_for(call)
    why = "Nothing contradicts the owner."
    try:
        if tool and target_lookup.apply_if_found(execution, call, tool):
            return
    except HookFailed as error:
        if call.tries + 1 < retry_policy.MOST_LOOKUP_FAILURES:
            with execution.changing_unless_woken() as change:
                hook_retries.back_off(change, call, error)
            return
        why = str(error)
    with execution.changing_unless_woken() as change:
        calls.release_ruled_out(change, call, why)


def abandon_open_attempts(change: Change, call: Call) -> None:
    """Mark the call's open attempts as unknown.

    An attempt that is still open when an execution begins was made by a worker that has lost the run, or by an app's
    caller that has not reported in time.
    """
    for attempt in call.attempts.filter(state=AttemptState.SENT):
        why = f"Worker {attempt.worker} was lost after it claimed the write."
        if attempt.held_until:
            why = f"Its caller, {attempt.worker}, claimed the write and has not said what became of it."
        settlement.mark_running(change, attempt, is_running=True)
        calls.end_attempt(change, attempt, AttemptState.UNKNOWN, why)
        if call.state == CallState.STARTED:
            calls.mark_unknown(change, call)


def _ask_owner(execution: Execution, call: Call, why: str, changes: Sequence[Difference] = ()) -> None:
    if execution.caller and unknown_escalation(call):
        raise Suspend  # The caller has come to settle what the owner was already asked, and could not.
    hints = _read_back_hints(execution, call)
    with execution.changing_unless_woken() as change:
        escalate(change, execution, call, why, changes, hints)


def escalate(
    change: Change,
    execution: Execution,
    call: Call,
    why: str,
    changes: Sequence[Difference] = (),
    hints: Sequence[str] = (),
    *,
    awaits_caller: bool = False,
) -> None:
    """Ask the owner whether the write happened. If no attempt is in doubt, end the call as never sent."""
    attempts = list(call.attempts.order_by("number"))
    if not any(attempt.state in IN_DOUBT for attempt in attempts):
        calls.end(change, call, NotApplied(f"It was never sent. {why}"))
        return
    tool = execution.catalog.write(execution.run.job_id, call.tool)
    hints = [*hints, *reconciliation.narrowing_doubts(tool, attempts)]
    running = overruns.among(attempts, execution.context, change.now).running
    deadline = attempts[-1].deadline
    if running:
        hints = [
            *hints,
            f"{overruns.describe(running)}, as of {change.now:%Y-%m-%d %H:%M:%S %Z}, and can still send the write. "
            "It cannot be ruled out until that body ends or its process is stopped.",
        ]
    elif deadline > change.now:
        hints = [*hints, f"Do not rule it out before {deadline:%Y-%m-%d %H:%M:%S %Z}: until then it may be on its way."]
    escalations.open_escalation(
        change,
        EscalationKind.UNKNOWN_OUTCOME,
        f"{call.tool} may or may not have happened.",
        [*(f"Attempt {attempt.number}: {attempt.detail}" for attempt in attempts), *hints, why],
        call=call,
        changes=changes,
        has_lookup=tool is not None and "lookup" in tool.hooks and not isinstance(tool, CallerTool),
        awaits_caller=awaits_caller,
    )


def _read_back_hints(execution: Execution, call: Call) -> list[str]:
    """Return what the tool's read-back sees, if it can look without a receipt. It is a hint, and settles nothing."""
    tool = execution.catalog.write(execution.run.job_id, call.tool)
    attempt = call.attempts.latest("number")
    if tool is None or "read_back" not in tool.hooks or "receipt" in tool.hooks["read_back"].needs:
        return []
    try:
        seen = Hooks(tool, call.key, execution.is_cancelled).read_back(codec.loads(attempt.arguments))
    except HookFailed:
        return []
    return [f"When this was raised, the tool's read-back returned {codec.shorten(codec.dumps(seen), 300)}."]


def _situation(
    call: Call,
    tool: AnyWrite,
    request: Request,
    attempts: list[Attempt],
    now: datetime,
    lookup: LookupResult,
    overrun: Overruns,
) -> retry_policy.Situation:
    last = attempts[-1]
    ends = [last.ended_at or now, overrun.last_alive, *(attempt.ended_at for attempt in attempts)]
    return retry_policy.Situation(
        now=now,
        lookup=lookup,
        lookup_failures=call.tries + 1,
        in_doubt=any(attempt.state in IN_DOUBT for attempt in attempts),
        sends=sum(attempt.request_id == request.id for attempt in attempts),
        first_sent=attempts[0].started_at,
        last_ended=max(filter(None, ends)),
        last_deadline=last.deadline,
        timeout=tool.timeout,
        idempotent_for=tool.terms.idempotent_for,
        settles=tool.settles,
        is_running=overrun.running is not None,
    )
