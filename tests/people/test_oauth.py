"""The OAuth server for MCP clients, request by request."""

import base64
import hashlib
from datetime import timedelta
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from django.test import Client

from narrows import toolset
from narrows.limits import limits
from narrows_server.engine.actions import accounts
from narrows_server.principals import passwords, queries
from narrows_server.principals.models import Authorization, Token
from narrows_server.principals.roles import Right, Role
from tests.support.payments import refund_tools

SITE, BACK, VERIFIER = "http://localhost", "https://client.example/back", "v" * 43
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode().rstrip("=")
HOST = {"Host": "localhost"}


def register(**metadata):
    body = {"redirect_uris": [BACK], "client_name": "Desk", "grant_types": ["authorization_code", "refresh_token"]}
    return Client().post("/oauth/register", body | metadata, "application/json", headers=HOST)


class Flow:
    """A registered client, and a person's browser."""

    def __init__(self, world, person, **metadata):
        self.person, self.browser = person, world.browser(person)
        self.id = register(**metadata).json()["client_id"]

    def page(self, action=None, **changed):
        asked = {"response_type": "code", "client_id": self.id, "redirect_uri": BACK, "state": "a b"}
        asked |= {"code_challenge": CHALLENGE, "code_challenge_method": "S256", "resource": f"{SITE}/mcp"} | changed
        path = f"/accounts/authorize/?{urlencode({name: value for name, value in asked.items() if value})}"
        if action is None:
            return self.browser.get(path, headers=HOST)
        return self.browser.post(path, {"action": action}, headers=HOST)

    def answer(self, action="allow", **changed):
        return dict(parse_qsl(urlsplit(self.page(action, **changed)["Refresh"].partition("url=")[2]).query))

    def post(self, endpoint, **form):
        return Client().post(f"/oauth/{endpoint}", {"client_id": self.id} | form, headers=HOST).json()

    def exchange(self, code, **changed):
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": BACK, "code_verifier": VERIFIER}
        return self.post("token", **form | changed)

    def connect(self, **changed):
        return self.exchange(self.answer(**changed)["code"])

    def refresh(self, held, **more):
        return self.post("token", grant_type="refresh_token", refresh_token=held["refresh_token"], **more)


def works(held, path="/mcp"):
    return queries.by_token(held["access_token"], path) is not None


@pytest.fixture
def flow(world, payments):
    return Flow(world, world.account("ana", Role.REQUESTER, jobs=["payments"]))


def test_the_token_acts_for_the_person_within_their_toolsets_and_only_over_mcp(world, flow):
    answer = flow.answer()
    assert (answer["state"], answer["iss"]) == ("a b", SITE)
    held = flow.exchange(answer["code"])
    account = queries.by_token(held["access_token"], "/mcp/payments")
    assert (account.acts_for, queries.rights_of(account).jobs(Right.START)) == (flow.person, {"payments"})
    assert (
        Client().get("/api/v1/toolsets", headers={"Authorization": f"Bearer {held['access_token']}"}).status_code == 401
    )


def test_a_token_for_one_toolset_works_at_no_other_address(world, psp, payments):
    world.deploy(payments, toolset("payments2", tools=refund_tools(psp)))
    flow = Flow(world, world.operator)
    held = flow.connect(resource=f"{SITE}/mcp/payments")
    assert [works(held, path) for path in ("/mcp/payments", "/mcp", "/mcp/payments2")] == [True, False, False]
    assert flow.refresh(held, resource=f"{SITE}/mcp")["error"] == "invalid_target"
    assert flow.exchange(flow.answer()["code"], resource=f"{SITE}/mcp/payments")["error"] == "invalid_target"


def test_the_page_names_the_client_as_text_with_its_host_and_what_it_gets(world, payments):
    text = Flow(world, world.operator, client_name="<i>Desk</i>\u202e\n").page().text
    assert all(part in text for part in ("&lt;i&gt;Desk&lt;/i&gt;", "<b>client.example</b>", "<b>payments</b>"))
    assert not Authorization.objects.exists()


@pytest.mark.parametrize(
    "changed",
    [
        {"redirect_uri": "https://elsewhere.example/back"},
        {"redirect_uri": f"{BACK}/more"},
        {"code_challenge": "", "code_challenge_method": ""},
        {"code_challenge_method": "plain"},
        {"code_challenge_method": ""},
        {"response_type": "token"},
        {"resource": "https://elsewhere.example/mcp"},
        {"resource": f"{SITE}/api/v1"},
        {"client_id": "narrows-login"},
        {"client_id": "made\0up:é"},
    ],
    ids=str,
)
def test_an_invalid_request_is_explained_and_sends_the_browser_nowhere(flow, changed):
    for answer in (flow.page(**changed), flow.page("allow", **changed)):
        assert (answer.status_code, answer.get("Location"), answer.get("Refresh")) == (422, None, None)
    assert not Authorization.objects.exists()


@pytest.mark.parametrize(
    ("uri", "is_fit"),
    [
        ("http://127.0.0.1:4000/back", True),
        ("cursor://anysphere.cursor-mcp/oauth/callback", True),
        ("com.example.desk:/back", True),
        ("http://client.example/back", False),
        ("javascript://x/%0aalert(1)", False),
        ("https://good.example@bad.example/", False),
        ("https://good.example\\.bad.example/", False),
        ("https://client.example/back#part", False),
        ("https:///back", False),
    ],
)
def test_a_redirect_must_be_tls_loopback_or_an_apps_own(db, uri, is_fit):
    assert register(redirect_uris=[uri]).status_code == (201 if is_fit else 400)


