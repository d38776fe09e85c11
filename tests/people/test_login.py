"""`narrows login`, and the page that answers it."""

import os
import re
import stat
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from django.test import Client

from narrows import saved_login
from narrows_server.engine.actions import apps
from narrows_server.principals import authorizations, queries
from narrows_server.principals.models import Token
from narrows_server.principals.roles import Right, Role

# Importing Django or the server fails in this process.
SDK_ALONE = (
    "import sys; sys.modules.update(django=None, narrows_server=None); from narrows.cli.login import login; login()"
)
HOST = {"Host": "localhost"}


@pytest.fixture
def ana(world):
    for name in ("laptops", "staging", "production"):
        apps.add("command:test", name)
    return world.account("ana", Role.REQUESTER, jobs=["laptops", "staging"])


@pytest.fixture
def log_in(site, world, ana, tmp_path, monkeypatch):
    """Runs the command, posts a form to the link that it prints, and returns its exit code and its words."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))

    def log_in(*options, **form):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NARROWS_")}
        command = [sys.executable, "-c", SDK_ALONE, *options]
        with subprocess.Popen(command, stdout=-1, stderr=subprocess.STDOUT, text=True, env=environment) as process:
            link = urlsplit(next(line.strip() for line in process.stdout if "://" in line))
            world.browser(ana).post(f"{link.path}?{link.query}", form)
            words = process.stdout.read()
        return process.returncode, words

    return log_in


def test_the_command_saves_a_private_token_that_acts_for_the_person_and_replaces_its_last(site, ana, log_in):
    code, words = log_in("--url", f"{site.url}/", action="allow", app="laptops")
    assert (code, "now act for ana in laptops" in words) == (0, True)
    first = saved_login.load()
    account = queries.by_token(first.token)
    assert (first.url, account.username, account.acts_for) == (site.url, "laptops", ana)
    assert [stat.S_IMODE(each.stat().st_mode) for each in saved_login.folder().iterdir()] == [0o600]

    code, words = log_in(action="deny")
    assert (code, "denied in the browser" in words, saved_login.load()) == (1, True, first)
    assert log_in("--app", "staging", action="allow", app="staging")[0] == 0
    assert queries.rights_of(queries.by_token(saved_login.load().token)).jobs(Right.START) == {"staging"}
    assert queries.by_token(first.token) is None


class Device:
    def __init__(self, **form):
        self.asked = self._post("device", **form)
        self.page = f"/accounts/device/?user_code={self.asked.get('user_code', '').lower()}"

    @staticmethod
    def _post(endpoint, **form):
        return Client().post(f"/oauth/{endpoint}", {"client_id": "narrows-login"} | form, headers=HOST).json()

    def poll(self):
        grant = "urn:ietf:params:oauth:grant-type:device_code"
        return self._post("token", grant_type=grant, device_code=self.asked["device_code"]).get("error", "a token")


def test_a_person_is_offered_only_their_own_apps_and_can_choose_no_other(world, ana):
    browser, device = world.browser(ana), Device()
    assert re.findall(r"<option>(\w+)", browser.get(device.page).text) == ["laptops", "staging"]
    assert browser.post(device.page, {"action": "allow", "app": "production"}).status_code == 422
    assert world.browser(world.admin).post(device.page, {"action": "allow", "app": "laptops"}).status_code == 422
    fixed = Device(app="staging")
    assert browser.post(fixed.page, {"action": "allow", "app": "laptops"}).status_code == 422
    assert [device.poll(), fixed.poll()] == ["authorization_pending"] * 2


def test_a_code_is_answered_once_and_gives_one_token(world, ana):
    device, allow = Device(), {"action": "allow", "app": "laptops"}
    assert [world.browser(each).post(device.page, allow).status_code for each in (ana, world.operator)] == [200, 404]
    assert [device.poll(), device.poll()] == ["a token", "invalid_grant"]
    assert Token.objects.get(person__isnull=False).person == ana


def test_allowing_takes_a_fresh_sign_in_and_a_code_expires(world, ana):
    browser, device, allow = world.browser(ana), Device(), {"action": "allow", "app": "laptops"}
    world.skip(400)
    assert browser.post(device.page, allow).status_code == 403
    world.skip(400)
    assert (world.browser(ana).post(device.page, allow).status_code, device.poll()) == (404, "expired_token")


def test_only_so_many_logins_wait_and_expired_ones_make_room(world, monkeypatch):
    monkeypatch.setattr(authorizations, "MOST_UNANSWERED", 2)
    assert [Device().asked.get("error") for _ in range(3)] == [None, None, "slow_down"]
    world.skip(700)
    assert "device_code" in Device().asked
