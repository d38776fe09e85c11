"""Takes an execution from start to end: finishes open writes, replays the job, verifies it, and parks it to wait."""

from narrows import Failed, NarrowsError, Refused, Toolset
from narrows.definitions import results, runtime
from narrows.definitions.results import Result
from narrows.values import codec
from narrows.values.codec import Json
from narrows_server.approvals.actions import escalations
from narrows_server.approvals.actions.budgets import pause as pause_for_budget
from narrows_server.approvals.notices import outbox
from narrows_server.approvals.queries.request_queries import open_escalations
from narrows_server.approvals.states import EscalationKind
from narrows_server.audit.queries import events
from narrows_server.engine import changed_jobs, child_runs
from narrows_server.engine.execution import connection_sharing
from narrows_server.engine.execution.context import Execution
from narrows_server.engine.execution.interruptions import (
    Overrun,
    ReplayDiffers,
    ReplayMatches,
    Stopping,
    Suspend,
    Woken,
    merge_stops,
)
from narrows_server.engine.gateway import batch_calls, external_runs, writes
from narrows_server.engine.gateway.stages import read_back, recovery
from narrows_server.engine.jobs.catalog import AnyJob, job_need
from narrows_server.engine.maintenance import secret_scan
from narrows_server.engine.replay import verification
from narrows_server.engine.replay.job_runtime import Replay
from narrows_server.engine.replay_records.outline import Outline
from narrows_server.engine.user_code import bodies, stored_errors, tracebacks
from narrows_server.engine.wakeups import wake_worker
from narrows_server.runs import budgets, queries, worker_queries
from narrows_server.runs.actions import calls, leases, lifecycle
from narrows_server.runs.actions.leases import Stop
from narrows_server.runs.changes import Change
from narrows_server.runs.models import Batch, Call
from narrows_server.runs.states import IN_FLIGHT, CallState, ReadBack, RunState, Wait

MOST_LOST_LEASES = 3


def execute(execution: Execution, most_lost_leases: int = MOST_LOST_LEASES) -> None:
    """Advance the run until it ends or must wait, and give up its lease.

    Raises Interrupted, or a database error, if the lease could not be given up.
    """
    replay = None
    while True:
        current_pass = _Pass(execution, replay)
        try:
            current_pass.run(most_lost_leases)
        except Woken:
            replay = current_pass.replay
            continue
        if execution.run.is_final and execution.run.parent_id:
            wake_worker(execution.run.parent_id)
        return