def test_a_loopback_redirect_may_use_any_port(world, payments):
    flow = Flow(world, world.operator, redirect_uris=["http://127.0.0.1:4000/back"])
    assert "code" in flow.answer(redirect_uri="http://127.0.0.1:5000/back")
    assert flow.page(redirect_uri="http://127.0.0.1:5000/other").status_code == 422


def test_no_code_is_given_on_a_denial_without_a_role_or_after_a_stale_sign_in(world, flow):
    assert flow.answer("deny")["error"] == "access_denied"
    assert Flow(world, world.auditor).answer()["error"] == "access_denied"
    world.skip(600)
    assert flow.page("allow").status_code == 403
    assert not Authorization.objects.exists()


def test_a_code_needs_its_verifier_its_client_and_its_redirect(world, flow):
    code = flow.answer()["code"]
    assert flow.exchange(code, code_verifier="w" * 43)["error"] == "invalid_grant"
    assert flow.exchange(code, code_verifier="")["error"] == "invalid_request"
    assert flow.exchange(code, redirect_uri=f"{BACK}2")["error"] == "invalid_grant"
    assert Flow(world, flow.person).exchange(code)["error"] == "invalid_grant"
    assert works(flow.exchange(code))


def test_a_code_that_is_used_again_ends_its_token(flow):
    code = flow.answer()["code"]
    held = flow.exchange(code)
    assert (flow.exchange(code)["error"], works(held)) == ("invalid_grant", False)


@pytest.mark.parametrize("meanwhile", ["time passes", "the role is withdrawn", "the sign-in is reset"])
def test_a_code_gives_nothing_once_its_consent_no_longer_stands(world, flow, meanwhile):
    code = flow.answer()["code"]
    {
        "time passes": lambda: world.skip(180),
        "the role is withdrawn": lambda: accounts.withdraw("command:test", flow.person, [Role.REQUESTER]),
        "the sign-in is reset": lambda: passwords.invite("command:test", flow.person),
    }[meanwhile]()
    assert (flow.exchange(code)["error"], Token.objects.count()) == ("invalid_grant", 0)


def test_refreshing_replaces_both_secrets_and_a_spent_refresh_token_ends_them(world, flow):
    first = flow.connect()
    world.skip(3_700)
    assert not works(first)
    assert Flow(world, flow.person).refresh(first)["error"] == "invalid_grant"
    second = flow.refresh(first)
    third = flow.refresh(second)
    assert [works(each) for each in (first, second, third)] == [False, False, True]
    assert flow.refresh(first)["error"] == "invalid_grant"
    assert (works(third), flow.refresh(third)["error"]) == (False, "invalid_grant")


def test_refreshing_does_not_outlast_the_consent_or_the_person(world, flow):
    held = flow.connect()
    other = Flow(world, world.operator)
    theirs = other.connect()
    accounts.set_active("command:test", world.operator, False)
    assert other.refresh(theirs)["error"] == "invalid_grant"
    world.skip(timedelta(days=89).total_seconds())
    held = flow.refresh(held)
    world.skip(timedelta(days=2).total_seconds())
    assert flow.refresh(held)["error"] == "invalid_grant"


@pytest.mark.parametrize("which", ["access_token", "refresh_token"])
def test_a_client_can_revoke_its_own_token_and_no_other(world, flow, which):
    held = flow.connect()
    Flow(world, flow.person).post("revoke", token=held[which])
    assert works(held)
    assert flow.post("revoke", token=held[which]) == {}
    assert (works(held), flow.refresh(held)["error"]) == (False, "invalid_grant")


def test_people_see_and_revoke_their_own_agents_tokens_and_an_admin_anyones(world, flow):
    for client, page in ((flow.browser, "/settings/security/"), (world.browser(world.admin), "/settings/people/ana/")):
        held = flow.connect()
        revoke = {"action": "revoke", "token": Token.objects.get().pk}
        assert world.browser(world.operator).post("/settings/security/", revoke).status_code == 404
        assert "Acts for <b>ana</b>" in client.get(page).text
        client.post(page, revoke)
        assert not works(held)


def test_registrations_are_limited_and_do_not_use_up_the_tries_at_signing_in(world, monkeypatch):
    assert register(client_name="x" * 20_000).status_code == 400
    monkeypatch.setitem(vars(limits()), "guesses_a_minute", 2)
    assert [register().status_code for _ in range(3)] == [201, 201, 429]
    assert Client().post("/accounts/login/", {"username": "x", "password": "y"}).status_code != 429


def test_the_metadata_follows_a_path_in_narrows_url(db, settings):
    settings.NARROWS_URL, settings.FORCE_SCRIPT_NAME = "https://example.com/tools", "/tools"
    server = Client().get("/.well-known/oauth-authorization-server/tools").json()
    resource = Client().get("/.well-known/oauth-protected-resource/mcp/desk").json()
    assert (server["token_endpoint"], resource["resource"], resource["authorization_servers"]) == (
        "https://example.com/tools/oauth/token",
        "https://example.com/tools/mcp/desk",
        [server["issuer"]],
    )
