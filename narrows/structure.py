"""What a value is made of."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeGuard, get_type_hints

from pydantic import BaseModel
from pydantic.fields import FieldInfo

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


def is_dataclass(value: object) -> TypeGuard["DataclassInstance"]:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def fields(dataclass: "DataclassInstance") -> dict[str, object]:
    """Without those that pydantic is told to exclude, which may be secrets."""
    return {name: getattr(dataclass, name) for name in _shown(type(dataclass))}


@lru_cache(1_000)
def _shown(kind: type[Any]) -> list[str]:
    resolved, hints, shown = getattr(kind, "__pydantic_fields__", {}), {}, []
    with suppress(NameError, TypeError):  # An annotation may name what only a type checker imports.
        hints = get_type_hints(kind, include_extras=True)
    for field in dataclasses.fields(kind):
        marks = [
            resolved.get(field.name),
            field.default,
            *getattr(hints.get(field.name, field.type), "__metadata__", ()),
        ]
        if not any(isinstance(mark, FieldInfo) and mark.exclude for mark in marks):
            shown.append(field.name)
    return shown


def parts(value: object) -> Iterable[object] | None:
    if isinstance(value, BaseModel):
        return [*vars(value).values(), *(value.model_extra or {}).values()]
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    if is_dataclass(value):
        return fields(value).values()
    return value if isinstance(value, list | tuple | deque | set | frozenset) else None


def has_iterator(value: object) -> bool:
    """Pydantic would use one up in writing it as JSON, and it may never end."""
    return isinstance(value, Iterator) or any(map(has_iterator, parts(value) or ()))
