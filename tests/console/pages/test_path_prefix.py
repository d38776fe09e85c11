"""The web application under a path prefix, with the product's own settings for that NARROWS_URL."""

import ast
import re
import runpy
from contextlib import contextmanager
from urllib.parse import urljoin, urlsplit

import httpx
import pytest
from django.core.handlers.asgi import ASGIHandler
from django.urls import URLResolver, get_resolver, resolve
from playwright.sync_api import expect

from narrows_server.console import asgi, environment, public_url
from narrows_server.console import settings as product_settings
from narrows_server.principals import passwords
from narrows_server.principals.roles import Role
from tests.approvals.notices.conftest import hook, office, receiver  # noqa: F401 - fixtures
from tests.console.pages.reading import Page
from tests.console.pages.scenes import every_page
from tests.external_agents.conftest import LiveServer, deploy  # noqa: F401 - a fixture
from tests.security.conftest import company, provider  # noqa: F401 - fixtures
from tests.security.test_in_chromium import press, sign_in
from tests.support.mcp_peers import text_of
from tests.support.payments import refund_job
from tests.support.programs import ROOT, free_port
from tests.support.serving import serving
from tests.support.world import PASSWORD

# pytest resets the filter that the application sets for static files.
pytestmark = [pytest.mark.embedded, pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")]

PREFIX = "/tools/narrows"
# A single sign-on provider has a /.well-known of its own, which a view names.
OWN_PATH = rf"/(?:{'|'.join(public_url.OWN_SEGMENTS - {'.well-known'})})\b"


def settings_for(url):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NARROWS_URL", url)
        return {name: value for name, value in runpy.run_path(product_settings.__file__).items() if name.isupper()}


@pytest.fixture(scope="module")
def console():
    """As localhost, since a passkey cannot belong to an address."""
    return f"http://localhost:{free_port()}{PREFIX}"


@pytest.fixture
def serve_at(console, settings, monkeypatch, transactional_db, world):
    @contextmanager
    def serve_at(url):
        usual = settings_for("")
        for name, value in settings_for(url).items():
            if value != usual.get(name):
                setattr(settings, name, value)
        settings.NARROWS_MCP_WAIT_SECONDS = 0
        monkeypatch.setattr(asgi, "_django", ASGIHandler())
        with serving(asgi.application, port=urlsplit(console).port) as direct, httpx.Client(base_url=direct) as http:
            http.timeout = 90
            yield http

    return serve_at


@pytest.fixture
def http(serve_at, console):
    """A client of the web process itself, so it can send a path with the prefix or without it."""
    with serve_at(console) as client:
        yield client


@pytest.fixture(params=[PREFIX, ""], ids=["kept", "stripped"])
def start(request):
    """How a path begins when it comes from a proxy that keeps the prefix, and from one that strips it."""
    return request.param


def post_form(http, path, **fields):
    """Posts with the CSRF token that the sign-in form has."""
    token = Page(http.get("/accounts/confirm/")).values("csrfmiddlewaretoken")[0]
    return http.post(path, data={"csrfmiddlewaretoken": token, **fields})


def routes(patterns, above=""):
    for each in patterns:
        route = above + str(each.pattern)
        yield from routes(each.url_patterns, route) if isinstance(each, URLResolver) else [route]


def addresses_in(answer):
    """Every attribute that a browser follows, and every other that looks like a path, as some are for scripts."""
    followed = {"href", "src", "action", "formaction", "hx-get", "hx-post"}
    for _, attributes in Page(answer).tags if answer.headers["Content-Type"].startswith("text/html") else []:
        for name, value in attributes.items():
            if value and (name in followed or (name.startswith("data-") and value.startswith("/"))):
                yield name, value
    yield from (("href", answer.headers[name]) for name in ("Location", "HX-Redirect") if name in answer.headers)


def test_no_address_on_any_page_leaves_the_prefix_or_leads_nowhere(http, console, world):
    everyone = world.account("everyone", Role.OPERATOR, Role.OWNER, Role.ADMIN, Role.AUDITOR)
    waiting = [PREFIX + path for path in (*every_page(world).values(), "/rules/reprice/")]
    invited = passwords.invite("command:test", world.second)
    waiting += [f"{PREFIX}/accounts/{page}/" for page in ("login", "confirm", f"invitation/{invited}")]
    post_form(http, "/accounts/login/", username=everyone.username, password=PASSWORD)
    kinds, reached = set(), set()
    for number, path in enumerate(waiting):
        answer = http.get(path.removeprefix(PREFIX) if number % 2 else path)
        assert answer.status_code < 400, path
        for attribute, address in addresses_in(answer):
            target = urlsplit(urljoin(console.removesuffix(PREFIX) + path, address))
            assert target.geturl().startswith(f"{console}/"), f"{attribute}={address!r} on {path}"
            own_path = target.path.removeprefix(PREFIX)
            route = own_path if own_path.startswith("/static/") else resolve(own_path).route
            reached.add(route)
            # One address of each kind is opened: the same route with the same parameters renders the same template.
            kind = route, *re.findall(r"(\w+)=", target.query)
            if attribute in ("href", "src") and kind not in kinds:
                kinds.add(kind)
                waiting.append(f"{target.path}?{target.query}")
    reached |= {resolve(urlsplit(path).path.removeprefix(PREFIX)).route for path in waiting if "/static/" not in path}
    for_programs = ("api/", "oauth/", ".well-known/")
    pages = {route for route in routes(get_resolver().url_patterns) if not route.startswith(for_programs)}
    # A new page must be linked from one of these, or be added to them. Other tests open all but the set-up page.
    assert pages - reached == {
        *("healthz", "readyz", "accounts/sso/", "accounts/sso/callback/", "setup/<str:secret>/"),
        *("accounts/device/", "accounts/authorize/", "rules/<str:job>/hook/"),
    }


def test_no_template_script_or_view_writes_out_a_path():
    """The crawl cannot see what follows a form or a key, or a part of a page that its scenes do not bring out."""
    written = [
        (file.name, found)
        for file in [*ROOT.glob("templates/**/*.html"), *ROOT.glob("static/*")]
        for found in re.findall(
            rf"""["'`(]{OWN_PATH}|(?:href|src|action|hx-get|hx-post)=["']/|(?:assign|fetch|url)\(["'`]?/""",
            file.read_text(),
        )
    ]
    for file in ROOT.glob("console/pages/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            code = ast.unparse(node) if isinstance(node, ast.Call | ast.BinOp | ast.Constant) else ""
            redirects_to_the_top = re.match(r"[\w.]*(?:[Rr]edirect\w*|begin)\(.*'/'\)$", code)
            doubles_the_prefix = re.match(r"links\.site\(.*\) \+ reverse", code)
            if redirects_to_the_top or doubles_the_prefix or re.match(f"'{OWN_PATH}", code):
                written.append((file.name, code))
    assert written == []


def test_redirects_stay_under_the_prefix(http, start, world):
    def after(answer):
        return answer.headers.get("HX-Redirect") or answer.headers["Location"]

    to_login = f"{PREFIX}/accounts/login/?next={PREFIX}/runs/"
    assert after(http.get(f"{start}/runs")) == f"{PREFIX}/runs/"
    assert after(http.get(PREFIX)) == f"{PREFIX}/"
    assert after(http.get(f"{start}/runs/")) == to_login
    assert after(http.get(f"{start}/runs/", headers={"HX-Request": "true", "Narrows-Version": "old"})) == to_login
    assert after(http.post(f"{start}/accounts/logout/")) == f"{PREFIX}/"
    assert after(post_form(http, f"{start}/accounts/login/", username="operator", password=PASSWORD)) == f"{PREFIX}/"
    assert after(post_form(http, f"{start}/accounts/logout/")) == f"{PREFIX}/accounts/login/"
    invitation = f"{start}/accounts/invitation/{passwords.invite('command:test', world.second)}/"
    assert after(post_form(http, invitation, password=PASSWORD, again=PASSWORD)) == f"{PREFIX}/"


def test_an_invitation_link_has_the_prefix_once(http, console, world):
    post_form(http, "/accounts/login/", username=world.account("boss", Role.ADMIN).username, password=PASSWORD)
    answer = post_form(http, "/settings/people/operator/", action="invite")
    assert f"{console}/accounts/invitation/" in answer.text


def test_the_api_its_schema_the_client_the_commands_and_mcp(http, start, console, world, deploy, psp):  # noqa: F811
    deploy(refund_job(psp))
    site = LiveServer(str(http.base_url).rstrip("/") + start, None)
    pending = site.mcp(world.agent, "/mcp/payments").call("refund", payment_id="p1", cents=900).structured_content
    world.settle()
    listed = site.narrows(world.operator, "requests", "list", "--json").output
    [link] = re.findall(rf"{console}/requests/[\w-]+/", listed)
    assert link in text_of(site.mcp(world.agent).call("narrows_result", call=pending["call"]))
    assert site.narrows(world.operator, "requests", "show", link).exit_code == 0
    assert {path[: len(PREFIX) + 8] for path in http.get(f"{start}/api/v1/openapi.json").json()["paths"]} == {
        f"{PREFIX}/api/v1/"
    }
    assert http.get(f"{start}/api/v1/nothing").json()["code"] == "not_found"
    assert http.get(f"{start}/api/v1/runs").headers["Cache-Control"] == "no-store"


def test_a_passkey_single_sign_on_and_signing_out_in_chromium(http, console, browser, company):  # noqa: F811
    page = browser.new_page()
    page.route("https://**", lambda route: route.abort())  # The provider's page names a stylesheet elsewhere.
    devtools = page.context.new_cdp_session(page)
    devtools.send("WebAuthn.enable")
    options = {"protocol": "ctap2", "transport": "internal", "hasResidentKey": True, "hasUserVerification": True}
    devtools.send("WebAuthn.addVirtualAuthenticator", {"options": {**options, "isUserVerified": True}})
    page.goto(f"{console}/settings/security/")
    sign_in(page, "operator")
    page.get_by_label("Name of the device").fill("Laptop")
    press(page, "Add a passkey")
    expect(page.get_by_text("The passkey is added")).to_be_visible()
    page.wait_for_load_state()
    page.evaluate("sessionStorage.setItem('of another application', 1), rememberInTab('a draft', 1)")
    press(page, "Sign out")
    press(page, "Use a passkey")
    page.wait_for_url(f"{console}/")
    kept = " ".join(page.evaluate("Object.keys(sessionStorage)"))
    assert ("of another application" in kept, "a draft" in kept) == (True, False)
    press(page, "Sign out")

    company.hire("u9", "hired", "sre")
    page.get_by_role("link", name="Sign in with Example Corp").click()
    page.locator("[name=login]").fill("u9")
    page.locator("[name=password]").fill("any")
    press(page, "Sign-in")
    press(page, "Continue")
    page.wait_for_url(f"{console}/")


def test_a_notices_link_has_the_prefix(world, office, hook, psp, settings):  # noqa: F811
    settings.NARROWS_URL = settings_for(f"https://example.com{PREFIX}/")["NARROWS_URL"]
    request = world.pending(world.start(refund_job(psp)))
    office.deliver()
    [notice] = hook.payloads()[0]["data"]["notices"]
    assert notice["url"] == f"https://example.com{PREFIX}/requests/{request.id}/"


def test_installs_on_one_host_have_cookies_of_their_own_that_no_other_host_can_set():
    installs = [settings_for(f"https://example.com{path}") for path in ("", "/a", "/A", "/a/b", "/a-b")]
    names = [each[cookie] for each in installs for cookie in ("SESSION_COOKIE_NAME", "CSRF_COOKIE_NAME")]
    assert names[:2] == ["__Host-sessionid", "__Host-csrftoken"]
    assert len({name for name in names if name.startswith("__Host-")}) == 10


def test_tls_is_demanded_of_the_shared_host_and_not_of_its_subdomains(serve_at, start):
    with serve_at(f"https://example.com{PREFIX}") as http:
        assert http.get(f"{start}/runs/").headers["Location"] == f"https://example.com{PREFIX}/runs/"
        answer = http.get(f"{start}/accounts/login/", headers={"X-Forwarded-Proto": "https"})
    assert answer.headers["Strict-Transport-Security"] == "max-age=31536000"
    assert all(part in answer.headers["Set-Cookie"] for part in ("__Host-csrftoken-", "Path=/;", "Secure"))


@pytest.mark.parametrize("prefix", ["", PREFIX])
def test_health_checks_answer_to_any_address_and_other_requests_are_told_the_setting(serve_at, prefix):
    with serve_at(f"https://example.com{prefix}") as http:
        for start in {"", prefix}:
            for pod in ("10.42.0.7:8000", "10.42.0.7", "[fd00::7]:8000"):
                assert http.get(f"{start}/healthz", headers={"Host": pod}).json() == {"status": "ok"}
                assert http.get(f"{start}/readyz", headers={"Host": pod}).json()["reasons"]
        for host, path in [("10.42.0.7", "/"), ("web", "/readyz"), ("web", "/api/v1/runs"), ("<b>", "/runs/")]:
            answer = http.get(prefix + path, headers={"Host": host, "X-Forwarded-Proto": "https"})
            told = answer.json()["detail"] if "json" in answer.headers["Content-Type"] else Page(answer).text
            assert (answer.status_code, repr(host) in told, "NARROWS_HOSTS" in told) == (400, True, True), told


@pytest.mark.parametrize(
    "url",
    [
        *(
            f"https://example.com{rest}"
            for rest in ("//a", "/a b", "/a/../b", "/.", "/é", "/%61", "/a?", "/#a", "/a;b")
        ),
        *(
            "https://example.com/runs",
            "https://example.com/api/narrows",
            "https:///a",
            "https://me:hunter2@example.com",
        ),
    ],
)
def test_an_address_that_cannot_be_served_is_refused_at_start_up(url):
    with pytest.raises(environment.BadSetting, match="NARROWS_URL") as refusal:
        settings_for(url)
    assert "hunter2" not in str(refusal.value)


def test_no_prefix_can_be_mistaken_for_a_route():
    first_segments = {route.partition("/")[0] for route in routes(get_resolver().url_patterns)}
    assert first_segments - {""} | {"mcp", "static"} == public_url.OWN_SEGMENTS


def test_the_origin_is_written_as_a_browser_writes_it():
    urls = ["https://Example.com:443/a/", "https://example.com:4443/a", "http://[::1]:80", "https://example.com:80"]
    assert [settings_for(url)["CSRF_TRUSTED_ORIGINS"] for url in urls] == [
        ["https://example.com"],
        ["https://example.com:4443"],
        ["http://[::1]"],
        ["https://example.com:80"],
    ]
