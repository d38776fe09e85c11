"""What a test sees of requests, calls and escalations: each as it was when the test looked."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeAlias
from uuid import UUID

from narrows.calls import Evidence, Preview
from narrows.codec import Json

Point: TypeAlias = Literal[
    "before_request",
    "after_request",
    "after_approval",
    "before_claim",
    "before_effect",
    "after_effect",
    "before_receipt",
    "after_receipt",
    "after_read_back",
]
"""The places where a write can be interrupted, in the order that it passes them."""

Decision: TypeAlias = Literal["approve", "deny", "request_changes"]
Choice: TypeAlias = Literal[
    "applied",
    "not_applied",
    "look_again",
    "release",
    "ask_again",
    "refuse",
    "check_again",
    "continue",
    "close",
    "retry",
    "stop",
]
RunState: TypeAlias = Literal[
    "queued",
    "running",
    "waiting",
    "paused",
    "escalated",
    "verified",
    "accepted",
    "unverified",
    "declined",
    "failed",
    "cancelled",
]
RequestState: TypeAlias = Literal[
    "pending", "granted", "used", "denied", "returned", "expired", "revoked", "stale", "cancelled"
]
CallState: TypeAlias = Literal["waiting", "started", "unknown", "applied", "not_applied", "refused", "failed"]
EscalationKind: TypeAlias = Literal[
    "unknown_outcome",
    "late_receipt",
    "drift",
    "expiry",
    "repeated",
    "read_back",
    "check",
    "changed_code",
    "crash",
    "stall",
]


@dataclass(frozen=True, kw_only=True)
class Request:
    """What an approver is shown. Its values are JSON data, as they are stored."""

    id: UUID
    state: RequestState
    reason: str
    """Why it is in that state."""
    tool: str
    target: str
    summary: str
    arguments: Mapping[str, Any]
    explanation: str
    evidence: tuple[Evidence, ...]
    """A read that the job gave no title has its tool's name."""
    facts: Mapping[str, Any]
    """From the tool's `watch` hook."""
    preview: Preview | Json
    """None without a `preview` hook. Plain data if the hook returns something other than a Preview."""
    key: str
    digest: str
    decide_by: datetime
    start_by: datetime | None
    """Set once it is granted."""


@dataclass(frozen=True, kw_only=True)
class Call:
    """One use of a write tool."""

    tool: str
    target: str
    key: str
    state: CallState
    reason: str
    """Why it was refused, failed or was not applied."""
    arguments: Mapping[str, Any]
    """As executed if it is applied, and otherwise as proposed."""
    attempts: int
    receipt: Any
    """JSON data. None unless it is applied."""


@dataclass(frozen=True, kw_only=True)
class Escalation:
    """An open question for the job's owner."""

    id: UUID
    kind: EscalationKind
    summary: str
    known: tuple[str, ...]
    choices: tuple[Choice, ...]
    call: Call | None
