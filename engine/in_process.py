"""Runs the real engine on the calling thread, with a clock that can be moved and a worker that can be crashed."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from itertools import count

from django.db.models import Min, Q

from narrows_server.database import clock
from narrows_server.engine import changed_tools
from narrows_server.engine.execution.context import WorkerContext
from narrows_server.engine.execution.interruptions import Interrupted
from narrows_server.engine.jobs.catalog import AnyJob, Catalog
from narrows_server.engine.renames.name_keeper import NameKeeper
from narrows_server.engine.user_code import fault_points
from narrows_server.engine.user_code.fault_points import Point
from narrows_server.engine.worker.leasing import Worker
from narrows_server.runs import ready
from narrows_server.runs.actions.lifecycle import register_jobs
from narrows_server.runs.models import Run
from narrows_server.runs.states import RunState, Wait

LEASE = timedelta(seconds=15)

_MOST_EXECUTIONS = 5_000
_NOT_THE_ENGINES_WAIT = (
    Wait.APPROVAL,
    Wait.TIME,
    Wait.SIGNAL,
    Wait.TARGET,
    Wait.WRITES,
    Wait.FREEZE,
    Wait.AGENT,
    Wait.CALLER,
)
_numbers = count(1)


class Crash(Interrupted):
    """A simulated SIGKILL: nothing more is stored, and the lease is left to lapse."""

    def __init__(self, meanwhile: Callable[[], object] | None = None) -> None:
        super().__init__()
        self.meanwhile = meanwhile
        """Called once the worker is gone, and before another comes."""


class InProcessEngine:
    """One worker that runs only when it is told to, for the testing kit."""

    def __init__(self) -> None:
        self._traps: list[tuple[Point, str | None, Callable[[], object]]] = []
        self.deploy()
        self._watcher = changed_tools.Watcher(self.worker.context)
        fault_points.listener = self._trigger_trap

    def close(self) -> None:
        fault_points.listener = fault_points.body_observer = None
        clock.offset, clock.stopped_at = timedelta(), None

    def deploy(self, *jobs: AnyJob, writes: bool = True) -> None:
        """Replace the worker with a new one that has these jobs."""
        self.worker = self.another_worker(jobs, writes=writes)
        self.catalog = self.worker.context.catalog
        NameKeeper(self.worker.context, announce=lambda: None).start()
        register_jobs(self.catalog.owners())

    @staticmethod
    def another_worker(jobs: Iterable[AnyJob], *, writes: bool = True) -> Worker:
        return Worker(WorkerContext(f"rig-{next(_numbers)}", Catalog(jobs), writes, LEASE), stall=timedelta(minutes=15))

    def at(self, point: Point, then: Callable[[], object], tool: str | None = None) -> None:
        """Call `then` the next time that a write reaches the point."""
        self._traps.append((point, tool, then))

    def crash(self, point: Point, tool: str | None = None) -> None:
        """Crash the worker the next time that a write reaches the point."""

        def die() -> None:
            raise Crash

        self.at(point, die, tool)

    def disarm(self) -> list[Point]:
        """Remove the traps that were never reached, and return their points."""
        unreached, self._traps = self._traps, []
        return [point for point, _, _ in unreached]

    def work(self) -> None:
        """Do everything that can be done at this moment."""
        if self._watcher.context is not self.worker.context:
            self._watcher = changed_tools.Watcher(self.worker.context)
        self._watcher.look()
        for _ in range(_MOST_EXECUTIONS):
            found = ready.due(clock.now()) or ready.unblocked(self.worker.context.offers)
            if not found:
                return
            try:
                self.worker.advance(found[0].id)
            except Crash as crash:
                if crash.meanwhile:
                    crash.meanwhile()
        raise RuntimeError(f"Runs were still ready after {_MOST_EXECUTIONS:,} executions.")

    def settle(self) -> None:
        """Work, and move the clock past the engine's own pauses: retries, checks and lapsing leases.

        It stops where a run waits for a person, a signal, another write or its own `sleep`.
        """
        # A paused run keeps the deadline of whatever it was waiting for, and no longer says what that was.
        own_pause = ~Q(waiting_for__in=_NOT_THE_ENGINES_WAIT) & ~Q(state=RunState.PAUSED, leased_by="")
        for _ in range(_MOST_EXECUTIONS):
            self.work()
            due = Run.objects.filter(own_pause).aggregate(due=Min("due_at"))["due"]
            if due is None:
                return
            self.skip(due - clock.now())
        raise RuntimeError(f"Runs had not settled after {_MOST_EXECUTIONS:,} pauses.")

    def work_until(self, moment: datetime) -> None:
        """Move the clock to this moment, and work at each time on the way that something is due."""
        while True:
            self.work()
            due = Run.objects.filter(due_at__lte=moment).aggregate(due=Min("due_at"))["due"]
            self.skip((due or moment) - clock.now())
            if due is None:
                return

    @staticmethod
    def stop_clock(at: datetime) -> None:
        """Stop the clock, so that time passes only when it is moved."""
        clock.stopped_at, clock.offset = at, timedelta()

    @staticmethod
    def skip(time: timedelta | float) -> None:
        """Move the clock, with no worker looking meanwhile."""
        clock.offset += max(time if isinstance(time, timedelta) else timedelta(seconds=time), timedelta())

    def _trigger_trap(self, point: Point, tool: str) -> None:
        for trap in self._traps:
            trap_point, trap_tool, then = trap
            if trap_point == point and trap_tool in (None, tool):
                self._traps.remove(trap)
                then()
                return
