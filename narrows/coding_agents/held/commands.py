"""Finds where the parts of a held command would run, and what they refer to."""

import re
from pathlib import Path
from typing import NamedTuple

from narrows.shell import git, reader, scanner
from narrows.shell.budget import Budget
from narrows.shell.machine import ThisMachine
from narrows.shell.state import Command, State
from narrows.shell.words import UNKNOWN, Unreadable, absolute, is_literal

_INPUT_FILE = re.compile(r"""(?<!<)<\s*["']?([^\s"'<>;|&()]+)""")


class Part(NamedTuple):
    """One simple command."""

    text: str
    program: str
    words: list[str]
    """Its arguments, and any file that it takes as input. `*` stands for whatever cannot be known."""
    directory: Path | None
    """Where it works, after each `cd` and an option such as git's `-C`. None if that cannot be known."""
    is_push: bool


def parts(command: str, directory: Path, programs: set[str]) -> list[Part]:
    """Return the simple commands that may run, in order. `programs` are also looked for among others' arguments."""
    start = State(str(directory), {}).export({"HOME": str(Path.home())})
    found = reader.read(command, start, str(directory), ThisMachine(), programs.__contains__, Budget())
    return [_part(each) for each in found]


def starts_background_work(command: str) -> bool:
    """Return whether the command has an `&`, after which its exit code does not cover all that it does."""
    try:
        return any(token.syntax == "&" for token in scanner.scan(command))
    except Unreadable:
        return False


def _part(command: Command) -> Part:
    folder, is_push = command.state.cwd, False
    if command.program == "git":
        invocation = git.read(command)
        folder, is_push = invocation.folder, invocation.verb == "push"
    for argument in command.arguments:
        if argument.startswith("-chdir="):
            folder = absolute(argument.removeprefix("-chdir="), folder)
    words = [word.replace(UNKNOWN, "*") for word in (*command.words, *_INPUT_FILE.findall(command.text))]
    is_here = is_literal(folder) and not command.state.is_remote
    return Part(command.text, command.program, words, Path(folder) if is_here else None, is_push)
