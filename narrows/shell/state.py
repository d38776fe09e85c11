"""What is known about a shell at one point in a script, and the simple commands that it runs."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from narrows.shell.syntax import Node
from narrows.shell.words import UNKNOWN, absolute, program_name

MOST_STATES = 12


class State(NamedTuple):
    cwd: str
    variables: Mapping[str, tuple[str, ...]]
    """Each known variable's elements. `@` has the positional parameters."""
    exported: frozenset[str] = frozenset()
    functions: Mapping[str, Node] = {}
    aliases: Mapping[str, str] = {}
    effects: Mapping[tuple[str, str], str] = {}
    """What earlier commands did to the disk, by kind and name: a `file`'s text, a `branch`, or git's `config`."""
    is_remote: bool = False
    """Whether this is another host or a container, whose files are not those here."""

    def value(self, name: str) -> str:
        return "".join(self.variables.get(name, (UNKNOWN,))[:1])

    def assign(self, name: str, *values: str) -> "State":
        return self._replace(variables={**self.variables, name: values})

    def export(self, values: Mapping[str, str]) -> "State":
        variables = {**self.variables, **{name: (value,) for name, value in values.items()}}
        return self._replace(variables=variables, exported=self.exported | values.keys())

    def move(self, folder: str) -> "State":
        return self.assign("OLDPWD", self.cwd)._replace(cwd=absolute(folder, self.cwd))

    def note(self, kind: str, name: str, value: str) -> "State":
        return self._replace(effects={**self.effects, (kind, name): value})

    def child(self) -> "State":
        """Return the state in which a new shell starts."""
        inherited = {name: values for name, values in self.variables.items() if name in self.exported}
        return self._replace(variables=inherited, aliases={})


class Command(NamedTuple):
    """One simple command that a script may run."""

    words: tuple[str, ...]
    text: str
    """The piece of the script that it came from."""
    state: State
    input: str | None = None
    """Its standard input, or None if that is the terminal."""
    writes: tuple[str, ...] = ()
    """The files that its redirections write."""
    started_by: tuple[tuple[str, ...], ...] = ()
    """The words of the commands, such as `sudo …`, that start it."""
    unreadable: str = ""
    """Why there is no telling what it runs, if that is so."""

    @property
    def program(self) -> str:
        return program_name(self.words[0]) if self.words else ""

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.words[1:]


def distinct(states: Iterable[State]) -> list[State]:
    """Return the states without repeats. Too many become one, which knows only what they agree on."""
    kept: list[State] = []
    for state in states:
        if state not in kept:
            kept.append(state)
    return kept if len(kept) <= MOST_STATES else [merged(kept)]


def merged(states: list[State]) -> State:
    result = states[0]
    for state in states[1:]:
        names = result.variables.keys() | state.variables.keys()
        result = result._replace(
            cwd=result.cwd if result.cwd == state.cwd else UNKNOWN,
            variables={
                name: state.variables[name] if result.variables.get(name) == state.variables.get(name) else (UNKNOWN,)
                for name in names
            },
            exported=result.exported | state.exported,
            functions={**result.functions, **state.functions},
            aliases={**result.aliases, **state.aliases},
            effects={
                key: state.effects[key] if result.effects.get(key) == state.effects.get(key) else UNKNOWN
                for key in result.effects.keys() | state.effects.keys()
            },
        )
    return result
