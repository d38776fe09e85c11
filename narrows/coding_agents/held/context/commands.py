"""Finds where the parts of a held command would run, and what they refer to."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from narrows.coding_agents.calls import ToolCall
from narrows.coding_agents.held.context import selectors
from narrows.hook_rules.judge import Hold
from narrows.shell import exit_codes, git
from narrows.shell.exit_codes import Cover
from narrows.shell.machine import ThisMachine
from narrows.shell.state import Command, State
from narrows.shell.words import UNKNOWN, absolute, is_literal

NOT_KNOWN = "not known"
"""What a request shows in place of a value that could turn out to be another."""

_INPUT_FILE = re.compile(r"""(?<!<)<\s*["']?([^\s"'<>;|&()]+)""")


class Part(NamedTuple):
    """One simple command."""

    command: Command
    words: list[str]
    """Its arguments, and any file that it takes as input. `*` stands for whatever cannot be known."""
    directory: Path | None
    """Where it works, after each `cd` and an option such as git's `-C`. None if that cannot be known."""
    is_push: bool
    is_held: bool
    cover: Cover
    siblings: "Sequence[Part]"
    """All the parts of the same command, among which this one is at `place`."""
    place: int

    @property
    def program(self) -> str:
        return self.command.program

    @property
    def earlier(self) -> "list[Part]":
        """The parts that may run before it, apart from those that start it."""
        return [part for part in self.siblings[: self.place] if part.command.words not in self.command.started_by]


def parts(call: ToolCall, holds: list[Hold]) -> list[Part]:
    """Return the simple commands that may run, in order. They start with the hook's own selector variables."""
    inherited = {name: value for name, value in os.environ.items() if selectors.is_selector(name)}
    start = State(str(call.directory), {}).export({**inherited, "HOME": str(Path.home())})
    programs, held = {hold.program for hold in holds}, {(hold.part, hold.program) for hold in holds}
    found: list[Part] = []
    for command, cover in exit_codes.read(call.command, start, start.cwd, ThisMachine(), programs.__contains__):
        # Of `sudo git push` and the `git push` that it starts, the rule held the one with its program.
        is_held = (command.text, command.program if is_literal(command.program) else "") in held
        is_push = command.program == "git" and git.read(command).verb == "push"
        words = [word.replace(UNKNOWN, "*") for word in (*command.words, *_INPUT_FILE.findall(command.text))]
        found.append(Part(command, words, _directory(command), is_push, is_held, cover, found, len(found)))
    return found


def _directory(command: Command) -> Path | None:
    folder = git.read(command).folder if command.program == "git" else command.state.cwd
    for argument in command.arguments:
        if argument.startswith("-chdir="):
            folder = absolute(argument.removeprefix("-chdir="), folder)
    return Path(folder) if is_literal(folder) and not command.state.is_remote else None
