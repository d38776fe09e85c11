"""The kit's backend: the same actions that the pages and the API call, on a rig."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from uuid import UUID

from django.db.models import Min
from django.db.models.functions import Coalesce

from approvals import items
from approvals.actions.grants import Ballot
from approvals.models import Request
from approvals.queries import open_escalations
from approvals.states import Decision
from audit import clock
from console.harness import store, views
from engine import faults
from engine.actions import accepting, deciding, resolving, starting, steering
from engine.bodies import Outcome
from engine.catalog import AnyJob
from engine.rig import Crash, Rig
from engine.stops import Interrupted
from narrows import CurrentCall
from narrows.codec import Json
from narrows.testing import values
from narrows.testing.backend import Observer, Send, Standing
from narrows.testing.errors import HarnessError
from principals.models import Account
from principals.queries import acceptors, named
from runs.models import Call, Run

_BODY_THREAD = "narrows-body"
_LATE_BODY_SECONDS = 5.0


class InProcess:
    def __init__(self) -> None:
        if faults.listener:
            raise HarnessError(
                "A harness is already open in this process, and there is one clock. Close it first. "
                "A test that calls drill() must not also use the harness fixture."
            )
        with ExitStack() as stack:
            stack.enter_context(store.throwaway())
            self._rig = stack.enter_context(closing(Rig()))
            stack.callback(_wait_for_bodies, set(threading.enumerate()))
            self._rig.stop_clock(datetime.now(UTC).replace(microsecond=0))
            self._agent, self._operator, self._owner = (named(role.value) for role in store.CAST)
            self._opened = stack.pop_all()

    def close(self) -> None:
        self._opened.close()

    def observe(self, observer: Observer) -> None:
        def reached(point: faults.Point, tool: str) -> None:
            if meanwhile := observer.reached(point.value, tool):
                raise Crash(meanwhile)

        def ran(call: CurrentCall, outcome: Outcome) -> None:
            # Taken first, because reading the key sets it.
            read_key = call.key_was_read
            observer.sent(Send(call.key, read_key, outcome.error is None, outcome.value))

        faults.listener, faults.witness = reached, ran

    def deploy(self, jobs: Sequence[AnyJob]) -> None:
        self._rig.deploy(*jobs)

    def now(self) -> datetime:
        return clock.now()

    def set_clock(self, moment: datetime) -> None:
        self._rig.stop_clock(moment)

    def work_until(self, moment: datetime) -> None:
        with _causes_shown():
            self._rig.work_until(moment)

    def settle(self) -> None:
        with _causes_shown():
            self._rig.settle()

    def start(self, job: str, arguments: Mapping[str, Json]) -> UUID:
        return starting.start(self._agent, self._rig.catalog, job, arguments).run.id

    def vote(
        self,
        request: values.Request,
        decision: values.Decision,
        narrow: dict[str, Json],
        exclude: frozenset[UUID],
        valid_for: int | None,
        reason: str,
    ) -> None:
        ballot = Ballot(request.digest, Decision(decision), narrow, valid_for, reason, exclude)
        deciding.vote(self._operator, self._rig.catalog, request.id, ballot)

    def accept(self, run: UUID, reason: str) -> None:
        accepting.accept(_acceptor(run), run, reason)

    def reject(self, run: UUID, reason: str) -> None:
        accepting.reject(_acceptor(run), run, reason)

    def revoke(self, request: UUID, reason: str) -> None:
        deciding.revoke(self._operator, request, reason)

    def cancel(self, run: UUID, reason: str) -> None:
        steering.cancel(self._operator, run, reason)

    def signal(self, run: UUID, name: str, value: Json) -> None:
        starting.send_signal(self._agent, self._rig.catalog, run, name, value)

    def resolve(self, escalation: UUID, choice: values.Choice, reason: str, receipt: Json) -> None:
        resolving.resolve(self._owner, self._rig.catalog, escalation, choice, reason, receipt)

    def standing(self, run: UUID) -> Standing:
        return views.standing(Run.objects.get(pk=run))

    def requests(self, run: UUID) -> tuple[values.Request, ...]:
        # By the job's own order, since the clock stands still.
        position = Coalesce("call__position", Min("items__call__batch__first"))
        rows = Request.objects.filter(run=run, place=None).select_related("grant").alias(position=position)
        return tuple(map(views.request, rows.order_by("position", "number")))

    def calls(self, run: UUID) -> tuple[values.Call, ...]:
        rows = Call.objects.filter(run=run).select_related("applied_attempt").order_by("position")
        return tuple(map(views.call, rows))

    def coverage(self, run: UUID) -> values.Coverage | None:
        counted = items.coverage(run)
        return views.coverage(counted) if counted else None

    def escalations(self, run: UUID) -> tuple[values.Escalation, ...]:
        return tuple(map(views.escalation, open_escalations(run)))


def _acceptor(run_id: UUID) -> Account:
    run = Run.objects.get(pk=run_id)
    return acceptors(run.acceptor, run.root_job_id)[0]


@contextmanager
def _causes_shown() -> Iterator[None]:
    """A worker would log an error from inside the engine and try again. A test must see it."""
    try:
        yield
    except Interrupted as stop:
        raise HarnessError(f"The worker could not go on: {stop.__cause__ or stop!r}") from stop.__cause__


def _wait_for_bodies(earlier: set[threading.Thread]) -> None:
    """A body that timed out stores its receipt when it ends, and that must find this store."""
    give_up = time.monotonic() + _LATE_BODY_SECONDS
    for thread in set(threading.enumerate()) - earlier:
        if thread.name == _BODY_THREAD:
            thread.join(max(0, give_up - time.monotonic()))
