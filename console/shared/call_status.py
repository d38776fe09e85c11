"""Describing what has become of a call, for programs and in words for a model.

REST, MCP and the adapters all show this description.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import UUID

from narrows import Returned, Stale
from narrows.client.responses import CallStatus, Narrowed
from narrows.problems import NotFound
from narrows.values import codec
from narrows_server.approvals.models import Escalation, Request
from narrows_server.approvals.queries import request_queries as approvals
from narrows_server.approvals.queries.compiled_reads import latest_request
from narrows_server.approvals.states import EscalationKind, EscalationState, RequestState
from narrows_server.console.shared import links
from narrows_server.database import clock
from narrows_server.principals.roles import Rights
from narrows_server.runs import external_call_queries
from narrows_server.runs.external_call_queries import Outcome
from narrows_server.runs.models import Call, Run, Target
from narrows_server.runs.queries import seen_by, sees
from narrows_server.runs.states import CallState, ReadBack, RunState, Wait

_SHOWN_CHARACTERS = 2_000
_UNTIL_A_PERSON_ACTS = (Wait.FREEZE, Wait.WRITES, Wait.BUDGET)


@dataclass(frozen=True)
class _FoundCall:
    """A call and its outcome, whether an external agent or job code made it."""

    id: UUID
    run: Run
    tool: str
    arguments: str
    outcome: Outcome
    explanation: str | None = None
    """None for a write from job code, whose request has it."""


def of(rights: Rights, call_id: UUID, site: str) -> CallStatus:
    """Return the status of a call that the viewer may see, with links under the address `site`."""
    found = _find(rights, call_id)
    run = found.run
    outcome = found.outcome
    write = found.outcome.write
    own = latest_request(write) if write else None
    request = (own.batch or own) if own else None
    is_asked = bool(request and request.state_at(clock.now()) == RequestState.PENDING)
    is_held = run.state in (RunState.PAUSED, RunState.ESCALATED) or run.waiting_for in _UNTIL_A_PERSON_ACTS
    attempt = write.applied_attempt if write else None
    url = links.page_url(site, "requests", request.id) if request else links.page_url(site, "runs", run.id)
    blocker = None if is_asked else _blocking_escalation(write)
    if blocker and sees(rights, blocker.run):
        url = links.page_url(site, "escalations", blocker.id)
    withheld = write.withheld if write else {}
    return CallStatus(
        id=found.id,
        run=run.id,
        job=run.job_id,
        tool=found.tool,
        target=(write.target or None) if write else None,
        key=write.key if write else None,
        state=outcome.state,
        is_final=outcome.is_final,
        needs_person=not outcome.is_final and (is_asked or is_held or bool(blocker) or _waits_for_owner(found)),
        arguments=codec.loads(found.arguments),
        explanation=_explanation(found, own),
        executed=codec.loads(ran) if write and (ran := approvals.executed_arguments(write)) else None,
        withheld={name: Narrowed(requested=asked, granted=less) for name, (asked, less) in withheld.items()},
        result=outcome.result,
        error=outcome.error or None,
        reason=outcome.reason if outcome.is_final else run.reason,
        approvers=codec.loads(attempt.approvers) if attempt else [],
        approver_reason=attempt.comment if attempt else "",
        request=request.id if request else None,
        settled_at=outcome.settled_at,
        url=url,
        message=_final_message(found)
        if outcome.is_final
        else _open_message(found, request if is_asked else None, blocker, url),
    )


def _find(rights: Rights, call_id: UUID) -> _FoundCall:
    try:
        external_call = external_call_queries.visible(rights, call_id)
    except NotFound:
        made = Call.objects.filter(seen_by(rights, "run__"), pk=call_id).select_related("run", "applied_attempt")
        if (call := made.first()) is None:
            raise
        return _FoundCall(call.id, call.run, call.tool, call.arguments, external_call_queries.of_write(call))
    return _FoundCall(
        external_call.id,
        external_call.run,
        external_call.tool,
        external_call.arguments,
        external_call_queries.outcome(external_call),
        external_call.reason,
    )


def _explanation(found: _FoundCall, request: Request | None) -> str:
    if found.explanation is not None:
        return found.explanation
    return request.proposal.basis.explanation if request else ""


def _blocking_escalation(write: Call | None) -> Escalation | None:
    """Return the open escalation of another write that holds this write's target, if there is one."""
    if write is None or write.state != CallState.WAITING:
        return None
    holder = Target.objects.filter(key=write.target_key).exclude(holder=write).values("holder")
    return Escalation.objects.filter(call__in=holder, state=EscalationState.OPEN).select_related("run").first()


