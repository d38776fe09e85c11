"""Reads of requests and escalations. Those that take `rights` return only what that account may see."""

from datetime import datetime
from uuid import UUID

from django.db.models import Q, QuerySet

from approvals.models import Escalation, Request
from approvals.states import EscalationState, RequestState
from narrows.problems import Forbidden, NotFound
from principals.queries import self_approval
from principals.roles import Right, Rights
from runs.models import Call, Run
from runs.queries import require, seen_by


def visible_requests(rights: Rights) -> QuerySet[Request]:
    return Request.objects.filter(seen_by(rights, "run__")).select_related("run", "call", "grant")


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
    request = call.requests.select_related("grant").order_by("-number").first()
    if request:
        request.call = call
    return request


def previous_request(request: Request) -> Request | None:
    """The request for the same call that this one replaced."""
    return Request.objects.get(call=request.call_id, number=request.number - 1) if request.number > 1 else None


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
