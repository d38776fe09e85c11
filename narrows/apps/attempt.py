"""Runs the body of a write that has been claimed, once, and reports what came of it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from narrows.apps import hook_answers, leasing, local_values, operations
from narrows.apps.connection import Connection
from narrows.apps.declaring import AppTool
from narrows.apps.performing import Invoke, Script
from narrows.apps.protocol import CallerStatus, GrantedAttempt, Outcome
from narrows.definitions import results
from narrows.definitions.calls import CurrentCall
from narrows.errors import NotApplied
from narrows.problems import Problem
from narrows.values import codec
from narrows.values.redaction import Redactor


@dataclass
class Ran:
    """An attempt as this process saw it end."""

    attempt: GrantedAttempt
    status: CallerStatus
    """The call's status after the report, or before it if that was not delivered."""
    outcome: Outcome
    returned: Any = None
    error: BaseException | None = None
    problem: Problem | None = None
    """Why the report was not delivered."""


def run_attempt(
    connection: Connection,
    tool: AppTool,
    local: Mapping[str, object],
    status: CallerStatus,
    caller: str,
    start_by: float,
) -> Script[Ran]:
    """Run the attempt that the status grants. `start_by` is when its lease ends, on the monotonic clock."""
    attempt = status.attempt
    assert attempt
    current = CurrentCall(
        key=status.key or str(status.id),
        deadline=attempt.deadline,
        attempt=attempt.number,
        approvers=attempt.approvers,
        facts=attempt.facts,
    )
    lease = leasing.Lease(connection, status.id, attempt, caller, current)
    lease.hold()
    undelivered = None
    try:
        outcome, returned, error = yield from _run(tool, local, attempt, current, caller, start_by)
        ran, undelivered = Ran(attempt, status, outcome, returned, error), outcome
        try:
            ran.status = yield from operations.report(connection.app, status.id, attempt.number, outcome)
            undelivered = None
        except Problem as problem:
            ran.problem = problem
            leasing.log_undelivered(status.id, tool.name, outcome, problem)
    finally:
        lease.release(undelivered)
    if error and not isinstance(error, Exception):
        raise error  # An interrupt or a cancellation goes on, now that it has been reported.
    return ran


def _run(
    tool: AppTool,
    local: Mapping[str, object],
    attempt: GrantedAttempt,
    current: CurrentCall,
    caller: str,
    start_by: float,
) -> Script[tuple[Outcome, Any, BaseException | None]]:
    """Return the outcome to report, with what the body returned or raised."""
    try:
        # The tool's own validators see a narrowed argument here for the first time.
        values = {**local, **tool.parameters.decode(attempt.arguments)}
        if "credentials" in tool.hooks:
            current.credentials = yield hook_answers.invoke(tool, "credentials", values, current)
    except GeneratorExit:
        raise
    except BaseException as error:
        why = f"{tool.name} was not begun. {codec.describe(error)}"
        raised = NotApplied(why) if isinstance(error, Exception) else error
        return Outcome(caller=caller, state="not_applied", detail=why), None, raised
    if time.monotonic() >= start_by:
        return Outcome(caller=caller, state="not_sent", detail="Its caller was held up after the claim."), None, None
    redactor = Redactor(current.credentials, attempt.arguments)
    try:
        returned = yield Invoke(local_values.bound(tool.body, values, tool.is_async), current, tool.is_async)
    except GeneratorExit:
        raise
    except NotApplied as error:
        return Outcome(caller=caller, state="not_applied", detail=codec.message_of(error, redactor.text)), None, error
    except BaseException as error:
        return Outcome(caller=caller, state="unknown", detail=codec.describe(error, redactor.text)), None, error
    receipt = results.of(tool.result, returned).redacted(redactor).bounded()
    return Outcome(caller=caller, state="applied", receipt=receipt.shown, notes=dict(receipt.notes)), returned, None
