"""What a value is made of."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeGuard

from pydantic import BaseModel
from pydantic.fields import FieldInfo

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


def is_dataclass(value: object) -> TypeGuard["DataclassInstance"]:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def fields(dataclass: "DataclassInstance") -> dict[str, object]:
    """Without those that pydantic is told to exclude, which may be secrets."""
    resolved = getattr(dataclass, "__pydantic_fields__", {})
    shown = {}
    for field in dataclasses.fields(dataclass):
        marks = [resolved.get(field.name), field.default, *getattr(field.type, "__metadata__", ())]
        if not any(isinstance(mark, FieldInfo) and mark.exclude for mark in marks):
            shown[field.name] = getattr(dataclass, field.name)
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
