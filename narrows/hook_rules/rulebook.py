"""Reads the rules from the JSON value that the server gives, and refuses what this version does not understand."""

from collections.abc import Collection
from typing import Any, NamedTuple

FORMAT = 1
CHECKS = ("", "unreadable", "rewrites_history", "reaches_main", "deletes_outside", "writes_outside")


class Rule(NamedTuple):
    """One reason to hold a call. It holds whatever any of its fields matches."""

    name: str
    reason: str
    title: str = ""
    is_destructive: bool = False
    allows_exceptions: bool = True
    check: str = ""
    """The name of a test that no pattern can express."""
    commands: tuple[str, ...] = ()
    """Patterns whose words may come anywhere in a command, in order."""
    verbs: tuple[str, ...] = ()
    """Patterns whose words must be the command's first, apart from options."""
    unless: tuple[str, ...] = ()
    """Patterns like `verbs`, for the uses that those do not hold."""
    paths: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()


class Exceptions(NamedTuple):
    commands: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()


class Rulebook(NamedTuple):
    main_branches: tuple[str, ...]
    holds: tuple[Rule, ...]
    exceptions: Exceptions


def read(value: object) -> Rulebook:
    """Return the rules in a JSON value, or raise ValueError. To skip an unknown part could let a held call pass."""
    if not isinstance(value, dict) or value.get("format") != FORMAT:
        raise ValueError("These hook rules are in a format that this version of Narrows cannot read. Upgrade it.")
    if value.keys() != {"format", *Rulebook._fields} or not isinstance(value["holds"], list):
        raise ValueError("Hook rules need exactly a format, main_branches, a list of holds, and exceptions.")
    lists = _fields(value["exceptions"], Exceptions._fields)
    exceptions = Exceptions(**{name: _patterns(listed) for name, listed in lists.items()})
    return Rulebook(_patterns(value["main_branches"]), tuple(map(_rule, value["holds"])), exceptions)


def _rule(value: object) -> Rule:
    fields = _fields(value, Rule._fields)
    for name, field in fields.items():
        expected = type(Rule._field_defaults.get(name, ""))
        if expected is tuple:
            fields[name] = _patterns(field)
        elif not isinstance(field, expected):
            raise ValueError(f"A hook rule's {name} must be a {expected.__name__}.")
    if not fields.get("name") or not fields.get("reason"):
        raise ValueError("A hook rule needs a name and a reason.")
    if fields.get("check", "") not in CHECKS:
        raise ValueError(f"This version of Narrows has no check named {fields['check']}. Upgrade it.")
    return Rule(**fields)


def _fields(value: object, known: Collection[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("A hook rule, and the exceptions, must each be a JSON object.")
    for name in value:
        if name not in known:
            raise ValueError(f"This version of Narrows does not know the hook rule field {name}. Upgrade it.")
    return dict(value)


def _patterns(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(pattern, str) and pattern.strip() for pattern in value):
        raise ValueError("The patterns of a hook rule must be a list of text, with none empty.")
    return tuple(value)
