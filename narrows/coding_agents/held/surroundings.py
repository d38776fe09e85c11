"""Finds the state on this machine that decides what a call would do.

It all goes into the call's arguments, so an approval given for one state is not spent on another.
"""

import hashlib
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from narrows.coding_agents.calls import ToolCall
from narrows.coding_agents.held import commands
from narrows.coding_agents.held.commands import Part
from narrows.coding_agents.held.repositories import Repository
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
    shown = {"repository": repository.name() if repository else "", "branch": repository.branch if repository else ""}
    return Surroundings(shown, [_file_digest(path) for path in call.paths])


def _of_command(call: ToolCall, holds: list[Hold]) -> Surroundings:
    programs, held_texts = {hold.program for hold in holds}, {hold.part for hold in holds}
    parts = commands.parts(call.command, call.directory, programs)
    alike = [part for part in parts if part.text == holds[0].part]
    # Of `sudo git push` and the `git push` that it starts, the rule held the one with its program.
    held = min(alike, key=lambda part: part.program != holds[0].program, default=None)
    directory = held.directory if held else call.directory
    context: dict[str, str] = {}
    shown: dict[str, Any] = {"repository": "", "branch": "", "commit": "", "context": context}
    unshown: list[object] = [_named_files(part) for part in parts]

    repository = Repository.around(directory) if directory else None
    if repository:
        git_words = held.words if held and held.program == "git" else []
        shown |= {"repository": repository.name(git_words), "branch": repository.branch, "commit": repository.commit}
        refs = repository.refs(git_words)
        if len(refs) <= _MOST_REFS_SHOWN:
            context |= refs
    if programs & {"kubectl", "k", "oc", "helm", "helmfile", "flux"}:
        context["kubernetes"] = _kube_context()
    if programs & {"terraform", "tf", "tofu"} and directory:
        context["terraform"] = _text(directory / ".terraform/environment").strip() or "default"

    # A push sends only commits, unless something before it makes one.
    last_held = max((place for place, part in enumerate(parts) if part.text in held_texts), default=len(parts))
    only_pushes = all(part.is_push or part.program == "cd" for part in parts[: last_held + 1])
    directories = {part.directory or call.directory for part in parts if part.program != "cd"}
    for each in sorted(filter(None, set(map(Repository.around, directories))), key=str):
        unshown.append(_repository_state(each, parts, with_files=not only_pushes))
    return Surroundings(shown, unshown)


def _repository_state(repository: Repository, parts: list[Part], *, with_files: bool) -> list[object]:
    words = [word for part in parts if part.program == "git" for word in part.words]
    state: list[object] = [repository.branch, repository.commit, repository.refs(words), repository.push_settings()]
    if with_files:
        state.append({name: _file_digest(repository.root / name) for name in repository.changed_files()})
        state.append(repository.untracked_files())
    return state


def _named_files(part: Part) -> list[str]:
    names = [word.rpartition("=")[2].removeprefix("file://").removeprefix("@") for word in part.words]
    return [_file_digest(part.directory / name) for name in names if part.directory and _INSTRUCTIONS.fullmatch(name)]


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
