"""Running a test's jobs on an in-process engine, through the same actions that the pages and the API call."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from uuid import UUID

from django.db.models import Min, Q
from django.db.models.functions import Coalesce

from narrows import CurrentCall
from narrows.client import operations
from narrows.testing import values
from narrows.testing.backend import Observer, RunSnapshot, Send
from narrows.testing.errors import HarnessError
from narrows.testing.scripts import Prompt, ScriptedReply
from narrows.values.codec import Json
from narrows_server.approvals.actions.votes_and_grants import Ballot
from narrows_server.approvals.models import Escalation, Request
from narrows_server.approvals.queries import items
from narrows_server.approvals.states import Decision, EscalationState
from narrows_server.console.harness import store, views
from narrows_server.console.harness.scripted_model import ScriptedModel
from narrows_server.database import clock
from narrows_server.engine.actions import acceptance, escalation_answers, run_control, run_start, voting
from narrows_server.engine.agent import model_interface
from narrows_server.engine.execution.interruptions import Interrupted
from narrows_server.engine.in_process import Crash, InProcessEngine
from narrows_server.engine.jobs.catalog import AnyJob
from narrows_server.engine.user_code import fault_points, threads
from narrows_server.engine.user_code.bodies import Outcome
from narrows_server.principals.models import Account
from narrows_server.principals.presence import Presence
from narrows_server.principals.queries import acceptors, named
from narrows_server.runs import trees
from narrows_server.runs.models import Batch, Call, Run
from narrows_server.runs.queries import under
from narrows_server.runs.states import Wait

_LATE_BODY_SECONDS = 5.0


class InProcess:
    """The `Backend` of `narrows.testing`: a throwaway store, an in-process engine and a stopped clock."""

    def __init__(self) -> None:
        if fault_points.listener:
            raise HarnessError(
                "A harness is already open in this process, and there is one clock. Close it first. "
                "A test that calls drill() must not also use the harness fixture."
            )
        with ExitStack() as stack:
            stack.enter_context(store.throwaway())
            self._engine = stack.enter_context(closing(InProcessEngine()))
            stack.callback(_wait_for_bodies, threads.unfinished())
            self._engine.stop_clock(datetime.now(UTC).replace(microsecond=0))
            self._agent, self._operator, self._owner, requester = (named(role.value) for role in store.ROLES)
            self._agent.acts_for = requester  # So that a tool's `FromToken` arguments have a value.
            self._opened = stack.pop_all()

    def close(self) -> None:
        model_interface.stand_in = None
        self._opened.close()

    def stand_in(self, script: Callable[[Prompt], ScriptedReply] | None) -> None:
        model_interface.stand_in = ScriptedModel(script) if script else None

    def observe(self, observer: Observer) -> None:
        def reached(point: fault_points.Point, tool: str) -> None:
            if meanwhile := observer.reached(point.value, tool):
                raise Crash(meanwhile)

        def ran(call: CurrentCall, outcome: Outcome) -> None:
            # Taken first, because reading the key sets it.
            read_key = call.key_was_read
            observer.sent(Send(call.key, read_key, outcome.error is None, outcome.value))

        fault_points.listener, fault_points.body_observer = reached, ran

    def deploy(self, jobs: Sequence[AnyJob]) -> None:
        self._engine.deploy(*jobs)

    def now(self) -> datetime:
        return clock.now()

    def set_clock(self, moment: datetime) -> None:
        self._engine.stop_clock(moment)

    def work_until(self, moment: datetime) -> None:
        with _raising_engine_errors():
            self._engine.work_until(moment)

    def settle(self) -> None:
        with _raising_engine_errors():
            self._engine.settle()

    def start(self, job: str, arguments: Mapping[str, Json]) -> UUID:
        return run_start.start(self._agent, self._engine.catalog, job, arguments).run.id

    def vote(
        self,
        request: values.Request,
        decision: operations.Decision,
        narrow: dict[str, Json],
        exclude: frozenset[UUID],
        valid_for: int | None,
        reason: str,
    ) -> None:
        ballot = Ballot(request.digest, Decision(decision), narrow, valid_for, reason, exclude)
        voting.vote(self._operator, self._engine.catalog, request.id, ballot, Presence.now())

    def accept(self, run: UUID, reason: str) -> None:
        acceptance.accept(*_acceptor_and_run(run), reason)

    def reject(self, run: UUID, reason: str) -> None:
        acceptance.reject(*_acceptor_and_run(run), reason)

    def revoke(self, request: UUID, reason: str) -> None:
        voting.revoke(self._operator, request, reason)

    def cancel(self, run: UUID, reason: str) -> None:
        run_control.cancel(self._operator, run, reason)

    def signal(self, run: UUID, name: str, value: Json) -> None:
        run_start.send_signal(self._agent, self._engine.catalog, run, name, value)

    def resolve(self, escalation: UUID, choice: values.Choice, reason: str, receipt: Json) -> None:
        escalation_answers.resolve(self._owner, self._engine.catalog, escalation, choice, reason, receipt)

    def standing(self, run: UUID) -> RunSnapshot:
        return views.standing(Run.objects.get(pk=run))

    def children(self, run: UUID) -> tuple[tuple[str, UUID], ...]:
        return tuple(Run.objects.filter(parent=run).order_by("position").values_list("job", "id"))

    def requests(self, run: UUID) -> tuple[values.Request, ...]:
        # By the jobs' own order, since the clock stands still.
        below, place = _subtree(run)
        position = Coalesce("call__position", Min("items__call__batch__first"))
        rows = Request.objects.filter(below, place=None).select_related("grant").annotate(position=position)
        return tuple(map(views.request, sorted(rows, key=lambda row: ((*place[row.run_id], row.position), row.number))))

    def calls(self, run: UUID) -> tuple[values.Call, ...]:
        below, place = _subtree(run)
        rows = Call.objects.filter(below).select_related("applied_attempt")
        batches = sorted(Batch.objects.filter(below), key=lambda batch: (*place[batch.run_id], batch.first))
        numbers = {batch.pk: number for number, batch in enumerate(batches, 1)}
        ordered = sorted(rows, key=lambda row: (*place[row.run_id], row.position))
        return tuple(views.call(row, numbers.get(row.batch_id or 0)) for row in ordered)

    def coverage(self, run: UUID) -> values.Coverage | None:
        counted = items.coverage(run)
        return views.coverage(counted) if counted else None

    def escalations(self, run: UUID) -> tuple[values.Escalation, ...]:
        rows = Escalation.objects.filter(_subtree(run)[0], state=EscalationState.OPEN).select_related("call")
        calls = {call.key: call for call in self.calls(run)} if rows else {}
        return tuple(
            views.escalation(row, calls[row.call.key] if row.call else None) for row in rows.order_by("created_at")
        )


def _subtree(run_id: UUID) -> tuple[Q, dict[UUID, tuple[int, ...]]]:
    """Return a filter for the rows of a run and its descendants, and each run's position in the tree."""
    run = Run.objects.get(pk=run_id)
    return under(run, "run__"), trees.places(run)


def _acceptor_and_run(run_id: UUID) -> tuple[Account, UUID]:
    """Return an account that may accept the work waiting under this run, and the id of the run that waits."""
    run = Run.objects.get(pk=run_id)
    run = Run.objects.filter(under(run), waiting_for=Wait.ACCEPTANCE).first() or run
    return acceptors(run.acceptor, run.root_job_id)[0], run.id


@contextmanager
def _raising_engine_errors() -> Iterator[None]:
    """Raise an error from inside the engine into the test. A worker would only log it and try again."""
    try:
        yield
    except Interrupted as stop:
        if isinstance(stop.__cause__, HarnessError | AssertionError):
            raise stop.__cause__ from None
        raise HarnessError(f"The worker could not go on: {stop.__cause__ or stop!r}") from stop.__cause__


def _wait_for_bodies(earlier: set[Callable[[], None]]) -> None:
    """Wait a little for tool bodies that are still running.

    A body that timed out stores its receipt when it ends, and must find this store still there.
    """
    give_up = time.monotonic() + _LATE_BODY_SECONDS
    while threads.unfinished() - earlier and time.monotonic() < give_up:
        time.sleep(0.001)
