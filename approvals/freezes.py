"""Reads of freezes."""

from django.db.models import Max, Q, QuerySet

from approvals.models import Freeze
from narrows import codec
from principals.roles import Right, Rights
from runs.models import Call
from runs.queries import on_jobs, seen_by


def active(rights: Rights) -> QuerySet[Freeze]:
    """Those that are on, and that bear on a job which the account sees or starts."""
    bearing = Q(job="") | on_jobs(rights, Right.SEE) | on_jobs(rights, Right.START)
    return Freeze.objects.filter(bearing, lifted_at=None).select_related("frozen_by").order_by("id")


def in_flight(rights: Rights, freeze: Freeze) -> QuerySet[Call]:
    """The writes that the freeze came too late for, in their present state."""
    calls = Call.objects.filter(seen_by(rights, "run__"), pk__in=codec.loads(freeze.in_flight))
    return calls.select_related("applied_attempt").order_by("created_at")


def latest_number() -> int:
    number: int = Freeze.objects.aggregate(latest=Max("id", default=0))["latest"]
    return number


def bearing_on(job: str, tool: str, *, after: int) -> list[Freeze]:
    """The freezes of this write that are still on, or that began after the one with this number. Newest first."""
    covering = Freeze.objects.filter(job__in=["", job], tool__in=["", tool])
    return list(covering.filter(Q(lifted_at=None) | Q(id__gt=after)).order_by("-id"))
