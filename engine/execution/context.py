"""Defines what a worker brings to every run, and the execution through which it changes one run."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from threading import Event, get_ident
from uuid import UUID

from narrows_server.database import clock
from narrows_server.engine.execution import connection_sharing
from narrows_server.engine.execution.cancellations import Cancellations
from narrows_server.engine.execution.interruptions import LeaseLost, Suspend, Woken
from narrows_server.engine.execution.outages import DatabaseContact
from narrows_server.engine.jobs import app_tools, job_code
from narrows_server.engine.jobs.app_tools import Caller
from narrows_server.engine.jobs.catalog import AnyJob, AnyWrite, Catalog, tool_need
from narrows_server.runs import budgets, live_workers
from narrows_server.runs.actions import leases
from narrows_server.runs.actions.leases import Lease, Stop
from narrows_server.runs.budgets import Amounts, Measure
from narrows_server.runs.changes import Change, changing, optimistic_change
from narrows_server.runs.former_names import FormerNames
from narrows_server.runs.models import Call, Run
from narrows_server.runs.states import Extent, RunState, Wait

_MILLISECOND = timedelta(milliseconds=1)


@dataclass
class WorkerContext:
    """What a worker process brings to every run."""

    name: str
    catalog: Catalog
    """The jobs that it serves. A job that waits to be renamed is left out until it has been."""
    writes: bool
    lease: timedelta
    closing: Event = field(default_factory=Event)
    """Set on shutdown: runs are handed back at their next step."""
    cancellations: Cancellations = field(default_factory=Cancellations)
    started_at: datetime | None = None
    """A write that was requested before this is looked up before its first claim."""
    attempts_in_progress: set[tuple[UUID, int]] = field(default_factory=set)
    """The call and the number of each attempt whose body is running, or whose outcome is being stored."""
    former_names: FormerNames = field(default_factory=FormerNames)

    @cached_property
    def contact(self) -> DatabaseContact:
        return DatabaseContact(self.lease)

    @cached_property
    def offers(self) -> frozenset[str]:
        """What this worker has that a run may need: its jobs, its tools and their versions."""
        return self.catalog.offers(writes=self.writes)

    def refresh(self) -> None:
        """Recompute the writes' fingerprints, and what this worker offers to runs."""
        self.catalog.refresh()
        self.offers = self.catalog.offers(writes=self.writes)

    @property
    def actor(self) -> str:
        return f"worker:{self.name}"


