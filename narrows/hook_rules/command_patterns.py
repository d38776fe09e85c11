"""Matches patterns against a simple command's words.

A pattern is words. `*` matches within a word, `a|b` matches either, and `**` matches any number of words. What holds
a command matches if the command may mean it. What lets one pass matches only if the command must.
"""

from collections.abc import Sequence
from functools import lru_cache

from narrows.hook_rules import program_options
from narrows.shell.options import is_option
from narrows.shell.words import UNKNOWN, could_be, fits, is_literal, program_name

ANY_WORDS = "**"


@lru_cache(maxsize=4096)
def split(pattern: str) -> tuple[str, ...]:
    """Return the pattern's words, or raise ValueError if a quotation is not closed."""
    if "'" not in pattern and '"' not in pattern:
        return tuple(pattern.split())
    import shlex

    return tuple(shlex.split(pattern))


@lru_cache(maxsize=4096)
def programs(pattern: str) -> tuple[str, ...]:
    return tuple(program_name(each) for each in split(pattern)[0].split("|"))


def names_program(pattern: str, program: str) -> bool:
    return any(fits(program, each) for each in programs(pattern))


def may_start_with(pattern: str, arguments: Sequence[str]) -> bool:
    """Return whether the pattern's verbs may be the first operands, and its options are somewhere among the rest."""
    verbs, rest = _divided(pattern)
    places = {0}
    for word, may_be_value in _operands(arguments):
        if len(verbs) in places or (word == UNKNOWN and places and not may_be_value):
            return _has_all(rest, arguments)
        following = {place + 1 for place in places if _may_match(word, verbs[place])}
        places = following | places if may_be_value else following
    return len(verbs) in places and _has_all(rest, arguments)


def may_contain(pattern: str, arguments: Sequence[str]) -> bool:
    """Return whether the pattern's verbs come in order anywhere in the arguments, and its options are there too."""
    verbs, rest = _divided(pattern)
    remaining = iter(arguments)
    in_order = all(any(_matches(word, verb) for word in remaining) for verb in verbs)
    return (in_order and _has_all(rest, arguments)) or may_start_with(pattern, arguments)


def must_start_with(patterns: Sequence[str], program: str, arguments: Sequence[str]) -> bool:
    """Return whether one of the patterns matches, however the options that are not known take their values."""
    usable = [
        pattern for pattern in patterns if all(_must_have(each, program, arguments) for each in _options(pattern))
    ]
    verbs = [tuple(word for word in split(pattern)[1:] if not is_option(word)) for pattern in usable]
    # Each reading is what is left of each pattern. An empty remainder has matched.
    readings = {frozenset(verbs)}
    for word, may_be_value in _operands(arguments, program):
        following = {reading if () in reading else _advanced(reading, word) for reading in readings}
        readings = following | readings if may_be_value else following
    return all(() in reading for reading in readings)


def is_exactly(pattern: str, words: Sequence[str]) -> bool:
    """Return whether the command is the pattern, word for word. A last `**` allows more words."""
    expected = split(pattern)
    if not words or any(UNKNOWN in word for word in words) or not names_program(pattern, program_name(words[0])):
        return False
    if expected[-1] == ANY_WORDS:
        expected = expected[:-1]
        named = {word.partition("=")[0] for word in expected if is_option(word)}
        # A later `--context prod` would override the pattern's `--context dev`.
        if any(word.partition("=")[0] in named for word in words[len(expected) :]):
            return False
        words = words[: len(expected)]
    if len(words) != len(expected):
        return False
    pairs = zip(words[1:], expected[1:], strict=True)
    return all(word == each or (_matches(word, each) and _is_plain(word, each)) for word, each in pairs)


def only_asks_for_help(program: str, arguments: Sequence[str]) -> bool:
    if not arguments or arguments[-1] not in ("--help", "--version", "-help", "-version", "-V"):
        return False
    if len(arguments) == 1:
        return True
    is_plain = all(is_literal(word) and not is_option(word) for word in arguments[:-1])
    return is_plain and arguments[-1].endswith("help") and program not in program_options.READ_NO_LATE_OPTIONS


def _is_plain(word: str, expected: str) -> bool:
    """Return whether a wildcard in an exception may stand for this word."""
    return is_option(word) == is_option(expected) and ".." not in word.split("/") and not word.startswith(("+", ":"))


def _divided(pattern: str) -> tuple[list[str], Sequence[str]]:
    """Return the pattern's words before its first option, and those from there on."""
    words = [word for word in split(pattern)[1:] if word != ANY_WORDS]
    end = next((place for place, word in enumerate(words) if is_option(word)), len(words))
    return words[:end], words[end:]


def _options(pattern: str) -> list[str]:
    return [word for word in split(pattern)[1:] if is_option(word)]


def _operands(arguments: Sequence[str], program: str = "") -> list[tuple[str, bool]]:
    """Return each word that may be an operand, and whether it may instead be the value of the option before it."""
    found = []
    before = ""
    for word in arguments:
        if program_options.takes_value(program, before):
            word = ""
        elif not is_option(word) and not word.startswith("+"):
            is_open = is_option(before) and "=" not in before and before != "--"
            found.append((word, is_open and not program_options.is_flag(program, before)))
        before = word
    return found


def _advanced(reading: frozenset[tuple[str, ...]], word: str) -> frozenset[tuple[str, ...]]:
    following = set()
    for verbs in reading if UNKNOWN not in word[:1] else ():
        if verbs[0] == ANY_WORDS:
            following.add(verbs)
            verbs = verbs[1:]
        if _matches(word, verbs[0]):
            following.add(verbs[1:])
    return frozenset(following)


def _matches(word: str, expected: str) -> bool:
    if expected.startswith("!"):
        return not _may_match(word, expected[1:])
    return word == expected or any(fits(word, each) for each in expected.split("|"))


def _may_match(word: str, expected: str) -> bool:
    return any(could_be(word, each) for each in expected.split("|"))


def _has_all(expected: Sequence[str], arguments: Sequence[str]) -> bool:
    """Return whether each word is among the arguments. `-rf` is `-r -f`, and `--name=value` is `--name value`."""
    if not expected:
        return True
    present = [piece for word in arguments for piece in (word, *_pieces(word))]
    return all(
        any(
            all(any(_may_match(word, piece) for word in present) for piece in _pieces(choice))
            for choice in each.split("|")
        )
        for each in expected
    )


def _pieces(word: str) -> list[str]:
    if is_option(word) and "=" in word:
        return word.split("=", 1)
    if is_option(word) and not word.startswith("--") and word[1:].isalpha():
        return [f"-{letter}" for letter in word[1:]]
    return [word]


def _must_have(expected: str, program: str, arguments: Sequence[str]) -> bool:
    """Return whether the option is given, and every time as the pattern has it."""
    names = {choice.partition("=")[0] for choice in expected.split("|")}
    given = []
    for place, word in enumerate(arguments):
        if word == "--":
            break
        if word.replace("--no-", "--").partition("=")[0] not in names:
            continue
        following = "".join(arguments[place + 1 : place + 2])
        has_value = program_options.takes_value(program, word) or following in ("false", "none")
        is_value = place > 0 and program_options.takes_value(program, arguments[place - 1])
        given.append(not is_value and _matches(f"{word}={following}" if has_value else word, expected))
    return bool(given) and all(given)
