"""Says which files a simple command deletes or writes."""

import re
from typing import Literal, NamedTuple

from narrows.shell import git, interpreters, options, programs
from narrows.shell.state import Command
from narrows.shell.words import SOME_NAME, UNKNOWN, absolute

How = Literal["deletes", "replaces", "writes", "names"]

_DELETERS = frozenset({"rm", "rmdir", "unlink", "shred", "srm", "trash", "trash-put", "rimraf", "del-cli"})
_COPIERS = {
    "cp": "-t --target-directory -S",
    "mv": "-t --target-directory -S",
    "ln": "-t --target-directory -S",
    "install": "-t --target-directory -m --mode -o -g",
    "rsync": "-e --rsh --exclude --include --exclude-from --filter -f",
    "scp": "-P -i -o -F -J",
}
# The programs that write their operands, and their options that take a value.
_WRITERS = {"tee": "", "sponge": "", "truncate": "-s --size -r", "touch": "-d -t -r"}
_PERMISSIONS = frozenset({"chmod", "chown", "chgrp", "chattr"})
_OUTPUT_OPTIONS = {"curl": "-o --output", "wget": "-O --output-document", "sort": "-o --output"}


class Change(NamedTuple):
    how: How
    """`replaces` reaches everything under the path. `names` means that a program which may write was given it."""
    path: str
    """The path as the command gives it."""


def changes(command: Command) -> list[Change]:
    """Return what the command may change. A path through a link that the same call made may lead anywhere."""
    links = [path for kind, path in command.state.effects if kind == "link"]
    found = _changes(command)
    for how, path in list(found) if links else []:
        whole = absolute(path, command.state.cwd) + ("/" if how != "deletes" or path.endswith("/") else "")
        if any(whole.startswith(f"{link}/") for link in links):
            found.append(Change(how, UNKNOWN))
    return found


def _changes(command: Command) -> list[Change]:
    found = [Change("writes", path) for path in command.writes]
    program = command.program
    if program in programs.READ_ONLY:
        return found
    if program in _DELETERS:
        operands = options.parse(command.arguments, "-n -s" if program == "shred" else "").operands
        return found + [Change("deletes", path) for path in operands if path]
    if program in _COPIERS:
        return found + _copies(command)
    if program in _PERMISSIONS:
        parsed = options.parse([word for word in command.arguments if not re.fullmatch(r"-[rwxi]+", word)])
        has_mode = len(parsed.options) + len(parsed.operands) >= len(command.arguments) and not parsed.has(
            "--reference"
        )
        how: How = "replaces" if parsed.has("-R --recursive") else "writes"
        return found + [Change("replaces" if is_hidden(path) else how, path) for path in parsed.operands[has_mode:]]
    if program == "git":
        return found + _by_git(command)
    found += [Change("writes", path) for path in written(command)]
    if program == "tar" and "--remove-files" in command.arguments:
        found += [Change("deletes", path) for path in options.parse(command.arguments, "-f").operands]
    if program == "sed":
        written_by_script = re.findall(r"[wW] +(\S+)$", "\n".join(command.arguments), re.MULTILINE)
        return found + [Change("names", path) for path in written_by_script]
    if program in ("sort", "json"):
        return found
    code = interpreters.inline_code(command) if not command.unreadable else ""
    # An interpreter hands its arguments to a script, which is listed as a command of its own.
    hands_over = program in ("awk", "gawk", "mawk") or (interpreters.language(program) and not code)
    named = [word.rpartition("=")[2] for word in command.arguments if not hands_over]
    named += [word for word in re.findall(r"[\w~./-]+", code) if "/" in word or word[0] == "."] if code else []
    home = command.state.value("HOME")
    return found + [Change("names", home + path[1:] if path.startswith("~/") else path) for path in named if path]


