"""Finds the commands that a command starts, such as the one after `sudo`."""

from collections.abc import Callable
from typing import NamedTuple

from narrows.shell import containers, finding, git, interpreters, options, programs
from narrows.shell.launch import Launch, shell
from narrows.shell.machine import Machine
from narrows.shell.state import Command
from narrows.shell.words import UNKNOWN, Unreadable, names, program_name


class Wrapper(NamedTuple):
    valued: str = ""
    """Its options that take a value, apart from those below."""
    skips: int = 0
    """How many operands come before the command."""
    script: str = ""
    """Its options whose value is shell text."""
    folder: str = ""
    """Its options whose value is the folder to run in."""
    joins: bool = False
    """Whether it joins its operands and gives them to a shell."""
    opens_shell: bool = False
    """Whether it opens a shell when it is given no command."""


_NPX = Wrapper("-p --package -w --workspace --prefix --filter", script="-c --call")
_UV = Wrapper("--with --from -p --python --project --package --extra --group --env-file --spec", folder="--directory")
_SU = Wrapper("-s --shell -g -G", skips=1, script="-c --command", opens_shell=True)
_WRAPPERS = {
    **dict.fromkeys(("nohup", "setsid", "busybox", "unbuffer", "chronic", "caffeinate", "corepack"), Wrapper()),
    **dict.fromkeys(("npx", "bunx", "pnpx", "npm exec", "npm x", "pnpm exec", "pnpm dlx", "bun x"), _NPX),
    **dict.fromkeys(("yarn dlx", "yarn exec"), _NPX),
    **dict.fromkeys(("uvx", "uv run", "uv tool run", "pipx run"), _UV),
    **dict.fromkeys(("poetry run", "pipenv run", "pdm run", "hatch run", "rye run", "bundle exec"), Wrapper()),
    **dict.fromkeys(("conda run", "mamba run", "micromamba run"), Wrapper("-n --name -p --prefix", folder="--cwd")),
    **dict.fromkeys(("poetry shell", "pipenv shell", "hatch shell"), Wrapper(opens_shell=True)),
    "sudo": Wrapper("-u --user -g --group -h --host -p --prompt -C -r -t -T -U -R", folder="-D --chdir"),
    "doas": Wrapper("-u -C"),
    "su": _SU,
    "runuser": _SU._replace(valued="-u --user -s -g -G", skips=0),
    "env": Wrapper("-u --unset -P", script="-S --split-string", folder="-C --chdir"),
    "exec": Wrapper("-a"),
    "time": Wrapper("-f --format -o --output"),
    "timeout": Wrapper("-s --signal -k --kill-after", skips=1),
    "nice": Wrapper("-n --adjustment"),
    "ionice": Wrapper("-c --class -n --classdata"),
    "stdbuf": Wrapper("-i -o -e"),
    "taskset": Wrapper(skips=1),
    "chroot": Wrapper(skips=1, opens_shell=True),
    "flock": Wrapper("-w --timeout -E", skips=1, script="-c --command"),
    "strace": Wrapper("-e -o -p -s -u"),
    "script": Wrapper(skips=1, script="-c --command", opens_shell=True),
    "sshpass": Wrapper("-p -f -d"),
    "watch": Wrapper("-n --interval", joins=True),
    "nix-shell": Wrapper(skips=1000, script="--run --command", opens_shell=True),
}
_FIRST_WORDS = frozenset(name.split()[0] for name in _WRAPPERS)
_XARGS_VALUED = "-I -J -n --max-args -P --max-procs -L -s -d --delimiter -E -a --arg-file"
_COMMAND_VARIABLES = names(
    "EDITOR VISUAL PAGER GIT_EDITOR GIT_PAGER GIT_SEQUENCE_EDITOR GIT_SSH_COMMAND GIT_EXTERNAL_DIFF"
)
_OTHER_RUNNERS = frozenset({"at", "batch", "pwsh", "powershell", "cmd"})


def launches(command: Command, machine: Machine, is_watched: Callable[[str], bool]) -> list[Launch]:
    """Return what the command starts, or raise Unreadable. `is_watched` says whether a rule names a program."""
    program = command.program
    if "/" in command.words[0]:
        text = command.state.effects.get(("file", programs.path_of(command)))
        if text is not None and not (text.startswith("#!") and "sh" not in text.partition("\n")[0]):
            return [shell(command.state, text, command.arguments)]
    if program in interpreters.SHELLS:
        return interpreters.shell_launches(command)
    if interpreters.language(program) or program in ("awk", "gawk", "mawk"):
        return interpreters.language_launches(command)
    if program == "git":
        return git.launches(command, machine)
    if program.startswith("git-") or program == "hub":
        verb = [] if program == "hub" else [program.removeprefix("git-")]
        return [Launch(command.state, ["git", *verb, *command.arguments])]
    if program in containers.DOCKERS:
        return containers.docker_launches(command)
    if program in _READERS:
        return _READERS[program](command)
    if program in _OTHER_RUNNERS or interpreters.runs_given_text(command):
        raise Unreadable(f"Narrows cannot read what {program} is given to run.")
    if program in _FIRST_WORDS and (wrapped := _wrapped(command)) is not None:
        return wrapped
    if program in ("npm", "pnpm", "yarn", "bun"):
        return _package_binaries(command, is_watched)
    if program in programs.START_NOTHING:
        return []
    return _guesses(command, is_watched)


