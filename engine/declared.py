"""A result as JSON data, with the help of its declared type where the value alone does not say how to write it."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter

from narrows import codec, declarations, structure
from narrows.codec import UNSTORABLE, Json


def storable_as(declared: TypeAdapter[Any], value: object) -> Json:
    """It starts from the value, since the type would drop a subclass's fields, and may spell out a secret."""
    if declared is codec.ANYTHING:
        return codec.storable(value)
    marked, hidden = codec.storable(value, _marked), declarations.excluded(declared, of_typed_dicts=True)
    if not hidden and not _has_gap(marked):
        return marked
    written: Json = None
    with suppress(Exception):
        if not structure.has_iterator(value):
            written = codec.storable(declared.dump_python(value, fallback=codec.storable, **codec.AS_JSON))
    return _pruned(_mended(codec.storable(value), marked, written), written, hidden)


def _marked(value: object) -> object:
    """Leaves two more gaps: bytes, whose encoding the type chooses, and a set, whose members have no places."""
    is_set_with_gap = isinstance(value, set | frozenset) and _has_gap(codec.storable(list(value), _marked))
    return UNSTORABLE if is_set_with_gap or isinstance(value, bytes) else value


def _has_gap(marked: Json) -> bool:
    return UNSTORABLE in codec.dumps(marked)


def _mended(stored: Json, marked: Json, written: Json) -> Json:
    if written is None or not _has_gap(marked):
        return stored
    match stored, marked, written:
        case dict(), dict(), dict() if not any(UNSTORABLE in key for key in stored):
            return {key: _mended(each, marked.get(key), written.get(key)) for key, each in stored.items()}
        case list(), list(), list() if len(stored) == len(written):
            return list(map(_mended, stored, marked, written))
    return written


def _pruned(stored: Json, written: Json, hidden: Collection[str]) -> Json:
    """Without the keys that a TypedDict excludes, of which the dict itself knows nothing."""
    if hidden and isinstance(stored, list):
        beside = written if isinstance(written, list) and len(written) == len(stored) else [None] * len(stored)
        return [_pruned(each, other, hidden) for each, other in zip(stored, beside, strict=True)]
    if hidden and isinstance(stored, dict):
        kept = written if isinstance(written, dict) else {}
        return {
            key: _pruned(it, kept.get(key), hidden) for key, it in stored.items() if key in kept or key not in hidden
        }
    return stored
