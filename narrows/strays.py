"""Fields that pydantic would drop without a word. One that is misspelt must not become its default."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from narrows import codec
from narrows.codec import Json

_STRAY = ("extra_forbidden", "unexpected_keyword_argument")


def require_none(adapter: TypeAdapter[Any], data: Json) -> None:
    """For valid data from outside. Raises ValueError, unless one of the type's classes sets `extra` itself."""
    if not isinstance(data, list | dict):
        return
    try:
        adapter.validate_json(codec.dumps(data), by_name=True, extra="forbid")
    except ValidationError as error:
        nodes = list(_nodes(adapter.core_schema))
        if any(node.get("extra_fields_behavior") in ("allow", "ignore") for node in nodes):
            return
        strays = Counter(str(fault["loc"][-1]) for fault in error.errors() if fault["type"] in _STRAY)
        properties = [node for node in nodes if node.get("type") == "computed-field"]
        computed = {node.get(key) for node in properties for key in ("property_name", "alias")}
        if strays and computed.isdisjoint(strays):
            ((name, _),) = strays.most_common(1)  # In a union, the one that no member has.
            raise ValueError(f"it has no field {codec.shorten(codec.clean(name), 100)!r}.") from None


def _nodes(schema: object) -> Iterator[Mapping[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        schema = [schema.get("schema")] if schema.get("type") == "default" else list(schema.values())
    if isinstance(schema, list | tuple):
        for each in schema:
            yield from _nodes(each)
