"""The adapter for LangChain's `create_agent` and LangGraph's `ToolNode`. A write pauses with `interrupt`."""

from collections.abc import Mapping
from typing import Any, Unpack

from langchain_core.messages import AIMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.prebuilt import ToolRuntime
from langgraph.types import interrupt

from narrows.adapters.core import OfferedTool, Options, ToolReply, is_rejection
from narrows.adapters.sources import Source, offered_tools

_RUNTIME = "narrows_runtime"


def tools(client: Source, toolset: str | None = None, **options: Unpack[Options]) -> list[BaseTool]:
    """Return a toolset's tools or an app's functions, for an agent or a graph that has a checkpointer.

    Resume a paused agent with `Command(resume=True)`, or cancel its call with `Command(resume=False)`.

    Example:
        agent = create_agent(model, tools(Client(), "limits"), checkpointer=saver)
        agent = create_agent(model, tools(app, local={"db": PerCall(Session.begin)}), checkpointer=saver)
    """
    return [_tool(offered) for offered in offered_tools(client, toolset, options)]


class _Tool(StructuredTool):
    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # The arguments stay in one dict: as keywords, one named `config` would be replaced by LangChain's own.
        arguments = dict(tool_input)
        return (arguments.pop(_RUNTIME, None), arguments, tool_call_id), {}


def _tool(offered: OfferedTool) -> BaseTool:
    def place(runtime: ToolRuntime | None, call_id: str | None) -> tuple[object, ...]:
        if call_id is None and offered.is_write:
            raise ValueError(f"Invoke {offered.name} with the model's whole tool call: a resume finds it by its id.")
        configurable = _configurable()
        # The node's own task is the second choice, since `update_state` during a pause makes a new one.
        return configurable.get("thread_id"), _asked_in(runtime, call_id) or configurable.get("checkpoint_ns"), call_id

    def use(narrows_runtime: ToolRuntime, arguments: dict[str, Any], call_id: str | None) -> str:
        return _answer(offered.use(arguments, *place(narrows_runtime, call_id), rejected=_is_rejected()))

    async def use_async(narrows_runtime: ToolRuntime, arguments: dict[str, Any], call_id: str | None) -> str:
        return _answer(await offered.use_async(arguments, *place(narrows_runtime, call_id), rejected=_is_rejected()))

    return _Tool(
        name=offered.name,
        description=offered.description,
        args_schema=offered.schema,
        func=use,
        coroutine=use_async,
        handle_tool_error=True,
    )


def _answer(reply: ToolReply) -> str:
    # The node runs again from its start, and `interrupt` returns once for each resume so far.
    while reply.pause:
        interrupt(reply.pause)
    if reply.is_error:
        raise ToolException(reply.text)
    return reply.text


def _configurable() -> Mapping[str, Any]:
    return ensure_config().get("configurable", {})


def _is_rejected() -> bool:
    """Return whether this task has been resumed with a no.

    `interrupt` would say so only after the call had been sent or waited for, and it deals a task's answers out by
    order, so one call could take another's. A no therefore holds for every open write of the task.
    """
    scratchpad = _configurable().get("__pregel_scratchpad")
    # The newest answer first: another thread's `interrupt` may be moving it to the list.
    return scratchpad is not None and is_rejection([scratchpad.get_null_resume(False), *scratchpad.resume])


def _asked_in(runtime: ToolRuntime | None, call_id: str | None) -> str | None:
    """Return the id of the message that made the call, under whichever key the graph keeps its messages."""
    state: Any = runtime.state if runtime else {}
    if isinstance(state, list):
        fields = [state]
    else:
        fields = list((state if isinstance(state, Mapping) else vars(state)).values())
    messages = (each for field in fields if isinstance(field, list) for each in reversed(field))
    asking = (
        each for each in messages if isinstance(each, AIMessage) and call_id in [c["id"] for c in each.tool_calls]
    )
    return next((message.id for message in asking), None)
