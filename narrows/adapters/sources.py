"""Turns what an adapter's `tools` was given into the tools to offer."""

from collections.abc import Sequence
from typing import TypeAlias

from narrows.adapters.app_function import AppFunction
from narrows.adapters.core import OfferedTool, Options
from narrows.adapters.remote_tool import RemoteTool
from narrows.apps.app import App
from narrows.apps.gated import Gated
from narrows.client import Client

Source: TypeAlias = Client | App | Sequence[Gated]
"""A client, which needs a toolset's name; an app, for all of its functions; or a list of gated functions."""

_USAGE = 'Call tools(client, "TOOLSET"), tools(app), or tools([function, …]) with functions that an app gates.'


def offered_tools(source: Source, toolset: str | None, options: Options) -> list[OfferedTool]:
    """Check the options, and return each tool of the toolset or each function of the app."""
    for unknown in sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"There is no option {unknown}=. The options are: {', '.join(Options.__annotations__)}.")
    if isinstance(source, Client) and toolset is not None:
        return _of_toolset(source, toolset, options)
    functions = list(source.writes.values()) if isinstance(source, App) else source
    if toolset is not None or not isinstance(functions, Sequence):
        raise TypeError(_USAGE)
    return _of_functions(functions, options)


def _of_toolset(client: Client, toolset: str, options: Options) -> list[OfferedTool]:
    if "local" in options:
        raise TypeError("local= is for an app's functions. A toolset's tools run on Narrows' workers.")
    if "run" in options:
        options = {**options, "run": client.get_run(options["run"]).id}
    return [RemoteTool(client, toolset, info, options) for info in client.get_toolset(toolset).tools]


def _of_functions(functions: Sequence[Gated], options: Options) -> list[OfferedTool]:
    if not all(isinstance(each, Gated) for each in functions):
        raise TypeError(_USAGE)
    if not functions:
        raise ValueError("There are no functions to offer. Import the modules that gate them first.")
    if "run" in options:
        raise TypeError("run= is for a toolset. Each call of an app's function has a run of its own.")
    taken = {name for each in functions for name in each.tool.local}
    for unknown in sorted(options.get("local", {}).keys() - taken):
        raise TypeError(f"local= gives {unknown!r}, which none of these functions lists in its own local=.")
    offered: list[OfferedTool] = [AppFunction(each, options) for each in functions]
    names = [each.name for each in offered]
    for repeated in sorted(name for name in names if names.count(name) > 1):
        raise ValueError(f"Two of these functions are named {repeated}, and a model could not tell them apart.")
    return offered