class _Pass:
    """One try at advancing a run. If the run is woken before a decision commits, a new pass begins."""

    def __init__(self, execution: Execution, replay: Replay | None) -> None:
        self._execution = execution
        self._wakes = execution.lease.wakes
        self._outline = Outline.of(execution.run.id)
        self.replay = replay
        """The execution's latest replay, which says where the job stopped."""

    def run(self, most_lost_leases: int) -> None:
        execution = self._execution
        try:
            if execution.run.lost_leases >= most_lost_leases:
                _give_up(execution)
            if execution.run.unconfirmed:
                raise Suspend(Stop(Wait.PARENT, "It was imported, and its parent has not reached it yet."))
            stops = self._check_job() or self._drive_open_calls()
            if execution.only_writes and not stops:
                raise Suspend
            if execution.run.extent:
                external_runs.take_calls(execution, stops)
            elif stops:
                raise Suspend(merge_stops(stops, execution.context.lease, running=execution.running))
            execution.require_running()
            if self._outline.has_batches or self._outline.has_escalations:
                batch_calls.halt_for_owner(execution)
            child_runs.wait_for_children(execution)
            self._run_job()
        except Suspend as suspend:
            self._park(suspend.stop)

    def _check_job(self) -> list[Stop]:
        """After a deploy, see that the job still makes the writes that wait. Return stops if they must be held."""
        execution = self._execution
        try:
            changed_jobs.require_checked_above(execution)
            if execution.job and changed_jobs.needs_check(execution, self._outline.calls):
                self._replay_to_check(execution.job)
        except Suspend as held:
            # What has been sent must still be settled.
            sent = queries.open_calls(execution.run.id).exclude(state=CallState.WAITING)
            return [held.stop, *self._drive([*sent])]
        return []

    def _replay_to_check(self, job: AnyJob) -> None:
        execution = self._execution
        try:
            values = job.parameters.decode(job.parameters.normalise(codec.loads(self._outline.input), stored=True))
        except Failed as error:
            raise changed_jobs.withdraw(execution, [_misfit(error)]) from None
        replay = Replay(execution, job, self._outline, only_checks=True)
        try:
            raised, _ = _call(job, replay, values)
            replay.end(f"raised {codec.describe(raised)}" if raised else "returned")
        except ReplayMatches:
            changed_jobs.accept(execution)
        except ReplayDiffers as found:
            raise changed_jobs.withdraw(execution, found.known, found.changes) from None
        except Overrun as overrun:
            raise changed_jobs.withdraw(execution, [str(overrun)]) from None
        self._outline = Outline.of(execution.run.id)  # It may have recorded the run's first steps.

    def _drive_open_calls(self) -> list[Stop]:
        """Advance the open writes. This comes before the replay, so no job code runs between a grant and its effect."""
        execution = self._execution
        works: list[Call | Batch] = [*worker_queries.open_single_calls(execution.run.id)] if self._outline.calls else []
        if self._outline.has_batches:
            works += batch_calls.unfinished(execution.run)
        return self._drive(works)

    def _drive(self, works: list[Call | Batch]) -> list[Stop]:
        """Advance each call or batch as far as it can go, and return the stops of those that must wait."""
        execution, stops = self._execution, []
        for work in works:
            try:
                if isinstance(work, Call):
                    writes.drive(execution, work)
                else:
                    batch_calls.drive(execution, work)
            except Suspend as suspend:
                stops.append(suspend.stop)
        return stops

    def _run_job(self) -> None:
        execution, job = self._execution, self._execution.job
        if job is None:
            name = execution.run.job_id
            execution.leave_for_another_worker(
                job_need(name, is_toolset=bool(execution.run.extent)), f"Waiting for a worker that has the job {name}."
            )
            raise _changed_code(execution, f'No worker has the job {name}. If it was renamed, add formerly="{name}".')
        stored = codec.loads(self._outline.input)
        secret_scan.require_clean_input(execution, self._outline.input)
        try:
            arguments = job.parameters.normalise(stored, stored=True)
            values = job.parameters.decode(arguments)
        except Failed as error:
            raise _changed_code(execution, _misfit(error)) from None
        if isinstance(job, Toolset):
            if not external_runs.conclude(execution, job):
                return
        elif execution.run.returned_at is None and not self._replay_job(job, values):
            return
        if job.check:
            # Decoded afresh: the job may have changed the objects that it was given.
            verification.verify(execution, job, job.check, job.parameters.decode(arguments))
        elif job.accepted_by:
            with execution.changing_unless_woken() as change:
                if change.run.acceptor != job.accepted_by:
                    lifecycle.ask_acceptance(change, job.accepted_by)
                    outbox.post(change)
            raise Suspend(Stop(Wait.ACCEPTANCE, f"Waiting for {job.accepted_by} to accept its work."))
        else:
            self._finish(RunState.UNVERIFIED, _NO_CHECK)

    def _replay_job(self, job: AnyJob, values: dict[str, object]) -> bool:
        """Run the job's function, and return whether it returned and has still to be verified or accepted."""
        replay = self.replay = Replay(self._execution, job, self._outline)
        try:
            error, result = _call(job, replay, values)
            replay.end(f"raised {codec.describe(error)}" if error else "returned")
        except Overrun as overrun:
            self._finish(RunState.FAILED, str(overrun), Failed)
            return False
        if isinstance(error, Refused):
            reason = f"{type(error).__name__}: {codec.message_of(error)}"
            self._finish(RunState.DECLINED, reason, stored_errors.public_class(error))
        elif error:
            reason = codec.message_of(error) if isinstance(error, Failed) else codec.describe(error)
            self._finish(RunState.FAILED, reason, Failed, **tracebacks.report(f"The job {job.name}", error))
        else:

            def store(change: Change) -> None:
                lifecycle.store_result(change, result.shown, result.notes_text() if change.run.parent_id else "")
                if job.done_means is None:
                    lifecycle.finish(change, RunState.UNVERIFIED, _NO_CHECK)
                    leases.release_finished(change)

            self._execution.commit(store, unless_woken=True)
            self.replay = None
        return error is None and job.done_means is not None

    def _finish(self, state: RunState, reason: str, raises: type[NarrowsError] | None = None, **facts: Json) -> None:
        with self._execution.changing_unless_woken() as change:
            lifecycle.finish(change, state, reason, raises, **facts)
            leases.release_finished(change)

    def _park(self, stop: Stop) -> None:
        execution, replay = self._execution, self.replay
        execution.require_unwoken_since(self._wakes)
        phase, remaining = (replay.phase_label, replay.remaining_work) if replay else (None, "")
        if stop.wants is None:
            return execution.commit(lambda change: leases.park(change, stop, phase, remaining), unless_woken=True)
        with execution.changing_unless_woken() as change:
            if execution.running and (short := budgets.shortfall(change.ancestors, stop.wants)):
                pause_for_budget(change, short)
            elif execution.running:
                stop = Stop()
            return leases.park(change, stop, phase, remaining)


