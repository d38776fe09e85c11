"""The runtime that a job's own code sees: recorded results where there are some, and new work after them."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from typing import Any, NoReturn

from pydantic import TypeAdapter

from approvals.actions import escalations
from approvals.differences import between
from approvals.states import EscalationKind
from engine import batching, gateway, outcomes, stepping
from engine.catalog import AnyJob, AnyWrite
from engine.stages import admitting
from engine.stops import Interrupted, Overrun, Stopping, Suspend
from engine.turn import Turn
from narrows import Applied, Failed, NarrowsError, NotAllowed, Prepared, ReadTool, Signal, WriteTool, codec, limits
from narrows.calls import Grounds
from narrows.codec import Json
from narrows.steps import Invocation
from runs.models import Call, Step
from runs.states import StepKind, StepState

_MOMENT = TypeAdapter(datetime)
_CALLS_AT_A_TIME = 200


class _Frame:
    """The job's top level, or one unfinished phase. Only its own steps are loaded."""

    def __init__(self, turn: Turn, key: str, label: str) -> None:
        self.key, self.label = key, label
        self.seen: Counter[tuple[str, str, str, int]] = Counter()
        self.count = 0
        steps = Step.objects.filter(run=turn.run.id, phase=key).select_related("payload")
        self.recorded = {(s.kind, s.name, s.digest, s.writes_before, s.occurrence): s for s in steps}

    def count_one(self) -> None:
        self.count += 1
        try:
            limits.enforce("steps_per_phase", self.count, "The number of steps in one phase")
        except limits.LimitExceeded as error:
            raise Overrun(f"{error} Split the work with @phase.") from None


