"""Votes and revokes."""

from dataclasses import dataclass, replace
from datetime import datetime
from uuid import UUID

from django.utils import timezone

from approvals import policy, queries, quorum
from approvals.actions import grants, requests
from approvals.actions.grants import Ballot, FinalCall
from approvals.lookups import votes_on
from approvals.models import Request, Vote
from approvals.policy import Policy
from approvals.states import Decision, RequestState
from audit import clock
from engine.actions import final_calls, inputs
from engine.catalog import Catalog
from engine.nudging import nudge
from narrows import codec, scope
from narrows.codec import Arguments
from narrows.problems import Conflict, Forbidden, Invalid
from principals.models import Account
from principals.presence import Presence, require_fresh
from principals.queries import rights_of
from principals.roles import Right, Rights
from runs.changes import Change, changing
from runs.queries import require


@dataclass(frozen=True)
class Revocation:
    stopped: int
    already_started: int
    """Only a batch can have both."""


def review(account: Account, catalog: Catalog, request_id: UUID, ballot: Ballot) -> FinalCall:
    """What an approval would grant, with its new preview. It changes nothing."""
    request, _ = _admit(account, request_id)
    ballot = _checked(ballot, request)
    if not _is_open(request, ballot, clock.now()):
        raise _closed(request, ballot, clock.now())
    return final_calls.of(catalog, request, ballot, _earlier(request))


def vote(account: Account, catalog: Catalog, request_id: UUID, ballot: Ballot, presence: Presence | None) -> None:
    """The same person's same vote again does nothing. With a token, there is no `presence`."""
    request, _ = _admit(account, request_id)
    ballot, approves = _checked(ballot, request), ballot.decision is Decision.APPROVE
    while True:
        # Hooks reach outside, so they run before the transaction, and only for a vote that can still count.
        cast = votes_on(request.id)
        own, earlier = _own_vote(account, cast), _earlier(request) if cast else []
        counts = approves and _is_open(request, ballot, clock.reckoned()) and not own
        final = final_calls.of(catalog, request, ballot, earlier) if counts else None
        with changing(request.run_id, account.actor, under_control=True) as change:
            is_as_read = change.run.events == request.run.events  # Every vote and every move adds an event.
            request, rights = _admit(account, request_id, request if is_as_read else None)
            cast = cast if is_as_read and not cast else votes_on(request.id)
            if (own := _own_vote(account, cast)) and _is_repeat(own, ballot):
                return None
            nudge(request.run_id)
            rules = policy.in_force(*request.run.path)
            if request.state == RequestState.PENDING:
                grants.bind(change, request, rules)
            if request.is_overdue(change.now):
                requests.expire(change, request)
                change.wake()
            if not _is_open(request, ballot, change.now):
                break
            if approves:
                _require_seat(account, request, own)
            if approves and request.proposal.kind == "destructive":
                require_fresh(presence, "approve a destructive call")
            # If another vote came meanwhile, the final call must be worked out again.
            if not approves or (final and (_earlier(request) if cast else []) == earlier):
                if final and not request.is_batch:
                    _hold_to_rules(change, account, request, rules, final)
                allowed = _allowed(request, ballot, final, earlier)
                given = grants.cast(change, request, account, rights, ballot, presence, allowed)
                return _count(change, request, final, _earlier(request) if cast else [given])
    raise _closed(request, ballot, change.now)


def revoke(account: Account, request_id: UUID, reason: str) -> Revocation:
    rights = rights_of(account)
    request = queries.visible_request(rights, request_id)
    require(rights, Right.STEER, request.run.root_job_id)
    reason = inputs.reason(reason, required=True)
    with changing(request.run_id, account.actor) as change:
        request = queries.visible_request(rights, request_id)
        writes = request.items.all() if request.is_batch else Request.objects.filter(pk=request.pk)
        counts = Revocation(
            *(writes.filter(state=state).count() for state in (RequestState.GRANTED, RequestState.USED))
        )
        if counts.already_started and not counts.stopped:
            what = "every approved write" if request.is_batch else "the write"
            when = _moment(writes.filter(state=RequestState.USED).latest("changed_at").changed_at)
            raise Conflict(
                "already_started",
                f"Too late: {what} had already started, at {when}. Cancelling the run stops whatever comes after it.",
            )
        if request.state == RequestState.PENDING:
            raise Conflict("not_granted", "This request has no grant to revoke. Deny it instead.")
        if request.state != RequestState.GRANTED:
            raise _lost(request, change.now)
        requests.revoke(change, request, reason)
    nudge(request.run_id)
    return counts


def _hold_to_rules(change: Change, account: Account, request: Request, rules: Policy, final: FinalCall) -> None:
    narrowed = rules.require(policy.subject_of(request.proposal, final.arguments))
    if narrowed.forbidden:
        raise Invalid("forbidden_by_rule", f"It cannot be narrowed to that. {narrowed.forbidden}")
    grants.tighten(change, request, narrowed)
    if request.is_overdue(change.now):
        raise Invalid("forbidden_by_rule", "It cannot be narrowed to that: a rule's time to decide on it has passed.")
    _require_seat(account, request, None)


