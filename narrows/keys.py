"""What a replay knows arguments by. Waiting runs hold digests of this, so it can never change."""

import copy
import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, MappingView
from contextlib import suppress
from typing import get_origin

from pydantic import BaseModel

from narrows import codec, structure
from narrows.calls import Applied
from narrows.codec import Json

OPAQUE = "<unstorable>"
"""Stands for what does not show in a key, such as a client."""

_NAMED_OPAQUE = re.compile(r'"<unstorable \w+>"')
_CONTAINERS = (list, dict, set, tuple, frozenset)


def text(value: object) -> str:
    """It outlasts a new field that has a default."""
    return _text(value, _as_chosen)


def digest(value: object) -> str:
    return codec.digest(text(value))


def fields_of(model: BaseModel) -> dict[str, object]:
    """As it holds them: a serializer may spell equal values in two ways, so only an opaque field goes through one."""
    declared = [name for name, field in type(model).model_fields.items() if not field.exclude]
    held = {name: vars(model).get(name) for name in declared} | (model.model_extra or {})
    opaque = {name for name, value in held.items() if _is_opaque(value) and not structure.has_iterator(value)}
    if opaque:
        with suppress(ValueError, TypeError):
            dumped = codec.of_fields(model, opaque)
            by_field = dumped if isinstance(dumped, dict) and not model.__pydantic_root_model__ else {}
            held |= {name: revealed(held[name], by_field.get(name, dumped)) for name in opaque}
    return held


def revealed(value: object, data: Json) -> object:
    """The value, with only its opaque parts taken from its own JSON form, which has defaults and no classes."""
    if not _is_opaque(value):
        return value
    if isinstance(value, list | tuple) and isinstance(data, list) and len(value) == len(data):
        return list(map(revealed, value, data))
    if isinstance(value, Mapping) and isinstance(data, dict):
        if value.keys() <= data.keys():
            return {name: revealed(each, data[name]) for name, each in value.items()}
        if len(value) == len(data):
            return dict(zip(data, map(revealed, value.values(), data.values()), strict=True))
    if (
        structure.is_dataclass(value)
        and isinstance(data, dict)
        and (fields := structure.fields(value)).keys() <= data.keys()
    ):
        value = copy.copy(value)
        for name, each in fields.items():
            object.__setattr__(value, name, revealed(each, data[name]))
        return value
    return data


def spelt(given: object, validated: object, data: Json) -> str:
    """`text(given)`, with each opaque part as it is written in `data`, the JSON form of `validated`."""
    spellings: dict[object, list[Json]] = defaultdict(list)
    for part, written in _opaque_parts(validated, data):
        with suppress(TypeError):  # It has no hash.
            if written not in (known := spellings[type(part), part]):
                known.append(written)

    def reshape(value: object) -> object:
        with suppress(TypeError):
            if known := spellings.get((type(value), value)):
                return known[0] if len(known) == 1 else known
        return _as_chosen(value)

    return _text(given, reshape)


def _text(value: object, reshape: codec.Reshape) -> str:
    return _NAMED_OPAQUE.sub(f'"{OPAQUE}"', codec.canonical(codec.storable(value, reshape)))


def _opaque_parts(value: object, data: Json) -> Iterator[tuple[object, Json]]:
    pairs: Iterable[tuple[object, Json]] = ()
    if isinstance(value, BaseModel) and value.__pydantic_root_model__:
        pairs = [(vars(value)["root"], data)]
    elif isinstance(value, list | tuple) and isinstance(data, list) and len(value) == len(data):
        pairs = zip(value, data, strict=True)
    elif isinstance(value, Mapping) and isinstance(data, dict) and len(value) == len(data):
        pairs = zip(value.values(), map(data.get, value) if value.keys() == data.keys() else data.values(), strict=True)
    elif (isinstance(value, BaseModel) or structure.is_dataclass(value)) and isinstance(data, dict):
        pairs = [(getattr(value, name, None), each) for name, each in data.items()]
    elif structure.parts(value) is None and _is_opaque(value):
        yield value, data
    for pair in pairs:
        yield from _opaque_parts(*pair)


def _as_chosen(value: object) -> object:
    """Without its defaults. Its class is named, since a default may be all that tells two classes apart."""
    if isinstance(value, Applied):
        return {"applied": value.key}  # An import marks its approvers.
    if isinstance(value, MappingView | range):
        return list(value)  # type: ignore[arg-type]
    if (chosen := _chosen_fields(value)) is None:
        return value
    return {type(value).__name__.partition("[")[0]: chosen}  # A generic model's name goes on with a repr.


def _chosen_fields(value: object) -> dict[str, object] | None:
    if isinstance(value, BaseModel):
        return {name: each for name, each in fields_of(value).items() if _was_chosen(value, name)}
    if structure.is_dataclass(value):
        defaults = structure.defaults(value)
        return {name: each for name, each in structure.fields(value).items() if not _is_default(each, *defaults[name])}
    return None


def _was_chosen(model: BaseModel, name: str) -> bool:
    if (field := type(model).model_fields.get(name)) is None or field.is_required():
        return True
    value = vars(model).get(name)
    may_have_been_filled = isinstance(value, (*_CONTAINERS, BaseModel)) or dataclasses.is_dataclass(value)
    is_set = name in model.model_fields_set or may_have_been_filled
    return is_set and not _is_default(value, field.default, field.default_factory)


def _is_default(value: object, default: object, factory: object) -> bool:
    """No factory is called, since it may give another value tomorrow."""
    if (get_origin(factory) or factory) is type(value):
        return not value if isinstance(value, _CONTAINERS) else _chosen_fields(value) == {}
    return type(value) is type(default) and OPAQUE not in (said := text(value)) and said == text(default)


def _is_opaque(value: object) -> bool:
    """A model is not, since it sees to its own fields."""
    if isinstance(value, BaseModel | str):
        return False
    return OPAQUE in text(value) if (parts := structure.parts(value)) is None else any(map(_is_opaque, parts))
