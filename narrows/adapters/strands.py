"""The adapter for Strands. A write pauses as an interrupt."""

from itertools import count
from typing import Any, Unpack

from strands.tools.tools import PythonAgentTool
from strands.types.tools import AgentTool, ToolContext, ToolResult, ToolSpec, ToolUse

from narrows.adapters.core import OfferedTool, Options, is_rejection
from narrows.adapters.sources import Source, offered_tools


def tools(client: Source, toolset: str | None = None, **options: Unpack[Options]) -> list[AgentTool]:
    """Return a toolset's tools or an app's functions, for an agent that has a session manager.

    Respond to an interrupt with True to go on, or with False to cancel its call.
    """
    return [_tool(offered) for offered in offered_tools(client, toolset, options)]


def _tool(offered: OfferedTool) -> AgentTool:
    async def use(tool_use: ToolUse, /, **state: Any) -> ToolResult:
        agent, call_id = state["agent"], tool_use["toolUseId"]
        asked_in = next((m.get("tracking_id") for m in reversed(agent.messages) if m["role"] == "assistant"), None)
        # `interrupt` would give the responses only after the call had been sent or waited for.
        ours = (each for each in agent._interrupt_state.interrupts.values() if each.name.startswith("narrows-"))
        responses = [each.response for each in ours if f":{call_id}:" in each.id]
        reply = await offered.use_async(tool_use["input"], asked_in, call_id, rejected=is_rejection(responses))
        # An interrupt that has had its response returns, so each further pause needs a new name.
        if reply.pause:
            for number in count():
                ToolContext(tool_use, agent, state).interrupt(f"narrows-{number}", reply.pause)
        return {
            "toolUseId": call_id,
            "status": "error" if reply.is_error else "success",
            "content": [{"text": reply.text}],
        }

    description = offered.description or offered.name
    spec: ToolSpec = {"name": offered.name, "description": description, "inputSchema": {"json": offered.schema}}
    return PythonAgentTool(offered.name, spec, use)