_NO_CHECK = "The job ended. It has no done_when check, so nothing has verified it."


def _call(job: AnyJob, replay: Replay, values: dict[str, object]) -> tuple[BaseException | None, Result]:
    """Call the job's function, and return the error that it raised or the result that it returned."""
    connection_sharing.give_back()
    try:
        with runtime.bound(replay):
            result = job.body(**values)
        bodies.require_finished(result, f"The job {job.name}")
    except (Stopping, KeyboardInterrupt):
        raise
    except BaseException as error:
        return error, Result(None)
    return None, results.of(job.result, result).bounded()


def _misfit(error: Failed) -> str:
    return f"The run's input no longer fits the job. {error.reason}"


def _changed_code(execution: Execution, why: str) -> Suspend:
    with execution.changing_unless_woken() as change:
        summary = "This run cannot go on with the code that is deployed."
        escalations.open_escalation(change, EscalationKind.CHANGED_CODE, summary, [why])
    return Suspend()


def _give_up(execution: Execution) -> None:
    """Escalate a run that keeps losing its workers. No user code runs, since any of it may be what kills them."""
    lost = execution.run.lost_leases
    losses = events(execution.run.id).filter(kind="lease.lost").reverse()[:lost]
    why = f"It lost these workers in a row, with no progress: {', '.join(event.subject for event in losses)}."
    with execution.changing_unless_woken() as change:
        change.run.lost_leases = 0
        for call in queries.open_calls(execution.run.id):
            if call.state in IN_FLIGHT:
                recovery.abandon_open_attempts(change, call)
                if not open_escalations(execution.run.id).filter(call=call, kind=EscalationKind.UNKNOWN_OUTCOME):
                    recovery.escalate(change, execution, call, why)
            elif call.read_back == ReadBack.PENDING:
                read_back.fail(change, call, why)
            elif call.ruled_out and call.state != CallState.WAITING:
                calls.release_ruled_out(change, call, why)
        if execution.running:
            summary = f"This run lost its worker {lost} times in a row."
            known = [why, "The last time, it was the only run that the worker was given."]
            escalations.open_escalation(change, EscalationKind.CRASH, summary, known)
    raise Suspend
