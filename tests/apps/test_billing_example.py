"""The Django example, run as docs/examples.md says, with and without the lines that gate it."""

import re
import shutil
import subprocess
import sys
import textwrap

import httpx
import pytest

from benchmarks.programs import Process
from tests.support.manual import samples
from tests.support.programs import ROOT, free_port, is_listening, until

pytestmark = pytest.mark.embedded

PAGE = "docs/examples.md"
DIFF = samples(PAGE, "diff")[0]


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(ROOT / "examples/billing", tmp_path / "billing")


def side(hunk, marks):
    return "".join(f"{line[1:]}\n" for line in hunk.splitlines() if line[0] in marks)


def test_five_lines_are_all_that_gate_the_refund(copy):
    views = copy / "payments/views.py"
    for hunk in DIFF.split("\n\n"):
        assert views.read_text().count(side(hunk, " +")) == 1
        views.write_text(views.read_text().replace(side(hunk, " +"), side(hunk, " -")))
    program = """
        import sys
        from django.core.management import call_command
        from django.test import Client
        call_command("migrate", verbosity=0), call_command("loaddata", "payments", verbosity=0)
        answers = [Client(SERVER_NAME="localhost").post("/payments/1/refunds", {"ticket": 7, "cents": 5}) for _ in "ab"]
        print([answer.status_code for answer in answers], "narrows" in sys.modules)
    """
    command = [sys.executable, "manage.py", "shell", "--no-imports", "--command", textwrap.dedent(program)]

    assert subprocess.check_output(command, cwd=copy, text=True) == "[201, 409] False\n"
    assert len(re.findall(r"^\+", DIFF, re.MULTILINE)) == 5


def test_the_refund_waits_for_a_person_and_is_made_once(install, copy):
    operator, port = install.account("operator", "operator"), free_port()
    install.serve(None)
    [steps] = re.findall(r"^ +(export NARROWS_TOKEN=.*?)```", (ROOT / PAGE).read_text(), re.DOTALL | re.MULTILINE)
    steps = steps.replace("$(narrows", f"$({' '.join(install.program)}").replace("8001", str(port))
    steps = steps.replace("python manage.py", f"{sys.executable} manage.py")
    env = install.env | {"NARROWS_URL": install.url, "PYTHONPATH": str(ROOT)}
    service = Process(["sh", "-e", "-c", steps], env, copy, install.folder / "billing.log")
    install.processes.append(service)
    until(lambda: is_listening(port), lambda: service.output)
    url = f"http://127.0.0.1:{port}/payments/1"

    def refund(ticket, cents):
        answer = httpx.post(f"{url}/refunds", data={"ticket": ticket, "cents": cents}, timeout=60)
        return answer.status_code, answer.json()

    def decided(ticket, cents, decision):
        before = httpx.get(url, timeout=60).json()
        status, answer = refund(ticket, cents)
        [request] = operator.items("requests", state="pending")
        assert (status, answer["error"], request["url"] in answer["detail"]) == (409, "Pending", True)
        assert httpx.get(url, timeout=60).json() == before
        operator.vote(request, decision, reason="Checked.")
        return refund(ticket, cents)

    assert decided(7, 500, "approve") == refund(7, 500) == (201, {"refund": 1})
    assert decided(8, 500, "deny")[1]["error"] == "Denied"
    assert decided(9, 4_501, "approve") == (409, {"error": "Declined", "detail": "Only 4500 cents are left."})
    assert httpx.get(url, timeout=60).json() == {"cents": 5_000, "refunded_cents": 500}
    assert [call["state"] for call in operator.items("calls")] == ["not_applied", "refused", "applied"]
