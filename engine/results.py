"""A step's result, stored so that the job sees the same on every replay or its owner is told."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, TypeAdapter

from narrows import codec, structure
from narrows.codec import Json
from narrows.parameters import explain


class NoLongerFits(Exception):
    """The result fitted its declared type when it was recorded."""


def facts(declared: TypeAdapter[Any], data: Json) -> dict[str, Any]:
    try:
        filled = _filled(codec.decode(declared, data), data)
    except Exception:
        return {"result": data, "is_misfit": True}
    if filled != data:
        with suppress(Exception):  # A default may be something that cannot be stored.
            codec.decode(declared, filled)
            return {"result": data, "with_defaults": filled}
    return {"result": data}


def value(declared: TypeAdapter[Any], recorded: Mapping[str, Any]) -> Any:
    """One that never fitted comes in its stored form."""
    if recorded.get("is_misfit") or declared is codec.ANYTHING:
        return recorded["result"]
    try:
        return codec.decode(declared, recorded.get("with_defaults", recorded["result"]))
    except Exception as error:
        raise NoLongerFits(explain(error)) from None


def _filled(decoded: object, data: Json) -> Json:
    """With the defaults that decoding would make afresh each time, such as an id or the time."""
    if isinstance(data, list) and isinstance(decoded, list | tuple) and len(decoded) == len(data):
        return list(map(_filled, decoded, data))
    if not isinstance(data, dict):
        return data
    if isinstance(decoded, BaseModel):
        parts, unset = vars(decoded), type(decoded).model_fields.keys() - decoded.model_fields_set
        declared = type(decoded).model_fields
        fresh = [
            name for name in declared if name in unset and declared[name].default_factory and not declared[name].exclude
        ]
    elif structure.is_dataclass(decoded):
        parts = structure.fields(decoded)
        given = {field.name for field in dataclasses.fields(decoded) if field.init and field.name in parts}
        fresh = [name for name, (_, factory) in structure.defaults(decoded).items() if factory and name in given]
    else:
        parts, fresh = decoded if isinstance(decoded, dict) else {}, []
    made = {name: codec.storable(parts[name]) for name in fresh}
    return made | {name: _filled(parts.get(name), each) for name, each in data.items()}
