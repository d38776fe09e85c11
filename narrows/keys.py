"""What a replay knows arguments by. Waiting runs hold digests of this, so it can never change."""

import dataclasses
import re
from collections.abc import Callable, MappingView
from typing import Any

from pydantic import BaseModel

from narrows import codec
from narrows.calls import Applied
from narrows.codec import Json

OPAQUE = "<unstorable>"
"""Stands for what does not show in a key, such as an iterator or a client."""
_NAMED_OPAQUE = re.compile(r'"<unstorable \w+>"')


def text(value: object) -> str:
    """It outlasts a new field that has a default, and the renaming of a class."""
    return _NAMED_OPAQUE.sub(f'"{OPAQUE}"', codec.canonical(codec.storable(value, without_defaults)))


def digest(value: object) -> str:
    return codec.digest(text(value))


def without_defaults(value: object) -> object:
    match value:
        case Applied():
            return {"applied": value.key}  # An import marks its approvers.
        case MappingView() | range():
            return list(value)  # type: ignore[arg-type]
        case BaseModel() if not value.__pydantic_root_model__:
            return {name: each for name, each in value if _is_chosen(value, name, each)}
        case BaseModel():
            return without_defaults(vars(value)["root"])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {field.name: each for field, each in fields if not _equals(each, _default_of(field))}
    return value


def _is_chosen(model: BaseModel, name: str, value: object) -> bool:
    if (field := type(model).model_fields.get(name)) is None or field.is_required():
        return not (field and field.exclude)
    can_be_filled = isinstance(value, list | dict | set | BaseModel) or dataclasses.is_dataclass(value)
    if field.exclude or (name not in model.model_fields_set and not can_be_filled):
        return False
    return not _equals(value, lambda: field.get_default(call_default_factory=True, validated_data=vars(model)))


def _default_of(field: "dataclasses.Field[Any]") -> Callable[[], object]:
    return (lambda: field.default) if field.default_factory is dataclasses.MISSING else field.default_factory


def _equals(value: object, default: Callable[[], object]) -> bool:
    """As they are stored, since 1 == True and an array has no one answer."""
    if (usual := default()) is dataclasses.MISSING:
        return False
    stored: list[Json] = [codec.storable(each) for each in (value, usual)]
    return codec.canonical(stored[0]) == codec.canonical(stored[1])
