"""A request's quorum as it is shown: what the rules require, who has approved what, and why the viewer cannot."""

from dataclasses import dataclass

from django.db.models import Count

from narrows.problems import Forbidden
from narrows.values import codec
from narrows.values.codec import Json
from narrows_server.approvals.actions.votes_and_grants import Ballot
from narrows_server.approvals.authority import lapses, quorum
from narrows_server.approvals.models import Request, Vote
from narrows_server.approvals.queries import request_queries
from narrows_server.approvals.rules.requirement import Requirement
from narrows_server.approvals.states import Decision, RequestState
from narrows_server.approvals.vote_limits import Limits
from narrows_server.approvals.warnings import request_warnings
from narrows_server.console import startup
from narrows_server.console.pages.layout.visits import Visit
from narrows_server.engine import changed_tools


@dataclass(frozen=True)
class Approval:
    vote: Vote
    counts: bool
    narrowing: list[tuple[str, Json]]
    left_out: int
    void_reason: str


@dataclass(frozen=True)
class Tally:
    """A request's approvals so far, against what its rules require."""

    required: Requirement
    approvals: list[Approval]
    filled: int
    limits: Limits
    """What the approvals so far allow at most, void ones included."""

    @property
    def counting(self) -> list[Vote]:
        return [approval.vote for approval in self.approvals if approval.counts]

    @property
    def is_notable(self) -> bool:
        """Return whether there is more to say than that any one operator may approve."""
        return self.required.seats > 1 or bool(self.required.rules or self.approvals) or self.limits != Limits()

    @property
    def version(self) -> str:
        """Return a short digest that changes when the requirement or the approvals do."""
        return codec.digest(repr([self.required, self.filled, [(a.vote.pk, a.counts) for a in self.approvals]]))[:8]


@dataclass(frozen=True)
class Eligibility:
    """What the viewer may do about a request, and what their approval would achieve."""

    may_refuse: bool
    why_not: str = ""
    """Why they cannot approve."""
    has_approved: bool = False
    completes: bool = False
    """Whether their approval would make the grant."""
    adds_nothing: bool = False
    """Whether their approval would bring the quorum no nearer."""


def tally(request: Request) -> Tally:
    required = request.requirement
    cast = request.votes.filter(decision=Decision.APPROVE).select_related("voter").order_by("id")
    votes = list(cast.annotate(left_out=Count("exclusions")))
    counting: list[Vote]
    if hasattr(request, "grant"):
        # Who made the grant is history, whatever has become of their roles since.
        names = codec.loads(request.grant.approvers)
        counting = list({vote.voter_id: vote for vote in votes if vote.voter.username in names}.values())
        if request.state != RequestState.USED:
            counting = [vote for vote in counting if not vote.void_reason]
        filled = required.seats
    else:
        counting = quorum.counting_votes(request, request.run.root_job_id, required) if votes else []
        filled = required.seats - quorum.missing(required, [vote.voter for vote in counting])
    approvals = []
    for vote in votes:
        counts = vote in counting
        void_reason = "" if counts else vote.void_reason or lapses.why_vote_lapsed(vote, required)
        approvals.append(Approval(vote, counts, list(codec.loads(vote.narrow).items()), vote.left_out, void_reason))
    return Tally(required, approvals, filled, quorum.limits_so_far(request, votes))


def eligibility(visit: Visit, request: Request, so_far: Tally) -> Eligibility:
    if request.state_at(visit.now) != RequestState.PENDING:
        return Eligibility(False)
    try:
        request_queries.require_vote(visit.rights, request.run)
    except Forbidden as refusal:
        hint = " That takes the operator role on this job." if refusal.code == "no_right" else ""
        return Eligibility(False, refusal.detail + hint)
    if why := changed_tools.why_outdated(startup.catalog(), request):
        return Eligibility(True, f"{why} This request will be asked again, and can be approved then.")
    account = visit.account
    required = so_far.required
    if not quorum.may_approve(account, request.run, required):
        if request.run.tied_to == account.pk:
            return Eligibility(
                True, f"A rule asks for other people to approve your agent's request. {required.sentence}"
            )
        return Eligibility(True, f"The rules do not let you approve this request. {required.sentence}")
    own = [each.vote for each in so_far.approvals if each.vote.voter_id == account.pk]
    if any(vote.standing == account.standing and not vote.void_reason for vote in own):
        return Eligibility(True, "One person fills one seat, so it now waits for someone else.", has_approved=True)
    missing = quorum.missing(required, [account, *(vote.voter for vote in so_far.counting)])
    return Eligibility(True, completes=not missing, adds_nothing=required.seats - missing == so_far.filled)


def has_new_warning(visit: Visit, request: Request, so_far: Tally, ballot: Ballot) -> bool:
    """Return whether a warning has appeared since the form was drawn. A form that is sent twice has none."""
    if ballot.warnings_seen is None or any(vote.voter_id == visit.account.pk for vote in so_far.counting):
        return False
    return bool(request_warnings.unseen(request_warnings.of(visit.rights, request), ballot.warnings_seen))
