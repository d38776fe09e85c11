"""Every route, method, form, fragment, export and MCP method, against every kind of account.

The routes come from the URL table, so one that is missing here fails the first test.
"""

import re

import httpx
import pytest
from django.db import transaction
from django.test import Client
from django.urls import URLResolver, get_resolver

from narrows_server.audit.models import Event
from narrows_server.console.cli import main
from narrows_server.console.mcp.tools import CANCEL, RESULT, McpCaller
from narrows_server.engine.monitoring import readiness
from narrows_server.principals import tokens
from narrows_server.principals.models import Account
from narrows_server.principals.roles import Role
from narrows_server.runs.models import OutsideCall
from tests.security import scene
from tests.security.scene import SECRET

# "agent" started every run. "stranger" is an agent, and "outsider" an operator, owner and auditor, of another job.
# "local" is an auditor of these jobs alone, and "roleless" has an account and nothing more.
SEE = {"operator", "owner", "auditor", "local"}
CONTROL = {"operator", "owner"}
START = CONTROL | {"agent"}
OWN = SEE | {"agent"}
OVERSEE = {"auditor", "admin"}
ACCOUNTS = OWN | {"admin", "outsider", "stranger", "roleless"}
ANYONE = ACCOUNTS | {"nobody"}

NO, RULES = {"reason": "No."}, {"rules": [], "standing": []}
VOTE = {"digest": "{digest}", "decision": "approve"}
PERSON = "/settings/people/{name}/"
APP_CALL, HOOK_RULES = "/api/v1/apps/{app}/calls/{call_id}", "/rules/{job}/hook/"


class Listing(frozenset):
    """It opens for any account, and shows the jobs' contents to these alone."""


