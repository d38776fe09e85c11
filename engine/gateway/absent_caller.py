"""Wait for the caller of an app's write, and decide what follows if it does not come."""

from datetime import datetime, timedelta

from narrows import Expired
from narrows.text import durations
from narrows_server.approvals.actions import requests
from narrows_server.approvals.queries.compiled_reads import latest_request
from narrows_server.approvals.states import RequestState
from narrows_server.database import clock
from narrows_server.engine.execution.context import Execution
from narrows_server.engine.execution.interruptions import Suspend
from narrows_server.engine.gateway import unsent_calls
from narrows_server.engine.gateway.stages import read_back, recovery
from narrows_server.engine.jobs.app_tools import CALLER
from narrows_server.runs.actions import calls
from narrows_server.runs.actions.leases import Stop
from narrows_server.runs.models import Call
from narrows_server.runs.states import IN_FLIGHT, CallState, ReadBack, Wait

KEPT_FOR = timedelta(days=7)
"""How long a write that has not run waits for its caller to come back."""


def wait_or_give_up(execution: Execution, call: Call) -> None:
    """Suspend the run until its caller comes. Once that has taken too long, do without the caller."""
    now, run = clock.now(), execution.run
    since = (run.needs_since if run.needs == CALLER else None) or now
    if call.state == CallState.WAITING:
        _wait_to_run(execution, call, since + KEPT_FOR, now)
    elif call.state in IN_FLIGHT and recovery.unknown_escalation(call):
        raise Suspend
    elif now < since + execution.context.lease:
        reason = f"Waiting for the caller of {call.tool} to look at its target."
        raise Suspend(Stop(Wait.CALLER, reason, since + execution.context.lease, needs=CALLER))
    else:
        _give_up(execution, call)


def _wait_to_run(execution: Execution, call: Call, until: datetime, now: datetime) -> None:
    request = None if call._state.adding else latest_request(call)
    if request and request.state == RequestState.GRANTED:
        reason = f"Approved, and waiting for its caller to run {call.tool}."
        raise Suspend(Stop(Wait.CALLER, reason, request.grant.start_by, needs=CALLER))
    if now < until or execution.caller:
        # Nobody is asked again about a write that may no longer be wanted.
        reason = f"Waiting for its caller. {call.tool} is put to people when the caller asks for it again."
        raise Suspend(Stop(Wait.CALLER, reason, max(until, now + execution.context.lease), needs=CALLER))
    why = f"Its caller did not come back within {durations.spell(KEPT_FOR.total_seconds())}."
    with unsent_calls.deciding_on(execution, call) as change:
        requests.cancel_live(change, call, why)
        calls.end(change, call, Expired(why))


def _give_up(execution: Execution, call: Call) -> None:
    with execution.changing_unless_woken() as change:
        if call.state in IN_FLIGHT:
            why = (
                "Only its caller can look it up or send it again, and the caller has not come back. "
                "That happens by itself when the app makes the same call with the same key."
            )
            recovery.escalate(change, execution, call, why, awaits_caller=True)
        elif call.read_back == ReadBack.PENDING:
            read_back.fail(change, call, "Only its caller can read it back, and the caller has not come back.")
        else:
            calls.release_ruled_out(change, call, "Its caller did not come back for a last lookup.")
