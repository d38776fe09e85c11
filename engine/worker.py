"""A worker's side of every run that it is given: taking leases, keeping them, and saying that it is alive."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from uuid import UUID

from approvals.actions import escalations
from approvals.states import EscalationKind
from audit import clock
from engine import executor
from engine.stops import LeaseLost
from engine.turn import Site, Turn
from narrows import durations
from runs.actions import leases, workers
from runs.actions.leases import Stop
from runs.changes import changing
from runs.models import Run

log = logging.getLogger(__name__)


class _Room:
    """Lets runs in together, or one alone."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._changed = threading.Condition()
        self._solo = threading.Lock()
        self._inside = self._wanting_it_alone = 0

    @contextmanager
    def together(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._wanting_it_alone, self._patience)
            self._inside += 1
        try:
            yield
        finally:
            with self._changed:
                self._inside -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Every wait here is bounded, so that one stuck run cannot close the worker to all the others."""
        with self._changed:
            self._wanting_it_alone += 1
        has_solo = self._solo.acquire(timeout=self._patience)
        try:
            with self._changed:
                self._changed.wait_for(lambda: not self._inside, self._patience)
            yield
        finally:
            if has_solo:
                self._solo.release()
            with self._changed:
                self._wanting_it_alone -= 1
                self._changed.notify_all()


class Worker:
    def __init__(self, site: Site, stall: timedelta) -> None:
        self.site = site
        self._stall = stall.total_seconds()
        self._room = _Room(patience=max(30.0, 2 * site.lease.total_seconds()))
        self._turns: set[Turn] = set()
        self._worked_at: datetime | None = None

    def advance(self, run_id: UUID) -> None:
        """Takes a run as far as it can go. It does nothing if the run is held or has nothing due."""
        with self._room.together():
            if self._try(run_id, alone=False):
                return
        with self._room.alone():
            self._try(run_id, alone=True)

    def keep_up(self) -> None:
        """To be called three times a lease."""
        for turn in list(self._turns):
            if time.monotonic() - turn.active_at > self._stall:
                self._give_up_on(turn)
            else:
                leases.renew(turn.lease)
        site = self.site
        workers.announce(site.name, site.offers, writes=site.writes, alive_for=site.lease, worked_at=self._worked_at)

    def _try(self, run_id: UUID, *, alone: bool) -> bool:
        """False if the run has lost two workers, and so must not take others down with a third."""
        site = self.site
        try:
            with changing(run_id, site.actor) as change:
                run = change.run
                lapsed = bool(run.leased_by and run.due_at and run.due_at <= change.now)
                if lapsed and run.lost_leases + 1 == executor.MOST_LOST_LEASES - 1 and not alone:
                    return False
                lease = None if site.closing.is_set() else leases.acquire(change, site.name, site.lease, site.offers)
        except Run.DoesNotExist:
            log.warning("Told to look at run %s, which is not in this database.", run_id)
            return True
        if lease:
            turn = Turn(site, lease, run)
            self._turns.add(turn)
            try:
                executor.take_turn(turn)
                self._worked_at = clock.local()
            except LeaseLost:
                log.warning("Run %s has passed to another worker.", run_id)
            finally:
                self._turns.discard(turn)
        return True

    def _give_up_on(self, turn: Turn) -> None:
        """Its thread cannot be stopped, so it is fenced off instead."""
        with changing(turn.run.id, self.site.actor) as change:
            if leases.holds(change, turn.lease):
                if not change.run.is_final:
                    summary = f"This run has recorded nothing for {durations.spell(self._stall)}."
                    known = [f"Worker {self.site.name} was still inside the job's own code, or a step."]
                    escalations.open_escalation(change, EscalationKind.STALL, summary, known)
                leases.park(change, Stop())
        self._turns.discard(turn)
