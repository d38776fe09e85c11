"""What a replay knows arguments by. Waiting runs hold digests of this, so it can never change."""

import dataclasses
import re
from collections.abc import Mapping, MappingView

from pydantic import BaseModel

from narrows import codec
from narrows.calls import Applied

OPAQUE = "<unstorable>"
"""Stands for what does not show in a key, such as a client."""

_NAMED_OPAQUE = re.compile(r'"<unstorable \w+>"')
_EMPTY = (list, dict, set, tuple, frozenset)


def text(value: object) -> str:
    """It outlasts a new field that has a default."""
    return _NAMED_OPAQUE.sub(f'"{OPAQUE}"', codec.canonical(codec.storable(value, _as_chosen)))


def digest(value: object) -> str:
    return codec.digest(text(value))


def _as_chosen(value: object) -> object:
    """Without its defaults. Its class is named, since a default may be all that tells two classes apart."""
    if isinstance(value, Applied):
        return {"applied": value.key}  # An import marks its approvers.
    if isinstance(value, MappingView | range):
        return list(value)  # type: ignore[arg-type]
    if isinstance(value, BaseModel):
        return {type(value).__name__: _of_model(value)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field: getattr(value, field.name) for field in dataclasses.fields(value)}
        chosen = {f.name: each for f, each in fields.items() if not _is_default(each, f.default, f.default_factory)}
        return {type(value).__name__: chosen}
    return value


def _of_model(model: BaseModel) -> object:
    """Its own serializers say what each field is, but they would flatten the models and dataclasses inside it."""
    dumped = model.model_dump(round_trip=True, by_alias=False, warnings=False)
    if model.__pydantic_root_model__:
        return root if _has_fields(root := vars(model)["root"]) else dumped
    if not isinstance(dumped, dict):
        return dumped
    chosen = {}
    for name, plain in dumped.items():
        field, value = type(model).model_fields.get(name), vars(model).get(name)
        # One that was left unset may since have been filled in place.
        is_unset = name not in model.model_fields_set and not (isinstance(value, _EMPTY) or _has_fields(value))
        if not (
            field and not field.is_required() and (is_unset or _is_default(value, field.default, field.default_factory))
        ):
            chosen[name] = value if _has_fields(value) else plain
    return chosen


def _has_fields(value: object) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_has_fields, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, BaseModel) or dataclasses.is_dataclass(value)


def _is_default(value: object, default: object, factory: object) -> bool:
    """No factory is called, since it may give another value tomorrow."""
    if factory in _EMPTY:
        return isinstance(value, _EMPTY) and not value
    return type(value) is type(default) and OPAQUE not in (said := text(value)) and said == text(default)
