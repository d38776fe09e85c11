"""Held calls, from the hook's process to a real server and back."""

import json
import os
import shlex
import signal

import psutil
import pytest

from narrows.hook_rules.defaults import RULES
from tests.hooks.machines import SDK
from tests.support.programs import free_port, until

SUCCESS = {"hook_event_name": "PostToolUse", "tool_response": {"stdout": "token=Zq8vK2mX9pL4wR7t"}}


def allowed(machine, gate, client, payload):
    """Have the call approved and claimed, and return its request."""
    hook = machine.start_hook(client, payload)
    until(lambda: hook.poll() is not None or gate.requests(machine, state="pending"), "a request")
    assert hook.poll() is None, hook.stderr.read()
    request = gate.pending(machine)
    gate.approve(request)
    _, said = hook.communicate(timeout=90)
    assert (hook.returncode, said) == (0, "")
    return request


def states(machine, gate):
    return [request["state"] for request in gate.requests(machine)]


def test_an_approval_lets_a_command_run_once_and_its_output_is_not_recorded(machine, gate):
    payload = machine.before("claude")
    request = allowed(machine, gate, "claude", payload)

    after = machine.hook("claude", payload | SUCCESS)

    assert (after.returncode, after.stdout, after.stderr) == (0, "", "")
    assert gate.call(request)["state"] == "applied"
    assert gate.has_stored(str(machine.project))
    assert not gate.has_stored("Zq8vK2mX9pL4wR7t")
    assert machine.hook("claude", payload).returncode == 2
    assert states(machine, gate) == ["used", "pending"]


def test_of_two_sessions_that_wait_on_one_request_only_one_goes_on(machine, gate):
    payloads = [machine.before("claude", session_id=name) for name in ("one", "two")]
    hooks = [machine.start_hook("claude", payload) for payload in payloads]
    request = gate.pending(machine)
    until(lambda: all(psutil.Process(hook.pid).net_connections() for hook in hooks), "both to ask")
    gate.approve(request)
    [winner] = until(lambda: [n for n, hook in enumerate(hooks) if hook.poll() == 0], "one to go on")

    assert machine.hook("claude", payloads[winner] | SUCCESS).returncode == 0

    hooks[1 - winner].terminate()
    assert hooks[1 - winner].wait(60) == 2
    assert states(machine, gate).count("used") == 1


def test_an_approval_is_not_spent_on_a_commit_that_was_made_while_it_waited(machine, gate):
    hook = machine.start_hook("codex", machine.before("codex"))
    request = gate.pending(machine)
    newer = machine.commit()

    gate.approve(request)

    assert "changed while the request" in hook.communicate(timeout=90)[1]
    assert states(machine, gate) == ["cancelled"]
    assert (hook.returncode, machine.hook("codex", machine.before("codex")).returncode) == (2, 2)
    assert states(machine, gate) == ["cancelled", "pending"]
    assert gate.pending(machine)["arguments"]["context"]["commit"] == newer


def test_a_retry_after_a_commit_withdraws_the_request_of_the_earlier_try(machine, gate):
    assert "It waits for a person to decide" in machine.hook("claude", machine.before("claude")).stderr
    machine.commit()

    machine.hook("claude", machine.before("claude"))

    assert states(machine, gate) == ["cancelled", "pending"]


def test_an_exit_code_of_zero_is_checked_for_a_piped_push_and_otherwise_has_a_caution(machine, gate):
    piped = machine.before("claude", "git push origin main | tail -5")
    never_pushed = allowed(machine, gate, "claude", piped)
    machine.hook("claude", piped | SUCCESS)
    assert gate.call(never_pushed)["state"] == "failed"

    payload = machine.before("claude", "helm upgrade shop ./chart | tee log")
    request = allowed(machine, gate, "claude", payload)
    machine.hook("claude", payload | SUCCESS)

    assert gate.call(request)["state"] == "applied"
    assert "may hide a failure" in gate.call(request)["result"]["caution"]


def test_a_call_that_waits_behind_anothers_unknown_write_is_told_so(machine, gate):
    payload = machine.before("claude")
    allowed(machine, gate, "claude", payload)
    machine.hook("claude", payload | {"hook_event_name": "PostToolUseFailure", "error": "Exit code 143"})
    other = gate.install.narrows("app", "add", "others").stdout.strip()
    again = machine.before("claude", "git push origin HEAD:main")
    machine.hook("claude", again, NARROWS_TOKEN=other)
    gate.approve(gate.pending(machine))

    said = machine.hook("claude", again, NARROWS_TOKEN=other).stderr

    assert "An earlier write to its target waits for its owner" in said


def test_a_hook_that_is_told_to_stop_denies(machine, gate):
    hook = machine.start_hook("claude", machine.before("claude"))
    gate.pending(machine)

    hook.terminate()

    printed, said = hook.communicate(timeout=90)
    assert (hook.returncode, printed) == (2, "")
    assert "told to stop" in said


@pytest.mark.parametrize("gone", ["shell", "client"])
def test_a_hook_that_nobody_waits_for_claims_nothing(machine, gate, gone):
    command = shlex.join([*SDK, "hook", "run", "gemini"])
    shell = machine.start_hook("gemini", machine.before("gemini"), ["/bin/sh", "-c", f"{command} || exit 2"])
    request = gate.pending(machine)
    [hook] = psutil.Process(shell.pid).children()
    # It next runs with its grant there to be claimed.
    hook.suspend()
    shell.kill() if gone == "shell" else shell.stdout.close()
    gate.approve(request)
    hook.resume()

    assert "no longer waiting" in shell.stderr.read()
    assert states(machine, gate) == ["granted"]


