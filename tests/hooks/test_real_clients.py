"""The real Claude Code, Codex and Gemini CLI, with the hook that `narrows hook install` gives them."""

import re
import signal
import sys
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from benchmarks.programs import Process
from narrows.coding_agents.setup.settings import LAYOUTS
from tests.hooks.machines import PUSH, SDK
from tests.hooks.real_clients import CLIENTS
from tests.hooks.scripted_model import ScriptedModel
from tests.support import chromium
from tests.support.install import PASSWORD
from tests.support.programs import until


class Agent:
    """A client with the hook installed, whose model makes the calls that the test gives it."""

    def __init__(self, client, machine):
        self.client, self.machine, self.model = client, machine, ScriptedModel()
        self.process = None

    def start(self, **env):
        self.command, own_env = self.client.prepare(self.machine.home, self.model.url)
        self.machine.env |= own_env | env
        # The hook's interpreter is reached through a link, which a test can take away.
        self.environment = self.machine.folder / "environment"
        self.environment.symlink_to(sys.prefix)
        program = [self.environment / "bin" / Path(sys.executable).name, *SDK[1:]]
        installed = self.machine.narrows("hook", "install", self.client.name, program=program)
        assert (installed.returncode, installed.stderr) == (0, "")
        log = self.machine.folder / "client.log"
        self.process = Process(self.command, self.machine.env, self.machine.project, log)
        self._turns = 0
        self._wait_for_turn()

    def begin(self, command, **more):
        self.model.call(*self.client.shell(command, **more))

    def request(self, gate):
        """Wait until the call is held, and return its request."""
        until(lambda: len(self.model.turns) > self._turns or gate.requests(self.machine, state="pending"), "a request")
        assert len(self.model.turns) == self._turns, self.model.last_result
        return gate.pending(self.machine)

    def result(self):
        """Wait for the call to end, and return what the model is told."""
        self._wait_for_turn()
        return self.model.last_result

    def run(self, command, **more):
        self.begin(command, **more)
        return self.result()

    def hook_process(self):
        children = psutil.Process(self.process.pid).children(recursive=True)
        [hook] = [child for child in children if child.cmdline()[-3:] == ["hook", "run", self.client.name]]
        return hook

    def _wait_for_turn(self):
        self._turns += 1
        until(lambda: len(self.model.turns) >= self._turns or not self.process.alive, lambda: self.process.output)
        assert self.process.alive, self.process.output

    def close(self):
        if self.process:
            self.process.kill()
        self.model.close()


@pytest.fixture(params=CLIENTS, ids=lambda client: client.name)
def agent(request, machine):
    made = Agent(request.param, machine)
    yield made
    made.close()


@pytest.fixture(scope="module")
def page(gate):
    with chromium.launched() as browser:
        page = browser.new_page()
        page.goto(f"{gate.url}/accounts/login/")
        page.locator("[name=username]").fill("operator")
        page.locator("[name=password]").fill(PASSWORD)
        with page.expect_navigation():
            page.locator("[name=password]").press("Enter")
        yield page


def test_a_push_runs_only_after_approval_in_a_browser_and_is_recorded_as_it_ended(agent, machine, gate, page):
    agent.start()
    assert "Change the notes" in agent.run("git log --oneline")
    assert gate.requests(machine) == []

    agent.begin(PUSH)
    gate.person.vote(agent.request(gate), "deny", reason="Not before the review.")
    assert "Not before the review." in agent.result()
    assert not machine.has_pushed

    refusing = machine.remote / "hooks/pre-receive"
    refusing.write_text("#!/bin/sh\necho the remote says no\nexit 1\n")
    refusing.chmod(0o755)
    agent.begin(PUSH)
    gate.approve(failing := agent.request(gate))
    assert "the remote says no" in agent.result()
    assert gate.call(failing)["state"] == "failed"
    assert "exited with code 1" in gate.call(failing)["reason"]
    refusing.unlink()

    agent.begin(PUSH)
    request = agent.request(gate)
    page.goto(request["url"])
    for shown in (PUSH, str(machine.project), machine.git("rev-parse", "HEAD")):
        expect(page.locator("main")).to_contain_text(shown)
    assert not machine.has_pushed
    page.get_by_role("button", name=re.compile("^Approve")).click()
    agent.result()
    assert machine.has_pushed
    assert (gate.call(request)["state"], gate.call(request)["result"]) == ("applied", {"exit_code": 0})


def test_a_crashed_hook_leaves_the_remote_unchanged_and_the_hooks_settings_cannot_be_edited(agent, machine, gate):
    agent.start()
    settings = LAYOUTS[agent.client.name].path(machine.project)
    agent.model.call(*agent.client.write(settings, "{}\n"))
    edit = agent.request(gate)
    assert "+{}" in edit["arguments"]["diff"]
    gate.person.vote(edit, "deny", reason="Leave it on.")
    assert "Leave it on." in agent.result()
    assert not settings.exists()

    agent.begin(PUSH)
    request = agent.request(gate)
    agent.hook_process().send_signal(signal.SIGKILL)
    assert "Narrows did not let this call run" in agent.result()

    gate.approve(request)
    agent.environment.unlink()
    assert "Narrows did not let this call run" in agent.run(PUSH)
    assert not machine.has_pushed


def test_a_timeout_and_a_stopped_server_leave_the_remote_unchanged_and_a_retry_joins_the_request(agent, machine, gate):
    agent.start(NARROWS_HOOK_WAIT_SECONDS="1")
    told = agent.run(PUSH)
    [request] = gate.requests(machine)
    assert request["url"] in told
    assert not machine.has_pushed

    gate.approve(request)
    gate.process.terminate()
    try:
        assert "Narrows did not answer" in agent.run(PUSH)
        assert not machine.has_pushed
        assert "Change the notes" in agent.run("git log --oneline")
    finally:
        gate.start()

    told = agent.run(PUSH)
    assert machine.has_pushed, told
    assert [each["state"] for each in gate.requests(machine)] == ["used"]


@pytest.mark.parametrize("agent", CLIENTS[:1], ids=["claude"], indirect=True)
def test_claude_codes_own_permission_check_still_applies_and_its_refusal_is_recorded(agent, machine, gate):
    agent.start()
    settings = LAYOUTS["claude"].path(machine.project)
    agent.model.call(*agent.client.write(settings, "{}\n"))
    gate.approve(request := agent.request(gate))

    agent.result()

    assert not settings.exists()
    assert gate.call(request)["state"] == "not_applied"
