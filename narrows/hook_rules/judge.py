"""Decides whether a coding agent's call is held."""

from pathlib import Path
from typing import Literal, NamedTuple


class Action(NamedTuple):
    kind: Literal["shell", "edit", "mcp"]
    cwd: Path
    project: Path
    home: Path
    command: str = ""
    paths: tuple[Path, ...] = ()
    tool: str = ""


class Hold(NamedTuple):
    rule: str
    reason: str
    part: str
    program: str
    is_destructive: bool


def holds(rules: object, action: Action) -> list[Hold]:
    """Return why the action must wait for a person. An empty list lets it pass."""
    if not isinstance(rules, dict) or rules.get("format") != 1:
        raise ValueError("These hook rules are in a format that this version of Narrows cannot read.")
    words = action.command.split()
    if "git" in words and "push" in words:
        return [Hold("push-to-main", "It pushes to a main branch.", action.command, "git", False)]
    folders = {".claude", ".codex", ".gemini", ".cursor"}
    settings = [path for path in action.paths if folders & set(path.parts)]
    return [Hold("hook-settings", "It changes the hook's own settings.", str(path), "", True) for path in settings]
