"""Compares, for rules, text that an agent chose and that may be another spelling of a name. Pure."""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any

from narrows.arguments import numerals
from narrows.text import names

_PART_TESTS: dict[str, Callable[[str, str], bool]] = {
    "startsWith": str.startswith,
    "endsWith": str.endswith,
    "contains": str.__contains__,
}
# Stands for the rest of the text while a part is normalised, so that `drafts/` keeps its slash. No form changes it.
_REST = "\ue000"


@dataclass(frozen=True)
class TextMatch:
    """The result of a comparison of texts."""

    as_written: bool
    is_in_doubt: bool = False
    """Another reading of the same text gives the other answer."""


def could_fit(name: str, pattern: str) -> bool:
    """Say whether any reading of the name fits any spelling of the pattern, in either case. For rules that tighten."""
    if pattern == "*":
        return True
    patterns = _caseless(names.spellings(pattern))
    fits = any(fnmatchcase(reading, each) for reading in _caseless(names.readings(name)) for each in patterns)
    return fits or names.could_lead_to(name, pattern)


def is_safe_to_compare(text: str) -> bool:
    """Say whether a standing rule may rely on comparing this text. Prose may have lines and outer spaces."""
    if len(text.split()) > 1:
        return not names.has_parent_segments(text) and not names.has_invisible_characters(text)
    return names.is_plain(text)


def equal(left: str, right: str, *, literals: Container[str]) -> TextMatch:
    """Compare two texts. One of the condition's own literals, such as `".."`, leads nowhere but where it says."""
    if left == right:
        return TextMatch(True)
    pairs = [(left, right), (right, left)]
    chosen = [(name, other) for name, other in pairs if name not in literals] or pairs
    return TextMatch(False, is_in_doubt=any(_could_be(name, other) for name, other in chosen))


def equal_numerals(left: str, right: str) -> TextMatch:
    """Compare two numerals of one value that may be text: the ids `007` and `7`, or the versions `1.10` and `1.1`."""
    is_one_number = all(map(numerals.could_be_a_decimal, (left, right))) and not numerals.has_a_fraction(left)
    return TextMatch(True, is_in_doubt=left != right and not is_one_number)


def ordered(compare: Callable[[Any, Any], bool], left: str, right: str) -> TextMatch:
    """Compare by letters. It is in doubt if reading the digits as numbers disagrees, as for `100ms` and `20ms`."""
    by_letters = compare(left, right)
    return TextMatch(by_letters, is_in_doubt=by_letters != compare(_natural_key(left), _natural_key(right)))


def has_part(test: str, text: str, part: str) -> TextMatch:
    """Apply `startsWith`, `endsWith` or `contains`."""
    holds = _PART_TESTS[test]
    before = "" if test == "startsWith" else _REST
    after = "" if test == "endsWith" else _REST
    normalised = {each.strip(_REST) for each in names.spellings(before + part + after)}
    # An owner who looks for `//` or `%2e` means just that, and not every slash or dot.
    parts = _caseless(frozenset({part, *(each for each in normalised if any(map(str.isalnum, each)))}))
    match = _over_readings(
        text, holds(text, part), lambda reading: any(holds(names.caseless(reading), each) for each in parts)
    )
    could_be_anywhere = test == "startsWith" and names.could_lead_to(text, part)
    return TextMatch(match.as_written, match.is_in_doubt or could_be_anywhere)


def passes(text: str, test: Callable[[str], bool]) -> TextMatch:
    """Apply a regular expression, which says for itself whether case matters."""
    match = _over_readings(text, test(text), test)
    return TextMatch(match.as_written, match.is_in_doubt or names.could_lead_to(text, ""))


def _over_readings(text: str, as_written: bool, test: Callable[[str], bool]) -> TextMatch:
    if not as_written:
        return TextMatch(False, is_in_doubt=any(map(test, names.readings(text))))
    # What the text has as written, only a `..` can take away.
    return TextMatch(True, is_in_doubt=names.has_parent_segments(text) and not all(map(test, names.readings(text))))


def _could_be(name: str, other: str) -> bool:
    shared = _caseless(names.readings(name)) & _caseless(names.spellings(other))
    # `.` and `/..` have an empty plain form, and are no more the empty text than any other name is.
    is_blank = not name.strip() and not other
    return bool(shared - {""}) or is_blank or (bool(other) and names.could_lead_to(name, other))


def _caseless(texts: frozenset[str]) -> set[str]:
    return {names.caseless(text) for text in texts}


def _natural_key(text: str) -> list[tuple[str, Decimal]]:
    """Return a key that sorts as the letters do, but takes each run of digits as one number."""
    parts = re.findall(r"([0-9]+)|(.)", names.plain(text), re.DOTALL)
    return [("0", Decimal(digits)) if digits else (letter, Decimal()) for digits, letter in parts]
