"""What a run and its children have asked for and done."""

from collections import Counter
from datetime import datetime

from django.db.models import Count, Q, Sum

from approvals import guidance
from approvals import queries as approvals
from approvals.models import Request
from approvals.states import RequestState
from console.pages import proofs, tones
from engine.continuations import arrivals
from runs.models import Call, Run
from runs.queries import ancestors, under
from runs.states import CallState

_MOST_SHOWN = 50
_MOST_NOTICES = 3


def watched(run: Run, now: datetime) -> list[object]:
    asked = Request.objects.filter(under(run, "run__"), place=None)
    overdue = asked.filter(approvals.in_state(RequestState.EXPIRED, now)).count()
    own = [run.events, run.state, overdue, tones.has_worker(run, now)]
    if not run.children_started:
        return own
    worked = Count("id", filter=~Q(leased_by="") & Q(due_at__gt=now))
    return [*own, Run.objects.filter(under(run)).aggregate(Sum("events"), worked=worked)]


def of(run: Run, now: datetime) -> dict[str, object]:
    calls = Call.objects.filter(under(run, "run__"))
    alone = calls.filter(batch=None)
    light = alone.select_related("run").defer("arguments", "grounds", "observed", "run__input", "run__result")
    shown = list(light.order_by("-created_at", "-position")[:_MOST_SHOWN])
    latest = {request.call_id: request for request in approvals.latest_requests(run).filter(call__in=shown)}
    writes = []
    for call in shown[::-1]:
        request = latest.get(call.id)
        decision = tones.REQUESTS[request.state_at(now)] if request else None
        writes.append((call, request, decision, tones.of_call(call, call.run, now)))
    decided = Request.objects.filter(under(run, "run__"), place=None).select_related("grant").defer("text")
    decided = decided.order_by("-created_at")
    batches = [(each, tones.REQUESTS[each.state_at(now)]) for each in decided.filter(call=None)[:_MOST_SHOWN]]
    waiting = decided.filter(approvals.in_state(RequestState.PENDING, now))
    pending = list(waiting[:_MOST_NOTICES])
    filled, escalations = approvals.seats_filled(pending), approvals.open_escalations_under(run)
    rules, arrival = approvals.granting_rules(run), arrivals.of(run)
    effects = proofs.Effects(
        Counter(dict(calls.order_by().values_list("state").annotate(Count("id")))),
        abandoned=calls.filter(Q(run__leased_by="") | Q(run__due_at__lte=now), state=CallState.STARTED).exists(),
        imported=calls.filter(receipt_from="import").count() if arrival else 0,
        ruled_out=calls.filter(ruled_out=True).exists(),
    )
    unlisted = waiting.count() - _MOST_NOTICES if len(pending) == _MOST_NOTICES else 0
    return {
        "run": run,
        "ancestors": ancestors(run),
        "arrival": arrival,
        "proofs": proofs.of_run(run, approvals.decisions(run, now), effects, approvals.approvers(run), rules),
        "by_rule": sum(rules.values()),
        "writes": writes,
        "write_count": alone.count(),
        "batches": batches[::-1],
        "pending": [(each, filled[each.id]) for each in pending],
        "escalations": [(each, guidance.guidance(each.kind).title) for each in escalations[:_MOST_NOTICES]],
        "more_in_inbox": unlisted + max(0, escalations.count() - _MOST_NOTICES),
    }
