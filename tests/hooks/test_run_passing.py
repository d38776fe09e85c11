"""Calls that need no approval, and calls that the hook cannot judge."""

import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from narrows import saved_login
from narrows.coding_agents import deadline
from narrows.coding_agents.server import Server
from narrows.hook_rules.defaults import RULES
from tests.hooks.machines import PUSH
from tests.support.programs import free_port

CLIENTS = ("claude", "codex", "gemini", "cursor")


class RulesServer(ThreadingHTTPServer):
    """Serves the default rules, or fails as it is told, and keeps the token of each request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.tokens, self.fault = f"http://127.0.0.1:{self.server_port}", [], None
        self.is_over = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.tokens.append(self.headers["Authorization"].removeprefix("Bearer "))
        if self.server.fault == "hangs":
            self.server.is_over.wait()
            return
        body = json.dumps({"app": "agents", "version": len(self.server.tokens), "rules": RULES})
        self.send_response({"redirects": 302, "fails": 502}.get(self.server.fault, 200))
        self.send_header("Location", f"{self.server.url}/elsewhere")
        self.end_headers()
        self.wfile.write(b"<p>Sign in to the proxy" if self.server.fault == "is not Narrows" else body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with RulesServer() as made:
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        yield made
        made.is_over.set()
        made.shutdown()


@pytest.fixture
def machine(lone_machine, server):
    lone_machine.env |= {"NARROWS_URL": server.url, "NARROWS_TOKEN": "first"}
    return lone_machine


def listing(machine, client="claude", **env):
    return machine.hook(client, machine.before(client, "ls -la | head"), **env)


def rules_copy(machine):
    [path] = machine.home.glob(".config/narrows/hook/*/rules.json")
    return path


def make_older(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_a_passing_command_makes_no_request_while_the_rules_are_under_a_minute_old(machine, server):
    for client in CLIENTS:
        done = listing(machine, client)
        answer = '{"permission": "allow"}\n' if client == "cursor" else ""
        assert (done.returncode, done.stdout, done.stderr) == (0, answer, "")
    assert server.tokens == ["first"]

    make_older(rules_copy(machine), 61)
    assert listing(machine).returncode == 0
    assert json.loads(rules_copy(machine).read_text())["version"] == 2


@pytest.mark.parametrize("entry_point", ["narrows.cli.entry_point", "narrows_server.console.entry_point"])
@pytest.mark.parametrize("event", ["PreToolUse", "PostToolUse"])
def test_a_passing_command_imports_no_large_library(machine, entry_point, event):
    listing(machine)
    code = f"import atexit, sys, {entry_point} as e; atexit.register(lambda: print(*sys.modules)); e.main()"
    payload = json.dumps(machine.before("claude", "ls", hook_event_name=event))

    done = machine.narrows("hook", "run", "claude", program=[sys.executable, "-c", code], stdin=payload)

    assert (done.returncode, done.stderr) == (0, "")
    modules = set(done.stdout.split())
    assert "narrows.coding_agents.run" in modules
    assert modules.isdisjoint({"click", "pydantic", "httpx", "django", "asyncio", "ssl", "socket"})


@pytest.mark.parametrize("fault", ["hangs", "fails", "redirects", "is not Narrows"])
def test_harmless_work_goes_on_with_the_last_rules_and_does_not_keep_asking_a_failing_server(machine, server, fault):
    listing(machine)
    make_older(rules_copy(machine), 86_400)
    server.fault = fault

    assert [listing(machine).returncode for _ in range(3)] == [0, 0, 0]
    assert len(server.tokens) == 2
    assert json.loads(rules_copy(machine).read_text())["version"] == 1


def test_with_no_rules_and_no_server_a_command_is_denied_and_reading_a_file_goes_on(machine):
    machine.env["NARROWS_URL"] = f"http://127.0.0.1:{free_port()}"

    done = listing(machine)

    assert done.returncode == 2
    assert "no copy of the rules" in done.stderr
    assert machine.env["NARROWS_URL"] in done.stderr
    assert machine.hook("claude", machine.before("claude", tool="Read", given={"file_path": "a"})).returncode == 0


def test_a_damaged_copy_or_another_tokens_is_not_used(machine, server):
    listing(machine)
    rules_copy(machine).write_text('{"app": "age')

    assert [listing(machine).returncode, listing(machine, NARROWS_TOKEN="second").returncode] == [0, 0]
    assert server.tokens == ["first", "first", "second"]


def test_a_saved_token_goes_only_to_its_own_server(lone_machine, server):
    machine, login = lone_machine, lone_machine.home / ".config/narrows/login.json"
    assert "narrows login" in listing(machine).stderr
    login.parent.mkdir(parents=True)

    login.write_text(json.dumps({"url": f"http://127.0.0.1:{free_port()}", "token": "saved"}))
    assert listing(machine, NARROWS_URL=server.url).returncode == 2
    assert server.tokens == []

    login.write_text(json.dumps({"url": server.url, "token": "saved"}))
    assert listing(machine).returncode == 0
    assert server.tokens == ["saved"]


@pytest.mark.parametrize(
    ("url", "token"), [("", "saved"), ("https://narrows.example/", "saved"), ("https://other.example", "billing")]
)
def test_a_saved_login_wins_over_an_exported_token_unless_another_server_is_named(tmp_path, monkeypatch, url, token):
    for name, value in {"XDG_CONFIG_HOME": str(tmp_path), "NARROWS_URL": url, "NARROWS_TOKEN": "billing"}.items():
        monkeypatch.setenv(name, value)
    saved_login.save(saved_login.Login("https://narrows.example", "saved"))

    assert Server.configured().token == token


@pytest.mark.parametrize("client", CLIENTS)
def test_input_that_cannot_be_read_is_denied_with_a_reason(machine, client):
    good = machine.before(client, "ls")
    faults = [{"tool_input": None}, {"tool_input": {"command": ["ls"]}}, {"cwd": "here"}, {"hook_event_name": "New"}]

    for payload in ["", "not json", "[]", "{}", *(good | fault for fault in faults)]:
        done = machine.hook(client, payload)

        assert done.returncode == 2, payload
        assert done.stderr.startswith("Narrows: this call did not run. The hook")
        assert json.loads(done.stdout)["permission"] == "deny" if client == "cursor" else done.stdout == ""


def test_a_crash_is_a_denial(machine):
    code = "import sys; sys.modules['narrows.hook_rules'] = None; from narrows.cli.entry_point import main; main()"
    payload = json.dumps(machine.before("gemini", "ls"))

    done = machine.narrows("hook", "run", "gemini", program=[sys.executable, "-c", code], stdin=payload)

    assert (done.returncode, done.stdout) == (2, "")
    assert "ModuleNotFoundError" in done.stderr


def test_the_wait_is_always_shorter_than_the_clients_timeout_and_one_that_is_no_number_denies(machine, monkeypatch):
    monkeypatch.setenv("NARROWS_HOOK_WAIT_SECONDS", "9999999")
    assert deadline.wait_seconds() < deadline.CLIENT_TIMEOUT_SECONDS - 60

    done = machine.hook("claude", machine.before("claude", PUSH), wait="inf")

    assert done.returncode == 2
    assert "NARROWS_HOOK_WAIT_SECONDS must be a number" in done.stderr


def test_cursor_is_judged_by_claude_codes_hook_only_if_it_has_none_of_its_own(machine):
    payload = machine.before("cursor", PUSH, cursor_version="3.0")
    assert json.loads(machine.hook("claude", payload).stdout)["permission"] == "deny"

    machine.narrows("hook", "install", "cursor")

    assert (machine.hook("claude", payload).returncode, machine.hook("cursor", payload).returncode) == (0, 2)
