"""Jobs: plain functions that call tools, and that are replayed against their run's record."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, Protocol, TypeAlias, TypeVar, overload

from narrows.arguments.narrowing import Toward
from narrows.arguments.parameters import Parameters, result_adapter
from narrows.definitions import context, declaration
from narrows.definitions.budgets import Budget
from narrows.definitions.declaration import Formerly
from narrows.definitions.hooks import Hook
from narrows.definitions.limited import Limited, Only
from narrows.definitions.schedules import Cron, Timetable
from narrows.definitions.steps import Signal
from narrows.definitions.tools import Tool, WriteTool
from narrows.errors import DefinitionError, NarrowsError
from narrows.text import durations

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
F = TypeVar("F", bound=Callable[..., Any])

Member: TypeAlias = "Tool[Any, Any] | Job[Any, Any]"
Listed: TypeAlias = "Tool[Any, Any] | Job[Any, Any] | Limited"


class Toolbox:
    """The tools and child jobs that a `tools=` lists, with the limits that `only` puts on them."""

    def __init__(self, listed: Iterable[Listed]) -> None:
        if not isinstance(listed, Iterable) or isinstance(listed, str):
            raise ValueError("tools= takes a list, as in tools=[payment, refund].")
        self.members: dict[str, Member] = {}
        self.only: Only = {}
        for entry in listed:
            member = entry.member if isinstance(entry, Limited) else entry
            if not isinstance(member, Tool | Job):
                name = getattr(member, "__name__", repr(member))
                raise ValueError(f"tools= lists {name}, which is not a tool. Give it @tool.read or @tool.write.")
            if isinstance(member, Job) and member.is_toolset:
                raise ValueError(f"tools= lists the toolset {member.name}. List its tools themselves.")
            if member.name in self.members and isinstance(entry, Limited) != (member.name in self.only):
                raise ValueError(f"tools= lists {member.name} both with and without only(). Keep one.")
            if self.members.setdefault(member.name, member) is not member:
                raise ValueError(f"tools= lists two tools named {member.name}. Rename one.")
            if isinstance(entry, Limited):
                self.only.setdefault(member.name, []).append(entry.values)
        self.tools = {name: member for name, member in self.members.items() if isinstance(member, Tool)}
        self.children = {name: member for name, member in self.members.items() if isinstance(member, Job)}


@dataclass(frozen=True)
class Check:
    """A job's `done_when` check, with its timing in seconds."""

    hook: Hook
    within: float
    holds_for: float

    @property
    def description(self) -> str:
        text = self.hook.description.removesuffix(".") or "The job's own check holds"
        return f"{text}, for {durations.spell(self.holds_for)}" if self.holds_for else text


@dataclass(frozen=True)
class PreparedJob(Generic[R_co]):
    """A child job with its input, not yet started. Make one with `job.prepare(…)`, and give it to `batch`."""

    job: "Job[Any, Any]"
    given: Mapping[str, object]
    as_data: bool = False
    """Whether the input is JSON data, as a model gives it, and not Python objects."""


class JobRuntime(Protocol):
    """What a job needs from the engine to run children."""

    def delegate(self, children: Sequence[PreparedJob[Any]]) -> list[Any]: ...


