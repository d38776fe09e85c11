"""Finds the settings with which a client would skip a hook that is installed."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from narrows.coding_agents.setup import codex_trust
from narrows.coding_agents.setup.settings import Layout, SettingsFile, SetupError

_ON_MACOS = sys.platform == "darwin"
_CLAUDE_MANAGED = Path("/Library/Application Support/ClaudeCode" if _ON_MACOS else "/etc/claude-code")
_GEMINI_MANAGED = Path("/Library/Application Support/GeminiCli" if _ON_MACOS else "/etc/gemini-cli")


def against(layout: Layout, installed: list[SettingsFile]) -> Iterator[str]:
    """Yield each reason why the client would skip the hook in this directory."""
    if layout.client == "claude":
        yield from _claude(layout)
    elif layout.client == "codex":
        yield from _codex(installed)
    elif layout.client == "gemini":
        yield from _gemini(layout, installed)


def _claude(layout: Layout) -> Iterator[str]:
    project, managed = layout.path(Path.cwd()), _CLAUDE_MANAGED / "managed-settings.json"
    paths = [layout.path(), project, project.with_name("settings.local.json"), managed]
    is_disabled, path = _setting(layout, paths, "disableAllHooks")
    if is_disabled:
        yield f"{path} sets disableAllHooks. Remove that setting."
    if _setting(layout, [managed], "allowManagedHooksOnly")[0]:
        yield f"{managed} allows only its own hooks. Ask its administrator to add this one."
    if os.environ.get("CLAUDE_CODE_SIMPLE", "").lower() in ("1", "true"):
        yield "CLAUDE_CODE_SIMPLE is set, so Claude Code runs no hooks. Unset it."


def _codex(installed: list[SettingsFile]) -> Iterator[str]:
    try:
        listed = codex_trust.listed_hooks()
    except SetupError as error:
        yield f"{error} Codex skips a hook that it does not trust. Trust it with /hooks in Codex."
        return
    running = 0
    for settings in installed:
        commands = {entry.handler["command"] for entry in settings.entries()}
        ours = [hook for hook in listed if hook.path == settings.path.resolve() and hook.command in commands]
        running += bool(ours)
        if not all(hook.is_trusted and hook.is_enabled for hook in ours):
            yield f"Codex does not trust the hook in {settings.path}, or has it turned off. Install it again."
    if running == 0:
        yield (
            f"Codex does not load {installed[0].path}. Its hooks may be turned off, or the project may not be "
            "trusted. Correct that in Codex, and install the hook again."
        )
    if running > 1:
        yield "Codex would run the hook twice, and an approval lets only one pass. Uninstall it with --project."


def _gemini(layout: Layout, installed: list[SettingsFile]) -> Iterator[str]:
    managed = Path(os.environ.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or _GEMINI_MANAGED / "settings.json")
    paths = [layout.path(), layout.path(Path.cwd()), managed]
    is_enabled, path = _setting(layout, paths, "hooksConfig", "enabled")
    if is_enabled is False:
        yield f"{path} turns hooks off in hooksConfig.enabled. Remove that setting."
    commands = {entry.handler["command"] for settings in installed for entry in settings.entries()}
    for path in paths:
        if any(name in commands for name in _setting(layout, [path], "hooksConfig", "disabled")[0] or ()):
            yield f"{path} lists the hook in hooksConfig.disabled. Remove it from that list."
    needs_trust = _setting(layout, [layout.path(), managed], "security", "folderTrust", "enabled")[0] is not False
    if needs_trust and not _gemini_trusts(layout, Path.cwd()):
        yield f"Gemini CLI runs no hooks in a folder that it does not trust. Start it in {Path.cwd()}, and trust that."


def _gemini_trusts(layout: Layout, folder: Path) -> bool:
    if os.environ.get("GEMINI_CLI_TRUST_WORKSPACE") in ("true", "false"):
        return os.environ["GEMINI_CLI_TRUST_WORKSPACE"] == "true"
    path = Path(os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or layout.path().with_name("trustedFolders.json"))
    choices = SettingsFile(layout, path).data
    covering = [
        (len(name), choice != "DO_NOT_TRUST")
        for name, choice in choices.items()
        if folder.is_relative_to((Path(name).parent if choice == "TRUST_PARENT" else Path(name)).resolve())
    ]
    return max(covering, default=(0, False))[1]


def _setting(layout: Layout, paths: list[Path], *keys: str) -> tuple[Any, Path | None]:
    """Return a setting's value from the last of the files that has it, and that file."""
    for path in reversed(paths):
        value = SettingsFile(layout, path).data
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return value, path
    return None, None
