"""What the five agents share. Each is a program of its own, which runs one agent until it pauses or ends.

Its arguments are `start`, `resume`, `reject` or `reject-offline`, and a folder for its state. Its model is scripted: it
reads a balance, pays, and then repeats what it was told. Like some providers, it gives its calls the same ids in every
conversation. If AGENT_USES_APP is set, its tools and its script are those of `own_functions.py`.
"""

import gc
import json
import os
import sys
from pathlib import Path

import httpx

from narrows import Client
from narrows.client import transport

gc.disable()  # It would take a sixth of the time that a framework needs to load.

RESUMES, AGREES, FOLDER = sys.argv[1] != "start", sys.argv[1] == "resume", Path(sys.argv[2])
STATE = FOLDER / "state.json"
client = Client()
SOURCE, OPTIONS = (client, "bank"), {}


def lose_calls(request):
    if "/calls" in request.url.path:
        raise httpx.ConnectError("The connection was refused.")


if sys.argv[1] == "reject-offline":
    transport._PAUSES = ()
    client._http.event_hooks["request"].append(lose_calls)


CALLS = [
    ("call_0", "balance", {"account": Path(sys.argv[0]).stem}),
    ("call_1", "pay", {"account": Path(sys.argv[0]).stem, "cents": 900, "narrows_reason": "It is owed."}),
]
if os.environ.get("AGENT_USES_APP"):
    from own_functions import CALLS, OPTIONS, SOURCE  # noqa: F401


def script(results):
    """A call as its id, name and arguments, or the last words."""
    return CALLS[len(results)] if len(results) < len(CALLS) else " | ".join(results)


def report(paused=None, said=None):
    print(json.dumps({"paused": paused, "said": said}))
