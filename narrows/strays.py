"""Fields that pydantic would drop without a word. One that is misspelt must not become its default."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from narrows import codec, declarations
from narrows.codec import Json

_STRAY = ("extra_forbidden", "unexpected_keyword_argument")
_MOST_TRIED = 20
"""Each field that is tried validates all the data again."""

_Place = Sequence[int | str]


def require_none(adapter: TypeAdapter[Any], data: Json) -> None:
    """For valid data from outside. Raises ValueError, unless one of the type's classes sets `extra` itself."""
    if not isinstance(data, list | dict) or not (places := _undeclared(adapter, data)):
        return
    whole = _as_set(adapter, data)
    is_steady = whole == _as_set(adapter, data)
    for alike in _likeliest_first(places)[:_MOST_TRIED]:
        # A validator may have read it, or it may belong to another member of a union.
        if not is_steady or whole == _as_set(adapter, _without(data, alike)):
            raise ValueError(f"it has no field {codec.shorten(codec.clean(str(alike[0][-1])), 100)!r}.")


def _likeliest_first(places: list[_Place]) -> list[list[_Place]]:
    """A list's items go together. In a union, the member that got furthest is meant, and no member has the stray."""
    groups, blamed = defaultdict(list), Counter(place[-1] for place in places)
    for place in places:
        groups[tuple(step for step in place if isinstance(step, str))].append(place)
    return sorted(groups.values(), key=lambda alike: (len(alike[0]), blamed[alike[0][-1]]), reverse=True)


def _undeclared(adapter: TypeAdapter[Any], data: Json) -> list[_Place]:
    try:
        adapter.validate_json(codec.dumps(data), by_name=True, extra="forbid")
    except ValidationError as error:
        if not declarations.takes_extra(adapter):
            derived = declarations.derived(adapter)
            return [each["loc"] for each in error.errors() if each["type"] in _STRAY and each["loc"][-1] not in derived]
    return []


def _as_set(adapter: TypeAdapter[Any], data: Json) -> Json:
    """What the data sets, or None if it is not valid."""
    try:
        return codec.exact(adapter, codec.decode(adapter, data), exclude_unset=True)
    except Exception:
        return None


def _without(data: Json, places: list[_Place]) -> Json:
    copy: Json = codec.loads(codec.dumps(data))
    for *path, name in places:
        part = copy
        for step in path:  # A step that leads nowhere names a member of a union.
            if isinstance(part, dict):
                part = part.get(str(step), part)
            elif isinstance(part, list) and isinstance(step, int) and step < len(part):
                part = part[step]
        if isinstance(part, dict):
            part.pop(str(name), None)
    return copy
