"""The messages between Narrows and a caller that runs its own writes. docs/caller-protocol.md describes their order."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, Field

from narrows.arguments.scope import Number
from narrows.client.responses import ApiResponse, CallStatus
from narrows.definitions.write_options import OnChange

HOUR = 3_600
DAY = 24 * HOUR

CallerHook: TypeAlias = Literal["watch", "preview", "lookup", "read_back"]
Name: TypeAlias = Annotated[str, Field(pattern=r"^\w[\w.-]{0,99}$")]
Label: TypeAlias = Annotated[str, Field(max_length=300)]
CallerId: TypeAlias = Annotated[str, Field(pattern=r"^[!-~]{8,100}$")]
"""Names one try at claiming and running a write. The same id gets the same claim again, so never use one twice."""


class Message(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True):
    """The base of what a caller sends. A field that Narrows does not know is an error."""


class DeclaredNarrowing(Message, frozen=True):
    """How an approver may narrow one parameter."""

    rule: Literal["subset", "superset", "lower", "higher", "toward", "ordered"]
    number: Number | None = None
    """The type of the value. `lower`, `higher` and `toward` need it."""
    bound: Label | None = None
    """For `lower` and `higher`, the furthest value. For `toward`, the name of a watched fact."""
    members: list[Any] = []
    """For `ordered`: every member, from the narrowest."""


class DeclaredRetry(Message, frozen=True):
    """The promise that the target ignores a repeated key, for `window` seconds or for ever."""

    window: Annotated[float, Field(gt=0, le=3_650 * DAY)] | None = None


class DeclaredTool(Message, frozen=True):
    """One version of a caller's tool. Durations are in seconds, and the options are those of `tool.write`."""

    name: Name
    kind: Literal["write", "destructive"] = "write"
    description: Annotated[str, Field(max_length=5_000)] = ""
    parameters: Annotated[dict[Label, dict[str, Any]], Field(max_length=200)]
    """A JSON Schema for each parameter. It describes the parameter, and the caller is the one that checks it."""
    narrow: dict[Label, DeclaredNarrowing] = {}
    summary: Label | None = None
    """A headline with `{parameter}` in it, for a call that an approver has narrowed."""
    hooks: list[CallerHook] = []
    on_change: OnChange = "ask"
    settles: Annotated[float, Field(ge=0, le=30 * DAY)] | None = None
    retry: DeclaredRetry | None = None
    timeout: Annotated[float, Field(ge=0.001, le=DAY)] = 30
    decide_within: Annotated[float, Field(ge=1, le=7 * DAY)] = DAY
    start_within: Annotated[float, Field(ge=1, le=4 * HOUR)] = 15 * 60
    version: Label = "1"
    risk: Label = ""
    identity: Label = ""
    formerly: Annotated[list[Name], Field(max_length=20)] = []
    pinned: Annotated[dict[Label, Label], Field(max_length=5_000)] = {}
    """A digest for each part of the code, by the words that name the part, such as "the helper to_cents"."""


class StatedEvidence(Message, frozen=True):
    title: str = ""
    value: Any


class Ask(Message, frozen=True):
    """A write that a caller wants to run."""

    tool: DeclaredTool
    arguments: dict[str, Any] = {}
    target: str
    once: str = ""
    summary: str = ""
    defaulted: list[str] = []
    """The arguments that are the tool's defaults. They may differ when the same key is sent again."""
    decimals: list[str] = []
    """The arguments that are decimal numbers written as text, so that rules compare them as numbers."""
    reason: str = ""
    evidence: list[StatedEvidence] = []
    on_behalf_of: str | None = None


class Answer(Message, frozen=True):
    """What a hook returned, or the error that it raised, under the ticket of its question."""

    ticket: Annotated[str, Field(max_length=1_000)]
    value: Any = None
    notes: dict[str, Any] = {}
    """For a lookup's receipt: as in `Outcome`."""
    error: str | None = None


class Answers(Message, frozen=True):
    tool: DeclaredTool
    """The caller's own tool, as in its `Ask`, so that no version runs under another's approval."""
    answers: Annotated[list[Answer], Field(max_length=20)] = []
    """Every answer given since the last step that was not `answer`."""


class Claim(Answers, frozen=True):
    caller: CallerId
    renews: bool = False
    """Whether the caller will renew its lease while the body runs. If not, the lease lasts for the tool's timeout."""


class Renewal(Message, frozen=True):
    caller: CallerId


class Outcome(Message, frozen=True):
    """How an attempt ended.

    `failed` means that it ran to its end with an error, and may have done part of its work. `not_sent` means that the
    body was never begun, and may be claimed again under the same grant.
    """

    caller: CallerId
    state: Literal["applied", "not_applied", "not_sent", "failed", "unknown"]
    receipt: Any = None
    notes: dict[str, Any] = {}
    """What the Python SDK needs to give the receipt back as its own type. Other callers leave it out."""
    detail: str = ""
    is_running: bool = False
    """With `unknown`: the body may still be running, as a command that was sent to the background is."""


class AppInfo(ApiResponse, frozen=True):
    """An app, as one token sees it."""

    name: str
    person: str
    """The person whom the token is tied to, or "". An argument that comes from the token must be this name."""


class Question(ApiResponse, frozen=True):
    """A hook that Narrows needs the caller to run."""

    hook: str
    arguments: dict[str, Any]
    ticket: str


class GrantedAttempt(ApiResponse, frozen=True):
    """The right to run a write's body once."""

    number: int
    arguments: dict[str, Any]
    """The granted arguments. The body must get these, and not those that were asked for."""
    facts: dict[str, Any]
    approvers: list[str]
    deadline: datetime
    lease_seconds: float
    """The body must start within this time of sending the claim. A caller that renews does so before it has passed."""


class CallerStatus(CallStatus, frozen=True):
    """A caller's write, and what the caller should do next."""

    step: str
    """`wait`, `claim`, `answer`, `run` or `done`."""
    question: Question | None = None
    attempt: GrantedAttempt | None = None
    notes: dict[str, Any] = {}
    """The notes that came with the receipt."""
    claim_in: float | None = None
    """With `wait`: the seconds after which to claim again, although nothing has changed."""
    blocked_by: str | None = None
    """The id of this app's call whose unknown outcome holds the target."""
