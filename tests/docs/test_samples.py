"""The docs' samples run."""

import os
import subprocess
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from narrows.mcp_servers import config
from narrows.values import codec
from narrows_server.engine.actions.run_start import send_signal
from narrows_server.engine.jobs import resume_contract
from narrows_server.engine.jobs.loading import load
from tests.support.manual import samples
from tests.support.programs import find, until


@pytest.fixture
def guide(tmp_path, monkeypatch, psp):
    """The jobs file that docs/jobs.md builds up."""
    client = SimpleNamespace(
        get=lambda payment: {"status": psp.status, "cents": psp.cents, "refunded": psp.refunded(payment)},
        refund=lambda payment, cents, idempotency_key: {"id": psp.refund(payment, cents, idempotency_key)["key"]},
        find_refund=lambda key: psp.find(key) and {"id": key},
        get_refund=lambda key: {"state": "settled" if psp.find(key) else "missing"},
        Declined=LookupError,
    )
    monkeypatch.setitem(sys.modules, "psp", client)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "guide.py").write_text("\n\n".join(samples("docs/jobs.md", "python")))
    return load([str(tmp_path / "guide.py")])


def test_the_guides_job_drafts_again_survives_a_lost_reply_and_has_no_gap(world, psp, guide):
    job = guide["refund_order"]
    run = world.start(job, payment_id="p1")
    psp.cents, psp.after = 800, [TimeoutError()]
    run = world.approve(world.approve(run))
    assert (run.state, run.result, len(psp.sends)) == ("verified", "800", 1)
    assert [gap for answer in resume_contract.of(job, job.writes["refund"]) for gap in answer.gaps] == []


def test_the_guides_phased_job_waits_for_its_signal(world, guide):
    run = world.approve(world.start(guide["refund_and_confirm"], payment_id="p1"))
    assert run.remaining == "Hear from the customer."
    send_signal(world.agent, world.catalog, run.id, "confirmed", True)
    world.settle()
    assert codec.loads(world.fresh(run).result).items() >= {"cents": 1000, "confirmed": True}.items()


@pytest.mark.embedded
def test_the_api_pages_commands_lead_to_a_narrowed_write(install):
    find("curl", package="curl")
    (install.folder / "jobs.py").write_text(samples("README.md", "python")[1])
    agent, operator = install.account("agent", "agent"), install.account("operator", "operator")
    install.serve("jobs.py", "--allow-writes")
    _, start, listing, vote = samples("docs/api.md", "sh")[0].split("\n\n")
    env = {"PATH": os.environ["PATH"], "API": f"{install.url}/api/v1"}
    for name, api in (("AGENT", agent), ("OPERATOR", operator)):
        env[name] = api.headers["Authorization"].removeprefix("Bearer ")

    def shell(command, **more):
        return codec.loads(subprocess.run(command, shell=True, env=env | more, capture_output=True, check=True).stdout)

    run = shell(start)["id"]
    operator.pending(run)
    (request,) = shell(listing)["items"]
    assert shell(vote, ID=request["id"], DIGEST=request["digest"])["granted"] == {"to": 160}
    agent.until_state(run, "verified")
    assert (install.folder / "limit.txt").read_text() == "160"


def test_the_guides_batch_is_one_request(world, psp, guide):
    run = world.approve(world.start(guide["refund_event"], payment_ids=["p1", "p2"]))
    assert (run.result, psp.refunded("p1"), psp.refunded("p2")) == ("2", 1000, 1000)


def test_the_guides_report_waits_to_be_accepted(world, guide):
    world.account("accountant", "operator", groups=["finance"])
    run = world.start(guide["describe_payment"], payment_id="p1")
    assert (run.state, run.waiting_for) == ("waiting", "acceptance")


def test_the_pinning_pages_write_is_asked_again_when_its_file_changes(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "settings", SimpleNamespace(REGION="eu"))
    job = "from narrows import job\n@job(tools=[upload_prices])\ndef publish() -> None:\n    upload_prices()\n"
    (tmp_path / "prices.py").write_text(samples("docs/pinning.md", "python")[0] + job)
    (tmp_path / "prices.csv").write_text("1")
    run = world.start(load(["prices.py"])["publish"])
    first = world.pending(run)
    world.vote(run)
    (tmp_path / "prices.csv").write_text("2")
    world.settle()
    assert world.pending(run).id != first.id


def test_the_mcp_pages_remote_server_is_a_valid_configuration(tmp_path):
    (tmp_path / "narrows.toml").write_text(samples("docs/mcp.md", "toml")[1])
    assert config.read(tmp_path / "narrows.toml")["billing"].tools["refund"].kind == "destructive"


def test_the_scheduled_job_has_its_first_slot_on_a_weekday_morning(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "nightly.py").write_text("\n\n".join(samples("docs/schedules.md", "python")))
    slot = load([str(tmp_path / "nightly.py")])["report"].schedule.after(datetime(2027, 1, 2, tzinfo=UTC))
    assert slot == datetime(2027, 1, 4, 5, tzinfo=UTC)


@pytest.mark.embedded
def test_the_toolset_pages_client_waits_for_its_narrowed_write(install):
    offer, use, use_in_one_run, _, credentials = samples("docs/toolsets.md", "python")
    vault = "class vault:\n    issue_token = staticmethod(lambda approvers: f'token for {approvers}')\n"
    (install.folder / "jobs.py").write_text(samples("README.md", "python")[1] + vault + credentials + offer)
    bot, operator = install.account("bot", "agent", flags=["--job", "limits"]), install.account("operator", "operator")
    install.serve("jobs.py", "--allow-writes")
    env = install.env | {"NARROWS_URL": install.url, "NARROWS_TOKEN": bot.token}
    with subprocess.Popen([sys.executable, "-c", use], env=env, stdout=subprocess.PIPE, text=True) as agent:
        link = agent.stdout.readline().strip()
        operator.vote(operator.json("GET", link.removeprefix(install.url).rstrip("/")), narrow={"to": 160})
        assert agent.stdout.read() == "{'to': 160}\n"

    program = f"from narrows import Client\nclient = Client()\n{use_in_one_run}"
    with subprocess.Popen([sys.executable, "-c", program], env=env) as agent:
        (request,) = until(lambda: operator.items("requests", state="pending"), lambda: "the second request")
        operator.vote(request)
    assert (agent.returncode, (install.folder / "limit.txt").read_text()) == (0, "210")
