"""What a value is made of."""

import dataclasses
import inspect
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeGuard, get_type_hints

from pydantic import BaseModel, Field
from pydantic.fields import FieldInfo

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


def is_dataclass(value: object) -> TypeGuard["DataclassInstance"]:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def fields(dataclass: "DataclassInstance") -> dict[str, object]:
    """Without those that pydantic is told to exclude, which may be secrets."""
    shown = {}
    for name, marks in _marks(type(dataclass)).items():
        if not any(mark.exclude for mark in marks):
            value = getattr(dataclass, name)
            if not any(mark.exclude_if(value) for mark in marks if mark.exclude_if):
                shown[name] = value
    return shown


def defaults(dataclass: "DataclassInstance") -> dict[str, tuple[object, object]]:
    """Each field's default, and its factory or None."""
    found: dict[str, tuple[object, object]] = {}
    for field in dataclasses.fields(dataclass):
        declared = field.default if isinstance(field.default, FieldInfo) else field
        factory = declared.default_factory
        found[field.name] = (declared.default, None if factory is dataclasses.MISSING else factory)
    return found


@lru_cache(1_000)
def _marks(kind: type[Any]) -> dict[str, list[FieldInfo]]:
    resolved, found = getattr(kind, "__pydantic_fields__", {}), {}
    for field in dataclasses.fields(kind):
        marks = [
            resolved.get(field.name),
            field.default,
            Field(exclude=field.metadata.get("exclude") is True),
            *getattr(_hint(kind, field), "__metadata__", ()),
        ]
        found[field.name] = [mark for mark in marks if isinstance(mark, FieldInfo)]
    return found


def _hint(kind: type[Any], field: dataclasses.Field[Any]) -> object:
    """One at a time, since another field's may name what only a type checker imports."""
    owner = next((base for base in kind.__mro__ if field.name in inspect.get_annotations(base)), kind)
    alone = type("Alone", (), {"__annotations__": {"it": field.type}})
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    with suppress(NameError, TypeError, AttributeError):
        return get_type_hints(alone, dict(vars(owner)), module, include_extras=True)["it"]
    return field.type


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
