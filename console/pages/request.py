"""The request page: what will run, the decision, and what became of it."""

import json
from dataclasses import dataclass
from uuid import UUID

from django.http import HttpResponse, QueryDict

from approvals import queries
from approvals.actions.grants import Ballot, FinalCall
from approvals.models import Request
from approvals.proposal import DryRun, Proposal
from approvals.states import RequestState
from console import startup
from console.pages import ballots, comparing, frame, marking, proofs, tones, visits
from console.pages.visits import Visit, page
from engine.actions import deciding
from narrows import codec, scope
from narrows.codec import Json
from narrows.problems import Forbidden, NotFound, Problem
from principals.roles import Right

_LONG_CHARACTERS = 1_200
_LONG_LINES = 20


@dataclass(frozen=True)
class Argument:
    name: str
    value: Json
    can_narrow: bool
    narrowed: bool
    asked: Json

    @property
    def is_long(self) -> bool:
        """Whether its end is likely to be off the screen while the approve button is on it."""
        text = json.dumps(self.value, ensure_ascii=False, indent=1)
        return len(text) > _LONG_CHARACTERS or text.count("\n") + text.count("\\n") > _LONG_LINES


@dataclass(frozen=True)
class Operation:
    """A call as it is shown: as proposed, as reviewed or as granted."""

    summary: str
    arguments: list[Argument]
    preview: DryRun | None
    changes: list[comparing.Row]

    @classmethod
    def of(cls, proposal: Proposal, final: FinalCall) -> "Operation":
        narrowed = scope.changed(proposal.arguments, final.arguments)
        arguments = [
            Argument(name, value, name in proposal.scopes, name in narrowed, proposal.arguments[name])
            for name, value in final.arguments.items()
        ]
        return cls(final.summary, arguments, final.preview, comparing.of_dry_run(final.preview))

    @property
    def narrowed(self) -> bool:
        return any(argument.narrowed for argument in self.arguments)


@dataclass(frozen=True)
class Review:
    operation: Operation
    consequence: str
    valid_for: float
    fields: list[tuple[str, str]]
    seal: str


@page(posts=True)
def request_page(visit: Visit, request_id: UUID) -> HttpResponse:
    request = queries.visible_request(visit.rights, request_id)
    review, problem = None, None
    if (posted := visit.posted) is not None and posted.get("action") != "edit":
        try:
            if (review := _act(visit, request, posted)) is None:
                return visits.go(visit.http, visit.http.path)
        except NotFound:
            raise
        except Problem as refusal:
            request, problem = queries.visible_request(visit.rights, request_id), refusal
    watched = [request.run.events, request.run.state, request.state_at(visit.now)]
    return frame.show(
        visit,
        "requests/page.html",
        "inbox",
        lambda: {**_card(visit, request), **_history(request), **_form(visit, request), "review": review},
        watched=watched,
        problem=problem,
    )


def _act(visit: Visit, request: Request, posted: QueryDict) -> Review | None:
    """Does what the form asks, unless it is a narrowing that has yet to be seen in its final form."""
    if posted.get("action") == "revoke":
        deciding.revoke(visit.account, request.id, posted.get("reason", ""))
        return None
    queries.require_vote(visit.rights, request.run)
    ballot = ballots.read(request.proposal, posted)
    if (ballot.narrow or ballot.valid_for) and posted.get("reviewed") != ballots.seal(ballot):
        return _review(visit, request, ballot, posted)
    deciding.vote(visit.account, startup.catalog(), request.id, ballot)
    return None


def _review(visit: Visit, request: Request, ballot: Ballot, posted: QueryDict) -> Review:
    proposal, final = request.proposal, deciding.review(visit.account, startup.catalog(), request.id, ballot)
    return Review(
        Operation.of(proposal, final),
        ballots.consequence(proposal, final.arguments),
        ballot.valid_for or proposal.start_within,
        ballots.carried(posted),
        ballots.seal(ballot),
    )


def _card(visit: Visit, request: Request) -> dict[str, object]:
    proposal, state, grant = request.proposal, request.state_at(visit.now), getattr(request, "grant", None)
    final = FinalCall(proposal.arguments, proposal.summary, proposal.preview)
    if grant:
        preview = DryRun.parse(grant.preview) if grant.preview else None
        final = FinalCall(codec.loads(grant.arguments), grant.summary, preview)
    names: Json = [proposal.summary, proposal.target, proposal.once, proposal.identity, proposal.risk]
    followed = proofs.after_grant(request) if state in (RequestState.GRANTED, RequestState.USED) else []
    return {
        "card": request,
        "run": request.run,
        "proposal": proposal,
        "state": state,
        "status": followed[0].status if state == RequestState.USED else tones.REQUESTS[state],
        "grant": grant,
        "operation": Operation.of(proposal, final),
        "hidden": sorted(marking.hidden_in(proposal.data()) | marking.hidden_in(names, prose=False)),
        "followed": followed,
    }


def _history(request: Request) -> dict[str, object]:
    refusals, earlier = queries.earlier_refusals(request), queries.forerunner(request)
    return {
        "votes": list(request.votes.select_related("voter").order_by("at")),
        "refusals": [(refused, tones.REQUESTS[refused.state]) for refused in refusals],
        "owners_refusals": queries.owners_refusals(request),
        "earlier": earlier,
        "earlier_was_refused": earlier in refusals,
        "differences": comparing.of_requests(earlier.proposal, request.proposal) if earlier else [],
        "later": queries.successor(request),
        "escalations": list(queries.open_escalations(request.run_id)),
    }


def _form(visit: Visit, request: Request) -> dict[str, object]:
    posted, validity = visit.posted, ballots.Validity.of(request.proposal)
    try:
        queries.require_vote(visit.rights, request.run)
        barred = None
    except Forbidden as refusal:
        barred = refusal
    return {
        "barred": barred,
        "is_own": queries.is_initiator(visit.account.pk, request.run),
        "may_revoke": visit.rights.may(Right.STEER, request.run.job_id),
        "controls": ballots.controls(request.proposal, posted),
        "validity": validity,
        "valid_for": visit.typed("valid_for", str(validity.longest)),
        "reason": visit.typed("reason"),
        "tried_to_revoke": visit.typed("action") == "revoke",
        "is_fresh": posted is None,
    }
