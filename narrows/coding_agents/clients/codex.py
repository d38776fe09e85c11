"""Codex's hook protocol."""

import json
import re
import time
from pathlib import Path

from narrows.coding_agents import calls
from narrows.coding_agents.calls import Denial, Ending, ToolCall
from narrows.coding_agents.clients import base
from narrows.coding_agents.clients.base import Client, Payload

_PATCHED_PATH = r"(?m)^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.*)$"
# Codex writes its transcript in the background, so a command's end can reach the file after the hook has started.
_TRANSCRIPT_PAUSES = (0, 0.1, 0.4, 1.0)


class Codex(Client):
    name = "codex"
    title = "Codex"
    before_events = ("PreToolUse",)
    after_events = ("PostToolUse",)

    def call(self, payload: Payload) -> ToolCall | None:
        tool, given = base.text(payload, "tool_name"), base.tool_input(payload)
        directory = base.working_directory(payload)
        if tool == "Bash":
            return base.shell_call(tool, given, directory)
        if tool == "apply_patch":
            patch = base.text(given, "command")
            paths = [path.strip() for path in re.findall(_PATCHED_PATH, patch)]
            if not paths:
                raise Denial("The patch names no file that the hook can read.")
            return base.edit_call(tool, {"patch": patch}, directory, *paths)
        return ToolCall("mcp", tool, given, directory) if tool.startswith("mcp__") else None

    def project(self, payload: Payload) -> Path:
        # The payload's directory is the call's `workdir`, which the model chooses. Hooks start in the session's own.
        return Path.cwd()

    def ending(self, payload: Payload, call: ToolCall) -> Ending:
        response = payload.get("tool_response")
        if call.kind == "mcp":
            return calls.FAILED if isinstance(response, dict) and response.get("isError") else calls.SUCCEEDED
        if call.kind == "edit":
            code = re.match(r"Exit code: (\d+)", str(response))
            if code is None:
                return calls.NOT_SAID
            return calls.FAILED if int(code[1]) else calls.SUCCEEDED
        # A command's payload has its output, and no exit code.
        for pause in _TRANSCRIPT_PAUSES:
            time.sleep(pause)
            ending = self.late_ending(payload.get("transcript_path") or "", payload.get("tool_use_id") or "")
            if ending:
                return ending
        return calls.NOT_SAID

    def late_ending(self, transcript: str, tool_use_id: str) -> Ending | None:
        item = _completed_item(Path(transcript), tool_use_id)
        if item.get("status") == "declined":
            return calls.REFUSED
        if item.get("type") == "CommandExecution":
            code = item.get("exit_code")
            # Codex gives -1 when it has no code from the process.
            return calls.exited(code) if isinstance(code, int) and code >= 0 else None
        if item.get("status") == "failed":
            return base.tool_error(item.get("error"))
        return calls.SUCCEEDED if item.get("status") == "completed" else None


def _completed_item(transcript: Path, tool_use_id: str) -> Payload:
    """Return the transcript's last record of the call's end, which is empty if there is none."""
    wanted = json.dumps(tool_use_id).encode()
    try:
        with transcript.open("rb") as file:
            lines = [line for line in file if wanted in line]
    except OSError:
        return {}
    for line in reversed(lines):
        try:
            event = json.loads(line)["payload"]
            if event["type"] == "item_completed" and event["item"]["id"] == tool_use_id:
                return dict(event["item"])
        except (ValueError, LookupError, TypeError):
            continue
    return {}