def _allowed(request: Request, ballot: Ballot, final: FinalCall | None, earlier: list[Vote]) -> Arguments:
    """An approval is given for the call as earlier ones left it, and allows no more if one of them becomes void."""
    if final is None or not any(codec.loads(each.narrow) for each in earlier):
        return ballot.narrow
    return {name: final.arguments[name] for name in scope.changed(request.proposal.arguments, final.arguments)}


def _count(change: Change, request: Request, final: FinalCall | None, votes: list[Vote]) -> None:
    if final and not quorum.missing(request.requirement, [vote.voter for vote in votes]):
        grants.grant(change, request, final, votes)
    if request.state != RequestState.PENDING:
        grants.answer_quorum(change)
    elif quorum.missing(request.requirement, quorum.eligible(change.run, request.requirement)):
        change.wake()  # Someone has lost their vote since it was asked. Its worker tells the owner.


def _admit(account: Account, request_id: UUID, known: Request | None = None) -> tuple[Request, Rights]:
    rights = rights_of(account)
    request = known or queries.visible_request(rights, request_id)
    queries.require_vote(rights, request.run)
    return request, rights


def _require_seat(account: Account, request: Request, own: Vote | None) -> None:
    """Only for an approval. Any operator may refuse: whoever the rules let approve, and even after approving."""
    if own:
        raise Conflict("already_voted", "You have already approved this request. One person fills one seat.")
    required = request.requirement
    if not required.admits(quorum.voter(account, required)):
        raise Forbidden("not_an_approver", f"The rules do not let you approve this request. {required.sentence}")


def _earlier(request: Request) -> list[Vote]:
    return quorum.counting_votes(request, request.run.root_job_id, request.requirement)


def _own_vote(account: Account, cast: list[Vote]) -> Vote | None:
    return next((v for v in reversed(cast) if v.voter_id == account.pk and v.standing == v.voter.standing), None)


def _checked(ballot: Ballot, request: Request) -> Ballot:
    approves = ballot.decision is Decision.APPROVE
    if not approves and (ballot.narrow or ballot.exclude or ballot.valid_for is not None):
        raise Invalid("invalid_vote", "Only an approval can narrow a request or shorten its validity.")
    inputs.data(ballot.narrow, "narrow")
    if request.proposal.sent_before:
        # It is pinned as it was sent, so an approver may repeat the narrowing that it already has.
        differing = scope.changed(request.proposal.arguments, ballot.narrow)
        ballot = replace(ballot, narrow={name: ballot.narrow[name] for name in differing})
    return replace(ballot, reason=inputs.reason(ballot.reason, required=not approves))


def _is_repeat(own: Vote, ballot: Ballot) -> bool:
    excluded = frozenset(own.exclusions.values_list("item", flat=True))
    cast = Ballot(own.digest, Decision(own.decision), {}, own.valid_for, own.reason, excluded)
    return cast == replace(ballot, narrow={}) and own.narrow_as_sent == codec.canonical(ballot.narrow)


def _is_open(request: Request, ballot: Ballot, now: datetime) -> bool:
    return request.state_at(now) == RequestState.PENDING and request.digest == ballot.digest


def _closed(request: Request, ballot: Ballot, now: datetime) -> Conflict:
    if request.state_at(now) == RequestState.PENDING and request.digest != ballot.digest:
        return Conflict("digest_mismatch", "The digest is not this request's. Read the request again, then decide.")
    return _lost(request, now)


def _lost(request: Request, now: datetime) -> Conflict:
    """Says who decided what, and when."""
    state = request.state_at(now)
    if state == RequestState.EXPIRED:
        return Conflict("expired", "This request has expired. Nothing ran, and your answer was not recorded.")
    kind, _, name = request.changed_by.partition(":")
    if state in (RequestState.GRANTED, RequestState.USED):
        grant, names = request.grant, ", ".join(request.votes.values_list("voter__username", flat=True))
        how = f"granted by the rule {grant.rule!r}" if grant.rule else f"approved by {names}"
        what = f"{how} at {_moment(grant.granted_at)}{', and its write has started' * (state == RequestState.USED)}"
    elif request.requirement.forbidden:
        return Conflict("forbidden_by_rule", f"{request.requirement.forbidden} Your answer was not recorded.")
    else:
        did = "made stale" if state == RequestState.STALE else state
        what = f"{did}{'' if kind == 'worker' else f' by {name}'} at {_moment(request.changed_at)}"
    return Conflict("already_decided", f"This request was already {what}. Your answer was not recorded.")


def _moment(at: datetime) -> str:
    return f"{timezone.localtime(at):%Y-%m-%d %H:%M:%S %Z}"
