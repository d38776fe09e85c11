"""Takes, renews and gives up a worker's lease on a run."""

import time
from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from django.db import transaction

from narrows_server.database import clock
from narrows_server.runs.budgets import Amounts
from narrows_server.runs.changes import Change
from narrows_server.runs.models import Run, Target
from narrows_server.runs.states import RunState, Wait


@dataclass
class Lease:
    """A worker's own record of a lease that it has taken."""

    run_id: UUID
    number: int
    length: timedelta
    wakes: int
    """The wake counter when this worker last looked."""
    renewed: float
    """When it was last renewed, by this process's monotonic clock. The time is taken before the database is asked."""

    @property
    def surely_held(self) -> bool:
        """Whether the lease cannot have lapsed. A long stall or outage may have let another worker take the run."""
        return time.monotonic() - self.renewed < self.length.total_seconds()

    def note_renewal(self, asked: float) -> None:
        self.renewed = max(self.renewed, asked)

    def note_loss(self) -> None:
        self.renewed = float("-inf")


@dataclass(frozen=True)
class Stop:
    """Why a run is parked, and what brings it back besides a wake."""

    waiting_for: Wait | None = None
    reason: str = ""
    until: datetime | None = None
    needs: str = ""
    target: str | None = None
    wants: Amounts | None = None
    """The amounts that would have exceeded a budget."""


def acquire(change: Change, worker: str, length: timedelta, offers: Set[str]) -> Lease | None:
    """Take a run's lease. Return None if the run is held or has nothing due, so a doubled message changes nothing."""
    run, asked = change.run, time.monotonic()
    if not is_ready(run, change.now, offers):
        return None
    if run.leased_by:
        run.lost_leases += 1
        change.mark_interrupted()
        change.record("lease.lost", run.leased_by, lost_leases=run.lost_leases)
    run.lease += 1
    run.leased_by, run.due_at = worker, change.now + length
    run.blocked_on_id, run.has_grant = None, False
    if run.state in (RunState.QUEUED, RunState.WAITING):
        change.move(RunState.RUNNING)
    change.record("lease.taken", worker, lease=run.lease)
    return Lease(run.id, run.lease, length, run.wakes, asked)


def has_lapsed(run: Run, now: datetime) -> bool:
    return bool(run.leased_by and run.due_at and run.due_at <= now)


def is_half_spent(run: Run, lease: Lease, now: datetime) -> bool:
    return run.due_at is not None and run.due_at - now < lease.length / 2


def holds(change: Change, lease: Lease) -> bool:
    """Return whether this lease is still the run's, and renew it if it is half spent.

    The renewal is needed here because `renew` skips a run whose own worker keeps it locked.
    """
    run, asked = change.run, time.monotonic()
    if run.lease != lease.number or not run.leased_by:
        return False
    if is_half_spent(run, lease, change.now):
        run.due_at = change.now + lease.length
        transaction.on_commit(lambda: lease.note_renewal(asked))
    elif run.due_at:
        lease.note_renewal(asked - (lease.length - (run.due_at - change.now)).total_seconds())
    return True


def renew(held: Collection[Lease]) -> None:
    """Extend these leases, skipping any run that is locked.

    A frozen process that has locked one run's row must not cost this worker its other runs.
    """
    if not held:
        return
    asked = time.monotonic()
    with transaction.atomic():
        rows = Run.objects.filter(pk__in=[lease.run_id for lease in held]).exclude(leased_by="")
        current = set(rows.select_for_update(no_key=True, skip_locked=True).values_list("id", "lease"))
        kept = [lease for lease in held if (lease.run_id, lease.number) in current]
        if kept:
            length = max(lease.length for lease in kept)
            Run.objects.filter(pk__in=[lease.run_id for lease in kept]).update(due_at=clock.now() + length)
    for lease in kept:
        lease.note_renewal(asked)


def park(change: Change, stop: Stop, phase: str | None = None, remaining: str = "") -> None:
    """Give up a run, and record where it stopped. `phase` is None if the job was not replayed."""
    run = change.run
    holder = None if stop.waiting_for else blocking_ancestor(change.ancestors)
    if holder:
        stop = Stop(Wait.PARENT, f"Held while {holder.job_id} ({holder.short_id}) is {holder.state}.")
    run.leased_by, run.due_at, run.lost_leases, run.has_grant = "", stop.until, 0, False
    if stop.needs != run.needs:
        run.needs = stop.needs
        run.needs_since = change.now if stop.needs else None
    if phase is not None:
        run.phase, run.remaining = phase, remaining
    if run.state == RunState.RUNNING:
        change.move(RunState.WAITING if stop.waiting_for else RunState.QUEUED, stop.reason)
        run.waiting_for, run.blocked_on_id = stop.waiting_for or "", stop.target
        if not stop.waiting_for:
            run.due_at = change.now
    change.record(
        "run.parked",
        state=run.state,
        waiting_for=run.waiting_for,
        reason=run.reason,
        until=run.due_at.isoformat() if run.due_at else None,
        phase=run.phase,
        remaining=run.remaining,
    )


def fence(change: Change) -> None:
    """Take a run from whichever worker holds it. This is not counted as a lost lease."""
    change.run.lease += 1
    change.run.leased_by = ""


def blocking_ancestor(ancestors: Sequence[Run]) -> Run | None:
    """Return the paused or ended ancestor, if any, that keeps the last of these runs from starting anything."""
    return next((run for run in ancestors[:-1] if run.state == RunState.PAUSED or run.is_final), None)


def release_finished(change: Change) -> None:
    """Give up the lease on a run that has ended."""
    run = change.run
    run.leased_by, run.due_at, run.lost_leases, run.has_grant = "", None, 0, False


def is_ready(run: Run, now: datetime, offers: Set[str]) -> bool:
    """Return whether whoever has these offers could take the run now, and find something to do."""
    if run.due_at and run.due_at <= now:
        return True
    if run.leased_by:
        return False
    if run.blocked_on_id:
        return Target.objects.filter(name=run.blocked_on_id, holder=None).exists()
    return run.needs in offers
