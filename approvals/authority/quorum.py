"""Works out whose votes count on a request, and who could still give one."""

from collections import defaultdict
from collections.abc import Iterable
from uuid import UUID

from django.db.models import Exists, OuterRef, QuerySet, prefetch_related_objects

from narrows_server.approvals.authority import own_approval
from narrows_server.approvals.models import Request, Vote
from narrows_server.approvals.rules.requirement import Requirement, Voter
from narrows_server.approvals.states import Decision
from narrows_server.approvals.vote_limits import Limits
from narrows_server.database.compiled_queries import compiled
from narrows_server.principals.models import Account
from narrows_server.principals.queries import holders, self_approval
from narrows_server.principals.roles import Role
from narrows_server.runs.models import Run


def voter(account: Account, required: Requirement) -> Voter:
    """Return the account as a `Voter`. Its groups are read only if a rule asks about them."""
    if not (required.pools or required.groups):
        return Voter(account.username, frozenset())
    return Voter(account.username, frozenset(group.name for group in account.groups.all()))


def counting_votes(request: Request, job: str, required: Requirement) -> list[Vote]:
    """Return the request's approvals that count toward this requirement, oldest first."""
    return counting(_approvals(request.id, job), required)


def approvals(request: Request) -> list[Vote]:
    """Return all of a request's approvals, void or not, oldest first."""
    return _approvals(request.id, request.root_job)


def counting(cast: Iterable[Vote], required: Requirement) -> list[Vote]:
    """Return the approvals that count toward this requirement. `cast` comes from `approvals`."""
    standing = [vote for vote in cast if stands(vote) and (own_approval.covers(required) or _is_an_operators(vote))]
    return [vote for vote in standing if required.admits(voter(vote.voter, required))]


def stands(vote: Vote) -> bool:
    """Return whether the voter has kept the right to vote ever since. `vote` comes from `approvals`."""
    if vote.void_reason or vote.standing != vote.voter.standing:
        return False
    return _is_an_operators(vote) or (vote.self_approved and own_approval.is_on_for(vote.request.run, vote.voter_id))


def _is_an_operators(vote: Vote) -> bool:
    """Return whether the vote rests on the operator role, and not on the job's `own_approval`."""
    return bool(vars(vote)["is_operator"]) and (not vote.self_approved or self_approval())


def may_approve(account: Account, run: Run, required: Requirement) -> bool:
    """Return whether the rules let someone who has a vote on this run's requests approve one with this requirement."""
    if run.tied_to == account.pk:
        return account in eligible(run, required)
    return required.admits(voter(account, required))


def limits_so_far(request: Request, cast: Iterable[Vote]) -> Limits:
    """Return what any later approval must stay within. Void approvals bind it like the others."""
    approved = [vote.limits for vote in cast if vote.decision == Decision.APPROVE]
    return Limits.tightest(request.proposal, [request.limits, *approved])


@compiled
def _approvals(request_id: UUID, job: str) -> QuerySet[Vote]:
    is_operator = Exists(holders(Role.OPERATOR, job).filter(pk=OuterRef("voter")))
    votes = Vote.objects.filter(request=request_id, decision=Decision.APPROVE)
    return votes.annotate(is_operator=is_operator).select_related("voter").order_by("id")


@compiled
def _operators(job: str) -> QuerySet[Account]:
    return holders(Role.OPERATOR, job).only("username")


def missing(required: Requirement, accounts: list[Account]) -> int:
    """Return how many more approvals the requirement needs, if these accounts approve."""
    return required.missing(voter(account, required) for account in accounts)


def eligible(run: Run, required: Requirement) -> list[Account]:
    """Return everyone who may vote on a request of this run with this requirement."""
    operators = _operators(run.root_job_id)
    if required.pools or required.groups:
        prefetch_related_objects(operators, "groups")
    admitted = [account for account in operators if required.admits(voter(account, required))]
    others = [account for account in admitted if not run.was_begun_by(account.pk)]
    people = admitted if len(others) < len(admitted) and self_approval() else others
    person = run.on_behalf_of if run.tied_to and own_approval.covers(required) else None
    if person and person not in people and own_approval.is_on_for(run, person.pk):
        return [person, *people]
    return people


def can_be_met(run: Run, required: Requirement) -> bool:
    return not missing(required, eligible(run, required))


def decidable_parts(run: Run, items: QuerySet[Request]) -> list[QuerySet[Request]]:
    """Return a batch's drafts as one part, or as several if no set of approvers could decide them together."""
    parts = decidable_together(run, items.order_by().values_list("requires", flat=True).distinct())
    return [items] if len(parts) == 1 else [items.filter(requires__in=part) for part in parts]


def decidable_together(run: Run, requirements: Iterable[str]) -> list[list[str]]:
    """Group stored requirements by the people that they need, if splitting a batch is what lets it be decided.

    Rules may let only finance approve some items, and only legal the others. Nobody could approve the whole.
    """
    by_people: dict[str, list[str]] = defaultdict(list)
    together = Requirement()
    for text in sorted(requirements):
        required = Requirement.parse(text)
        by_people[repr([required.pools, required.groups, required.approvals])].append(text)
        together = together.both(required)
    parts = list(by_people.values())
    if len(parts) <= 1:
        return parts
    helps = not can_be_met(run, together) and any(can_be_met(run, Requirement.parse(part[0])) for part in parts)
    return parts if helps else [[text for part in parts for text in part]]
