"""Gemini CLI's hook protocol."""

import re

from narrows.coding_agents import calls
from narrows.coding_agents.calls import Ending, ToolCall
from narrows.coding_agents.clients import base
from narrows.coding_agents.clients.base import Client, Payload

# These lines follow the output of a command that has ended. There is no line for exit code 0.
_LAST_LINES = (
    r"(?:\nExit Code: (?P<code>-?\d+))?(?:\nSignal: (?P<signal>\w+))?(?:\nBackground PIDs: [\d, ]+)?"
    r"\nProcess Group PGID: \d+\s*(?:</untrusted_context>\s*)?\Z"
)


class Gemini(Client):
    name = "gemini"
    title = "Gemini CLI"
    before_events = ("BeforeTool",)
    after_events = ("AfterTool",)

    def call(self, payload: Payload) -> ToolCall | None:
        tool, given = base.text(payload, "tool_name"), dict(base.tool_input(payload))
        directory = base.working_directory(payload)
        # Gemini CLI adds this to every tool, to order its calls.
        given.pop("wait_for_previous", None)
        if tool == "run_shell_command":
            directory = base.located(directory, given.get("dir_path") or ".")
            call = base.shell_call(tool, given, directory)
            return call._replace(given=call.given | {"directory": str(directory)})
        if tool in ("replace", "write_file"):
            description = str(given.pop("instruction", ""))
            call = base.edit_call(tool, given, directory, base.text(given, "file_path"))
            return call._replace(description=description)
        server = payload.get("mcp_context")
        if server:
            name = f"mcp__{base.text(server, 'server_name')}__{base.text(server, 'tool_name')}"
            return ToolCall("mcp", name, given, directory)
        if tool.startswith("mcp_"):
            return ToolCall("mcp", "mcp__" + tool.removeprefix("mcp_").replace("_", "__", 1), given, directory)
        return None

    def ending(self, payload: Payload, call: ToolCall) -> Ending:
        response = payload.get("tool_response")
        if not isinstance(response, dict):
            return calls.NOT_SAID
        if call.kind != "shell":
            return base.tool_error(response["error"]) if response.get("error") else calls.SUCCEEDED
        content = str(response.get("llmContent"))
        last_lines = re.search(_LAST_LINES, content[-2_000:])
        if last_lines is None:
            return calls.IN_BACKGROUND if "Command moved to background" in content[:100] else calls.NOT_SAID
        if last_lines["signal"]:
            return calls.INTERRUPTED
        if last_lines["code"]:
            return calls.exited(int(last_lines["code"]))
        return calls.NOT_SAID if response.get("error") else calls.exited(0)
