"""Finding the runs that can go on. Every worker sweeps, so no message is ever needed for a run to finish."""

import logging
import threading
import time
from collections.abc import Callable
from uuid import UUID

from django.db import InternalError, OperationalError, close_old_connections

from audit import clock
from engine.stops import Interrupted
from engine.worker import Worker
from runs import queries

log = logging.getLogger(__name__)

_THOROUGH_EVERY_SECONDS = 0.5
_TURNED_AWAY_FOR_SECONDS = 0.25


class Sweeper:
    """Hands runs straight to its own worker's pool, so that it works while the broker is down."""

    def __init__(self, worker: Worker, capacity: int) -> None:
        self._worker, self._capacity = worker, capacity
        self._lock = threading.Lock()
        self._in_hand = self._busy = 0
        self._left_until: dict[UUID, float] = {}
        self._thorough_at = 0.0
        self._behind = False
        self.kicked = threading.Event()

    @property
    def busy_threads(self) -> int:
        return self._busy

    def sweep(self, submit: Callable[[UUID], object]) -> None:
        """`submit` must lead to a call of `serve(run_id, counted=True)`."""
        if not self._worker.takes_work():
            return
        now, site = time.monotonic(), self._worker.site
        with self._lock:
            self._left_until = {run: until for run, until in self._left_until.items() if until > now}
            free, skipped = self._capacity - self._in_hand, set(self._left_until)
            wanted = free + len(skipped)
        found = queries.due_runs(clock.now(), wanted) if free > 0 else []
        if free > 0 and (self._behind or now >= self._thorough_at):
            self._thorough_at = now + _THOROUGH_EVERY_SECONDS
            unblocked = queries.unblocked_runs(site.offers, wanted)
        else:
            unblocked = []
        self._behind = bool(unblocked) or len(found) >= free
        for run_id in [run for run in dict.fromkeys(unblocked + found) if run not in skipped][: max(free, 0)]:
            with self._lock:
                self._in_hand += 1
                # Until a thread takes it up, it still looks due.
                self._left_until[run_id] = now + site.lease.total_seconds()
            submit(run_id)

    def serve(self, run_id: UUID, *, counted: bool = False) -> None:
        with self._lock:
            self._in_hand += not counted
            self._busy += 1
        # One bad row must not stay at the head of every sweep.
        leave_for = min(5.0, self._worker.site.lease.total_seconds())
        try:
            leave_for = 0.0 if self._worker.advance(run_id) else _TURNED_AWAY_FOR_SECONDS
        except BaseException as error:
            if outage := _outage(error):
                log.warning("Run %s is left until the database answers: %s", run_id, outage)
            else:
                log.exception("Run %s was interrupted. It is taken up again when its lease lapses.", run_id)
        finally:
            with self._lock:
                self._in_hand, self._busy = self._in_hand - 1, self._busy - 1
                self._left_until[run_id] = time.monotonic() + leave_for
            close_old_connections()
        if self._behind:
            self.kicked.set()


def _outage(error: BaseException) -> BaseException | None:
    cause = error.__cause__ if isinstance(error, Interrupted) else error
    # InternalError is how a worker hears that its session was ended while it was frozen in a transaction.
    return cause if isinstance(cause, OperationalError | InternalError) else None
