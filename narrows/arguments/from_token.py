"""`FromToken`, which marks an argument that comes from the caller's token and that no model can set."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args, get_origin

from narrows.arguments import narrowing
from narrows.values import codec

KEYWORD = "x-narrows-from-token"
"""The keyword that marks such a parameter in its own JSON Schema, so that the mark reaches a server with the schema."""


@dataclass(frozen=True)
class FromToken:
    """Mark a tool's parameter as filled in by Narrows, with the name of the person whom the call is proved to be for.

    No agent is offered the parameter, and a call that sends it is refused. So is a call that has no such person.

    Example:
        @tool.write(target="leave/{requester}")
        def book_leave(days: int, requester: Annotated[str, FromToken("person")]) -> dict: ...
    """

    source: Literal["person"]

    def __post_init__(self) -> None:
        if self.source != "person":
            raise ValueError(f'FromToken takes "person", not {self.source!r}.')

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> dict[str, Any]:
        return {**handler(core_schema), KEYWORD: "person"}


def is_marked(schema: Mapping[str, Any]) -> bool:
    """Return whether the parameter with this schema comes from the token."""
    return KEYWORD in schema


def check(name: str, annotation: Any, schema: Mapping[str, Any]) -> None:
    """Raise ValueError if a parameter has the mark in a place where it would not protect the value."""
    kind, *marks = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    is_outermost = any(isinstance(mark, FromToken) for mark in marks)
    has_mark = f'"{KEYWORD}":' in codec.dumps(schema)
    if has_mark and not (is_outermost and is_marked(schema) and kind is str and not narrowing.declared(annotation)):
        raise ValueError(f'Write parameter {name} as Annotated[str, FromToken("person")], with no narrowing.')


def without(schema: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    """Return the JSON Schema of a tool's arguments, less these parameters."""
    offered = dict(schema)
    if names:
        offered["properties"] = {name: each for name, each in schema["properties"].items() if name not in names}
    if names and "required" in schema:
        offered["required"] = [name for name in schema["required"] if name not in names]
    return offered
