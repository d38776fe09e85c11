"""Cursor's hook protocol, as its documentation gives it. It has not been run against Cursor itself."""

import json
from pathlib import Path

from narrows.coding_agents import calls
from narrows.coding_agents.calls import Denial, Ending, ToolCall
from narrows.coding_agents.clients import base
from narrows.coding_agents.clients.base import Client, Payload

_EDITING_TOOLS = ("Write", "Edit", "StrReplace", "Delete", "EditNotebook")
_PATH_FIELDS = ("file_path", "path", "target_file", "target_notebook")


class Cursor(Client):
    name = "cursor"
    title = "Cursor"
    before_events = ("preToolUse", "beforeShellExecution", "beforeMCPExecution")
    after_events = ("postToolUse", "postToolUseFailure", "afterShellExecution", "afterMCPExecution")

    def call(self, payload: Payload) -> ToolCall | None:
        event = payload["hook_event_name"]
        directory = base.working_directory(payload) if payload.get("cwd") else self.project(payload)
        if event.endswith("ShellExecution"):
            return base.shell_call("Shell", payload, directory)
        tool = base.text(payload, "tool_name")
        given = base.tool_input({"tool_input": _decoded(payload.get("tool_input"))})
        if event.endswith("MCPExecution") or tool.startswith("MCP:"):
            server, _, name = tool.removeprefix("MCP:").rpartition(":")
            server = server or payload.get("mcp_server_name") or "unknown"
            return ToolCall("mcp", f"mcp__{server}__{name}", given, directory)
        if tool == "Shell":
            return base.shell_call(tool, given, base.located(directory, given.get("working_directory") or "."))
        if tool in _EDITING_TOOLS:
            paths = [base.text(given, field) for field in _PATH_FIELDS if field in given]
            if not paths:
                raise Denial(f"The hook cannot tell which file {tool} would change.")
            return base.edit_call(tool, given, directory, *paths)
        return None

    def project(self, payload: Payload) -> Path:
        roots = [Path(root) for root in payload.get("workspace_roots") or ()]
        if not roots:
            return base.working_directory(payload)
        directory = Path(payload.get("cwd") or roots[0])
        return next((root for root in roots if directory.is_relative_to(root)), roots[0])

    def ending(self, payload: Payload, call: ToolCall) -> Ending:
        if payload["hook_event_name"] == "postToolUseFailure":
            if payload.get("is_interrupt") or payload.get("failure_type") == "timeout":
                return calls.INTERRUPTED
            if payload.get("failure_type") == "permission_denied":
                return calls.REFUSED
            return base.tool_error(payload.get("error_message"))
        output = _decoded(payload.get("tool_output") or payload.get("result_json"))
        fields = output if isinstance(output, dict) else {}
        if call.kind != "shell":
            return calls.FAILED if fields.get("isError") else calls.SUCCEEDED
        code = fields.get("exitCode")
        return calls.exited(code) if isinstance(code, int) else calls.NOT_SAID

    def answer(self, denial: str | None) -> str:
        # With `failClosed`, Cursor takes empty output for a failure.
        if denial is None:
            return json.dumps({"permission": "allow"})
        return json.dumps({"permission": "deny", "user_message": denial, "agent_message": denial})


def _decoded(value: object) -> object:
    """Return the data in a field that Cursor sends as JSON text, or else the field as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value