class Job(Generic[P, R]):
    """A function that may call the tools that it lists. Declare one with `@job`."""

    is_toolset = False

    def __init__(
        self,
        body: Callable[P, R],
        tools: Iterable[Listed],
        owner: str | None,
        name: str | None,
        accepted_by: str | None,
        budget: Budget | None,
        schedule: Cron | None,
        formerly: Formerly,
    ) -> None:
        if not isinstance(budget, Budget | None):
            raise ValueError(f"budget= must be a Budget(…), not {budget!r}.")
        if inspect.iscoroutinefunction(body):
            raise ValueError("A job is synchronous. Remove async; its tools may stay async.")
        for option, named in (("owner", owner), ("accepted_by", accepted_by)):
            if named is not None and (not isinstance(named, str) or not 0 < len(named) <= 150):
                raise ValueError(f"{option}= must name a person or a group, not {named!r}.")
        self.body = body
        self.name = declaration.checked_name(body.__name__ if name is None else name)
        self.formerly = declaration.former_names(formerly, self.name)
        self.place = declaration.place(body)
        self.description = declaration.description(body)
        self.owner = owner or ""
        self.accepted_by = accepted_by or ""
        self.parameters = Parameters(body)
        if self.parameters.from_token:
            raise ValueError("FromToken marks a tool's parameter, and not a job's. Put it on the tool that needs it.")
        self.result = result_adapter(body)
        self.toolbox = Toolbox(tools)
        self.tools, self.children = self.toolbox.tools, self.toolbox.children
        self.budget = budget or Budget()
        self.schedule = None if schedule is None else Timetable.of(schedule, self.parameters)
        self.check: Check | None = None
        self.__doc__ = body.__doc__
        for child in self.descendants():
            for shared, tool in child.tools.items():
                if self.toolbox.members.get(shared, tool) is not tool:
                    raise ValueError(f"It and its child {child.name} list different tools named {shared}. Rename one.")

    def __repr__(self) -> str:
        return f"<job {self.name}>"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run this job as a child of the job that lists it, wait for its end, and return its result."""
        runtime: JobRuntime = context.current_runtime(f"The job {self.name}")
        [outcome] = runtime.delegate([self.prepare(*args, **kwargs)])
        if isinstance(outcome, NarrowsError):
            raise outcome
        result: R = outcome
        return result

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> PreparedJob[R]:
        """Return this job with its input, without starting it. `batch` runs prepared jobs side by side."""
        return PreparedJob(self, self.parameters.name(args, kwargs))

    def only(self, /, **values: object) -> Limited:
        """Return this job limited to the given input, for another job's `tools=`.

        Example:
            @job(tools=[restart.only(service="checkout")])
        """
        return Limited.of(self, values)

    def descendants(self) -> "list[Job[Any, Any]]":
        """Return every job that could run below this one."""
        below = [each for child in self.children.values() for each in (child, *child.descendants())]
        return list(dict.fromkeys(below))

    @property
    def done_means(self) -> str | None:
        """A sentence that says when this job counts as done, or None if nothing checks or accepts its work."""
        if self.accepted_by:
            return f"Its work is accepted by {self.accepted_by}"
        return self.check.description if self.check else None

    @property
    def writes(self) -> dict[str, WriteTool[Any, Any]]:
        """The write tools that this job lists, by name."""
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
        """Attach the independent check that decides whether a run ends `verified` or goes to its owner.

        The check starts when the job returns. It takes any of the job's parameters and may call reads. It must return
        True `within` that time, and then stay true for `holds_for`. It may raise `NotDone` to say what is missing.

        Example:
            @double_limit.done_when(within=60)
            def _(at_least: int) -> bool:
                return rate_limit() >= at_least
        """

        def attach(function: F) -> F:
            with declaration.declaring(f"done_when check of {self.name},", function):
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
        """Raise DefinitionError for a mistake that shows only once the whole file, with its hooks, is imported."""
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
    tools: Iterable[Listed] = (),
    owner: str | None = None,
    name: str | None = None,
    accepted_by: str | None = None,
    budget: Budget | None = None,
    schedule: Cron | None = None,
    formerly: Formerly = (),
) -> Callable[[Callable[P, R]], Job[P, R]]: ...
def job(
    body: Any = None,
    /,
    *,
    tools: Iterable[Listed] = (),
    owner: str | None = None,
    name: str | None = None,
    accepted_by: str | None = None,
    budget: Budget | None = None,
    schedule: Cron | None = None,
    formerly: Formerly = (),
) -> Any:
    """Declare a job: a plain function whose runs wait at every write until it is granted.

    The function runs again from its start after each wait, so time, chance and I/O belong in a tool or a `@step`.

    Args:
        tools: The tools and child jobs that it may call.
        owner: The person or group who answers its escalations.
        name: Its name, in place of the function's.
        accepted_by: The person or group who accepts its result, in place of a `done_when` check.
        budget: How much a run may use before the owner is asked for more.
        schedule: When it starts by itself.
        formerly: The name that it had before. Its runs, rules, roles and schedule carry over.

    Example:
        @job(tools=[payment, refund], owner="payments")
        def refund_order(payment_id: str) -> int:
            return refund(payment_id, payment(payment_id)["cents"]).arguments["cents"]
    """

    def declare(body: Callable[..., Any]) -> Job[Any, Any]:
        with declaration.declaring("job", body):
            return Job(body, tools, owner, name, accepted_by, budget, schedule, formerly)

    return declare if body is None else declare(body)
