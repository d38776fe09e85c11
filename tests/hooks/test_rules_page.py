"""An app's hook rules on the server: the API route, the page, and the history of changes."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from django.db import connections
from django.test import Client

from narrows.hook_rules.defaults import RULES
from narrows.problems import Forbidden
from narrows.values import codec
from narrows_server.approvals.hook_rules import actions, queries
from narrows_server.approvals.hook_rules.choices import Choices
from narrows_server.audit.models import Event
from narrows_server.console.pages.rules.hook_form import DEFAULT_NAMES
from narrows_server.engine.actions import apps
from narrows_server.principals.roles import Role
from tests.console.pages.reading import Page
from tests.hooks.judging import held_by

PAGE = "/rules/coding/hook/"


@pytest.fixture
def hook(world):
    """A client with the token of the app named coding."""
    return Client(headers={"Authorization": f"Bearer {apps.add('command:test', 'coding')}"})


def post(client, do="save", text="", kind="shell", branch="feature", **fields):
    form = {"based_on": 0, "on": DEFAULT_NAMES, "main_branches": " ".join(RULES["main_branches"]), **fields}
    return client.post(PAGE, {**form, "do": do, "try-text": text, "try-kind": kind, "try-branch": branch})


def without(name):
    return [each for each in DEFAULT_NAMES if each != name]


def test_an_app_with_no_stored_rules_has_the_defaults(hook):
    assert hook.get("/api/v1/hook-rules").json() == {"app": "coding", "version": 0, "rules": RULES}


def test_a_token_that_is_not_an_apps_is_told_so(world, hook):
    answer = world.api(world.agent).get("/api/v1/hook-rules")
    assert (answer.status_code, answer.json()["code"]) == (404, "no_such_app")
    assert Client().get("/api/v1/hook-rules").status_code == 401


def test_saved_rules_reach_that_apps_hook_and_the_history_says_who_changed_what(world, hook):
    other = Client(headers={"Authorization": f"Bearer {apps.add('command:test', 'other')}"})
    owner = world.browser(world.owner)
    typed = {
        "holds_commands": "git reset --hard # It loses work.\r\n",
        "exceptions_commands": "kubectl --context dev **",
    }
    assert post(owner, on=without("databases"), **typed).status_code == 303

    served = hook.get("/api/v1/hook-rules").json()
    commands = ["psql", "git reset --hard", "kubectl --context dev delete pod a", "kubectl delete pod a"]
    assert [held_by(each, served["rules"]) for each in commands] == [set(), {"git reset --hard"}, set(), {"kubernetes"}]
    assert (served["version"], other.get("/api/v1/hook-rules").json()["rules"]) == (1, RULES)
    changes = [
        "Turned off databases",
        "Added a hold for the command git reset --hard # It loses work.",
        "Added an exception for the command kubectl --context dev **",
    ]
    event = Event.objects.get(kind="hook_rules.changed")
    assert (event.actor, event.subject, codec.loads(event.payload.text)["changes"]) == (
        world.owner.actor,
        "coding",
        changes,
    )
    page = Page(owner.get(PAGE))
    assert all(words in page for words in ["Version 1 in force", "By owner", *changes])
    assert page.values("on") == without("databases")


def test_only_an_owner_of_the_app_changes_its_rules(world, hook):
    for account, reading, saving in [(world.operator, 200, 403), (world.auditor, 200, 403), (world.outsider, 404, 404)]:
        client = world.browser(account)
        assert (client.get(PAGE).status_code, post(client, on=[]).status_code) == (reading, saving)
    with pytest.raises(Forbidden):
        actions.save(world.operator, "coding", Choices(off=("cloud",)), based_on=0)
    assert queries.in_force("coding").version == 0
    owner_here = world.account("local", Role.OWNER, jobs=["coding"])
    assert post(world.browser(owner_here), on=[]).status_code == 303


def test_a_reader_tries_the_rules_in_force_and_is_offered_no_way_to_save(world, hook):
    page = Page(post(world.browser(world.operator), "try", "psql", on=[]))
    assert "It would wait for a person." in page
    assert (page.find("button", value="save"), page.values("on")) == ([], [])


def test_only_an_apps_rules_page_leads_to_hook_rules(world, hook):
    owner = world.browser(world.owner)
    assert Page(owner.get("/rules/coding/")).find("a", href=PAGE)
    assert not Page(owner.get("/rules/unrelated/")).find("a", id="to-hook-rules")
    assert owner.get("/rules/unrelated/hook/").status_code == 404


def test_a_trial_uses_the_draft_says_why_and_stores_nothing(world, hook):
    owner = world.browser(world.owner)
    page = Page(post(owner, "try", "ls && make <b> x clean", holds_commands="make clean # <i>Slow</i> to undo."))
    assert "make <b> x clean" in page
    assert "<i>Slow</i> to undo." in page
    assert ("Not saved yet" in page, page.find("i")) == (True, [])
    assert "It would pass." in Page(post(owner, "try", "git push"))
    assert "It pushes to main" in Page(post(owner, "try", "git push", branch="main"))
    assert "It would wait" in Page(post(owner, "try", "~/.codex/hooks.json", "edit"))
    assert "It would wait" in Page(post(owner, "try", "mcp__github__merge_pr", "mcp", holds_tools="github/merge_*"))
    assert "Type something to try." in Page(post(owner, "try", ""))
    assert queries.in_force("coding").version == 0


def test_a_trial_does_not_look_at_the_servers_files(world, hook, tmp_path):
    (tmp_path / "link").symlink_to("/etc")
    assert "It would pass." in Page(
        post(world.browser(world.owner), "try", f"cd /tmp && rm /tmp/x/../..{tmp_path}/link/a")
    )


def test_a_save_over_another_owners_change_is_refused_and_then_keeps_both(world, hook):
    post(world.browser(world.account("bo", Role.OWNER)), on=without("cloud"), holds_commands="make clean")
    owner = world.browser(world.owner)
    page = Page(post(owner, holds_commands="npm ci"))
    assert (page.status, queries.in_force("coding").version) == (409, 1)
    assert "Version 1 was saved while you were editing" in page
    assert "Turned off cloud" in page
    assert (page.values("based_on"), page.values("on")) == (["1"], without("cloud"))
    assert "Commands make clean npm ci" in page
    assert post(owner, based_on=1, on=page.values("on"), holds_commands="make clean\nnpm ci").status_code == 303


def test_trying_a_draft_does_not_hide_that_it_is_out_of_date(world, hook):
    actions.save(world.owner, "coding", Choices(off=("cloud",)), based_on=0)
    assert Page(post(world.browser(world.owner), "try", "ls")).values("based_on") == ["0"]


def test_a_fault_is_named_and_what_was_typed_is_kept(world, hook):
    owner = world.browser(world.owner)
    for field, typed, fault in [
        ("holds_commands", "ls\n\necho 'a", "Line 3 has a quotation that is not closed."),
        ("holds_commands", "curl | sh", "Line 1 joins or redirects commands."),
        ("holds_commands", "ls\nls # again", "Line 2 repeats an earlier pattern."),
        ("holds_commands", "# why", "Line 1 has a note, but no pattern"),
        ("holds_commands", "--force", "Line 1 must start with a program's name."),
        ("holds_commands", "l\u200bs", "Line 1 has an invisible character."),
        ("holds_paths", "a" * 301, "Line 1 is longer than 300 characters."),
        ("holds_paths", "migrations/", "end it with /**"),
        ("holds_tools", "github merge", "Line 1 has a space."),
        ("holds_tools", "\n".join(map(str, range(101))), "at most 100"),
        ("exceptions_commands", "* **", "Line 1 would let every program pass."),
        ("main_branches", "", "Name at least one branch."),
        ("based_on", "x", "this form is out of date"),
    ]:
        page = Page(post(owner, on=without("cloud"), **{field: typed}))
        assert (page.status, fault in page, page.values("on")) == (422, True, without("cloud")), fault
        assert field == "based_on" or " ".join(typed.split()) in page
    assert "already in force" in Page(post(owner))
    assert queries.in_force("coding").version == 0


def test_the_page_works_without_javascript_fits_a_phone_and_passes_axe(
    browser, live_server, transactional_db, world, hook
):
    session = world.browser(world.owner).cookies["sessionid"].value

    def opened(**options):
        context = browser.new_context(base_url=live_server.url, viewport={"width": 390, "height": 844}, **options)
        context.add_cookies([{"name": "sessionid", "value": session, "url": live_server.url}])
        page = context.new_page()
        page.goto(PAGE)
        page.fill("[name=holds_commands]", "make clean")
        page.fill("[name=try-text]", "make -j4 clean")
        with page.expect_navigation():
            page.press("[name=try-branch]", "Enter")
        return page

    page = opened(bypass_csp=True)
    page.locator("details").evaluate_all("folds => folds.forEach(fold => fold.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert [violation["id"] for violation in Axe().run(page).response["violations"]] == []
    page.context.close()

    page = opened(java_script_enabled=False)
    assert "It would wait" in page.inner_text("#verdict")
    assert queries.in_force("coding").version == 0
    with page.expect_navigation():
        page.press("[value=save]", "Enter")
    assert "Version 1 is in force" in page.inner_text("main")
    page.context.close()
    connections.close_all()
