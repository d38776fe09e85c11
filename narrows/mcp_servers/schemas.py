"""Checks the arguments of an MCP server's tool against its JSON Schema."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any

from narrows.arguments import from_token, json_schema
from narrows.arguments.narrowing import Narrowing
from narrows.arguments.parameters import InvalidArgument, Parameter, Parameters
from narrows.values import round_trip
from narrows.values.codec import Arguments, Json

_COMPOSED = {"$ref", "allOf", "anyOf", "oneOf"}
_TYPES: Mapping[str, Any] = {"integer": int, "number": float, "string": str, "boolean": bool}


class SchemaParameters(Parameters):
    """Parameters that a JSON Schema describes. An optional one with no default is left out unless given."""

    def __init__(
        self, owner: str, schema: dict[str, Any], narrowings: Mapping[str, Narrowing], filled: Collection[str] = ()
    ) -> None:
        """`filled` names the parameters that come from the token."""
        try:
            self._checker = json_schema.Checker(schema)
        except ValueError as error:
            raise ValueError(f"Its input schema is not valid: {error}.") from None
        self._owner, self._schema = owner, schema
        described = {
            name: each if isinstance(each, dict) else {} for name, each in schema.get("properties", {}).items()
        }
        if schema.keys() & _COMPOSED and not (described and set(schema.get("required", ())) <= described.keys()):
            raise ValueError("Its input schema does not list its parameters under properties, so they cannot be shown.")
        for name in narrowings.keys() - described.keys():
            raise ValueError(f"narrow names {name!r}, which is not a parameter. It has: {', '.join(described)}.")
        for name in filled:
            if name not in described or name in narrowings or _type_of(described[name]) is not str:
                raise ValueError(f"from_token names {name!r}, which must be a text parameter with no narrowing.")
        # Only narrows.toml says what comes from the token, whatever the server's own schema holds.
        for name, each in described.items():
            described[name] = {key: value for key, value in each.items() if key != from_token.KEYWORD}
            described[name] |= {from_token.KEYWORD: "person"} if name in filled else {}
        # They are filled in here and always sent, so that what an approver sees is what the server acts on.
        self._defaults = {
            name: each["default"]
            for name, each in described.items()
            if each.get("default") is not None and self._checker.fault(each["default"], of_property=name) is None
        }
        self._parameters = {name: self._described(name, each, narrowings.get(name)) for name, each in described.items()}

    def schema(self) -> dict[str, Any]:
        whole = {**self._schema, "properties": self._schema.get("properties", {}), "additionalProperties": False}
        return from_token.without(whole, self.from_token)

    def is_always_given(self, name: str) -> bool:
        """Return whether every call has this argument, because it is required, has a default or is filled in."""
        return name in self._defaults or name in self.from_token or self[name].default is None

    def normalise(self, given: Mapping[str, object], *, stored: bool = False) -> Arguments:
        whole = self.normalise_some({**self._defaults, **given})
        arguments = self._within_limit({name: whole[name] for name in self if name in whole})
        for name in self._schema.get("required", ()):
            if name not in arguments:
                raise InvalidArgument(self._owner, name, "is required.")
        if fault := self._checker.fault(arguments):
            place, why = fault
            raise InvalidArgument(self._owner, place or "the arguments", why)
        return arguments

    def decode(self, arguments: Arguments) -> dict[str, object]:
        checked = self.normalise(arguments)
        for name in checked.keys() - arguments.keys():
            raise InvalidArgument(self._owner, name, "has a default that was not shown.")
        return dict(checked)

    def _encode(self, parameter: Parameter, given: Any, *, stored: bool) -> Json:
        """Return the argument as plain JSON. The tool takes nothing else, so there are no types to label."""
        return round_trip.as_json(given)

    def _described(self, name: str, schema: dict[str, Any], narrowing: Narrowing | None) -> Parameter:
        default = None if name in self._schema.get("required", ()) else lambda: self._defaults.get(name)
        annotation: Any = Annotated[_type_of(schema), narrowing] if narrowing else Any
        return Parameter(name, annotation, round_trip.ANYTHING, schema, default)


def _type_of(schema: object) -> Any:
    """Return as much of the schema's Python type as a narrowing needs."""
    if not isinstance(schema, dict):
        return Any
    if choices := schema.get("anyOf"):
        real = [each for each in choices if each != {"type": "null"}]
        return _type_of(real[0]) if len(real) == 1 else Any
    named = schema.get("type")
    kinds = [str(kind) for kind in (named if isinstance(named, list) else [named]) if kind != "null"]
    if kinds == ["array"]:
        return list[_type_of(schema.get("items"))]  # type: ignore[misc]
    return _TYPES.get(kinds[0], Any) if len(kinds) == 1 else Any
