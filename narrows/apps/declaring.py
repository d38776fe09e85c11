"""Turns an application's function into a tool, and that into what its server is told."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import wraps
from string import Formatter
from typing import Any, TypeVar, cast, get_args

from pydantic import TypeAdapter

from narrows.apps.protocol import CallerHook, DeclaredNarrowing, DeclaredRetry, DeclaredTool
from narrows.arguments.narrowing import Narrowing, Toward
from narrows.arguments.parameters import InvalidArgument, Parameters, result_adapter
from narrows.definitions import declaration
from narrows.definitions.tools import Declaration, HookName, WriteTool
from narrows.definitions.write_options import Kind, WriteOptions
from narrows.errors import DefinitionError, InvalidArguments
from narrows.pinning import fingerprints
from narrows.values import codec, round_trip

F = TypeVar("F", bound=Callable[..., Any])


class AppTool(WriteTool[Any, Any]):
    """A write whose function may also take local values, which never leave the process."""

    is_pinned_while_running = True

    def __init__(self, body: Callable[..., Any], kind: Kind, local: Sequence[str], options: WriteOptions) -> None:
        self._signature = inspect.signature(body)
        self.local = _checked_local(local, self._signature)
        declared = Declaration(
            body,
            declaration.checked_name(body.__name__),
            declaration.place(body),
            declaration.description(body),
            Parameters(_with_only(body, self._signature.parameters.keys() - self.local)),
            _result_adapter(body),
            fingerprints.source_of(body),
        )
        super().__init__(declared, kind, options)
        self.body = body
        self.defined_as = (body.__module__, body.__qualname__)
        # A plain decorator hides that the function under it is async.
        self.is_async = inspect.iscoroutinefunction(inspect.unwrap(body) if inspect.isfunction(body) else body)
        self.is_async |= inspect.iscoroutinefunction(body)

    def split(
        self, positional: Sequence[object], keywords: Mapping[str, object]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return a call's arguments by name: those that are shown, and then the local ones."""
        try:
            given = self._signature.bind_partial(*positional, **keywords).arguments
        except TypeError as error:
            raise InvalidArguments(f"{self.name}: {error}.") from None
        shown = self.parameters.name((), {name: value for name, value in given.items() if name not in self.local})
        return shown, self.local_values(given)

    def local_values(self, given: Mapping[str, object]) -> dict[str, Any]:
        """Return a value for each local parameter: the given one, or else its default."""
        values = {name: given.get(name, self._signature.parameters[name].default) for name in self.local}
        for name, value in values.items():
            if value is inspect.Parameter.empty:
                raise InvalidArgument(self.name, name, "is required.")
        return values

    def declared(self) -> DeclaredTool:
        """Return this version of the tool, with what `depends_on=` names read again."""
        self.refresh()
        terms, window = self.terms, self.terms.idempotent_for
        if "watch" not in self.hooks and any(isinstance(each, Toward) for each in terms.narrowings.values()):
            raise DefinitionError(f"{self.place}: {self.name} uses Toward, which needs a fact. Add @{self.name}.watch.")
        code, values = self.pinned.code, self.pinned.values
        return DeclaredTool(
            name=self.name,
            kind=cast(Any, self.kind),
            description=codec.shorten(self.description, 4_000),
            parameters={name: parameter.schema for name, parameter in self.parameters.items()},
            narrow={
                name: _narrowing(each, self.parameters[name].annotation) for name, each in terms.narrowings.items()
            },
            summary=self._plain_summary(),
            hooks=[hook for hook in get_args(CallerHook) if hook in self.hooks],
            on_change=self.on_change,
            settles=self.settles,
            retry=None if window is None else DeclaredRetry(window=None if window == math.inf else window),
            timeout=self.timeout,
            decide_within=terms.decide_within,
            start_within=terms.start_within,
            version=terms.version,
            risk=terms.risk,
            identity=terms.identity,
            formerly=list(self.formerly),
            pinned={_label(part): code.get(part, "") + values.get(part, "") for part in {**code, **values}},
        )

    def _plain_summary(self) -> str | None:
        """Return `summary=` if the server can fill it in for a narrowed call: it only names parameters."""
        pattern = self.terms.summary.source if self.terms.summary else ""
        fields = [parts[1:] for parts in Formatter().parse(pattern) if parts[1] is not None]
        is_plain = all(name in self.parameters and not spec and not conversion for name, spec, conversion in fields)
        return pattern if is_plain and 0 < len(pattern) <= 300 else None

    def _attach(self, name: HookName, function: F, *extra: str) -> F:
        return super()._attach(name, function, *extra, *self.local)


def _checked_local(local: Sequence[str], signature: inspect.Signature) -> tuple[str, ...]:
    if not isinstance(local, list | tuple):
        raise ValueError(f'local= takes a list of names, such as ["db"], and not {local!r}.')
    for name in local:
        parameter = signature.parameters.get(name)
        if parameter is None:
            raise ValueError(f"local= names {name!r}, which is not a parameter.")
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ValueError(f"Parameter {parameter} cannot be passed by name. List each parameter plainly.")
    if "self" in signature.parameters and "self" not in local:
        raise ValueError('It is a method, and its object cannot be shown. Add local=["self"].')
    return tuple(local)


def _with_only(body: Callable[..., Any], names: Collection[str]) -> Callable[..., Any]:
    """Return a function that looks like the body with only these parameters and annotations.

    The other types are then never read, so they may be imported only for type checking.
    """

    @wraps(body)
    def part() -> None: ...

    signature = inspect.signature(body)
    kept = [parameter for name, parameter in signature.parameters.items() if name in names]
    vars(part)["__signature__"] = signature.replace(parameters=kept)
    part.__annotations__ = {name: hint for name, hint in body.__annotations__.items() if name in names}
    return part


def _result_adapter(body: Callable[..., Any]) -> TypeAdapter[Any]:
    """Return the adapter for the result. An existing function may return anything, such as a row of its own ORM."""
    try:
        return result_adapter(_with_only(body, ["return"]))
    except ValueError:
        return round_trip.ANYTHING


def _narrowing(narrowing: Narrowing, annotation: Any) -> DeclaredNarrowing:
    if isinstance(narrowing, Toward):
        scope = narrowing.scope(annotation, {narrowing.fact: 0}).model_copy(update={"bound": narrowing.fact})
    else:
        scope = narrowing.scope(annotation, {})
    return DeclaredNarrowing(**dict(scope))


def _label(part: str) -> str:
    return part if len(part) <= 300 else f"{part[:280]}… {codec.digest(part)[:12]}"
