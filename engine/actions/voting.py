"""Cast votes on requests, and revoke grants."""

from dataclasses import dataclass, replace
from datetime import datetime
from uuid import UUID

from django.utils import timezone

from narrows.arguments import scope
from narrows.problems import Conflict, Invalid
from narrows.values import codec
from narrows_server.approvals.actions import requests, voiding, votes_and_grants
from narrows_server.approvals.actions.votes_and_grants import Ballot, EffectiveCall
from narrows_server.approvals.authority import freeze_queries, policy, quorum
from narrows_server.approvals.authority.policy import Policy
from narrows_server.approvals.models import Request, Vote
from narrows_server.approvals.queries import compiled_reads, request_queries
from narrows_server.approvals.queries.compiled_reads import votes_on
from narrows_server.approvals.states import LIVE, Decision, RequestState
from narrows_server.approvals.vote_limits import Limits
from narrows_server.approvals.warnings import request_warnings
from narrows_server.database import clock
from narrows_server.engine.actions import effective_calls, inputs, recheck, vote_policy
from narrows_server.engine.jobs.catalog import Catalog
from narrows_server.engine.wakeups import wake_worker
from narrows_server.principals.models import Account
from narrows_server.principals.presence import Presence, require_fresh
from narrows_server.principals.queries import rights_of
from narrows_server.principals.roles import Right, Rights
from narrows_server.runs.changes import Change, changing
from narrows_server.runs.queries import require, sees


@dataclass(frozen=True)
class Revocation:
    """How many granted writes a revoke stopped, and how many it was too late for."""

    stopped: int
    already_started: int
    """Only a batch can have both."""


def review(account: Account, catalog: Catalog, request_id: UUID, ballot: Ballot) -> EffectiveCall:
    """Return what an approval would grant, with its new preview. It changes nothing."""
    request, _ = _load_for_voter(account, request_id)
    ballot = _validate_ballot(ballot, request)
    if not _is_open(request, ballot, clock.now()):
        raise _not_open_error(request, ballot, clock.now())
    return effective_calls.of(catalog, request, ballot, quorum.limits_so_far(request, votes_on(request.id)))


def vote(account: Account, catalog: Catalog, request_id: UUID, ballot: Ballot, presence: Presence | None) -> None:
    """Cast a vote. The same person's same vote again does nothing. With a token, there is no `presence`."""
    request, _ = _load_for_voter(account, request_id)
    ballot = _validate_ballot(ballot, request)
    approves = ballot.decision is Decision.APPROVE
    while True:
        cast, limits, final = _read_before_lock(account, catalog, request, ballot)
        with changing(request.run_id, account.actor, with_control_lock=True) as change:
            # Every vote and move adds an event. Another run's identical call adds none, and can come while a hook runs.
            is_as_read = change.run.events == request.run.events and not (ballot.narrow or limits.narrow)
            request, rights = _load_for_voter(account, request_id, request if is_as_read else None)
            if cast or not is_as_read:
                cast = votes_on(request.id)
            own = _own_vote(account, cast)
            if own and _is_repeat(own, ballot):
                return None
            wake_worker(request.run_id)
            rules = policy.in_force(*request.run.path)
            request = _bring_up_to_date(change, request, rules)
            if not _is_open(request, ballot, change.now):
                break  # The error is raised after the commit, which keeps whatever closed the request.

            warnings = request_warnings.of(rights, request, has_precedents=compiled_reads.has_precedents(request))
            situation = vote_policy.Situation(
                ballot=ballot,
                proposed=request.proposal.arguments,
                required=request.requirement,
                has_voted=own is not None,
                is_approver=approves and own is None and _is_approver(account, request),
                warnings=warnings,
                final=final,
                limits_before_lock=limits,
                limits=quorum.limits_so_far(request, cast),
            )
            verdict = vote_policy.decide(situation)
            if isinstance(verdict, vote_policy.Refuse):
                raise verdict.problem
            if approves and presence is None and request.run.tied_to == account.pk:
                _require_self_approval(rights, request)
            if approves and request.proposal.kind == "destructive":
                require_fresh(presence, "approve a destructive call")
            if isinstance(verdict, vote_policy.StartOver):
                continue

            if final and not request.is_batch:
                _apply_rules_to_final_call(change, account, request, rules, final)
            _store_vote(change, request, account, rights, presence, situation, verdict, cast)
            return _review_quorum(change, request)
    raise _not_open_error(request, ballot, change.now)


