"""The caller protocol as another language speaks it: plain JSON, and no SDK."""

import json
import subprocess
import sys
from uuid import UUID

import pytest
from django.test import Client

from narrows.problems import Conflict
from narrows_server.approvals.models import Request
from narrows_server.audit.models import Payload
from narrows_server.engine.actions import apps
from narrows_server.engine.maintenance import erasure
from narrows_server.principals import tokens
from narrows_server.principals.roles import Role
from narrows_server.runs.models import App, Attempt, OutsideCall, ToolVersion
from tests.audit.test_restore import lost
from tests.support.manual import samples
from tests.support.payments import refund_job
from tests.support.programs import find, until

CALLS = "/api/v1/apps/billing/calls"
TOOL = {"name": "shell", "parameters": {"command": {"type": "string"}}, "timeout": 600}
ASK = {"tool": TOOL, "arguments": {"command": "make deploy"}, "target": "shop/make"}


def post(api, path, body, status=None, **headers):
    response = api.post(CALLS + path, body, "application/json", headers=headers)
    assert response.status_code in ([status] if status else [200, 201]), response.text
    return response.json()


def claimed(billing, ask=ASK, **headers):
    call = post(billing.api, "", ask, **headers)
    billing.world.vote(Request.objects.get(pk=call["request"]))
    return post(billing.api, f"/{call['id']}/claim", {"tool": ask["tool"], "caller": "caller-one"})


def report(billing, call, state, status=None, **more):
    return post(
        billing.api, f"/{call['id']}/attempts/1/outcome", {"caller": "caller-one", "state": state, **more}, status
    )


def test_only_the_caller_that_claimed_is_told_to_run_and_may_report(billing):
    call = claimed(billing)
    path = f"/{call['id']}"

    assert (call["step"], call["attempt"]["arguments"]) == ("run", ASK["arguments"])
    assert post(billing.api, f"{path}/claim", {"tool": TOOL, "caller": "caller-one"})["step"] == "run"
    assert post(billing.api, f"{path}/claim", {"tool": TOOL, "caller": "caller-two"})["step"] == "wait"
    assert billing.api.get(CALLS + path).json()["attempt"] is None
    assert report(billing, call, "applied", 409, caller="caller-two")["code"] == "not_claimed"
    assert Attempt.objects.get().state == "sent"


def test_a_claim_before_the_approval_spends_nothing(billing):
    call = post(billing.api, "", ASK)

    assert post(billing.api, f"/{call['id']}/claim", {"tool": TOOL, "caller": "caller-one"})["step"] == "wait"
    assert report(billing, call, "applied", 409)["code"] == "not_claimed"


def test_nobody_but_the_account_that_asked_can_claim(billing, world):
    call = post(billing.api, "", ASK)
    world.vote(Request.objects.get())

    for other in (world.agent, world.owner):
        post(world.api(other), f"/{call['id']}/claim", {"tool": TOOL, "caller": "caller-two"}, 404)
    assert not Attempt.objects.exists()


def test_two_peoples_agents_do_not_share_a_call(billing, world):
    account = App.objects.get().account
    first, second = (
        Client(headers={"Authorization": f"Bearer {tokens.add_tied(account, person, job='billing')}"})
        for person in (world.operator, world.second)
    )
    call = post(first, "", ASK)

    assert post(second, "", ASK)["id"] != call["id"]
    post(second, f"/{call['id']}/claim", {"tool": TOOL, "caller": "caller-two"}, 404)


def test_with_no_key_a_retry_joins_and_a_command_that_has_run_is_asked_afresh(billing):
    first = post(billing.api, "", ASK)
    assert post(billing.api, "", ASK | {"reason": "Trying again."})["id"] == first["id"]
    report(billing, claimed(billing), "applied")

    again = post(billing.api, "", ASK)

    assert (again["id"] != first["id"], again["needs_person"]) == (True, True)


def test_with_no_key_a_retry_joins_a_call_that_was_claimed_and_never_begun(billing):
    call = report(billing, claimed(billing), "not_sent")

    assert post(billing.api, "", ASK)["id"] == call["id"]
    assert post(billing.api, f"/{call['id']}/claim", {"tool": TOOL, "caller": "caller-two"})["step"] == "run"