# Each route has who may GET it, and what can be posted to it with who may. None is a method that it does not have.
MATRIX = {
    "/healthz": (ANYONE, []),
    "/readyz": (ANYONE, []),
    "/api/v1/openapi.json": (ANYONE, []),
    "/api/v1/": (set(), []),
    "/api/v1/runs": (Listing(OWN), [({"job": "billing"}, START)]),
    "/api/v1/runs/{run_id}": (OWN, []),
    "/api/v1/runs/{run_id}/writes": (OWN, []),
    "/api/v1/runs/{run_id}/coverage": (OWN, []),
    "/api/v1/runs/{run_id}/again": (START, [({}, START)]),
    "/api/v1/runs/{run_id}/accept": (None, [({}, CONTROL)]),
    "/api/v1/runs/{run_id}/reject": (None, [(NO, CONTROL)]),
    "/api/v1/runs/{run_id}/cancel": (None, [({}, START)]),
    "/api/v1/runs/{run_id}/finish": (None, [({}, {"agent"})]),
    "/api/v1/runs/{run_id}/pause": (None, [({}, CONTROL)]),
    "/api/v1/runs/{run_id}/resume": (None, [({}, CONTROL)]),
    "/api/v1/runs/{run_id}/signals/{name}": (None, [({"value": "x"}, START)]),
    "/api/v1/runs/{run_id}/export": (None, [({}, START), ({"hand_over": True}, START)]),
    "/api/v1/imports": (None, [({"continuation": "{continuation}"}, {"owner"})]),
    "/api/v1/toolsets": (Listing(START), []),
    "/api/v1/toolsets/{name}": (START, []),
    "/api/v1/calls": (Listing(OWN), [({"job": "desk", "tool": "payment", "arguments": {"payment_id": "p"}}, START)]),
    "/api/v1/calls/{call_id}": (OWN, []),
    "/api/v1/calls/{call_id}/cancel": (None, [({}, START)]),
    "/api/v1/apps/{app}": (START, []),
    "/api/v1/apps/{app}/calls": (START, [(scene.ASK | {"arguments": {"order": "2"}}, START)]),
    APP_CALL: ({"agent"}, []),
    f"{APP_CALL}/claim": (None, [({"tool": scene.TOOL, "caller": scene.CALLER}, {"agent"})]),
    f"{APP_CALL}/answers": (None, [({"tool": scene.TOOL}, {"agent"})]),
    f"{APP_CALL}/attempts/{{number}}/lease": (None, [({"caller": scene.CALLER}, {"agent"})]),
    f"{APP_CALL}/attempts/{{number}}/outcome": (None, [({"caller": scene.CALLER, "state": "applied"}, {"agent"})]),
    "/api/v1/hook-rules": (set(), []),  # It is for an app's own account, which is not in the cast.
    "/api/v1/requests": (Listing(OWN), []),
    "/api/v1/requests/{request_id}": (OWN, []),
    "/api/v1/requests/{request_id}/items": (OWN, []),
    "/api/v1/requests/{request_id}/preview": (None, [(VOTE, {"operator"})]),
    "/api/v1/requests/{request_id}/votes": (
        None,
        [(VOTE, {"operator"}), (VOTE | NO | {"decision": "deny"}, {"operator"})],
    ),
    "/api/v1/requests/{request_id}/revoke": (None, [(NO, CONTROL)]),
    "/api/v1/escalations": (Listing(OWN), []),
    "/api/v1/escalations/{escalation_id}": (OWN, []),
    "/api/v1/escalations/{escalation_id}/resolve": (None, [({"choice": "stop", **NO}, {"owner"})]),
    "/api/v1/jobs/{job}/schedule": (SEE, []),
    "/api/v1/jobs/{job}/schedule/pause": (None, [({}, CONTROL)]),
    "/api/v1/jobs/{job}/schedule/resume": (None, [({}, CONTROL)]),
    "/api/v1/jobs/{job}/rules": (SEE, []),
    "/api/v1/jobs/{job}/rules/preview": (None, [(RULES, {"owner"})]),
    "/api/v1/jobs/{job}/rules/versions": (
        SEE,
        [({"rules": [{"name": "a", "forbid": True}], "standing": [], "based_on": 0, **NO}, {"owner"})],
    ),
    "/api/v1/jobs/{job}/rules/versions/{version}": (SEE, []),
    "/api/v1/jobs/{job}/rules/versions/{version}/preview": (SEE, []),
    "/api/v1/jobs/{job}/rules/versions/{version}/confirm": (None, [({}, {"owner"})]),
    "/api/v1/jobs/{job}/rules/versions/{version}/reject": (None, [(NO, {"owner"})]),
    "/api/v1/freezes": (Listing(OWN), [(NO, CONTROL), ({"job": "billing", **NO}, CONTROL)]),
    "/api/v1/freezes/{freeze_id}/lift": (None, [({}, CONTROL)]),
    "/api/v1/alertmanager/{job}": (None, [({"version": "4", "alerts": []}, START)]),
    "/api/v1/audit/writes": (Listing(SEE), []),
    "/api/v1/audit/checkpoint": (OVERSEE, []),
    "/api/v1/audit/export": (None, [({}, {"auditor"})]),
    "/": (Listing(OWN), []),
    "/requests/{request_id}/": (
        OWN,
        [
            *(({"action": action, "digest": "{digest}", **NO}, {"operator"}) for action in ("approve", "deny")),
            ({"action": "revoke", **NO}, CONTROL),
        ],
    ),
    "/escalations/{escalation_id}/": (OWN, [({"choice": "stop", **NO}, {"owner"})]),
    "/runs/": (Listing(OWN), []),
    "/runs/{run_id}/": (
        OWN,
        [
            *(({"action": action, **NO}, CONTROL) for action in ("pause", "resume", "accept", "reject")),
            *(({"action": action}, START) for action in ("cancel", "signal")),
            ({"action": "erase", **NO}, {"owner"}),
        ],
    ),
    "/runs/{run_id}/events/{number}/": (OWN, []),
    "/runs/{run_id}/again/": (START, [({}, START)]),
    "/runs/{run_id}/export/": (CONTROL, [({}, CONTROL)]),
    "/jobs/": (Listing(OWN), []),
    "/jobs/{name}/": (OWN, [({}, START), ({"schedule": "pause"}, CONTROL), ({"schedule": "resume"}, CONTROL)]),
    "/jobs/{name}/import/": ({"owner"}, [({}, {"owner"})]),
    "/freezes/": (
        Listing(OWN),
        [
            *(({"action": "freeze", "what": what, **NO}, CONTROL) for what in ("/", "billing/")),
            ({"action": "lift", "freeze": "{freeze_id}"}, CONTROL),
        ],
    ),
    "/dashboard/": (Listing(OWN), []),
    "/dashboard/runs/": (Listing(OWN), []),
    "/rules/": (Listing(SEE), []),
    "/rules/{job}/": (SEE, []),
    "/rules/{job}/versions/{number}/": (
        SEE,
        [({"action": action, **NO}, {"owner"}) for action in ("confirm", "reject")],
    ),
    "/rules/{job}/draft/": ({"owner"}, [({"action": "propose"}, {"owner"})]),
    "/rules/{job}/draft/rule/": ({"owner"}, [({}, {"owner"})]),
    "/rules/{job}/draft/standing/": ({"owner"}, [({}, {"owner"})]),
    HOOK_RULES: (SEE, [({"do": "save"}, {"owner"})]),
    "/audit/": (Listing(SEE), []),
    "/audit/writes.csv": (Listing(SEE), []),
    "/audit/writes/{call_id}/": (SEE, []),
    "/audit/proof/": (OVERSEE, [({"action": "export"}, {"auditor"}), ({"action": "check"}, OVERSEE)]),
    "/audit/changes/": (OVERSEE, []),
    "/settings/": (Listing(), [({"action": "email"}, ACCOUNTS)]),
    "/settings/security/": (Listing(), [({"action": "token", "days": "1"}, ACCOUNTS)]),
    "/settings/channels/": ({"admin"}, [({"action": "add"}, {"admin"})]),
    "/settings/people/": (
        {"admin"},
        [({"action": action, "person": "second"}, {"admin"}) for action in ("add", "email")],
    ),
    PERSON: (
        {"admin"},
        [({"action": action, "role": "owner"}, {"admin"}) for action in ("grant", "invite", "disable", "token")],
    ),
    "/accounts/login/": (ANYONE, [({}, ANYONE)]),
    "/accounts/confirm/": (ANYONE, [({}, ANYONE)]),
    "/accounts/passkey/": (None, [({}, ANYONE), ({"to": "add"}, ACCOUNTS)]),
    "/accounts/logout/": (None, []),
    # With no code or client. `tests/people` has the rest.
    **{f"/accounts/{path}/": (ACCOUNTS, [({}, ACCOUNTS)]) for path in ("device", "authorize")},
    **{f"/oauth/{path}": (None, [({}, ANYONE)]) for path in ("register", "device", "token", "revoke")},
    "/.well-known/oauth-protected-resource": (ANYONE, []),
    "/.well-known/oauth-protected-resource/{below}": (ANYONE, []),
    "/.well-known/oauth-authorization-server": (ANYONE, []),
    "/.well-known/oauth-authorization-server/{below}": (set(), []),  # It is for a NARROWS_URL with a path.
    # With no provider set up, and a guessed secret. Their own files have the rest.
    **{f"/accounts/{path}/": (set(), [({}, set())]) for path in ("sso", "sso/callback", "invitation/{secret}")},
    "/setup/{secret}/": (set(), [({}, set())]),
}
NAMES = {"/api/v1/runs/{run_id}/signals/{name}": "reply", "/api/v1/toolsets/{name}": "desk", PERSON: "second"}