def _read_before_lock(
    account: Account, catalog: Catalog, request: Request, ballot: Ballot
) -> tuple[list[Vote], Limits, EffectiveCall | None]:
    """Return the votes so far, their limits, and the call that this ballot would grant.

    Hooks reach outside, so they run before the transaction, and only for an approval that can still count.
    """
    is_untouched = request.state == RequestState.PENDING and not request.has_approvals
    cast = [] if is_untouched else votes_on(request.id)
    own = _own_vote(account, cast)
    limits = quorum.limits_so_far(request, cast)
    can_count = ballot.decision is Decision.APPROVE and _is_open(request, ballot, clock.estimated_now()) and not own
    return cast, limits, effective_calls.of(catalog, request, ballot, limits) if can_count else None


def _store_vote(
    change: Change,
    request: Request,
    account: Account,
    rights: Rights,
    presence: Presence | None,
    situation: vote_policy.Situation,
    verdict: vote_policy.Record,
    cast: list[Vote],
) -> None:
    """Store the vote, and the grant if the vote completes the quorum. `cast` are the votes before it."""
    earlier = quorum.approvals(request) if cast else []
    voiding.void_lapsed_votes(change, request, earlier)
    last_freeze = freeze_queries.latest_number()  # Read now, so that the vote and its grant are stored together.
    given = votes_and_grants.cast(
        change,
        request,
        account,
        rights,
        situation.ballot,
        presence,
        verdict.narrow,
        warnings=[warning.as_recorded_in(request.run_id) for warning in situation.warnings],
        preview=verdict.preview,
    )
    counting = [*quorum.counting(earlier, request.requirement), given]
    if situation.final and not quorum.missing(request.requirement, [vote.voter for vote in counting]):
        limits = quorum.limits_so_far(request, [*cast, given])
        votes_and_grants.grant(change, request, situation.final, counting, limits, last_freeze=last_freeze)


def revoke(account: Account, request_id: UUID, reason: str) -> Revocation:
    """Take back an unspent grant, or the unspent grants of a batch."""
    rights = rights_of(account)
    request = request_queries.visible_request(rights, request_id)
    require(rights, Right.CONTROL, request.run.root_job_id)
    reason = inputs.reason(reason, required=True)
    with changing(request.run_id, account.actor) as change:
        request = request_queries.visible_request(rights, request_id)
        writes = request.items.all() if request.is_batch else Request.objects.filter(pk=request.pk)
        counts = Revocation(
            stopped=writes.filter(state=RequestState.GRANTED).count(),
            already_started=writes.filter(state=RequestState.USED).count(),
        )
        if counts.already_started and not counts.stopped:
            what = "every approved write" if request.is_batch else "the write"
            when = _local_time(writes.filter(state=RequestState.USED).latest("changed_at").changed_at)
            raise Conflict(
                "already_started",
                f"Too late: {what} had already started, at {when}. Cancelling the run stops whatever comes after it.",
            )
        if request.state == RequestState.PENDING:
            raise Conflict("not_granted", "This request has no grant to revoke. Deny it instead.")
        if request.state != RequestState.GRANTED:
            raise _too_late_error(request, change.now)
        requests.revoke(change, request, reason)
    wake_worker(request.run_id)
    return counts


def _apply_rules_to_final_call(
    change: Change, account: Account, request: Request, rules: Policy, final: EffectiveCall
) -> None:
    """Hold the request to the rules for its final arguments, which can be stricter than for the proposed ones."""
    narrowed = rules.require(policy.subject_of(request.proposal, final.arguments))
    if narrowed.forbidden:
        raise Invalid("forbidden_by_rule", f"It cannot be narrowed to that. {narrowed.forbidden}")
    votes_and_grants.tighten(change, request, narrowed)
    if request.is_overdue(change.now):
        raise Invalid("forbidden_by_rule", "It cannot be narrowed to that: a rule's time to decide on it has passed.")
    if not _is_approver(account, request):
        raise vote_policy.not_an_approver(request.requirement)


