"""Finds the state on this machine that decides what a call would do.

It all goes into the call's arguments, so an approval given for one state is not spent on another.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from narrows.coding_agents.calls import ToolCall
from narrows.coding_agents.held.context import commands, destinations, environment, file_digests, push_destinations
from narrows.coding_agents.held.context.commands import Part
from narrows.coding_agents.held.context.repositories import Repository
from narrows.hook_rules.judge import Hold

_MOST_REFS_SHOWN = 20


class Surroundings(NamedTuple):
    shown: dict[str, Any]
    unshown: list[object]
    """What is too long or too secret to show. The request has its digest."""
    pushed_to: str = ""
    """For a push, the remote's address and the branch."""
    evidence: dict[str, list[str]] = {}


def of(call: ToolCall, holds: list[Hold], main_branches: Sequence[str]) -> Surroundings:
    if call.kind == "shell":
        return _of_command(call, holds, main_branches)
    repository = Repository.around(call.directory)
    shown = {"repository": repository.name(), "branch": repository.branch} if repository else {}
    return Surroundings(shown, [file_digests.of(path) for path in call.paths])


def _of_command(call: ToolCall, holds: list[Hold], main_branches: Sequence[str]) -> Surroundings:
    parts = commands.parts(call, holds)
    held = [part for part in parts if part.is_held]
    # A push sends only commits, unless something before it makes one.
    leading = [*held[-1].earlier, held[-1]] if held else parts
    only_pushes = all(part.is_push or part.program in ("cd", "set") for part in leading)
    pushes = [found for found in (push_destinations.of(part, main_branches) for part in held) if found]
    shown: dict[str, Any] = {
        "pushes_to": list(dict.fromkeys(push.shown for push in pushes)),
        **destinations.shown(held),
        "environment": environment.shown(call.command, held),
        **_checkout(held[0] if held else None, call),
    }
    unshown: list[object] = [environment.exact(call.command, held), *map(file_digests.named_by, parts)]
    unshown += map(destinations.settings, held)
    directories = {part.directory or call.directory for part in parts if part.program not in ("cd", "set")}
    for each in sorted(filter(None, set(map(Repository.around, directories))), key=str):
        unshown.append(_repository_state(each, parts, with_files=not only_pushes))
    evidence = {title: subjects for push in pushes for title, subjects in push.commits.items()}
    first = next((push for push in pushes if push.reaches_main), pushes[0] if pushes else None)
    return Surroundings(shown, unshown, first.target if first else "", evidence)


def _checkout(held: Part | None, call: ToolCall) -> dict[str, Any]:
    """Return the repository in which the part runs, what is checked out there, and other refs that it names."""
    directory = held.directory if held else call.directory
    repository = Repository.around(directory) if directory else None
    if repository is None:
        return {}
    branch = repository.branch
    refs = repository.refs(held.words if held and held.program == "git" else [])
    refs.pop(f"refs/heads/{branch}", None)
    named = refs if len(refs) <= _MOST_REFS_SHOWN else {}
    return {"repository": repository.name(), "branch": branch, "commit": repository.commit, "refs": named}


def _repository_state(repository: Repository, parts: list[Part], *, with_files: bool) -> list[object]:
    words = [word for part in parts if part.program == "git" for word in part.words]
    state: list[object] = [repository.branch, repository.commit, repository.refs(words), repository.push_settings()]
    if with_files:
        state.append({name: file_digests.of(repository.root / name) for name in repository.changed_files()})
        state.append(file_digests.of_untracked(repository.root, repository.untracked_files()))
    return state
