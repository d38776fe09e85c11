"""Runs every tool's body and hook, each on a thread of its own and under a time limit.

A thread cannot be killed, so one that overruns is left to finish, and what it returns can still be kept. Until it
ends, `stuck_calls` counts it.
"""

import inspect
import threading
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from concurrent.futures import Future
from contextlib import AsyncContextDecorator, ContextDecorator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import uuid4

from django.db import connections

from narrows import CurrentCall, DefinitionError, ReadTool, WriteTool, limits
from narrows.definitions import results, runtime
from narrows.definitions.results import Result
from narrows.text import durations
from narrows.values import codec
from narrows.values.codec import Json
from narrows.values.redaction import Redactor
from narrows_server.database import clock
from narrows_server.engine.execution import connection_sharing, stuck_calls
from narrows_server.engine.execution.stuck_calls import Code
from narrows_server.engine.monitoring import spans
from narrows_server.engine.user_code import event_loop, threads

_LOOK_EVERY_SECONDS = 1.0
# Code that heeds its cancellation has this long to end before it counts as stuck.
_GRACE_SECONDS = 1.0


@dataclass(frozen=True)
class Outcome:
    """What came of running user code: its value or its error."""

    value: Json = None
    error: BaseException | None = None
    result: Result | None = None
    """A body's whole result. Its `value` is only what is shown of that."""
    is_running: bool = False
    """The code's time is up, and its thread has not ended."""
    was_held_back: bool = False
    """The code was not called, because too many of its earlier calls are stuck."""

    @property
    def why(self) -> str:
        return codec.describe(self.error) if self.error else ""


@dataclass(frozen=True)
class Setting:
    """What user code is given while it runs: the runtime that its calls go to, and a test for cancellation."""

    runtime: runtime.Runtime
    is_cancelled: Callable[[], bool]


def code_of(tool: ReadTool[Any, Any] | WriteTool[Any, Any]) -> Code:
    return Code(tool.name, id(tool), is_write=isinstance(tool, WriteTool))


def run_read(tool: ReadTool[Any, Any], values: Mapping[str, object], setting: Setting, attempt: int) -> Outcome:
    """Run a read's body. The wait for it ends early if the run is cancelled."""

    def read() -> Result:
        result = results.of(tool.result, settle(tool._body(**values), call.cancellation, may_interrupt=True))
        limits.enforce("result_bytes", codec.size(result.shown), f"The result of {tool.name}")
        return result

    deadline = clock.local() + timedelta(seconds=tool.timeout)
    call = CurrentCall(key=str(uuid4()), deadline=deadline, attempt=attempt)
    return run(code_of(tool), read, setting, call, tool.timeout, may_abandon=True)


def run_write(
    tool: WriteTool[Any, Any],
    values: Mapping[str, object],
    setting: Setting,
    call: CurrentCall,
    redactor: Redactor,
    *,
    seconds: float,
    on_late: Callable[[Outcome], None],
) -> Outcome:
    """Run a write's body, and redact its receipt. If it outlasts `seconds`, `on_late` is later given its outcome."""

    def write() -> Result:
        returned = settle(tool._body(**values), call.cancellation)
        if isinstance(returned, ContextDecorator | AsyncContextDecorator):
            raise DefinitionError(f"{tool.name} returned a context manager, so its body has not run to its end.")
        return results.of(tool.result, returned).redacted(redactor).bounded()

    return run(code_of(tool), write, setting, call, seconds, on_late)


def settle(returned: Any, cancellation: threading.Event | None = None, *, may_interrupt: bool = False) -> Any:
    """Finish the work that a call has only begun, and return its result.

    This goes by what the call returned, since a decorator can hide that a function is async or a generator.
    """
    while True:
        if inspect.isasyncgen(returned):
            returned = _all_of(returned)
        if inspect.isawaitable(returned):
            returned = event_loop.run(returned, cancellation, may_interrupt=may_interrupt)
        elif inspect.isgenerator(returned):
            items: list[object] = []
            for item in returned:
                _keep(items, item)
            return items
        elif isinstance(returned, Future):
            returned = returned.result()
        else:
            return returned


async def _all_of(generator: AsyncGenerator[object, Any]) -> list[object]:
    items: list[object] = []
    async for item in generator:
        _keep(items, item)
    return items


def _keep(items: list[object], item: object) -> None:
    """Add a generator's item to the list. Each takes at least a byte, so the size limit stops an endless generator."""
    items.append(item)
    limits.enforce("result_bytes", len(items), "The number of items that it yields")


def require_finished(returned: object, what: str) -> None:
    """Raise DefinitionError if a job or a phase returned unfinished work, such as a coroutine or a generator.

    Both run on the thread that holds the run, and so cannot be awaited.
    """
    if inspect.iscoroutine(returned) or inspect.isgenerator(returned):
        returned.close()
    elif not (inspect.isawaitable(returned) or inspect.isasyncgen(returned) or isinstance(returned, Future)):
        return
    raise DefinitionError(
        f"{what} returned a {type(returned).__name__}, so its body did not run to its end. It must be synchronous: "
        "remove async, or return a list in place of yield. Its tools may stay async."
    )


def run(
    code: Code,
    work: Callable[[], Json | Result],
    setting: Setting,
    call: CurrentCall | None,
    seconds: float,
    on_late: Callable[[Outcome], None] | None = None,
    *,
    may_abandon: bool = False,
) -> Outcome:
    """Run `work` on another thread, and return its outcome, or a timeout once `seconds` have passed.

    `may_abandon` says that nothing is lost by not waiting for the work once the run is cancelled. That is never so for
    a write.
    """
    breakers = stuck_calls.in_this_process
    objection = breakers.begin(code, seconds)
    if objection:
        return Outcome(error=TimeoutError(f"It was not called. {objection}"), was_held_back=True)
    future: Future[Outcome] = Future()
    this_call = stuck_calls.Call(code)

    def on_thread() -> None:
        this_call.thread = threading.get_ident()
        stuck_calls.running_code.set(code)
        try:
            with runtime.bound(setting.runtime, call):
                done = work()
            outcome = Outcome(done.shown, result=done) if isinstance(done, Result) else Outcome(done)
        except BaseException as error:
            outcome = Outcome(error=error)
        try:
            future.set_result(outcome)
        finally:
            # This thread is kept for other bodies, and by then a test harness may have replaced the store.
            for connection in connections.all(initialized_only=True):
                connection.close()
                del connections[connection.alias]

    deadline = time.monotonic() + seconds
    connection_sharing.give_back()
    threads.start(partial(spans.thread_context().run, on_thread))
    try:
        while not event_loop.wait_for(future, min(_LOOK_EVERY_SECONDS, deadline - time.monotonic())):
            timed_out = time.monotonic() >= deadline
            if (timed_out or setting.is_cancelled()) and call:
                call.cancellation.set()
                if may_abandon and not timed_out:
                    return Outcome(error=InterruptedError("The run was cancelled."))
            if timed_out:
                if on_late:
                    future.add_done_callback(lambda late: on_late(late.result()))
                timeout = TimeoutError(f"No answer within {durations.spell(round(seconds, 1))}.")
                return Outcome(error=timeout, is_running=True)
    finally:
        if not future.done():
            breakers.abandoned(this_call, max(0, deadline - time.monotonic()) + min(seconds, _GRACE_SECONDS))
            future.add_done_callback(lambda _: breakers.ended(this_call))
    breakers.answered(code)
    return future.result()
