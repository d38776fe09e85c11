"""The `mcp` SDK's own OAuth client and `narrows login`'s page, with Chromium as the person's browser."""

from concurrent.futures import ThreadPoolExecutor
from queue import Queue
from urllib.parse import parse_qsl

import anyio
import httpx2
import pytest
from axe_playwright_python.sync_playwright import Axe
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata
from playwright.sync_api import expect
from starlette.responses import PlainTextResponse

from narrows_server.approvals.models import Request
from narrows_server.engine.actions import apps
from narrows_server.principals.roles import Role
from tests.people.conftest import put_in_force
from tests.people.test_login import Device
from tests.security.test_in_chromium import press, sign_in
from tests.support.mcp_peers import text_of
from tests.support.serving import serving

# `console/asgi.py` ignores that warning, and pytest would undo that.
pytestmark = [pytest.mark.embedded, pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")]

_HUNG_AFTER = 90


@pytest.fixture
def phone(browser, site):
    faults, page = [], browser.new_page(base_url=site.url, viewport={"width": 390, "height": 844})
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    yield page
    page.close()
    assert faults == []


def require_usable(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert [each["id"] for each in Axe().run(page).response["violations"]] == []


class DeskClient:
    """A desktop MCP client: it keeps its own tokens, opens links, and listens on loopback for the answer."""

    def __init__(self):
        self.links, self.answers, self.tokens, self.registration = Queue(), Queue(), None, None

    async def callback(self, scope, receive, send):
        if scope["path"] == "/back":
            self.answers.put(dict(parse_qsl(scope["query_string"].decode())))
        await PlainTextResponse("You can close this tab.")(scope, receive, send)

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.registration

    async def set_client_info(self, registration):
        self.registration = registration

    async def _open(self, link):
        self.links.put(link)

    async def _answer(self):
        return AuthorizationCodeResult(**self.answers.get(timeout=_HUNG_AFTER))

    async def refund_twice(self, url, back):
        """Asks for a refund, and asks again once its access token has run out."""
        metadata = OAuthClientMetadata(client_name="Desk", redirect_uris=[back])
        auth = OAuthClientProvider(url, metadata, self, self._open, self._answer)
        async with (
            httpx2.AsyncClient(auth=auth, timeout=_HUNG_AFTER) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            await client.call_tool("refund", {"payment_id": "p1", "cents": 900})
            first, auth.context.token_expiry_time = self.tokens, 1
            return first, await client.call_tool("refund", {"payment_id": "p1", "cents": 900})


def test_a_real_mcp_client_connects_and_its_request_names_the_person(site, world, psp, payments, phone):
    world.account("ana", Role.REQUESTER, jobs=["payments"])
    put_in_force(world, own_approval=True)
    desk = DeskClient()
    with serving(desk.callback) as home, ThreadPoolExecutor(1) as pool:
        called = pool.submit(anyio.run, desk.refund_twice, f"{site.url}/mcp", f"{home}/back")
        phone.goto(desk.links.get(timeout=_HUNG_AFTER))
        sign_in(phone, "ana")
        expect(phone.locator("#client")).to_have_text("Desk")
        expect(phone.locator("#destination")).to_have_text(home.removeprefix("http://"))
        expect(phone.locator("#gets")).to_contain_text("payments")
        require_usable(phone)
        press(phone, "Allow")
        expect(phone.get_by_text("You can close this tab.")).to_be_visible()
        first, result = called.result()
    assert ("Pending" in text_of(result), desk.links.empty()) == (True, True)
    assert desk.tokens.refresh_token != first.refresh_token

    world.settle()
    request = Request.objects.get()
    assert (request.proposal.proved_for, request.run.on_behalf_of.username) == ("ana", "ana")
    phone.goto("/")
    phone.get_by_role("link", name=request.summary).click()
    expect(phone.locator("#heading")).to_contain_text("Started by (mcp) for ana")
    phone.locator("button[value=approve]").click()
    expect(phone.locator("#heading")).to_contain_text("Self-approved")
    world.settle()
    assert psp.refunded("p1") == 900


def test_a_person_answers_narrows_login_from_a_phone_by_typing_its_code(world, phone):
    for name in ("laptops", "staging"):
        apps.add("command:test", name)
    device = Device(machine="build-box")
    phone.goto("/accounts/device/")
    sign_in(phone, "operator")
    phone.get_by_label("The code").fill(device.asked["user_code"].lower().replace("-", " "))
    press(phone, "Go on")
    expect(phone.locator("#code")).to_have_text(device.asked["user_code"])
    require_usable(phone)
    phone.get_by_label("App").select_option("staging")
    press(phone, "Allow")
    expect(phone.get_by_role("status")).to_contain_text("can now ask staging")
    assert device.poll() == "a token"
