"""Shows an edit as a diff."""

import difflib
import json
from pathlib import Path

from narrows.coding_agents.calls import ToolCall


def of(call: ToolCall) -> str:
    """Return what the edit would do to its file as it is now. An edit in a form that is not known is shown whole."""
    given, path = call.given, call.paths[0]
    if isinstance(given.get("patch"), str):
        return str(given["patch"])
    before = _read(path)
    content = "" if call.tool == "Delete" else given.get("content", given.get("contents"))
    if isinstance(content, str):
        return _unified(path, before, content)
    after, edits = before, given.get("edits") or [given]
    for edit in edits:
        old, new = edit.get("old_string"), edit.get("new_string")
        # A client may still find a near match, so there is no telling where the change would land.
        if not (isinstance(old, str) and isinstance(new, str) and old in after):
            return json.dumps(given, indent=2, ensure_ascii=False)
        is_everywhere = edit.get("replace_all") or edit.get("allow_multiple") or edit.get("expected_replacements")
        after = after.replace(old, new, -1 if old and is_everywhere else 1)
    return _unified(path, before, after)


def _read(path: Path) -> str:
    return path.read_text("utf-8", errors="replace") if path.is_file() else ""


def _unified(path: Path, before: str, after: str) -> str:
    return "\n".join(difflib.unified_diff(before.splitlines(), after.splitlines(), str(path), str(path), lineterm=""))
