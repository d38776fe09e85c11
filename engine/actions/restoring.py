"""Making a restored store safe. It has forgotten whatever happened after its backup, claims included."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from uuid import UUID

from django.contrib.sessions.models import Session
from django.db.models import Q, QuerySet

from approvals.actions import escalations, requests
from approvals.models import Freeze
from approvals.states import LIVE, EscalationKind, EscalationState, RequestState
from audit.actions import changing_system
from audit.models import Event, InUse
from audit.offline.verifier import RESTORED
from engine.catalog import Catalog
from engine.stages import recovering, suspecting
from engine.stint import Site, Stint
from engine.stops import Suspend, Woken
from principals.actions import system_account
from principals.models import RESTORE
from runs import queries
from runs.actions import leases, lifecycle, schedules
from runs.changes import Change, changing
from runs.models import Call, Run, Schedule, Worker
from runs.states import UNSETTLED, CallState

_LEASE = timedelta(minutes=10)


def restore(actor: str, *, rehearsal: bool = False) -> Freeze:
    """It can be run again after a failure: the store counts as in use only once every run has been seen to."""
    with changing_system(actor) as chain:
        InUse.objects.all().delete()
        Worker.objects.all().delete()
        Session.objects.all().delete()
        newest = Event.objects.order_by("id").values_list("at", flat=True).last()
        chain.record(RESTORED, last_event_at=newest.isoformat() if newest else None)
        reason, by = f"{suspecting.WHY} Lift this once its owners have seen what was lost.", system_account(RESTORE)
        freeze, is_new = Freeze.objects.get_or_create(
            frozen_by=by, lifted_at=None, defaults={"reason": reason, "frozen_at": chain.now, "in_flight": "[]"}
        )
        if is_new:
            chain.record("freeze.began", freeze.pk, job="", tool="", reason=reason, in_flight=[])
        for job in Schedule.objects.filter(next_at__lte=chain.now).values_list("job", flat=True):
            schedules.pass_over(chain, schedules.locked(job), f"{suspecting.WHY} This slot may have had its run.")
    in_doubt = queries.unfinished_calls().values("run")
    affected = Run.objects.filter(Q(finished_at=None) | Q(due_at__isnull=False) | Q(pk__in=in_doubt))
    for run_id in list(affected.order_by("depth").values_list("id", flat=True)):
        with changing(run_id, actor) as change:
            _make_safe(change, chain.now)
    if not rehearsal:
        InUse.objects.create()
    return freeze


def suspected() -> QuerySet[Call]:
    return Call.objects.filter(state=CallState.UNKNOWN, attempts__worker=RESTORE).distinct()


def look_up(catalog: Catalog, calls: list[UUID]) -> Iterator[UUID]:
    """What a worker would do first, without replaying any job. It yields each call as it is done with it."""
    site = Site("restore", catalog, writes=False, lease=_LEASE)
    for call_id in calls:
        call = Call.objects.get(pk=call_id)
        with changing(call.run_id, site.actor) as change:
            change.wake()
            lease = leases.acquire(change, site.name, site.lease, site.offers)
        if lease:
            stint = Stint(site, lease, change)
            with suppress(Suspend, Woken):
                if (
                    catalog.write(stint.run.job_id, call.tool)
                    and (call := Call.objects.get(pk=call_id)).state == CallState.UNKNOWN
                ):
                    recovering.recover(stint, call)
            with stint.changing() as change:
                leases.park(change, leases.Stop())
                change.wake()
        yield call_id


def outcomes(calls: list[UUID]) -> Counter[str]:
    """How many are `applied`, are with an `owner`, or are `left` to the workers."""
    counted: Counter[str] = Counter()
    for call in map(Call.objects.only("state").get, (Q(pk=each) for each in calls)):
        asked = call.escalations.filter(kind=EscalationKind.UNKNOWN_OUTCOME, state=EscalationState.OPEN).exists()
        counted["applied" if call.state == CallState.APPLIED else "owner" if asked else "left"] += 1
    return counted


def _make_safe(change: Change, at: datetime) -> None:
    run = change.run
    leases.fence(change)  # Its worker may have outlived the old store.
    lifecycle.mark_restored(change, at)
    # One that has no target never got as far as being valid.
    for call in run.calls.filter(state__in=UNSETTLED, unconfirmed=False).exclude(target="").order_by("target"):
        suspecting.suspect(change, call)
    for batch in run.requests.filter(state__in=LIVE, place=None):
        requests.move(change, batch, RequestState.CANCELLED, suspecting.WHY)
    escalations.close_answered(change, None, [EscalationKind.QUORUM, EscalationKind.EXPIRY], suspecting.WHY)
    escalations.carry_on(change)
