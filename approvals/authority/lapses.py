"""Says why a vote or a grant no longer stands. Both the claim and the actions that void a grant early use it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from narrows.values import codec
from narrows_server.approvals.authority import policy, quorum
from narrows_server.approvals.authority.policy import Policy
from narrows_server.approvals.models import Freeze, Grant, Request, Vote
from narrows_server.approvals.rules.definitions import StandingRule
from narrows_server.approvals.rules.requirement import Requirement
from narrows_server.approvals.vote_limits import Limits
from narrows_server.principals.queries import self_approval


class Lapsed(Exception):
    """Raised when a grant is void. The message says why."""


@dataclass(frozen=True)
class Support:
    """What a grant rests on today: a standing rule, or else the approvals that count."""

    required: Requirement
    rule: StandingRule | None
    votes: list[Vote]


def why_vote_lapsed(vote: Vote, required: Requirement) -> str:
    """Say why an approval does not count. The caller already knows that it does not."""
    name = vote.voter.username
    if not vote.voter.is_active:
        return f"The account {name} was disabled."
    if vote.standing == vote.voter.standing:
        if vote.self_approved and vote.request.run.tied_to == vote.voter_id:
            return f"The rules no longer let {name} approve their own agent's request."
        if vote.self_approved and not self_approval():
            return "Self-approval was turned off."
        if not required.admits(quorum.voter(vote.voter, required)):
            return f"The rules no longer let {name} approve it."
    return f"The roles or groups of {name} changed."


def current_requirement(request: Request, rules: Policy) -> Requirement:
    """Return what a granted call needs under all the rules that it has been under, as asked and as granted."""
    as_asked = policy.subject_of(request.proposal)
    as_granted = policy.subject_of(request.proposal, codec.loads(request.grant.arguments))
    return (request.batch or request).requirement.both(rules.require(as_granted)).both(rules.require(as_asked))


def check_freezes(grant: Grant, freezes: Sequence[Freeze]) -> None:
    """Raise Lapsed if one of these freezes began after the grant was given, since its approvers did not know of it."""
    for freeze in freezes:
        if freeze.pk > grant.last_freeze:
            raise Lapsed(f"Writes were frozen after it was approved: {freeze.reason}")


def support_of(request: Request, rules: Policy, approvals: Sequence[Vote], now: datetime) -> Support:
    """Return what a call's grant rests on, or raise Lapsed. `approvals` come from `quorum.approvals`."""
    grant = request.grant
    required = current_requirement(request, rules)
    if required.forbidden:
        raise Lapsed(required.forbidden)
    if required.start_within and now >= grant.granted_at + timedelta(seconds=required.start_within):
        raise Lapsed("The rules now allow less time to start it than has passed.")

    if grant.rule:
        subject = policy.subject_of(request.proposal, codec.loads(grant.arguments))
        rule = next((rule for rule in rules.standing_for(subject, now) if rule.key == grant.rule_key), None)
        if rule is None:
            raise Lapsed(f"The standing rule {grant.rule!r} no longer grants it.")
        return Support(required, rule, [])

    votes = quorum.counting(approvals, required)
    if quorum.missing(required, [vote.voter for vote in votes]):
        if required != (request.batch or request).requirement:
            raise Lapsed(f"The rules have changed since it was approved. {required.sentence}")
        reasons = [vote.void_reason or why_vote_lapsed(vote, required) for vote in approvals if vote not in votes]
        raise Lapsed(" ".join(["An approval is void.", *dict.fromkeys(reasons)]))
    return Support(required, None, votes)


def check_limits(request: Request, approvals: Sequence[Vote]) -> None:
    """Raise Lapsed if a grant allows more than a void approval did. Only an earlier release made such grants."""
    decided = request.batch or request
    void = [vote.limits for vote in approvals if not quorum.stands(vote)]
    if not all(is_within(request, limits) for limits in (decided.limits, *void)):
        raise Lapsed("It was granted more than an approver allowed, whose approval has since become void.")


def is_within(request: Request, limits: Limits) -> bool:
    """Return whether the request's grant keeps within these limits, in its arguments and its validity."""
    grant = request.grant
    seconds = (grant.start_by - grant.granted_at).total_seconds()
    return limits.allow(request.proposal, codec.loads(grant.arguments), seconds)


def disabled_starter_reason(username: str) -> str:
    """Say why a run is cancelled, when this account started it or had it started."""
    return f"Cancelled because the account {username}, for which it was running, was disabled."
