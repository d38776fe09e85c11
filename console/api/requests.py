"""API routes that list and show requests, take votes and revoke grants."""

from datetime import datetime
from typing import Annotated, Any, Self
from uuid import UUID

from django.db.models import Prefetch, QuerySet
from django.http import HttpRequest
from ninja import Router
from pydantic import BaseModel, StrictInt, field_validator
from pydantic.json_schema import WithJsonSchema

from narrows.arguments.scope import Scope
from narrows_server.approvals import differences
from narrows_server.approvals.actions.votes_and_grants import Ballot
from narrows_server.approvals.authority import quorum
from narrows_server.approvals.differences import Difference
from narrows_server.approvals.models import Request, Vote
from narrows_server.approvals.proposal_schema import DryRun, EvidenceItem
from narrows_server.approvals.queries import items, request_queries
from narrows_server.approvals.queries.items import ItemState
from narrows_server.approvals.rules.requirement import Requirement
from narrows_server.approvals.states import Decision, RequestState
from narrows_server.approvals.vote_limits import Limits
from narrows_server.approvals.warnings import request_warnings
from narrows_server.console import startup
from narrows_server.console.api.callers import Caller, rights
from narrows_server.console.api.schemas import Body, Limit, Page, parse_stored, responses
from narrows_server.console.shared import links, paging
from narrows_server.database import clock
from narrows_server.engine import changed_tools
from narrows_server.engine.actions import voting
from narrows_server.runs.queries import under_id

router = Router(tags=["requests"])


class VoteOut(BaseModel):
    voter: str
    decision: Decision
    narrow: dict[str, Any]
    valid_for: int | None
    reason: str
    self_approved: bool
    void: str | None
    """Why an approval no longer counts."""
    at: datetime


class RequestOut(BaseModel):
    id: UUID
    run: UUID
    call: UUID | None
    job: str
    path: list[str]
    on_behalf_of: str | None
    """The account that its run was started for, if one was named or the token is tied to one."""
    proved_for: str | None
    """The person whom it is proved to be for: they started its run, or a token that is tied to them did."""
    digest: str
    state: RequestState
    reason: str
    tool: str
    kind: str
    version: str
    summary: str
    target: str
    arguments: dict[str, Any]
    scopes: dict[str, Scope]
    facts: dict[str, Any]
    preview: DryRun | None
    evidence: list[EvidenceItem]
    explanation: str
    model: str | None
    imported: bool
    risk: str
    identity: str
    replaces: UUID | None
    changes: list[Difference]
    warnings: list[str] | None = None
    """The same warnings that the page shows and a vote records. Lists leave them out."""
    limits: Limits
    """What the approvals so far allow at most, void ones included. No later approval can widen it."""
    items: dict[ItemState, int] | None
    requirement: Requirement
    votes: list[VoteOut]
    granted_by_rule: str | None
    granted: dict[str, Any] | None
    created_at: datetime
    decide_by: datetime
    start_within: float
    start_by: datetime | None
    url: str

    @classmethod
    def of(cls, http: HttpRequest, request: Request, now: datetime) -> Self:
        proposal = request.proposal
        grant = getattr(request, "grant", None)
        previous = request_queries.previous_request(request)
        votes = list(request.votes.all())
        return cls(
            id=request.id,
            run=request.run_id,
            call=request.call_id,
            on_behalf_of=request.run.on_behalf_of.username if request.run.on_behalf_of else None,
            proved_for=request.run.proved_for or None,
            digest=request.digest,
            state=request.state_at(now),
            reason=request.reason,
            evidence=proposal.basis.evidence,
            explanation=proposal.basis.explanation,
            model=proposal.basis.model or None,
            imported=proposal.basis.imported,
            replaces=previous.id if previous else None,
            changes=differences.between_proposals(previous.proposal, proposal) if previous else [],
            votes=[_vote_out(vote) for vote in votes],
            limits=quorum.limits_so_far(request, votes),
            items=items.counts(request, now) if request.is_batch else None,
            requirement=request.requirement,
            granted_by_rule=(grant.rule or None) if grant else None,
            granted=parse_stored(grant.arguments) if grant else None,
            created_at=request.created_at,
            decide_by=request.decide_by,
            start_by=grant.start_by if grant else None,
            url=links.page_url(http, "requests", request.id),
            **{name: getattr(proposal, name) for name in _FROM_THE_PROPOSAL},
        )


