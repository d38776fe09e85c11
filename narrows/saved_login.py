"""The address and token that `narrows login` keeps for a person's coding agents.

The hook reads this before every command, so it imports only the standard library.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple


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
