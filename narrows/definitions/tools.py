"""Tools, which are the only way that a job reaches the world, and their prepared calls."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, ParamSpec, Protocol, TypeVar, Unpack, overload

from pydantic import TypeAdapter

from narrows.arguments.parameters import Parameters, result_adapter
from narrows.definitions import context, declaration
from narrows.definitions.calls import Applied, Evidence
from narrows.definitions.declaration import Formerly
from narrows.definitions.hooks import Hook
from narrows.definitions.limited import Limited
from narrows.definitions.write_options import CheckedOptions, Kind, OnChange, WriteOptions
from narrows.errors import DefinitionError, InvalidArguments
from narrows.pinning import fingerprints, reachable_code
from narrows.pinning.fingerprints import Fingerprint
from narrows.pinning.name_lookup import Project
from narrows.pinning.sources import Source
from narrows.pinning.values import Pinned, type_names
from narrows.text import durations

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
F = TypeVar("F", bound=Callable[..., Any])

HookName = Literal["watch", "preview", "lookup", "read_back", "credentials", "definition"]


class Redefined(Exception):
    """An MCP server's tool no longer has the definition that was pinned. Its `definition` hook raises this."""


@dataclass(frozen=True)
class Declaration:
    """What is known of a tool, from a function or from an MCP server's definition."""

    function: Callable[..., Any]
    name: str
    place: str
    description: str
    parameters: Parameters
    result: TypeAdapter[Any]
    source: Mapping[str, Source]
    """The function's file, as it was at import."""
    stands_for: str | None = None
    """For a tool that lives elsewhere: what is pinned in place of the function's code."""
    original: object = None
    """For a tool that lives elsewhere: its definition there, for clients that speak the same protocol."""
    is_listed: bool = True
    """False for a read that Narrows adds to a toolset for its own use."""

    @classmethod
    def of(cls, body: Callable[..., Any], *, pinned: bool) -> Declaration:
        name = declaration.checked_name(body.__name__)
        source = fingerprints.source_of(body) if pinned else {}
        place, description = declaration.place(body), declaration.description(body)
        return cls(body, name, place, description, Parameters(body), result_adapter(body), source)


@dataclass(frozen=True)
class GivenEvidence:
    """The explanation, evidence and pinned reads that `because` adds to a write."""

    explanation: str = ""
    evidence: Sequence[object] | None = None
    """None if the job gave none, which is not the same as an empty list."""
    unchanged: Sequence[Prepared[Any]] = ()

    @classmethod
    def of(
        cls,
        explanation: str,
        evidence: Iterable[object] | Mapping[str, object] | None,
        unchanged: Sequence[Prepared[Any]] = (),
    ) -> GivenEvidence:
        if isinstance(evidence, Mapping):
            evidence = [Evidence(str(title), value) for title, value in evidence.items()]
        elif isinstance(evidence, str):
            evidence = [evidence]
        return cls(str(explanation), None if evidence is None else tuple(evidence), unchanged)


@dataclass(frozen=True)
class Prepared(Generic[R_co]):
    """A call with its arguments, not yet made. Make one with `tool.prepare(…)`.

    `batch` takes prepared writes. `evidence=` and `unchanged=` take prepared reads.
    """

    tool: Tool[Any, Any]
    given: Mapping[str, object]
    grounds: GivenEvidence = GivenEvidence()
    """What `because` added. Replay keys can hold this field's name, so it keeps the older word for evidence."""
    as_data: bool = False
    """Whether the arguments are JSON data, as a model gives them, and not Python objects."""


class ToolRuntime(Protocol):
    """What a tool needs from the engine."""

    def call(self, prepared: Prepared[Any]) -> Any: ...
    def applied(self, tool: WriteTool[Any, Any]) -> list[Applied[Any]]: ...


