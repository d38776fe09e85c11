"""Keeps a caller's lease on an attempt, from a thread of its own, until the attempt's outcome has been delivered."""

import logging
import threading
import time
from contextlib import suppress
from uuid import UUID

from narrows.apps import operations
from narrows.apps.connection import Connection
from narrows.apps.protocol import GrantedAttempt, Outcome, Renewal
from narrows.client import transport
from narrows.definitions.calls import CurrentCall
from narrows.problems import Problem, TooOften, Unavailable
from narrows.values import codec

log = logging.getLogger("narrows")

_RENEWALS_A_LEASE = 4
_KEEP_REPORTING_SECONDS = 600
_BETWEEN_REPORTS_SECONDS = 2


class Lease:
    """While this is held, Narrows knows that the body may still be running, and lets nobody send the write again."""

    def __init__(
        self, connection: Connection, call_id: UUID, attempt: GrantedAttempt, caller: str, current: CurrentCall
    ) -> None:
        self._connection, self._call_id, self._number = connection, call_id, attempt.number
        self._renewal, self._current = Renewal(caller=caller), current
        self._every = max(attempt.lease_seconds / _RENEWALS_A_LEASE, 0.05)
        self._ended = threading.Event()
        self._undelivered: Outcome | None = None

    def hold(self) -> None:
        threading.Thread(target=self._run, name="narrows: lease", daemon=True).start()

    def release(self, undelivered: Outcome | None = None) -> None:
        """Stop renewing. An outcome that Narrows has not received goes on being sent while the process lives."""
        self._undelivered = undelivered
        self._ended.set()

    def _run(self) -> None:
        http, app = self._connection.client(), self._connection.app
        while not self._ended.wait(self._every):
            with suppress(Problem):  # The next renewal may get through, and a late report counts in any case.
                if transport.perform(http, operations.renew(app, self._call_id, self._number, self._renewal)):
                    self._current.cancellation.set()
        outcome, give_up_at = self._undelivered, time.monotonic() + _KEEP_REPORTING_SECONDS
        while outcome and time.monotonic() < give_up_at:
            try:
                transport.perform(http, operations.report(app, self._call_id, self._number, outcome))
                return
            except (Unavailable, TooOften):
                time.sleep(_BETWEEN_REPORTS_SECONDS)
            except Problem:
                return


def log_undelivered(call_id: UUID, tool: str, outcome: Outcome, problem: Problem) -> None:
    """Log an outcome that may be the only proof of a write, for the owner who will be asked about it."""
    shown = outcome.detail or f"the receipt {codec.dumps(outcome.receipt)}"
    log.error(
        "Call %s of %s was %s, and Narrows has not been told. It gave %s. %s",
        call_id,
        tool,
        outcome.state,
        shown,
        problem.detail,
    )
