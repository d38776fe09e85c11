"""Starts a job's child runs and waits for them. Children may write, so they take places in its order of writes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from narrows import Failed, NarrowsError, NotAllowed, PreparedJob, errors, limits
from narrows.definitions import results
from narrows.values import round_trip
from narrows.values.codec import Arguments
from narrows_server.engine.conversations import conversation
from narrows_server.engine.conversations.entries import Entry
from narrows_server.engine.execution.context import Execution
from narrows_server.engine.execution.interruptions import Suspend, Woken
from narrows_server.engine.jobs import call_arguments
from narrows_server.engine.jobs.allowed_tools import AllowedTools
from narrows_server.engine.jobs.catalog import AnyJob
from narrows_server.engine.user_code import stored_errors
from narrows_server.engine.wakeups import wake_worker
from narrows_server.runs import budgets, queries
from narrows_server.runs.actions import children, importing
from narrows_server.runs.actions.leases import Stop
from narrows_server.runs.budgets import Measure
from narrows_server.runs.models import Run
from narrows_server.runs.states import Wait


@dataclass(frozen=True)
class ContinuedChild(PreparedJob[Any]):
    """A child to start, with the conversation that it had on another install if it was imported during one."""

    entries: Sequence[Entry] = ()


@dataclass(frozen=True)
class AdmittedChild:
    """A child that may be started, with its validated arguments."""

    prepared: PreparedJob[Any]
    arguments: Arguments

    @property
    def job(self) -> AnyJob:
        return self.prepared.job


def admit(
    execution: Execution, allowed_tools: AllowedTools, prepared: PreparedJob[Any]
) -> AdmittedChild | NarrowsError:
    """Check a child's arguments, its depth and that the job may start it. Return the error if a check fails."""
    try:
        arguments = call_arguments.validate(prepared)
        allowed_tools.require(prepared.job, arguments)
        limits.enforce("delegation_depth", execution.run.depth + 1, f"The depth of {prepared.job.name}")
    except Failed as failure:
        return stored_errors.public_class(failure)(failure.reason)
    except limits.LimitExceeded as excess:
        return NotAllowed(str(excess))
    return AdmittedChild(prepared, arguments)


def start(
    execution: Execution, allowed_tools: AllowedTools, admitted: Sequence[AdmittedChild], position: int
) -> Suspend:
    """Start the children in one commit, and return the Suspend that waits for them."""
    while True:
        with suppress(Woken), execution.changing_unless_woken() as change:
            execution.require_running()
            execution.require_budget(
                {**budgets.times(budgets.CALL, len(admitted)), Measure.DEPTH: execution.run.depth + 1}
            )
            execution.record_job_fingerprint(change)
            for place, child in enumerate(admitted, position):
                job, given = child.job, call_arguments.given_digest(child.prepared)
                started = children.start(
                    change,
                    job.name,
                    child.arguments,
                    job.budget,
                    position=place,
                    bounds=allowed_tools.text(),
                    given=given,
                    first_name=execution.context.former_names.first(job.name),
                )
                if isinstance(child.prepared, ContinuedChild) and child.prepared.entries:
                    conversation.seed(started, child.prepared.entries)
                wake_worker(started.run.id)
            return _waiting()


def confirm(execution: Execution, allowed_tools: AllowedTools, imported: Sequence[Run]) -> Suspend:
    """Let imported children go on, now that the job has asked for them here.

    They get the job's bounds, whatever the file said.
    """
    with execution.changing() as change:
        execution.require_running()
        execution.record_job_fingerprint(change)
        for child in imported:
            if child.unconfirmed:
                importing.confirm_child(change.of(child.id), allowed_tools.text())
                wake_worker(child.id)
    return _waiting()


def wait_for_children(execution: Execution) -> None:
    """Suspend the run if any of its children has not settled."""
    if queries.has_unsettled_children(execution.run):
        raise _waiting()


def outcome(child: Run, prepared: PreparedJob[Any]) -> Any:
    """Return the child's result, or the error that stands for it. A model is given the result as it is shown."""
    job = prepared.job
    if child.error:
        return getattr(errors, child.error)(f"{job.name} ended {child.state}. {child.reason}")
    facts = results.stored_facts(child.result, child.result_notes)
    if prepared.as_data:
        return facts["result"]
    if "lossy" in facts:
        why = f"{job.name} ended {child.state}, and its result cannot be recorded: {facts['lossy']}"
        return Failed(why, error=round_trip.Lossy.__name__)
    return results.value_or_shown(job.result, facts)


def _waiting() -> Suspend:
    return Suspend(Stop(Wait.CHILDREN, "Waiting for its children."))
