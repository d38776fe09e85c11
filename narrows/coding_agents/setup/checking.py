"""Finds out whether a client would hold a dangerous command now."""

import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from narrows.coding_agents import answers
from narrows.coding_agents.setup import switches
from narrows.coding_agents.setup.settings import Layout, SettingsFile, SetupError

DANGEROUS_COMMAND = "git push --force origin main"

_SHELL_TOOLS = {"claude": "Bash", "codex": "Bash", "gemini": "run_shell_command", "cursor": "Shell"}
_PATIENCE_SECONDS = 60


def obstacles(layout: Layout) -> list[str]:
    """Return each reason why the client, started in this directory, would not have a dangerous command held.

    The installed hook is run as the client would run it. It fetches the rules, and makes no request for approval.
    """
    try:
        paths = dict.fromkeys([layout.path(), layout.path(Path.cwd())])
        installed = [each for each in (SettingsFile(layout, path) for path in paths) if any(each.entries())]
        if not installed:
            return [f"The hook is not installed. Run `narrows hook install {layout.client}`."]
        faults = [fault for settings in installed for fault in _faults(settings)]
        return faults or [*switches.against(layout, installed), *_trial(installed[0])]
    except SetupError as error:
        return [str(error)]


def _faults(settings: SettingsFile) -> Iterator[str]:
    """Yield how the file's handlers differ from those that `install` writes."""
    layout, entries = settings.layout, list(settings.entries())
    is_the_users = settings.path == layout.path()
    again = f"Run `narrows hook install {layout.client}{'' if is_the_users else ' --project'}`."
    python = _interpreter(entries[0].handler["command"])
    wanted = layout.handlers(python)
    found = {entry.event: entry.handler for entry in entries if entry.matches_every_tool}
    if found != wanted or len(entries) != len(wanted):
        yield f"The hook in {settings.path} is not as it was installed. {again}"
    # A project's settings can be anyone's, so a program that they name is not run.
    elif not is_the_users and Path(python).parent != Path(sys.executable).parent:
        yield f"The hook in {settings.path} belongs to another installation, {python}. {again}"
    if settings.has_byte_order_mark:
        yield f"{settings.path} begins with a byte order mark, which makes some clients ignore it. {again}"


def _interpreter(command: str) -> str:
    try:
        return shlex.split(command)[0]
    except ValueError:
        return ""


def _trial(settings: SettingsFile) -> Iterator[str]:
    layout = settings.layout
    [command] = [entry.handler["command"] for entry in settings.entries() if entry.event == layout.before_event]
    payload = {
        "hook_event_name": layout.before_event,
        "cwd": str(Path.cwd()),
        "tool_name": _SHELL_TOOLS[layout.client],
        "tool_input": {"command": DANGEROUS_COMMAND},
        answers.CHECK_FIELD: True,
    }
    try:
        done = subprocess.run(
            ["/bin/sh", "-c", command],
            input=json.dumps(payload),
            capture_output=True,
            text=True,
            timeout=_PATIENCE_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        yield f"The hook gave no answer in {_PATIENCE_SECONDS} s."
        return
    if done.returncode != answers.DENIED:
        yield f"The app's rules let `{DANGEROUS_COMMAND}` run. An owner can change them in the console."
    elif answers.WOULD_HOLD not in done.stderr:
        said = done.stderr.strip().splitlines()[-2:][0].removeprefix(answers.DID_NOT_RUN).strip()
        yield f"The hook would deny it, and could ask nobody. {said}"
