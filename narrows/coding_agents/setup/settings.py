"""Where each client keeps its hooks, and what Narrows adds there."""

import codecs
import os
import re
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from narrows.coding_agents import files
from narrows.coding_agents.deadline import CLIENT_TIMEOUT_SECONDS
from narrows.coding_agents.setup.json_text import JsonText, Steps

_AFTER_TIMEOUT_SECONDS = 60
_OUR_COMMAND = re.compile(r"""\bnarrows(\.cli)?['"]? hook run \w""")
# Only exit code 2 with a reason denies, and a missing or killed interpreter gives neither. Any shell can read this.
_FALLBACK = "/bin/sh -c 'echo Narrows did not let this call run. >&2; exit 2'"


class SetupError(Exception):
    """The hook cannot be installed, checked or removed. The message is for the user."""


class Layout(NamedTuple):
    """How one client's settings hold hooks."""

    client: str
    file_name: str
    before_event: str
    after_events: tuple[str, ...]
    failing_closed: dict[str, object]
    """The fields with which the client denies a call whose hook fails."""
    folder_variable: str = ""
    timeouts_a_second: int = 1
    has_groups: bool = True
    allows_comments: bool = False

    def path(self, project: Path | None = None) -> Path:
        """Return the project's settings file, or with no project the user's."""
        folder = f".{self.client}"
        if project:
            return project / folder / self.file_name
        moved = os.environ.get(self.folder_variable)
        if not moved:
            return Path.home() / folder / self.file_name
        # Gemini CLI's variable stands for the home directory, and the others' for the client's own folder.
        return Path(moved, folder if self.client == "gemini" else "", self.file_name).absolute()

    def handlers(self, python: str) -> dict[str, dict[str, Any]]:
        """Return the handler for each event."""
        # These options keep a project's own files and variables from replacing the modules that the hook imports.
        command = f"{shlex.quote(python)} -E -P -m narrows.cli hook run {self.client}"
        kind = {"type": "command"} if self.has_groups else {}
        before = {"command": f"{command} || {_FALLBACK}", "timeout": CLIENT_TIMEOUT_SECONDS * self.timeouts_a_second}
        after = {"command": command, "timeout": _AFTER_TIMEOUT_SECONDS * self.timeouts_a_second}
        return {self.before_event: kind | before | self.failing_closed} | dict.fromkeys(self.after_events, kind | after)


LAYOUTS = {
    "claude": Layout(
        "claude",
        "settings.json",
        "PreToolUse",
        ("PostToolUse", "PostToolUseFailure", "PostToolBatch"),
        {"onFailure": "block"},
        "CLAUDE_CONFIG_DIR",
    ),
    "codex": Layout("codex", "hooks.json", "PreToolUse", ("PostToolUse",), {"onFailure": "block"}, "CODEX_HOME"),
    "gemini": Layout(
        "gemini",
        "settings.json",
        "BeforeTool",
        ("AfterTool",),
        {},
        "GEMINI_CLI_HOME",
        timeouts_a_second=1_000,
        allows_comments=True,
    ),
    "cursor": Layout(
        "cursor",
        "hooks.json",
        "preToolUse",
        ("postToolUse", "postToolUseFailure"),
        {"failClosed": True},
        has_groups=False,
    ),
}


class Entry(NamedTuple):
    """One of our handlers in a settings file."""

    event: str
    steps: Steps
    handler: dict[str, Any]
    matches_every_tool: bool


