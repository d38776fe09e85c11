"""The reads that a worker makes on every run. Each is compiled once."""

from uuid import UUID

from django.db.models import QuerySet

from audit.store.compiling import compiled, timed
from runs import queries
from runs.models import Attempt, Call, Once, Run, Step, Target
from runs.states import CallState


@timed
def run(run_id: UUID) -> QuerySet[Run]:
    return Run.objects.filter(pk=run_id).defer("input", "result")


@compiled
def steps_in(run_id: UUID, frame: str) -> QuerySet[Step]:
    return Step.objects.filter(run=run_id, frame=frame).select_related("payload")


@compiled
def call(call_id: UUID) -> QuerySet[Call]:
    return Call.objects.filter(pk=call_id).select_related("applied_attempt")


@compiled
def open_single_calls(run_id: UUID) -> QuerySet[Call]:
    return queries.open_calls(run_id).filter(unconfirmed=False, batch=None)


@compiled
def calls_between(run_id: UUID, low: int, high: int) -> QuerySet[Call]:
    calls = Call.objects.filter(run=run_id, position__gte=low, position__lte=high)
    return calls.select_related("applied_attempt", "batch").defer("grounds", "batch__grounds")


@compiled
def applied_calls(run_id: UUID, tool: str) -> QuerySet[Call]:
    applied = Call.objects.filter(run=run_id, tool=tool, state=CallState.APPLIED)
    return applied.select_related("applied_attempt").order_by("position")


@compiled
def attempt_and_later(call_id: UUID, number: int) -> QuerySet[Attempt]:
    return Attempt.objects.filter(call=call_id, number__gte=number).select_related("call").order_by("number")


@compiled
def attempts_of(call_id: UUID) -> QuerySet[Attempt]:
    return Attempt.objects.filter(call=call_id).order_by("number")


@compiled
def target(name: str) -> QuerySet[Target]:
    return Target.objects.filter(name=name)


def once_holder(call: Call) -> Call | None:
    """Another call that holds this call's `once` name. One that was applied comes first."""
    others = [held.call for held in _once(call.once_digest) if held.call_id != call.id] if call.once else []
    return max(others, key=lambda other: other.state == CallState.APPLIED, default=None)


@compiled
def _once(digest: str) -> QuerySet[Once]:
    return Once.objects.filter(digest=digest).select_related("call")
