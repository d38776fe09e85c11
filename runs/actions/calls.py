"""Moves a write between its states, and takes and releases its target and its `once` name."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

from django.db.models import QuerySet

from narrows.errors import Failed, NarrowsError, NotApplied, Refused
from narrows.values import codec
from narrows.values.codec import Json
from narrows_server.database.compiled_queries import compiled
from narrows_server.principals.models import RESTORE
from narrows_server.runs import budgets, name_keys, worker_queries
from narrows_server.runs.actions import once
from narrows_server.runs.changes import Change
from narrows_server.runs.models import Attempt, Batch, Call, Target
from narrows_server.runs.states import CALL_MOVES, IN_DOUBT, UNSETTLED, AttemptState, CallState, ReadBack, check_move

_INSERT_BATCH_SIZE = 500


def propose(change: Change, call: Call) -> None:
    """Store a new call, and charge it to the run's budgets."""
    call.created_at = change.now
    change.writes.insert(call)
    change.charge(budgets.CALL)
    change.run.lost_leases = 0
    change.record(
        "call.proposed",
        call.id,
        tool=call.tool,
        kind=call.kind,
        target=call.target,
        arguments=codec.loads(call.arguments),
    )


def propose_all(change: Change, batch: Batch, admitted: Sequence[tuple[Call, Failed | None]]) -> None:
    """Store a batch and its calls. A call that comes with a failure is stored as failed.

    Each call's arguments are recorded later, with its draft request.
    """
    batch.save(force_insert=True)
    for call, failure in admitted:
        call.batch, call.created_at = batch, change.now
        if failure:
            call.state, call.settled_at = CallState.FAILED, change.now
            call.error, call.reason = type(failure).__name__, codec.clean(failure.reason)
    Call.objects.bulk_create([call for call, _ in admitted], _INSERT_BATCH_SIZE)
    change.charge(budgets.times(budgets.CALL, len(admitted)))
    change.run.lost_leases = 0
    listed = [[str(call.id), call.tool, call.target, call.reason] for call, _ in admitted]
    change.record("batch.proposed", batch.first, size=batch.size, calls=listed)


def end_all(change: Change, waiting: QuerySet[Call], error: Refused) -> None:
    """Refuse many waiting calls in one statement, as `end` does for one.

    Nothing is released: a waiting call holds nothing, unless it was ruled out and has yet to be let go.
    """
    waiting = waiting.filter(state=CallState.WAITING)
    name, reason = type(error).__name__, codec.clean(error.reason)
    keys = [str(key) for key in waiting.values_list("id", flat=True)]
    if keys:
        waiting.update(state=CallState.REFUSED, error=name, reason=reason, settled_at=change.now, retry_at=None)
        change.record("batch.refused", count=len(keys), error=name, reason=reason, calls=keys)


def end(change: Change, call: Call, error: NarrowsError, **facts: Json) -> None:
    """Settle a call that has no receipt. The job gets this error, now and on every replay."""
    if isinstance(error, NotApplied):
        state = CallState.NOT_APPLIED
    else:
        state = CallState.REFUSED if isinstance(error, Refused) else CallState.FAILED
    call.error, call.reason = type(error).__name__, codec.clean(error.reason)
    _move(change, call, state)
    _release_target(change, call)
    if call.once and not call.ruled_out:
        once.release(call)
    change.record(f"call.{state}", call.id, tool=call.tool, error=call.error, reason=call.reason, **facts)


def back_off(change: Change, call: Call, hook: str, why: str, delay: timedelta, **facts: Json) -> None:
    """Record that one of a call's hooks failed, and set when to try it again."""
    call.tries, call.retry_at = min(call.tries + 1, 1_000), change.now + delay
    call.save(update_fields=["tries", "retry_at"])
    change.record("call.hook_failed", call.id, tool=call.tool, hook=hook, why=why, tries=call.tries, **facts)


def describe(change: Change, call: Call, *, target: str, once_name: str, kind: str) -> None:
    """Set a call's target, `once` name and kind to those of its newest request. A deploy may have changed them."""
    call.set_names(target, once_name)
    call.kind, call.tries, call.retry_at = kind, 0, None
    change.writes.update(call, "target", "target_key", "once", "once_likeness", "kind", "tries", "retry_at")


def forget_tries(call: Call) -> None:
    """Clear a call's count of failed hooks, and its time to retry."""
    call.tries, call.retry_at = 0, None
    call.save(update_fields=["tries", "retry_at"])


def lock_target(change: Change, call: Call, name: str) -> Target:
    """Lock the target in all its spellings, and return the row that decides whether the call may have it."""
    key = name_keys.of_target(name)
    change.writes.insert_values(Target, if_absent=True, name=key, key=key, claims=0)
    rows = _locked_targets(key)
    return worker_queries.deciding_row(rows, call) or rows[0]


@compiled
def _locked_targets(key: str) -> QuerySet[Target]:
    return Target.objects.select_for_update(no_key=True).filter(key=key).order_by("name")


def _hold_target(change: Change, call: Call, target: Target) -> None:
    target.holder_id, target.claims = call.id, target.claims + 1
    change.writes.update(target, "holder_id", "claims")


def start(change: Change, call: Call, target: Target, attempt: Attempt, **facts: Json) -> None:
    """Claim a call: hold its target, store the attempt, and mark the call as started."""
    _hold_target(change, call, target)
    change.writes.insert(attempt)
    _move(change, call, CallState.STARTED)
    change.record(
        "call.claimed",
        call.id,
        tool=call.tool,
        target=call.target,
        attempt=attempt.number,
        key=call.key,
        request=str(attempt.request_id),
        arguments=codec.loads(attempt.arguments),
        approvers=codec.loads(attempt.approvers),
        deadline=attempt.deadline.isoformat(),
        **facts,
    )