class Tool(Pinned, Generic[P, R]):
    """What reads and writes share: a name, parameters, and a body that only the gateway runs."""

    kind: Kind

    def __init__(self, declared: Declaration, timeout: durations.Duration, formerly: Formerly) -> None:
        # Only the gateway runs this. There is no `__wrapped__`, so that nothing unwraps it by accident.
        self._body, self._declared = declared.function, declared
        self.name, self.place, self.description = declared.name, declared.place, declared.description
        self.formerly = declaration.former_names(formerly, self.name)
        self.parameters, self.result = declared.parameters, declared.result
        self.original, self.is_listed = declared.original, declared.is_listed
        self.timeout = durations.seconds(timeout, "timeout=", least=0.001, most=86_400)
        self.__doc__ = declared.function.__doc__

    def __repr__(self) -> str:
        return f"<{self.kind} tool {self.name}>"

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Prepared[R]:
        """Return this call without making it, for `batch`, `evidence=` or `unchanged=`."""
        return Prepared(self, self.parameters.name(args, kwargs))

    def only(self, /, **values: object) -> Limited:
        """Return this tool limited to the given arguments, for `tools=`. List it again to allow another choice.

        An argument that can narrow, other than by `Toward`, may also be narrower than the value given.

        Example:
            @job(tools=[refund.only(payment_id="p1", cents=5000)])
        """
        return Limited.of(self, values)

    def pinned_as(self) -> object:
        """Return what a write that can reach this tool pins of it."""
        return self._declared.stands_for or self._body

    def _call(self, prepared: Prepared[R]) -> Any:
        runtime: ToolRuntime = context.current_runtime(f"The tool {self.name}")
        return runtime.call(prepared)


class ReadTool(Tool[P, R]):
    """A tool that changes nothing. Declare one with `@tool.read`."""

    kind = "read"

    def __init__(
        self, declared: Declaration, timeout: durations.Duration, attempts: int, formerly: Formerly = ()
    ) -> None:
        super().__init__(declared, timeout, formerly)
        if type(attempts) is not int or not 1 <= attempts <= 100:
            raise ValueError(f"attempts= must be a whole number from 1 to 100, not {attempts!r}.")
        self.attempts = attempts

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Make the read, record it, and return its value. Raise `Failed` if every attempt fails."""
        value: R = self._call(self.prepare(*args, **kwargs))
        return value


class WriteTool(Tool[P, R]):
    """A tool that changes something, and so needs a grant. Declare one with `@tool.write` or `@tool.destructive`.

    Attach hooks with `watch`, `preview`, `lookup`, `read_back` and `credentials`. A hook takes those of the tool's
    parameters that it names, and may call reads.
    """

    is_pinned_while_running = False
    """Whether it is pinned at its first call, and not straight after the import."""

    def __init__(self, declared: Declaration, kind: Kind, options: WriteOptions) -> None:
        super().__init__(declared, options.get("timeout", 30), options.get("formerly", ()))
        self.kind = kind
        self.terms = CheckedOptions(self.parameters, options)
        self.hooks: dict[HookName, Hook] = {}
        self.on_change: OnChange = "ask"
        self.settles: float | None = None
        self._pinned: Fingerprint | None = None

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Applied[R]:
        """Propose the write, wait for its grant, and return what was applied. Raise `Refused` if it gets none."""
        applied: Applied[R] = self._call(self.prepare(*args, **kwargs))
        return applied

    def because(
        self,
        explanation: str,
        *,
        evidence: Iterable[object] | Mapping[str, object] | None = None,
        unchanged: Iterable[Prepared[Any]] = (),
    ) -> Explained[P, R]:
        """Return this tool with the job's explanation and evidence, for approvers to see. Call or prepare that.

        `evidence` takes prepared reads, values and `Evidence`, or a dict of them by title. `unchanged` pins reads that
        the job has made: if one changes before the write, the call raises `Stale`.

        Example:
            refund.because("The order was cancelled.", unchanged=[payment.prepare("p1")])("p1", cents=500)
        """
        pins = tuple(unchanged)
        if not all(isinstance(pin, Prepared) and pin.tool.kind == "read" for pin in pins):
            raise InvalidArguments("unchanged= takes prepared reads, such as [account.prepare(id=7)].")
        return Explained(self, GivenEvidence.of(explanation, evidence, pins))

    def applied(self) -> list[Applied[R]]:
        """Return the calls of this tool that this run and its children have applied, in the job's order."""
        runtime: ToolRuntime = context.current_runtime(f"{self.name}.applied()")
        return runtime.applied(self)

    @overload
    def watch(self, function: F, /) -> F: ...
    @overload
    def watch(self, /, *, on_change: OnChange = "ask") -> Callable[[F], F]: ...
    def watch(self, function: Any = None, /, *, on_change: OnChange = "ask") -> Any:
        """Attach the hook that reads the watched facts. A request pins them, and they are read again at the write.

        `on_change` says what a changed fact does: "ask" makes a new request, "escalate" goes to the owner, and "raise"
        raises `Stale` in the job.

        Example:
            @refund.watch
            def _(payment_id: str) -> dict:
                return {"status": psp.get(payment_id)["status"]}
        """

        def attach(function: F) -> F:
            with declaration.declaring(f"watch hook of {self.name},", function):
                if on_change not in ("ask", "escalate", "raise"):
                    raise ValueError(f'on_change= must be "ask", "escalate" or "raise", not {on_change!r}.')
            self.on_change = on_change
            return self._attach("watch", function)

        return attach if function is None else attach(function)

    @overload
    def lookup(self, function: F, /) -> F: ...
    @overload
    def lookup(self, /, *, settles: durations.Duration | None = None) -> Callable[[F], F]: ...
    def lookup(self, function: Any = None, /, *, settles: durations.Duration | None = None) -> Any:
        """Attach the hook that asks the target whether a write happened, after an unknown outcome.

        The hook returns the receipt for `current_call().key`, or None if there is none. `settles` promises that a write
        which is still absent that long after its deadline will never appear.

        Example:
            @refund.lookup
            def _() -> dict | None:
                return psp.find_refund(current_call().key)
        """

        def attach(function: F) -> F:
            with declaration.declaring(f"lookup hook of {self.name},", function):
                self.settles = None if settles is None else durations.seconds(settles, "settles=")
            return self._attach("lookup", function)

        return attach if function is None else attach(function)

    def preview(self, function: F, /) -> F:
        """Attach the hook that makes a dry run and returns a `Preview`. It runs again for every narrowing.

        Example:
            @set_rate_limit.preview
            def _(to: int) -> Preview:
                return Preview(before=rate_limit(), after=to)
        """
        return self._attach("preview", function)

    def read_back(self, function: F, /) -> F:
        """Attach the hook that looks at the target after the write, and returns what it saw or False.

        The hook may also take a parameter named `receipt`.

        Example:
            @refund.read_back
            def _(receipt: dict) -> bool:
                return psp.get_refund(receipt["id"])["state"] == "settled"
        """
        return self._attach("read_back", function, "receipt")

    def credentials(self, function: F, /) -> F:
        """Attach the hook that makes credentials for one attempt, after its claim.

        The body finds what the hook returned in `current_call().credentials`. It is never stored.
        """
        return self._attach("credentials", function)

    @property
    def pinned(self) -> Fingerprint:
        """A digest of each part that an approver relies on, worked out once the jobs files have been imported."""
        if self._pinned is None:
            self._pinned = self._with_dependencies(_fingerprint(self, self._declared))
        return self._pinned

    @property
    def fingerprint(self) -> str:
        """One digest that changes whenever anything that an approver relied on changes."""
        return self.pinned.digest

    def refresh(self) -> str:
        """Read what `depends_on=` names again, and return the fingerprint."""
        if self.terms.depends_on:
            self._pinned = self._with_dependencies(self.pinned)
        return self.fingerprint

    def _with_dependencies(self, pinned: Fingerprint) -> Fingerprint:
        readings: dict[str, list[object]] = {}
        for dependency in self.terms.depends_on:
            readings.setdefault(dependency.label, []).append(dependency.read())
        return pinned.with_values(readings)

    def _attach(self, name: HookName, function: F, *extra: str) -> F:
        with declaration.declaring(f"{name} hook of {self.name},", function):
            if name in self.hooks:
                raise ValueError(f"{self.name} already has a {name} hook. Keep one.")
            self.hooks[name] = Hook(function, [*self.parameters, *extra])
            self._pinned = None
        return function


