"""The request page: what will run, the decision, and what became of it."""

import json
from dataclasses import dataclass, replace
from uuid import UUID

from django.http import HttpResponse, QueryDict

from narrows.arguments import scope
from narrows.problems import NotFound, Problem
from narrows.values import codec
from narrows.values.codec import Arguments, Json
from narrows_server.approvals.actions.votes_and_grants import Ballot, EffectiveCall
from narrows_server.approvals.models import Request
from narrows_server.approvals.proposal_schema import DryRun, Proposal
from narrows_server.approvals.queries import related_requests, request_queries
from narrows_server.approvals.queries.items import ItemState
from narrows_server.approvals.states import Decision, RequestState
from narrows_server.console import startup
from narrows_server.console.pages.display import before_after, proofs, tones
from narrows_server.console.pages.layout import frame, visits
from narrows_server.console.pages.layout.visits import Visit, page
from narrows_server.console.pages.requests import batch_page, quorum_panel, shared_parts, vote_form
from narrows_server.console.pages.requests.quorum_panel import Eligibility, Tally
from narrows_server.engine.actions import voting

_LONG_CHARACTERS = 1_200
_LONG_LINES = 20

_FACTS_THAT_FIT_THE_SIDE = 300


@dataclass(frozen=True)
class Argument:
    name: str
    value: Json
    can_narrow: bool
    narrowed: bool
    asked: Json

    @property
    def is_long(self) -> bool:
        """Return whether the value's end is likely to be off the screen while the approve button is on it."""
        text = json.dumps(self.value, ensure_ascii=False, indent=1)
        return len(text) > _LONG_CHARACTERS or text.count("\n") + text.count("\\n") > _LONG_LINES


@dataclass(frozen=True)
class Operation:
    """A call as it is shown: as proposed, as reviewed or as granted."""

    summary: str
    arguments: list[Argument]
    preview: DryRun | None
    changes: list[before_after.Row]
    had_preview: bool
    """Whether the call as proposed had a dry run."""

    @classmethod
    def of(cls, proposal: Proposal, final: EffectiveCall) -> "Operation":
        narrowed = scope.changed(proposal.arguments, final.arguments)
        arguments = [
            Argument(name, value, name in proposal.scopes, name in narrowed, proposal.arguments[name])
            for name, value in final.arguments.items()
        ]
        return cls(
            final.summary, arguments, final.preview, before_after.of_dry_run(final.preview), bool(proposal.preview)
        )

    @property
    def narrowed(self) -> bool:
        return any(argument.narrowed for argument in self.arguments)


@dataclass(frozen=True)
class Review:
    """The confirmation step of an approval: the final call, and the form fields that it carries on."""

    operation: Operation
    consequence: str
    valid_for: float
    fields: list[tuple[str, str]]
    review_digest: str


@page(posts=True)
def request_page(visit: Visit, request_id: UUID) -> HttpResponse:
    request = request_queries.visible_request_or_item(visit.rights, request_id)
    if request.is_batch:
        return batch_page.show(visit, request)
    review, problem = None, None
    if (posted := visit.posted) is not None and posted.get("action") != "edit":
        if request.is_item:
            raise NotFound("no_such_request", "An item is decided with its batch.")
        try:
            if (review := _act(visit, request, posted)) is None:
                return visits.redirect(visit.http, visit.http.path)
        except NotFound:
            raise
        except Problem as refusal:
            request = request_queries.visible_request(visit.rights, request_id)
            problem = refusal
    tally = quorum_panel.tally(request.batch or request)

    def context() -> dict[str, object]:
        eligibility = Eligibility(False) if request.is_item else quorum_panel.eligibility(visit, request, tally)
        return {
            **shared_parts.shared_context(visit, request, tally, eligibility),
            **_operation_context(visit, request),
            **_history_context(request),
            "controls": vote_form.controls(
                request.proposal, posted, tally.limits.narrow, _initial_narrowing(request, tally)
            ),
            "review": review,
        }

    watched = shared_parts.watched(visit, request, tally)
    return frame.show(visit, "requests/page.html", "inbox", context, watched=watched, problem=problem)


