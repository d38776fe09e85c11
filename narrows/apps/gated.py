"""A gated function, as the application calls it."""

import copy
import inspect
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, Generic, ParamSpec, Self, TypeVar

from narrows.apps import conversation, operations, performing
from narrows.apps.connection import Connection
from narrows.apps.conversation import CallOptions
from narrows.apps.declaring import AppTool
from narrows.apps.performing import Script
from narrows.apps.protocol import CallerStatus
from narrows.definitions import context
from narrows.definitions.calls import Applied
from narrows.definitions.tools import GivenEvidence
from narrows.errors import NotAllowed
from narrows.pinning.values import Pinned
from narrows.text import durations
from narrows.text.durations import Duration
from narrows.values.codec import Json

P = ParamSpec("P")
R = TypeVar("R")

_AS_IT_WAS: Any = object()


def checked_wait(wait: Duration | None) -> float | None:
    return None if wait is None else durations.seconds(wait, "wait=", least=0)


class Gated(Pinned):
    """What the two kinds of gated function share: their hooks, which are those of `tool.write`, and `using`."""

    def __init__(self, connection: Connection, tool: AppTool, options: CallOptions) -> None:
        self.connection, self.tool, self._options = connection, tool, options
        self._bound: tuple[object, ...] = ()
        self.watch, self.preview, self.lookup = tool.watch, tool.preview, tool.lookup
        self.read_back, self.credentials = tool.read_back, tool.credentials
        # Not `functools.wraps`, whose `__wrapped__` would let a framework call the body with no grant.
        self.__name__, self.__doc__ = tool.name, tool.__doc__
        self.__module__, self.__qualname__ = tool.defined_as

    def __repr__(self) -> str:
        return f"<{self.tool.kind} tool {self.tool.name} of the app {self.connection.app}>"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Bind a method to its object."""
        if instance is None:
            return self
        bound = copy.copy(self)
        bound._bound = (instance,)
        return bound

    def pinned_as(self) -> object:
        return self.tool.pinned_as()

    def using(
        self,
        *,
        key: str | None = None,
        wait: Duration | None = _AS_IT_WAS,
        reason: str | None = None,
        evidence: Iterable[object] | Mapping[str, object] | None = None,
        on_behalf_of: str | None = None,
    ) -> Self:
        """Return this function with options for one call.

        `key` names the write: however often and from whichever process it is called with that key, it runs once.
        After `wait` seconds with no decision, the call raises `Pending`. Approvers are shown `reason` and `evidence`.

        Example:
            refund.using(key=f"ticket-{ticket.id}", wait=0)(db, "p1", 500)
        """
        given = {"key": key, "reason": reason, "on_behalf_of": on_behalf_of}
        changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        if wait is not _AS_IT_WAS:
            changes["wait"] = checked_wait(wait)
        if evidence is not None:
            changes["evidence"] = GivenEvidence.of("", evidence).evidence
        with_options = copy.copy(self)
        with_options._options = replace(self._options, **changes)
        return with_options

    def local_values(self, given: Mapping[str, object]) -> dict[str, Any]:
        """Return a value for each local parameter: a method's object, the given value, or else its default."""
        own_object = dict(zip(inspect.signature(self.tool.body).parameters, self._bound, strict=False))
        return self.tool.local_values({**given, **own_object})

    def script_for_data(self, sent: Mapping[str, Json], local: Mapping[str, object]) -> Script[CallerStatus]:
        """Return the script of a model's call, whose arguments are JSON. It ends as soon as a person is needed."""
        self.connection.prepare()
        self.tool.parameters.require_not_sent(sent)
        given = yield from self._with_person(sent)
        options = replace(self._options, waits_for_people=False)
        write = self._write(self.tool.parameters.receive(given), given, self.local_values(local), options)
        return (yield from write.script_for_status())

    def _script_for(self, positional: tuple[object, ...], keywords: dict[str, object]) -> Script[Applied[Any]]:
        self.connection.prepare()
        shown, local = self.tool.split((*self._bound, *positional), keywords)
        given = yield from self._with_person(shown)
        return (yield from self._write(self.tool.parameters.normalise(given), given, local, self._options).script())

    def _with_person(self, given: Mapping[str, Any]) -> Script[Mapping[str, Any]]:
        """Return the arguments with those that come from the token."""
        if not self.tool.parameters.from_token:
            return given
        app = yield from operations.info(self.connection.app)
        return self.tool.parameters.filled(given, app.person)

    def _write(
        self, arguments: dict[str, Json], given: Collection[str], local: dict[str, Any], options: CallOptions
    ) -> conversation.Write:
        if context.is_in_run():
            raise NotAllowed(f"{self.tool.name} is an app's, and a replay would run it again. A job needs @tool.write.")
        return conversation.Write(self.connection, self.tool, arguments, given, local, options)


class AppWrite(Gated, Generic[P, R]):
    """A function that `@app.write` has gated."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Applied[R]:
        """Ask for the write, wait for its grant, and run it here with the granted arguments."""
        return performing.blocking(self.connection, self._script_for(args, kwargs))


class AsyncAppWrite(Gated, Generic[P, R]):
    """An `async def` function that `@app.write` has gated."""

    async def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Applied[R]:
        """Ask for the write, wait for its grant, and run it here with the granted arguments."""
        return await performing.awaiting(self.connection, self._script_for(args, kwargs))
