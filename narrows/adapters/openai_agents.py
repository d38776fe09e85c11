"""The adapter for the OpenAI Agents SDK. A write pauses with `needs_approval`: resume with `await ready(state)`."""

from dataclasses import dataclass
from typing import Any, TypeVar, Unpack

from agents import FunctionTool, RunContextWrapper, RunState, Tool, ToolApprovalItem
from agents.tool_context import ToolContext

from narrows.adapters.core import OfferedTool, Options, ToolReply
from narrows.adapters.sources import Source, offered_tools
from narrows.values import codec

State = TypeVar("State", bound=RunState[Any, Any])


def tools(client: Source, toolset: str | None = None, *, conversation: str, **options: Unpack[Options]) -> list[Tool]:
    """Return a toolset's tools or an app's functions, for an agent's `tools=`.

    `conversation` is your own id for the conversation, and must be the same after a resume. The SDK has no such id, and
    providers reuse the ids of calls.
    """
    return [_tool(_Gate(offered, conversation)) for offered in offered_tools(client, toolset, options)]


async def ready(state: State) -> State:
    """Cancel each of Narrows' calls that was rejected in `state`, and let each other one go on if it has a result.

    The SDK tells a tool nothing of a rejection, and cannot pause a call again once it is approved.
    """
    for item in state.get_interruptions():
        gates = {tool.name: tool.needs_approval for tool in item.agent.tools if isinstance(tool, FunctionTool)}
        gate = gates.get(item.name or "")
        if not isinstance(gate, _Gate):
            continue
        rejected, words = _rejection(state, item)
        reply = await gate.use(item.arguments, item.call_id, rejected=rejected)
        if reply.failure:
            raise reply.failure
        if rejected:
            said = words if reply.text in words else f"{reply.text}\n{words}".strip()
            state.reject(item, rejection_message=said)
        elif not reply.pause:
            state.approve(item)
    return state


def _rejection(state: RunState[Any, Any], item: ToolApprovalItem) -> tuple[bool, str]:
    """Return whether the item was rejected, and with what message. A state has no public way to ask."""
    while nested := state._find_nested_approval_state(item):
        state, item = nested
    context, name, call_id = state._context, item.name or "", item.call_id or ""
    if context is None or context.get_approval_status(name, call_id, existing_pending=item) is not False:
        return False, ""
    return True, context.get_rejection_message(name, call_id, existing_pending=item) or ""


@dataclass(frozen=True)
class _Gate:
    """A tool's `needs_approval` function, which makes the call and asks for a pause if it has no result yet."""

    offered: OfferedTool
    conversation: str

    async def __call__(self, context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        return (await self.offered.use_async(arguments, self.conversation, call_id)).pause is not None

    async def use(self, sent: str | None, call_id: str | None, *, rejected: bool = False) -> ToolReply:
        try:
            arguments = codec.loads((sent or "").strip() or "{}")
        except ValueError as error:
            return ToolReply(f"Nothing was done. The arguments are not JSON: {error}.", is_error=True)
        return await self.offered.use_async(arguments, self.conversation, call_id, rejected=rejected)


def _tool(gate: _Gate) -> Tool:
    async def invoke(context: ToolContext[Any], sent: str) -> str:
        return (await gate.use(sent, context.tool_call_id)).text

    return FunctionTool(
        name=gate.offered.name,
        description=gate.offered.description,
        params_json_schema=gate.offered.schema,
        on_invoke_tool=invoke,
        strict_json_schema=False,
        needs_approval=gate if gate.offered.is_write else False,
    )
