"""Reads a `find` command: the files that it may reach, and the commands that it runs on them."""

from narrows.shell import options
from narrows.shell.launch import Launch
from narrows.shell.state import Command
from narrows.shell.words import SOME_NAME, UNKNOWN

_RUNNERS = ("-exec", "-execdir", "-ok", "-okdir")
_FD_RUNNERS = ("-x", "--exec", "-X", "--exec-batch")
_ACTIONS = (*_RUNNERS, "-delete", "-print", "-print0")
_NARROWING = ("-empty", "-path", "-ipath", "-regex", "-iregex")


def reached(command: Command) -> list[str]:
    """Return globs that cover what the command finds. `**` stands for any folders."""
    arguments = list(command.arguments)
    while arguments and arguments[0] in ("-H", "-L", "-P", "-E", "-x", "--"):
        del arguments[0]
    if "-files0-from" in arguments:
        return [UNKNOWN]
    roots = []
    while arguments and not arguments[0].startswith(("-", "(", "!")):
        roots.append(arguments.pop(0))
    alternatives: list[list[str]] = [[]]
    for word in arguments:
        if word in ("-o", "-or", ","):
            alternatives.append([])
        else:
            alternatives[-1].append(word)
    names = dict.fromkeys(_name(tests) for tests in alternatives if tests[-1:] != ["-prune"])
    return [f"{root.rstrip('/')}/**/{name}" for root in roots or ["."] for name in names]


def launches(command: Command) -> list[Launch]:
    paths = reached(command)
    found = []
    words = iter(command.arguments)
    for word in words:
        if word == "-delete":
            found.append(Launch(command.state, ["rm", "--", *paths]))
        elif word in _RUNNERS:
            template: list[str] = []
            for each in words:
                if each == ";" or (each == "+" and template[-1:] == ["{}"]):
                    break
                template.append(each)
            for path in paths:
                state = command.state.move(path.rpartition("/")[0]) if word.endswith("dir") else command.state
                name = "./" + path.rpartition("/")[2] if word.endswith("dir") else path
                found.append(Launch(state, [each.replace("{}", name) for each in template]))
    return found


def fd_launches(command: Command) -> list[Launch]:
    """Return the command that `fd --exec` runs."""
    words = command.arguments
    start = next((place for place, word in enumerate(words) if word in _FD_RUNNERS), None)
    if start is None:
        return []
    parsed = options.parse(words[:start], "-e --extension -t --type -d --max-depth -E --exclude --search-path")
    roots = parsed.operands[1:] + parsed.values("--search-path") or ["."]
    template = [word for word in words[start + 1 :] if word != ";"]
    template += [] if any("{}" in word for word in template) else ["{}"]
    paths = [f"{root}/**/{SOME_NAME}" for root in roots]
    return [Launch(command.state, [word.replace("{}", path) for word in template]) for path in paths]


def _name(tests: list[str]) -> str:
    """Return a glob for the names that pass these tests before any action."""
    name = "*"
    for place, word in enumerate(tests):
        if word in _ACTIONS:
            break
        before = [each for each in tests[max(0, place - 2) : place] if each != "("]
        if before[-1:] in (["!"], ["-not"]):
            continue
        if word in ("-name", "-iname") and place + 1 < len(tests):
            return tests[place + 1].replace("/", "?")
        if word in _NARROWING:
            name = SOME_NAME
    return name
