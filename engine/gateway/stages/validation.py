"""Stage 1, validate: turn what a job passed to a write into a call, and check that the run may make it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from narrows import Failed, NarrowsError, NotAllowed, Prepared, limits
from narrows.values import codec
from narrows_server.engine.execution.context import Execution
from narrows_server.engine.execution.interruptions import Woken
from narrows_server.engine.gateway import evidence_collection, unsent_calls
from narrows_server.engine.gateway.checks import stand_ins
from narrows_server.engine.jobs import call_arguments
from narrows_server.engine.jobs.allowed_tools import AllowedTools
from narrows_server.engine.user_code import stored_errors
from narrows_server.runs.actions import calls, importing
from narrows_server.runs.models import Call
from narrows_server.runs.states import CallState


def validate(
    execution: Execution,
    collector: evidence_collection.EvidenceCollector,
    prepared: Prepared[Any],
    position: int,
    phase: str,
    *,
    in_batch: bool = False,
) -> tuple[Call, NarrowsError | None]:
    """Return a write as a call that is not stored yet, with the error if it cannot be proposed."""
    tool, allowed_tools = prepared.tool, collector.allowed_tools
    call = Call(run_id=collector.run_id, position=position, phase=phase, tool=tool.name, kind=tool.kind)
    call.given_digest = call_arguments.given_digest(prepared)
    first_name = execution.context.former_names.first(tool.name, job=execution.run.job_id)
    call.id = call_arguments.key_of(call, execution.ancestors[0].seed, first_name)
    try:
        arguments = call_arguments.validate(prepared, allowed_tools.person)
        call.arguments = codec.dumps(arguments)
        allowed_tools.require(tool, arguments)
        stand_ins.require_none(execution.run, tool.name, arguments)
        call.set_names(*call_arguments.names(allowed_tools.job.writes[tool.name], arguments))
        call.grounds = collector.resolve(prepared.grounds, recent_by_default=not in_batch).text()
    except Failed as failure:
        call.arguments = call.arguments or codec.dumps(invalid_arguments(prepared))
        return call, stored_errors.public_class(failure)(failure.reason)
    return call, None


def refuse(execution: Execution, call: Call, failure: NarrowsError) -> None:
    """Store a call that did not pass validation, as ended with that error."""
    while call.state == CallState.WAITING:
        execution.require_running()
        with suppress(Woken):
            unsent_calls.refuse(execution, call, failure)


def confirm_imported(execution: Execution, allowed_tools: AllowedTools, imported: Sequence[Call]) -> None:
    """Record that the job has now made these imported calls here. End any that it may not make here, like new ones."""
    with execution.changing() as change:
        execution.require_running()
        execution.record_job_fingerprint(change)
        importing.confirm_calls(change, imported)
        for call in imported:
            try:
                tool = allowed_tools.job.writes.get(call.tool)
                if tool is None:
                    raise NotAllowed(f"The job {allowed_tools.job.name} does not list {call.tool}.")
                allowed_tools.require(tool, codec.loads(call.arguments))
            except NotAllowed as error:
                calls.end(change, call, error)


def invalid_arguments(prepared: Prepared[Any]) -> codec.Json:
    """Return as much as can be stored of arguments that did not pass validation."""
    return codec.excerpt(codec.storable(prepared.given), limits.limits().argument_bytes)