def from_variables(command: Command) -> list[Launch]:
    """Return the commands that the script has put in variables such as `EDITOR`, which the command may start."""
    given = command.state.exported & _COMMAND_VARIABLES
    without = command.state._replace(exported=command.state.exported - given)
    return [shell(without, command.state.value(name)) for name in sorted(given)]


def _wrapped(command: Command) -> list[Launch] | None:
    name, arguments = command.program, list(command.arguments)
    while name not in _WRAPPERS:
        operands = options.parse(arguments, f"{_UV.valued} {_NPX.valued} --directory -C", stops=True).operands
        if not operands or name.count(" ") == 2:
            return None
        name, arguments = f"{name} {operands[0]}", operands[1:]
    wrapper = _WRAPPERS[name]
    valued = f"{wrapper.valued} {wrapper.script} {wrapper.folder}"
    parsed = options.parse([word for word in arguments[:1] if word != "-"] + arguments[1:], valued, stops=True)
    given, words = list(parsed.options), parsed.operands
    for _ in range(min(wrapper.skips, len(words))):
        parsed = options.parse(words[1:], valued, stops=True)
        given, words = given + parsed.options, parsed.operands
    parsed = options.Parsed(given, words)

    state = command.state
    for folder in parsed.values(wrapper.folder):
        state = state.move(folder)
    while words and "=" in words[0] and words[0].partition("=")[0].isidentifier():
        variable, _, value = words[0].partition("=")
        state, words = state.export({variable: value}), words[1:]
    if scripts := parsed.values(wrapper.script):
        return [shell(state, f'{script} "$@"' if name == "env" else script, words) for script in scripts]
    if wrapper.joins:
        return [shell(state, " ".join(words))]
    if not words and (wrapper.opens_shell or (name in ("sudo", "doas") and parsed.has("-i -s --login --shell"))):
        return [Launch(state, ["sh"])]
    if words and wrapper in (_NPX, _UV):
        words = [programs.of_package(words[0]), *words[1:]]
    return [Launch(state, words)]


def _package_binaries(command: Command, is_watched: Callable[[str], bool]) -> list[Launch]:
    """Return the installed program that a command such as `pnpm changeset publish` starts."""
    words = options.parse(command.arguments, f"{_NPX.valued} -F -C --dir --cwd", stops=True).operands
    if words[:1] in (["workspace"], ["workspaces"]) and words[2:]:
        return [Launch(command.state, [command.program, *words[2:]])]
    if words[:1] == ["recursive"]:
        return [Launch(command.state, [command.program, *words[1:]])]
    words = words[1:] if words[:1] == ["run"] else words
    return [Launch(command.state, words)] if words and is_watched(program_name(words[0])) else []


def _xargs_launches(command: Command) -> list[Launch]:
    parsed = options.parse(command.arguments, _XARGS_VALUED, stops=True)
    text = UNKNOWN if command.input is None or parsed.has("-a --arg-file -d --delimiter") else command.input
    if any(character in text for character in "'\"\\"):
        text = UNKNOWN
    marks = parsed.values("-I -J") or [mark or "{}" for mark in parsed.values("-i --replace")]
    template = parsed.operands or ["echo"]
    if marks:
        commands = [[word.replace(marks[-1], line.strip()) for word in template] for line in text.splitlines()]
    else:
        commands = [[*template, *text.split()]]
        if parsed.has("-n --max-args -L -l"):
            commands += [[*template, *text.split()[start:]] for start in range(1, min(len(text.split()), 50))]
    return [Launch(command.state, words, keeps_input=False) for words in commands or [template]]


def _parallel_launches(command: Command) -> list[Launch]:
    words = options.parse(command.arguments, "-j --jobs -n -N -S -a --colsep", stops=True).operands
    end = next((place for place, word in enumerate(words) if word.startswith(":::")), len(words))
    inputs = words[end + 1 :] if words[end : end + 1] == [":::"] else [UNKNOWN]
    if end == 0:
        return [shell(command.state, script) for script in inputs]
    script = " ".join(words[:end])
    script = script.replace("{}", '"$1"') if "{}" in script else f'{script} "$1"'
    return [shell(command.state, script, [each]) for each in inputs]


def _guesses(command: Command, is_watched: Callable[[str], bool]) -> list[Launch]:
    """Return the commands that a program which Narrows does not know seems to be given. It may be a wrapper."""

    def starts_command(word: str) -> bool:
        name = program_name(word)
        is_program = "/" not in word or "bin/" in word
        return is_program and (is_watched(name) or name in interpreters.SHELLS or name in ("rm", "sudo", "ssh"))

    found = []
    for place, word in enumerate(command.arguments, start=1):
        text = word.partition("=")[2] if word.startswith("--") else word
        if " " in text.strip() and any(starts_command(each) for each in _first_words(text)):
            found.append(shell(command.state, text))
        elif starts_command(word) and (place < len(command.arguments) or command.words[place - 1] == "--"):
            return [*found, Launch(command.state, command.words[place:])]
    return found


def _first_words(script: str) -> list[str]:
    commands = script.translate(str.maketrans("&|\n(", ";;;;")).split(";")
    return [command.split()[0] for command in commands if command.split()]


_READERS: dict[str, Callable[[Command], list[Launch]]] = {
    "find": finding.launches,
    "fd": finding.fd_launches,
    "xargs": _xargs_launches,
    "parallel": _parallel_launches,
    "ssh": containers.ssh_launches,
    "kubectl": containers.kubectl_launches,
    "oc": containers.kubectl_launches,
}
