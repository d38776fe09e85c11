"""Works out, for each simple command in a script, whether the script's exit code of 0 shows that it succeeded.

`set -e` is not believed. A client may run the script inside a list of its own, where the shell ignores it.
"""

import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import pairwise

from narrows.shell import scanner, syntax
from narrows.shell.budget import Budget
from narrows.shell.machine import Machine
from narrows.shell.reader import Context, Outcome, Reader
from narrows.shell.state import Command, State
from narrows.shell.syntax import Node
from narrows.shell.tokens import Token, plain_text
from narrows.shell.words import names, program_name

# These exit 0 whatever becomes of the commands that they start.
_IGNORE_FAILURES = names("find watch trap alias setsid script")
_CONDITIONAL = names("while_statement for_statement function_definition if_statement case_statement negated_command")
_NOT_STATEMENTS = (";", "&", "{", "}", "(", ")")


class Cover(IntEnum):
    """What keeps a command's failure out of the exit code. Of several, the greatest counts."""

    NOTHING = 0
    HIDDEN = 1
    """A pipe, a later command, a condition, a substitution, a loop, a program that ignores it, or unreadable text."""
    BACKGROUND = 2


def read(
    script: str, start: State, project: str, machine: Machine, is_watched: Callable[[str], bool]
) -> list[tuple[Command, Cover]]:
    """Return the commands that `reader.read` would, each with what covers its failure."""
    reader = _CoverReader(project, machine, is_watched, Budget())
    commands = reader.read(script, start)
    # If the reading was cut short, a command may have been put in front of those that were numbered.
    is_whole = not any(command.unreadable and command.text == script and not command.words for command in commands)
    covers = reader.covers if is_whole else {}
    return [
        (command, max(covers.get(place, Cover.HIDDEN), _own_cover(command))) for place, command in enumerate(commands)
    ]


def _own_cover(command: Command) -> Cover:
    is_ignored = any(program_name(words[0]) in _IGNORE_FAILURES for words in command.started_by)
    return Cover.HIDDEN if is_ignored or command.unreadable else Cover.NOTHING


class _CoverReader(Reader):
    def __init__(self, project: str, machine: Machine, is_watched: Callable[[str], bool], budget: Budget) -> None:
        super().__init__(project, machine, is_watched, budget)
        self.covers: dict[int, Cover] = {}
        """Each command's cover, by its place in `commands`."""
        self._marks: dict[Token, Cover] = {}
        self._current = Cover.NOTHING

    def _script(self, script: str, state: State, context: Context) -> Outcome:
        root = syntax.parse(scanner.scan(script))
        has_pipefail = bool(context.started_by) and _sets_pipefail(context.started_by[-1])
        _Marker(self._marks, has_pipefail).mark(root, self._current)
        return self._node(root, [state], context)

    def _node(self, node: Node, states: list[State], context: Context) -> Outcome:
        outer, first = self._current, len(self.commands)
        # Only the scripts inside words have no marks.
        self._current = self._marks.get(node.last, max(outer, Cover.HIDDEN))
        try:
            return super()._node(node, states, context)
        finally:
            for place in range(first, len(self.commands)):
                self.covers.setdefault(place, self._current)
            self._current = outer


class _Marker:
    """Gives each token of one script its cover, in the order in which they run."""

    def __init__(self, marks: dict[Token, Cover], has_pipefail: bool) -> None:
        self._marks, self._has_pipefail = marks, has_pipefail
        self._may_have_left = False

    def mark(self, node: Node, cover: Cover, *, surely_runs: bool = True) -> None:
        self._marks[node.last] = max(cover, Cover.HIDDEN) if self._may_have_left else cover
        if node.kind == "command":
            self._command(node.last, surely_runs)
        elif node.kind == "list":
            self._list(node.children, cover, surely_runs)
        elif node.kind == "pipeline":
            for stage in node.children[::2]:
                is_seen = self._has_pipefail or stage is node.children[-1]
                self.mark(stage, cover if is_seen else max(cover, Cover.HIDDEN), surely_runs=False)
        elif node.kind in _CONDITIONAL:
            for child in node.children:
                self.mark(child, max(cover, Cover.HIDDEN), surely_runs=False)
        else:
            before = self._has_pipefail
            self._sequence(node.children, cover, surely_runs or node.kind == "subshell")
            self._has_pipefail = before if node.kind == "subshell" else self._has_pipefail

    def _command(self, token: Token, surely_runs: bool) -> None:
        words = [plain_text(word) for word in token.words]
        if words[:1] == ["set"] and "pipefail" in words:
            self._has_pipefail = _sets_pipefail(words) and (surely_runs or self._has_pipefail)
        self._may_have_left = self._may_have_left or words == ["exit", "0"]

    def _sequence(self, nodes: Sequence[Node], cover: Cover, surely_runs: bool) -> None:
        places = [place for place, node in enumerate(nodes) if node.kind not in _NOT_STATEMENTS]
        for place in places:
            if place + 1 < len(nodes) and nodes[place + 1].kind == "&":
                self.mark(nodes[place], Cover.BACKGROUND, surely_runs=False)
            else:
                own = Cover.NOTHING if place == places[-1] else Cover.HIDDEN
                self.mark(nodes[place], max(cover, own), surely_runs=surely_runs)

    def _list(self, nodes: Sequence[Node], cover: Cover, surely_runs: bool) -> None:
        while nodes[0].kind == "list":
            nodes = [*nodes[0].children, *nodes[1:]]
        last_or = max((place for place, node in enumerate(nodes) if node.kind == "||"), default=-2)
        for place in range(0, len(nodes), 2):
            # What comes before `||` may have failed, and what comes just after it may not have run.
            own = Cover.HIDDEN if place <= last_or + 1 else Cover.NOTHING
            is_needed = place == 0 or max(cover, own) == Cover.NOTHING
            self.mark(nodes[place], max(cover, own), surely_runs=surely_runs and is_needed)


def _sets_pipefail(words: Sequence[str]) -> bool:
    """Return whether the words of `set`, or of a shell, turn the option on."""
    return any(re.fullmatch(r"-[a-zA-Z]*o", option) and name == "pipefail" for option, name in pairwise(words))
