"""What each client's after-hook is taken to say of a call."""

import json
from pathlib import Path

import pytest

from narrows.coding_agents.clients import CLIENTS, codex

SHELL = {"tool_input": {"command": "git push"}}
CLAUDE = SHELL | {"hook_event_name": "PostToolUse", "tool_name": "Bash"}
CLAUDE_FAILURE = CLAUDE | {"hook_event_name": "PostToolUseFailure"}
CLAUDE_BATCH = CLAUDE | {"hook_event_name": "PostToolBatch"}
GEMINI = SHELL | {"hook_event_name": "AfterTool", "tool_name": "run_shell_command"}
CURSOR = SHELL | {"hook_event_name": "postToolUse", "tool_name": "Shell"}
CURSOR_FAILURE = CURSOR | {"hook_event_name": "postToolUseFailure"}
MCP = {"tool_name": "mcp__shop__refund"}


def gemini_says(lines):
    return GEMINI | {"tool_response": {"llmContent": f"<untrusted_context>\n{lines}\n</untrusted_context>"}}


def ending_of(client, payload):
    payload = payload | {"cwd": "/srv/app"}
    ending = CLIENTS[client].ending(payload, CLIENTS[client].call(payload))
    return "running" if ending.is_running else ending.state


@pytest.mark.parametrize(
    ("client", "payload", "state"),
    [
        ("claude", CLAUDE | {"tool_response": {"stdout": "Exit code 1"}}, "applied"),
        ("claude", CLAUDE | {"tool_response": {"returnCodeInterpretation": "No matches found"}}, "failed"),
        ("claude", CLAUDE | {"tool_response": {"backgroundTaskId": "b1"}}, "running"),
        ("claude", CLAUDE | {"tool_response": {"interrupted": True}}, "unknown"),
        ("claude", CLAUDE | {"tool_name": "Monitor", "tool_response": {}}, "running"),
        ("claude", CLAUDE, "unknown"),
        ("claude", CLAUDE_FAILURE | {"error": "Exit code 128\nfatal"}, "failed"),
        ("claude", CLAUDE_FAILURE | {"error": "Exit code 137", "is_interrupt": True}, "unknown"),
        ("claude", CLAUDE_FAILURE | {"error": "Exit code 143\nCommand timed out", "is_interrupt": False}, "unknown"),
        ("claude", CLAUDE_FAILURE | {"error": "Exit code 124"}, "unknown"),
        ("claude", CLAUDE_FAILURE | {"error": "Exit code 255"}, "failed"),
        ("cursor", CURSOR | {"tool_output": '{"exitCode": -9}'}, "unknown"),
        ("claude", CLAUDE_FAILURE | {"error": "The shell is gone"}, "unknown"),
        ("claude", CLAUDE_FAILURE | MCP | {"error": "no such order"}, "failed"),
        ("claude", CLAUDE_FAILURE | MCP | {"error": "Request timed out"}, "unknown"),
        ("claude", CLAUDE_BATCH | {"tool_response": "Permission to use Bash has been denied."}, "not_applied"),
        ("claude", CLAUDE_BATCH | {"tool_response": "Exit code 1\nPermission to use it is denied"}, "unknown"),
        ("codex", CLAUDE | MCP | {"tool_response": {"content": [], "isError": False}}, "applied"),
        ("codex", CLAUDE | MCP | {"tool_response": {"content": [], "isError": True}}, "failed"),
        ("gemini", gemini_says("Output: Exit Code: 3 is a test's name\nProcess Group PGID: 7"), "applied"),
        ("gemini", gemini_says("Output: a\nProcess Group PGID: 1\nExit Code: 3\nProcess Group PGID: 7"), "failed"),
        ("gemini", gemini_says("Output: (empty)\nSignal: 9\nProcess Group PGID: 7"), "unknown"),
        ("gemini", gemini_says("Command moved to background (PID: 7). Output hidden."), "running"),
        ("gemini", gemini_says("Command was cancelled by user before it could complete."), "unknown"),
        ("gemini", GEMINI | {"tool_name": "mcp_shop_refund", "tool_response": {"error": {"message": "no"}}}, "failed"),
        ("cursor", CURSOR | {"tool_output": '{"exitCode": 0}'}, "applied"),
        ("cursor", CURSOR | {"tool_output": '{"exitCode": 1}'}, "failed"),
        ("cursor", CURSOR | {"tool_output": "Everything up-to-date"}, "unknown"),
        ("cursor", CURSOR_FAILURE | {"failure_type": "permission_denied"}, "not_applied"),
        ("cursor", CURSOR_FAILURE | {"failure_type": "timeout"}, "unknown"),
        ("cursor", CURSOR_FAILURE | {"failure_type": "error", "error_message": "rejected"}, "failed"),
    ],
)
def test_a_call_is_applied_only_where_its_client_says_that_it_succeeded(client, payload, state):
    assert ending_of(client, payload) == state


@pytest.mark.parametrize(("exit_code", "state"), [(0, "applied"), (3, "failed"), (137, "unknown"), (None, "unknown")])
def test_codexs_exit_code_is_that_of_the_same_call_in_its_transcript(tmp_path, monkeypatch, exit_code, state):
    monkeypatch.setattr(codex, "_TRANSCRIPT_PAUSES", [0])
    items = [{"id": "mine", "exit_code": exit_code}, {"id": "other", "exit_code": 0, "aggregated_output": "mine"}]
    events = [{"payload": {"type": "item_completed", "item": item | {"type": "CommandExecution"}}} for item in items]
    transcript = tmp_path / "transcript.jsonl"
    transcript.write_text("".join(f"{json.dumps(event)}\n" for event in events) + '{"half written": "mine"')

    assert ending_of("codex", CLAUDE | {"tool_use_id": "mine", "transcript_path": str(transcript)}) == state


@pytest.mark.parametrize(
    ("client", "payload"),
    [
        ("claude", {"tool_name": "mcp__my_shop__refund"}),
        (
            "gemini",
            {"tool_name": "mcp_my_shop_refund", "mcp_context": {"server_name": "my_shop", "tool_name": "refund"}},
        ),
        ("cursor", {"tool_name": "MCP:my_shop:refund", "tool_input": "{}"}),
    ],
)
def test_an_mcp_tool_has_one_name_in_every_client(client, payload):
    call = CLIENTS[client].call({"hook_event_name": "", "cwd": "/srv", "tool_input": {}} | payload)

    assert (call.kind, call.tool) == ("mcp", "mcp__my_shop__refund")


def test_a_patch_names_every_file_that_it_adds_changes_moves_or_deletes():
    patch = "*** Begin Patch\r\n*** Add File: a\r\n+x\n  *** Update File: b\n*** Move to: ../c\n*** Delete File: /d\n"

    call = CLIENTS["codex"].call({"cwd": "/srv/app", "tool_name": "apply_patch", "tool_input": {"command": patch}})

    assert call.paths == tuple(map(Path, ["/srv/app/a", "/srv/app/b", "/srv/c", "/d"]))
