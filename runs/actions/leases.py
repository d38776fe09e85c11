"""How a worker takes, keeps and gives up a run."""

import time
from collections.abc import Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from audit import clock
from runs.changes import Change
from runs.models import Run, Target
from runs.states import RunState, Wait


@dataclass
class Lease:
    run_id: UUID
    number: int
    length: timedelta
    wakes: int
    """The wake counter when this worker last looked."""
    renewed: float
    """By this process's monotonic clock, taken before the database was asked."""

    @property
    def surely_held(self) -> bool:
        """False after a freeze or an outage long enough for another worker to have taken the run."""
        return time.monotonic() - self.renewed < self.length.total_seconds()


@dataclass(frozen=True)
class Stop:
    """Why a run is parked, and what brings it back besides a wake."""

    waiting_for: Wait | None = None
    reason: str = ""
    until: datetime | None = None
    needs: str = ""
    target: str | None = None


def acquire(change: Change, worker: str, length: timedelta, offers: Set[str]) -> Lease | None:
    """None if the run is held or has nothing due: a doubled message changes nothing."""
    run, asked = change.run, time.monotonic()
    if not _is_ready(run, change.now, offers):
        return None
    if run.leased_by:
        run.lost_leases += 1
        change.record("lease.lost", run.leased_by, lost_leases=run.lost_leases)
    run.lease, run.leased_by, run.due_at = run.lease + 1, worker, change.now + length
    run.blocked_on = None
    if run.state in (RunState.QUEUED, RunState.WAITING):
        change.move(RunState.RUNNING)
    change.record("lease.taken", worker, lease=run.lease)
    return Lease(run.id, run.lease, length, run.wakes, asked)


def holds(change: Change, lease: Lease) -> bool:
    return change.run.lease == lease.number and bool(change.run.leased_by)


def renew(lease: Lease) -> None:
    asked = time.monotonic()
    held = Run.objects.filter(pk=lease.run_id, lease=lease.number).exclude(leased_by="")
    if held.update(due_at=clock.now() + lease.length):
        lease.renewed = asked


def park(change: Change, stop: Stop, *, phase: str | None = None, remaining: str = "") -> None:
    """Gives the run up, and leaves its resume record. `phase` is None if the job was not replayed."""
    run = change.run
    run.leased_by, run.due_at, run.lost_leases = "", stop.until, 0
    if stop.needs != run.needs:
        run.needs, run.needs_since = stop.needs, change.now if stop.needs else None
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


def release_finished(change: Change) -> None:
    change.run.leased_by, change.run.due_at, change.run.lost_leases = "", None, 0


def _is_ready(run: Run, now: datetime, offers: Set[str]) -> bool:
    if run.due_at and run.due_at <= now:
        return True
    if run.leased_by:
        return False
    if run.blocked_on_id:
        return Target.objects.filter(name=run.blocked_on_id, holder=None).exists()
    return run.needs in offers
