"""Votes and revokes."""

from datetime import datetime
from uuid import UUID

from django.utils import timezone

from approvals import queries
from approvals.actions import requests
from approvals.actions.requests import Ballot, FinalCall
from approvals.models import Request
from approvals.states import Decision, RequestState
from audit import clock
from engine.actions import inputs
from engine.catalog import Catalog
from engine.hooks import HookFailed, Hooks
from engine.nudging import nudge
from engine.stages import admitting
from narrows import Failed, codec, scope
from narrows.codec import Arguments
from narrows.problems import Conflict, Invalid
from principals.models import Account
from principals.queries import rights_of
from principals.roles import Right
from runs.changes import changing
from runs.queries import require


def review(account: Account, catalog: Catalog, request_id: UUID, ballot: Ballot) -> FinalCall:
    """What an approval would grant, with its new preview. It changes nothing."""
    request, ballot = _admit(account, request_id), _checked(ballot)
    _require_open(request, ballot, clock.now())
    return _final_call(catalog, request, ballot)


def vote(account: Account, catalog: Catalog, request_id: UUID, ballot: Ballot) -> None:
    """The same person's same vote again does nothing."""
    request, ballot = _admit(account, request_id), _checked(ballot)
    # Hooks reach outside, so they run before the transaction, and only for a vote that can still count.
    is_open = request.state_at(clock.now()) == RequestState.PENDING and request.digest == ballot.digest
    final = _final_call(catalog, request, ballot) if is_open else None
    with changing(request.run_id, account.actor, under_control=True) as change:
        request = _admit(account, request_id)
        if _is_repeat(account, request, ballot):
            return
        if request.is_overdue(change.now):
            requests.expire(change, request)
            change.wake()
        elif final:
            _require_open(request, ballot, change.now)
            own = queries.is_initiator(account.pk, change.run)
            requests.decide(change, request, account, ballot, final, self_approved=own)
            nudge(request.run_id)
            return
    nudge(request.run_id)
    raise _closed(request, ballot, change.now)


def revoke(account: Account, request_id: UUID, reason: str) -> None:
    rights = rights_of(account)
    request = queries.visible_request(rights, request_id)
    require(rights, Right.STEER, request.run.job_id)
    reason = inputs.reason(reason, required=True)
    with changing(request.run_id, account.actor) as change:
        request = queries.visible_request(rights, request_id)
        if request.state == RequestState.USED:
            raise Conflict(
                "already_started",
                f"Too late: the write had already started, at {_moment(request.changed_at)}. "
                "Cancelling the run stops whatever comes after it.",
            )
        if request.state == RequestState.PENDING:
            raise Conflict("not_granted", "This request has no grant to revoke. Deny it instead.")
        if request.state != RequestState.GRANTED:
            raise _lost(request, change.now)
        requests.revoke(change, request, reason)
    nudge(request.run_id)


def _admit(account: Account, request_id: UUID) -> Request:
    rights = rights_of(account)
    request = queries.visible_request(rights, request_id)
    queries.require_vote(rights, request.run)
    return request


def _checked(ballot: Ballot) -> Ballot:
    approves = ballot.decision is Decision.APPROVE
    if not approves and (ballot.narrow or ballot.valid_for is not None):
        raise Invalid("invalid_vote", "Only an approval can narrow a request or shorten its validity.")
    inputs.data(ballot.narrow, "narrow")
    reason = inputs.reason(ballot.reason, required=not approves)
    return Ballot(ballot.digest, ballot.decision, ballot.narrow, ballot.valid_for, reason)


def _is_repeat(account: Account, request: Request, ballot: Ballot) -> bool:
    return request.votes.filter(
        voter=account,
        digest=codec.clean(ballot.digest),
        decision=ballot.decision,
        narrow=codec.canonical(ballot.narrow),
        valid_for=ballot.valid_for,
        reason=ballot.reason,
    ).exists()


def _require_open(request: Request, ballot: Ballot, now: datetime) -> None:
    if request.state_at(now) != RequestState.PENDING or request.digest != ballot.digest:
        raise _closed(request, ballot, now)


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
    if state == RequestState.USED:
        approvers = ", ".join(request.votes.values_list("voter__username", flat=True))
        what = f"approved by {approvers} at {_moment(request.grant.granted_at)}, and its write has started"
    else:
        did = {RequestState.GRANTED: "approved", RequestState.STALE: "made stale"}.get(state, state)
        what = f"{did}{'' if kind == 'worker' else f' by {name}'} at {_moment(request.changed_at)}"
    return Conflict("already_decided", f"This request was already {what}. Your answer was not recorded.")


def _moment(at: datetime) -> str:
    return f"{timezone.localtime(at):%Y-%m-%d %H:%M:%S %Z}"


def _final_call(catalog: Catalog, request: Request, ballot: Ballot) -> FinalCall:
    proposal = request.proposal
    longest = int(proposal.start_within)
    if ballot.valid_for is not None and not 1 <= ballot.valid_for <= longest:
        raise Invalid("not_narrower", f"valid_for must be from 1 to {longest} seconds.", field="valid_for")
    try:
        arguments = scope.narrow(proposal.arguments, proposal.scopes, ballot.narrow)
    except scope.NotNarrower as error:
        raise Invalid("not_narrower", str(error), field=error.parameter) from None
    if not scope.changed(proposal.arguments, arguments):
        return FinalCall(proposal.arguments, proposal.summary, proposal.preview)
    return _narrowed(catalog, request, arguments)


def _narrowed(catalog: Catalog, request: Request, chosen: Arguments) -> FinalCall:
    proposal = request.proposal
    tool = catalog.write(proposal.job, proposal.tool)
    if tool is None or tool.fingerprint != proposal.fingerprint:
        raise Conflict(
            "tool_changed",
            f"This server does not have {proposal.tool} as it was when the request was made, so it cannot check "
            "a narrowing. Request changes or deny it, or approve it unchanged to be asked again.",
        )
    try:
        arguments = tool.parameters.normalise(chosen, stored=True)
        names = admitting.names(tool, arguments)
    except Failed as error:
        raise Invalid("invalid_narrowing", error.reason, field=getattr(error, "parameter", "")) from None
    unaltered = all(scope.is_within(a, b, proposal.scopes) for a, b in ((arguments, chosen), (chosen, arguments)))
    if not unaltered or names != (proposal.target, proposal.once):
        raise Invalid("invalid_narrowing", f"{proposal.tool}'s validators would change what you chose.")
    hooks = Hooks(tool, request.call.key)
    try:
        return FinalCall(arguments, hooks.summary(arguments, proposal.target), hooks.preview(arguments))
    except HookFailed as error:
        raise Invalid("preview_failed", f"The narrowed call cannot be shown, so it was not approved. {error}") from None
