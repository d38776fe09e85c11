"""Claude Code's hook protocol."""

import os
import re
from pathlib import Path

from narrows.coding_agents import calls
from narrows.coding_agents.calls import Ending, ToolCall
from narrows.coding_agents.clients import base
from narrows.coding_agents.clients.base import Client, Payload

_PATH_FIELDS = {"Edit": "file_path", "MultiEdit": "file_path", "Write": "file_path", "NotebookEdit": "notebook_path"}
# Claude Code tells of a call that it refused only in the words that it gave the model.
_REFUSAL = (
    r"Permission (to use|for this) .*denied|The user doesn't want to (proceed|take this action)|PreToolUse:\S+ hook"
    r"|Claude requested permissions|This (Bash )?command .*(requires? approval|Approve only if)"
)


class Claude(Client):
    name = "claude"
    title = "Claude Code"
    before_events = ("PreToolUse",)
    after_events = ("PostToolUse", "PostToolUseFailure", "PostToolBatch")

    def call(self, payload: Payload) -> ToolCall | None:
        tool, given = base.text(payload, "tool_name"), base.tool_input(payload)
        directory = base.working_directory(payload)
        if tool in ("Bash", "PowerShell") or (tool == "Monitor" and "command" in given):
            return base.shell_call(tool, given, directory)
        if tool in _PATH_FIELDS:
            return base.edit_call(tool, given, directory, base.text(given, _PATH_FIELDS[tool]))
        return ToolCall("mcp", tool, given, directory) if tool.startswith("mcp__") else None

    def project(self, payload: Payload) -> Path:
        # The payload's directory follows the shell's `cd`.
        return Path(os.environ.get("CLAUDE_PROJECT_DIR") or base.working_directory(payload))

    def ended_calls(self, payload: Payload) -> list[Payload]:
        if payload["hook_event_name"] == "PostToolBatch":
            return [payload | each for each in payload["tool_calls"]]
        return [payload]

    def ending(self, payload: Payload, call: ToolCall) -> Ending:
        response = payload.get("tool_response")
        if payload["hook_event_name"] == "PostToolBatch":
            # A call that ran has been reported by its own after-hook, unless that hook failed.
            return calls.REFUSED if re.match(_REFUSAL, str(response), re.DOTALL) else calls.NOT_SAID
        if payload["hook_event_name"] == "PostToolUseFailure":
            return _failure(payload, call)
        if call.kind == "mcp":
            return calls.SUCCEEDED
        if not isinstance(response, dict):
            return calls.NOT_SAID
        if call.kind == "edit":
            return calls.REWRITTEN if response.get("userModified") else calls.SUCCEEDED
        if response.get("backgroundTaskId") or call.tool == "Monitor":
            return calls.IN_BACKGROUND
        if response.get("interrupted"):
            return calls.INTERRUPTED
        # Claude Code counts exit code 1 as success when the last program is one such as grep or diff.
        return calls.exited(1 if response.get("returnCodeInterpretation") else 0)


def _failure(payload: Payload, call: ToolCall) -> Ending:
    if payload.get("is_interrupt"):
        return calls.INTERRUPTED
    if call.kind != "shell":
        return base.tool_error(payload.get("error"))
    code = re.match(r"Exit code ([1-9]\d*)", str(payload.get("error")))
    return calls.exited(int(code[1])) if code else calls.NOT_SAID
