"""The five tones. Every state is shown as a word, an icon and a tone, never as a colour alone."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from runs.models import Run
from runs.states import MOVING, CallState, RunState, Wait

Tone: TypeAlias = Literal["amber", "blue", "green", "red", "grey"]


@dataclass(frozen=True)
class Status:
    word: str
    tone: Tone
    icon: str


def needs_person(word: str, icon: str = "person") -> Status:
    return Status(word, "amber", icon)


def moving(word: str, icon: str = "progress") -> Status:
    return Status(word, "blue", icon)


def failed(word: str) -> Status:
    return Status(word, "red", "cross")


def inactive(word: str, icon: str = "dash") -> Status:
    return Status(word, "grey", icon)


def done(word: str) -> Status:
    """Not green: that is kept for what an independent check has verified."""
    return Status(word, "grey", "done")


VERIFIED = Status("Verified", "green", "verified")
CHECKING = moving("Checking")
UNKNOWN = needs_person("Outcome unknown", "question")

RUNS: dict[str, Status] = {
    RunState.QUEUED: moving("Queued", "clock"),
    RunState.RUNNING: moving("Running"),
    RunState.WAITING: moving("Waiting", "clock"),
    RunState.PAUSED: needs_person("Paused", "pause"),
    RunState.ESCALATED: needs_person("Escalated", "alert"),
    RunState.VERIFIED: VERIFIED,
    RunState.ACCEPTED: done("Accepted"),
    RunState.UNVERIFIED: inactive("Unverified"),
    RunState.DECLINED: inactive("Declined", "stop"),
    RunState.FAILED: failed("Failed"),
    RunState.CANCELLED: inactive("Cancelled", "stop"),
}
_WAITS: dict[str, Status] = {
    Wait.APPROVAL: needs_person("Needs approval"),
    Wait.WRITES: needs_person("Writes are off", "pause"),
    Wait.OUTCOME: UNKNOWN,
}
REQUESTS: dict[str, Status] = {
    "pending": needs_person("Needs a decision"),
    "granted": moving("Granted", "clock"),
    "used": done("Grant used"),
    "denied": inactive("Denied", "stop"),
    "returned": inactive("Changes requested", "back"),
    "expired": inactive("Expired", "clock"),
    "revoked": inactive("Revoked", "stop"),
    "stale": inactive("Stale"),
    "cancelled": inactive("Cancelled", "stop"),
}
CALLS: dict[str, Status] = {
    CallState.WAITING: inactive("Not started", "empty"),
    CallState.STARTED: moving("Started"),
    CallState.UNKNOWN: UNKNOWN,
    CallState.APPLIED: done("Applied"),
    CallState.NOT_APPLIED: failed("Not applied"),
    CallState.REFUSED: inactive("Did not run", "stop"),
    CallState.FAILED: failed("Failed"),
}


def of_run(run: Run) -> Status:
    if run.returned_at and run.state in MOVING:
        return CHECKING
    return _WAITS.get(run.waiting_for, RUNS[run.state]) if run.state == RunState.WAITING else RUNS[run.state]
