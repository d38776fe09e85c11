"""Describes a held call as a write: its tool, arguments, target and summary."""

import hmac
import json
import socket
from collections.abc import Sequence
from typing import Any

from narrows.apps.protocol import Ask, DeclaredTool, StatedEvidence
from narrows.coding_agents import calls
from narrows.coding_agents.calls import ToolCall
from narrows.coding_agents.clients.base import Client
from narrows.coding_agents.held import diffs
from narrows.coding_agents.held.context import surroundings
from narrows.coding_agents.held.secrets import command_masking, masking
from narrows.hook_rules.judge import Hold

# With no report by then, the outcome is unknown and goes to an owner. Until then the call holds its target.
_REPORT_WITHIN_SECONDS = 15 * 60
_LONGEST_TARGET = 300
_LONGEST_SUMMARY = 200
_LONGEST_REASON = 2_000


def _parameter(description: str, kind: str = "string") -> dict[str, Any]:
    return {"type": kind, "description": description}


# A request shows these in order, and must have them all. So what only some calls have is inside `context`.
_COMMON = {
    "held_because": _parameter("What the rules that hold the call say.", "array"),
    "context": _parameter("Where the call would act, and the repository, machine and client it comes from.", "object"),
    "directory": _parameter("The directory in which the call starts."),
    "rules": _parameter("The names of the rules that hold the call.", "array"),
    "state": _parameter("A digest of the exact call, and of the files and settings that it depends on."),
}
_TOOLS = {
    "shell": ("Runs a shell command for a coding agent.", {"command": _parameter("The whole command."), **_COMMON}),
    "edit": (
        "Changes files for a coding agent.",
        {"paths": _parameter("The files.", "array"), "diff": _parameter("The change."), **_COMMON},
    ),
    "mcp": (
        "Calls an MCP server's tool for a coding agent.",
        {"tool": _parameter("The server and its tool."), "input": _parameter("The tool's input.", "object"), **_COMMON},
    ),
}


def describe(client: Client, call: ToolCall, holds: list[Hold], token: str, main_branches: Sequence[str]) -> Ask:
    """Return what to ask for. Its arguments stay the same for as long as the call would do the same."""
    around = surroundings.of(call, holds, main_branches)
    context = {"held_parts": _held_parts(call, holds), **around.shown}
    context |= {"machine": socket.gethostname(), "client": client.name}
    found = {
        **_own_arguments(call),
        "held_because": list(dict.fromkeys(hold.reason for hold in holds)),
        "context": {name: value for name, value in context.items() if value},
        "directory": str(call.directory),
        "rules": list(dict.fromkeys(hold.rule for hold in holds)),
    }
    # It is keyed, so that nobody can test guesses at a masked secret against the record.
    exact = json.dumps([call.input_digest, around.unshown]).encode()
    arguments = masking.masked(found) | {"state": hmac.new(token.encode(), exact, "sha256").hexdigest()[:32]}
    return Ask(
        tool=_tool(call, is_destructive=any(hold.is_destructive for hold in holds)),
        arguments=arguments,
        target=_target(call, holds[0], arguments, around.pushed_to),
        summary=_summary(call, arguments),
        reason=masking.masked_text(call.description)[:_LONGEST_REASON],
        evidence=[
            StatedEvidence(title=masking.masked_text(title), value=masking.masked(value))
            for title, value in around.evidence.items()
        ],
    )


def _own_arguments(call: ToolCall) -> dict[str, Any]:
    if call.kind == "shell":
        return {"command": command_masking.masked(call.command)}
    if call.kind == "edit":
        return {"paths": [str(path) for path in call.paths], "diff": diffs.of(call)}
    return {"tool": call.tool, "input": call.given}


def _held_parts(call: ToolCall, holds: list[Hold]) -> list[str]:
    """Return the parts of a command that are held, unless they would only repeat it."""
    parts = list(dict.fromkeys(hold.part for hold in holds))
    if call.kind != "shell" or parts == [call.command.strip()]:
        return []
    return [command_masking.masked(part) for part in parts]


def _tool(call: ToolCall, *, is_destructive: bool) -> DeclaredTool:
    """Return the call's tool. A name keeps one kind, or each change of kind would be a new version of it."""
    description, parameters = _TOOLS[call.kind]
    return DeclaredTool(
        name=f"destructive_{call.kind}" if is_destructive else call.kind,
        kind="destructive" if is_destructive else "write",
        description=description,
        parameters=parameters,
        timeout=_REPORT_WITHIN_SECONDS,
    )


def _target(call: ToolCall, hold: Hold, arguments: dict[str, Any], pushed_to: str) -> str:
    context = arguments["context"]
    if call.kind == "mcp":
        parts = call.tool.split("__", 2)
    elif call.kind == "edit":
        parts = ["file", context.get("machine", ""), arguments["paths"][0]]
    elif pushed_to:
        parts = ["git", pushed_to]
    elif "repository" in context:
        parts = [hold.program or "shell", context["repository"], context.get("branch", "")]
    else:
        parts = [hold.program or "shell", context.get("machine", ""), arguments["directory"]]
    segments = [" ".join(segment.split()) for part in parts for segment in masking.masked_text(part).split("/")]
    target = "/".join(segment for segment in segments if segment not in ("", ".", ".."))
    return target if len(target) <= _LONGEST_TARGET else f"{target[:_LONGEST_TARGET]}{calls.digest(target)}"


def _summary(call: ToolCall, arguments: dict[str, Any]) -> str:
    if call.kind == "shell":
        summary = f"Run {arguments['command']}"
    elif call.kind == "edit":
        summary = f"Edit {', '.join(arguments['paths'])}"
    else:
        summary = f"Call {call.tool}"
    summary = " ".join(summary.replace("\n", " ⏎ ").split())
    return summary if len(summary) <= _LONGEST_SUMMARY else f"{summary[:_LONGEST_SUMMARY]}…"
