"""Which Narrows server the hook asks, and whether it has lately failed to answer."""

import os
import time
from contextlib import suppress
from pathlib import Path

from narrows import saved_login
from narrows.coding_agents import calls, files
from narrows.coding_agents.calls import Denial

_DEFAULT_URL = "http://127.0.0.1:8000"
_PAUSE_SECONDS = 30


class Server:
    """A server's URL and a token for it. `folder` has what the hook keeps for the two."""

    def __init__(self, url: str, token: str, token_source: str) -> None:
        self.url, self.token, self.token_source = url, token, token_source
        self.folder = saved_login.folder() / "hook" / calls.digest([url, token])

    @classmethod
    def configured(cls) -> "Server":
        """Return the server of the saved login, unless there is none or NARROWS_URL names another.

        The login comes first because a shell often has NARROWS_TOKEN set for some other app.
        """
        url = os.environ.get("NARROWS_URL", "").strip().rstrip("/")
        login = saved_login.load()
        if login and url in ("", login.url.rstrip("/")):
            return cls(login.url.rstrip("/"), login.token, "the saved login")
        token = os.environ.get("NARROWS_TOKEN", "").strip()
        if token:
            return cls(url or _DEFAULT_URL, token, "NARROWS_TOKEN")
        if login is None:
            raise Denial("The hook has no token. Ask the user to run `narrows login`, or to set NARROWS_TOKEN.")
        raise Denial(
            f"NARROWS_URL is not {login.url}, which the saved login is for. "
            "Ask the user to unset it, or to run `narrows login` again."
        )

    @property
    def failed_lately(self) -> bool:
        """Whether work that can do without the server should leave it alone for now."""
        return is_newer_than(self.folder / "failed", _PAUSE_SECONDS)

    def note_failure(self) -> None:
        with suppress(OSError):
            files.replace(self.folder / "failed", b"")


def is_newer_than(path: Path, seconds: float) -> bool:
    """Return whether the file was written in the last `seconds`. A time in the future does not count."""
    try:
        return -1 < time.time() - path.stat().st_mtime < seconds
    except OSError:
        return False
