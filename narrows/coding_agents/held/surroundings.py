"""Finds the state on this machine that decides what a call would do.

It all goes into the call's arguments, so an approval given for one state is not spent on another.
"""

import hashlib
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from narrows.coding_agents.calls import ToolCall
from narrows.coding_agents.held import shell_words
from narrows.coding_agents.held.repositories import Repository
from narrows.coding_agents.held.shell_words import Invocation
from narrows.hook_rules.judge import Hold

# Files that tell a program what to do. A log or a database changes by itself, and its approval could never be used.
_INSTRUCTIONS = re.compile(r".*\.(sql|ya?ml|json|toml|tfvars|sh|py|js|tgz|whl|gz|zip)|.*tfplan|plan(\.out)?")
_MOST_REFS_SHOWN = 20


class Surroundings(NamedTuple):
    shown: dict[str, Any]
    unshown: list[object]
    """What is too long or too secret to show. The request has its digest."""


def of(call: ToolCall, holds: list[Hold]) -> Surroundings:
    if call.kind == "shell":
        return _of_command(call, holds)
    repository = Repository.around(call.directory)
    shown = {"repository": repository.name(), "branch": repository.branch} if repository else {}
    return Surroundings(shown, [_file_digest(path) for path in call.paths])


def _of_command(call: ToolCall, holds: list[Hold]) -> Surroundings:
    invocations = shell_words.invocations(call.command, call.directory)
    programs = {hold.program for hold in holds}
    held = _held_invocation(invocations, holds[0]) or Invocation([], call.directory)
    shown: dict[str, Any] = {}
    unshown: list[object] = [_named_files(each) for each in invocations]

    repository = Repository.around(held.directory) if held.directory else None
    if repository:
        git_words = held.words if holds[0].program == "git" else []
        shown |= {"repository": repository.name(git_words), "branch": repository.branch, "commit": repository.commit}
        refs = repository.refs(git_words)
        if len(refs) <= _MOST_REFS_SHOWN:
            shown["refs"] = refs
    # A push sends only commits, unless something before it makes one.
    only_pushes = programs == {"git"} and all("push" in each.words for each in invocations[: _end(invocations, held)])
    directories = {call.directory, *(each.directory for each in invocations if each.directory)}
    for each in sorted(filter(None, set(map(Repository.around, directories))), key=str):
        unshown.append(_repository_state(each, invocations, with_files=not only_pushes))

    if programs & {"kubectl", "helm"}:
        shown["kube_context"] = _kube_context()
    if programs & {"terraform", "tofu"} and held.directory:
        shown["terraform_workspace"] = _text(held.directory / ".terraform/environment").strip()
    return Surroundings(shown, unshown)


def _held_invocation(invocations: list[Invocation], hold: Hold) -> Invocation | None:
    """Return the invocation that is most like the part of the command that was held."""
    held_words = {word for each in shell_words.invocations(hold.part, Path()) for word in each.words}
    return min(invocations, key=lambda each: len(held_words ^ set(each.words)), default=None)


def _end(invocations: list[Invocation], held: Invocation) -> int:
    """Return how many invocations there are up to the last push, or up to the held one."""
    return max((n for n, each in enumerate(invocations, 1) if each is held or "push" in each.words), default=0)


def _repository_state(repository: Repository, invocations: list[Invocation], *, with_files: bool) -> list[object]:
    words = [word for each in invocations if "git" in each.words for word in each.words]
    state: list[object] = [repository.branch, repository.commit, repository.refs(words), repository.push_settings()]
    if with_files:
        state.append({name: _file_digest(repository.root / name) for name in repository.changed_files()})
        state.append(repository.untracked_files())
    return state


def _named_files(invocation: Invocation) -> list[str]:
    directory = invocation.directory
    names = [word.rpartition("=")[2].removeprefix("file://").removeprefix("@") for word in invocation.words]
    return [_file_digest(directory / name) for name in names if directory and _INSTRUCTIONS.fullmatch(name)]


def _kube_context() -> str:
    """Return the context that kubectl uses when a command names none."""
    paths = (os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")).split(os.pathsep)
    settings = "\n".join(_text(Path(path)) for path in paths)
    context = re.search(r"""(?m)^[ "]*current-context"?: *["']?([^\s"',]+)""", settings)
    return context[1] if context else ""


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", errors="replace")
    except OSError:
        return ""


def _file_digest(path: Path) -> str:
    """Return a digest of the file's content, which is empty if it is not a file that can be read."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""