def routes(patterns=None, prefix="/"):
    for each in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", str(each.pattern))
        yield from routes(each.url_patterns, route) if isinstance(each, URLResolver) else [route]


def path_of(route, values):
    own = {"call_id": values["app_call_id"]} if route.startswith(APP_CALL) else {}
    own |= {"job": values["app"]} if route == HOOK_RULES else {}
    query = "?state=unknown" if route == "/api/v1/apps/{app}/calls" else ""
    return route.format(**values | own, name=NAMES.get(route, "billing")) + query


def test_the_matrix_has_every_route():
    assert set(routes()) == MATRIX.keys()


@pytest.fixture
def cast(world):
    return {
        **{name: getattr(world, name) for name in ("agent", "operator", "owner", "auditor", "admin", "outsider")},
        "stranger": world.account("stranger", Role.AGENT, jobs=["unrelated"]),
        "local": world.account("local", Role.AUDITOR, jobs=scene.JOBS),
        "roleless": world.account("roleless"),
    }


def ask(client, method, path, body, headers):
    """Whether it got through, what it was shown, and whether it left anything in the history."""
    with transaction.atomic():
        before = Event.objects.count()
        how = {"content_type": "application/json"} if method != "get" and path.startswith("/api/") else {}
        answer = getattr(client, method)(path, body, headers={"Idempotency-Key": "new", **headers}, **how)
        text = (b"".join(answer.streaming_content) if answer.streaming else answer.content).decode()
        changed = Event.objects.count() != before
        transaction.set_rollback(True)
    to_sign_in = answer.get("Location", answer.get("HX-Redirect", "")).startswith("/accounts/login/")
    return answer.status_code, answer.status_code not in (401, 403, 404, 405) and not to_sign_in, text, changed


