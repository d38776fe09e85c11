"""Reads the calls that external agents make. A write becomes the `Call` with the same id, and a read a `Step`."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db.models import Max, QuerySet

from narrows import Failed, Revoked
from narrows.definitions.relaying import ORIGINAL
from narrows.problems import NotFound
from narrows.values import codec
from narrows.values.codec import Json
from narrows_server.audit.models import Event
from narrows_server.principals.roles import Rights
from narrows_server.runs.models import Call, OutsideCall, Run, Step
from narrows_server.runs.queries import related_runs, seen_by, started_as
from narrows_server.runs.states import UNSETTLED, CallState, Extent, ReadBack, StepKind, StepState

DERIVED = "join:"
"""The prefix of a key that was made from a call's arguments, since its agent gave none."""

_EVIDENCE_FOR = timedelta(minutes=15)


@dataclass(frozen=True)
class Outcome:
    """What has become of an external agent's call so far."""

    state: CallState
    error: str = ""
    reason: str = ""
    result: Json = None
    settled_at: datetime | None = None
    write: Call | None = None

    @property
    def is_final(self) -> bool:
        """Whether the call is over. An applied write is not until its read-back, since an agent then stops asking."""
        return self.state not in UNSETTLED and not (self.write and self.write.read_back == ReadBack.PENDING)


def all_visible(rights: Rights) -> QuerySet[OutsideCall]:
    return OutsideCall.objects.filter(seen_by(rights, "run__"))


def visible(rights: Rights, call_id: UUID, *, made_by: int | None = None) -> OutsideCall:
    """Return a call that the account may see, or raise NotFound. With `made_by`, it must be that account's."""
    found = all_visible(rights).filter(pk=call_id).select_related("run").first()
    if found is None or made_by not in (None, found.account_id):
        raise NotFound("no_such_call", "There is no such call, or you may not see it.")
    return found


def untaken(run_id: UUID) -> QuerySet[OutsideCall]:
    """Return a run's calls that have not been handed to the gateway, oldest first."""
    return OutsideCall.objects.filter(run=run_id, is_taken=False).order_by("number")


def step_of(arrived: OutsideCall) -> Step | None:
    """Return the step that a read became, if it has become one."""
    return Step.objects.filter(run=arrived.run_id, frame=arrived.id.hex).select_related("payload").first()


def outcome(arrived: OutsideCall) -> Outcome:
    """Return what has become of a call.

    The call's run must have been loaded with it, and so before the rows that are read here. A run that had ended by
    then can take no call now.
    """
    call = Call.objects.filter(pk=arrived.id).select_related("applied_attempt").first()
    if call:
        return of_write(call)
    step = step_of(arrived)
    if step and step.state != StepState.PENDING:
        facts = codec.loads(step.payload.text)
        if step.state == StepState.DONE:
            return Outcome(CallState.ANSWERED, result=facts["result"], settled_at=step.at)
        return Outcome(CallState.FAILED, facts["raises"], facts["reason"], settled_at=step.at)
    if arrived.failure:
        return Outcome(CallState.FAILED, Failed.__name__, arrived.failure)
    if arrived.run.is_final:
        return Outcome(CallState.REFUSED, Revoked.__name__, arrived.run.reason, settled_at=arrived.run.finished_at)
    return Outcome(CallState.WAITING)


def of_write(call: Call) -> Outcome:
    if call.state == CallState.APPLIED:
        return Outcome(CallState.APPLIED, result=codec.loads(call.receipt), settled_at=call.settled_at, write=call)
    return Outcome(CallState(call.state), call.error, call.reason, settled_at=call.settled_at, write=call)


def original(arrived: OutsideCall, found: Outcome) -> dict[str, Any] | None:
    """Return the answer that the tool's own server gave to a call, or None if there is none or it was not kept."""
    if found.write is None:
        step = step_of(arrived)
        text = step.payload.text if step else ""
    elif found.state == CallState.APPLIED:
        text = found.write.receipt_notes
    elif found.state in (CallState.NOT_APPLIED, CallState.UNKNOWN):
        # With the claims, so that an attempt that has not reported is not given an earlier one's answer.
        kinds = ["call.claimed", f"attempt.{found.state}"]
        events = Event.objects.filter(chain=str(arrived.run_id), subject=str(arrived.id), kind__in=kinds)
        text = events.order_by("number").values_list("payload__text", flat=True).last() or ""
    else:
        return None
    answer: dict[str, Any] | None = codec.loads(text or "{}").get(ORIGINAL)
    return answer


def progress(call_id: UUID) -> list[dict[str, Any]]:
    """Return a call's latest reports of progress, oldest first."""
    reports: list[dict[str, Any]] = codec.loads(OutsideCall.objects.values_list("progress").get(pk=call_id)[0] or "[]")
    return reports


def recent_reads(run: Run) -> QuerySet[Step]:
    """Return the evidence for a write that has a run to itself, newest first.

    That is what its account has read in the last 15 minutes, and since its last write.
    """
    written = Call.objects.filter(related_runs(run, "run__"), state=CallState.APPLIED).aggregate(at=Max("settled_at"))[
        "at"
    ]
    since = max(filter(None, [written, run.created_at - _EVIDENCE_FOR]))
    lately = Run.objects.filter(related_runs(run), extent=Extent.READ, created_at__gte=since)
    reads = Step.objects.filter(run__in=lately.filter(on_behalf_of=run.on_behalf_of_id), kind=StepKind.READ)
    return reads.filter(state=StepState.DONE).select_related("payload").order_by("-id")


def has_moved_on(earlier: OutsideCall, outcome: Outcome) -> bool:
    """Return whether the agent has changed the same target since it got this call's result.

    If so, the same call again is no retry: the agent may be setting a value to A, then B, then A.
    """
    if outcome.write is None or outcome.state != CallState.APPLIED:
        return False
    later = Call.objects.filter(target=outcome.write.target, created_at__gt=earlier.delivered_at)
    return later.filter(started_as(earlier.account_id, earlier.run.tied_to, "run__"), state=CallState.APPLIED).exists()
