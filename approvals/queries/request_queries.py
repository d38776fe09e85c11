"""Reads requests and escalations. A function that takes `rights` returns only what that account may see."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from uuid import UUID

from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet, Subquery, TextField
from django.db.models.functions import Coalesce

from narrows.problems import Forbidden, NotFound
from narrows.values import codec
from narrows_server.approvals.authority import own_approval
from narrows_server.approvals.models import Escalation, Grant, Request, Vote
from narrows_server.approvals.rules.requirement import Voter
from narrows_server.approvals.states import Decision, EscalationKind, EscalationState, RequestState
from narrows_server.approvals.vote_limits import Limits
from narrows_server.database.compiled_queries import compiled, first
from narrows_server.principals.models import Install
from narrows_server.principals.queries import self_approval
from narrows_server.principals.roles import Right, Rights
from narrows_server.runs.history import event_facts
from narrows_server.runs.models import Attempt, Call, OutsideCall, Run
from narrows_server.runs.queries import open_calls, require, seen_by, sees, under
from narrows_server.runs.states import ONE_CALL

SELF_APPROVAL = Q(Exists(Install.objects.filter(self_approval=True)))
SHOWN = Q(place=None) | Q(batch__isnull=False)
"""Matches every request but a batch's drafts, which nobody has been shown."""


def visible_requests(rights: Rights) -> QuerySet[Request]:
    """Select the requests that the account may see. A batch counts as one, and its items are reached through it."""
    return Request.objects.filter(seen_by(rights, "run__", job="root_job"), place=None).select_related(
        "run", "call", "grant"
    )


def visible_request(rights: Rights, request_id: UUID) -> Request:
    request = first(_request(request_id))
    if request is None or not sees(rights, request.run):
        raise no_such_request(rights, request_id)
    return request


def no_such_request(rights: Rights, request_id: UUID) -> NotFound:
    if batch := _items(rights, request_id).values_list("batch", flat=True).first():
        return NotFound("no_such_request", f"That is an item of a batch, whose request is {batch}.")
    return NotFound("no_such_request", "There is no such request, or you may not see it.")


@compiled
def _request(request_id: UUID) -> QuerySet[Request]:
    return Request.objects.filter(pk=request_id, place=None).select_related("run", "call", "grant")


def visible_request_or_item(rights: Rights, request_id: UUID) -> Request:
    item = _items(rights, request_id).select_related("run", "call", "grant", "batch").first()
    return item or visible_request(rights, request_id)


def _items(rights: Rights, request_id: UUID) -> QuerySet[Request]:
    """Select the item with this id, if the account may see it. An item can be read once its batch is put to people."""
    return Request.objects.filter(seen_by(rights, "run__"), pk=request_id, batch__isnull=False)


def in_state(state: RequestState, now: datetime) -> Q:
    """Match the requests in this state. An overdue request is expired whether or not a worker has recorded that."""
    if state is RequestState.PENDING:
        return Q(state=state, decide_by__gt=now)
    if state is RequestState.GRANTED:
        return Q(state=state, grant__start_by__gt=now)
    if state is RequestState.EXPIRED:
        overdue = Q(state=RequestState.PENDING, decide_by__lte=now)
        return Q(state=state) | overdue | Q(state=RequestState.GRANTED, grant__start_by__lte=now)
    return Q(state=state)


def previous_request(request: Request) -> Request | None:
    """Return the request that this one replaced: for the same call, or for the same items of a batch."""
    if request.is_batch:
        return request.follows
    return Request.objects.get(call=request.call_id, number=request.number - 1) if request.number > 1 else None


def imported_limits(run_id: UUID) -> dict[UUID, Limits]:
    """Return the limits that a run's calls brought with them in a continuation, by call."""
    listed = event_facts(run_id, "calls.imported", "").get("calls", [])
    return {UUID(call["id"]): Limits.model_validate(call["limits"]) for call in listed if call.get("limits")}


def headline() -> Coalesce:
    """Return an expression for a run's headline in a list.

    That is the summary of what the run was last asked or granted, anywhere in its tree if it is a root, or else the
    tool of its only call.
    """
    newest_first = Request.objects.filter(place=None).order_by("-created_at")
    summaries = newest_first.values(shown=Coalesce("grant__summary", "summary"))
    in_tree, own = (Subquery(summaries.filter(**{run: OuterRef("pk")})[:1]) for run in ("run__root", "run"))
    only_call = OutsideCall.objects.filter(run=OuterRef("pk"), run__extent__in=sorted(ONE_CALL))
    return Coalesce(in_tree, own, Subquery(only_call.values("tool")[:1]), output_field=TextField())


def approvers(run: Run) -> list[str]:
    """Return the people whose approvals of a run's writes, or those below it, were used or still stand.

    Self-approval is labelled.
    """
    claimed = Attempt.objects.filter(under(run, "call__run__")).values_list("approvers", flat=True).distinct()
    used = Q(request__state=RequestState.USED) | Q(request__call=None)
    used &= Q(voter__username__in={name for names in claimed for name in codec.loads(names)})
    standing = Q(request__state=RequestState.GRANTED, standing=F("voter__standing"))
    votes = Vote.objects.filter(used | standing, under(run, "request__run__"), decision=Decision.APPROVE)
    named = votes.values_list("voter__username", "self_approved").distinct()
    return sorted(f"{name} (self-approved)" if own else name for name, own in named)


