"""Fields that pydantic would drop without a word. One that is misspelt must not become its default."""

import dataclasses
from collections.abc import Iterator, Mapping

from pydantic import BaseModel

from narrows import codec, structure
from narrows.codec import Json


def require_none(value: object, data: Json) -> None:
    """`value` was validated from `data`, which came from outside. Raises ValueError."""
    for path in _strays(value, data):
        raise ValueError(f"{codec.shorten(codec.clean('.'.join(path)), 100)}: no such field.")


def _strays(value: object, data: Json) -> Iterator[list[str]]:
    if isinstance(value, BaseModel) and value.__pydantic_root_model__:
        yield from _strays(vars(value)["root"], data)
    elif isinstance(data, list) and isinstance(value, list | tuple) and len(value) == len(data):
        for index, pair in enumerate(zip(value, data, strict=True)):
            yield from ([str(index), *path] for path in _strays(*pair))
    elif isinstance(data, dict):
        held, dropped = _by_key(value, data)
        yield from ([key] for key in dropped)
        for key in (key for key in data if key in held):
            yield from ([key, *path] for path in _strays(held[key], data[key]))


def _by_key(value: object, data: Mapping[str, Json]) -> tuple[Mapping[str, object], list[str]]:
    """What it holds under each of the keys, and the keys that it has dropped. A class that sets `extra` has chosen."""
    if isinstance(value, BaseModel):
        kind, held = type(value), dict(vars(value))
        held |= {field.alias: held.get(name) for name, field in kind.model_fields.items() if field.alias}
        known = {*held, *kind.model_computed_fields}
        # Counting spares a key that an alias or a validator took under another name.
        has_dropped = "extra" not in kind.model_config and len(data) > len(value.model_fields_set)
    elif structure.is_dataclass(value):
        held = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        declared = getattr(value, "__pydantic_fields__", {})
        known = {*held, *(field.alias for field in declared.values())}
        has_dropped = "extra" not in getattr(value, "__pydantic_config__", {})
    elif isinstance(value, dict) and len(value) == len(data) and not value.keys() <= data.keys():
        return dict(zip(data, value.values(), strict=True)), []
    else:
        return value if isinstance(value, dict) else {}, []
    return held, [key for key in data if key not in known] if has_dropped else []
