"""The claim: the one commit that divides a write that will never run from one that may have."""

import time
from dataclasses import dataclass
from datetime import datetime, timedelta

from approvals import queries
from approvals.actions import requests
from approvals.models import Request, Vote
from approvals.states import Decision, RequestState
from engine.stages import asking
from engine.stages.drift import Objection
from engine.stages.finalizing import Cleared, require_free
from engine.stops import Suspend, Woken
from engine.turn import Turn
from narrows import codec, scope
from principals.queries import all_hold, self_approval
from principals.roles import Role
from runs.actions import calls
from runs.changes import Change
from runs.models import Attempt, Call
from runs.queries import once_holder
from runs.states import AttemptState, CallState, RunState


@dataclass(frozen=True)
class Claim:
    """The right to run a body once."""

    cleared: Cleared
    attempt: Attempt
    expires: float
    """The attempt's deadline, on this process's monotonic clock."""


def claim(turn: Turn, call: Call, cleared: Cleared, *, not_after: datetime | None = None) -> Claim | None:
    """Checks everything again under the locks, trusting nothing that was read before them."""
    tool, first = cleared.tool, call.state == CallState.WAITING
    with turn.deciding(under_control=True) as change:
        expires = time.monotonic() + tool.timeout
        if change.run.state != RunState.RUNNING:
            raise Suspend
        request = queries.latest_request(call)
        if request is None or request.state != (RequestState.GRANTED if first else RequestState.USED):
            raise Woken
        if change.now >= min(request.grant.start_by, not_after or request.grant.start_by):
            raise Woken
        votes = list(request.votes.select_related("voter").order_by("at"))
        _check_pinned(call, cleared, request, votes)
        _check_standing(change, votes)

        target = calls.lock_target(request.proposal.target)
        require_free(target, call, request)
        if target.claims != cleared.target_claims:
            raise Woken
        if not calls.take_once(call):
            if (holder := once_holder(call)) is None:
                raise Woken
            duplicate = asking.duplicate_of(holder)
            requests.cancel_live(change, call, duplicate.reason)
            calls.end(change, call, duplicate)
            return None

        if first:
            requests.spend(change, request)
        attempt = Attempt(
            call=call,
            number=call.attempts.count() + 1,
            state=AttemptState.SENT,
            request_id=request.id,
            arguments=request.grant.arguments,
            approvers=codec.dumps([vote.voter.username for vote in votes]),
            comment="\n".join(vote.reason for vote in votes if vote.reason),
            idempotent=tool.terms.idempotent_for is not None,
            reads_back="read_back" in tool.hooks,
            worker=turn.site.name,
            started_at=change.now,
            deadline=change.now + timedelta(seconds=tool.timeout),
        )
        calls.start(change, call, target, attempt, cleared.reads)
    return Claim(cleared, attempt, expires)


def _check_pinned(call: Call, cleared: Cleared, request: Request, votes: list[Vote]) -> None:
    """executed = granted ⊆ each vote ⊆ requested, and every vote names the text that is stored."""
    proposal = request.proposal
    try:
        voted = [scope.narrow(proposal.arguments, proposal.scopes, codec.loads(vote.narrow)) for vote in votes]
    except scope.NotNarrower:
        voted = []
    intact = (
        bool(voted)
        and request.id == cleared.request.id
        and {vote.digest for vote in votes} == {codec.digest(request.text)}
        and all(vote.decision == Decision.APPROVE for vote in votes)
        and (proposal.call, proposal.target, proposal.once) == (call.key, call.target, call.once)
        and proposal.fingerprint == cleared.tool.fingerprint
        and codec.dumps(cleared.arguments) == request.grant.arguments
        and all(scope.is_within(cleared.arguments, allowed, proposal.scopes) for allowed in voted)
    )
    if not intact:
        raise Objection("The stored request or grant is not what was approved. It has been altered.", "escalate")


def _check_standing(change: Change, votes: list[Vote]) -> None:
    if not all_hold(Role.OPERATOR, change.run.job_id, {vote.voter_id for vote in votes}):
        raise Objection("An approver is no longer an operator of this job.")
    if any(vote.self_approved for vote in votes) and not self_approval():
        raise Objection("It was self-approved, and self-approval has since been turned off.")
