"""`narrows hook install` and `uninstall`, on settings files as people save them."""

import json
import re
import subprocess

import pytest
from click.testing import CliRunner

from narrows.cli.group import narrows
from narrows.coding_agents.setup import checking
from narrows.coding_agents.setup.json_text import JsonText
from narrows.coding_agents.setup.settings import LAYOUTS

THEIRS = {"type": "command", "command": "./format.sh"}
COMMENTED = """\
// My settings, with "quotes" and a } in a comment.
{
\t"url": "https://example.com/a//b", /* not /* nested */
\t"hooks": {
\t\t"BeforeTool": [
\t\t\t{"matcher": "write_file", "hooks": [{"type": "command", "command": "./café.sh"}]} // formats
\t\t]
\t},
\t"big": 1.10e3 // last
}
"""


@pytest.fixture(autouse=True)
def machine(lone_machine, monkeypatch):
    for layout in LAYOUTS.values():
        monkeypatch.delenv(layout.folder_variable, raising=False)
    for name, value in lone_machine.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(lone_machine.home))
    monkeypatch.chdir(lone_machine.project)
    monkeypatch.setattr(checking, "obstacles", lambda layout: [])
    return lone_machine


def hook(*arguments):
    return CliRunner().invoke(narrows, ["hook", *arguments], catch_exceptions=False)


def saved(client, content):
    path = LAYOUTS[client].path()
    path.parent.mkdir()
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("client", LAYOUTS)
def test_installing_keeps_the_other_settings_twice_is_once_and_uninstalling_gives_the_file_back(client):
    event, theirs = LAYOUTS[client].before_event, THEIRS if client == "cursor" else {"hooks": [THEIRS]}
    original = json.dumps({"version": 1, "hooks": {event: [theirs], "Stop": []}, "model": "best"}, indent=4) + "\n"
    path = saved(client, original)

    assert hook("install", client).exit_code == 0

    installed = path.read_text()
    settings = json.loads(installed)
    assert installed == json.dumps(settings, indent=4) + "\n"
    assert (settings["model"], settings["hooks"][event][0]) == ("best", theirs)
    assert installed.count(f"hook run {client}") == 1 + len(LAYOUTS[client].after_events)
    assert "already" in hook("install", client).stdout
    assert path.read_text() == installed
    assert "Removed" in hook("uninstall", client).stdout
    assert path.read_text() == original


def test_comments_tabs_and_windows_line_ends_stay_and_a_byte_order_mark_goes():
    original = COMMENTED.replace("\n", "\r\n").encode()
    path = saved("gemini", b"\xef\xbb\xbf" + original)

    hook("install", "gemini")

    installed = path.read_bytes().decode()
    assert not re.search(r"(?<!\r)\n|\n ", installed)
    assert "]}, // formats\r\n" in installed
    assert len(JsonText(installed, allows_comments=True).data["hooks"]["BeforeTool"]) == 2
    hook("uninstall", "gemini")
    assert path.read_bytes() == original


@pytest.mark.parametrize("content", ["", " \n", "{}", '{"hooks":{}}', '{"a":1}', "{ // nothing yet\n}", "{/* a */}"])
def test_an_empty_or_compact_file_is_added_to(content):
    path = saved("gemini", content)

    hook("install", "gemini")
    assert set(JsonText(path.read_text(), allows_comments=True).data["hooks"]) == {"BeforeTool", "AfterTool"}

    hook("uninstall", "gemini")
    assert JsonText(path.read_text(), allows_comments=True).data == ({"a": 1} if '"a"' in content else {})


@pytest.mark.parametrize(
    ("content", "why"),
    [
        ('{"a": 1,\n}', "line 2"),
        ('// Claude Code reads no comments.\n{"a": 1}', "line 1"),
        ('{"hooks": {}, "hooks": {}}', "'hooks' is there twice"),
        ("[]", "must be an object"),
        ('{"hooks": []}', "must be an object"),
        ('{"hooks": {"PostToolUse": {}}}', '"PostToolUse" must be a list'),
        ('{"a": 1}'.encode("utf-16"), "not UTF-8"),
        ('{"a": "é"}'.encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_left_as_it_is(content, why):
    path = saved("claude", content)
    before = path.read_bytes()

    done = hook("install", "claude")

    assert (done.exit_code, path.read_bytes()) == (1, before)
    assert str(path) in done.stderr
    assert why in done.stderr


def test_a_hook_that_was_written_by_hand_is_replaced_and_its_neighbours_stay():
    by_hand = {"type": "command", "command": "/old/bin/narrows hook run claude"}
    groups = [{"matcher": "Bash", "hooks": [by_hand, THEIRS]}, {"hooks": [by_hand]}, {"hooks": [by_hand]}]
    path = saved("claude", json.dumps({"hooks": {"PreToolUse": groups}}))

    hook("install", "claude")

    theirs, ours = json.loads(path.read_text())["hooks"]["PreToolUse"]
    assert theirs == {"matcher": "Bash", "hooks": [THEIRS]}
    assert [handler["onFailure"] for handler in ours["hooks"]] == ["block"]


def test_a_linked_file_stays_linked_and_private(machine):
    real = machine.folder / "dotfiles.json"
    real.write_text("{}")
    real.chmod(0o600)
    (machine.home / ".claude").mkdir()
    LAYOUTS["claude"].path().symlink_to(real)

    hook("install", "claude")

    assert "hook run claude" in real.read_text()
    assert (LAYOUTS["claude"].path().is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)


def test_the_settings_are_the_projects_or_where_the_clients_variable_puts_them(machine, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(machine.folder / "claude"))
    monkeypatch.setenv("GEMINI_CLI_HOME", str(machine.folder / "gemini"))

    for arguments in (["claude"], ["gemini"], ["cursor", "--project"]):
        hook("install", *arguments)
    assert "is not in" in hook("uninstall", "codex").stdout

    written = sorted(str(path.relative_to(machine.folder)) for path in machine.folder.rglob("*") if path.is_file())
    assert written == ["claude/settings.json", "gemini/.gemini/settings.json", "project/.cursor/hooks.json"]


@pytest.mark.parametrize("client", LAYOUTS)
def test_the_installed_command_denies_if_its_interpreter_is_gone_and_its_timeout_is_a_day(client):
    layout = LAYOUTS[client]
    handler = layout.handlers("/gone/it's here/python")[layout.before_event]

    done = subprocess.run(["/bin/sh", "-c", handler["command"]], capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (2, "")
    assert "/gone/it's here/python" in done.stderr
    assert handler["timeout"] == (86_400_000 if client == "gemini" else 86_400)
