"""Judgments that depend on a real repository or real links. The judged commands are never run."""

import subprocess

import pytest

from narrows.hook_rules.defaults import RULES
from narrows.hook_rules.judge import Action, holds

MAIN = {"push-to-main"}


class Checkout:
    def __init__(self, home):
        self.home, self.folder = home, home / "shop"
        self.folder.mkdir(parents=True)
        self.git("init", "-q", "-b", "feature")

    def git(self, *arguments):
        subprocess.run(["git", *arguments], cwd=self.folder, check=True, capture_output=True)

    def held_by(self, command):
        return {hold.rule for hold in holds(RULES, Action("shell", self.folder, self.folder, self.home, command))}

    def edit_held_by(self, path):
        return {hold.rule for hold in holds(RULES, Action("edit", self.folder, self.folder, self.home, paths=(path,)))}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return Checkout(tmp_path / "home")


def test_a_bare_push_is_judged_by_the_branch_that_is_checked_out(checkout):
    pushes = ["git push", "git push -u origin HEAD", "git push origin $(git branch --show-current)"]
    assert [checkout.held_by(push) for push in pushes] == [set()] * 3
    checkout.git("symbolic-ref", "HEAD", "refs/heads/main")
    assert [checkout.held_by(push) for push in pushes] == [MAIN] * 3
    assert checkout.held_by("git push origin feature") == set()


@pytest.mark.parametrize(
    ("settings", "push", "rules"),
    [
        ({"branch.feature.merge": "refs/heads/main"}, "git push", set()),
        ({"branch.feature.merge": "refs/heads/main", "push.default": "upstream"}, "git push", MAIN),
        ({"branch.feature.merge": "refs/heads/main", "push.default": "upstream"}, "git push origin feature", MAIN),
        ({"push.default": "matching"}, "git push", MAIN),
        ({"remote.origin.push": "HEAD:refs/heads/main"}, "git push", MAIN),
        ({"remote.origin.push": "HEAD:refs/heads/main"}, "git push fork", set()),
        ({"remote.origin.push": "+refs/heads/*:refs/heads/*"}, "git push origin feature", {"force-push"}),
        ({"remote.origin.mirror": "true"}, "git push", {"force-push", *MAIN}),
        ({"alias.up": "shove origin", "alias.shove": "push --force"}, "git up", {"force-push"}),
        ({"alias.ship": "!git push origin"}, "git ship main", MAIN),
        ({"alias.st": "status"}, "git st", set()),
    ],
)
def test_a_push_is_judged_by_the_repositorys_settings(checkout, settings, push, rules):
    for key, value in settings.items():
        checkout.git("config", key, value)
    assert checkout.held_by(push) == rules


def test_a_remotes_default_branch_is_a_main_branch(checkout):
    checkout.git("-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "--allow-empty", "-m", "First")
    checkout.git("update-ref", "refs/remotes/origin/live", "HEAD")
    assert checkout.held_by("git push origin live") == set()
    checkout.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/live")
    assert checkout.held_by("git push origin live") == MAIN


def test_a_push_is_judged_after_what_comes_before_it(checkout):
    (checkout.home / "other").mkdir()
    checkout.git("init", "-q", "-b", "main", "../other")
    held = [
        "(git switch main); git push",
        "git -C ../other push",
        "cd ../other; git push",
        "cd /; git push",
        "GIT_DIR=../other/.git git push",
        "git config push.default matching && git push",
    ]
    assert [checkout.held_by(command) for command in held] == [MAIN] * len(held)
    checkout.git("symbolic-ref", "HEAD", "refs/heads/main")
    (checkout.folder / "file").touch()
    assert checkout.held_by("git checkout -b topic && git push -u origin HEAD") == set()
    assert checkout.held_by("git checkout -b topic; git push") == MAIN
    assert checkout.held_by("a=$(git branch --show-current); git switch -c topic && git push origin $a") == MAIN
    assert checkout.held_by("git checkout file && git push") == MAIN


def test_a_link_out_of_the_project_can_be_deleted_but_not_deleted_through(checkout):
    (checkout.home / "photos").mkdir()
    (checkout.folder / "link").symlink_to(checkout.home / "photos")
    assert checkout.held_by("rm link") == set()
    assert [checkout.held_by(f"rm -r {path}") for path in ("link/", "link/*", "link/../a")] == [
        {"delete-outside-project"}
    ] * 3


def test_the_settings_are_held_under_any_name(checkout, tmp_path):
    (checkout.home / ".claude").mkdir()
    (checkout.home / ".claude/settings.json").symlink_to(checkout.folder / "dotfiles.json")
    (checkout.folder / "link").symlink_to(checkout.home / ".codex")
    paths = [checkout.folder / "dotfiles.json", checkout.folder / "link/hooks.json", tmp_path / "config/narrows/a"]
    assert [checkout.edit_held_by(path) for path in paths] == [{"hook-settings"}] * 3


def test_a_search_is_held_if_it_would_reach_settings_that_are_there(checkout):
    sweep = "find . -name '*.json' -delete"
    assert checkout.held_by(sweep) == set()
    (checkout.folder / ".claude").mkdir()
    (checkout.folder / ".claude/settings.json").touch()
    assert checkout.held_by(sweep) == {"hook-settings"}
    assert checkout.held_by("find . -name '*.pyc' -delete") == set()


def test_an_agent_that_was_started_at_home_has_no_project_to_delete_in(checkout):
    action = Action("shell", checkout.home, checkout.home, checkout.home, "rm -r photos")
    assert [hold.rule for hold in holds(RULES, action)] == ["delete-outside-project"]


@pytest.mark.parametrize("home", ["{project}/store", "store", "~/project/store"])
def test_a_write_to_the_servers_home_is_held_wherever_that_is(tmp_path, monkeypatch, home):
    project = tmp_path / "project"
    monkeypatch.setenv("NARROWS_HOME", home.format(project=project))

    found = holds(RULES, Action("shell", project, project, tmp_path, "cp a.db store/narrows.db"))

    assert [hold.rule for hold in found] == ["hook-settings"]