_FROM_THE_PROPOSAL = (
    *("job", "path", "tool", "kind", "version", "summary", "target", "arguments", "scopes"),
    *("facts", "preview", "risk", "identity", "start_within"),
)


class VoteIn(Body):
    digest: str
    decision: Decision
    narrow: dict[str, Any] = {}
    exclude: list[UUID] = []
    valid_for: Annotated[StrictInt | None, WithJsonSchema({"type": "integer"})] = None
    reason: str = ""
    warnings: list[str] | None = None
    """The warnings that the voter read. If given, an approval is refused when the request has gained another."""

    @field_validator("valid_for")
    @classmethod
    def _not_null(cls, seconds: int | None) -> int:
        # A blanked limit must not mean the longest one.
        if seconds is None:
            raise ValueError("leave it out, or give whole seconds")
        return seconds

    def ballot(self) -> Ballot:
        seen = None if self.warnings is None else frozenset(map(request_warnings.key_of, self.warnings))
        excluded = frozenset(self.exclude)
        return Ballot(self.digest, self.decision, self.narrow, self.valid_for, self.reason, excluded, seen)


class RevokeIn(Body):
    reason: str


class FinalCallOut(BaseModel):
    arguments: dict[str, Any]
    summary: str
    preview: DryRun | None
    items: int | None


@router.get("/requests", response=responses(Page[RequestOut]))
def list_requests(
    request: Caller,
    run: UUID | None = None,
    state: RequestState | None = None,
    limit: Limit = 50,
    cursor: str = "",
) -> Page[RequestOut]:
    """List requests, newest first. `run` includes that run's children."""
    now = clock.now()
    found = _with_votes(request_queries.visible_requests(rights(request)))
    if run:
        found = found.filter(under_id(run, "run__"))
    if state:
        found = found.filter(request_queries.in_state(state, now))
    rows, following = paging.page(found, limit, cursor)
    return Page[RequestOut](items=[RequestOut.of(request, row, now) for row in rows], next=following)


@router.get("/requests/{request_id}", response=responses(RequestOut))
def get_request(request: Caller, request_id: UUID) -> RequestOut:
    found = request_queries.visible_request(rights(request), request_id)
    warnings = [warning.sentence for warning in request_warnings.of(rights(request), found)]
    if found.state == RequestState.PENDING and (why := changed_tools.why_outdated(startup.catalog(), found)):
        warnings.append(f"{why} This request will be asked again, and can be approved then.")
    return RequestOut.of(request, found, clock.now()).model_copy(update={"warnings": warnings})


@router.post("/requests/{request_id}/preview", response=responses(FinalCallOut))
def preview_vote(request: Caller, request_id: UUID, body: VoteIn) -> FinalCallOut:
    """Return the call that this vote would grant, with its own dry run. Nothing is decided."""
    final = voting.review(request.auth, startup.catalog(), request_id, body.ballot())
    return FinalCallOut(arguments=final.arguments, summary=final.summary, preview=final.preview, items=final.items)


@router.post("/requests/{request_id}/votes", response=responses(RequestOut))
def cast_vote(request: Caller, request_id: UUID, body: VoteIn) -> RequestOut:
    """Approve, deny or request changes. The same person's same vote again changes nothing."""
    voting.vote(request.auth, startup.catalog(), request_id, body.ballot(), None)
    return get_request(request, request_id)


@router.post("/requests/{request_id}/revoke", response=responses(RequestOut))
def revoke_grant(request: Caller, request_id: UUID, body: RevokeIn) -> RequestOut:
    """Withdraw an unused grant. If every write has been claimed, the answer is 409 `already_started`."""
    voting.revoke(request.auth, request_id, body.reason)
    return get_request(request, request_id)


def _with_votes(requests: QuerySet[Request]) -> QuerySet[Request]:
    votes = Prefetch("votes", Vote.objects.select_related("voter"))
    return requests.select_related("run__on_behalf_of").prefetch_related(votes)


def _vote_out(vote: Vote) -> VoteOut:
    return VoteOut(
        voter=vote.voter.username,
        decision=Decision(vote.decision),
        narrow=parse_stored(vote.narrow),
        valid_for=vote.valid_for,
        reason=vote.reason,
        self_approved=vote.self_approved,
        void=vote.void_reason or None,
        at=vote.at,
    )
