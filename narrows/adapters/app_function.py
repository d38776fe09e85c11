"""A gated function of an app, whose calls run in the agent's own process."""

import asyncio

from narrows.adapters.core import ModelCall, OfferedTool, Options, ToolReply
from narrows.apps import performing
from narrows.apps.gated import Gated
from narrows.apps.performing import Script
from narrows.client import Client, Conflict, Invalid, Problem, TooLarge, ToolInfo, operations
from narrows.errors import InvalidArguments

_KINDS = {
    "write": "It changes something, and waits for approval.",
    "destructive": "It cannot be undone, and waits for approval.",
}


class AppFunction(OfferedTool):
    def __init__(self, gated: Gated, options: Options) -> None:
        tool = gated.tool
        description, schema = f"{tool.description} {_KINDS[tool.kind]}".strip(), tool.parameters.schema()
        info = ToolInfo(name=tool.name, kind=tool.kind, description=description, input_schema=schema)
        super().__init__(gated.connection.app, info, options)
        self._gated = gated.using(wait=self._wait, on_behalf_of=options.get("on_behalf_of"))
        try:
            self._local = gated.local_values(options.get("local", {}))
        except InvalidArguments as error:
            raise TypeError(f"{error} It is a local parameter, so give its value in local=.") from None

    def _connected(self) -> Client:
        address = self._gated.connection.address
        return Client(address.url, address.token)

    def _make(self, call: ModelCall) -> ToolReply:
        if self._gated.tool.is_async:
            reply: ToolReply = performing.result_of(self._make_async(call))
            return reply
        return performing.blocking(self._gated.connection, self._script(call))

    async def _make_async(self, call: ModelCall) -> ToolReply:
        """Run an `async def` on the agent's event loop, to which its local values may belong."""
        if self._gated.tool.is_async:
            return await performing.awaiting(self._gated.connection, self._script(call))
        return await asyncio.to_thread(self._make, call)

    def _script(self, call: ModelCall) -> Script[ToolReply]:
        gated = self._gated.using(key=call.key, reason=call.reason or None)
        try:
            status = yield from gated.script_for_data(call.arguments, self._local)
        except InvalidArguments as error:
            return (yield from self._after_refusal(call, error.reason))
        except (Invalid, TooLarge, Conflict) as refusal:
            return (yield from self._after_refusal(call, refusal.detail))
        except Problem as problem:
            return self._in_doubt(problem.detail)
        return self._reply(status)

    def _after_refusal(self, call: ModelCall, why: str) -> Script[ToolReply]:
        """Say that nothing was done only if no call has the key. An earlier version of the function may have run it."""
        assert call.key
        try:
            earlier = yield from operations.find_call(call.key)
        except Problem as problem:
            return self._in_doubt(problem.detail)
        if earlier is None:
            return ToolReply(f"Nothing was done. {why}", is_error=True)
        return self._reply(earlier) if earlier.is_final else self._in_doubt(why, earlier.id)
