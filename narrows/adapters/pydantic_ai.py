"""The adapter for Pydantic AI. A write pauses as a deferred tool."""

from typing import Any, Unpack

from pydantic_ai import ApprovalRequired, RunContext, Tool, ToolDefinition
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelResponse, ToolReturnPart

from narrows.adapters.core import OfferedTool, Options
from narrows.adapters.sources import Source, offered_tools


def tools(client: Source, toolset: str | None = None, **options: Unpack[Options]) -> list[Tool[Any]]:
    """Return a toolset's tools or an app's functions, for an agent's `tools=`.

    The agent needs `DeferredToolRequests` among its output types. Resume it with
    `requests.build_results(approve_all=True)`.
    """
    return [_tool(offered) for offered in offered_tools(client, toolset, options)]


def _tool(offered: OfferedTool) -> Tool[Any]:
    async def use(context: RunContext[Any], /, **arguments: Any) -> str:
        response = next(each for each in reversed(context.messages) if isinstance(each, ModelResponse))
        reply = await offered.use_async(arguments, response.timestamp.timestamp(), context.tool_call_id)
        if reply.pause:
            raise ApprovalRequired(dict(reply.pause))
        if reply.is_error:
            raise ToolFailed(reply.text)
        return reply.text

    async def cancel_denied(context: RunContext[Any], definition: ToolDefinition) -> ToolDefinition:
        """Cancel each call that was just denied, and put its true outcome in the message that the model will get.

        Pydantic AI does not call a denied tool, but it prepares every tool before the next request to the model.
        """
        returned: dict[str, ToolReturnPart] = {}
        for message in reversed(context.messages):
            if isinstance(message, ModelResponse):
                for call in message.tool_calls:
                    part = returned.get(call.tool_call_id)
                    if part and part.outcome == "denied" and call.tool_name == offered.name:
                        await _cancel(offered, message, call.args_as_dict(), part)
                break
            returned |= {part.tool_call_id: part for part in message.parts if isinstance(part, ToolReturnPart)}
        return definition

    tool: Tool[Any] = Tool.from_schema(use, offered.name, offered.description, offered.schema, takes_ctx=True)
    if offered.is_write:
        tool.prepare = cancel_denied
    return tool


async def _cancel(
    offered: OfferedTool, response: ModelResponse, arguments: dict[str, Any], denial: ToolReturnPart
) -> None:
    reply = await offered.use_async(arguments, response.timestamp.timestamp(), denial.tool_call_id, rejected=True)
    if reply.failure:
        raise reply.failure
    if not reply.is_error:
        denial.content, denial.outcome = reply.text, "success"
    elif reply.text not in str(denial.content):
        denial.content = f"{reply.text}\n{denial.content}"
