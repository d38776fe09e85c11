"""A command or a script that another command starts."""

from collections.abc import Sequence
from typing import NamedTuple

from narrows.shell.state import State
from narrows.shell.words import UNKNOWN


class Launch(NamedTuple):
    state: State
    words: Sequence[str] = ()
    script: str | None = None
    """Shell text that it runs, in place of `words`."""
    keeps_input: bool = True


def shell(state: State, script: str, parameters: Sequence[str] = (), *, keeps_input: bool = True) -> Launch:
    """Return the launch of a new shell that runs the script."""
    return Launch(state.child().assign("@", *parameters), script=script, keeps_input=keeps_input)


def elsewhere(state: State) -> State:
    """Return the state of a command on another host or in a container."""
    return State(UNKNOWN, {}, effects=state.effects, is_remote=True)
