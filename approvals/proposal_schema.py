"""Defines the frozen content of a request. Its stored text is what the digest covers, and what the page shows."""

from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel

from narrows.arguments.scope import Scope
from narrows.definitions.write_options import Kind, OnChange
from narrows.values import codec
from narrows.values.codec import Arguments, Json


class Stored(BaseModel, frozen=True):
    """The base of the immutable values that are stored as JSON text."""

    def data(self) -> Json:
        return self.model_dump(mode="json")

    def text(self) -> str:
        return codec.dumps(self.data())

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls.model_validate(codec.loads(text))


class EvidenceItem(Stored, frozen=True):
    """One piece of evidence."""

    title: str
    value: Json
    tool: str | None = None
    """The read tool that returned it. None if the job only stated it."""
    arguments: Json = None
    read_at: datetime | None = None
    role: Literal["instruction", "policy", "runbook", "evidence", "code"] = "evidence"
    """What the item was to a model. Code is what the model itself wrote."""
    given_at: datetime | None = None
    """When the job gave it to a model."""
    task: str = ""
    """The model's task that it belongs to."""
    earlier: "EvidenceItem | None" = None
    """What the model saw, where reading it again for this request gave something else."""
    imported: bool = False
    """True if it came in a continuation, so that nothing on this install has read it."""


class Pin(Stored, frozen=True):
    """A read whose result must not change before the write."""

    tool: str
    arguments: Arguments
    value: Json


class RequestEvidence(Stored, frozen=True):
    """The evidence that the job gave for a call, resolved against the run's record."""

    explanation: str = ""
    """The agent's own words. Nothing has checked them."""
    evidence: list[EvidenceItem] = []
    unchanged: list[Pin] = []
    model: str = ""
    """The model that chose the call, if one did."""
    fresh_for: float | None = None
    """An age in seconds. Older evidence is read again before it goes into a request."""
    imported: bool = False
    """The call came in a continuation."""

    @property
    def told(self) -> list[EvidenceItem]:
        """The job's own words to the model."""
        return [item for item in self.evidence if item.role not in ("evidence", "code")]


class DryRun(Stored, frozen=True):
    before: Json = None
    after: Json = None
    blast_radius: Json = None
    details: Json = None
    """Whatever a preview hook returned that is not of the usual shape."""


class Items(Stored, frozen=True):
    """What a batch's request covers."""

    count: int
    digest: str
    """A digest of the items' own digests, in order."""
    watched: int
    """How many have a fact or a pinned read to check before their write."""
    mixed_words: int = 0
    """How many have a word that mixes scripts."""
    dot_segments: int = 0
    """How many have a `.` or `..` in their target's path."""


class Pinned(Stored, frozen=True):
    """A digest for each part of the fingerprint, so that a change can be named."""

    code: dict[str, str]
    values: dict[str, str]


class Proposal(Stored, frozen=True):
    """All that a request shows and pins about a call."""

    nonce: str
    """Gives each request its own digest, which cannot be guessed from its arguments."""
    job: str
    above: list[str] = []
    """The jobs of the runs above this one, from the root down."""
    call: str
    tool: str
    kind: Kind
    version: str
    fingerprint: str
    description: str
    summary: str
    target: str
    once: str
    arguments: Arguments
    decimals: list[str] = []
    """The parameters whose numerals are decimals, for rules."""
    scopes: dict[str, Scope]
    basis: RequestEvidence
    facts: Arguments
    on_change: OnChange
    preview: DryRun | None
    risk: str
    identity: str
    decide_within: float
    start_within: float
    reuse: Literal["once"] = "once"
    if_interrupted: str
    reads_back: bool
    done_when: str | None
    sent_before: bool = False
    """An attempt with this key was sent, and an owner said that it did not happen."""
    group: str = ""
    """The group that an item is listed under in its batch."""
    items: Items | None = None
    pinned: Pinned | None = None
    """None for a batch, whose items have their own, and for a request from before helpers were pinned."""
    former_tools: list[str] = []
    """The names that the tool had before. Rules and freezes that use them still apply."""
    former_jobs: list[str] = []
    """The same for the jobs on its path."""
    proved_for: str = ""
    """The person whom its run is proved to be for, if any."""

    @property
    def names(self) -> list[str]:
        """The names of the jobs and tools that the call relies on."""
        return [*self.path, self.tool, *(pin.tool for pin in self.basis.unchanged)]

    @property
    def path(self) -> list[str]:
        return [*self.above, self.job]
