"""Ask a write's target whether it has the write's key."""

from narrows.values import codec
from narrows_server.approvals.actions import escalations
from narrows_server.engine.attempts import reconciliation, settlement
from narrows_server.engine.execution.context import Execution
from narrows_server.engine.jobs.catalog import AnyWrite
from narrows_server.engine.user_code.hooks import Hooks
from narrows_server.runs.models import Call
from narrows_server.runs.states import IN_DOUBT, UNSETTLED, AttemptState


def apply_if_found(execution: Execution, call: Call, tool: AnyWrite) -> bool:
    """Look the write up, and mark the call applied if the target has it. Return whether it has, or raise HookFailed."""
    doubted = call.attempts.filter(state__in=[*IN_DOUBT, AttemptState.RULED_OUT]).order_by("number").last()
    if doubted is None or "lookup" not in tool.hooks:
        return False
    hooks = Hooks(tool, call.key, execution.is_cancelled)
    had_ended = call.state not in UNSETTLED
    receipt = hooks.lookup(codec.loads(doubted.arguments))
    with execution.changing_unless_woken() as change:
        change.record("call.looked_up", call.id, tool=call.tool, found=receipt is not None, reads=hooks.reads)
        if receipt is not None:
            settlement.apply(change, call, doubted, receipt.shown, "lookup", receipt.notes_text())
            if had_ended:
                known = ["An owner had said that it did not happen, and its lookup has now found it."]
                settlement.escalate_late(change, call, known)
            else:
                reconciliation.note_found(change, call, tool, doubted)
            if execution.caller:
                escalations.wake_or_resume(change)  # A caller looks a write up even while its owner is being asked.
    return receipt is not None
