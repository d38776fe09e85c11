"""An app's hook rules, as their difference from the defaults. A release that improves a default reaches every app."""

from typing import Any, TypeVar

from pydantic import BaseModel

from narrows.hook_rules import defaults

KINDS = {"commands": "command", "paths": "file", "tools": "MCP tool"}
T = TypeVar("T")


class Line(BaseModel, frozen=True):
    """A pattern that an owner added, and what they wrote about it."""

    pattern: str
    note: str = ""

    def __str__(self) -> str:
        return f"{self.pattern} # {self.note}" if self.note else self.pattern


class Lines(BaseModel, frozen=True):
    commands: tuple[Line, ...] = ()
    paths: tuple[Line, ...] = ()
    tools: tuple[Line, ...] = ()

    def of(self, kind: str) -> tuple[Line, ...]:
        lines: tuple[Line, ...] = getattr(self, kind)
        return lines

    def carried_over(self, base: "Lines", current: "Lines") -> "Lines":
        merged = {kind: _carried_over(self.of(kind), base.of(kind), current.of(kind)) for kind in KINDS}
        return Lines(**{kind: tuple({line.pattern: line for line in lines}.values()) for kind, lines in merged.items()})


class Choices(BaseModel, frozen=True):
    off: tuple[str, ...] = ()
    """The names of the defaults that are turned off."""
    main_branches: tuple[str, ...] = tuple(defaults.RULES["main_branches"])
    holds: Lines = Lines()
    exceptions: Lines = Lines()

    def rules(self) -> dict[str, Any]:
        """Return the whole rules, in the form that the hook reads."""
        kept = [rule for rule in defaults.RULES["holds"] if rule["name"] not in self.off]
        added = [
            {"name": line.pattern, "reason": line.note or f"An owner's rule holds this {noun}.", kind: [line.pattern]}
            for kind, noun in KINDS.items()
            for line in self.holds.of(kind)
        ]
        return {
            **defaults.RULES,
            "main_branches": list(self.main_branches),
            "holds": kept + added,
            "exceptions": {kind: [line.pattern for line in self.exceptions.of(kind)] for kind in KINDS},
        }

    def carried_over(self, base: "Choices", current: "Choices") -> "Choices":
        """Return this draft's changes to `base`, made to rules that have changed since."""
        return Choices(
            off=_carried_over(self.off, base.off, current.off),
            main_branches=_carried_over(self.main_branches, base.main_branches, current.main_branches),
            holds=self.holds.carried_over(base.holds, current.holds),
            exceptions=self.exceptions.carried_over(base.exceptions, current.exceptions),
        )

    def changes_since(self, before: "Choices") -> list[str]:
        """Return a short phrase for each difference from an earlier version."""
        changes = [f"Turned off {name}" for name in self.off if name not in before.off]
        changes += [f"Turned on {name}" for name in before.off if name not in self.off]
        if self.main_branches != before.main_branches:
            changes.append(f"Set the main branches to {' '.join(self.main_branches)}")
        lists = [("a hold", before.holds, self.holds), ("an exception", before.exceptions, self.exceptions)]
        for what, old, new in lists:
            for kind, noun in KINDS.items():
                was, now = old.of(kind), new.of(kind)
                changes += [f"Added {what} for the {noun} {line}" for line in now if line not in was]
                changes += [f"Removed {what} for the {noun} {line}" for line in was if line not in now]
        return changes


def _carried_over(draft: tuple[T, ...], base: tuple[T, ...], current: tuple[T, ...]) -> tuple[T, ...]:
    kept = [each for each in current if each in draft or each not in base]
    return (*kept, *(each for each in draft if each not in base and each not in kept))
