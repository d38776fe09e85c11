"""Reads what a shell or another interpreter is given to run."""

import re

from narrows.shell import options
from narrows.shell.launch import Launch, shell
from narrows.shell.state import Command
from narrows.shell.words import UNKNOWN, Unreadable, absolute

SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "mksh", "ash", "fish", "csh", "tcsh"})
INTERACTIVE = "It opens an interactive session, and what is typed there later is not seen."
UNSEEN_INPUT = "It runs its input, which is not known until it runs."

# For each language, the options that take code, and the others that take a value.
_LANGUAGES = {
    "python": ("-c", "-m -W -X"),
    "node": ("-e --eval -p --print", "-r --require --import --loader"),
    "perl": ("-e -E", "-I -M"),
    "ruby": ("-e", "-I -r"),
    "php": ("-r", "-d -c -S -t"),
}
_ASKS_ONLY = "-V -v --version -h --help --test --run -S -m -i --check"
_ACTS = (
    r"\b(subprocess|child_process|pexpect|pty|rmtree|rm_rf?|rmSync|rmdir\w*|removedirs|unlink\w*|popen\w*|Popen|"
    r"passthru|shell_exec|proc_open|__import__|execSync|execFile\w*|spawn\w*|os\.(system|remove|exec\w+)|fs\.rm|File\.delete|FileUtils)\b"
    r"|(?<![\w.])(system|exec|eval)\s*[(\"'$]|from os import"
)
_SED_RUNS = r"^[\d$,]*e(\s|$)|^s/[^/]*/[^/]*/[gi]*e[gi]*$"
_AWK_ACTS = r'\bsystem\s*\(|\|\s*getline|\bprintf?\b[^;}]{0,200}[^|"]\|&?\s*"[\w/]'


def language(program: str) -> str:
    """Return the language that a program such as `python3.12` runs, or nothing."""
    name = program.rstrip("0123456789.").replace("nodejs", "node").replace("pypy", "python")
    return name if name in _LANGUAGES else ""


def runs_given_text(command: Command) -> bool:
    """Return whether a program that usually runs nothing, or only a file, is given commands in its own language."""
    if command.program == "make":
        parsed = options.parse(command.arguments, "-f --file --makefile -C --eval -E")
        makefiles = parsed.values("-f --file --makefile")
        return parsed.has("--eval -E") or any(path == "-" or path.startswith("/dev/") for path in makefiles)
    if command.program in ("bun", "deno"):
        return command.arguments[:1] in (("-e",), ("--eval",), ("eval",), ("repl",))
    if command.program == "sed":
        return any(re.search(_SED_RUNS, word) for word in command.arguments if "e" in word and len(word) < 2000)
    return command.program == "crontab" and command.arguments not in (("-l",), ("-r",))


def shell_launches(command: Command) -> list[Launch]:
    arguments = ["-" + word[1:] if word.startswith("+") else word for word in command.arguments]
    parsed = options.parse(arguments, "-o -O --rcfile --init-file", stops=True)
    operands = list(command.arguments[len(arguments) - len(parsed.operands) :])
    if parsed.has("--version --help") or (command.arguments[:1] == ("-n",) and len(parsed.options) == 1):
        return []
    if parsed.has("-c --command"):
        script = "".join(parsed.values("--command")) or "".join(operands[:1])
        launch = shell(command.state, script, operands[2:])
        return [launch._replace(state=launch.state.assign("0", *operands[1:2]))]
    if parsed.has("-s") or not operands:
        return [shell(command.state, _input(command), operands, keeps_input=False)]
    text = script_text(command, operands[0])
    if text is None:
        return [Launch(command.state, [absolute(operands[0], command.state.cwd), *operands[1:]])]
    return [shell(command.state, text, operands[1:], keeps_input=False)]


def script_text(command: Command, path: str) -> str | None:
    """Return a script's text if the same call supplies it, or None for a file that was there already."""
    if path in ("-", "/dev/stdin", "/dev/fd/0"):
        return _input(command)
    whole = absolute(path, command.state.cwd)
    if UNKNOWN in path.rpartition("/")[2] or whole.startswith(("/dev/fd/", "/dev/std", "/dev/tcp/", "/proc/")):
        raise Unreadable("It runs a script that is not known until it runs.")
    return command.state.effects.get(("file", whole))


def inline_code(command: Command) -> str:
    """Return the code that an interpreter is given in its arguments or on its input."""
    if command.program in ("awk", "gawk", "mawk"):
        return "".join(options.parse(command.arguments, "-F -v -f").operands[:1])
    if not language(command.program):
        return ""
    parsed = _parse(command)
    code = parsed.values(_LANGUAGES[language(command.program)][0])
    if code:
        return "\n".join(code)
    if parsed.operands[:1] in (["-"], ["/dev/stdin"]) or not (parsed.operands or parsed.has(_ASKS_ONLY)):
        return _input(command)
    return ""


def language_launches(command: Command) -> list[Launch]:
    """Return the module or script that an interpreter starts, and refuse inline code that plainly acts."""
    code = inline_code(command)
    name = language(command.program)
    if not name:
        if re.search(_AWK_ACTS, code):
            raise Unreadable("Its awk program starts other programs.")
        return []
    has_backticks = name in ("perl", "ruby", "php") and re.search(r"`|\bqx\b|%x", code)
    if code.strip(UNKNOWN + " \n") == "" and UNKNOWN in code:
        raise Unreadable(UNSEEN_INPUT)
    if code and (has_backticks or re.search(_ACTS, code)):
        raise Unreadable("Its inline code may start programs or delete files, and only shell can be read.")
    parsed = _parse(command)
    if name == "python" and parsed.has("-m"):
        module = parsed.values("-m")[0]
        return [Launch(command.state, [module.partition(".")[0], *parsed.operands])]
    if name == "python" and parsed.has("-i"):
        raise Unreadable(INTERACTIVE)
    if code or not parsed.operands:
        return []
    # The script is not shell, so its text is not read even if the same call wrote it.
    return [Launch(command.state, [parsed.operands[0].rpartition("/")[2], *parsed.operands[1:]])]


def _parse(command: Command) -> options.Parsed:
    arguments = list(command.arguments)
    name = language(command.program)
    if name == "python" and "-m" in arguments and "-c" not in arguments[: arguments.index("-m")]:
        # What follows the module's name is the module's own.
        end = arguments.index("-m") + 2
        if not options.parse(arguments[:end], "-m -W -X").operands:
            arguments.insert(end, "--")
    return options.parse(arguments, " ".join(_LANGUAGES[name]), stops=True)


def _input(command: Command) -> str:
    if command.input is None:
        raise Unreadable(INTERACTIVE)
    if command.input == UNKNOWN:
        raise Unreadable(UNSEEN_INPUT)
    return command.input