def _fingerprint(tool: WriteTool[Any, Any], declared: Declaration) -> Fingerprint:
    """Return the fingerprint of a write's options, parameters and hooks, and of the code and values they reach."""
    own_label = f"the tool {tool.name}"
    terms = tool.terms
    options = terms.pinned() | {"timeout": tool.timeout, "on_change": tool.on_change, "settles": tool.settles}
    code: dict[str, object] = {f"the option {option}": value for option, value in options.items()}
    code[own_label] = [tool.name, tool.kind, " ".join((tool.__doc__ or "").split()), declared.stands_for]
    for name, parameter in tool.parameters.items():
        narrowing = terms.narrowings.get(name)
        how_it_narrows = [type(narrowing).__name__, vars(narrowing)] if narrowing else None
        code[f"the parameter {name}"] = [type_names(parameter.annotation), how_it_narrows]

    hooks = {f"the {name} hook": hook for name, hook in tool.hooks.items()}
    hooks |= {f"the option {option}": template.hook for option, template in terms.templates.items() if template.hook}
    code |= {label: hook.stands_for for label, hook in hooks.items()}
    if declared.stands_for is not None:
        return Fingerprint.of(code, {})

    functions = {own_label: declared.function} | {label: hook.function for label, hook in hooks.items()}
    files = {name: source for hook in hooks.values() for name, source in hook.source.items()} | dict(declared.source)
    project = Project(home=next(iter(declared.source)), known=files)
    types = tuple(parameter.annotation for parameter in tool.parameters.values())
    reached = reachable_code.walk(
        project, functions, types, terms.unpinned, has_been_running=tool.is_pinned_while_running
    )
    code |= {label: [code.get(label), parts] for label, parts in reached.code.items()}
    return Fingerprint.of(code, reached.values)