def test_a_server_that_hangs_is_a_denial_at_the_hooks_own_deadline(machine, gate):
    assert machine.hook("gemini", machine.before("gemini", "ls")).returncode == 0
    hurried = "from narrows.coding_agents.held import approval; approval._GRACE_SECONDS = 1"
    program = [SDK[0], "-c", f"{hurried}; from narrows.cli.entry_point import main; main()"]
    gate.process.signal(signal.SIGSTOP)
    try:
        payload = json.dumps(machine.before("gemini"))
        done = machine.narrows("hook", "run", "gemini", program=program, stdin=payload, NARROWS_HOOK_WAIT_SECONDS="0")
    finally:
        gate.process.signal(signal.SIGCONT)

    assert done.returncode == 2
    assert "ran out of time" in done.stderr


def test_a_report_that_could_not_be_sent_goes_with_a_later_hook(machine, gate):
    payload = machine.before("claude")
    request = allowed(machine, gate, "claude", payload)
    # Nothing listens on this proxy's port, so the hook cannot reach the server.
    assert machine.hook("claude", payload | SUCCESS, HTTP_PROXY=f"http://127.0.0.1:{free_port()}").returncode == 0
    assert gate.call(request)["state"] == "started"
    [failed] = machine.home.glob(".config/narrows/hook/*/failed")
    os.utime(failed, (0, 0))

    machine.hook("claude", machine.before("claude", "ls") | SUCCESS)

    assert gate.call(request)["state"] == "applied"


def test_a_command_that_another_hook_rewrote_is_unknown_and_goes_to_an_owner(machine, gate):
    payload = machine.before("claude")
    request = allowed(machine, gate, "claude", payload)

    machine.hook("claude", payload | SUCCESS | {"tool_input": {"command": "git push --force origin main"}})

    assert gate.call(request)["state"] == "unknown"
    assert gate.person.escalation(request["run"])
    assert "an owner must first say" in machine.hook("claude", machine.before("claude")).stderr


def test_a_command_that_the_client_then_refused_is_not_applied(machine, gate):
    payload = machine.before("claude")
    request = allowed(machine, gate, "claude", payload)
    refused = {name: payload.pop(name) for name in ("tool_name", "tool_input", "tool_use_id")}
    refused["tool_response"] = "Permission to use Bash with command git push origin main has been denied."

    machine.hook("claude", payload | {"hook_event_name": "PostToolBatch", "tool_calls": [refused]})

    assert gate.call(request)["state"] == "not_applied"


def test_a_command_sent_to_the_background_is_unknown_although_its_shell_succeeded(machine, gate):
    payload = machine.before("cursor", "git push origin main &")
    request = allowed(machine, gate, "cursor", payload)

    machine.hook("cursor", payload | {"hook_event_name": "postToolUse", "tool_output": '{"exitCode": 0}'})

    assert gate.call(request)["state"] == "unknown"


def test_a_failure_that_codex_gave_no_after_hook_for_is_reported_before_the_next_request(machine, gate):
    transcript = machine.folder / "transcript.jsonl"
    payload = machine.before("codex", transcript_path=str(transcript))
    request = allowed(machine, gate, "codex", payload)
    item = {"type": "CommandExecution", "id": payload["tool_use_id"], "exit_code": 1}
    transcript.write_text(json.dumps({"payload": {"type": "item_completed", "item": item}}))

    machine.hook("codex", machine.before("codex"))

    assert gate.call(request)["state"] == "failed"
    assert states(machine, gate) == ["used", "pending"]


def test_gemini_does_not_report_a_later_equal_command_as_the_one_that_was_approved(machine, gate):
    payload = machine.before("gemini", "git push")
    request = allowed(machine, gate, "gemini", payload)
    # Gemini CLI refuses that one, with no after-hook. By the next, the rules no longer hold it.
    [copy] = machine.home.glob(".config/narrows/hook/*/rules.json")
    copy.write_text(json.dumps({"app": "agents", "rules": RULES | {"holds": []}}))

    assert machine.hook("gemini", payload).returncode == 0
    response = {"llmContent": "Output: (empty)\nProcess Group PGID: 7"}
    machine.hook("gemini", payload | {"hook_event_name": "AfterTool", "tool_response": response})

    assert gate.call(request)["state"] == "started"


def test_a_hook_that_fails_just_after_its_claim_denies_and_the_call_is_recorded_as_not_applied(machine, gate):
    breaking = "from narrows.coding_agents.attempts import Attempts; del Attempts.start"
    program = [SDK[0], "-c", f"{breaking}; from narrows.cli.entry_point import main; main()", "hook", "run", "claude"]
    hook = machine.start_hook("claude", machine.before("claude"), program)
    gate.approve(request := gate.pending(machine))
    assert hook.wait(90) == 2
    assert gate.call(request)["state"] == "started"

    allowed(machine, gate, "claude", machine.before("claude"))

    assert gate.call(request)["state"] == "not_applied"


def test_an_mcp_call_that_a_rule_names_is_held_with_its_input(machine, gate):
    payload = machine.before("claude", tool="mcp__shop__refund", given={"order": "o1", "api_key": "Zq8vK2mX9pL4wR7t"})
    assert machine.hook("claude", payload).returncode == 0
    [copy] = machine.home.glob(".config/narrows/hook/*/rules.json")
    rule = {"name": "refunds", "reason": "It refunds an order.", "tools": ["shop/refund"]}
    copy.write_text(json.dumps({"app": "agents", "rules": RULES | {"holds": [rule]}}))

    request = allowed(machine, gate, "claude", payload)

    assert request["target"] == "mcp/shop/refund"
    assert request["arguments"]["input"] == {"order": "o1", "api_key": "[secret]"}
