"""Local values that are made afresh for a body or a hook, and closed as soon as it ends."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import dataclass
from functools import partial
from typing import Any

from narrows.apps import performing
from narrows.errors import NotApplied
from narrows.values import codec

_SWALLOWED = "It raised an error, which the context manager of a local value has swallowed."


@dataclass(frozen=True)
class PerCall:
    """A local value that `make()` gives afresh each time that the body or a hook runs.

    A context manager or a generator is entered, and is left before the outcome is reported. So a session that commits
    on exit has committed by then, and none is open while a person decides.

    Example:
        tools(app, local={"db": PerCall(Session.begin)})
    """

    make: Callable[[], Any]

    def __post_init__(self) -> None:
        if not callable(self.make):
            raise TypeError(f"PerCall takes a function that makes the value, and not {type(self.make).__name__}.")


def bound(function: Callable[..., Any], values: Mapping[str, object], is_async: bool) -> Callable[[], Any]:
    """Return a function of no arguments that calls this one with the values, each `PerCall` made for the occasion."""
    # By its real type: isinstance would wake a lazy proxy.
    fresh = {name: value for name, value in values.items() if type(value) is PerCall}
    if not fresh:
        return partial(function, **values)
    return partial(_acall if is_async else _call, function, dict(values), fresh)


def _call(function: Callable[..., Any], values: dict[str, object], fresh: Mapping[str, PerCall]) -> Any:
    with ExitStack() as stack:
        for name, each in fresh.items():
            with _making(name):
                made = _make(each)
                if isinstance(made, AbstractContextManager):
                    made = stack.enter_context(made)
                elif isinstance(made, AbstractAsyncContextManager) or inspect.isawaitable(made):
                    raise TypeError("It is async, so only an `async def` can take it.")
                values[name] = made
        return performing.result_of(function(**values))
    raise RuntimeError(_SWALLOWED)


async def _acall(function: Callable[..., Any], values: dict[str, object], fresh: Mapping[str, PerCall]) -> Any:
    async with AsyncExitStack() as stack:
        for name, each in fresh.items():
            with _making(name):
                made = _make(each)
                if inspect.iscoroutine(made):
                    made = await made
                if isinstance(made, AbstractAsyncContextManager):
                    made = await stack.enter_async_context(made)
                elif isinstance(made, AbstractContextManager):
                    made = stack.enter_context(made)
                values[name] = made
        return await function(**values)
    raise RuntimeError(_SWALLOWED)


def _make(value: PerCall) -> Any:
    if inspect.isgeneratorfunction(value.make):
        return contextmanager(value.make)()
    if inspect.isasyncgenfunction(value.make):
        return asynccontextmanager(value.make)()
    return value.make()


@contextmanager
def _making(name: str) -> Iterator[None]:
    """Turn an error into NotApplied, since the function has not begun."""
    try:
        yield
    except Exception as error:
        raise NotApplied(f"It was not begun, since {name} could not be made. {codec.describe(error)}") from error
