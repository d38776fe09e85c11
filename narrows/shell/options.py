"""Divides a command's arguments into options and operands, in the manner of getopt."""

from collections.abc import Sequence
from typing import NamedTuple


class Parsed(NamedTuple):
    options: list[tuple[str, str]]
    """Each option's name and value. A cluster such as `-rf` gives one for each letter."""
    operands: list[str]

    def has(self, names: str) -> bool:
        return bool(self.values(names))

    def values(self, names: str) -> list[str]:
        return [value for name, value in self.options if name in names.split()]


def is_option(word: str) -> bool:
    return word.startswith("-") and word != "-"


def parse(arguments: Sequence[str], valued: str = "", *, stops: bool = False) -> Parsed:
    """Parse the arguments. `valued` names the options that take a value, and `stops` ends options at an operand."""
    takes_value = valued.split()
    parsed = Parsed([], [])
    words = iter(arguments)
    for word in words:
        if word == "--":
            parsed.operands.extend(words)
        elif not is_option(word):
            parsed.operands.extend([word, *words] if stops else [word])
        elif word.startswith("--") or word in takes_value:
            name, equals, value = word.partition("=")
            parsed.options.append((name, next(words, "") if name in takes_value and not equals else value))
        else:
            for place, letter in enumerate(word[1:], start=2):
                if f"-{letter}" in takes_value:
                    parsed.options.append((f"-{letter}", word[place:].removeprefix("=") or next(words, "")))
                    break
                parsed.options.append((f"-{letter}", ""))
    return parsed
