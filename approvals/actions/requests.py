"""A request's transitions, and what each means for its call."""

from dataclasses import dataclass, field
from datetime import timedelta

from approvals.actions import escalations
from approvals.differences import Difference
from approvals.models import Grant, Request, Vote
from approvals.proposal import DryRun, Proposal
from approvals.states import LIVE, REQUEST_MOVES, Decision, EscalationKind, RequestState
from narrows import codec
from narrows.codec import Arguments, Json
from narrows.errors import Denied, Returned, Revoked, Stale
from narrows.terms import OnChange
from principals.models import Account
from runs.actions import calls
from runs.changes import Change
from runs.models import Call
from runs.states import IllegalMove, check_move

MOST_REASKS = 3


@dataclass(frozen=True)
class Ballot:
    """One person's answer, as they gave it."""

    digest: str
    decision: Decision
    narrow: Arguments = field(default_factory=dict)
    valid_for: int | None = None
    reason: str = ""


@dataclass(frozen=True)
class FinalCall:
    """What would run if a ballot's narrowing were granted."""

    arguments: Arguments
    summary: str
    preview: DryRun | None


def open_request(change: Change, call: Call, proposal: Proposal, number: int, reads: list[Json]) -> Request:
    text = proposal.text()
    request = Request.objects.create(
        run=change.run,
        call=call,
        number=number,
        text=text,
        digest=codec.digest(text),
        summary=proposal.summary,
        created_at=change.now,
        decide_by=change.now + timedelta(seconds=proposal.decide_within),
        changed_at=change.now,
        changed_by=change.actor,
    )
    call.target, call.once, call.kind = proposal.target, proposal.once, proposal.kind
    call.tries, call.retry_at = 0, None
    call.save(update_fields=["target", "once", "kind", "tries", "retry_at"])
    change.record(
        "request.opened",
        request.id,
        digest=request.digest,
        decide_by=request.decide_by.isoformat(),
        proposal=proposal.data(),
        reads=reads,
    )
    return request


def decide(
    change: Change, request: Request, voter: Account, ballot: Ballot, final: FinalCall, *, self_approved: bool
) -> None:
    Vote.objects.create(
        request=request,
        voter=voter,
        digest=ballot.digest,
        decision=ballot.decision,
        narrow=codec.canonical(ballot.narrow),
        valid_for=ballot.valid_for,
        reason=ballot.reason,
        self_approved=self_approved,
        at=change.now,
    )
    change.record(
        "vote.cast",
        request.id,
        digest=ballot.digest,
        decision=ballot.decision,
        narrow=ballot.narrow,
        valid_for=ballot.valid_for,
        reason=ballot.reason,
        self_approved=self_approved,
    )
    if ballot.decision is Decision.APPROVE:
        _grant(change, request, ballot, final)
    elif ballot.decision is Decision.DENY:
        _move(change, request, RequestState.DENIED, ballot.reason)
        calls.end(change, request.call, Denied(ballot.reason))
    else:
        _move(change, request, RequestState.RETURNED, ballot.reason)
        calls.end(change, request.call, Returned(ballot.reason))
    change.wake()


def spend(change: Change, request: Request) -> None:
    _move(change, request, RequestState.USED)


def revoke(change: Change, request: Request, reason: str) -> None:
    _move(change, request, RequestState.REVOKED, reason)
    calls.end(change, request.call, Revoked(reason))
    change.wake()


def expire(change: Change, request: Request) -> None:
    """The call is asked about again once. After that it goes to the owner."""
    unused = request.state == RequestState.GRANTED
    reason = "The grant was not used in time." if unused else "Nobody decided in time."
    known = [reason, *([change.run.reason] if unused and change.run.reason else []), "The write has not run."]
    _move(change, request, RequestState.EXPIRED, reason)
    call = request.call
    call.expiries += 1
    call.save(update_fields=["expiries"])
    if call.expiries > 1:
        summary = f"The request to run {call.tool} has expired {call.expiries} times."
        escalations.open_escalation(change, EscalationKind.EXPIRY, summary, known, call=call)


def make_stale(change: Change, request: Request, why: str, changes: list[Difference], reaction: OnChange) -> None:
    """Voids an unused grant."""
    _move(change, request, RequestState.STALE, why, changes=[each.data() for each in changes])
    react_to_change(change, request.call, why, changes, reaction)


def react_to_change(change: Change, call: Call, why: str, changes: list[Difference], reaction: OnChange) -> None:
    """The call is left to be asked about again, unless the reaction says otherwise."""
    if reaction == "raise":
        calls.end(change, call, Stale(why))
    elif reaction == "ask" and call.reasks < MOST_REASKS:
        call.reasks += 1
        call.save(update_fields=["reasks"])
    else:
        again = [f"It has been asked again {call.reasks} times already."] if reaction == "ask" else []
        summary = f"What {call.tool} relied on has changed."
        known = [why, *again, "The write has not run, and it has no grant."]
        escalations.open_escalation(change, EscalationKind.DRIFT, summary, known, call=call, changes=changes)


def cancel_live(change: Change, call: Call, reason: str) -> None:
    for request in call.requests.filter(state__in=LIVE):
        _move(change, request, RequestState.CANCELLED, reason)


def _grant(change: Change, request: Request, ballot: Ballot, final: FinalCall) -> None:
    valid_for = request.proposal.start_within if ballot.valid_for is None else ballot.valid_for
    grant = Grant.objects.create(
        request=request,
        arguments=codec.dumps(final.arguments),
        summary=final.summary,
        preview=final.preview.text() if final.preview else "",
        granted_at=change.now,
        start_by=change.now + timedelta(seconds=valid_for),
    )
    _move(
        change,
        request,
        RequestState.GRANTED,
        arguments=final.arguments,
        preview=final.preview.data() if final.preview else None,
        start_by=grant.start_by.isoformat(),
    )


def _move(change: Change, request: Request, state: RequestState, reason: str = "", **facts: Json) -> None:
    check_move(REQUEST_MOVES, request.state, state)
    moved = Request.objects.filter(pk=request.pk, state=request.state).update(
        state=state, reason=reason, changed_at=change.now, changed_by=change.actor
    )
    if not moved:
        raise IllegalMove(f"Request {request.id} is no longer {request.state}.")
    request.state, request.reason, request.changed_at, request.changed_by = (
        state,
        reason,
        change.now,
        change.actor,
    )
    change.record(f"request.{state}", request.id, reason=reason, **facts)
