"""Carries out a script, blocking or with asyncio.

A script is a generator that does no I/O. It yields requests, pauses and calls of the application's code, and is given
the result of each, or has its exception thrown in. So one script serves both kinds of function.
"""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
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

_WIND_UP_SECONDS = 5
"""How long a cancellation is held back while Narrows is told of it."""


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
    return _go_on(connection.client(), script, script.send, None)


async def awaiting(connection: Connection, script: Script[T]) -> T:
    """Carry the script out on this task. A hook that is not async runs on a thread, so that it blocks nothing."""
    resume: Callable[[Any], Action] = script.send
    outcome: Any = None
    async with connection.async_client() as http:
        while True:
            try:
                action = resume(outcome)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            try:
                resume, outcome = script.send, await _ado(http, action)
            except GeneratorExit:
                raise
            except asyncio.CancelledError as cancelled:
                await _wind_up(connection, script, cancelled)
                raise
            except BaseException as error:
                resume, outcome = script.throw, error


def result_of(returned: Any) -> Any:
    """Return what a function returned, after running it to its end if it is awaitable. This blocks."""
    if not inspect.isawaitable(returned):
        return returned
    if not _is_on_a_loop():
        return asyncio.run(_awaited(returned))
    # A thread can run only one event loop, and this one's is blocked by our caller.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, _awaited(returned)).result()


def _go_on(http: "httpx.Client", script: Script[T], resume: Callable[[Any], Action], outcome: Any) -> T:
    while True:
        try:
            action = resume(outcome)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        try:
            resume, outcome = script.send, _do(http, action)
        except BaseException as error:
            resume, outcome = script.throw, error


async def _wind_up(connection: Connection, script: Script[Any], cancelled: asyncio.CancelledError) -> None:
    """Let a cancelled script report its attempt or withdraw its call, on a thread.

    The task cannot do that itself: inside a cancel scope of AnyIO, as under FastAPI, each later await is cancelled too.
    """

    def finish() -> None:
        with suppress(asyncio.CancelledError):
            _go_on(connection.client(), script, script.throw, asyncio.CancelledError(*cancelled.args))

    finishing = asyncio.get_running_loop().run_in_executor(None, finish)
    await asyncio.wait([finishing], timeout=_WIND_UP_SECONDS)


def _is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _do(http: "httpx.Client", action: Action) -> Any:
    if isinstance(action, ApiRequest):
        return transport.send(http, action)
    if isinstance(action, Pause):
        return time.sleep(action.seconds)
    with _current(action.call):
        return result_of(action.function())


async def _ado(http: "httpx.AsyncClient", action: Action) -> Any:
    if isinstance(action, ApiRequest):
        return await transport.asend(http, action)
    if isinstance(action, Pause):
        return await asyncio.sleep(action.seconds)
    with _current(action.call):
        returned = action.function() if action.is_async else await asyncio.to_thread(action.function)
        return await returned if inspect.isawaitable(returned) else returned


async def _awaited(awaitable: Awaitable[T]) -> T:
    return await awaitable


@contextmanager
def _current(call: CurrentCall) -> Iterator[None]:
    token = context.CALL.set(call)
    try:
        yield
    finally:
        context.CALL.reset(token)
