"""Finds the other requests and writes that bear on a request: earlier, later and concurrent ones."""

from datetime import timedelta
from typing import Literal
from uuid import UUID

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from narrows import RanAndFailed
from narrows_server.approvals.models import Escalation, Request
from narrows_server.approvals.queries.request_queries import SHOWN, previous_request
from narrows_server.approvals.states import LIVE, Choice, RequestState
from narrows_server.principals.roles import Rights
from narrows_server.runs.models import Call, Run
from narrows_server.runs.queries import related_runs, same_agent, same_write, seen_by
from narrows_server.runs.states import UNSETTLED, CallState

REFUSALS = (RequestState.DENIED, RequestState.RETURNED, RequestState.REVOKED)
_MOST_EFFECTS = 3
_WRITE = ("tool", "target_key", "given_digest", "arguments")
_IDENTICAL_WITHIN = timedelta(days=2)
"""How far back to look for an identical call, so that a busy target's whole history is not read."""


def predecessor(request: Request) -> Request | None:
    """Return the request that this one asks again: for the same call, or for the same write after it did not run."""
    if previous := previous_request(request):
        return previous
    last = None if request.is_item else _requests_on_target(request, "lt").filter(run=request.run_id).last()
    return last if last and last.state != RequestState.USED else None


def successor(request: Request) -> Request | None:
    """Return the request that asks this one again, if there is one."""
    if request.is_batch:
        return request.sequels.order_by("created_at").first()
    if later := Request.objects.filter(SHOWN, call=request.call_id, number=request.number + 1).first():
        return later
    if request.state == RequestState.USED or request.is_item:
        return None
    return _requests_on_target(request, "gt").filter(run=request.run_id).first()


def earlier_refusals(request: Request) -> list[Request]:
    """Return the tree's earlier requests for the same tool and target that people refused."""
    return list(_requests_on_target(request, "lt").filter(state__in=REFUSALS).defer("text"))


def earlier_effects(request: Request) -> list[Call]:
    """Return the latest applied calls of the same tool and target that this request would widen or repeat."""
    if (call := request.call) is None:
        return []
    earlier = _before_or_after(call, "lt")
    narrowed = Q(state=CallState.APPLIED) & ~Q(applied_attempt__arguments=F("arguments"))
    relevant = (earlier & narrowed) | (same_write(call) & (Q() if request.state in LIVE else earlier))
    had_effect = Q(state=CallState.APPLIED) | Q(error=RanAndFailed.__name__)
    applied = _calls_on_target(request.run, call).filter(relevant, had_effect)
    return list(applied.select_related("applied_attempt").order_by("-created_at", "-position")[:_MOST_EFFECTS])[::-1]


def identical_calls(rights: Rights, request: Request) -> list[Call]:
    """Return the other calls of the same write that are also being asked about, or that may have run.

    A job may have been started twice, so another run's counts too, and still does if it is applied while this waits.
    """
    if (call := request.call) is None or request.state not in LIVE:
        return []
    run = request.run
    unsettled = Q(state__in=UNSETTLED)
    if run.extent:
        found = _calls_on_target(run, call).filter(unsettled)
    else:
        meanwhile = Q(~related_runs(run, "run__"), state=CallState.APPLIED, settled_at__gte=call.created_at)
        meanwhile &= Q(created_at__gte=call.created_at - _IDENTICAL_WITHIN)
        found = Call.objects.filter(unsettled | meanwhile, run__root__job=run.root_job_id)
    found = found.filter(same_write(call), seen_by(rights, "run__"))
    return list(found.order_by("created_at", "position")[:_MOST_EFFECTS])


def items_with_identical_calls(rights: Rights, batch: Request) -> set[UUID]:
    """Return a batch's open items whose write another run of the job is asking for, or has made while they waited."""
    open_items = batch.items.filter(state__in=LIVE)
    meanwhile = Q(state=CallState.APPLIED, settled_at__gte=batch.created_at)
    meanwhile &= Q(created_at__gte=batch.created_at - _IDENTICAL_WITHIN)
    others = Call.objects.filter(Q(state__in=UNSETTLED) | meanwhile, seen_by(rights, "run__"))
    others = others.filter(run__root_job=batch.root_job, target_key__in=open_items.values("call__target_key"))
    known = set()
    for tool, target, *spellings in others.exclude(run__root=batch.run.root_id).values_list(*_WRITE):
        known |= {(tool, target, spelling) for spelling in spellings}
    if not known:
        return set()
    rows = open_items.values_list("id", *(f"call__{field}" for field in _WRITE))
    return {item for item, tool, target, *spellings in rows if any((tool, target, each) in known for each in spellings)}


def might_have_any() -> Q:
    """Match the requests by jobs that might have an earlier refusal, an earlier effect or an identical call.

    A request that does not match has none of them, so the usual vote skips the queries that look for those.
    """
    same_target = Call.objects.filter(tool=OuterRef("call__tool"), target_key=OuterRef("call__target_key"))
    others = same_target.exclude(pk=OuterRef("call"))
    in_tree = others.filter(run__root=OuterRef("run__root"))
    is_recent = Q(state__in=sorted(UNSETTLED)) | Q(settled_at__gte=OuterRef("call__created_at"))
    is_same = Q(given_digest=OuterRef("call__given_digest")) | Q(arguments=OuterRef("call__arguments"))
    return Q(Exists(in_tree)) | Q(Exists(others.filter(is_recent, is_same)))


def _calls_on_target(run: Run, call: Call) -> QuerySet[Call]:
    """Select the tree's calls of the same tool and target.

    An external agent that has lost its run starts another, so all of that agent's runs count.
    """
    related = same_agent(run, "run__") if run.extent else related_runs(run, "run__")
    return Call.objects.filter(related, tool=call.tool, target_key=call.target_key)


def owners_refusals(request: Request) -> list[Escalation]:
    """Return the escalations in which an owner refused an earlier call of the same tool and target in the tree."""
    earlier = _requests_on_target(request, "lt").values("call")
    return list(Escalation.objects.filter(call__in=earlier, choice=Choice.REFUSE).order_by("resolved_at"))


def _requests_on_target(request: Request, side: Literal["lt", "gt"]) -> QuerySet[Request]:
    """Select the tree's requests for the same tool and target, before ("lt") or after ("gt") this one."""
    if (call := request.call) is None:
        return Request.objects.none()
    alike = Request.objects.filter(SHOWN, related_runs(request.run, "run__"), call__tool=call.tool)
    alike = alike.filter(_before_or_after(call, side, "call__"), call__target_key=call.target_key)
    return alike.order_by("call__created_at", "call__position", "number")


def _before_or_after(call: Call, side: Literal["lt", "gt"], through: str = "") -> Q:
    """Match the calls before ("lt") or after ("gt") this one: by position in its run, and by time in other runs."""
    own = Q((f"{through}run", call.run_id))
    by_position = Q((f"{through}position__{side}", call.position))
    by_time = Q((f"{through}created_at__{side}", call.created_at))
    return (own & by_position) | (~own & by_time)
