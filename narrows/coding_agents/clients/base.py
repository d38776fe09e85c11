"""What the clients' hook protocols share."""

import os
import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, TypeAlias

from narrows.coding_agents import calls
from narrows.coding_agents.calls import Denial, Ending, ToolCall

Payload: TypeAlias = dict[str, Any]

_LOST_ANSWER = r"(?i)timed out|timeout|connection (closed|lost)|abort|cancel"


class Client(ABC):
    """One coding agent's hook protocol."""

    name: str
    title: str
    before_events: tuple[str, ...]
    after_events: tuple[str, ...]

    @abstractmethod
    def call(self, payload: Payload) -> ToolCall | None:
        """Return the payload's call, or None for a tool that no rule can hold, such as one that reads."""

    @abstractmethod
    def ending(self, payload: Payload, call: ToolCall) -> Ending:
        """Return what an after-hook's payload says became of its call."""

    def project(self, payload: Payload) -> Path:
        """Return the folder in which the session was started."""
        return working_directory(payload)

    def ended_calls(self, payload: Payload) -> list[Payload]:
        """Return a payload for each call that an after-hook tells of."""
        return [payload]

    def late_ending(self, transcript: str, tool_use_id: str) -> Ending | None:
        """Return the ending of a call that had no after-hook, if the client's transcript has it."""
        return None

    def answer(self, denial: str | None) -> str:
        """Return what a before-hook prints. With nothing printed, the client's own permission check still applies."""
        return ""

    def key(self, payload: Payload, call: ToolCall) -> str:
        """Return a name for the call that its before-hook and its after-hook both arrive at."""
        session = payload.get("session_id") or payload.get("conversation_id")
        return calls.digest([self.name, session, payload.get("tool_use_id") or call.input_digest])


def text(fields: Payload, name: str) -> str:
    """Return a field that must be text."""
    value = fields.get(name)
    if not isinstance(value, str):
        raise Denial(f"The hook's input has no text in {name!r}.")
    return value


def tool_input(payload: Payload) -> Payload:
    given = payload.get("tool_input")
    if not isinstance(given, dict):
        raise Denial("The hook's input has no object in 'tool_input'.")
    return given


def working_directory(payload: Payload) -> Path:
    directory = Path(text(payload, "cwd"))
    if not directory.is_absolute():
        raise Denial("The hook's input has no absolute path in 'cwd'.")
    return directory


def located(directory: Path, path: str) -> Path:
    """Return the absolute form of a path that a tool was given."""
    return Path(os.path.normpath(directory / Path(path).expanduser()))


def shell_call(tool: str, given: Payload, directory: Path) -> ToolCall:
    description = str(given.get("description") or "")
    return ToolCall("shell", tool, {"command": text(given, "command")}, directory, description=description)


def edit_call(tool: str, given: Payload, directory: Path, *paths: str) -> ToolCall:
    return ToolCall("edit", tool, given, directory, tuple(located(directory, path) for path in paths))


def tool_error(message: object) -> Ending:
    """Return the ending of an edit or an MCP call that gave this error. A lost answer says nothing of the effect."""
    return calls.INTERRUPTED if re.search(_LOST_ANSWER, str(message)) else calls.FAILED
