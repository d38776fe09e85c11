"""Says what a few common commands print, so that a substitution or a pipe from one of them can be read."""

from narrows.shell import escapes, finding, git, options
from narrows.shell.machine import Machine
from narrows.shell.state import Command
from narrows.shell.words import SOME_NAME, UNKNOWN, is_glob, is_literal

_NAMING = frozenset({"date", "whoami", "hostname", "uname", "nproc", "seq", "uuidgen"})
_BRANCH_QUERIES = (["branch", "--show-current"], ["rev-parse", "--abbrev-ref", "HEAD"])


def printed(command: Command, project: str, machine: Machine) -> str:
    """Return the command's output, or UNKNOWN. A list of files is given as globs that cover it."""
    program, arguments, state = command.program, command.arguments, command.state
    parsed = options.parse(arguments)
    if program in ("echo", "printf"):
        return _echoed(program, list(arguments))
    if (program == "cat" and not arguments) or program == "tee":
        return UNKNOWN if command.input is None else command.input
    if program == "pwd":
        return state.cwd
    if program in _NAMING and not any("/" in word or UNKNOWN in word for word in arguments):
        return SOME_NAME
    if len(parsed.operands) == 1 and (program == "which" or (program == "command" and parsed.has("-v"))):
        return f"{UNKNOWN}/{parsed.operands[0]}"
    if program == "mktemp" and {name for name, _ in parsed.options} <= {"-d", "-t", "-q", "--directory", "--suffix"}:
        is_temporary = parsed.has("-t") or not parsed.operands
        return f"{state.value('TMPDIR')}/tmp.{SOME_NAME}" if is_temporary else parsed.operands[0]
    if program == "find" and not any(word.startswith(("-exec", "-ok", "-printf", "-ls")) for word in arguments):
        return "\n".join(finding.reached(command))
    if program in ("grep", "rg") and parsed.has("-l --files-with-matches --files"):
        roots = parsed.operands if parsed.has("--files -e -f") else parsed.operands[1:]
        return "\n".join(f"{root}/**/{SOME_NAME}" for root in roots or ["."])
    if program == "ls" and {name for name, _ in parsed.options} <= {"-1", "-d", "-t", "-r"}:
        return "\n".join([*parsed.operands, f"./{SOME_NAME}"])
    if program in ("sort", "uniq", "head", "tail", "grep") and is_file_list(command.input):
        parsed = options.parse(arguments, "-n" if program in ("head", "tail") else "")
        is_filter = len(parsed.operands) <= (program == "grep") and not parsed.has("-o -r -R -e -f")
        return command.input or "" if is_filter else UNKNOWN
    if program == "git":
        return _from_git(list(arguments), command, project, machine)
    return UNKNOWN


def is_file_list(text: str | None) -> bool:
    """Return whether the text is globs that stand for the files which a command listed."""
    lines = (text or "").splitlines()
    return bool(lines) and all(is_glob(line) and UNKNOWN not in line and " " not in line for line in lines)


def _from_git(arguments: list[str], command: Command, project: str, machine: Machine) -> str:
    if arguments in _BRANCH_QUERIES:
        return git.repository(git.read(command), command.state, machine).branch
    if arguments == ["rev-parse", "--show-toplevel"] and command.state.cwd == project:
        return project
    if arguments[:1] == ["ls-files"] or (
        arguments[:1] in (["diff"], ["grep"]) and {"--name-only", "-l"} & {*arguments}
    ):
        return f"./**/{SOME_NAME}"
    return UNKNOWN


def _echoed(program: str, arguments: list[str]) -> str:
    if program == "echo":
        while arguments and arguments[0] in ("-n", "-e", "-E", "-ne", "-en"):
            del arguments[0]
        text = " ".join(arguments)
        # Shells differ on whether echo decodes escapes.
        return UNKNOWN if "\\" in text else text + "\n"
    if len(arguments) == 1 and "%" not in arguments[0] and is_literal(arguments[0]):
        return escapes.decode(arguments[0])
    if arguments and arguments[0] in ("%s", "%s\\n", "%s\n"):
        return "".join(argument + escapes.decode(arguments[0][2:]) for argument in arguments[1:])
    return UNKNOWN
