"""What `digests.json` holds, as this release works it out. The inputs must never change."""

from pathlib import Path
from unittest.mock import Mock

from narrows import Client, mcp_servers
from narrows.adapters.remote_tool import RemoteTool
from narrows.client import ToolInfo

_CALLS = {
    "plain": ({"pool": "a", "size": 2}, "conversation", "call_1"),
    "of every type": (
        {"size": 2.0, "pool": "café", "more": {"b": [None, True, 0.1], "a": {}}, "narrows_reason": "It is busy."},
        *(1796083200.25, None, "call_1"),
    ),
}
"""Each has the model's arguments, and then its place."""


def fingerprints():
    """Of the writes in `narrows.toml`. No server is reached."""
    toolsets = mcp_servers.toolsets(Path(__file__).with_name("narrows.toml"))
    return {f"{each.name}/{name}": tool.fingerprint for each in toolsets for name, tool in each.writes.items()}


def adapter_keys():
    """The idempotency keys under which an adapter looks for a write, and then makes it."""
    # A name that some models cannot be given, and so one that the adapter changes for them.
    info, keys = ToolInfo(name="pools.scale", kind="write", description="", input_schema={"properties": {}}), {}
    for name, call in _CALLS.items():
        client = Mock(Client, **{"find_call.return_value": None})
        RemoteTool(client, "desk", info, {}).use(*call)
        keys[name] = client.call.call_args.kwargs["key"]
        client.find_call.assert_called_once_with(keys[name])
    return keys
