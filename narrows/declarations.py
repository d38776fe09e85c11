"""What a type's classes declare, read from the schema that pydantic built for it."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter

Node = Mapping[str, Any]


@lru_cache(1_000)
def excluded(adapter: TypeAdapter[Any], *, of_typed_dicts: bool = False) -> list[str]:
    """The fields that pydantic is told not to write."""
    return [
        name
        for name, field in _fields(adapter)
        if field.get("serialization_exclude") or field.get("serialization_exclude_if")
        if field["type"] == "typed-dict-field" or not of_typed_dicts
    ]


def derived(adapter: TypeAdapter[Any]) -> set[str]:
    """The fields that are written and never read."""
    computed = [node for node in _nodes(adapter.core_schema) if node.get("type") == "computed-field"]
    names = {node[key] for node in computed for key in ("property_name", "alias") if key in node}
    return names | {name for name, field in _fields(adapter) if field.get("init") is False}


def takes_extra(adapter: TypeAdapter[Any]) -> bool:
    return any(node.get("extra_fields_behavior") in ("allow", "ignore") for node in _nodes(adapter.core_schema))


def _fields(adapter: TypeAdapter[Any]) -> Iterator[tuple[str, Node]]:
    for node in _nodes(adapter.core_schema):
        if node.get("type") in ("model-fields", "typed-dict"):
            yield from node["fields"].items()
        elif node.get("type") == "dataclass-field":
            yield node["name"], node


def _nodes(schema: object) -> Iterator[Node]:
    """Among them are the tables of fields, whose keys are the user's, so only a node's `type` says what it is."""
    if isinstance(schema, dict):
        yield schema
        schema = [schema.get("schema")] if schema.get("type") == "default" else list(schema.values())
    if isinstance(schema, list | tuple):
        for each in schema:
            yield from _nodes(each)
