"""Withdraws a request that no longer shows what its call would do, so that nobody is asked to decide it."""

from contextlib import suppress

import httpx

from narrows import problems
from narrows.apps.protocol import CallerStatus
from narrows.client import operations
from narrows.client.transport import perform
from narrows.coding_agents import files
from narrows.coding_agents.held.connection import without_retries
from narrows.coding_agents.server import Server, is_newer_than

_WHY = "The repository, a file or a setting changed, so the call would no longer do what was shown."
# A request has expired by then.
_KEPT_SECONDS = 2 * 86_400


def withdraw(http: httpx.Client, call_id: str) -> None:
    """Cancel the call, unless it has started. If the server does not take this, the request is left to expire."""
    with suppress(problems.Problem):
        perform(http, without_retries(operations.cancel_call(call_id, _WHY)))


def replace_earlier(http: httpx.Client, server: Server, key: str, status: CallerStatus) -> None:
    """Remember the call under the key that its retries share, and withdraw any other that an earlier try made."""
    folder = server.folder / "asked"
    with suppress(OSError):
        earlier = (folder / key).read_text()
        if earlier != str(status.id):
            withdraw(http, earlier)
    with suppress(OSError):
        files.replace(folder / key, str(status.id).encode())
        for path in folder.glob("[!.]*"):
            if not is_newer_than(path, _KEPT_SECONDS):
                path.unlink(missing_ok=True)
