"""Edits a JSON document in place, so that its comments, order and layout stay as their author left them."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

Steps: TypeAlias = Sequence[str | int]
"""The keys and indexes that lead to a value."""

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*"|//[^\r\n]*|/\*.*?\*/', re.DOTALL)
_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class _Member(NamedTuple):
    """An array's item or an object's field, with its places in the text."""

    key: str | int
    start: int
    value_start: int
    end: int


class JsonText:
    """A JSON document's text. The constructor raises ValueError if it is not valid, or repeats a key."""

    def __init__(self, text: str, *, allows_comments: bool) -> None:
        self.text = text
        self._newline = "\r\n" if "\r\n" in text else "\n"
        indent = re.search(r'(?m)^([ \t]+)"', text)
        self._indent = indent[1] if indent else "  "
        json.loads(self._bare if allows_comments else text, object_pairs_hook=_refuse_repeats, parse_constant=_refuse)

    @property
    def data(self) -> Any:
        return json.loads(self._bare)

    def add(self, steps: Steps, value: object, *, key: str | None = None) -> None:
        """Add a last item to the array at `steps`, or with `key` a last field to the object there."""
        start = self._find(steps).value_start
        members, close = self._members(start)
        outer = self._margin(start)
        margin = self._margin(members[-1].start) if members else outer + self._indent
        label = "" if key is None else f"{json.dumps(key)}: "
        added = self._newline + margin + label + self._written(value, margin)
        # A comment after the last member stays on that member's line.
        place = len(self.text[:close].rstrip())
        is_one_line = "\n" not in self.text[place:close]
        self._splice(place, place, added + (self._newline + outer if is_one_line and not members else ""))
        if members:
            self._splice(members[-1].end, members[-1].end, ",")

    def replace(self, steps: Steps, value: object) -> None:
        member = self._find(steps)
        self._splice(member.value_start, member.end, self._written(value, self._margin(member.start)))

    def remove(self, steps: Steps) -> None:
        """Remove an item or a field, with its comma. Comments beside it stay."""
        members, _ = self._members(self._find(steps[:-1]).value_start)
        member = self._find(steps)
        position, bare = members.index(member), self._bare
        if position + 1 < len(members):
            comma = bare.index(",", member.end)
            self._splice(comma, comma + 1, "")
        start = len(self.text[: member.start].rstrip())
        # Whatever follows the member must not be drawn into a line comment before it.
        follows_comment = bare[start - 1].isspace()
        if follows_comment and not re.match(r"[ \t]*\r?\n", self.text[member.end :]):
            start = member.start
        self._splice(start, member.end, "")
        if position and position + 1 == len(members):
            comma = bare.index(",", members[position - 1].end)
            self._splice(comma, comma + 1, "")

    @property
    def _bare(self) -> str:
        """The text with spaces in place of its comments, so that every value is at the same place."""
        return _STRING_OR_COMMENT.sub(_blanked, self.text)

    def _find(self, steps: Steps) -> _Member:
        start = _skip(self._bare, 0)
        member = _Member("", start, start, len(self.text))
        for step in steps:
            member = next(each for each in self._members(member.value_start)[0] if each.key == step)
        return member

    def _members(self, start: int) -> tuple[list[_Member], int]:
        """Return the members of the array or object that opens at `start`, and the place where it closes."""
        bare = self._bare
        members: list[_Member] = []
        place = _skip(bare, start + 1)
        while bare[place] not in "]}":
            key, value_start = len(members), place
            if bare[start] == "{":
                key, key_end = _DECODER.raw_decode(bare, place)
                value_start = _skip(bare, key_end)
            _, end = _DECODER.raw_decode(bare, value_start)
            members.append(_Member(key, place, value_start, end))
            place = _skip(bare, end)
        return members, place

    def _margin(self, place: int) -> str:
        line = self.text[self.text.rfind("\n", 0, place) + 1 : place]
        return line[: len(line) - len(line.lstrip())]

    def _written(self, value: object, margin: str) -> str:
        return json.dumps(value, indent=self._indent).replace("\n", self._newline + margin)

    def _splice(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]


def _skip(bare: str, place: int) -> int:
    between = _BETWEEN_VALUES.match(bare, place)
    return between.end() if between else place


def _blanked(match: re.Match[str]) -> str:
    return match[0] if match[0].startswith('"') else re.sub(r"[^\r\n]", " ", match[0])


def _refuse_repeats(fields: list[tuple[str, object]]) -> None:
    names = [name for name, _ in fields]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"the key {name!r} is there twice")


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")
