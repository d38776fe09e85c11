"""Take a write through the gateway's stages, from its arguments to its receipt.

Each stage commits what it has done, so any worker can take a call up where another left it. A stage that cannot hand
the call on raises `Suspend` if the run must wait, or `Woken` if the call must be read again. It raises `Objection` if
the grant must not be used, and `CallerNeeded` if only the caller of an app can go on.
"""

from contextlib import suppress
from typing import Any

from narrows import Prepared
from narrows_server.engine.execution.context import Execution
from narrows_server.engine.execution.interruptions import Objection, Woken
from narrows_server.engine.gateway import absent_caller, evidence_collection
from narrows_server.engine.gateway.stages import (
    claiming,
    preflight,
    read_back,
    recovery,
    request_approval,
    sending,
    validation,
)
from narrows_server.engine.jobs.allowed_tools import AllowedTools
from narrows_server.engine.jobs.app_tools import CallerNeeded
from narrows_server.engine.user_code import fault_points
from narrows_server.runs import worker_queries
from narrows_server.runs.models import Call, OutsideCall
from narrows_server.runs.states import IN_FLIGHT, CallState, ReadBack


def write(
    execution: Execution,
    allowed_tools: AllowedTools,
    prepared: Prepared[Any],
    position: int,
    phase: str,
    external_call: OutsideCall | None = None,
) -> Call:
    """Validate a new write, and drive it. Return the call once it is settled, and suspend the run until then."""
    collector = evidence_collection.EvidenceCollector(execution.run.id, allowed_tools)
    call, failure = validation.validate(execution, collector, prepared, position, phase)  # 1. Validate
    if external_call:
        call.id, call.given_digest = external_call.id, external_call.given_digest
    if failure:
        validation.refuse(execution, call, failure)  # This finishes the call, so `drive` only returns it.
    return drive(execution, call)


def _advance(execution: Execution, call: Call) -> None:
    """Run the stages that a validated, unfinished call needs next. This is the only way to a write's body."""
    if call.state == CallState.WAITING:
        request = request_approval.require_grant(execution, call)  # 2. Request approval
        try:
            checked = preflight.check_first_send(execution, call, request)  # 3. Preflight
            claim = claiming.claim(execution, call, checked)  # 4. Claim
            sending.send(execution, call, claim)  # 5. Send
        except Objection as objection:
            request_approval.void_grant(execution, call, request, objection)
    elif call.read_back == ReadBack.PENDING and call.state not in IN_FLIGHT:
        read_back.read_back(execution, call)  # 6. Read back
    else:
        resend = recovery.recover(execution, call)  # 7. Recover, which may repeat 3 to 5 under the same grant
        if resend is None:
            return
        try:
            checked = preflight.check_resend(execution, call, resend)
            claim = claiming.claim(execution, call, checked, not_after=resend.not_after)
            sending.send(execution, call, claim)
        except Objection as objection:
            recovery.cancel_resend(execution, call, objection)


def drive(execution: Execution, call: Call) -> Call:
    """Take a write as far as it can go, from the call alone. Return it settled, or suspend the run."""
    while not _is_finished(call):
        with suppress(Woken):
            try:
                _advance(execution, call)
            except CallerNeeded:
                absent_caller.wait_or_give_up(execution, call)
        if not call._state.adding:  # A new call has no row until its request, or its refusal, is committed.
            call = worker_queries.call(call.pk)[0]
    if call.state == CallState.APPLIED:
        fault_points.reach(fault_points.Point.AFTER_READ_BACK, call.tool)
    return call


def _is_finished(call: Call) -> bool:
    """Return whether the call has its outcome, and awaits neither a read-back nor a last lookup."""
    has_outcome = call.state != CallState.WAITING and call.state not in IN_FLIGHT
    return has_outcome and call.read_back != ReadBack.PENDING and not call.ruled_out