@dataclass(frozen=True)
class Explained(Generic[P, R]):
    """A write tool with the explanation and evidence for one call, as `because` returns it."""

    tool: WriteTool[P, R]
    grounds: GivenEvidence

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Prepared[R]:
        """Return this call, with its explanation and evidence, without making it."""
        return Prepared(self.tool, self.tool.parameters.name(args, kwargs), self.grounds)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Applied[R]:
        """Propose the write with its explanation and evidence, wait for its grant, and return what was applied."""
        applied: Applied[R] = self.tool._call(self.prepare(*args, **kwargs))
        return applied


class _ReadDecorator(Protocol):
    @overload
    def __call__(self, body: Callable[P, Coroutine[Any, Any, R]], /) -> ReadTool[P, R]: ...
    @overload
    def __call__(self, body: Callable[P, R], /) -> ReadTool[P, R]: ...


class _WriteDecorator(Protocol):
    @overload
    def __call__(self, body: Callable[P, Coroutine[Any, Any, R]], /) -> WriteTool[P, R]: ...
    @overload
    def __call__(self, body: Callable[P, R], /) -> WriteTool[P, R]: ...


class _ToolDecorators:
    """The decorators `@tool.read`, `@tool.write(target=…)` and `@tool.destructive(target=…)`."""

    def __call__(self, *args: object, **kwargs: object) -> None:
        raise DefinitionError("Say what kind of tool it is: @tool.read, @tool.write or @tool.destructive.")

    @overload
    def read(self, body: Callable[P, Coroutine[Any, Any, R]], /) -> ReadTool[P, R]: ...
    @overload
    def read(self, body: Callable[P, R], /) -> ReadTool[P, R]: ...
    @overload
    def read(
        self, /, *, timeout: durations.Duration = 30, attempts: int = 3, formerly: Formerly = ()
    ) -> _ReadDecorator: ...
    def read(
        self, body: Any = None, /, *, timeout: durations.Duration = 30, attempts: int = 3, formerly: Formerly = ()
    ) -> Any:
        """Declare a tool that changes nothing, and so needs no approval.

        A read that fails is tried up to `attempts` times, each within `timeout`, and then raises `Failed` in the job.
        `formerly` gives the name that it had before, so that waiting runs still find their recorded reads.

        Example:
            @tool.read
            def payment(payment_id: str) -> dict:
                return psp.get(payment_id)
        """

        def declare(body: Callable[..., Any]) -> ReadTool[Any, Any]:
            with declaration.declaring("tool", body):
                return ReadTool(Declaration.of(body, pinned=False), timeout, attempts, formerly)

        return declare if body is None else declare(body)

    def write(self, body: None = None, /, **options: Unpack[WriteOptions]) -> _WriteDecorator:
        """Declare a tool that changes something. Each call waits for a grant.

        `target=` is required, and names what the write changes. Approvers are shown the function's docstring.

        Example:
            @tool.write(target="payment/{payment_id}", summary="Refund {cents} cents", retry=Idempotent())
            def refund(payment_id: str, cents: Annotated[int, Lower(to=1)]) -> dict:
                return psp.refund(payment_id, cents, idempotency_key=current_call().key)
        """
        return _write_decorator("write", body, options)

    def destructive(self, body: None = None, /, **options: Unpack[WriteOptions]) -> _WriteDecorator:
        """Declare a write that cannot be undone, and is shown as such. It takes the options of `write`."""
        return _write_decorator("destructive", body, options)


def _write_decorator(kind: Kind, body: Any, options: WriteOptions) -> _WriteDecorator:
    def declare(body: Any, /) -> Any:
        with declaration.declaring("tool", body):
            return WriteTool(Declaration.of(body, pinned=True), kind, options)

    if body is not None:
        # Used without parentheses: declaring it raises the error that asks for a target.
        declare(body)
    return declare


tool = _ToolDecorators()
"""Declare a tool with `@tool.read`, `@tool.write(target=…)` or `@tool.destructive(target=…)`."""
