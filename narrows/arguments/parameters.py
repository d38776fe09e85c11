"""Converts what a caller gave into stored arguments, and those into what a function's body receives."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Any, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from narrows import limits
from narrows.arguments import from_token, narrowing
from narrows.errors import InvalidArguments
from narrows.values import codec, declared_types, labels, round_trip, unknown_fields
from narrows.values.codec import Arguments, Json

_ITERATOR_DEPTH = 4
_NO_PERSON = (
    "comes from the token's person, and this work was not started with a token that is tied to one. "
    "Get such a token with narrows login, or connect to /mcp with OAuth."
)


class InvalidArgument(InvalidArguments):
    """One named argument is wrong."""

    def __init__(self, owner: str, parameter: str, why: str) -> None:
        self.parameter = codec.shorten(codec.clean(parameter), 100)
        self.why = why
        super().__init__(f"{owner}: {self.parameter}: {why}")


class ArgumentsTooLarge(InvalidArguments):
    """The arguments together are over the limit `argument_bytes`."""


class _StableSchema(GenerateJsonSchema):
    """A generator of JSON Schema whose output is the same in every process."""

    def encode_default(self, dft: Any) -> Any:
        # A set's order differs between processes.
        return codec.storable(dft)

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        """Return the schema without the pattern that only some releases of pydantic add."""
        made = super().decimal_schema(schema)
        for choice in made.get("anyOf", [made]):
            choice.pop("pattern", None)
        return made


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: Any
    adapter: TypeAdapter[Any]
    schema: dict[str, Json]
    default: Callable[[], object] | None
    """A function that returns the default, or None if the parameter is required."""


class Parameters(Mapping[str, Parameter]):
    """The parameters of a tool or a job, by name."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._owner = function.__name__
        hints = _hints(function)
        self._parameters = {
            name: _parameter(declared, hints.get(name, Any))
            for name, declared in inspect.signature(function).parameters.items()
        }

    def __getitem__(self, name: str) -> Parameter:
        return self._parameters[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    @property
    def from_token(self) -> list[str]:
        """The names of the parameters that `FromToken` marks."""
        return [name for name, parameter in self.items() if from_token.is_marked(parameter.schema)]

    def require_not_sent(self, sent: Mapping[str, object]) -> None:
        """Raise InvalidArgument if an agent or a model has sent an argument that comes from the token."""
        for name in self.from_token:
            if name in sent:
                raise InvalidArgument(self._owner, name, "comes from the token, and cannot be sent. Leave it out.")

    def filled(self, given: Mapping[str, Any], person: str) -> dict[str, Any]:
        """Return the arguments with those that come from the token. `person` is blank if nobody is proved."""
        whole = {**dict.fromkeys(self.from_token, person), **given}
        self.require_for(whole, person)
        return whole

    def require_for(self, arguments: Mapping[str, object], person: str) -> None:
        """Raise InvalidArgument unless each argument that comes from the token is this person's name."""
        for name in self.from_token:
            if not person:
                raise InvalidArgument(self._owner, name, _NO_PERSON)
            if arguments.get(name) != person:
                raise InvalidArgument(self._owner, name, f"comes from the token, so it can only be {person}.")

    def union_members(self) -> set[type]:
        """Return the models and dataclasses that share a union with another, anywhere in these parameters."""
        declared = (declared_types.of(parameter.adapter) for parameter in self.values())
        return {member for each in declared for member, rivals in each.rivals.items() if rivals}

    def name(self, positional: Sequence[object], keywords: Mapping[str, object]) -> dict[str, object]:
        """Return a caller's positional and keyword arguments as one dict, by parameter name."""
        given = dict(zip(self, positional, strict=False))
        if len(positional) > len(self):
            raise InvalidArguments(f"{self._owner} takes {len(self)} arguments, and got {len(positional)}.")
        for name in given.keys() & keywords.keys():
            raise InvalidArgument(self._owner, name, "was given twice.")
        # Arguments are looked at more than once, and an iterator can be read only once.
        return {name: _without_iterators(value) for name, value in {**given, **keywords}.items()}

    def normalise(self, given: Mapping[str, object], *, stored: bool = False) -> Arguments:
        """Return the arguments in their stored form: validated, with defaults, and proved to decode exactly.

        `stored` says that the given values are JSON data and not Python objects.
        """
        self._require_known(given)
        return self._within_limit({name: self._normalise(parameter, given, stored) for name, parameter in self.items()})

    def receive(self, sent: Mapping[str, Any]) -> Arguments:
        """Normalise JSON that a person or an agent wrote. A field that it marks as unset takes its default."""
        return self.normalise({name: labels.without_unset(data) for name, data in sent.items()}, stored=True)

    def validated(self, name: str, given: object) -> object:
        """Return one argument as its declared type."""
        try:
            return round_trip.validate(self[name].adapter, given)
        except Exception as error:
            raise InvalidArgument(self._owner, name, explain(error)) from None

    def normalise_some(self, given: Mapping[str, object]) -> Arguments:
        """Normalise only the given arguments, without requiring the others or adding their defaults."""
        self._require_known(given)
        return {name: self._normalise(self[name], given, False) for name in given}

    def decode(self, arguments: Arguments) -> dict[str, object]:
        """Return the values that a body receives. Raise InvalidArguments unless they are exactly what is stored."""
        if arguments.keys() != self.keys():
            raise InvalidArguments(f"{self._owner} no longer has the parameters {', '.join(arguments)}.")
        decoded = {}
        for name, data in arguments.items():
            adapter = self[name].adapter
            try:
                decoded[name] = round_trip.decode(adapter, data)
                if codec.canonical(round_trip.encode(adapter, decoded[name])) != codec.canonical(data):
                    raise ValueError("its type would now make something else of it than what was shown.")
            except Exception as error:
                raise InvalidArgument(self._owner, name, explain(error)) from None
        return decoded

    def schema(self) -> dict[str, Any]:
        """Return the JSON Schema of the arguments that a model may send, as one object."""
        schemas, shared = TypeAdapter.json_schemas(
            [(name, "validation", parameter.adapter) for name, parameter in self.items()], by_alias=False
        )
        required = [name for name, parameter in self.items() if parameter.default is None]
        properties = {name: schema for (name, _), schema in schemas.items()}
        whole = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
        return from_token.without(whole | shared, self.from_token)

    def _within_limit(self, arguments: Arguments) -> Arguments:
        try:
            limits.enforce("argument_bytes", codec.size(arguments), f"The size of {self._owner}'s arguments")
        except limits.LimitExceeded as error:
            raise ArgumentsTooLarge(str(error)) from None
        return arguments

    def _require_known(self, given: Mapping[str, object]) -> None:
        for name in sorted(given.keys() - self.keys()):
            known = ", ".join(self) or "none"
            raise InvalidArgument(self._owner, name, f"no such parameter. The parameters are: {known}.")

    def _normalise(self, parameter: Parameter, given: Mapping[str, Any], stored: bool) -> Json:
        try:
            if parameter.name in given:
                return self._encode(parameter, given[parameter.name], stored=stored)
            if parameter.default is None:
                raise ValueError("is required.")
            return self._encode(parameter, parameter.default(), stored=False)
        except Exception as error:
            raise InvalidArgument(self._owner, parameter.name, explain(error)) from None

    def _encode(self, parameter: Parameter, given: Any, *, stored: bool) -> Json:
        adapter = parameter.adapter
        if type(given) is tuple and narrowing.declared(parameter.annotation):
            given = list(given)  # A `Sequence` would stay a tuple, whose label hides the items to choose among.
        value = round_trip.decode(adapter, given) if stored else round_trip.validate(adapter, given)
        unknown_fields.require_none(adapter, labels.without_unset(given) if stored else given, value)
        return round_trip.encode(adapter, value)


def result_adapter(function: Callable[..., Any]) -> TypeAdapter[Any]:
    """Return the adapter for the function's return type."""
    return adapter_for(_hints(function).get("return", Any), "The result")


def adapter_for(annotation: Any, what: str) -> TypeAdapter[Any]:
    """Return the adapter for a type. Raise ValueError, naming `what`, if the type cannot be stored."""
    try:
        return TypeAdapter(annotation)
    except PydanticUserError as error:
        cause = error.message.split(". ")[0]
        raise ValueError(
            f"{what} has a type that cannot be stored ({cause}). Use JSON types, a dataclass or a pydantic model."
        ) from None


def explain(error: Exception) -> str:
    """Return a short message, fit to show, for an error from validation."""
    if isinstance(error, ValidationError):
        faults = error.errors(include_url=False, include_input=False)[:3]
        text = "; ".join(": ".join([*map(str, fault["loc"]), fault["msg"]]) for fault in faults)
        return codec.shorten(codec.clean(text), 500) + "."
    return codec.message_of(error) if isinstance(error, ValueError) else codec.describe(error)


def _without_iterators(value: object, depth: int = 1) -> object:
    """Return the value with its iterators read into lists, down to a fixed depth."""
    if isinstance(value, Iterator):
        # Each item takes a byte at least, so one that never ends is refused for its size.
        value = list(islice(value, limits.limits().argument_bytes))
    if depth > _ITERATOR_DEPTH:
        return value
    if type(value) is dict:
        return {name: _without_iterators(each, depth + 1) for name, each in value.items()}
    return [_without_iterators(each, depth + 1) for each in value] if type(value) is list else value


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return get_type_hints(function, include_extras=True)
    except (NameError, TypeError) as error:
        raise ValueError(f"An annotation cannot be read: {error}. Define or import it above.") from None


def _parameter(declared: inspect.Parameter, annotation: Any) -> Parameter:
    name, default = declared.name, declared.default
    if declared.kind not in (declared.POSITIONAL_OR_KEYWORD, declared.KEYWORD_ONLY):
        raise ValueError(f"Parameter {declared} cannot be passed by name. List each parameter plainly.")
    field = default if isinstance(default, FieldInfo) else FieldInfo.from_annotation(annotation)
    adapter = adapter_for(Annotated[annotation, field] if field is default else annotation, f"Parameter {name}")
    try:
        schema = adapter.json_schema(by_alias=False, schema_generator=_StableSchema)
    except PydanticUserError:
        raise ValueError(f"Parameter {name} has a type that JSON cannot describe.") from None
    if '"writeOnly":true' in codec.dumps(schema):
        raise ValueError(f"Parameter {name} holds a secret, and arguments are shown. Use a credentials hook.")
    from_token.check(name, annotation, schema)
    if from_token.is_marked(schema):
        # A default only lets typed code leave the argument out. It must never stand in for a person.
        return Parameter(name, annotation, adapter, schema, None)
    if default is not declared.empty and field is not default:
        return Parameter(name, annotation, adapter, schema, lambda: default)
    from_field = None if field.is_required() else lambda: field.get_default(call_default_factory=True)
    return Parameter(name, annotation, adapter, schema, from_field)
