"""Carries out a script, blocking or with asyncio.

A script is a generator that does no I/O. It yields requests, pauses and calls of the application's code, and is given
the result of each, or has its exception thrown in. So one script serves both kinds of function.
"""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from narrows.apps.connection import Connection
from narrows.client import transport
from narrows.client.operations import ApiRequest
from narrows.definitions import context
from narrows.definitions.calls import CurrentCall

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")


@dataclass(frozen=True)
class Invoke:
    """A call of a body or a hook, during which `current_call()` returns `call`."""

    function: Callable[[], Any]
    call: CurrentCall
    is_async: bool


@dataclass(frozen=True)
class Pause:
    seconds: float


Action: TypeAlias = ApiRequest | Invoke | Pause
Script: TypeAlias = Generator[Action, Any, T]


def blocking(connection: Connection, script: Script[T]) -> T:
    """Carry the script out on this thread, which is where the application's sessions and transactions are."""
    http = connection.client()
    resume, outcome = _starting(script)
    while True:
        try:
            action = resume(outcome)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        try:
            resume, outcome = script.send, _do(http, action)
        except BaseException as error:
            resume, outcome = script.throw, error


async def awaiting(connection: Connection, script: Script[T]) -> T:
    """Carry the script out on this task. A hook that is not async runs on a thread, so that it blocks nothing."""
    async with connection.async_client() as http:
        resume, outcome = _starting(script)
        while True:
            try:
                action = resume(outcome)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            try:
                resume, outcome = script.send, await _ado(http, action)
            except GeneratorExit:
                raise
            except BaseException as error:
                resume, outcome = script.throw, error


def _starting(script: Script[Any]) -> tuple[Callable[[Any], Action], Any]:
    return script.send, None


def _do(http: "httpx.Client", action: Action) -> Any:
    if isinstance(action, ApiRequest):
        return transport.send(http, action)
    if isinstance(action, Pause):
        return time.sleep(action.seconds)
    with _current(action.call):
        returned = action.function()
        return asyncio.run(_result_of(returned)) if inspect.isawaitable(returned) else returned


async def _ado(http: "httpx.AsyncClient", action: Action) -> Any:
    if isinstance(action, ApiRequest):
        return await transport.asend(http, action)
    if isinstance(action, Pause):
        return await asyncio.sleep(action.seconds)
    with _current(action.call):
        returned = action.function() if action.is_async else await asyncio.to_thread(action.function)
        return await returned if inspect.isawaitable(returned) else returned


async def _result_of(awaitable: Awaitable[T]) -> T:
    return await awaitable


@contextmanager
def _current(call: CurrentCall) -> Iterator[None]:
    token = context.CALL.set(call)
    try:
        yield
    finally:
        context.CALL.reset(token)
