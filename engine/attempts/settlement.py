"""Settle a call by the report of one of its attempts, however late that comes.

Settling needs only a transaction on the run and the report. It needs no lease, and no tool code.
"""

from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import UUID

from narrows import NotApplied, RanAndFailed
from narrows.values import codec
from narrows.values.codec import Json
from narrows_server.approvals.actions import escalations, requests
from narrows_server.approvals.queries.request_queries import open_escalations
from narrows_server.approvals.states import EscalationKind
from narrows_server.engine.attempts import once_conflicts
from narrows_server.runs import worker_queries
from narrows_server.runs.actions import calls, erasure, once
from narrows_server.runs.changes import Change
from narrows_server.runs.models import Attempt, Call
from narrows_server.runs.states import IN_DOUBT, IN_FLIGHT, AttemptState, CallState, Extent
from narrows_server.runs.worker_queries import once_holder

_UNKNOWN = [EscalationKind.UNKNOWN_OUTCOME]
_ABOUT_A_REQUEST = [EscalationKind.DRIFT, EscalationKind.EXPIRY, EscalationKind.CHANGED_CODE]


@dataclass(frozen=True)
class Report:
    """How an attempt ended, as seen by whoever ran its body."""

    state: AttemptState
    detail: str = ""
    receipt: Json = None
    reads: list[Json] = field(default_factory=list)
    receipt_notes: str = ""
    arguments: str = ""
    """With a receipt: what was sent, as it is stored."""
    facts: dict[str, Any] = field(default_factory=dict)
    """More facts for the attempt's event, such as a traceback."""
    is_running: bool = False
    """The body has outlasted its timeout, and another report will follow if it ends."""


def record(change: Change, call_id: UUID, number: int, report: Report, *, is_late: bool) -> None:
    """Store the report of a call's attempt `number`, and move the call to the state that follows.

    `is_late` means that the report comes after a timeout or a lost lease, so others may have acted without it.
    """
    attempts = worker_queries.attempt_and_later(call_id, number)
    if not attempts or attempts[0].is_suspected:
        # The store has gone back in time and lost this claim. With no receipt, a lookup or the owner settles the call.
        if attempts and report.state is AttemptState.APPLIED and not change.run.erased_at:
            _take_receipt_of_lost_claim(change, attempts[0], report)
        return
    attempt, *later = attempts
    resent = any(each.state in (*IN_DOUBT, AttemptState.APPLIED) for each in later)
    call, believed = attempt.call, attempt.state
    if believed not in (*IN_DOUBT, AttemptState.RULED_OUT):
        return
    if change.run.erased_at:
        report = Report(report.state, erasure.MARK, erasure.MARK, is_running=report.is_running)
    facts: dict[str, Json] = {"late": is_late, "reads": report.reads, **report.facts}
    if report.state is AttemptState.UNKNOWN and believed != AttemptState.SENT:
        if attempt.may_be_running and not report.is_running:
            _take_late_error(change, attempt, report, facts)
        return
    mark_running(change, attempt, is_running=report.is_running)
    if report.state is AttemptState.APPLIED and call.state == CallState.APPLIED:
        facts["receipt"] = report.receipt
    calls.end_attempt(change, attempt, report.state, report.detail, **facts)

    if report.state is AttemptState.APPLIED:
        _take_receipt(change, call, attempt, report, ruled_out=believed == AttemptState.RULED_OUT, resent=resent)
    elif call.state in IN_FLIGHT and believed != AttemptState.RULED_OUT:
        _take_no_receipt(change, call, report)
    elif call.receipt_from == "owner" and not call.attempts.filter(state__in=[*IN_DOUBT, AttemptState.APPLIED]):
        known = [f"Attempt {attempt.number} has since reported: {report.detail}", "The call stays applied."]
        summary = f"{call.tool} was recorded as applied, and its worker says that it was not."
        escalations.open_escalation(change, EscalationKind.LATE_RECEIPT, summary, known, call=call)
        change.wake()
    if is_late:
        escalations.wake_or_resume(change)


def record_unstored(change: Change, call_id: UUID, number: int, report: Report) -> None:
    """Record an attempt whose real outcome the store refused. It goes to an owner, and is not sent again by itself."""
    record(change, call_id, number, report, is_late=False)
    call = worker_queries.call(call_id)[0]
    if call.state in IN_FLIGHT:
        for earlier in open_escalations(call.run_id).filter(call=call, kind__in=_UNKNOWN):
            escalations.close(change, earlier, None, "Its worker has since reported, so the question is asked anew.")
        summary = f"{call.tool} was sent, and its outcome could not be stored."
        escalations.open_escalation(change, EscalationKind.UNKNOWN_OUTCOME, summary, [report.detail], call=call)
    else:
        summary = f"An attempt at {call.tool} ended late, and its outcome could not be stored."
        escalations.open_escalation(change, EscalationKind.LATE_RECEIPT, summary, [report.detail], call=call)
    change.wake()


