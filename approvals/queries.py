"""Reads of requests and escalations. Those that take `rights` return only what that account may see."""

from datetime import datetime
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet

from approvals.models import Escalation, Request, Vote
from approvals.states import Choice, Decision, EscalationState, RequestState
from narrows.problems import Forbidden, NotFound
from principals.queries import self_approval
from principals.roles import Right, Rights
from runs.models import Call, Run
from runs.queries import on_jobs, open_calls, require, seen_by

_REFUSALS = (RequestState.DENIED, RequestState.RETURNED, RequestState.REVOKED)


def visible_requests(rights: Rights) -> QuerySet[Request]:
    """A batch counts as one: its items are reached through it."""
    return Request.objects.filter(seen_by(rights, "run__"), place=None).select_related("run", "call", "grant")


def visible_request(rights: Rights, request_id: UUID) -> Request:
    if (request := visible_requests(rights).filter(pk=request_id).first()) is None:
        raise NotFound("no_such_request", "There is no such request, or you may not see it.")
    return request


def in_state(state: RequestState, now: datetime) -> Q:
    """An overdue request counts as expired, whether or not a worker has come by."""
    if state is RequestState.PENDING:
        return Q(state=state, decide_by__gt=now)
    if state is RequestState.GRANTED:
        return Q(state=state, grant__start_by__gt=now)
    if state is RequestState.EXPIRED:
        overdue = Q(state=RequestState.PENDING, decide_by__lte=now)
        return Q(state=state) | overdue | Q(state=RequestState.GRANTED, grant__start_by__lte=now)
    return Q(state=state)


def latest_request(call: Call) -> Request | None:
    request = call.requests.select_related("grant", "batch").order_by("-number").first()
    if request:
        request.call = call
    return request


def previous_request(request: Request) -> Request | None:
    """The request that this one replaced: for the same call, or for the same items of a batch."""
    if request.is_batch:
        return request.follows
    return Request.objects.get(call=request.call_id, number=request.number - 1) if request.number > 1 else None


def latest_requests(run_id: UUID) -> QuerySet[Request]:
    """The last request of each of a run's calls, without its proposal."""
    later = Request.objects.filter(call=OuterRef("call"), number__gt=OuterRef("number"))
    latest = Request.objects.filter(~Exists(later), run=run_id)
    return latest.select_related("grant").defer("text", "grant__arguments", "grant__preview")


def forerunner(request: Request) -> Request | None:
    """The request that this one asks again: for the same call, or for the same write after that did not run."""
    if previous := previous_request(request):
        return previous
    last = _alike(request).filter(call__position__lt=request.call.position).last()
    return last if last and last.state != RequestState.USED else None


def successor(request: Request) -> Request | None:
    """The request whose forerunner this is."""
    if later := Request.objects.filter(call=request.call_id, number=request.number + 1).first():
        return later
    if request.state == RequestState.USED:
        return None
    return _alike(request).filter(call__position__gt=request.call.position).first()


def earlier_refusals(request: Request) -> list[Request]:
    """What people have refused of the same tool and target, earlier in the run."""
    return list(_alike(request).filter(call__position__lt=request.call.position, state__in=_REFUSALS).defer("text"))


def owners_refusals(request: Request) -> list[Escalation]:
    """The same, where an owner refused it in answer to an escalation."""
    earlier = _alike(request).filter(call__position__lt=request.call.position).values("call")
    return list(Escalation.objects.filter(call__in=earlier, choice=Choice.REFUSE).order_by("resolved_at"))


def _alike(request: Request) -> QuerySet[Request]:
    alike = Request.objects.filter(run=request.run_id, call__tool=request.call.tool, call__target=request.call.target)
    return alike.order_by("call__position", "number")


def approvers(run_id: UUID) -> list[str]:
    """Whose approvals of a run's writes were used or still stand. Self-approval is labelled."""
    standing = (RequestState.GRANTED, RequestState.USED)
    votes = Vote.objects.filter(request__run=run_id, request__state__in=standing, decision=Decision.APPROVE)
    named = votes.values_list("voter__username", "self_approved").distinct()
    return sorted(f"{name} (self-approved)" if own else name for name, own in named)


def pending_requests(rights: Rights, now: datetime) -> QuerySet[Request]:
    return visible_requests(rights).filter(in_state(RequestState.PENDING, now))


def theirs_to_decide(rights: Rights) -> Q:
    """The requests that `require_vote` would let this account vote on."""
    votes = on_jobs(rights, Right.VOTE, "run__job")
    own = Q(run__started_by=rights.account_id) | Q(run__on_behalf_of=rights.account_id, run__on_behalf_of__isnull=False)
    return votes if self_approval() else votes & ~own


def unresolved_escalations(rights: Rights) -> QuerySet[Escalation]:
    return visible_escalations(rights).filter(state=EscalationState.OPEN)


def theirs_to_resolve(rights: Rights) -> Q:
    """Whoever it is addressed to: a question must not be lost because its addressee is away."""
    return on_jobs(rights, Right.RESOLVE, "run__job")


def count_needing(rights: Rights, now: datetime) -> int:
    requests = pending_requests(rights, now).filter(theirs_to_decide(rights))
    return requests.count() + unresolved_escalations(rights).filter(theirs_to_resolve(rights)).count()


def is_initiator(account_id: int, run: Run) -> bool:
    return account_id in (run.started_by_id, run.on_behalf_of_id)


def require_vote(rights: Rights, run: Run) -> None:
    """Raises Forbidden, with the reason, unless this account has a vote on the run's requests."""
    require(rights, Right.VOTE, run.job_id)
    if is_initiator(rights.account_id, run) and not self_approval():
        raise Forbidden("own_run", "This run was started by you or on your behalf, so another operator must decide.")


def visible_escalations(rights: Rights) -> QuerySet[Escalation]:
    return Escalation.objects.filter(seen_by(rights, "run__")).select_related("run", "call")


def visible_escalation(rights: Rights, escalation_id: UUID) -> Escalation:
    if (escalation := visible_escalations(rights).filter(pk=escalation_id).first()) is None:
        raise NotFound("no_such_escalation", "There is no such escalation, or you may not see it.")
    return escalation


def open_escalations(run_id: UUID) -> QuerySet[Escalation]:
    return Escalation.objects.filter(run=run_id, state=EscalationState.OPEN).order_by("created_at")


def halting_escalations(run_id: UUID) -> QuerySet[Escalation]:
    """The open ones, less those about an item of a batch that still has work to do."""
    at_work = open_calls(run_id).filter(batch__isnull=False).values("batch")
    return open_escalations(run_id).exclude(call__batch__in=at_work)
