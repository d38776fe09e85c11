"""Jobs: plain functions that are replayed against their record."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar, overload

from narrows import definitions, durations
from narrows.errors import DefinitionError, NotAllowed
from narrows.hooks import Hook
from narrows.narrowing import Toward
from narrows.parameters import Parameters, result_adapter
from narrows.steps import Signal
from narrows.tools import Tool, WriteTool

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Check:
    """A job's definition of done."""

    hook: Hook
    within: float
    holds_for: float

    @property
    def description(self) -> str:
        text = self.hook.description.removesuffix(".") or "The job's own check holds"
        return f"{text}, for {durations.spell(self.holds_for)}" if self.holds_for else text


class Job(Generic[P, R]):
    def __init__(
        self,
        body: Callable[P, R],
        tools: Iterable[Tool[Any, Any]],
        owner: str | None,
        name: str | None,
        accepted_by: str | None,
    ) -> None:
        if inspect.iscoroutinefunction(body):
            raise ValueError("A job is synchronous. Remove async; its tools may stay async.")
        for option, named in (("owner", owner), ("accepted_by", accepted_by)):
            if named is not None and (not isinstance(named, str) or not 0 < len(named) <= 150):
                raise ValueError(f"{option}= must name a person or a group, not {named!r}.")
        self.body = body
        self.name = definitions.checked_name(body.__name__ if name is None else name)
        self.place = definitions.place(body)
        self.description = definitions.description(body)
        self.owner = owner or ""
        self.accepted_by = accepted_by or ""
        self.parameters = Parameters(body)
        self.result = result_adapter(body)
        self.tools = _by_name(tools)
        self.check: Check | None = None
        self.__doc__ = body.__doc__

    def __repr__(self) -> str:
        return f"<job {self.name}>"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        raise NotAllowed(
            f"The job {self.name} cannot be called like a function. Start it from the console or the API; "
            "in a test, use narrows.testing."
        )

    @property
    def done_means(self) -> str | None:
        if self.accepted_by:
            return f"Its work is accepted by {self.accepted_by}"
        return self.check.description if self.check else None

    @property
    def writes(self) -> dict[str, WriteTool[Any, Any]]:
        return {name: tool for name, tool in self.tools.items() if isinstance(tool, WriteTool)}

    @property
    def signals(self) -> dict[str, Signal[Any]]:
        """The signals declared beside this job, whose values can be checked as they arrive."""
        beside = inspect.unwrap(self.body).__globals__.values()
        return {signal.name: signal for signal in beside if isinstance(signal, Signal)}

    @overload
    def done_when(self, function: F, /) -> F: ...
    @overload
    def done_when(
        self, /, *, within: durations.Duration = 0, holds_for: durations.Duration = 0
    ) -> Callable[[F], F]: ...
    def done_when(
        self, function: Any = None, /, *, within: durations.Duration = 0, holds_for: durations.Duration = 0
    ) -> Any:
        """The independent check. It must come true `within` that time, and then stay true for `holds_for`."""

        def attach(function: F) -> F:
            with definitions.declaring(f"done_when check of {self.name},", function):
                if self.check:
                    raise ValueError(f"{self.name} already has a check. Keep one.")
                if self.accepted_by:
                    raise ValueError(f"{self.name} has accepted_by=. A job is verified or accepted: keep one.")
                self.check = Check(
                    Hook(function, self.parameters),
                    durations.seconds(within, "within="),
                    durations.seconds(holds_for, "holds_for="),
                )
            return function

        return attach if function is None else attach(function)

    def check_definition(self) -> None:
        """What can only be checked once the whole file, with its hooks, has been imported."""
        for tool in self.writes.values():
            for name, declared in tool.terms.narrowings.items():
                if isinstance(declared, Toward) and "watch" not in tool.hooks:
                    raise DefinitionError(
                        f"{tool.place}: tool {tool.name}: Parameter {name} narrows toward {declared.fact!r}, "
                        f"which nothing reads. Add @{tool.name}.watch, returning that fact."
                    )


@overload
def job(body: Callable[P, R], /) -> Job[P, R]: ...
@overload
def job(
    *,
    tools: Iterable[Tool[Any, Any]] = (),
    owner: str | None = None,
    name: str | None = None,
    accepted_by: str | None = None,
) -> Callable[[Callable[P, R]], Job[P, R]]: ...
def job(
    body: Any = None,
    /,
    *,
    tools: Iterable[Tool[Any, Any]] = (),
    owner: str | None = None,
    name: str | None = None,
    accepted_by: str | None = None,
) -> Any:
    """Declares a job, the tools that it may call, and the person or group who settles what is unclear."""

    def declare(body: Callable[..., Any]) -> Job[Any, Any]:
        with definitions.declaring("job", body):
            return Job(body, tools, owner, name, accepted_by)

    return declare if body is None else declare(body)


def _by_name(tools: Iterable[Tool[Any, Any]]) -> dict[str, Tool[Any, Any]]:
    if not isinstance(tools, Iterable) or isinstance(tools, str):
        raise ValueError("tools= takes a list, as in tools=[payment, refund].")
    named: dict[str, Tool[Any, Any]] = {}
    for tool in tools:
        if not isinstance(tool, Tool):
            name = getattr(tool, "__name__", repr(tool))
            raise ValueError(f"tools= lists {name}, which is not a tool. Give it @tool.read or @tool.write.")
        if named.setdefault(tool.name, tool) is not tool:
            raise ValueError(f"tools= lists two tools named {tool.name}. Rename one.")
    return named
