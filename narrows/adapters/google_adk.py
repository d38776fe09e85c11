"""The adapter for Google's ADK. A write pauses as a tool confirmation: resume with the message that `ready` gives."""

from collections.abc import Iterable
from typing import Any, Unpack

from google.adk.sessions import Session
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext
from google.genai.types import Content, FunctionCall, FunctionDeclaration, FunctionResponse, Part

from narrows.adapters.core import OfferedTool, Options, ToolReply
from narrows.adapters.sources import Source, offered_tools

_CONFIRMATION = "adk_request_confirmation"


def tools(client: Source, toolset: str | None = None, **options: Unpack[Options]) -> list[BaseTool]:
    """Return a toolset's tools or an app's functions, for an ADK agent's `tools=`."""
    return [_Tool(offered) for offered in offered_tools(client, toolset, options)]


async def ready(tools: Iterable[object], session: Session) -> Content | None:
    """Return the message that resumes the session, or None unless calls are paused and each has its result.

    ADK cannot pause a call again once it is confirmed, so confirm only through this function.
    """
    ours = {tool.name: tool for tool in tools if isinstance(tool, _Tool)}
    answered = {response.id for event in session.events for response in event.get_function_responses()}
    parts = []
    for asked in (call for event in session.events for call in event.get_function_calls()):
        if asked.name == _CONFIRMATION and asked.id not in answered and asked.args:
            call = FunctionCall(**asked.args["originalFunctionCall"])
            if tool := ours.get(call.name or ""):
                if (await tool.use(call.args or {}, session, call.id)).pause:
                    return None
                response = FunctionResponse(id=asked.id, name=_CONFIRMATION, response={"confirmed": True})
                parts.append(Part(function_response=response))
    return Content(role="user", parts=parts) if parts else None


class _Tool(BaseTool):
    def __init__(self, offered: OfferedTool) -> None:
        super().__init__(name=offered.name, description=offered.description)
        self._offered = offered

    def _get_declaration(self) -> FunctionDeclaration:
        schema = self._offered.schema
        return FunctionDeclaration(name=self.name, description=self.description, parameters_json_schema=schema)

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> dict[str, str]:
        answer = tool_context.tool_confirmation
        rejected = answer is not None and not answer.confirmed
        reply = await self.use(args, tool_context.session, tool_context.function_call_id, rejected=rejected)
        if reply.failure:
            raise reply.failure
        if reply.pause and not rejected:
            tool_context.request_confirmation(hint=reply.text, payload=reply.pause)
            tool_context.actions.skip_summarization = True
            return {"pending": reply.text}
        return {"error" if reply.is_error else "result": reply.text}

    async def use(
        self, arguments: dict[str, Any], session: Session, call_id: str | None, *, rejected: bool = False
    ) -> ToolReply:
        asking = (each for each in reversed(session.events) if call_id in [c.id for c in each.get_function_calls()])
        event_id = next((event.id for event in asking), None)
        return await self._offered.use_async(arguments, session.id, event_id, call_id, rejected=rejected)
