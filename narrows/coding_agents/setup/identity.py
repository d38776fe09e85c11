"""Finds out which server the hook would ask, and as whom."""

import json
from urllib.parse import quote

from narrows.coding_agents import plain_http, rules_copy
from narrows.coding_agents.calls import Denial
from narrows.coding_agents.server import Server

_PATIENCE_SECONDS = 8


def describe() -> dict[str, str]:
    """Return the server, the app, the person and the token's source. With no token, return nothing."""
    try:
        server = Server.configured()
    except (Denial, OSError, ValueError, LookupError):
        # The trial of the hook says what is wrong.
        return {}
    app = person = "not known"
    try:
        app = rules_copy.fetch(server).app
        answer = plain_http.get(f"{server.url}/api/v1/apps/{quote(app, safe='')}", server.token, _PATIENCE_SECONDS)
        person = json.loads(answer)["person"] or "nobody. Run `narrows login` to have requests name you"
    except (Denial, OSError, ValueError, LookupError):
        pass
    return {"Server": server.url, "App": app, "Person": person, "Token": f"from {server.token_source}"}