def self_approvals(run_id: UUID) -> set[tuple[str, str]]:
    """Return the event's subject and actor for each of the run's self-approved votes."""
    votes = Vote.objects.filter(request__run=run_id, self_approved=True).select_related("voter").defer("narrow")
    return {(str(vote.request_id), vote.voter.actor) for vote in votes}


def plain_approvals(run_id: UUID) -> set[tuple[str, str, datetime]]:
    """Return the event's subject, actor and time for each approval that allowed all that was proposed."""
    votes = Vote.objects.filter(request__run=run_id, decision=Decision.APPROVE, narrowed=False, exclusions=None)
    return {(str(vote.request_id), vote.voter.actor, vote.at) for vote in votes.select_related("voter").defer("narrow")}


def uncounted_approvals(request_ids: Collection[UUID]) -> set[tuple[str, str, datetime]]:
    """Return the event's subject, actor and time for each approval that its request's grant did not count."""
    votes = Vote.objects.filter(request__in=request_ids, decision=Decision.APPROVE, request__grant__isnull=False)
    rows = votes.order_by("-id").values_list("request", "voter__username", "at", "request__grant__approvers")
    seen, found = set(), set()
    for request, name, at, approvers in rows:
        # Of one person's several approvals, only the last can have counted.
        if (request, name) in seen or name not in codec.loads(approvers):
            found.add((str(request), f"person:{name}", at))
        seen.add((request, name))
    return found


def granting_rules(run: Run) -> dict[str, int]:
    """Count, by standing rule, the grants under a run that were used or still stand."""
    standing = [RequestState.GRANTED, RequestState.USED]
    grants = Grant.objects.filter(under(run, "request__run__"), request__state__in=standing)
    return dict(grants.exclude(rule="").values_list("rule").annotate(Count("pk")).order_by("rule"))


def granted_by_rule(run_id: UUID, most: int) -> list[str]:
    """Return the ids of the latest requests that a standing rule granted, less the items of batches."""
    grants = Grant.objects.filter(request__run=run_id, request__call__batch=None).exclude(rule="")
    return [str(each) for each in grants.order_by("-granted_at").values_list("request", flat=True)[:most]]


def seats_filled(requests: Sequence[Request]) -> dict[UUID, int]:
    """Return how many of its needed approvals each pending request has, in the same few queries for any number."""
    votes = standing_approvals().filter(Q(self_approved=False) | SELF_APPROVAL, request__in=requests)
    groups: dict[tuple[UUID, str], set[str]] = defaultdict(set)
    for request_id, name, group in votes.values_list("request", "voter__username", "voter__groups__name"):
        groups[request_id, name].update([group] if group else [])
    voters = defaultdict(list)
    for (request_id, name), joined in groups.items():
        voters[request_id].append(Voter(name, frozenset(joined)))
    return {each.id: each.requirement.seats - each.requirement.missing(voters[each.id]) for each in requests}


def standing_approvals() -> QuerySet[Vote]:
    """Select the approvals that are not void, and whose voter is active with unchanged standing."""
    approvals = Vote.objects.filter(decision=Decision.APPROVE, void_reason="")
    return approvals.filter(standing=F("voter__standing"), voter__is_active=True)


def require_vote(rights: Rights, run: Run) -> None:
    """Raise Forbidden, with the reason, unless this account may vote on the run's requests."""
    if rights.may(Right.START, run.root_job_id) and own_approval.is_on_for(run, rights.account_id):
        return
    if run.tied_to != rights.account_id:
        require(rights, Right.VOTE, run.root_job_id)
    if run.was_begun_by(rights.account_id) and not may_self_approve(rights, run):
        raise Forbidden("own_run", "This run was started by you or on your behalf, so another operator must decide.")


def may_self_approve(rights: Rights, run: Run) -> bool:
    """Return whether the account is the run's operator on an install that has self-approval on."""
    return rights.may(Right.VOTE, run.root_job_id) and self_approval()


def visible_escalations(rights: Rights) -> QuerySet[Escalation]:
    return Escalation.objects.filter(seen_by(rights, "run__")).select_related("run", "call")


def visible_escalation(rights: Rights, escalation_id: UUID) -> Escalation:
    if (escalation := visible_escalations(rights).filter(pk=escalation_id).first()) is None:
        raise NotFound("no_such_escalation", "There is no such escalation, or you may not see it.")
    return escalation


def open_escalations(run_id: UUID) -> QuerySet[Escalation]:
    return Escalation.objects.filter(run=run_id, state=EscalationState.OPEN).order_by("created_at")


def open_escalations_under(run: Run) -> QuerySet[Escalation]:
    return Escalation.objects.filter(under(run, "run__"), state=EscalationState.OPEN).order_by("created_at")


def halting_escalations(run_id: UUID) -> QuerySet[Escalation]:
    """Select the run's open escalations, less those about an item of a batch that still has work to do."""
    at_work = open_calls(run_id).filter(batch__isnull=False).values("batch")
    return open_escalations(run_id).exclude(call__batch__in=at_work)


def executed_arguments(call: Call) -> str:
    """Return the arguments that ran, or "" if the call was not applied or a restore may have lost a narrowing."""
    attempt = call.applied_attempt
    return "" if attempt is None or may_have_been_narrowed(call) else attempt.arguments


def may_have_been_narrowed(call: Call) -> bool:
    attempt = call.applied_attempt
    return bool(attempt and attempt.is_suspected) and call.escalations.filter(kind=EscalationKind.RESTORED).exists()