def end_attempt(change: Change, attempt: Attempt, state: AttemptState, detail: str, **facts: Json) -> None:
    attempt.state, attempt.detail, attempt.ended_at = state, detail, change.now
    change.writes.update(attempt, "state", "detail", "ended_at")
    change.record(f"attempt.{state}", attempt.call_id, attempt=attempt.number, detail=detail, **facts)


def mark_unknown(change: Change, call: Call) -> None:
    """Mark a claimed call's outcome as unknown."""
    _move(change, call, CallState.UNKNOWN)
    change.mark_interrupted()
    change.record("call.unknown", call.id, tool=call.tool, target=call.target)


def suspect(change: Change, call: Call, attempt: Attempt) -> None:
    """Mark a call's outcome as unknown, because it may have been sent before the store was restored.

    Like any claim with no receipt, the call holds its `once` name. It holds its target once no other call does.
    """
    attempt.save(force_insert=True)
    target = lock_target(change, call, call.target)
    if target.holder_id is None:
        _hold_target(change, call, target)
    once.hold([call])
    if call.state != CallState.UNKNOWN:
        _move(change, call, CallState.UNKNOWN)
    change.mark_interrupted()
    change.record("call.suspected", call.id, tool=call.tool, target=call.target, attempt=attempt.number)


def apply(
    change: Change, call: Call, attempt: Attempt, receipt: Json, source: Literal["tool", "caller", "lookup", "owner"]
) -> None:
    """Store a call's receipt, and mark the call as applied.

    The target stays held for the read-back, so that no other write can be mistaken for this one's result.
    """
    call.applied_attempt, call.receipt, call.receipt_from = attempt, codec.dumps(receipt), source
    call.ruled_out = False
    call.read_back = ReadBack.PENDING if attempt.reads_back else ReadBack.NONE
    _move(change, call, CallState.APPLIED)
    if not attempt.reads_back:
        _release_target(change, call)
    change.record("call.applied", call.id, tool=call.tool, target=call.target, receipt=receipt, source=source)


def rule_out(change: Change, call: Call) -> None:
    """Record the owner's word that none of a call's attempts so far took effect."""
    for attempt in call.attempts.filter(state__in=IN_DOUBT):
        end_attempt(change, attempt, AttemptState.RULED_OUT, attempt.detail)
    call.ruled_out = True
    call.save(update_fields=["ruled_out"])


def release_ruled_out(change: Change, call: Call, why: str) -> None:
    """Release the `once` name of a call that was ruled out and then ended, when nothing more can be learnt of it."""
    call.ruled_out, call.tries, call.retry_at = False, 0, None
    call.save(update_fields=["ruled_out", "tries", "retry_at"])
    once.release(call)
    change.record("call.let_go", call.id, tool=call.tool, why=why)


def reopen(change: Change, call: Call) -> None:
    """Put a call back to waiting, so that it gets a new request."""
    call.expiries = call.reasks = 0
    _move(change, call, CallState.WAITING)
    _release_target(change, call)
    if not call.ruled_out:
        once.release(call)
    change.record("call.reopened", call.id, tool=call.tool)


def record_read_back(change: Change, call: Call, result: ReadBack, observed: Json, **facts: Json) -> None:
    """Store what a read-back found, and release the call's target."""
    call.read_back, call.observed, call.tries, call.retry_at = result, codec.dumps(observed), 0, None
    change.writes.update(call, "read_back", "observed", "tries", "retry_at")
    change.run.lost_leases = 0
    _release_target(change, call)
    change.record(f"read_back.{result}", call.id, tool=call.tool, observed=observed, **facts)


def read_back_again(call: Call) -> None:
    """Mark a call's read-back as pending again."""
    call.read_back = ReadBack.PENDING
    call.save(update_fields=["read_back"])


def free_target(change: Change, call: Call) -> None:
    """Release any target that the call holds, without passing it to another call."""
    change.writes.update_any(Target, {"holder_id": call.id}, holder_id=None)


def _release_target(change: Change, call: Call) -> None:
    """Release a call's target. After a restore several writes to it can be unknown, and it then passes to the next."""
    # A suspected call that is being settled takes this lock too, so it cannot be left with the target.
    rows = _locked_targets(call.target_key) if change.ancestors[0].restored_at else []
    target = worker_queries.deciding_row(rows, call)
    if target and target.holder_id == call.id:
        suspects = Call.objects.filter(target_key=call.target_key, state=CallState.UNKNOWN, attempts__worker=RESTORE)
        holders = [row.holder_id for row in rows if row.holder_id]
        next_holder = suspects.exclude(pk__in=holders).only("id").first()
        if next_holder:
            return _hold_target(change, next_holder, target)
    return free_target(change, call)


_MOVED_WITH_STATE = (
    *("state", "error", "reason", "applied_attempt_id", "receipt", "receipt_from", "read_back", "settled_at"),
    *("receipt_notes", "tries", "retry_at", "expiries", "reasks", "ruled_out"),
)


def _move(change: Change, call: Call, state: CallState) -> None:
    old = call.state
    check_move(CALL_MOVES, old, state)
    call.state, call.tries, call.retry_at = state, 0, None
    call.settled_at = None if state in UNSETTLED else change.now
    change.writes.update(call, *_MOVED_WITH_STATE, state=old)
    change.run.lost_leases = 0