def _act(visit: Visit, request: Request, posted: QueryDict) -> Review | None:
    """Do what the form asks. For an approval that has yet to be seen in its final form, return a review instead."""
    if posted.get("action") == "revoke":
        voting.revoke(visit.account, request.id, posted.get("reason", ""))
        return None
    request_queries.require_vote(visit.rights, request.run)
    ballot = vote_form.read(request, posted)
    tally = quorum_panel.tally(request)
    agreed = tally.limits.narrow
    if ballot.decision is Decision.APPROVE and agreed:
        # The vote names the call as it was shown, which also makes it one to review.
        ballot = replace(ballot, narrow=_combined_narrowing(request.proposal, agreed, ballot.narrow) or ballot.narrow)
    needs_review = ballot.narrow or ballot.valid_for or "reviewed" in posted or "unscripted" in posted
    is_unseen = needs_review and posted.get("reviewed") != vote_form.review_digest(ballot)
    has_news = shared_parts.approvals_changed(visit, tally) or quorum_panel.has_new_warning(
        visit, request, tally, ballot
    )
    if ballot.decision is Decision.APPROVE and (is_unseen or has_news):
        return _review(visit, request, ballot, tally, posted)
    voting.vote(visit.account, startup.catalog(), request.id, ballot, visit.presence)
    return None


def _review(visit: Visit, request: Request, ballot: Ballot, tally: Tally, posted: QueryDict) -> Review:
    proposal = request.proposal
    final = voting.review(visit.account, startup.catalog(), request.id, ballot)
    return Review(
        Operation.of(proposal, final),
        vote_form.consequence(proposal, final.arguments),
        shared_parts.validity(request, ballot, tally),
        vote_form.carried_fields(posted),
        vote_form.review_digest(ballot),
    )


def _initial_narrowing(request: Request, tally: Tally) -> Arguments:
    """Return the form's initial narrowing: no more than was allowed when this was last asked, where that still fits."""
    start = tally.limits.narrow
    for vote in shared_parts.last_approvals(request):
        for name, value in codec.loads(vote.narrow).items():
            start = _combined_narrowing(request.proposal, start, {name: value}) or start
    return start


def _combined_narrowing(proposal: Proposal, *choices: Arguments) -> Arguments | None:
    """Return the arguments that differ from the proposal once all the choices are made, or None if they conflict."""
    try:
        final = scope.intersect(proposal.arguments, proposal.scopes, choices)
    except scope.NotNarrower:
        return None
    return {name: final[name] for name in scope.changed(proposal.arguments, final)}


def _operation_context(visit: Visit, request: Request) -> dict[str, object]:
    proposal = request.proposal
    state = request.state_at(visit.now)
    grant = getattr(request, "grant", None)
    final = EffectiveCall.as_proposed(proposal)
    if grant and not request.is_item:
        preview = DryRun.parse(grant.preview) if grant.preview else None
        final = EffectiveCall(codec.loads(grant.arguments), grant.summary, preview)
    followed = proofs.after_grant(request, visit.now) if state in (RequestState.GRANTED, RequestState.USED) else []
    status = followed[0].status if state == RequestState.USED else tones.REQUESTS[state]
    if request.batch and state == RequestState.DENIED and request.batch.state != RequestState.DENIED:
        status = tones.ITEMS[ItemState.EXCLUDED]
    return {"status": status, "operation": Operation.of(proposal, final), "followed": followed}


def _history_context(request: Request) -> dict[str, object]:
    earlier = related_requests.predecessor(request)
    facts = codec.dumps(request.proposal.facts)
    return {
        "has_long_facts": len(facts) > _FACTS_THAT_FIT_THE_SIDE or "\\n" in facts,
        "earlier_was_refused": earlier is not None and earlier.state in related_requests.REFUSALS,
        "differences": before_after.of_requests(earlier.proposal, request.proposal) if earlier else [],
        "later": related_requests.successor(request),
    }
