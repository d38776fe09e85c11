"""The address and token that `narrows login` keeps for a person's coding agents.

The hook reads this before every command, so it imports only the standard library.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

CLIENT_ID = "narrows-login"
"""The OAuth client that `narrows login` is, on every server."""


class Login(NamedTuple):
    url: str
    token: str


def folder() -> Path:
    """Return the folder of the person's own Narrows settings."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "narrows"


def load() -> Login | None:
    """Return the saved login, or None if there is none."""
    try:
        saved = json.loads((folder() / "login.json").read_bytes())
    except FileNotFoundError:
        return None
    return Login(saved["url"], saved["token"])


def save(login: Login) -> Path:
    """Replace the saved login in one step, with a file that only its owner could ever read. Return its path."""
    import tempfile  # It is slow to import, and the hook never saves.

    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=folder(), prefix="login.")
    try:
        with os.fdopen(descriptor, "w") as file:
            json.dump(login._asdict(), file)
        return Path(draft).replace(folder() / "login.json")
    finally:
        Path(draft).unlink(missing_ok=True)
