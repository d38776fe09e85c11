"""Functions and format strings that take some of a tool's or job's parameters, by name."""

import dataclasses
import inspect
import re
from collections import deque
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from string import Formatter
from typing import Any

from pydantic import BaseModel

from narrows.definitions import declaration, replay_keys
from narrows.pinning import fingerprints
from narrows.values import codec, labels

HOOK_SECONDS = 30.0
"""How long a hook may take, unless its tool has a longer timeout."""

# Writing a number out costs time and memory for each digit, and "1e299999999" takes an agent eleven characters.
_MOST_DIGITS = 1_000
_MOST_WIDTH_DIGITS = 4


class Hook:
    """A user's function that is called with only the arguments that it names."""

    def __init__(
        self, function: Callable[..., Any], offered: Collection[str], *, stands_for: str | None = None
    ) -> None:
        """Check that the function names only parameters in `offered`.

        For a hook that Narrows has made itself, `stands_for` is pinned in place of the function's code.
        """
        self.function, self.stands_for = function, stands_for
        self.source = fingerprints.source_of(function) if stands_for is None else {}
        self.description = declaration.description(function)
        declared = inspect.signature(function).parameters.values()
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared):
            self.needs = tuple(offered)
        else:
            self.needs = tuple(parameter.name for parameter in declared)
        _check_names(self.needs, offered)

    def __call__(self, values: Mapping[str, object]) -> Any:
        return self.function(**{name: values[name] for name in self.needs if name in values})


class _PlainFormatter(Formatter):
    """A formatter that writes each value as people are shown it, and refuses one that would be too long."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec:
            _require_short(value)
            if any(len(digits) > _MOST_WIDTH_DIGITS for digits in re.findall(r"[^\D0]\d*", format_spec)):
                raise ValueError(f"The format {codec.shorten(format_spec, 40)!r} asks for too many characters.")
            return format(value, format_spec)
        stored = codec.storable(value, self.reshape)
        items = stored if isinstance(stored, list) else [stored]
        return ", ".join(item if isinstance(item, str) else codec.canonical(item) for item in items)

    def reshape(self, value: object) -> object:
        return value


class _SummaryFormatter(_PlainFormatter):
    """A formatter that names each of these classes, since fields alone may not tell a union's members apart."""

    def __init__(self, members: Collection[type]) -> None:
        self._members = members

    def reshape(self, value: object) -> object:
        fields = codec.storable(value) if type(value) in self._members else None
        return {labels.TYPE: type(value).__name__, **fields} if isinstance(fields, dict) else value


class _NameFormatter(_PlainFormatter):
    """A formatter for `target` and `once`, which gives equal values one name however they were spelt.

    The store keeps the names that have been taken, so this output can never change.
    """

    def format_field(self, value: Any, format_spec: str) -> str:
        text = super().format_field(self.reshape(value) if isinstance(value, datetime) else value, format_spec)
        if codec.UNSTORABLE in text and not isinstance(value, str):
            raise ValueError(f"{type(value).__name__} cannot be part of a name. Write {{it!s}}, or name its id.")
        return text

    def reshape(self, value: object) -> object:
        if isinstance(value, Decimal) and value.is_finite():
            normalised = value.normalize(Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)) or Decimal()
            return format(normalised, "f" if abs(normalised.adjusted()) < 100 else "")
        if isinstance(value, datetime) and value.tzinfo:
            return value.astimezone(UTC)
        if isinstance(value, BaseModel):
            fields = replay_keys.fields_of(value)
            return self.reshape(fields["root"]) if value.__pydantic_root_model__ else fields
        return value


class Template:
    """An option such as `target=` or `summary=`, which makes text from arguments by a format string or a function."""

    def __init__(
        self,
        option: str,
        template: str | Callable[..., str],
        offered: Collection[str],
        union_members: Collection[type] = (),
    ) -> None:
        self._template: str | Hook
        self._formatter = _NameFormatter() if option in ("target", "once") else _SummaryFormatter(union_members)
        try:
            if isinstance(template, str) and template.strip():
                fields = [field for _, field, _, _ in Formatter().parse(template) if field is not None]
                self.needs = tuple(re.split(r"[.\[]", field)[0] for field in fields)
                _check_names(self.needs, offered)
                self._template = self.source = self.pattern = template
            elif inspect.isfunction(template):
                self._template = Hook(template, offered)
                self.needs, self.source = self._template.needs, ""
                self.pattern = f"a function of ({', '.join(self.needs)})"
            else:
                raise ValueError("It must be a format string or a function of the parameters.")
        except ValueError as error:
            raise ValueError(f"{option}=: {error}") from None

    @property
    def hook(self) -> Hook | None:
        """The template's function, or None if the template is a format string."""
        return None if isinstance(self._template, str) else self._template

    def render(self, values: Mapping[str, object]) -> str:
        """Return the text for these arguments."""
        if isinstance(self._template, str):
            return codec.clean(self._formatter.vformat(self._template, (), values))
        # A function may format any of its arguments in any way.
        _require_short([values.get(name) for name in self.needs])
        text = self._template(values)
        if not isinstance(text, str):
            raise ValueError(f"it returned {type(text).__name__} and not text")
        return codec.clean(text)


def _require_short(value: object) -> None:
    """Raise ValueError if the value holds a decimal that is too long to write out in full."""
    if isinstance(value, Decimal):
        if value.is_finite() and abs(value.adjusted()) > _MOST_DIGITS:
            raise ValueError(f"{value:.3g} has more than {_MOST_DIGITS:,} digits, which is too many to write out.")
    elif isinstance(value, Mapping):
        _require_short([*value, *value.values()])
    elif isinstance(value, BaseModel):
        _require_short(dict(value))
    elif dataclasses.is_dataclass(value):
        _require_short([getattr(value, field.name, None) for field in dataclasses.fields(value)])
    elif isinstance(value, list | tuple | set | frozenset | deque):
        for part in value:
            _require_short(part)


def _check_names(needs: Collection[str], offered: Collection[str]) -> None:
    for name in needs:
        if name not in offered:
            choices = ", ".join(offered) or "none"
            raise ValueError(f"It names {name!r}, which is not a parameter. It can name: {choices}.")
