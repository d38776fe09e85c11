"""Adds the hook to a client's settings, and removes it."""

import os
import sys
from pathlib import Path

from narrows.coding_agents.setup import codex_trust
from narrows.coding_agents.setup.settings import Layout, SettingsFile, SetupError


def install(layout: Layout, project: Path | None) -> bool:
    """Add the hook to the project's settings or the user's, and return whether the file changed."""
    if os.name != "posix":
        raise SetupError("The hook runs on Linux and macOS. On Windows, run the coding agent and Narrows in WSL.")
    settings = SettingsFile(layout, layout.path(project))
    settings.add_hooks(sys.executable)
    return _save(settings)


def uninstall(layout: Layout, project: Path | None) -> bool:
    """Remove the hook from the project's settings or the user's, and return whether it was there."""
    settings = SettingsFile(layout, layout.path(project))
    if not any(settings.entries()):
        return False
    settings.remove_hooks()
    return _save(settings)


def _save(settings: SettingsFile) -> bool:
    if settings.layout.client != "codex":
        return settings.save()
    try:
        before = codex_trust.listed_hooks()
    except SetupError:
        # The hook is then not trusted, which `checking.obstacles` reports.
        return settings.save()
    has_changed = settings.save()
    our_commands = {handler["command"] for handler in settings.layout.handlers(sys.executable).values()}
    codex_trust.renew(settings.path, before, our_commands)
    return has_changed
