"""Says which events are witnessed, and defines the mark that is kept of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from pydantic import AwareDatetime, BaseModel

CLAIMED = "call.claimed"
CHECKPOINT = "checkpoint"
"""The kind and the chain of a mark that stands for a line of the checkpoint file."""
ORIGIN_LENGTH = 16
"""How much of a run's seed comes from the idempotency key that started it."""

_WITNESSED = frozenset(
    {
        CLAIMED,
        *("request.denied", "request.returned", "request.revoked", "request.cancelled", "request.tightened"),
        *("vote.voided", "call.refused", "batch.refused"),
        *("run.cancelled", "run.paused", "run.handed_over", "run.erased"),
        *("freeze.began", "rules.confirmed", "hook_rules.changed", "self_approval.off", "schedule.paused"),
        *("account.disabled", "account.withdrawn", "account.password_set", "deputy.ended"),
        *("token.revoked", "passkey.removed", "authenticator.removed"),
    }
)


class Claimed(BaseModel, frozen=True):
    """What recognises a claimed write if it is proposed again. It holds digests, and no argument or target."""

    tool: str
    key: str
    root: str
    """The id of the run at the top of its tree."""
    write: str
    """A digest of the tool, the target and the arguments."""
    once: str
    """A digest of its `once` name. Blank if it has none."""
    origin: str
    """A digest of the idempotency key that its run was started with."""


class Mark(BaseModel, frozen=True):
    """A committed event, as a witness remembers it."""

    chain: str
    number: int
    hash: str
    at: AwareDatetime
    kind: str
    subject: str
    place: str = ""
    """Which copy of the store it was committed to: a digest of the file's path, or of the database's identity."""
    vouches: bool = False
    """True if its transaction found the marks before it, so that a store that has this one has those too."""
    claimed: Claimed | None = None


@dataclass(frozen=True)
class ReconciledLoss:
    """The marks that one restore has dealt with, and that must not stop the store again."""

    through: datetime
    later: frozenset[str]
    """The hashes of lost marks that are dated after `through`, because a clock was ahead."""
    place: str
    other_places: frozenset[str]
    """The copies that the one at `place` parted from. They may still be in use, with a history of their own."""


def is_witnessed(kind: str, facts: Mapping[str, object]) -> bool:
    """Return whether losing this event would give back authority that was spent or taken away."""
    if kind == "vote.cast":
        return bool(facts.get("narrow") or facts.get("exclude"))
    return kind in _WITNESSED


def is_reconciled(mark: Mark, losses: Sequence[ReconciledLoss], place: str) -> bool:
    """Return whether the store at this place has been reconciled with the loss of this mark."""
    was_dealt_with = any(mark.at <= loss.through or mark.hash in loss.later for loss in losses)
    return was_dealt_with or is_of_another_copy(mark, losses, place)


def is_of_another_copy(mark: Mark, losses: Sequence[ReconciledLoss], place: str) -> bool:
    """Return whether the mark was made on a copy after the store at this place had parted from it."""
    return any(loss.place == place and mark.place in loss.other_places and mark.at > loss.through for loss in losses)
