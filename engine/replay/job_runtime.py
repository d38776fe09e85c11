"""Implements the runtime that a job's own code sees: recorded results where there are some, and new work after them."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter

from narrows import Applied, NarrowsError, NotAllowed, Prepared, PreparedJob, ReadTool, Signal, WriteTool
from narrows.definitions import replay_keys, results
from narrows.definitions.steps import Invocation
from narrows.definitions.think import Task
from narrows.definitions.tools import GivenEvidence
from narrows.secret_masking import known_secrets
from narrows.values import codec
from narrows.values.codec import Json
from narrows_server.engine import child_runs
from narrows_server.engine.agent.loop import AgentLoop
from narrows_server.engine.execution import connection_sharing
from narrows_server.engine.execution.context import Execution
from narrows_server.engine.execution.interruptions import Interrupted, Stopping, Suspend
from narrows_server.engine.gateway import batch_calls, reads, writes
from narrows_server.engine.gateway.stages import validation
from narrows_server.engine.jobs import job_code
from narrows_server.engine.jobs.allowed_tools import AllowedTools, Bound
from narrows_server.engine.jobs.catalog import AnyJob, AnyWrite
from narrows_server.engine.replay import recorded_tasks, step_runner
from narrows_server.engine.replay.step_inputs import StepInputs
from narrows_server.engine.replay.write_order import WriteOrder
from narrows_server.engine.replay_records import frames, outcomes
from narrows_server.engine.replay_records.call_sites import CallSite
from narrows_server.engine.replay_records.frames import Frame
from narrows_server.engine.replay_records.outline import Outline
from narrows_server.engine.user_code import bodies
from narrows_server.runs import worker_queries
from narrows_server.runs.actions.steps import COSTS
from narrows_server.runs.models import Call, Step
from narrows_server.runs.states import UNSETTLED, CallState, StepKind, StepState

_MOMENT = TypeAdapter(datetime)


class Replay:
    """One pass through a job's function. The job's calls of tools, steps, children and models all arrive here."""

    def __init__(self, execution: Execution, job: AnyJob, outline: Outline, *, only_checks: bool = False) -> None:
        """Prepare a pass. With `only_checks` it stops at the last recorded write or child, and proposes nothing."""
        self.execution = execution
        self.order = WriteOrder(execution, outline.calls, only_checks=only_checks)
        self._project = job_code.of(job).project
        self.allowed_tools = AllowedTools.of(execution.run, job, execution.context.catalog)
        self._thread = threading.get_ident()
        self._inputs = StepInputs(job.body)
        self._frames = [Frame(execution.run.id, "", "", is_new=not outline.has_steps)]
        self._stopped: Stopping | None = None
        self.phase_label = self.remaining_work = ""
        """Where the job was when it stopped."""

    def call(self, prepared: Prepared[Any]) -> Any:
        tool, execution, order = prepared.tool, self.execution, self.order
        if isinstance(tool, ReadTool):
            return self._outcome(self.read(tool, prepared), tool.result)
        if not isinstance(tool, WriteTool):
            raise NotAllowed(f"{tool.name} is neither a read nor a write.")
        with self._engine():
            self._count_write()
            if order.is_behind:
                call = order.take_call(prepared, None)
                self._end_check([prepared], [call])
                if call.unconfirmed:
                    validation.confirm_imported(execution, self.allowed_tools, [call])
                    call = writes.drive(execution, call)
                    execution.require_running()
            else:
                execution.require_running()
                call = writes.write(execution, self.allowed_tools, prepared, order.position, self._frames[-1].label)
                # Settling it may have escalated the run, or found it cancelled.
                execution.require_running()
                order.position += 1
        return outcomes.of_call(call, tool)

    def read(self, tool: ReadTool[Any, Any], prepared: Prepared[Any]) -> Step:
        """Return the read's step, making the read if it is not recorded."""
        with self._engine():
            return reads.read(
                self.execution,
                self.allowed_tools,
                tool,
                prepared,
                lambda key: self._find(StepKind.READ, tool.name, key),
            )

    def batch(self, items: Sequence[Prepared[Any]], grounds: GivenEvidence) -> list[Applied[Any] | NarrowsError]:
        order = self.order
        with self._engine():
            self._count_write()
            if not order.is_behind:
                self.execution.require_running()
                batch_calls.write(
                    self.execution, self.allowed_tools, items, grounds, order.position, self._frames[-1].label
                )
                order.recorded = order.position + len(items)
            span = (order.position, len(items))
            made = [order.take_call(item, span) for item in items]
            self._end_check(items, made)
            if imported := [call for call in made if call.unconfirmed]:
                validation.confirm_imported(self.execution, self.allowed_tools, imported)
                raise Suspend  # The next execution begins by driving them.
            return [outcomes.of_item(call, item.tool) for call, item in zip(made, items, strict=True)]

    def delegate(self, children: Sequence[PreparedJob[Any]]) -> list[Any]:
        """Return each child's result or error. The run is suspended until all of them have ended."""
        with self._engine():
            self._count_write()
            found, new, imported = [], [], []
            for prepared in children:
                if ended := self.order.take_ended_child(prepared):
                    found.append(child_runs.outcome(ended, prepared))
                    continue
                admitted = child_runs.admit(self.execution, self.allowed_tools, prepared)
                if isinstance(admitted, NarrowsError):
                    found.append(admitted)
                elif not self.order.is_behind:
                    new.append(admitted)
                elif (child := self.order.take_child(admitted)).is_final:
                    found.append(child_runs.outcome(child, prepared))
                else:
                    imported.append(child)
            self.order.end_check(must_wait=bool(imported))
            if imported:
                raise child_runs.confirm(self.execution, self.allowed_tools, imported)
            if new:
                raise child_runs.start(self.execution, self.allowed_tools, new, self.order.position)
            return found

    def think(self, task: Task) -> Any:
        for member in task.toolbox.members.values():
            self.allowed_tools.require_listed(member)
        for item in task.reads:
            if isinstance(item.tool, ReadTool):
                outcomes.shown_of_step(self.read(item.tool, item))
        with self._engine():
            step = self._find(
                StepKind.THINK, task.name, recorded_tasks.digest_of(task, self._frames[-1], self.execution)
            )
            if step.state == StepState.PENDING:
                AgentLoop(self, task, step, self._frames[-1].label_of(task.name)).run()
            else:
                self.order.skip(f"The task {task.name}", *codec.loads(step.payload.text)["writes"])
        return self._outcome(step, task.output)

    @contextmanager
    def inside(self, key: str, label: str, *bounds: Bound) -> Iterator[Frame]:
        """Record the block's steps in the frame with this key, and hold its calls to these bounds as well."""
        with self._engine():
            frame, outer = Frame(self.execution.run.id, key, label), self.allowed_tools
        self._frames.append(frame)
        self.allowed_tools = outer.within(*bounds) if bounds else outer
        try:
            yield frame
        finally:
            self._frames.pop()
            self.allowed_tools = outer

    def coverage(self, report: dict[str, Json]) -> None:
        with self._engine():
            step = self._find(StepKind.COVERAGE, "coverage", frames.step_digest(report))
            if step.state == StepState.PENDING:
                step_runner.note_coverage(self.execution, step, report)

    def spent(self, usd: Decimal, on: str) -> None:
        with self._engine():
            step = self._find(StepKind.COST, "spent", frames.step_digest([str(usd), on]))
            if step.state == StepState.PENDING:
                step_runner.note_cost(self.execution, step, usd, on)

    def applied(self, tool: AnyWrite) -> list[Applied[Any]]:
        with self._engine():
            return outcomes.all_applied(self.execution.run, tool, before=self.order.position)

    def step(self, invocation: Invocation) -> Any:
        with self._engine():
            step = self._find_invoked(StepKind.STEP, invocation)
            if step.state == StepState.PENDING:
                step_runner.perform(self.execution, self.allowed_tools, self.order, self._inputs, step, invocation)
        return self._outcome(step, invocation.result)

    def phase(self, invocation: Invocation) -> Any:
        with self._engine():
            step = self._find_invoked(StepKind.PHASE, invocation)
            if step.state != StepState.PENDING:
                self._skip_phase(step)
        if step.state == StepState.PENDING:
            self._run_phase(step, invocation)
        return self._outcome(step, invocation.result)

    def remaining(self, work: str) -> None:
        if not self._stopped:
            self.remaining_work = work

    def now(self) -> datetime:
        with self._engine():
            step = self._find(StepKind.NOW, "now", "")
            if step.state == StepState.PENDING:
                self._require_time_in_order()
                step_runner.note_time(self.execution, step)
        moment: datetime = self._outcome(step, _MOMENT)
        return moment

    def sleep(self, seconds: float) -> None:
        with self._engine():
            step = self._find(StepKind.SLEEP, "sleep", frames.step_digest(seconds))
            if step.state == StepState.PENDING:
                step_runner.sleep(self.execution, step, seconds)

    def wait(self, signal: Signal[Any], timeout: float | None) -> Any:
        with self._engine():
            step = self._find(StepKind.SIGNAL, signal.name, "")
            if step.state == StepState.PENDING:
                try:
                    step_runner.wait(self.execution, step, signal, timeout)
                except Suspend:
                    # The usual cause is a phase that is entered anew, whose signal was read long ago.
                    self.order.require_caught_up(f"The job waited for the signal {signal.name}")
                    raise
        return None if codec.loads(step.payload.text)["timed_out"] else self._outcome(step, signal.adapter)

    def end(self, how: str) -> None:
        """Check that the job's function has ended where its record does.

        Raises any stop that it swallowed on the way.
        """
        with self._engine():
            self.order.require_caught_up(f"The job {how}")
            self._require_times_counted(self._frames[-1])

    @contextmanager
    def _engine(self) -> Iterator[None]:
        """Guard the engine's own work, so that its faults never reach the job as errors that the job could catch."""
        if threading.get_ident() != self._thread:
            raise NotAllowed("Tools and steps must be called on the job's own thread.")
        if self._stopped:
            raise self._stopped
        try:
            self.order.end_check()
            yield
        except Stopping as stop:
            self._stopped = stop
            self.phase_label = self.phase_label or self._frames[-1].label
            raise
        except Exception as error:
            self._stopped = Interrupted()
            raise self._stopped from error
        finally:
            connection_sharing.give_back()

    def _outcome(self, step: Step, declared: TypeAdapter[Any]) -> Any:
        try:
            return outcomes.of_step(step, declared)
        except results.NoLongerFits as misfit:
            with self._engine():
                self.order.diverge(f"The recorded result of {step.name} no longer fits its type: {misfit}")

    def _find(self, kind: StepKind, name: str, digest: str) -> Step:
        """Return the recorded step for this use, or a new pending one if the run may go on and can afford it."""
        writes_before = self.order.position if kind in (StepKind.READ, StepKind.NOW) else 0
        try:
            step = self._frames[-1].find(kind, name, digest, writes_before, CallSite.here(self._project))
        except frames.AmbiguousStep:
            what = f"wait for the signal {name}" if kind is StepKind.SIGNAL else f"{name}()"
            self.order.diverge(
                f"A {what} that this run has recorded was removed or rewritten. Another is in its place."
            )
        if step.state == StepState.PENDING:
            self.execution.require_running()
        if step.pk is None and kind in COSTS:
            self.execution.require_budget(COSTS[kind])
        return step

    def _end_check(self, asked: Sequence[Prepared[Any]], recorded: Sequence[Call]) -> None:
        """Stop a replay that only checks the job, if these calls are its last recorded ones or must still wait."""
        if self.order.only_checks:
            for prepared, call in zip(asked, recorded, strict=True):
                if call.state == CallState.WAITING and not self.allowed_tools.lists(prepared.tool):
                    self.order.diverge(f"The job no longer lists the tool {call.tool}.")
            self.order.end_check(must_wait=any(call.state in UNSETTLED for call in recorded))

    def _count_write(self) -> None:
        self._frames[-1].count_one()
        self._require_times_counted(self._frames[-1])

    def _require_times_counted(self, frame: Frame) -> None:
        """Escalate if a time from format 1 is left over. Those are found by count, so others may have moved up."""
        if frame.has_format_1_time_left(self.order.position) and not self.execution.run.corrections:
            self.order.diverge("The job uses now() less often than this run did, so one may have got another's time.")

    def _require_time_in_order(self) -> None:
        """Escalate if a deploy has added a `now()` at a point that the run has passed.

        It would be later than the recorded times that follow it, and its true time is lost.
        """
        frame, position = self._frames[-1], self.order.position
        if self.execution.run.corrections:
            return  # A model's new answer may take the job another way, and leave recorded times behind.
        is_before_a_time = any(step.writes_before >= position for step in frame.unused(StepKind.NOW))
        is_miscounted = frame.has_format_1_times(position) and (
            self.order.is_behind or frame.unused(StepKind.SLEEP, StepKind.SIGNAL)
        )
        if is_before_a_time or is_miscounted:
            self.order.diverge("The job has a new now() at a point that this run has passed. Its time is not known.")

    def _find_invoked(self, kind: StepKind, invocation: Invocation) -> Step:
        frame, name, digest = self._frames[-1], invocation.name, codec.digest(invocation.key)
        if known_secrets.mask_text(invocation.key) != invocation.key:
            # A store of format 1 has the step under its arguments as they are masked.
            masked = codec.digest(replay_keys.text(invocation.given, masked=True))
            begun = frames.step_digest([frame.key, name, frames.short(masked), 0])
            if frame.has(kind, name, masked) or (
                kind is StepKind.PHASE and worker_queries.steps_in(self.execution.run.id, begun)
            ):
                digest = masked
        step = self._find(kind, name, digest)
        traits = self._inputs.traits(invocation)
        if traits and frame.is_swapped(step, traits):
            self.order.diverge(
                f"The job now uses {name} in another order. Its uses differ only in an argument that JSON cannot hold, "
                "so each would get another's result."
            )
        return step

    def _run_phase(self, step: Step, invocation: Invocation) -> None:
        """Run a phase in a frame of its own, and record its result."""
        first_write = self.order.position
        before = self._inputs.snapshot(invocation)
        with self.inside(frames.key_of(step), self._frames[-1].label_of(step.name)) as frame:
            result = invocation.perform()
        bodies.require_finished(result, f"The phase {step.name}")
        with self._engine():
            self._require_times_counted(frame)
            step_runner.require_unchanged(self.order, invocation, before, self._inputs.snapshot(invocation))
            consumed = Counter(f"{kind} {name}" for kind, name, *_ in frame.seen.elements())
            record: dict[str, Json] = {
                "phase": frame.label,
                "consumed": dict(consumed),
                "writes": [first_write, self.order.position],
                "remaining": self.remaining_work,
            }
            step_runner.finish_phase(self.execution, self.order, self._inputs, step, invocation, result, record)

    def _skip_phase(self, step: Step) -> None:
        """Move past a finished phase and its writes."""
        record = codec.loads(step.payload.text)
        self.remaining_work = record["remaining"]
        self.order.skip(f"The phase {step.name}", *record["writes"])