@pytest.mark.parametrize("door", ["api", "pages"])
def test_only_those_with_the_right_get_through(world, cast, door, monkeypatch):
    values, wrong = scene.build(world), []
    monkeypatch.setattr(readiness, "troubles", list)
    enter, other = (world.api, world.browser) if door == "api" else (world.browser, world.api)
    clients = {name: enter(account) for name, account in cast.items()} | {"nobody": Client()}
    # A session is nothing to the API, and a token is nothing to a page.
    clients["wrong door"] = other(world.account("all", Role.OPERATOR, Role.OWNER, Role.AUDITOR, Role.ADMIN))
    for route, (readers, forms) in MATRIX.items():
        if route.startswith("/api/") != (door == "api"):
            continue
        path = path_of(route, values)
        asks = [("get", None, {}, set() if readers is None else readers)]
        if door == "pages" and readers is not None:
            asks.append(("get", None, {"HX-Request": "true", "Narrows-Version": "old"}, readers))
        for form, allowed in forms:
            body = {k: values[v[1:-1]] if isinstance(v, str) and v.startswith("{") else v for k, v in form.items()}
            asks.append(("post", body, {}, allowed))
        if route != "/accounts/logout/":
            takes = {"get": readers is not None, "post": bool(forms), "put": False, "patch": False, "delete": False}
            for method in (method for method, is_taken in takes.items() if not is_taken):
                if (
                    route not in ("/api/v1/", "/api/v1/openapi.json")
                    and ask(clients["owner"], method, path, {}, {})[0] != 405
                ):
                    wrong.append(f"{method} {route} is served, and is not in the matrix")
        for method, body, headers, allowed in asks:
            for name, client in clients.items():
                status, through, text, changed = ask(client, method, path, body, headers)
                who = "nobody" if name == "wrong door" else name
                expected = who in (ACCOUNTS if isinstance(allowed, Listing) else allowed)
                shown = SECRET in text or (isinstance(allowed, Listing) and who not in OWN and "billing" in text)
                leaked = shown and (who not in OWN or (method == "get" and who not in allowed))
                if status >= 500 or through != expected or leaked or (changed and (method == "get" or not expected)):
                    wrong.append(
                        f"{name}: {method} {route} {headers or str(body)[:60]}: {status}, {leaked=}, {changed=}"
                    )
    assert not wrong, "\n".join(wrong)


def test_a_requester_and_their_agent_see_nothing_of_other_peoples_work(world, monkeypatch):
    values, shown = scene.build(world), []
    monkeypatch.setattr(readiness, "troubles", list)
    person = world.account("requester", Role.REQUESTER, jobs=scene.JOBS)
    tied = Client(headers={"Authorization": f"Bearer {tokens.add_tied(world.agent, person)}"})
    for route, (readers, _) in MATRIX.items():
        for client in (tied, world.api(person)) if route.startswith("/api/") else (world.browser(person),):
            status, _, text, _ = ask(client, "get", path_of(route, values), None, {})
            if readers is not None and (status >= 500 or SECRET in text):
                shown.append(route)
    assert shown == ["/jobs/{name}/"]  # Its form has the job's default input.


def test_every_mcp_method(site, world, cast):
    call = str(scene.build(world)["call_id"])
    asks = [
        ("tools/list", {}, START),
        ("tools/call", {"name": "payment", "arguments": {"payment_id": "p"}}, START),
        ("tools/call", {"name": "refund", "arguments": {"payment_id": "p", "cents": 1}}, START),
        ("tools/call", {"name": RESULT, "arguments": {"call": call}}, {"agent"}),
        ("tools/call", {"name": CANCEL, "arguments": {"call": call}}, {"agent"}),
    ]
    empty = {"ping", "server/discover"}
    assert McpCaller(world.agent, world.catalog, [], None, "").server()._request_handlers.keys() == empty | {
        each[0] for each in asks
    }
    secrets = {name: site.token(account) for name, account in cast.items()} | {"nobody": "narrows_guess"}
    with httpx.Client(base_url=site.url, headers={"Accept": "application/json, text/event-stream"}) as http:
        for method, params, allowed in [*asks, *((each, {}, set()) for each in empty)]:
            for name, token in secrets.items():
                for path in ("/mcp", "/mcp/desk") if method == "tools/list" else ("/mcp",):
                    before, message = (
                        OutsideCall.objects.count(),
                        {"jsonrpc": "2.0", "id": 1, "method": method, "params": params},
                    )
                    answer = http.post(path, json=message, headers={"Authorization": f"Bearer {token}"})
                    result = answer.json().get("result", {})
                    through = bool(result.get("tools")) or result.get("isError") is False
                    assert (answer.status_code == 401, through) == (name == "nobody", name in allowed), (
                        name,
                        message,
                        answer.text,
                    )
                    assert name in allowed or (SECRET not in answer.text and OutsideCall.objects.count() == before)


def test_there_is_no_admin_site_and_no_command_that_goes_round_the_actions(world):
    assert world.browser(world.admin).get("/admin/").status_code == 404
    assert not {"createsuperuser", "changepassword", "loaddata", "flush"} & main.commands.keys()
    Account.objects.filter(pk=world.admin.pk).update(is_superuser=True)
    assert world.api(world.admin).post("/api/v1/freezes", NO, "application/json").status_code == 403