def mark_running(change: Change, attempt: Attempt, *, is_running: bool) -> None:
    """Store whether the attempt's body may still be running."""
    if attempt.may_be_running != is_running:
        attempt.may_be_running = is_running
        change.writes.update(attempt, "may_be_running")


def apply(
    change: Change,
    call: Call,
    attempt: Attempt,
    receipt: Json,
    source: Literal["tool", "lookup", "owner"],
    notes: str = "",
) -> None:
    """Mark the call applied with this receipt, and close the requests and escalations that the receipt answers."""
    was_released = call.state not in IN_FLIGHT
    if was_released:
        requests.cancel_live(change, call, "An earlier attempt turned out to have happened.")
        escalations.close_answered(change, call, _ABOUT_A_REQUEST, "An earlier attempt turned out to have happened.")
    elif call.state == CallState.UNKNOWN:
        escalations.close_answered(change, call, _UNKNOWN, "The receipt arrived.")
    call.receipt_notes = notes
    is_reported = source == "tool" and change.run.extent == Extent.CALLER
    calls.apply(change, call, attempt, receipt, "caller" if is_reported else source)
    if was_released:
        once.hold([call])
    elif attempt.is_suspected:
        holder = once_holder(call)
        if holder and holder.state == CallState.APPLIED:
            escalate_late(change, call, ["It was made after the backup, and the restored store did not know of it."])


def escalate_late(change: Change, call: Call, known: list[str]) -> None:
    """Tell the owner that a write happened after all, and what may have been done in its place.

    The requests and grants of the run's later calls of this tool on this target are cancelled: nobody knew of it then.
    """
    holder = once_holder(call)
    if holder:
        taker = once_conflicts.run_of(holder, told_to=call).capitalize()
        known = [f"{taker} has since taken {call.once}, so it may have happened twice.", *known]
    later = change.run.calls.filter(position__gt=call.position, tool=call.tool, target_key=call.target_key)
    for other in later.exclude(state__in=[CallState.REFUSED, CallState.FAILED, CallState.NOT_APPLIED])[:20]:
        requests.cancel_live(change, other, "An earlier call turned out to have happened.")
        fate = "is asked about afresh if you carry on" if other.state == CallState.WAITING else f"is {other.state}"
        known = [f"The job has since called {call.tool} on this target again, and that call {fate}.", *known]
    summary = f"{call.tool} turned out to have happened, after it was treated as if it had not."
    escalations.open_escalation(change, EscalationKind.LATE_RECEIPT, summary, known, call=call)
    change.wake()


def _take_receipt(
    change: Change, call: Call, attempt: Attempt, report: Report, *, ruled_out: bool, resent: bool
) -> None:
    if call.state != CallState.APPLIED:
        apply(change, call, attempt, report.receipt, "tool", report.receipt_notes)
    if attempt.idempotent and not ruled_out:
        return
    if ruled_out or resent:
        known = [
            f"Attempt {attempt.number} returned a receipt: {codec.shorten(codec.dumps(report.receipt), 500)}",
            *(["An owner had said that it did not happen."] if ruled_out else []),
            "It had been sent again by then, so it may have happened twice."
            if resent
            else "This call was not sent again, and any request to do so is cancelled.",
        ]
        escalate_late(change, call, known)


def _take_receipt_of_lost_claim(change: Change, suspected: Attempt, report: Report) -> None:
    call = suspected.call
    if call.state == CallState.APPLIED and call.applied_attempt_id == suspected.pk:
        return
    was_in_doubt = call.state == CallState.UNKNOWN
    if call.state != CallState.APPLIED:
        apply(change, call, suspected, report.receipt, "tool", report.receipt_notes)
    if not was_in_doubt or report.arguments != suspected.arguments:
        known = [
            f"A restore lost its claim. It was sent with {codec.shorten(report.arguments, 500)}",
            f"It returned a receipt: {codec.shorten(codec.dumps(report.receipt), 500)}",
        ]
        escalate_late(change, call, known)
    escalations.wake_or_resume(change)
    change.wake()


def _take_late_error(change: Change, attempt: Attempt, report: Report, facts: dict[str, Json]) -> None:
    """Record a body that ended late with an error. The outcome stays unknown, but the body can send nothing more."""
    mark_running(change, attempt, is_running=False)
    attempt.detail, attempt.ended_at = report.detail, change.now
    change.writes.update(attempt, "detail", "ended_at")
    change.record("attempt.unknown", attempt.call_id, attempt=attempt.number, detail=report.detail, **facts)
    change.wake()


def _take_no_receipt(change: Change, call: Call, report: Report) -> None:
    doubts = set(call.attempts.filter(state__in=IN_DOUBT).values_list("state", flat=True))
    if not doubts:
        escalations.close_answered(
            change, call, _UNKNOWN, f"It has since been reported as {report.state.replace('_', ' ')}."
        )
        if report.state is AttemptState.NOT_APPLIED:
            calls.end(change, call, NotApplied(report.detail))
        elif report.state is AttemptState.FAILED:
            calls.end(change, call, RanAndFailed(report.detail))
    elif AttemptState.SENT not in doubts and call.state == CallState.STARTED:
        calls.mark_unknown(change, call)
