"""Narrows as an MCP server, to the official client."""

import time
from uuid import UUID, uuid4

import anyio
import httpx
import pytest
from pydantic import Field

from narrows import tool, toolset
from narrows_server.approvals.models import Request
from narrows_server.principals.roles import Role
from narrows_server.runs.models import OutsideCall
from tests.support.mcp_peers import text_of
from tests.support.payments import refund_job, refund_tools
from tests.support.programs import until
from tests.support.serving import working

REFUND = {"payment_id": "p1", "cents": 900}


@pytest.fixture
def mcp(site, world, deploy):
    deploy()
    return site.mcp(world.agent)


def approve(world, **ballot):
    world.settle()
    world.vote(Request.objects.get(state="pending"), **ballot)
    world.settle()


def post(site, token, path="/mcp", method="tools/list", params=None, **headers):
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream", **headers}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
    return httpx.post(site.url + path, json=body, headers=headers)


@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_a_read_passes_and_a_write_is_pending_until_its_result_is_collected(
    site, world, deploy, psp, settings, mode, revision
):
    deploy()
    mcp = site.mcp(world.agent, mode=mode)

    async def negotiated(client):
        return client.protocol_version

    assert mcp.do(negotiated) == revision
    tools = mcp.tools()
    assert list(tools) == ["payment", "refund", "narrows_result", "narrows_cancel"]
    assert [tools[name].annotations.read_only_hint for name in ("payment", "refund")] == [True, False]
    with working(world):
        settings.NARROWS_MCP_WAIT_SECONDS = 30
        assert '"cents":1000' in text_of(mcp.call("payment", payment_id="p1"))
    settings.NARROWS_MCP_WAIT_SECONDS = 0
    call = mcp.call("refund", **REFUND, narrows_reason="It came broken.").structured_content["call"]
    world.settle()
    pending, request = mcp.call("narrows_result", call=call), Request.objects.get()
    assert (pending.is_error, request.proposal.basis.explanation) == (False, "It came broken.")
    for words in ("Pending", f"{site.url}/requests/{request.id}/", f'narrows_result with {{"call": "{call}"}}'):
        assert words in text_of(pending)
    approve(world, narrow={"cents": 400})
    assert "cents ran as 400, and you asked for 900" in text_of(mcp.call("narrows_result", call=call))
    assert psp.refunded("p1") == 400


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18"])
def test_older_revisions_are_spoken(site, world, mcp, revision):
    token = site.token(world.agent)
    hello = {"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "old", "version": "1"}}
    assert post(site, token, method="initialize", params=hello).json()["result"]["protocolVersion"] == revision
    called = post(
        site, token, "/mcp", "tools/call", {"name": "refund", "arguments": REFUND}, **{"MCP-Protocol-Version": revision}
    )
    assert called.json()["result"]["content"][0]["text"].startswith("Pending")


def test_the_same_call_joins_until_its_result_is_delivered_and_for_a_while_after(world, mcp, psp):
    calls = {mcp.call("refund", **REFUND, narrows_reason=why).structured_content["call"] for why in ("One.", "Two.")}
    calls.add(mcp.call("refund", cents=900, payment_id="p1").structured_content["call"])
    approve(world)
    world.skip(86_400)
    first, again = mcp.call("refund", **REFUND), mcp.call("refund", **REFUND)
    for answer in (first, again):
        assert (text_of(answer).startswith("Nothing ran again"), "\nApplied" in text_of(answer)) == (True, True)
    world.skip(100)
    assert {mcp.call("refund", **REFUND).structured_content["call"]} == calls
    world.skip(21)
    assert text_of(mcp.call("refund", **REFUND)).startswith("Pending")
    assert (len(psp.sends), OutsideCall.objects.count()) == (1, 2)


def test_another_account_or_other_arguments_make_another_call(site, world, mcp):
    first = mcp.call("refund", **REFUND).structured_content["call"]
    other = site.mcp(world.owner)
    other.call("refund", **REFUND)
    mcp.call("refund", **REFUND | {"cents": 901})
    assert OutsideCall.objects.count() == 3
    for name in ("narrows_result", "narrows_cancel"):
        assert "no such call" in text_of(other.call(name, call=first))


def test_an_answered_read_is_never_joined(world, mcp, psp, settings):
    settings.NARROWS_MCP_WAIT_SECONDS = 30
    with working(world):
        mcp.call("payment", payment_id="p1")
        psp.status = "disputed"
        assert "disputed" in text_of(mcp.call("payment", payment_id="p1"))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_client_that_times_out_and_sends_the_call_again_joins_the_same_request(
    site, world, deploy, psp, settings, mode
):
    deploy()
    mcp, settings.NARROWS_MCP_WAIT_SECONDS = site.mcp(world.agent, mode=mode), 30

    async def give_up(client):
        async with anyio.create_task_group() as calling:
            calling.start_soon(client.call_tool, "refund", REFUND)
            await anyio.to_thread.run_sync(until, OutsideCall.objects.exists, "the call")
            calling.cancel_scope.cancel()

    mcp.do(give_up)
    approve(world)
    time.sleep(1)  # The abandoned wait now sees the result, which it must not count as delivered.
    world.skip(3_600)
    assert "\nApplied" in text_of(mcp.call("refund", **REFUND))
    assert (Request.objects.count(), len(psp.sends)) == (1, 1)


def test_a_denial_is_an_error_in_words_and_sending_it_again_asks_nobody(world, mcp):
    mcp.call("refund", **REFUND)
    approve(world, decision="deny", reason="It was never paid.")
    for _ in range(2):
        denied = mcp.call("refund", **REFUND)
        assert (denied.is_error, "Denied: refund did not run" in text_of(denied)) == (True, True)
        assert "It was never paid." in denied.structured_content["message"]
    assert Request.objects.count() == 1


def test_an_agent_withdraws_its_own_pending_call(world, mcp):
    call = mcp.call("refund", **REFUND).structured_content["call"]
    world.settle()
    withdrawn = mcp.call("narrows_cancel", call=call)
    assert (withdrawn.is_error, Request.objects.get().state) == (False, "cancelled")
    assert text_of(withdrawn).startswith("Withdrawn")
    assert text_of(mcp.call("refund", **REFUND)).startswith("Pending")


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("refund", {"payment_id": "p1", "cents": "all"}, "cents"),
        ("refund", REFUND | {"force": True}, "no such parameter"),
        ("refund", REFUND | {"narrows_reason": ["x"]}, "must be text"),
        ("refund_order", {}, "Yours are: payment, refund"),
        ("narrows_result", {"call": "last"}, "must be the id"),
    ],
)
def test_a_bad_call_is_an_error_that_a_model_can_correct(mcp, name, arguments, words):
    result = mcp.call(name, **arguments)
    assert (result.is_error, words in text_of(result), OutsideCall.objects.count()) == (True, True, 0)


