"""How values become stored text: totally for results and errors, exactly for arguments."""

import base64
import hashlib
import json
import math
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from functools import partial
from typing import Any, TypeAlias

from pydantic import BaseModel, JsonValue, TypeAdapter
from pydantic_core import to_jsonable_python

from narrows import concealing, limits, structure

Json: TypeAlias = JsonValue
Arguments: TypeAlias = dict[str, Json]
Reshape: TypeAlias = Callable[[object], object]

ANYTHING: TypeAdapter[Any] = TypeAdapter(Any)
UNSTORABLE = "<unstorable "
AS_JSON: dict[str, Any] = {"mode": "json", "round_trip": True, "by_alias": False, "warnings": False}

_SURROGATE = re.compile("[\ud800-\udfff]")
# Past this, CPython and pydantic refuse to convert between an integer and its digits.
_LONGEST_INTEGER_BITS = 14_000
# Leaves room, under the JSON parser's own limit of 200, for the record that wraps a result.
_DEEPEST_RESULT = 100
_EXCERPT_CHARACTERS = 4_000
_PLAIN = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
_SORTED = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), sort_keys=True)


def dumps(data: object) -> str:
    return _PLAIN.encode(data)


def canonical(data: object) -> str:
    """Text that is equal for equal data, whatever the order of its keys."""
    return _SORTED.encode(data)


def loads(text: str) -> Any:
    return json.loads(text)


def parse(sent: str | bytes) -> Json:
    """JSON from outside. Raises ValueError for what could be read in two ways, or could not be stored."""
    try:
        data: Json = json.loads(sent, object_pairs_hook=_distinct)
        dumps(data).encode()
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return data


def _distinct(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(data := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the field {shorten(name, 100)!r} is given twice")
    return data


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def digest_of(data: object) -> str:
    return digest(canonical(data))


def size(data: Json) -> int:
    return len(dumps(data).encode())


def clean(text: str) -> str:
    """Text that every database can hold, with a visible mark where it could not."""
    return _SURROGATE.sub(lambda match: f"<U+{ord(match[0]):04X}>", text.replace("\0", "\u2400"))


def shorten(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[: characters - 1] + "\u2026"


def message_of(error: BaseException, censor: Callable[[str], str] = str) -> str:
    try:
        message = concealing.conceal(censor(str(error)))
    except Exception:
        message = "<unprintable message>"
    return shorten(clean(message), _EXCERPT_CHARACTERS)


def describe(error: BaseException, censor: Callable[[str], str] = str) -> str:
    message = message_of(error, censor)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def excerpt(data: Json, most_bytes: int) -> Json:
    """The data itself if it fits, and otherwise its marked beginning with a digest of the whole."""
    text = dumps(data)
    length = len(text.encode())
    if length <= most_bytes:
        return data
    start = text[: min(_EXCERPT_CHARACTERS, most_bytes // 8)]
    return {"excerpt": start, "of_bytes": length, "sha256": digest(text)}


def storable(value: object, reshape: Reshape | None = None) -> Json:
    """Any value as JSON data. It never raises: what JSON cannot hold gets a visible substitute.

    `reshape` sees each part first, and gives what to store in its place.
    """
    return _storable(value, (), reshape)


def _storable(value: object, within: tuple[int, ...], reshape: Reshape | None) -> Json:
    if id(value) in within:
        return "<circular reference>"
    if len(within) >= _DEEPEST_RESULT:
        return "<nested too deeply>"
    try:
        inner = partial(_storable, within=(*within, id(value)), reshape=reshape)
        return _convert(reshape(value) if reshape else value, inner)
    except Exception:
        # No repr: it may hold a secret, or an address that differs on every replay.
        return f"{UNSTORABLE}{type(value).__name__}>"


def _convert(value: object, inner: Callable[[object], Json]) -> Json:
    match value:
        case None | bool():
            return value
        case Enum():
            return inner(value.value)
        case str():
            return clean(concealing.conceal(value))
        case int():
            return int(value) if value.bit_length() <= _LONGEST_INTEGER_BITS else f"<integer {value:#x}>"
        case float():
            return float(value) if math.isfinite(value) else json.dumps(value)
        case bytes() | bytearray():
            return _from_bytes(bytes(value))
        case Mapping():
            return {_key(key): inner(item) for key, item in value.items()}
        case set() | frozenset():
            return sorted((inner(item) for item in value), key=canonical)
        case list() | tuple() | deque():
            return [inner(item) for item in value]
        case BaseModel():
            return inner(value.model_dump(round_trip=True, by_alias=False, warnings=False))
        case Iterator():
            raise TypeError("It may never end.")
    if structure.is_dataclass(value):
        return {name: inner(each) for name, each in structure.fields(value).items()}
    return inner(to_jsonable_python(value))


def _key(key: object) -> str:
    stored = storable(key)
    return stored if isinstance(stored, str) else dumps(stored)


def _from_bytes(value: bytes) -> str:
    try:
        return clean(concealing.conceal(value.decode()))
    except UnicodeDecodeError:
        return f"<bytes base64:{base64.b64encode(value).decode()}>"


def decode(adapter: TypeAdapter[Any], data: Json) -> Any:
    return adapter.validate_json(dumps(data), by_name=True)


def restore(adapter: TypeAdapter[Any], data: Json) -> Any:
    """A stored result as its declared type, or in its stored form if it does not fit."""
    try:
        return decode(adapter, data)
    except Exception:
        return loads(dumps(data))


def exact(adapter: TypeAdapter[Any], value: object, *, exclude_unset: bool = False) -> Json:
    """The value as JSON data with its sets sorted. Raises ValueError where that would lose something."""
    _check_nesting(value)
    data = adapter.dump_python(value, exclude_unset=exclude_unset, **AS_JSON)
    settled = _settle(value, data, 1)
    dumps(settled).encode()
    concealing.require_none(settled)
    return settled


def of_fields(model: BaseModel, names: set[str]) -> Json:
    """Those fields as the model writes them in JSON, with their sets sorted."""
    include = None if model.__pydantic_root_model__ else names  # It would choose among the root's own items.
    return _settle(model, model.model_dump(include=include, fallback=storable, **AS_JSON), 1)


def _check_nesting(value: object, depth: int = 1) -> None:
    """Before pydantic sees it, which would call great depth a circular reference."""
    if isinstance(value, list | dict):
        limits.enforce("nesting", depth, "The nesting")
        for item in value.values() if isinstance(value, dict) else value:
            _check_nesting(item, depth + 1)


def _settle(value: object, data: Json, depth: int) -> Json:
    """Walks a value beside its JSON form, which no longer shows what was a set or a NaN."""
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a finite number")
    if isinstance(data, list | dict):
        limits.enforce("nesting", depth, "The nesting")
    if isinstance(value, BaseModel) and value.__pydantic_root_model__:
        value = vars(value)["root"]
    if isinstance(data, list):
        sized = isinstance(value, list | tuple | deque | set | frozenset) and len(value) == len(data)
        originals: Any = value if sized else data
        items = [_settle(original, item, depth + 1) for original, item in zip(originals, data, strict=True)]
        return sorted(items, key=canonical) if isinstance(value, set | frozenset) else items
    if isinstance(data, dict):
        if isinstance(value, Mapping):
            if len(value) != len(data):
                raise ValueError("two of its keys are the same once they are text")
            originals = [value.get(key, beside) for key, beside in zip(data, value.values(), strict=True)]
        else:
            originals = [getattr(value, key, None) for key in data]
        pairs = zip(originals, data.items(), strict=True)
        return {key: _settle(original, item, depth + 1) for original, (key, item) in pairs}
    return data
