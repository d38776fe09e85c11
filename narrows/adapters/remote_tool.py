"""A tool of a toolset, whose calls run on Narrows' workers."""

from contextlib import AbstractContextManager, nullcontext

from narrows.adapters.core import ModelCall, OfferedTool, Options, ToolReply
from narrows.client import Call, Client, Conflict, Invalid, Problem, TooLarge, ToolInfo


class RemoteTool(OfferedTool):
    def __init__(self, client: Client, toolset: str, info: ToolInfo, options: Options) -> None:
        super().__init__(toolset, info, options)
        self._client = client

    def _connected(self) -> AbstractContextManager[Client]:
        return nullcontext(self._client)

    def _make(self, call: ModelCall) -> ToolReply:
        made = None
        try:
            # Looked for first: a new process may resume with another run, and must still find what the old one asked.
            made = self._client.find_call(call.key) if call.key else None
            if not made:
                try:
                    made = self._send(call)
                except (Invalid, TooLarge, Conflict) as refusal:
                    if refusal.code == "idempotency_key_reused":
                        raise
                    return ToolReply(f"Nothing was done. {refusal.detail}", is_error=True)
            status = made.wait(self._wait, until="person")
        except Problem as problem:
            return self._in_doubt(problem.detail, made.id if made else None)
        return self._reply(status)

    def _send(self, call: ModelCall) -> Call:
        run, person = self._options.get("run"), self._options.get("on_behalf_of")
        return self._client.call(
            self._toolset, self._tool, call.arguments, key=call.key, run=run, reason=call.reason, on_behalf_of=person
        )