def test_a_token_sees_the_toolsets_that_it_may_use(site, world, deploy, psp):
    deploy(refund_job(psp), toolset("desk", tools=refund_tools(psp)[:1]))
    own = ["narrows_result", "narrows_cancel"]
    assert list(site.mcp(world.agent).tools()) == ["desk__payment", "payments__payment", "refund", *own]
    assert list(site.mcp(world.agent, "/mcp/desk").tools()) == ["payment", *own]
    clerk = world.account("clerk", Role.AGENT, jobs=["desk"])
    assert list(site.mcp(clerk).tools()) == ["payment", *own]
    assert site.mcp(clerk).call("refund", **REFUND).is_error
    assert post(site, site.token(clerk), "/mcp/payments").status_code == 404
    assert site.mcp(world.auditor).tools() == {}


def test_calls_go_into_the_run_that_the_address_names(site, world, mcp):
    run = site.client(world.agent).start("payments")
    site.mcp(world.agent, f"/mcp?run={run.id}").call("refund", **REFUND)
    assert OutsideCall.objects.get().run_id == run.id


def test_the_endpoint_refuses_strangers_other_sites_and_large_bodies(site, world, mcp, limit):
    token = site.token(world.agent)
    assert post(site, token, Origin=site.url).status_code == 200
    challenge = f'Bearer resource_metadata="{site.url}/.well-known/oauth-protected-resource/mcp"'
    assert (post(site, "guess").status_code, post(site, "guess").headers["WWW-Authenticate"]) == (401, challenge)
    assert post(site, token, Origin="https://elsewhere.example").json()["code"] == "wrong_origin"
    assert post(site, token, Host="elsewhere.example").json()["code"] == "wrong_host"
    assert post(site, token, "/mcp?run=x").status_code == 422
    assert post(site, token, **{"Content-Type": "application/json; charset*=bogus''%41"}).status_code < 500
    assert httpx.get(f"{site.url}/mcp").status_code == 405
    limit("body_bytes", 1_000)
    assert post(site, token, params={"cursor": "x" * 2_000}).status_code == 413


def test_a_call_is_new_once_its_agent_has_changed_the_same_target_since(world, mcp):
    for payment, cents, is_new in [
        ("p1", 900, True),
        ("p2", 5, True),
        ("p1", 900, False),
        ("p1", 5, True),
        ("p1", 900, True),
    ]:
        answer = mcp.call("refund", payment_id=payment, cents=cents)
        assert text_of(answer).startswith("Pending") == is_new
        if is_new:
            approve(world)
            assert text_of(mcp.call("narrows_result", call=answer.structured_content["call"])).startswith("Applied")


def test_withdrawals_are_no_refusals(world, mcp):
    for _ in range(4):
        call = mcp.call("refund", **REFUND).structured_content["call"]
        world.settle()
        assert Request.objects.filter(state="pending").count() == 1
        mcp.call("narrows_cancel", call=call)


def test_a_retry_joins_whatever_its_defaults_come_out_as(site, world):
    @tool.write(target="outbox")
    def send(to: str, copies: int = 1, reference: UUID = Field(default_factory=uuid4)) -> None:  # noqa: B008
        pass

    world.deploy(toolset("mail", tools=[send]))
    mcp = site.mcp(world.agent)
    calls = [
        mcp.call("send", to="a", **more).structured_content["call"] for more in ({}, {}, {"copies": 1}, {"copies": 2})
    ]
    assert calls[0] == calls[1] == calls[2] != calls[3]