def test_the_owner_is_shown_the_callers_own_key_and_can_be_replaced(billing, world):
    successor = world.account("successor", Role.OWNER)
    apps.set_owner("command:test", "billing", "successor")
    report(billing, claimed(billing, **{"Idempotency-Key": "ticket-7"}), "unknown")

    (escalation,) = billing.escalations()
    page = world.browser(successor).get(f"/escalations/{escalation.pk}/").text
    assert (escalation.owner, "ticket-7" in page, "by its caller" in page) == ("successor", True, True)
    assert "Gap." not in world.browser(successor).get("/jobs/billing/").text


def test_with_no_key_a_refusal_is_told_once(billing, world):
    first = post(billing.api, "", ASK)
    world.vote(Request.objects.get(), "deny", reason="Not now.")

    told, again = post(billing.api, "", ASK), post(billing.api, "", ASK)

    assert (told["id"], told["step"], told["error"]) == (first["id"], "done", "Denied")
    assert again["id"] != first["id"]


def test_a_failed_command_is_neither_applied_nor_said_to_have_changed_nothing(billing, world):
    call = report(billing, claimed(billing), "failed", detail="Exit code 2")

    assert (call["state"], call["error"], billing.escalations()) == ("failed", "RanAndFailed", [])
    assert "may have done part" in call["message"]
    browser = world.browser(world.auditor)
    for path in (f"/runs/{call['run']}/", f"/audit/writes/{call['id']}/"):
        page = browser.get(path, follow=True)
        assert page.status_code == 200
        assert not any(claim in page.text for claim in ("was not applied", "No write has started", "Nothing applied"))
    assert "has run and failed" in browser.get(post(billing.api, "", ASK)["url"]).text


def test_a_failure_of_a_write_with_a_once_name_goes_to_the_owner(billing):
    assert report(billing, claimed(billing, ASK | {"once": "deploy:7"}), "failed")["state"] == "unknown"
    assert billing.escalations()


def test_a_caller_that_does_not_renew_has_the_whole_timeout_and_may_report_after_it(billing):
    call = claimed(billing)
    billing.pass_time(590)
    assert (billing.call().state, billing.escalations()) == ("started", [])
    billing.pass_time(20)
    assert billing.escalations()

    assert report(billing, call, "failed")["state"] == "failed"
    assert (billing.call().run.is_final, billing.escalations()) == (True, [])


def test_a_second_report_changes_nothing(billing):
    call = claimed(billing)
    report(billing, call, "applied", receipt="first")

    assert report(billing, call, "not_applied")["result"] == "first"


def test_a_grant_that_a_restore_brought_back_is_not_spent_again(billing, world):
    call = post(billing.api, "", ASK, **{"Idempotency-Key": "k"})
    world.vote(Request.objects.get())
    claim = {"tool": TOOL, "caller": "caller-one"}
    with lost(world):
        assert post(billing.api, f"/{call['id']}/claim", claim)["step"] == "run"

    again = post(billing.api, f"/{call['id']}/claim", claim | {"caller": "caller-two"})

    assert (again["step"], again["state"]) == ("wait", "unknown")
    assert report(billing, call, "applied", receipt="it ran")["state"] == "applied"
    assert billing.escalations() == []


def test_erasing_a_run_removes_what_its_caller_described(billing):
    ask = ASK | {"summary": "Deploy for Contoso", "evidence": [{"value": "Contoso asked"}]}
    erasure.erase("command:test", UUID(report(billing, claimed(billing, ask), "applied")["run"]), "Asked to.")

    assert "Contoso" not in str([*OutsideCall.objects.values(), *Payload.objects.values()])


