"""Each framework, at its real version, in processes of its own against a real install."""

import json
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.install import Install
from tests.support.programs import ROOT, until

HERE = Path(__file__).parent
FRAMEWORKS = ["langchain", "openai_agents", "strands", "google_adk", "pydantic_ai"]


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    with closing(Install(tmp_path_factory.mktemp("bank"), PYTHONPATH=str(ROOT))) as install:
        install.agent, install.operator = install.account("agent", "agent"), install.account("operator", "operator")
        install.serve(HERE / "bank.py", "--allow-writes")
        install.owner = install.account("owner", "owner")
        install.app_token = install.narrows("app", "add", "payroll").stdout.strip()
        yield install


@pytest.fixture
def ledger(bank):
    ledger = bank.folder / "ledger.jsonl"
    ledger.write_text("")
    for left in bank.operator.items("requests", state="pending"):
        bank.operator.vote(left, "deny", reason="An earlier test failed.")
    return ledger


@pytest.fixture(params=FRAMEWORKS)
def agent(bank, tmp_path, request):
    def agent(mode, state):
        (tmp_path / state).mkdir(exist_ok=True)
        command = [sys.executable, HERE / "agents" / f"with_{request.param}.py", mode, tmp_path / state]
        env = bank.env | {"NARROWS_URL": bank.url, "NARROWS_TOKEN": bank.agent.token}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=180)
        if mode == "reject-offline" and "Unavailable" in done.stderr and done.returncode:
            return {"paused": None, "said": None}
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return agent


def test_an_agent_pauses_exits_and_resumes_to_be_told_what_ran_once(bank, tmp_path, ledger, agent):
    paused = agent("start", "first")["paused"]
    [request] = bank.operator.items("requests", state="pending")
    assert (paused["url"], paused["call"], request["explanation"]) == (request["url"], request["call"], "It is owed.")
    assert request["evidence"][0]["tool"] == "balance"
    # The framework's own yes grants nothing.
    assert (agent("resume", "first")["paused"], ledger.read_text()) == (paused, "")

    shutil.copytree(tmp_path / "first", tmp_path / "first-copy")
    shutil.copytree(tmp_path / "first", tmp_path / "first-late")
    bank.operator.vote(request, narrow={"cents": 400}, reason="Half is disputed.")
    said = agent("resume", "first")["said"]
    assert said.startswith("0 | Applied, but narrowed")
    assert ("cents ran as 400, and you asked for 900" in said, "Half is disputed." in said) == (True, True)
    assert agent("resume", "first-copy")["said"] == said
    late = agent("reject", "first-late")["said"]
    assert late == said.replace("0 | ", "0 | The user rejected pay too late: it had been approved and sent.\n")

    # Another conversation's call is another call, though its model gives it the same id.
    other = agent("start", "second")["paused"]
    [again] = bank.operator.items("requests", state="pending")
    assert other["call"] == again["call"] != paused["call"]
    bank.operator.vote(again, "deny", reason="Paid already.")
    until(lambda: bank.agent.run(again["run"])["state"] == "declined", "the denial")
    assert [json.loads(line)["cents"] for line in ledger.read_text().splitlines()] == [400]


def test_a_rejection_in_the_framework_cancels_the_request_before_the_agent_goes_on(bank, ledger, agent):
    agent("start", "rejected")
    [request] = bank.operator.items("requests", state="pending")
    assert agent("reject-offline", "rejected")["said"] is None
    said = agent("reject", "rejected")["said"]
    assert ("pay did not run" in said, "rejected it" in said) == (True, True)
    assert [each["state"] for each in bank.operator.items("requests", run=request["run"])] == ["cancelled"]
    assert ledger.read_text() == ""


@pytest.fixture(params=FRAMEWORKS)
def agent_with_app(bank, tmp_path, request):
    command = [sys.executable, HERE / "agents/again.py", HERE / "agents" / f"with_{request.param}.py", tmp_path]
    env = bank.env | {"NARROWS_URL": bank.url, "NARROWS_TOKEN": bank.app_token, "AGENT_USES_APP": "1"}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def agent(mode):
            print(mode, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield agent


def test_an_apps_functions_run_once_in_the_agents_process_across_its_resumes(bank, tmp_path, ledger, agent_with_app):
    agent, book = agent_with_app, tmp_path / "book.txt"
    paused = agent("start")["paused"]
    [request] = bank.operator.items("requests", state="pending")
    assert (paused["url"], paused["call"], request["explanation"]) == (request["url"], request["call"], "It is owed.")
    assert (agent("resume")["paused"], book.exists()) == (paused, False)

    bank.operator.vote(request, narrow={"cents": 400})
    for _ in range(2):
        agent("resume")
        [request] = bank.operator.items("requests", state="pending")
        bank.operator.vote(request)
    # The body has had its effect and raised. The model must hear nothing until the owner has said what happened.
    assert agent("resume")["paused"]["message"].startswith("Outcome unknown")
    assert agent("resume")["paused"]["call"] == request["call"]
    settling = {"choice": "applied", "receipt": "found", "reason": "The bank has it."}
    bank.owner.json("POST", f"/escalations/{bank.owner.escalation(request['run'])['id']}/resolve", settling)

    last = agent("resume")["paused"]
    [request] = bank.operator.items(
        "requests", state="pending", run=bank.owner.json("GET", f"/calls/{last['call']}")["run"]
    )
    bank.operator.vote(request)
    local, narrowed, awaited, settled, rejected = agent("reject")["said"].split(" | ")

    assert book.read_text().splitlines() == ["our bank paid 400", "transferred 50", "transferred 13"]
    assert local.startswith("Nothing was done. pay: bank: no such parameter.")
    assert "cents ran as 400, and you asked for 900" in narrowed
    assert (awaited.endswith("The tool returned: transferred"), settled.startswith("Applied")) == (True, True)
    assert ("pay did not run" in rejected, "rejected it" in rejected) == (True, True)
