"""Follows the shell's built-in commands that change its folder, its variables or its aliases."""

from narrows.shell import options, output
from narrows.shell.expansion import refuse_hidden_substitution
from narrows.shell.machine import Machine
from narrows.shell.state import Command, State
from narrows.shell.words import UNKNOWN, Unreadable, is_literal

DECLARATIONS = frozenset({"export", "declare", "typeset", "local", "readonly"})
_EVALUATE_NAMES = DECLARATIONS | {"let", "[[", "[", "test", "read", "unset", "printf"}


def outcomes(command: Command, state: State, machine: Machine) -> tuple[State, State | None]:
    """Return the state if the command succeeds, and if it fails. The second is None if it cannot fail."""
    name = command.words[0]
    parsed = options.parse(command.arguments, "-v" if name == "printf" else "", stops=True)
    if name in _EVALUATE_NAMES and (name != "printf" or parsed.has("-v")):
        refuse_hidden_substitution(*command.arguments)
    if name in ("cd", "pushd", "popd"):
        moved = _moved(name, parsed.operands, command.state, state)
        is_certain = name == "popd" or (is_literal(moved.cwd) and machine.exists(moved.cwd))
        return moved, None if is_certain or ("folder", moved.cwd) in state.effects else state
    if name == "enable" or (name == "hash" and parsed.has("-p")) or name == "coproc":
        raise Unreadable(f"Narrows cannot follow what {name} does to the shell.")
    if name in DECLARATIONS:
        state = _declared(name, parsed, state)
    elif name == "alias":
        defined = [word.partition("=") for word in parsed.operands if "=" in word]
        state = state._replace(aliases={**state.aliases, **{alias: text for alias, _, text in defined}})
    elif name == "shift" or (name == "set" and (parsed.operands or "--" in command.arguments)):
        is_plain = command.arguments[:1] == ("--",) and name == "set"
        state = state.assign("@", *(parsed.operands if is_plain else [UNKNOWN]))
    elif name in ("read", "mapfile", "readarray", "getopts", "unset", "printf"):
        state = _overwritten(command, parsed, state)
    return state, state


def _moved(name: str, operands: list[str], during: State, state: State) -> State:
    stack = state.variables.get("DIRSTACK", ())
    if name == "popd":
        return state.move(stack[0] if stack and not operands else UNKNOWN).assign("DIRSTACK", *stack[1:])
    folder = operands[0] if operands else during.value("HOME") if name == "cd" else UNKNOWN
    if folder == "-":
        folder = state.value("OLDPWD")
    elif folder.startswith("+") or ("CDPATH" in during.variables and not folder.startswith(("/", "."))):
        folder = UNKNOWN
    moved = state.move(folder)
    return moved.assign("DIRSTACK", state.cwd, *stack) if name == "pushd" else moved


def _declared(name: str, parsed: options.Parsed, state: State) -> State:
    if name != "export" and parsed.has("-n -l -u"):
        raise Unreadable("It declares a variable whose value would not be the one that is assigned.")
    for word in parsed.operands:
        variable, equals, value = word.partition("=")
        if UNKNOWN in variable:
            state = state._replace(variables=dict.fromkeys(state.variables, (UNKNOWN,)))
            continue
        if equals or name == "local":
            state = state.assign(variable.partition("[")[0].rstrip("+"), value if variable.isidentifier() else UNKNOWN)
        if name == "export" or parsed.has("-x"):
            state = state._replace(exported=state.exported | {variable})
    return state


def _overwritten(command: Command, parsed: options.Parsed, state: State) -> State:
    names = parsed.values("-v") if command.words[0] == "printf" else [*command.arguments]
    names = [name for name in names if name.isidentifier()]
    if command.words[0] == "unset":
        state = state._replace(functions={name: body for name, body in state.functions.items() if name not in names})
    reads_files = command.words[0] == "read" and len(names) == 1 and output.is_file_list(command.input)
    lines = (command.input or "").splitlines() if reads_files else []
    for name in names:
        state = state.assign(name, lines[0] if len(lines) == 1 else UNKNOWN)
    return state