def test_a_pinned_digest_is_not_stored_as_it_was_sent(billing):
    post(billing.api, "", ASK | {"tool": TOOL | {"pinned": {"the variable KEY": "0123456789abcdef"}}})
    assert "0123456789abcdef" not in ToolVersion.objects.get().text + Request.objects.get().text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"arguments": {}}, "one argument for each"),
        ({"target": " "}, "Give a target"),
        ({"target": "x" * 5_000}, "target"),
        ({"evidence": [{"value": 1}] * 51}, "50"),
        ({"tool": TOOL | {"summary": "{command.__class__}"}}, "only name parameters"),
        ({"tool": TOOL | {"summary": "{"}}, "shell"),
        ({"tool": TOOL | {"name": "two words"}}, "name"),
        ({"tool": TOOL | {"timout": 5}}, "timout"),
        ({"tool": TOOL | {"narrow": {"command": {"rule": "subset"}}}}, "must be a list"),
        ({"tool": TOOL | {"narrow": {"command": {"rule": "lower", "number": "integer", "bound": "1"}}}}, "a number"),
        ({"tool": TOOL | {"narrow": {"other": {"rule": "ordered"}}}}, "not a parameter"),
        ({"on_behalf_of": "nobody"}, "on_behalf_of"),
    ],
)
def test_a_bad_ask_is_refused_with_its_cause_and_stores_nothing(billing, change, message):
    response = billing.api.post(CALLS, ASK | change, "application/json")

    assert response.status_code in (400, 413, 422)
    assert message in response.json()["detail"]
    assert (OutsideCall.objects.count(), ToolVersion.objects.count()) == (0, 0)


def test_what_a_caller_declares_stays_text_on_every_page(billing, world):
    markup = "<img src=x onerror=alert(1)>\u0000"
    tool = {"name": "t", "parameters": {markup: {"type": markup}}, "description": markup, "risk": markup}
    call = post(billing.api, "", {"tool": tool, "arguments": {markup: markup}, "target": markup, "summary": markup})

    browser = world.browser(world.operator)
    for path in (call["url"], f"/runs/{call['run']}/", "/jobs/billing/", "/"):
        page = browser.get(path)
        assert (page.status_code, "<img src=x" in page.text) == (200, False)


def test_an_app_cannot_take_a_jobs_name(world, psp):
    run = world.start(refund_job(psp), payment_id="p1")
    with pytest.raises(Conflict, match="There is a job"):
        apps.add("command:test", run.job_id)


@pytest.mark.embedded
def test_the_samples_in_the_docs_run_against_a_server_with_no_jobs_file(install):
    operator = install.account("operator", "operator")
    install.serve(None)
    env = install.env | {"NARROWS_URL": install.url, "NARROWS_TOKEN": install.narrows("app", "add", "billing").stdout}
    env["NARROWS_TOKEN"] = env["NARROWS_TOKEN"].removesuffix("\n")

    def approve():
        (request,) = until(lambda: operator.items("requests", state="pending"), "a request")
        operator.vote(request, narrow={"cents": 200})

    (install.folder / "caller.mjs").write_text(
        samples("docs/caller-protocol.md", "js")[0]
        + 'console.log(JSON.stringify((await gated("k", { payment_id: "p1", cents: 500 }, async (a) => a)).result));'
    )
    with subprocess.Popen(
        [find("node", package="nodejs"), "caller.mjs"], cwd=install.folder, env=env, stdout=subprocess.PIPE
    ) as node:
        approve()
        assert json.loads(node.communicate(timeout=60)[0]) == {"payment_id": "p1", "cents": 200}

    (install.folder / "shop.py").write_text(
        "\n\n".join(samples("docs/apps.md", "python"))
        + "\nimport sqlite3\ndb = sqlite3.connect('shop.db')\n"
        + "db.execute('CREATE TABLE IF NOT EXISTS refunds (key, payment, cents)')\n"
        + "print(refund_ticket(db, 7, 'p2', 500), db.execute('SELECT count(*) FROM refunds').fetchone()[0])"
    )

    def shop():
        return subprocess.run([sys.executable, "shop.py"], cwd=install.folder, env=env, text=True, capture_output=True)

    assert shop().stdout.startswith(f"Waiting at {install.url}/requests/")
    approve()
    assert [shop().stdout, shop().stdout] == ["Refunded 200 cents 1\n"] * 2

    (install.folder / "billing.py").write_text(samples("README.md", "python")[0])
    with subprocess.Popen(
        [sys.executable, "billing.py"], cwd=install.folder, env=env, stdout=subprocess.PIPE
    ) as script:
        approve()
        assert script.communicate(timeout=60)[0] == b"Refunded 200 cents of p1\n"