class Replay:
    def __init__(self, turn: Turn, job: AnyJob) -> None:
        self._turn, self._job = turn, job
        self._thread = threading.get_ident()
        self._frames = [_Frame(turn, "", "")]
        self._recorded_writes = Call.objects.filter(run=turn.run.id).count()
        self._position = 0
        self._calls: dict[int, Call] = {}
        self._stopped: Stopping | None = None
        self.phase_label = self.remaining_work = ""
        """Where the job was when it stopped."""

    def call(self, prepared: Prepared[Any]) -> Any:
        tool = prepared.tool
        if isinstance(tool, ReadTool):
            with self._engine():
                step = gateway.read(
                    self._turn,
                    self._job,
                    tool,
                    prepared,
                    lambda key: self._find(StepKind.READ, tool.name, key),
                )
            return outcomes.of_step(step, tool.result)
        if not isinstance(tool, WriteTool):
            raise NotAllowed(f"{tool.name} is neither a read nor a write.")
        with self._engine():
            self._frames[-1].count_one()
            if self._position < self._recorded_writes:
                call = self._recorded_call(prepared, None)
            else:
                self._turn.require_running()
                call = gateway.write(self._turn, self._job, prepared, self._position, self._frames[-1].label)
                # Settling it may have escalated the run, or found it cancelled.
                self._turn.require_running()
            self._position += 1
        return outcomes.of_call(call, tool)

    def batch(self, items: Sequence[Prepared[Any]], grounds: Grounds) -> list[Applied[Any] | NarrowsError]:
        with self._engine():
            self._frames[-1].count_one()
            if self._position >= self._recorded_writes:
                self._turn.require_running()
                batching.write(self._turn, self._job, items, grounds, self._position, self._frames[-1].label)
                self._recorded_writes = self._position + len(items)
            span, found = (self._position, len(items)), []
            for item in items:
                found.append(outcomes.of_item(self._recorded_call(item, span), item.tool))
                self._position += 1
            return found

    def coverage(self, report: dict[str, Json]) -> None:
        with self._engine():
            step = self._find(StepKind.COVERAGE, "coverage", admitting.step_digest(report))
            if step.state == StepState.PENDING:
                stepping.note_coverage(self._turn, step, report)

    def spent(self, usd: Decimal, on: str) -> None:
        with self._engine():
            step = self._find(StepKind.COST, "spent", admitting.step_digest([str(usd), on]))
            if step.state == StepState.PENDING:
                stepping.note_cost(self._turn, step, usd, on)

    def applied(self, tool: AnyWrite) -> list[Applied[Any]]:
        with self._engine():
            return outcomes.all_applied(self._turn.run.id, tool, before=self._position)

    def step(self, invocation: Invocation) -> Any:
        with self._engine():
            step = self._find(StepKind.STEP, invocation.name, admitting.step_digest(invocation.arguments))
            if step.state == StepState.PENDING:
                stepping.perform(self._turn, self._job, step, invocation)
        return outcomes.of_step(step, invocation.result)

    def phase(self, invocation: Invocation) -> Any:
        with self._engine():
            step = self._find(StepKind.PHASE, invocation.name, admitting.step_digest(invocation.arguments))
            if step.state != StepState.PENDING:
                self._skip(step)
        if step.state == StepState.PENDING:
            self._enter(step, invocation)
        return outcomes.of_step(step, invocation.result)

    def remaining(self, work: str) -> None:
        if not self._stopped:
            self.remaining_work = work

    def now(self) -> datetime:
        with self._engine():
            step = self._find(StepKind.NOW, "now", "")
            if step.state == StepState.PENDING:
                stepping.note_time(self._turn, step)
        moment: datetime = outcomes.of_step(step, _MOMENT)
        return moment

    def sleep(self, seconds: float) -> None:
        with self._engine():
            step = self._find(StepKind.SLEEP, "sleep", admitting.step_digest(seconds))
            if step.state == StepState.PENDING:
                stepping.sleep(self._turn, step, seconds)

    def wait(self, signal: Signal[Any], timeout: float | None) -> Any:
        with self._engine():
            step = self._find(StepKind.SIGNAL, signal.name, "")
            if step.state == StepState.PENDING:
                stepping.wait(self._turn, step, signal, timeout)
        return None if codec.loads(step.payload.text)["timed_out"] else outcomes.of_step(step, signal.adapter)

    def end(self, how: str) -> None:
        """Called when the job's function has ended. Raises whatever stop it swallowed on the way."""
        with self._engine():
            if self._position < self._recorded_writes:
                tool = self._next_call().tool
                self._diverge(f"The job {how} before it reached its recorded call of {tool}.")

    @contextmanager
    def _engine(self) -> Iterator[None]:
        """Around the engine's own work. Its faults must not reach the job as errors that the job could catch."""
        if threading.get_ident() != self._thread:
            raise NotAllowed("Tools and steps must be called on the job's own thread.")
        if self._stopped:
            raise self._stopped
        try:
            yield
        except Stopping as stop:
            self._stopped, self.phase_label = stop, self._frames[-1].label
            raise
        except Exception as error:
            self._stopped = Interrupted()
            raise self._stopped from error

    def _find(self, kind: StepKind, name: str, digest: str) -> Step:
        """The recorded step, or a new pending one that is not stored yet."""
        frame = self._frames[-1]
        frame.count_one()
        writes_before = self._position if kind is StepKind.READ else 0
        occurrence = frame.seen[kind, name, digest, writes_before]
        frame.seen[kind, name, digest, writes_before] += 1
        step = frame.recorded.pop((kind, name, digest, writes_before, occurrence), None) or Step(
            run_id=self._turn.run.id,
            phase=frame.key,
            kind=kind,
            name=name,
            digest=digest,
            writes_before=writes_before,
            occurrence=occurrence,
            state=StepState.PENDING,
        )
        if step.state == StepState.PENDING:
            self._turn.require_running()
        return step

    def _enter(self, step: Step, invocation: Invocation) -> None:
        with self._engine():
            key = admitting.step_digest([step.phase, step.name, step.digest, step.occurrence])
            frame = _Frame(self._turn, key, " \u203a ".join(filter(None, [self._frames[-1].label, step.name])))
        first_write = self._position
        self._frames.append(frame)
        try:
            result = invocation.perform()
        finally:
            self._frames.pop()
        with self._engine():
            consumed = Counter(f"{kind} {name}" for kind, name, *_ in frame.seen.elements())
            record: dict[str, Json] = {
                "phase": frame.label,
                "consumed": dict(consumed),
                "writes": [first_write, self._position],
                "remaining": self.remaining_work,
            }
            stepping.finish_phase(self._turn, step, invocation, result, record)

    def _skip(self, step: Step) -> None:
        record = codec.loads(step.payload.text)
        (first, after), self.remaining_work = record["writes"], record["remaining"]
        if after > first:
            if first != self._position:
                self._diverge(f"The phase {step.name} has writes, and now comes at another place in the job.")
            self._position = after

    def _recorded_call(self, prepared: Prepared[Any], batch: tuple[int, int] | None) -> Call:
        """`batch` is the first position and the size of the batch that the job now makes it in."""
        call, name = self._next_call(), prepared.tool.name
        if call.tool != name:
            self._diverge(f"Write {call.position + 1} of this run was {call.tool}, and the job now calls {name}.")
        if batch != (call.batch and (call.batch.first, call.batch.size)):
            self._diverge(f"Write {call.position + 1} of this run is no longer in the batch that it was recorded in.")
        if call.given_digest != admitting.given_digest(prepared):
            try:
                arguments: Json = admitting.validate(prepared)
            except Failed:
                arguments = codec.storable(prepared.given)
            if codec.canonical(arguments) != codec.canonical(recorded := codec.loads(call.arguments)):
                why = f"The job now calls {name} with other arguments than those recorded."
                self._diverge(why, recorded, arguments)
        return call

    def _next_call(self) -> Call:
        if self._position not in self._calls:
            ahead = Call.objects.filter(run=self._turn.run.id, position__gte=self._position)
            page = ahead.select_related("applied_attempt", "batch").defer("grounds", "batch__grounds")
            page = page.order_by("position")[:_CALLS_AT_A_TIME]
            self._calls = {call.position: call for call in page}
        return self._calls[self._position]

    def _diverge(self, why: str, recorded: Json = None, now: Json = None) -> NoReturn:
        with self._turn.changing() as change:
            self._turn.require_running()
            known = [why, "Either the job's code has changed, or it uses time, chance or I/O outside a step."]
            summary = "The job no longer does what this run has recorded."
            changes = between(recorded, now)
            escalations.open_escalation(change, EscalationKind.CHANGED_CODE, summary, known, changes=changes)
        raise Suspend
