"""What every adapter shares: making a call under a key that a resume finds again, and then answering or pausing."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, TypedDict
from uuid import UUID

from narrows.client import Client, Conflict, Problem, ToolInfo
from narrows.client.responses import REASON, CallStatus
from narrows.definitions.declaration import portable_name
from narrows.values import codec, round_trip
from narrows.values.codec import Arguments

_REJECTED = "The user rejected it in the agent's framework."
_NO = re.compile(r"\W*(n|no|false|reject(ed)?|deny|denied|declined?|refused?|cancel(l?ed)?)\b", re.IGNORECASE)
_VERDICTS = ("type", "action", "decision", "decisions", "approve", "approved", "confirmed")


class Pause(TypedDict):
    """Why the agent has stopped.

    It can go on once `client.get_call(pause["call"]).wait()` returns, or `app.wait_for_decision(pause["call"])` does.
    """

    tool: str
    call: str | None
    """The call's id, or None if Narrows could not be reached. A resume sends the same call again."""
    url: str | None
    """The page where a person decides."""
    message: str


class Options(TypedDict, total=False):
    """The keyword options that every adapter's `tools` takes."""

    run: UUID | str
    """The run of the toolset in which to make every call. By default, each call has a run of its own."""
    on_behalf_of: str
    """The person for whom the agent acts, who then has no vote. It applies to calls with no `run`."""
    wait: float
    """Seconds to wait for a result that needs no person. 60 by default."""
    on_pause: Callable[[Pause], object]
    """A function that is given each pause."""
    local: Mapping[str, object]
    """For an app's functions: the value of each local parameter, by name. `PerCall` makes one afresh."""


@dataclass(frozen=True)
class ToolReply:
    """What a call came to. The model is given `text`, unless `pause` is set and the adapter can pause."""

    text: str
    is_error: bool = False
    pause: Pause | None = None
    failure: Problem | None = None
    """Why a rejected call could not be cancelled. The agent must not go on as if it had been."""


@dataclass(frozen=True)
class ModelCall:
    """A call as a model made it."""

    arguments: Arguments
    reason: str
    key: str | None
    """The idempotency key of a write, which is the same after a resume."""


class OfferedTool(ABC):
    """One tool, in a form that any framework's adapter can wrap. A subclass says where its calls run."""

    def __init__(self, toolset: str, info: ToolInfo, options: Options) -> None:
        self._toolset, self._tool, self._options = toolset, info.name, options
        self._wait = options.get("wait", 60)
        self.name, self.description, self.is_write = portable_name(info.name), info.description, info.is_write
        self.schema = info.schema_for_model()

    def use(self, arguments: Mapping[str, Any], *place: object, rejected: bool = False) -> ToolReply:
        """Make the call or find it again. If the framework's user has `rejected` it, cancel it and never make it.

        `place` tells this call from all others, and is the same after a resume. Models reuse their own ids.
        """
        call = self._read(arguments, place)
        if isinstance(call, ToolReply):
            return call
        return self._withdraw(call.key) if rejected and call.key else self._make(call)

    async def use_async(self, arguments: Mapping[str, Any], *place: object, rejected: bool = False) -> ToolReply:
        """Do the same as `use`, without blocking the event loop."""
        call = self._read(arguments, place)
        if isinstance(call, ToolReply):
            return call
        if rejected and call.key:
            return await asyncio.to_thread(self._withdraw, call.key)
        return await self._make_async(call)

    @abstractmethod
    def _make(self, call: ModelCall) -> ToolReply:
        """Make the call, or go on with the one that has its key, until it has a result or needs a person."""

    async def _make_async(self, call: ModelCall) -> ToolReply:
        """Run `_make` on a thread, since some frameworks make a new event loop for each call."""
        return await asyncio.to_thread(self._make, call)

    @abstractmethod
    def _connected(self) -> AbstractContextManager[Client]:
        """Return a client with the token under which this tool's calls are made."""

    def _read(self, arguments: Mapping[str, Any], place: tuple[object, ...]) -> ModelCall | ToolReply:
        """Return the call with its key, or the reply to arguments that cannot be sent."""
        try:
            given = round_trip.as_json(arguments)
            if not isinstance(given, dict):
                raise ValueError("they are not an object")
        except ValueError as error:
            return ToolReply(f"Nothing was done. The arguments cannot be sent: {error}.", is_error=True)
        identity = codec.canonical(codec.storable([self._toolset, self._tool, given, place]))
        own = {name: value for name, value in given.items() if name != REASON}
        return ModelCall(own, str(given.get(REASON) or ""), codec.digest(identity) if self.is_write else None)

    def _withdraw(self, key: str) -> ToolReply:
        """Cancel the call that has this key, and say whether that was in time."""
        call = None
        try:
            with self._connected() as client:
                call = client.find_call(key)
                if call is None:
                    return ToolReply(f"Nothing was done. {_REJECTED} Do not ask for it again.", is_error=True)
                try:
                    call.cancel(_REJECTED)
                except Conflict:  # A worker is taking it up.
                    call.wait(self._wait, until="person")
                    call.cancel(_REJECTED)
                status = call.wait(self._wait, until="person")
        except Problem as problem:
            message = f"The user rejected {self.name}, but it is not cancelled and may still run. {problem.detail}"
            return replace(self._unfinished(message, call.id if call else None), failure=problem)
        if status.is_error:
            return ToolReply(status.for_model(), is_error=True)
        message = f"The user rejected {self.name} too late: it had been approved and sent.\n{status.for_model()}"
        return ToolReply(message) if status.is_final else self._unfinished(message, status.id, status.url)

    def _reply(self, status: CallStatus) -> ToolReply:
        if status.is_final:
            return ToolReply(status.for_model(), status.is_error)
        return self._unfinished(status.message, status.id, status.url)

    def _in_doubt(self, why: str, call_id: UUID | None = None) -> ToolReply:
        """Report a call whose fate is not known.

        If it were given an error, the model would ask again under a new key, for a write that may have arrived.
        """
        warning = " It may have been received, so do not repeat it." if self.is_write else ""
        return self._unfinished(f"{self.name} has no result yet.{warning} {why}", call_id)

    def _unfinished(self, message: str, call_id: UUID | None, url: str | None = None) -> ToolReply:
        """Report a call that has no result yet: as a pause for a write, and as an error for a read."""
        if not self.is_write:
            return ToolReply(message, is_error=True)
        pause = Pause(tool=self.name, call=str(call_id) if call_id else None, url=url, message=message)
        if on_pause := self._options.get("on_pause"):
            on_pause(pause)
        return ToolReply(message, pause=pause)


def is_rejection(answer: object) -> bool:
    """Return whether the answer to a pause says no, in a framework that gives answers no fixed shape.

    An answer that is not understood hides nothing: the agent pauses again until the call has its result.
    """
    if isinstance(answer, Mapping):
        return any(is_rejection(answer.get(name)) for name in _VERDICTS)
    if isinstance(answer, list):
        return any(map(is_rejection, answer))
    return answer is False or (isinstance(answer, str) and _NO.match(answer) is not None)
