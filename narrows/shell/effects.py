"""Notes what a command puts on the disk, in case a later command in the same call runs it or goes through it."""

from narrows.shell import files, options
from narrows.shell.state import Command, State
from narrows.shell.words import UNKNOWN, absolute


def of_redirections(command: Command, state: State, printed: str) -> State:
    for path in command.writes:
        state = _with_text(state, absolute(path, command.state.cwd), printed)
    return state


def of_program(command: Command, state: State, printed: str) -> State:
    program, cwd = command.program, command.state.cwd
    if program == "mkdir":
        for path in options.parse(command.arguments, "-m").operands:
            state = state.note("folder", absolute(path, cwd), "")
    elif program in ("tee", "curl", "wget", "dd"):
        downloaded = [word.rpartition("/")[2] for word in command.arguments if "://" in word]
        for path in files.written(command) + downloaded:
            state = _with_text(state, absolute(path, cwd), printed)
    elif program in ("cp", "mv", "ln"):
        operands = [absolute(path, cwd) for path in options.parse(command.arguments).operands]
        if len(operands) == 2:
            state = _after_copy(state, *operands)
            state = state.note("link", operands[1], "") if program == "ln" else state
    return state


def _after_copy(state: State, source: str, target: str) -> State:
    if ("file", source) in state.effects:
        return _with_text(state, target, state.effects["file", source])
    folder, _, name = source.rpartition("/")
    # A program under a new name is still that program.
    is_program = folder.endswith(("/usr/bin", "/local/bin", UNKNOWN)) and name.isalnum()
    return _with_text(state, target, f'{name} "$@"\n') if is_program else state


def _with_text(state: State, path: str, text: str) -> State:
    """Note a file's text. What it held earlier in the call is kept, since the write may append."""
    if path.startswith("/dev/"):
        return state
    earlier = state.effects.get(("file", path), "")
    if earlier == text and earlier:
        return state
    return state.note("file", path, earlier + text if earlier[-1:] in ("", "\n") else UNKNOWN)
