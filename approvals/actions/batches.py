"""Puts a batch's drafted items under one request, and closes that request once no item is live."""

import os.path
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from uuid import UUID

from django.db.models import QuerySet

from narrows.definitions.write_options import OnChange
from narrows.text import names
from narrows.values import codec
from narrows.values.codec import Json
from narrows_server.approvals.actions import escalations, requests
from narrows_server.approvals.models import Request
from narrows_server.approvals.proposal_schema import Items, Proposal, RequestEvidence
from narrows_server.approvals.rules.requirement import Requirement
from narrows_server.approvals.states import EscalationKind, RequestState
from narrows_server.approvals.warnings import name_warnings
from narrows_server.runs.changes import Change
from narrows_server.runs.models import Batch


@dataclass(frozen=True)
class CombinedDrafts:
    """What a batch's request is made from: one proposal and one requirement that cover all of its drafts."""

    proposal: Proposal
    required: Requirement
    judged_under: str
    """The stamp of the rules that every draft was judged under. Blank if the drafts differ."""


def drafts(batch: Batch) -> QuerySet[Request]:
    """Select the batch's items that nobody has been shown yet."""
    unsealed = Request.objects.filter(run=batch.run_id, state=RequestState.PENDING, place__isnull=False, batch=None)
    return unsealed.order_by("place")


def combine_drafts(batch: Batch, items: QuerySet[Request]) -> CombinedDrafts:
    """Combine the drafts into one proposal. This reads every draft, so call it before locking the run."""
    by_fingerprint: dict[str, Proposal] = {}  # A deploy can come between two drafts of one tool.
    digests, targets, stamps, requirements = [], set(), set(), set()
    watched: list[OnChange] = []
    mixed_words = dot_segments = 0
    for item in items.iterator():
        by_fingerprint.setdefault(item.proposal.fingerprint, item.proposal)
        digests.append(item.digest)
        targets.add(item.proposal.target)
        stamps.add(item.judged_under)
        requirements.add(item.requires)
        mixed_words += bool(name_warnings.mixed_words(item.proposal))
        dot_segments += names.has_dot_segments(item.proposal.target)
        if item.proposal.facts or item.proposal.basis.unchanged:
            watched.append(item.proposal.on_change)
    required = Requirement()
    for text in requirements:
        required = required.both(Requirement.parse(text))
    tools = list(by_fingerprint.values())

    def joined(field: str, between: str = ", ") -> str:
        return between.join(dict.fromkeys(filter(None, (getattr(tool, field) for tool in tools))))

    count = len(digests)
    name = joined("tool").replace("_", " ").strip().capitalize()
    writes_in_words = "1 write" if count == 1 else f"{count:,} writes"
    targets_in_words = "1 target" if len(targets) == 1 else f"{len(targets):,} targets"
    target_prefix = os.path.commonprefix(list(targets))  # noqa: RUF071 - targets are not paths
    proposal = Proposal(
        nonce=secrets.token_hex(16),
        job=tools[0].job,
        above=tools[0].above,
        proved_for=tools[0].proved_for,
        call="",
        tool=joined("tool"),
        kind="destructive" if any(tool.kind == "destructive" for tool in tools) else "write",
        version=joined("version"),
        fingerprint=joined("fingerprint"),
        description=joined("description", " "),
        summary=f"{name}: {writes_in_words} to {targets_in_words}",
        target=f"{target_prefix}*" if len(targets) > 1 else target_prefix,
        once="",
        arguments={},
        scopes={},
        basis=RequestEvidence.parse(batch.grounds),
        facts={},
        on_change=watched[0] if watched else tools[0].on_change,
        preview=None,
        risk=joined("risk"),
        identity=joined("identity"),
        decide_within=min(tool.decide_within for tool in tools),
        start_within=min(tool.start_within for tool in tools),
        if_interrupted=joined("if_interrupted", " "),
        reads_back=all(tool.reads_back for tool in tools),
        done_when=tools[0].done_when,
        items=Items(
            count=count,
            digest=_digest(digests),
            watched=len(watched),
            mixed_words=mixed_words,
            dot_segments=dot_segments,
        ),
    )
    return CombinedDrafts(proposal, required, stamps.pop() if len(stamps) == 1 else "")


def seal(change: Change, items: QuerySet[Request], combined: CombinedDrafts) -> None:
    """Open one request for the drafts, or escalate if any of their calls has already expired twice."""
    expired_twice = requests.calls_of(items).filter(expiries__gt=1)
    overdue = expired_twice.update(expiries=1)
    if overdue:
        # The drafts go, so that "ask again" reads the facts as they are then.
        requests.move_items(change, items, RequestState.CANCELLED, "It had expired twice.")
        summary = f"The request to run {combined.proposal.tool} has expired again."
        known = [
            f"{overdue:,} of the batch's writes were twice not decided, or not started, in time. They have not run."
        ]
        escalations.open_escalation(change, EscalationKind.EXPIRY, summary, known)
        return
    earlier = Request.objects.filter(call__in=items.values("call"), batch__isnull=False).order_by("-batch__created_at")
    request = Request(
        number=change.run.requests.filter(call=None).count() + 1,
        follows_id=earlier.values_list("batch", flat=True).first(),
        judged_under=combined.judged_under,
    )
    sealed: list[Json] = [str(item) for item in items.values_list("id", flat=True)]
    requests.store(change, request, combined.proposal, combined.required, items=sealed)
    items.update(batch=request, decide_by=request.decide_by)


def conclude(change: Change, request: Request) -> None:
    """End a batch's request that is still live but has no live item left."""
    if request.state == RequestState.PENDING:
        requests.move(change, request, RequestState.CANCELLED, "None of its items is left to decide.")
    elif request.items.filter(state=RequestState.USED).exists():
        requests.move(change, request, RequestState.USED)
    else:
        requests.move(change, request, RequestState.STALE, "None of its items could be run as it was approved.")


@lru_cache(maxsize=16)
def sealed_item_digests(request_id: UUID, sealed: str) -> frozenset[str]:
    """Return the digests of a batch's items, or an empty set if they are not the ones that were sealed."""
    digests = list(Request.objects.filter(batch=request_id).order_by("place").values_list("digest", flat=True))
    return frozenset(digests if _digest(digests) == sealed else ())


def _digest(digests: Iterable[str]) -> str:
    return codec.digest("".join(digests))
