"""Carries out the steps that are not tool calls: plain steps, phases, time and signals."""

from datetime import timedelta
from decimal import Decimal
from typing import Any

from narrows import Failed, Signal, limits
from narrows.arguments.parameters import explain
from narrows.definitions import results, runtime
from narrows.definitions.steps import Invocation
from narrows.secret_masking import known_secrets
from narrows.text import durations
from narrows.values import codec, round_trip
from narrows.values.codec import Json
from narrows_server.engine.execution import connection_sharing
from narrows_server.engine.execution.context import Execution
from narrows_server.engine.execution.interruptions import Suspend
from narrows_server.engine.jobs import signal_senders
from narrows_server.engine.jobs.allowed_tools import AllowedTools
from narrows_server.engine.maintenance import secret_removal
from narrows_server.engine.replay.step_inputs import StepInputs
from narrows_server.engine.replay.write_order import WriteOrder
from narrows_server.engine.user_code import bodies, stored_errors, tracebacks
from narrows_server.engine.user_code.live_runtime import LiveRuntime
from narrows_server.runs import budgets
from narrows_server.runs.actions import steps
from narrows_server.runs.actions.leases import Stop
from narrows_server.runs.budgets import Measure
from narrows_server.runs.models import Step
from narrows_server.runs.states import StepState, Wait

# A step is found by the digest of its arguments. The arguments themselves are kept only for people to read.
_SHOWN_ARGUMENT_BYTES = 4_096


def perform(
    execution: Execution,
    allowed_tools: AllowedTools,
    order: WriteOrder,
    inputs: StepInputs,
    step: Step,
    invocation: Invocation,
) -> None:
    """Run a `@step` function, and record its result or its failure."""
    live = LiveRuntime(f"the step {step.name}", execution.is_cancelled, allowed_tools=allowed_tools)
    before = inputs.snapshot(invocation)
    connection_sharing.give_back()
    try:
        with runtime.bound(live):
            result = bodies.settle(invocation.perform())
    except (Exception, SystemExit) as error:
        outcome = _failure(step, error) | tracebacks.report(f"The step {step.name}", error)
    else:
        outcome = _result(step, invocation, result)
    require_unchanged(order, invocation, before, inputs.snapshot(invocation))
    _store(execution, inputs, step, invocation, outcome, {"reads": live.reads})


def require_unchanged(order: WriteOrder, invocation: Invocation, before: dict[str, str], after: dict[str, str]) -> None:
    """Escalate if a step or a phase changed the job's variables.

    A replay skips the function, so the job would go on from other values than it did at first.
    """
    for what in {**before, **after}:
        if before.get(what) != after.get(what):
            order.diverge(f"{invocation.name} changed {what}, which a replay would miss. It must return the new value.")


def finish_phase(
    execution: Execution,
    order: WriteOrder,
    inputs: StepInputs,
    step: Step,
    invocation: Invocation,
    result: object,
    record: dict[str, Json],
) -> None:
    """Record a phase's result, or escalate if it cannot be stored exactly."""
    outcome = _result(step, invocation, result)
    if outcome.get("error") == round_trip.Lossy.__name__:
        # The phase may have made writes, so the run must be able to go on once its code is mended.
        order.diverge(outcome["reason"])
    _store(execution, inputs, step, invocation, outcome, record)


def note_time(execution: Execution, step: Step) -> None:
    with execution.changing() as change:
        steps.record(change, step, StepState.DONE, result=change.now.isoformat())


def note_coverage(execution: Execution, step: Step, report: dict[str, Json]) -> None:
    with execution.changing() as change:
        steps.record(change, step, StepState.DONE, result=report)


def note_cost(execution: Execution, step: Step, usd: Decimal, on: str) -> None:
    with execution.changing() as change:
        steps.record(change, step, StepState.DONE, result=str(usd), on=on)
        change.charge({Measure.USD: budgets.stored(Measure.USD, usd)})


def sleep(execution: Execution, step: Step, seconds: float) -> None:
    """Finish the step if its time has come, and otherwise suspend the run until then."""
    with execution.changing() as change:
        until = step.due_at or change.now + timedelta(seconds=seconds)
        if until <= change.now:
            steps.record(change, step, StepState.DONE, result=None)
            return
        if step.due_at is None:
            steps.record(change, step, StepState.PENDING, due_at=until, seconds=seconds)
    raise Suspend(Stop(Wait.TIME, f"Sleeping for {durations.spell(seconds)}.", until))


def wait(execution: Execution, step: Step, signal: Signal[Any], timeout: float | None) -> None:
    """Finish the step with the first acceptable signal, or with its timeout. Otherwise suspend the run."""
    with execution.changing() as change:
        new = step.pk is None
        until = change.now + timedelta(seconds=timeout) if new and timeout is not None else step.due_at
        unread = change.run.signals.filter(name=signal.name, read_at=None).select_related("payload")
        # A signal sent after the timeout is too late, however late a worker comes to look.
        for sent in (unread.filter(sent_at__lte=until) if until else unread).order_by("id"):
            objection = signal_senders.objection_to(sent, change.run, signal)
            if objection:
                steps.mark_read(change, sent, rejected=objection)
                continue
            value = codec.loads(sent.payload.text)["value"]
            if known_secrets.holds_secret(value):
                secret_removal.remove_secrets(change)  # It rejects the signal too.
                continue
            try:
                result = results.of(signal.adapter, round_trip.receive(signal.adapter, value))
                if result.lossy:
                    raise ValueError(result.lossy)
            except Exception as error:
                steps.mark_read(change, sent, rejected=explain(error))
                continue
            steps.mark_read(change, sent)
            steps.record(change, step, StepState.DONE, **result.facts(), timed_out=False)
            return
        if until and until <= change.now:
            steps.record(change, step, StepState.DONE, result=None, timed_out=True)
            return
        # The server reads these, since it cannot see a Signal that is declared inside the job.
        senders: list[Json] = [*signal.senders]
        if new or codec.loads(step.payload.text).get("senders", []) != senders:
            steps.record(change, step, StepState.PENDING, due_at=until, senders=senders)
    raise Suspend(Stop(Wait.SIGNAL, f"Waiting for the signal {signal.name}.", until))


def _result(step: Step, invocation: Invocation, returned: object) -> dict[str, Any]:
    result = results.of(invocation.result, returned)
    try:
        limits.enforce("result_bytes", codec.size(result.shown), f"The result of {step.name}")
    except limits.LimitExceeded as error:
        return _failure(step, error)
    if result.lossy:
        why = f"The result of {step.name} cannot be recorded: {result.lossy}"
        return stored_errors.facts(Failed(why, error=round_trip.Lossy.__name__))
    return result.facts()


def _failure(step: Step, error: BaseException) -> dict[str, Any]:
    return stored_errors.facts(
        Failed(f"{step.name} failed: {codec.describe(error)}", error=stored_errors.name_of(error))
    )


def _store(
    execution: Execution,
    inputs: StepInputs,
    step: Step,
    invocation: Invocation,
    outcome: dict[str, Any],
    facts: dict[str, Any],
) -> None:
    if traits := inputs.traits(invocation):
        facts = {**facts, "traits": traits}
    arguments = codec.excerpt(codec.storable(invocation.given), _SHOWN_ARGUMENT_BYTES)
    state = StepState.DONE if "result" in outcome else StepState.FAILED
    execution.commit(lambda change: steps.record(change, step, state, arguments=arguments, **outcome, **facts))
