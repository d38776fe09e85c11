"""Counting and summing in the database: four queries, however many runs, jobs and spans there are."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from typing import Any, TypeAlias

from django.db.models import Aggregate, Case, Count, F, Q, QuerySet, Sum, When
from django.db.models.functions import Coalesce, Least

from approvals.measures import cohorts
from approvals.measures.cohorts import Cohort
from approvals.measures.periods import Period
from approvals.models import Escalation, Request, Vote
from approvals.states import EscalationKind
from runs.models import Run


class Amount(StrEnum):
    """What is summed over runs, where a cohort counts them. Times are in microseconds."""

    VOTES = "votes"
    REVOKES = "revokes"
    RESOLUTIONS = "resolutions"
    ACCEPTANCES = "acceptances"
    REQUEST_WAIT = "request_wait"
    ESCALATION_WAIT = "escalation_wait"
    ACCEPTANCE_WAIT = "acceptance_wait"
    MICRO_USD = "micro_usd"


Key: TypeAlias = Cohort | Amount
Tally: TypeAlias = Counter[Key]


@dataclass(frozen=True)
class Tallies:
    whole: Tally
    by_span: list[tuple[Period, Tally]]
    by_job: dict[str, Tally]


def of(runs: QuerySet[Run], period: Period) -> Tallies:
    """`runs` all ended in the period."""
    spans = period.spans()
    whole: Tally = Counter()
    by_span: list[Tally] = [Counter() for _ in spans]
    by_job: dict[str, Tally] = defaultdict(Counter)
    for rows, through, aggregates in _sources(runs):
        for span, job, tally in _grouped(rows, through, spans, aggregates):
            for total in (whole, by_span[span], by_job[job]):
                total.update(tally)
    return Tallies(whole, list(zip(spans, by_span, strict=True)), dict(sorted(by_job.items())))


def _sources(runs: QuerySet[Run]) -> Iterator[tuple[QuerySet[Any], str, dict[Key, Aggregate]]]:
    """Each table's rows, the way from them to their run, and what they add."""
    of_runs: dict[Key, Aggregate] = {cohort: Count("pk", filter=has) for cohort, has in cohorts.conditions().items()}
    of_runs[Amount.MICRO_USD] = Sum("cost_micro_usd", filter=Q(unpriced_turns=0))
    of_runs[Amount.ACCEPTANCES] = Count("pk", filter=cohorts.WORK_WAS_ANSWERED)
    of_runs[Amount.ACCEPTANCE_WAIT] = Sum(F("finished_at") - F("returned_at"), filter=~Q(acceptor=""))
    yield runs, "", of_runs

    yield Vote.objects.filter(request__run__root__in=runs), "request__run__root__", {Amount.VOTES: Count("pk")}

    pending_for = Coalesce("grant__granted_at", "changed_at") - F("created_at")
    of_requests: dict[Key, Aggregate] = {
        Amount.REVOKES: Count("pk", filter=cohorts.REVOKED_BY_A_PERSON),
        Amount.REQUEST_WAIT: Sum(pending_for, filter=Q(grant=None) | Q(grant__rule="")),
    }
    yield Request.objects.filter(run__root__in=runs, place=None), "run__root__", of_requests

    open_for = Least(Coalesce("resolved_at", "run__finished_at"), "run__finished_at") - F("created_at")
    # A missing quorum is escalated while its request is pending, and that time is already counted.
    held_the_run = Q(created_at__lt=F("run__finished_at")) & ~Q(kind=EscalationKind.QUORUM)
    of_escalations: dict[Key, Aggregate] = {
        Amount.RESOLUTIONS: Count("pk", filter=cohorts.ANSWERED_BY_A_PERSON),
        Amount.ESCALATION_WAIT: Sum(open_for, filter=held_the_run),
    }
    yield Escalation.objects.filter(run__root__in=runs), "run__root__", of_escalations


def _grouped(
    rows: QuerySet[Any], through: str, spans: list[Period], aggregates: dict[Key, Aggregate]
) -> Iterator[tuple[int, str, Tally]]:
    # Edges worked out here, and not by the database, follow daylight saving in the same way on both.
    place = Case(*(When(Q(**{f"{through}finished_at__lt": span.end}), then=at) for at, span in enumerate(spans)))
    named = {f"total_{key}": aggregate for key, aggregate in aggregates.items()}
    grouped = rows.annotate(span=place).values("span", f"{through}job").annotate(**named).order_by()
    for span, job, *sums in grouped.values_list("span", f"{through}job", *named):
        yield span, job, Counter(dict(zip(aggregates, map(_whole, sums), strict=True)))


def _whole(total: int | timedelta | None) -> int:
    return total // timedelta(microseconds=1) if isinstance(total, timedelta) else int(total or 0)