def written(command: Command) -> list[str]:
    """Return the files that the program's arguments tell it to write."""
    program, arguments = command.program, command.arguments
    if program in _WRITERS:
        return options.parse(arguments, _WRITERS[program]).operands
    if program in _OUTPUT_OPTIONS:
        names = _OUTPUT_OPTIONS[program]
        valued = f"{names} -H -d -X -u -A -w" if program == "curl" else names
        return [path for path in options.parse(arguments, valued).values(names) if path != "-"]
    if program in ("gzip", "bzip2", "xz", "json"):
        parsed = options.parse(arguments, "--indent")
        # `python -m json.tool` writes its second operand.
        return [] if parsed.has("-c --stdout -l -t") else parsed.operands[program == "json" :]
    if program in ("aws", "gsutil") and {"cp", "sync", "rsync"} & {*arguments}:
        target = options.parse(arguments, "--profile --region --exclude --include --endpoint-url").operands[-1:]
        return [path for path in target if "://" not in path and path != "-"]
    if program in ("awk", "gawk") and "inplace" in arguments:
        return options.parse(arguments, "-i -F -v").operands[1:]
    if program == "dd":
        return [word.removeprefix("of=") for word in arguments if word.startswith("of=")]
    if program in ("sed", "perl", "ruby", "yq") and any(re.match(r"-[a-zA-Z0]*i|--in", word) for word in arguments):
        parsed = options.parse([word for word in arguments if word and not word.startswith("-i")], "-e --expression -f")
        return parsed.operands if parsed.has("-e --expression -f") else parsed.operands[1:]
    if program in ("tar", "unzip"):
        parsed = options.parse(arguments, "-C --directory -d -f")
        extracts = program == "unzip" or parsed.has("-x --extract") or "x" in "".join(arguments[:1]).partition("--")[0]
        return [f"{folder}/{SOME_NAME}" for folder in parsed.values("-C --directory -d")] if extracts else []
    return []


def _copies(command: Command) -> list[Change]:
    program = command.program
    parsed = options.parse(command.arguments, _COPIERS[program])
    if program == "rsync" and parsed.has("-n --dry-run"):
        return []
    folders = parsed.values("-t --target-directory") if program not in ("rsync", "scp") else []
    if not folders and len(parsed.operands) < 2:
        return [Change("writes", path) for path in parsed.operands if UNKNOWN in path]
    sources, target = (parsed.operands, folders[-1]) if folders else (parsed.operands[:-1], parsed.operands[-1])
    if program in ("rsync", "scp") and ":" in target.partition("/")[0]:
        target = UNKNOWN
    found = [Change("writes", target)]
    for source in sources:
        name = source.rpartition("/")[2]
        found.append(Change("replaces", f"{target}/{f'**/{SOME_NAME}' if name in ('', '.') else name}"))
    # The target may be a new name for a whole folder, unless it is plainly one to put things in.
    moves_folders = program in ("mv", "ln") or parsed.has("-r -R -a --recursive --archive")
    if moves_folders and not folders and target.rpartition("/")[2].strip("."):
        found.append(Change("replaces", target))
    if program == "mv" or parsed.has("--remove-source-files"):
        found += [Change("deletes", source) for source in sources]
    if program == "ln":
        found += [Change("names", source) for source in sources]
    if any(name.startswith("--del") for name, _ in parsed.options):
        found.append(Change("deletes", f"{target}/**/*"))
    return found


def _by_git(command: Command) -> list[Change]:
    invocation = git.read(command)
    parsed = options.parse(invocation.arguments, "-e --exclude -m")
    if invocation.verb in git.READING_VERBS or parsed.has("-n --dry-run --cached"):
        return []
    paths = [absolute(path, invocation.folder) for path in parsed.operands]
    if invocation.verb == "clean":
        return [Change("deletes", f"{path}/**/{SOME_NAME}") for path in paths or [invocation.folder]]
    if invocation.verb == "rm" or (parsed.operands[:1] == ["remove"] and parsed.has("-f --force")):
        return [Change("deletes", path) for path in paths]
    return [Change("names", path) for path in paths]


def is_hidden(path: str) -> bool:
    """Return whether the path may be a folder of settings, such as `.claude`."""
    name = path.rstrip("/").rpartition("/")[2]
    return name.startswith(".") and name not in (".", "..")
