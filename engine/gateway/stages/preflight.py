"""Stage 3, preflight: check, just before a claim, that the tool and the facts are still as they were shown."""

from narrows import Failed
from narrows.values import codec
from narrows_server.approvals.actions import requests
from narrows_server.approvals.models import Request
from narrows_server.database import clock
from narrows_server.engine import changed_tools
from narrows_server.engine.attempts import overruns
from narrows_server.engine.execution.context import Execution
from narrows_server.engine.execution.interruptions import Objection, Suspend, Woken
from narrows_server.engine.gateway import hook_retries, unsent_calls
from narrows_server.engine.gateway.checks import drift, rewind, stuck_tool, target_holds, target_lookup
from narrows_server.engine.gateway.stage_results import PreflightResult, Resend
from narrows_server.engine.jobs import call_arguments
from narrows_server.engine.jobs.allowed_tools import AllowedTools
from narrows_server.engine.jobs.app_tools import CallerTool
from narrows_server.engine.jobs.catalog import WRITES, AnyWrite, version_need
from narrows_server.engine.user_code import fault_points
from narrows_server.engine.user_code.hooks import HookFailed, Hooks, ToolRedefined
from narrows_server.runs import worker_queries
from narrows_server.runs.actions.leases import Stop
from narrows_server.runs.models import Call
from narrows_server.runs.states import CallState, Wait


def check_first_send(execution: Execution, call: Call, request: Request) -> PreflightResult:
    """Check a write whose grant is unspent. Raise Objection if the grant no longer stands for what would happen."""
    fault_points.reach(fault_points.Point.AFTER_APPROVAL, call.tool)
    _require_writer(execution, call, request)
    tool = execution.tool_for(call)
    if tool is None:
        unsent_calls.escalate_missing_tool(execution, call)
        raise Woken
    _require_no_earlier_effect(execution, call, request, tool)
    rewind.look_up_if_possibly_sent(execution, call, request, tool)
    return _check(execution, call, request, tool)


def check_resend(execution: Execution, call: Call, resend: Resend) -> PreflightResult:
    """Check a write that is to be sent again. Raise Objection if its grant no longer stands for what would happen."""
    execution.require_running()
    _require_writer(execution, call, resend.request)
    return _check(execution, call, resend.request, resend.tool)


def _require_writer(execution: Execution, call: Call, request: Request) -> None:
    """Go on only if whoever runs the body is here: a worker that may write, or an app's caller."""
    tool = execution.catalog.write(execution.run.job_id, call.tool)
    if isinstance(tool, CallerTool):
        tool.require_claim()
    elif not execution.context.writes:
        reason = "Approved, and waiting for a worker that is allowed to write (--allow-writes)."
        raise Suspend(Stop(Wait.WRITES, reason, request.grant.start_by, needs=WRITES))


def _require_no_earlier_effect(execution: Execution, call: Call, request: Request, tool: AnyWrite) -> None:
    """Wait while an earlier attempt's body runs, and look up a call that was ruled out. Raise Woken if it is found."""
    if not (call.ruled_out or execution.ancestors[0].restored_at):
        return
    hook_retries.wait_until_due(call, request.grant.start_by)
    # Its worker seemed dead when the owner answered, and has come back. Or the store had lost that worker's claim.
    now = clock.now()
    running = overruns.among(call.attempts.all(), execution.context, now).running
    if running:
        reason = f"Approved, and not sent. {overruns.describe(running)}."
        raise Suspend(Stop(Wait.TARGET, reason, min(request.grant.start_by, now + execution.context.lease)))
    try:
        if call.ruled_out and target_lookup.apply_if_found(execution, call, tool):
            raise Woken
    except HookFailed as error:
        raise hook_retries.postpone(execution, call, error) from None


def _check(execution: Execution, call: Call, request: Request, tool: AnyWrite) -> PreflightResult:
    """Check the tool's fingerprint, the granted arguments, the target and the watched facts, in that order."""
    proposal, catalog = request.proposal, execution.catalog
    if proposal.path != execution.run.path:
        raise Objection(f"It was approved for {' > '.join(proposal.path)}, which has since been renamed.")
    if tool.refresh() != proposal.fingerprint:
        reason = f"Waiting for a worker that has {call.tool} as it was approved."
        execution.leave_for_another_worker(version_need(proposal.job, proposal.fingerprint), reason)
        why = changed_tools.what_changed(tool, proposal)
        if call.state != CallState.WAITING:
            raise Objection(why)
        # Not as an objection, which would count toward the call's limit of re-asks.
        with execution.changing_unless_woken() as change:
            requests.make_stale(change, request, why, [])
        raise Woken
    arguments = codec.loads(request.grant.arguments)
    try:
        values = tool.parameters.decode(arguments)
        names = call_arguments.names(tool, arguments)
        AllowedTools.of(execution.run, catalog[proposal.job], catalog).require(tool, proposal.arguments)
    except Failed as error:
        raise Objection(f"The granted arguments are no longer valid. {error.reason}") from None
    if names != (proposal.target, proposal.once):
        raise Objection(f"The call's target is now {names[0]}, and {proposal.target} was shown.")

    target = worker_queries.target_of(call)
    target_holds.require_free(target, call, request)
    target_holds.require_batch_order(call, request)
    hook_retries.wait_until_due(call, request.grant.start_by)
    stuck_tool.require_answering(tool, request)
    hooks = Hooks(tool, call.key, execution.is_cancelled)
    try:
        hooks.require_same_definition(arguments)
        drift.check_pins(hooks, catalog[proposal.job], proposal.basis)
        # With the proposed arguments, as when they were pinned: narrower ones could give other facts.
        drift.check_facts(proposal.facts, hooks.facts(proposal.arguments), proposal.on_change)
    except ToolRedefined as error:
        raise Objection(error.why, "escalate") from None
    except HookFailed as error:
        raise hook_retries.postpone(execution, call, error) from None
    return PreflightResult(tool, request, arguments, values, target.claims, hooks.reads)
