"""Recognises text that spells a number. A decimal is stored as such text, and so are ids and versions. Pure."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from enum import Enum

from narrows.values import structure

_NUMERAL = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,17})?")


def number(text: str) -> Decimal | None:
    """Return the number that the text spells, exactly, or None if it spells none."""
    return Decimal(str(text)) if _NUMERAL.fullmatch(text) else None


def could_be_a_decimal(text: str) -> bool:
    """Say whether a decimal could have been stored as this text. No decimal is stored as `007`."""
    value = number(text)
    return value is not None and str(value) == text


def decimal_parameters(values: Mapping[str, object]) -> list[str]:
    """Name the parameters that hold a decimal, and no text that would pass for a decimal with a fraction.

    A request keeps these names, so that a process that lacks the tool knows a price of 1.10 from version 1.10.
    """
    found = []
    for name, value in values.items():
        leaves = list(_leaves(value))
        has_decimal = any(isinstance(leaf, Decimal) for leaf in leaves)
        if has_decimal and not any(isinstance(leaf, str) and has_a_fraction(leaf) for leaf in leaves):
            found.append(name)
    return found


def has_a_fraction(text: str) -> bool:
    value = number(text)
    return value is not None and value != value.to_integral_value()


def _leaves(value: object) -> Iterator[object]:
    held = structure.parts(value)
    if held is None:
        yield value.value if isinstance(value, Enum) else value
    for part in (held or {}).values():
        yield from _leaves(part)
