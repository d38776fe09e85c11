"""Defines the states of runs, calls and steps, and the moves between them."""

from collections.abc import Mapping, Set
from enum import StrEnum


class IllegalMove(RuntimeError):
    """Raised for a move that is not allowed. That is a fault in Narrows, and rolls the transaction back."""


def check_move(moves: Mapping[str, Set[str]], old: str, new: str) -> None:
    if new not in moves.get(old, ()):
        raise IllegalMove(f"{old} cannot become {new}.")


class RunState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    PAUSED = "paused"
    ESCALATED = "escalated"
    VERIFIED = "verified"
    ACCEPTED = "accepted"
    UNVERIFIED = "unverified"
    DECLINED = "declined"
    FAILED = "failed"
    CANCELLED = "cancelled"


_R = RunState
FINAL = frozenset({_R.VERIFIED, _R.ACCEPTED, _R.UNVERIFIED, _R.DECLINED, _R.FAILED, _R.CANCELLED})
MOVING = frozenset({_R.QUEUED, _R.RUNNING, _R.WAITING})
"""The states in which a run goes on without a person starting it again."""

_STOPPED = {_R.PAUSED, _R.ESCALATED, _R.CANCELLED}
_ANSWERED = {_R.ACCEPTED, _R.DECLINED}
RUN_MOVES: Mapping[str, Set[str]] = {
    _R.QUEUED: {_R.RUNNING, *_ANSWERED, *_STOPPED},
    _R.RUNNING: {_R.WAITING, _R.QUEUED, _R.VERIFIED, _R.UNVERIFIED, _R.FAILED, *_ANSWERED, *_STOPPED},
    _R.WAITING: {_R.QUEUED, _R.RUNNING, *_ANSWERED, *_STOPPED},
    _R.PAUSED: {_R.QUEUED, _R.RUNNING, _R.ESCALATED, _R.CANCELLED},
    _R.ESCALATED: {_R.QUEUED, _R.RUNNING, _R.UNVERIFIED, _R.CANCELLED},
}


class Wait(StrEnum):
    """What a parked run is waiting for."""

    APPROVAL = "approval"
    TARGET = "target"
    RETRY = "retry"
    OUTCOME = "outcome"
    TIME = "time"
    SIGNAL = "signal"
    CHECK = "check"
    WORKER = "worker"
    WRITES = "writes"
    FREEZE = "freeze"
    ACCEPTANCE = "acceptance"
    CHILDREN = "children"
    PARENT = "parent"
    BUDGET = "budget"
    MODEL = "model"
    AGENT = "agent"
    CALLER = "caller"


class Extent(StrEnum):
    """What a run covers."""

    JOB = ""
    READ = "read"
    """One read by an external agent, which named no run."""
    WRITE = "write"
    OPEN = "open"
    """A toolset's run, which takes calls until its agent finishes it."""
    CALLER = "caller"
    """One write of an app, whose caller runs the body and the hooks."""


ONE_CALL = frozenset({Extent.READ, Extent.WRITE, Extent.CALLER})


class CallState(StrEnum):
    WAITING = "waiting"
    STARTED = "started"
    UNKNOWN = "unknown"
    ANSWERED = "answered"
    """An external agent's read. No write is ever in this state."""
    APPLIED = "applied"
    NOT_APPLIED = "not_applied"
    REFUSED = "refused"
    FAILED = "failed"


_C = CallState
IN_FLIGHT = frozenset({_C.STARTED, _C.UNKNOWN})
UNSETTLED = frozenset({_C.WAITING, *IN_FLIGHT})

# Every state can become applied, because a late receipt outranks whatever was believed before it.
CALL_MOVES: Mapping[str, Set[str]] = {
    _C.WAITING: {_C.STARTED, _C.UNKNOWN, _C.REFUSED, _C.FAILED, _C.APPLIED},
    _C.STARTED: {_C.STARTED, _C.UNKNOWN, _C.NOT_APPLIED, _C.FAILED, _C.APPLIED},
    _C.UNKNOWN: {_C.STARTED, _C.WAITING, _C.NOT_APPLIED, _C.FAILED, _C.APPLIED},
    _C.NOT_APPLIED: {_C.APPLIED},
    _C.REFUSED: {_C.APPLIED},
    _C.FAILED: {_C.APPLIED},
}


class AttemptState(StrEnum):
    SENT = "sent"
    UNKNOWN = "unknown"
    APPLIED = "applied"
    NOT_APPLIED = "not_applied"
    FAILED = "failed"
    """An app's caller says that it ran to its end with an error, as a command does. It may have done part."""
    NOT_SENT = "not_sent"
    """It was claimed, and its worker was held up for too long to run the body."""
    RULED_OUT = "ruled_out"
    """The owner said that it did not happen."""


IN_DOUBT = frozenset({AttemptState.SENT, AttemptState.UNKNOWN})


class ReadBack(StrEnum):
    NONE = ""
    PENDING = "pending"
    CONFIRMED = "confirmed"
    FAILED = "failed"


class StepKind(StrEnum):
    READ = "read"
    STEP = "step"
    PHASE = "phase"
    NOW = "now"
    SLEEP = "sleep"
    SIGNAL = "signal"
    COVERAGE = "coverage"
    COST = "cost"
    THINK = "think"
    """A model's finished task. Its conversation is made of the five below."""
    CONTEXT = "context"
    REPLY = "reply"
    RESULT = "result"
    NOTE = "note"
    SUMMARY = "summary"


class StepState(StrEnum):
    PENDING = "pending"
    DONE = "done"
    FAILED = "failed"


class SlotState(StrEnum):
    STARTED = "started"
    SKIPPED = "skipped"
    """The run of an earlier slot had not ended."""
    MISSED = "missed"
