"""Keeps a copy of the app's hook rules, so that a call that passes needs no request."""

import json
from contextlib import suppress
from typing import NamedTuple

from narrows.coding_agents import files
from narrows.coding_agents.calls import Denial
from narrows.coding_agents.server import Server, is_newer_than

_FRESH_SECONDS = 60
_REFRESH_SECONDS = 1.5
_FIRST_FETCH_SECONDS = 8


class AppRules(NamedTuple):
    app: str
    rules: object


def current(server: Server) -> AppRules:
    """Return rules that are at most a minute old, or the last that the server gave if it does not answer."""
    path = server.folder / "rules.json"
    try:
        kept = _parsed(path.read_bytes())
    except (OSError, ValueError):
        try:
            return fetch(server)
        except Denial as denial:
            raise Denial(f"{denial} The hook has no copy of the rules, so it cannot tell what is harmless.") from None
    if is_newer_than(path, _FRESH_SECONDS) or server.failed_lately:
        return kept
    try:
        return fetch(server, _REFRESH_SECONDS)
    except Denial:
        server.note_failure()
        return kept


def fetch(server: Server, seconds: float = _FIRST_FETCH_SECONDS) -> AppRules:
    """Get the rules from the server within `seconds`, and keep a copy."""
    from narrows.coding_agents import plain_http

    try:
        content = plain_http.get(f"{server.url}/api/v1/hook-rules", server.token, seconds)
        fetched = _parsed(content)
    except (OSError, ValueError) as error:
        raise Denial(f"The rules could not be fetched from {server.url}: {str(error).rstrip('.')}.") from None
    with suppress(OSError):
        files.replace(server.folder / "rules.json", content)
    return fetched


def _parsed(content: bytes) -> AppRules:
    document = json.loads(content)
    if not (isinstance(document, dict) and isinstance(document.get("app"), str) and "rules" in document):
        raise ValueError("the answer is not one that Narrows gives")
    return AppRules(document["app"], document["rules"])
