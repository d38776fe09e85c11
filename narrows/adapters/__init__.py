"""Offers gated tools to another framework. Call `tools` from the module for that framework.

`tools(client, "NAME")` offers a toolset, which runs on Narrows' workers. `tools(app)` or `tools([function, …])` offers
an app's functions, which run in the agent's process.

A write that needs a person pauses the agent, so that its process can exit. Approving that pause in the framework grants
nothing, and rejecting it cancels the call.
"""

from narrows.adapters.core import Options, Pause
from narrows.apps.local_values import PerCall

__all__ = ["Options", "Pause", "PerCall"]