class SettingsFile:
    """A client's settings, which need not exist yet."""

    def __init__(self, layout: Layout, path: Path) -> None:
        self.layout, self.path = layout, path
        try:
            self._saved = path.read_bytes() if path.exists() else b""
            text = self._saved.decode("utf-8-sig")
            self._document = JsonText(text if text.strip() else "{}\n", allows_comments=layout.allows_comments)
        except OSError as error:
            raise SetupError(f"{path} cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise SetupError(f"{path} is not UTF-8. Save it as UTF-8, and try again.") from None
        except ValueError as error:
            why = "it is saved as UTF-16" if b"\0" in self._saved else error
            raise SetupError(
                f"{path} is not JSON that {layout.client} can read: {why}. Correct it, and try again."
            ) from None
        if not isinstance(self.data, dict) or not isinstance(self.data.get("hooks", {}), dict):
            raise SetupError(f'{path} must be an object, and so must its "hooks". Correct it, and try again.')

    @property
    def data(self) -> Any:
        return self._document.data

    @property
    def has_byte_order_mark(self) -> bool:
        return self._saved.startswith(codecs.BOM_UTF8)

    def entries(self) -> Iterator[Entry]:
        for event, items in self.data.get("hooks", {}).items():
            for position, item in _objects(items):
                place = ("hooks", event, position)
                handlers = [((*place, "hooks", n), each) for n, each in _objects(item.get("hooks"))]
                for steps, handler in handlers if self.layout.has_groups else [(place, item)]:
                    if _OUR_COMMAND.search(str(handler.get("command"))):
                        yield Entry(event, steps, handler, item.get("matcher") in (None, "", "*", ".*"))

    def add_hooks(self, python: str) -> None:
        """Make our handlers those for this interpreter. One that is there keeps its place, on which trust depends."""
        wanted = self.layout.handlers(python)
        fitting = [entry for entry in self.entries() if entry.event in wanted and entry.matches_every_tool]
        kept = {entry.event: entry for entry in reversed(fitting)}
        for entry in reversed(list(self.entries())):
            if entry != kept.get(entry.event):
                self._remove(entry)
            elif entry.handler != wanted[entry.event]:
                self._document.replace(entry.steps, wanted[entry.event])
        if not self.layout.has_groups and "version" not in self.data:
            self._document.add((), 1, key="version")
        if "hooks" not in self.data:
            self._document.add((), {}, key="hooks")
        for event in (event for event in wanted if event not in kept):
            if event not in self.data["hooks"]:
                self._document.add(["hooks"], [], key=event)
            if not isinstance(self.data["hooks"][event], list):
                raise SetupError(f'In {self.path}, "{event}" must be a list. Correct it, and try again.')
            group = {"matcher": ".*", "hooks": [wanted[event]]}
            self._document.add(["hooks", event], group if self.layout.has_groups else wanted[event])

    def remove_hooks(self) -> None:
        for entry in reversed(list(self.entries())):
            self._remove(entry)

    def save(self) -> bool:
        """Write the file, with no byte order mark, if that changes it. Return whether it did."""
        content = self._document.text.encode()
        if content == self._saved:
            return False
        # A link stays a link, as those who keep their settings in a repository expect.
        real = self.path.resolve()
        try:
            files.replace(real, content, mode=stat.S_IMODE(real.stat().st_mode) if real.exists() else 0o644)
        except OSError as error:
            raise SetupError(f"{self.path} cannot be written: {error.strerror}. It is unchanged.") from None
        return True

    def _remove(self, entry: Entry) -> None:
        """Remove the handler, with the group, the event and the "hooks" that it leaves empty."""
        steps = entry.steps
        # Cursor needs its "hooks", even when that is empty.
        while len(steps) > (1 if self.layout.has_groups else 2):
            parent = self.data
            for step in steps[:-1]:
                parent = parent[step]
            is_group = len(steps) == 4
            if len(parent) > 1 and not is_group:
                break
            steps = steps[:-1]
        self._document.remove(steps)


def is_installed(layout: Layout) -> bool:
    """Return whether the user's settings, or those of the project in this directory, run the hook before every call."""
    settings = [SettingsFile(layout, layout.path(project)) for project in (None, Path.cwd())]
    entries = [entry for each in settings for entry in each.entries()]
    return any(entry.event == layout.before_event and entry.matches_every_tool for entry in entries)


def _objects(items: object) -> list[tuple[int, dict[str, Any]]]:
    """Return the objects in a list, each with its index."""
    return [(n, item) for n, item in enumerate(items) if isinstance(item, dict)] if isinstance(items, list) else []
