"""A coding agent's call and how it ended, in one form for every client."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal, NamedTuple

_TIMED_OUT = 124
# A shell gives 128 plus the signal's number.
_KILLED = range(129, 193)


class Denial(Exception):
    """The call must not run. The message is for the model."""


class ToolCall(NamedTuple):
    """A shell command, a file edit or an MCP call."""

    kind: Literal["shell", "edit", "mcp"]
    tool: str
    """The client's name for the tool. An MCP tool is `mcp__SERVER__TOOL` in every client."""
    given: dict[str, Any]
    """The input that decides what the call does."""
    directory: Path
    paths: tuple[Path, ...] = ()
    description: str = ""
    """The model's own words, which may differ between retries."""

    @property
    def command(self) -> str:
        return str(self.given["command"]) if self.kind == "shell" else ""

    @property
    def input_digest(self) -> str:
        return digest([self.tool, self.given])


class Ending(NamedTuple):
    """What the client says became of a call. It never has the call's output, which may hold secrets."""

    state: Literal["applied", "not_applied", "failed", "unknown"]
    detail: str = ""
    exit_code: int | None = None
    is_running: bool = False


SUCCEEDED = Ending("applied")
FAILED = Ending("failed", "The tool ended with an error.")
REFUSED = Ending("not_applied", "The coding agent refused the call after it was approved.")
INTERRUPTED = Ending("unknown", "The call was interrupted or timed out.")
IN_BACKGROUND = Ending("unknown", "The command went on in the background, and its end is not reported.", None, True)
NOT_SAID = Ending("unknown", "The coding agent did not say how the call ended.")
REWRITTEN = Ending("unknown", "The call was changed after it was approved, so what ran is not what was shown.")


def exited(code: int) -> Ending:
    """Return the ending of a command with this exit code. One that was killed may have done all of its work."""
    if code < 0 or code == _TIMED_OUT or code in _KILLED:
        return Ending("unknown", f"The command was killed or timed out, with exit code {code}.")
    return Ending("failed", f"The command exited with code {code}.", code) if code else Ending("applied", exit_code=0)


def digest(data: object) -> str:
    """Return a short digest of JSON data."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]
