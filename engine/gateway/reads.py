"""Take a read through the gateway: validate it, run its body, and record the result in one commit."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from narrows import Failed, Prepared, ReadTool
from narrows.definitions import relaying
from narrows.limits import LimitExceeded
from narrows.values import codec
from narrows.values.codec import Arguments, Json
from narrows_server.database import clock
from narrows_server.engine.attempts import retry_policy
from narrows_server.engine.execution.context import Execution
from narrows_server.engine.execution.interruptions import Suspend
from narrows_server.engine.gateway import progress
from narrows_server.engine.gateway.checks import stand_ins
from narrows_server.engine.gateway.stages import validation
from narrows_server.engine.jobs import call_arguments
from narrows_server.engine.jobs.allowed_tools import AllowedTools
from narrows_server.engine.monitoring import spans
from narrows_server.engine.user_code import bodies, stored_errors, tracebacks
from narrows_server.engine.user_code.live_runtime import LiveRuntime
from narrows_server.runs.actions import steps
from narrows_server.runs.actions.leases import Stop
from narrows_server.runs.changes import Change
from narrows_server.runs.models import Step
from narrows_server.runs.states import StepState, Wait


def read(
    execution: Execution,
    allowed_tools: AllowedTools,
    tool: ReadTool[Any, Any],
    prepared: Prepared[Any],
    find: Callable[[str], Step],
) -> Step:
    """Return a read's step, done or failed. Suspend the run if the read must be tried again later.

    `find` gives the step for a digest of the arguments. On a replay that step is already settled, and nothing runs.
    """
    step = find(call_arguments.given_digest(prepared))
    if step.state == StepState.PENDING:
        arguments = None
        try:
            arguments = call_arguments.validate(prepared, allowed_tools.person)
            allowed_tools.require(tool, arguments)
            stand_ins.require_none(execution.run, tool.name, arguments)
            _run(execution, tool, arguments, step)
        except Failed as failure:
            given = validation.invalid_arguments(prepared) if arguments is None else arguments
            _refuse(execution, step, given, failure)
    return step


def _run(execution: Execution, tool: ReadTool[Any, Any], arguments: Arguments, step: Step) -> None:
    """Run the body once. Leave the step done or failed, or suspend the run until its next try."""
    if step.due_at and clock.now() < step.due_at:
        raise _wait_for_retry(step, step.due_at)
    on_progress = progress.recorder(execution.run, step.frame)
    live = LiveRuntime(f"the tool {tool.name}", execution.is_cancelled, on_progress=on_progress)
    step.tries += 1
    with spans.timed("read", tool.name, attempt=step.tries) as work:
        outcome = bodies.run_read(tool, tool.parameters.decode(arguments), live.setting, step.tries)
        if outcome.error is None:
            work.ends("answered")
    facts: dict[str, Any] = {"arguments": arguments}
    if live.reads:
        facts["reads"] = live.reads
    facts |= tracebacks.report(f"The read {tool.name}", outcome.error) | relaying.facts_of(outcome.error)
    attempts, pause = tool.attempts, retry_policy.backoff(step.tries)
    if isinstance(outcome.error, relaying.TryLater):
        attempts, pause = outcome.error.MOST_TRIES, max(pause, timedelta(seconds=outcome.error.seconds))

    if outcome.result:
        facts |= outcome.result.facts()

    def store(change: Change) -> None:
        if outcome.error is None:
            steps.record(change, step, StepState.DONE, **facts)
        elif step.tries < attempts and not change.run.is_final and not isinstance(outcome.error, LimitExceeded):
            due_at = change.now + pause
            if outcome.was_held_back:
                # As long as a timeout would have taken, so that the tool has the same time to recover.
                due_at += timedelta(seconds=tool.timeout)
            steps.record(change, step, StepState.PENDING, due_at=due_at, reason=outcome.why, **facts)
        else:
            failure = Failed(f"{tool.name} failed: {outcome.why}", error=stored_errors.name_of(outcome.error))
            steps.record(change, step, StepState.FAILED, **stored_errors.facts(failure), **facts)

    execution.commit(store)
    if step.due_at:
        raise _wait_for_retry(step, step.due_at)


def _refuse(execution: Execution, step: Step, given: Json, failure: Failed) -> None:
    with execution.changing() as change:
        facts: dict[str, Any] = {"arguments": given, **stored_errors.facts(failure)}
        steps.record(change, step, StepState.FAILED, **facts)


def _wait_for_retry(step: Step, until: datetime) -> Suspend:
    why = codec.loads(step.payload.text)["reason"]
    return Suspend(Stop(Wait.RETRY, f"{step.name} failed, and will be tried again. {why}", until))
