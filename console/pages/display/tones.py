"""Choosing how each state is shown: as a word, an icon and one of five tones, never as a colour alone."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeAlias

from narrows import Duplicate
from narrows_server.approvals.models import Request
from narrows_server.approvals.queries.items import ItemState
from narrows_server.audit.offline.decisions import GRANTED, Verdict
from narrows_server.runs.models import Call, Run
from narrows_server.runs.states import MOVING, CallState, Extent, ReadBack, RunState, Wait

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
    """Return the status of something finished. It is grey: green is kept for what an independent check has verified."""
    return Status(word, "grey", "done")


VERIFIED = Status("Verified", "green", "verified")
CHECKING = moving("Checking")
UNKNOWN = needs_person("Outcome unknown", "question")
TO_ACCEPT = needs_person("Needs acceptance")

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
    Wait.APPROVAL: needs_person("Needs a decision"),
    Wait.WRITES: needs_person("Writes are off", "pause"),
    Wait.OUTCOME: UNKNOWN,
    Wait.FREEZE: needs_person("Frozen", "freezes"),
    Wait.ACCEPTANCE: TO_ACCEPT,
    Wait.CHILDREN: moving("Waiting for children", "clock"),
    Wait.MODEL: moving("Waiting for a model", "clock"),
    Wait.CALLER: inactive("Waiting for its caller", "clock"),
    Wait.AGENT: inactive("Waiting for its agent", "clock"),
    Wait.PARENT: inactive("Held", "pause"),
    Wait.BUDGET: needs_person("Budget spent", "pause"),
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
VERDICTS: dict[str, Status] = {
    **{verdict: REQUESTS[verdict] for verdict in Verdict if verdict in REQUESTS},
    Verdict.NOT_ASKED: inactive("Nobody was asked"),
    Verdict.APPROVED: done("Approved"),
    Verdict.NARROWED: done("Narrowed"),
    Verdict.BY_RULE: done("Granted by rule"),
    Verdict.LEFT_OUT: inactive("Left out", "stop"),
    Verdict.LOST: inactive("Lost in a restore"),
    Verdict.FORBIDDEN: inactive("Forbidden", "stop"),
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
ITEMS: dict[str, Status] = {
    **{state: REQUESTS[state] for state in ItemState if state in REQUESTS},
    ItemState.PROPOSED: needs_person("Proposed"),
    ItemState.APPROVED: moving("Approved", "clock"),
    ItemState.STARTED: CALLS[CallState.STARTED],
    ItemState.UNKNOWN: UNKNOWN,
    ItemState.APPLIED: CALLS[CallState.APPLIED],
    ItemState.VERIFIED: VERIFIED,
    ItemState.NOT_APPLIED: CALLS[CallState.NOT_APPLIED],
    ItemState.EXCLUDED: VERDICTS[Verdict.LEFT_OUT],
}


def has_worker(run: Run, now: datetime) -> bool:
    """Return whether a worker or a caller is at work. A lapsed lease does not count, even if nobody has noticed."""
    is_held = run.leased_by or run.extent == Extent.CALLER  # An app's run is due when its caller's lease ends.
    return bool(is_held and run.due_at and now < run.due_at)


def of_call(call: Call, run: Run, now: datetime) -> Status:
    if call.state == CallState.WAITING and call.ruled_out:
        return inactive("Ruled out, and asked again", "empty")
    return UNKNOWN if call.state == CallState.STARTED and not has_worker(run, now) else CALLS[call.state]


def of_write(call: Call, run: Run, verdict: Verdict, now: datetime) -> Status:
    """Return the call's status, which for one that was refused says how."""
    if call.state != CallState.REFUSED:
        return of_call(call, run, now)
    if call.error == Duplicate.__name__:
        return inactive("Duplicate", "stop")
    return CALLS[call.state] if verdict in GRANTED or verdict is Verdict.NOT_ASKED else VERDICTS[verdict]


def of_item(state: ItemState, item: Request, run: Run, now: datetime) -> Status:
    if state == ItemState.STARTED and item.call:
        return of_call(item.call, run, now)
    if state == ItemState.APPLIED and item.call and item.call.read_back == ReadBack.FAILED:
        return needs_person("Did not read back", "alert")
    return ITEMS[state]


def of_run(run: Run) -> Status:
    if run.acceptor and run.state in MOVING:
        return TO_ACCEPT
    if run.returned_at and run.state in MOVING:
        return CHECKING
    return _WAITS.get(run.waiting_for, RUNS[run.state]) if run.state == RunState.WAITING else RUNS[run.state]
