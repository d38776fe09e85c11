"""Holds a replay to its run's recorded writes and children, in their order and with their arguments."""

from typing import Any, NoReturn

from narrows import Failed, Prepared, PreparedJob
from narrows.values import codec
from narrows.values.codec import Json
from narrows_server.approvals.actions import escalations
from narrows_server.approvals.differences import between
from narrows_server.approvals.states import EscalationKind
from narrows_server.engine.child_runs import AdmittedChild
from narrows_server.engine.execution.context import Execution
from narrows_server.engine.execution.interruptions import ReplayDiffers, ReplayMatches, Suspend
from narrows_server.engine.jobs import call_arguments
from narrows_server.runs import worker_queries
from narrows_server.runs.models import Call, Run

_AT_A_TIME = 200


class WriteOrder:
    """A replay's position among the writes and children that its run has recorded."""

    def __init__(self, execution: Execution, calls: int, *, only_checks: bool = False) -> None:
        self._execution, self.only_checks = execution, only_checks
        self.position = 0
        self.recorded = calls + execution.run.children_started
        self._loaded: dict[int, Call | Run] = {}

    @property
    def is_behind(self) -> bool:
        """Whether the run has recorded a write or a child that the job has not reached yet."""
        return self.position < self.recorded

    def take_call(self, prepared: Prepared[Any], batch: tuple[int, int] | None) -> Call:
        """Return the next recorded call and move past it. Escalate if the job now makes another.

        `batch` is the first position and the size of the batch that the job now makes the call in.
        """
        call, name = self._next(), prepared.tool.name
        if not isinstance(call, Call) or call.tool != name:
            self._diverge_to(name)
        if batch != (call.batch and (call.batch.first, call.batch.size)):
            self.diverge(f"Write {call.position + 1} of this run is no longer in the batch that it was recorded in.")
        if call.given_digest != call_arguments.given_digest(prepared):
            try:
                arguments: Json = call_arguments.validate(prepared, self._execution.run.proved_for)
            except Failed:
                arguments = codec.storable(prepared.given)
            self._require_same(name, call.arguments, arguments)
        self.position += 1
        return call

    def take_ended_child(self, prepared: PreparedJob[Any]) -> Run | None:
        """Return the next child and move past it, if it has ended and the job asks for it just as it did at first."""
        child = self._next() if self.is_behind else None
        if not (isinstance(child, Run) and child.is_final and child.job_id == prepared.job.name):
            return None
        if child.given_digest != call_arguments.given_digest(prepared):
            return None
        self.position += 1
        return child

    def take_child(self, admitted: AdmittedChild) -> Run:
        """Return the next recorded child and move past it. Escalate if the job now starts another."""
        child, name = self._next(), admitted.job.name
        if not isinstance(child, Run) or child.job_id != name:
            self._diverge_to(name)
        if child.given_digest != call_arguments.given_digest(admitted.prepared):
            try:
                # Validated afresh, so that a new parameter with a default is no change.
                recorded = codec.dumps(admitted.job.parameters.normalise(codec.loads(child.input), stored=True))
            except Failed:
                recorded = child.input
            self._require_same(name, recorded, admitted.arguments)
        self.position += 1
        return child

    def skip(self, what: str, first: int, after: int) -> None:
        """Move past the writes and children of a finished phase or a model's task."""
        if after > first:
            if first != self.position:
                self.diverge(f"{what} has writes, and now comes at another place in the job.")
            self.position = after

    def require_caught_up(self, what: str) -> None:
        """Escalate if the job is behind its record."""
        if self.is_behind:
            self.diverge(f"{what} before it reached its recorded call of {self._next_name()}.")

    def end_check(self, *, must_wait: bool = False) -> None:
        """Stop a replay that only checks the job, once it has caught up or the job would have to wait."""
        if self.only_checks and (must_wait or not self.is_behind):
            self.require_caught_up("The job waited for a write or a child")
            raise ReplayMatches

    def diverge(self, why: str, recorded: Json = None, now: Json = None) -> NoReturn:
        """Escalate and suspend the run, because the job no longer does what the run has recorded.

        A replay that only checks the job raises ReplayDiffers instead.
        """
        known = [why, "Either the job's code has changed, or it uses time, chance or I/O outside a step."]
        changes = between(recorded, now)
        if self.only_checks:
            raise ReplayDiffers(known, changes)
        with self._execution.changing() as change:
            self._execution.require_running()
            summary = "The job no longer does what this run has recorded."
            escalations.open_escalation(change, EscalationKind.CHANGED_CODE, summary, known, changes=changes)
        raise Suspend

    def _diverge_to(self, name: str) -> NoReturn:
        self.diverge(f"Write {self.position + 1} of this run was {self._next_name()}, and the job now calls {name}.")

    def _require_same(self, name: str, recorded: str, arguments: Json) -> None:
        then = codec.loads(recorded)
        if codec.canonical(arguments) != codec.canonical(then):
            self.diverge(f"The job now calls {name} with other arguments than those recorded.", then, arguments)

    def _next_name(self) -> str:
        following = self._next()
        return following.tool if isinstance(following, Call) else following.job_id

    def _next(self) -> Call | Run:
        if self.position not in self._loaded:
            run, span = self._execution.run, (self.position, self.position + _AT_A_TIME)
            self._loaded = {call.position: call for call in worker_queries.calls_between(run.id, *span)}
            if run.children_started:
                self._loaded |= {child.position or 0: child for child in run.children.filter(position__range=span)}
        return self._loaded[self.position]