def _bring_up_to_date(change: Change, request: Request, rules: Policy) -> Request:
    """Apply whatever has ended or tightened the request, and that nothing has recorded yet."""
    if request.state in LIVE and compiled_reads.disabled_starter(request):
        recheck.recheck(change)
        request = compiled_reads.request_to_decide(request.id) or request
    if request.state == RequestState.PENDING:
        votes_and_grants.apply_current_rules(change, request, rules)
    if request.is_overdue(change.now):
        requests.expire(change, request)
        change.wake()
    return request


def _review_quorum(change: Change, request: Request) -> None:
    """Close a quorum escalation once the request is decided, or wake the run if its quorum cannot be met."""
    if request.state != RequestState.PENDING:
        votes_and_grants.close_quorum_escalation(change)
    elif not quorum.can_be_met(change.run, request.requirement):
        change.wake()  # Someone has lost their vote since it was asked. Its worker tells the owner.


def _load_for_voter(account: Account, request_id: UUID, known: Request | None = None) -> tuple[Request, Rights]:
    """Return the request and the account's rights, if the account has a vote on it. `known` saves a query."""
    rights = rights_of(account)
    request = known or compiled_reads.request_to_decide(request_id)
    if request is None or not (known or sees(rights, request.run)):
        raise request_queries.no_such_request(rights, request_id)
    request_queries.require_vote(rights, request.run)
    return request, rights


def _is_approver(account: Account, request: Request) -> bool:
    """Return whether the rules let this person approve the request."""
    return quorum.may_approve(account, request.run, request.requirement)


def _require_self_approval(rights: Rights, request: Request) -> None:
    """Refuse a token's approval of its person's own agent, since that agent could hold the token."""
    if not request_queries.may_self_approve(rights, request.run):
        require_fresh(None, "approve your own agent's request")


def _own_vote(account: Account, cast: list[Vote]) -> Vote | None:
    """Return the account's latest vote that still stands."""
    own = [vote for vote in cast if vote.voter_id == account.pk and not vote.void_reason]
    return next((vote for vote in reversed(own) if vote.standing == vote.voter.standing), None)


def _validate_ballot(ballot: Ballot, request: Request) -> Ballot:
    """Check a ballot's fields, and return it as it will be stored."""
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
    is_same = cast == replace(ballot, narrow={}, warnings_seen=None)
    return is_same and own.narrow_as_sent == codec.canonical(ballot.narrow)


def _is_open(request: Request, ballot: Ballot, now: datetime) -> bool:
    return request.state_at(now) == RequestState.PENDING and request.digest == ballot.digest


def _not_open_error(request: Request, ballot: Ballot, now: datetime) -> Conflict:
    if request.state_at(now) == RequestState.PENDING and request.digest != ballot.digest:
        return Conflict("digest_mismatch", "The digest is not this request's. Read the request again, then decide.")
    return _too_late_error(request, now)


def _too_late_error(request: Request, now: datetime) -> Conflict:
    """Return the error for a request that is no longer open. It says who decided what, and when."""
    state = request.state_at(now)
    if state == RequestState.EXPIRED:
        return Conflict("expired", "This request has expired. Nothing ran, and your answer was not recorded.")
    kind, _, name = request.changed_by.partition(":")
    if state in (RequestState.GRANTED, RequestState.USED):
        grant = request.grant
        names = ", ".join(codec.loads(grant.approvers))
        how = f"granted by the rule {grant.rule!r}" if grant.rule else f"approved by {names}"
        what = f"{how} at {_local_time(grant.granted_at)}"
        if state == RequestState.USED:
            what += ", and its write has started"
    elif request.requirement.forbidden:
        return Conflict("forbidden_by_rule", f"{request.requirement.forbidden} Your answer was not recorded.")
    else:
        is_stale = state == RequestState.STALE
        by = f" by {name}" if kind in ("person", "agent") and not is_stale else ""
        what = f"{'made stale' if is_stale else state}{by} at {_local_time(request.changed_at)}"
    return Conflict("already_decided", f"This request was already {what}. Your answer was not recorded.")


def _local_time(at: datetime) -> str:
    return f"{timezone.localtime(at):%Y-%m-%d %H:%M:%S %Z}"