def _waits_for_owner(found: _FoundCall) -> bool:
    """Return whether an ended run's call still waits for the owner.

    A cancelled run's unknown write does, though the run is not escalated.
    """
    return found.run.is_final and approvals.open_escalations(found.run.id).filter(call=found.id).exists()


def _open_message(found: _FoundCall, asked: Request | None, blocker: Escalation | None, url: str) -> str:
    tool = found.tool
    state = found.outcome.state
    if state == CallState.UNKNOWN:
        return (
            f"Outcome unknown: {tool} was sent, and may or may not have happened. Do not try it again, in this or any "
            f"other way. Narrows or the job's owner will settle it: {url}"
        )
    if state in (CallState.STARTED, CallState.APPLIED):
        how_far = "has started" if state == CallState.STARTED else "has run, and its target is being read back"
        return f"In progress: {tool} is approved and {how_far}. Do not say that it is done yet."
    if blocker:
        return f"Pending: {tool} has not run. An earlier write to its target waits for its owner. See {url}"
    if asked:
        return (
            f"Pending: {tool} has not run. It waits for a person to decide, until {moment(asked.decide_by)}. "
            f"Give the user this link: {url}"
        )
    return f"Pending: {tool} has no result yet. {found.run.reason or 'It waits for a worker.'} See {url}"


def _final_message(found: _FoundCall) -> str:
    tool, outcome = found.tool, found.outcome
    if outcome.state == CallState.ANSWERED:
        return f"Answered: {tool} was read."
    if outcome.write and outcome.state == CallState.APPLIED:
        return _applied_message(outcome.write, found.run)
    if outcome.state == CallState.NOT_APPLIED:
        return f"Not applied: {tool} was approved and tried, and changed nothing. {outcome.reason}"
    if outcome.write and outcome.write.ran_and_failed:
        return f"Failed: {tool} ran and ended with an error, and may have done part of its work. {outcome.reason}"
    if outcome.state == CallState.FAILED:
        return f"Failed, and nothing was changed: {outcome.reason}"
    if outcome.error == Returned.__name__:
        return f"Changes requested: {tool} did not run. Revise the call and send it again. They said: {outcome.reason}"
    if outcome.error == Stale.__name__:
        return f"Stale: {tool} did not run. Read again, then decide afresh. {outcome.reason}"
    return (
        f"{outcome.error}: {tool} did not run. Do not ask for it again, or get its effect in another way. "
        f"Tell the user why: {outcome.reason}"
    )


def _applied_message(call: Call, run: Run) -> str:
    attempt = call.applied_attempt
    when = f" at {moment(call.settled_at)}" if call.settled_at else ""
    heading = "Applied, but narrowed by its approver" if call.withheld else "Applied"
    comment = [f"The approver said: {attempt.comment}"] if attempt and attempt.comment else []
    return "\n".join([f"{heading}: {call.tool} ran once{when}.", *caveats(call, run), *comment])


def caveats(call: Call, run: Run) -> list[str]:
    """Return a sentence for each way in which an applied write may not have done what its agent asked."""
    withheld = call.withheld
    lines = [
        f"{name} ran as {_brief(ran)}, and you asked for {_brief(asked)}." for name, (asked, ran) in withheld.items()
    ]
    if withheld:
        lines.append("The rest was withheld on purpose. Do not ask for it again, and report only what ran.")
    if not approvals.executed_arguments(call):
        lines.append("An approver may have narrowed it, and that record is lost. Report only what its result shows.")
    if call.read_back == ReadBack.FAILED:
        lines.append("Its target does not show the change. The job's owner has been asked, so do not try it again.")
    if run.is_one_call and approvals.open_escalations(run.id).filter(kind=EscalationKind.CHECK).exists():
        lines.append("The toolset's check does not hold, and its owner has been asked.")
    return lines


def _brief(value: codec.Json) -> str:
    return codec.shorten(codec.dumps(value), _SHOWN_CHARACTERS)


def moment(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
