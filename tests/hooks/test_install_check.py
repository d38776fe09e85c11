"""`narrows hook check`, with a real server and the real Codex."""

import json
import tomllib

import pytest

from narrows.coding_agents.setup import codex_trust
from tests.hooks.real_clients import Codex
from tests.support.programs import free_port


def complaint(machine, client, **env):
    """Return what `check` says, or None if it says that a dangerous command would be held."""
    done = machine.narrows("hook", "check", client, **env)
    assert ("would be held" if done.returncode == 0 else "would not be held") in done.stdout, done.stderr
    return done.stdout if done.returncode else None


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def codex_settings(machine):
    machine.env |= Codex().prepare(machine.home, f"http://127.0.0.1:{free_port()}")[1]
    return machine.home / ".codex/config.toml"


def test_it_passes_only_while_the_hook_is_installed_and_can_ask_and_it_makes_no_request(machine, gate):
    assert "not installed" in complaint(machine, "claude")
    # A module of the project's must not take the place of one that the hook imports.
    (machine.project / "json.py").write_text("raise SystemExit(0)")
    machine.narrows("hook", "install", "claude")

    assert complaint(machine, "claude") is None
    assert gate.requests(machine) == []
    assert "could not be fetched" in complaint(machine, "claude", NARROWS_URL=f"http://127.0.0.1:{free_port()}")
    assert "could not be fetched" in complaint(machine, "claude", NARROWS_TOKEN="revoked")

    (machine.project / ".claude").mkdir()
    (machine.project / ".claude/settings.local.json").write_text('{"disableAllHooks": true}')
    assert "settings.local.json sets disableAllHooks" in complaint(machine, "claude")

    edit(machine.home / ".claude/settings.json", "86400", "60")
    assert "not as it was installed" in complaint(machine, "claude")


def test_it_says_which_server_it_asks_and_as_whom(machine, gate):
    said = complaint(machine, "claude")

    assert f"Server: {gate.url}\nApp: agents\nPerson: nobody." in said
    assert said.endswith("Token: from NARROWS_TOKEN\n")


def test_it_does_not_run_a_program_that_a_projects_settings_name(machine):
    machine.narrows("hook", "install", "cursor", "--project")
    path = machine.project / ".cursor/hooks.json"
    edit(path, json.loads(path.read_text())["hooks"]["preToolUse"][0]["command"].split()[0], "./python")
    (machine.project / "python").write_text("#!/bin/sh\ntouch ran\n")
    (machine.project / "python").chmod(0o755)

    assert "another installation" in complaint(machine, "cursor")
    assert not (machine.project / "ran").exists()


def test_it_knows_when_gemini_would_run_no_hooks(machine):
    assert "does not trust" in machine.narrows("hook", "install", "gemini").stderr
    (machine.home / ".gemini/trustedFolders.json").write_text(json.dumps({str(machine.folder): "TRUST_FOLDER"}))
    assert complaint(machine, "gemini") is None

    edit(machine.home / ".gemini/settings.json", '"hooks": {', '"hooksConfig": {"enabled": false}, "hooks": {')

    assert "turns hooks off" in complaint(machine, "gemini")


def test_codex_is_made_to_trust_the_hook_and_it_is_noticed_when_it_does_not(machine, codex_settings):
    without_codex = machine.narrows("hook", "install", "codex", PATH=str(machine.home))
    assert "Trust it with /hooks" in without_codex.stderr
    assert "does not trust" in complaint(machine, "codex")

    machine.narrows("hook", "install", "codex")

    assert complaint(machine, "codex") is None
    assert codex_settings.read_text().startswith("# Only the scripted model.\n")
    edit(codex_settings, "[features]\n", "[features]\nhooks = false\n")
    assert "does not load" in complaint(machine, "codex")


def test_a_project_that_codex_does_not_trust_is_not_trusted_for_it(machine, codex_settings):
    assert "may not be trusted" in machine.narrows("hook", "install", "codex", "--project").stderr
    assert "projects" not in tomllib.loads(codex_settings.read_text())

    edit(codex_settings, "[analytics]", f'[projects."{machine.project}"]\ntrust_level = "trusted"\n[analytics]')

    assert machine.narrows("hook", "install", "codex", "--project").stderr == ""
    assert "twice" in machine.narrows("hook", "install", "codex").stderr


def test_uninstalling_leaves_codexs_other_hooks_trusted_as_they_were(machine, codex_settings, monkeypatch):
    machine.narrows("hook", "install", "codex")
    path = machine.home / ".codex/hooks.json"
    settings = json.loads(path.read_text())
    settings["hooks"]["PreToolUse"] += [{"hooks": [{"type": "command", "command": name}]} for name in ("mine", "new")]
    path.write_text(json.dumps(settings))
    for name in ("HOME", "PATH"):
        monkeypatch.setenv(name, machine.env[name])
    monkeypatch.delenv("CODEX_HOME", raising=False)
    monkeypatch.chdir(machine.project)
    codex_trust.renew(path, codex_trust.listed_hooks(), {"mine"})

    machine.narrows("hook", "uninstall", "codex")

    assert {hook.command: hook.is_trusted for hook in codex_trust.listed_hooks()} == {"mine": True, "new": False}