class Execution:
    """A worker's state while it holds one run's lease."""

    def __init__(
        self,
        context: WorkerContext,
        lease: Lease,
        taken: Change,
        *,
        only_writes: bool = False,
        caller: Caller | None = None,
    ) -> None:
        self.context, self.only_writes = context, only_writes
        self.caller = caller
        """Set if this is an app's run, and its caller's own API request is executing it."""
        self.lease, self.thread = lease, get_ident()
        self.ancestors = taken.ancestors
        """From the root down to this run, as of this execution's latest transaction."""
        self.active_at = time.monotonic()
        self._was_cancelled = False
        self._charged_until = taken.now
        self._is_as_stored = True
        """False after a rollback, whose changes are still on the rows in `ancestors`."""

    @property
    def run(self) -> Run:
        return self.ancestors[-1]

    @property
    def catalog(self) -> Catalog:
        """The worker's jobs, or for an app's run the app with the call's tool."""
        return self._app if self.run.extent == Extent.CALLER else self.context.catalog

    @cached_property
    def _app(self) -> Catalog:
        return app_tools.catalog_for(self.run, self.context.catalog, self.caller)

    @property
    def job(self) -> AnyJob | None:
        """The run's job, if this worker has it. One that a deploy has made a toolset, or the reverse, is another."""
        job = self.catalog.get(self.run.job_id)
        return job if job and job.is_toolset == bool(self.run.extent) else None

    @property
    def running(self) -> bool:
        """Whether the run may go on: it is running, and no run above it holds it back."""
        return self.run.state == RunState.RUNNING and leases.blocking_ancestor(self.ancestors) is None

    def require_budget(self, need: Amounts) -> None:
        """Suspend the run unless every budget above it can cover the need. The check is exact inside a transaction."""
        if budgets.shortfall(self.ancestors, need):
            raise Suspend(Stop(Wait.BUDGET, "Waiting for an owner to extend a budget.", wants=need))

    def require_running(self) -> None:
        """Suspend the run if it may not go on, or if the worker is shutting down."""
        if not self.running or self.context.closing.is_set():
            raise Suspend

    @contextmanager
    def changing(self, *, with_control_lock: bool = False) -> Iterator[Change]:
        """Open a transaction that commits only while this execution has the lease."""
        self._is_as_stored = False
        with changing(self.run.id, self.context.actor, with_control_lock=with_control_lock) as change:
            if not leases.holds(change, self.lease):
                raise LeaseLost
            self.ancestors, self.active_at = change.ancestors, time.monotonic()
            active = self._charge_time(change)
            yield change
        self._charged_until += active
        self._is_as_stored = True

    def commit(self, apply: Callable[[Change], object], *, unless_woken: bool = False) -> None:
        """Apply a change in one statement if nobody else has touched the run, and otherwise under the run's lock.

        `apply` may read nothing from the database, and is called again if somebody has.
        """
        run, now = self.run, max(clock.estimated_now(), self.run.updated_at)
        is_alone = not run.parent_id and not run.children_started
        was_woken = run.wakes != self.lease.wakes
        needs_lock = (unless_woken and was_woken) or leases.is_half_spent(run, self.lease, now)
        if is_alone and self._is_as_stored and not needs_lock:
            self._is_as_stored = False
            change = optimistic_change(run, self.context.actor, now)
            active = self._charge_time(change)
            apply(change)
            if change.commit_if_unchanged():
                self.active_at = time.monotonic()
                self._charged_until += active
                self._is_as_stored = True
                return
        with self.changing_unless_woken() if unless_woken else self.changing() as change:
            apply(change)

    def _charge_time(self, change: Change) -> timedelta:
        active = max(change.now - self._charged_until, timedelta()) // _MILLISECOND
        change.charge({Measure.TIME: active})
        return active * _MILLISECOND

    @contextmanager
    def changing_unless_woken(self, *, with_control_lock: bool = False) -> Iterator[Change]:
        """Open a transaction that acts on what was read before it. Raises Woken if the run has been woken since.

        Every vote, revoke, cancel, pause, signal, late receipt and owner's answer raises the wake counter.
        """
        with self.changing(with_control_lock=with_control_lock) as change:
            if change.run.wakes != self.lease.wakes:
                self.lease.wakes = change.run.wakes
                raise Woken
            yield change

    def record_job_fingerprint(self, change: Change) -> None:
        """Note that this worker's version of the job asks for what the run now waits on. It adds no statement."""
        if self.job and not self.job.is_toolset:
            change.run.job_fingerprint = job_code.of(self.job).fingerprint

    def require_unwoken_since(self, wakes: int) -> None:
        """Raise Woken if the wake counter has moved, before a decision about several calls.

        The call that met the wake has been looked at again, and the others have not.
        """
        if self.lease.wakes != wakes:
            raise Woken

    def is_cancelled(self) -> bool:
        """Return whether the run has been cancelled, and note that the execution is making progress.

        This is asked about once a second while a body or hook runs within its time. Only the execution's own thread
        queries the store, since a body's thread would keep its connection until the body ends.
        """
        if get_ident() == self.thread:
            self.active_at = time.monotonic()
            if not connection_sharing.is_in_async_code():
                self._was_cancelled = self.context.cancellations.is_cancelled(self.run.id)
        return self._was_cancelled

    def leave_for_another_worker(self, need: str, reason: str) -> None:
        """Suspend the run for a worker that has what this one lacks. Return if none has come in two leases."""
        if self.run.extent == Extent.CALLER:
            return  # No worker has an app's tools.
        now = clock.now()
        since = self.run.needs_since if self.run.needs == need else None
        wait_until = (since or now) + 2 * self.context.lease
        if now < wait_until:
            raise Suspend(Stop(Wait.WORKER, reason, until=wait_until, needs=need))
        if live_workers.anyone_offers(need):
            raise Suspend(Stop(Wait.WORKER, reason, until=now + self.context.lease, needs=need))

    def tool_for(self, call: Call) -> AnyWrite | None:
        """Return the call's tool, or None if no worker has it. Suspends the run while another worker may have it."""
        tool = self.catalog.write(self.run.job_id, call.tool)
        if tool is None:
            reason = f"Waiting for a worker that has the tool {call.tool}."
            self.leave_for_another_worker(tool_need(self.run.job_id, call.tool), reason)
        return tool
