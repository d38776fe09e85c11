"""Builds ordinary tools from a server's entries and pins. The server's own hints play no part."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from narrows.arguments.narrowing import Toward
from narrows.definitions import declaration
from narrows.definitions.hooks import Hook
from narrows.definitions.relaying import Relayed
from narrows.definitions.tools import Declaration, ReadTool, Tool, WriteTool
from narrows.definitions.toolsets import Toolset
from narrows.definitions.write_options import WriteOptions
from narrows.errors import DefinitionError
from narrows.mcp_servers import lockfile, resources_and_prompts
from narrows.mcp_servers.config import Server, ToolEntry
from narrows.mcp_servers.lockfile import Definition
from narrows.mcp_servers.remote import Remote
from narrows.mcp_servers.schemas import SchemaParameters
from narrows.pinning.dependencies import Env, File
from narrows.values import codec, round_trip
from narrows.values.codec import Json

Built = tuple[list[Tool[Any, Any]], Toolset | None]


def build(path: Path, servers: Mapping[str, Server], pins: lockfile.Pins | None = None) -> dict[str, Built]:
    """Return each server's tools, and its toolset if it has one. The pins come from the lock file unless given."""
    pins = lockfile.read(path) if pins is None else pins
    return {name: _of_server(path, name, server, pins.get(name, {})) for name, server in servers.items()}


def _of_server(path: Path, name: str, server: Server, pins: Mapping[str, Definition]) -> Built:
    place = f"{path}: [servers.{name}]"
    remote = Remote(name, server.address, path.parent)
    if not (server.tools or server.resources or server.prompts):
        raise DefinitionError(f"{place}: None of its tools has a kind. List some under [servers.{name}.tools].")
    tools: dict[str, Tool[Any, Any]] = {}
    # Reads first, since a write may watch one.
    for own_name, entry in sorted(server.tools.items(), key=lambda pair: pair[1].kind != "read"):
        try:
            if own_name not in pins:
                raise ValueError("Its definition is not pinned. Run: narrows mcp pin")
            tool = tools[own_name] = _tool(place, path.parent, remote, pins[own_name], entry)
            if isinstance(tool, WriteTool):
                _attach_hooks(tool, remote, pins, own_name, entry, tools)
        except ValueError as error:
            raise DefinitionError(f"{place}: tool {own_name}: {error}") from None
    listed = list(tools.values())
    if not server.toolset:
        return listed, None
    offered = [*listed, *resources_and_prompts.build(place, remote, server)]
    return listed, Toolset(
        name, offered, place=place, owner=server.owner, description=server.description, formerly=server.formerly
    )


def _tool(place: str, folder: Path, remote: Remote, pinned: Definition, entry: ToolEntry) -> Tool[Any, Any]:
    def body(**arguments: Json) -> Relayed:
        if entry.kind == "read":
            return remote.read(pinned, arguments, entry.timeout)
        return remote.write(pinned, arguments, entry.timeout, entry.not_applied)

    name = declaration.checked_name(entry.name or pinned.name)
    parameters = SchemaParameters(name, pinned.input_schema, entry.narrow, entry.from_token)
    description = (pinned.description or "") if entry.description is None else entry.description
    # What is at its default is left out, so that a new key changes no fingerprint.
    relied_on = [remote.address.model_dump(exclude_defaults=True), pinned.relied_on(), description]
    stands_for = codec.canonical([*relied_on, *filter(None, [entry.not_applied, entry.from_token])])
    original = pinned.model_copy(update={"description": entry.description}) if entry.description is not None else pinned
    declared = Declaration(
        body, name, place, codec.clean(description).strip(), parameters, round_trip.ANYTHING, {}, stands_for, original
    )
    if entry.kind == "read":
        # A server's error is its answer, and a connection that has dropped is made again before the call.
        return ReadTool(declared, entry.timeout, attempts=1, formerly=entry.formerly)
    options = entry.model_dump(include=set(WriteOptions.__annotations__), exclude_none=True)
    named = [Env(each.env) if each.env else File(folder / each.file) for each in entry.depends_on]
    options["depends_on"] = [*map(Env, remote.address.variables()), *named]
    tool: WriteTool[Any, Any] = WriteTool(declared, entry.kind, cast(WriteOptions, options))
    for template in filter(None, (tool.terms.target, tool.terms.once, tool.terms.summary)):
        for needed in template.needs:
            if not parameters.is_always_given(needed):
                raise ValueError(f"{template.pattern!r} names {needed}, which a call may leave out.")
    return tool


def _attach_hooks(
    tool: WriteTool[Any, Any],
    remote: Remote,
    pins: Mapping[str, Definition],
    own_name: str,
    entry: ToolEntry,
    built: Mapping[str, Tool[Any, Any]],
) -> None:
    tool.hooks["definition"] = Hook(lambda: remote.require_unchanged(pins[own_name], entry.timeout), (), stands_for="")
    if entry.watch is None:
        if any(isinstance(way, Toward) for way in entry.narrow.values()):
            raise ValueError("It narrows toward a fact that nothing reads. Add watch, naming a read that returns it.")
        return
    read = built.get(entry.watch)
    if not isinstance(read, ReadTool):
        raise ValueError(f'watch names {entry.watch!r}, which is not a tool of this server with kind = "read".')
    for name, parameter in read.parameters.items():
        if parameter.default is None and name not in tool.parameters:
            raise ValueError(f"watch names {entry.watch}, which needs {name}, and {own_name} has no such parameter.")
        if name in read.parameters.from_token and name not in tool.parameters.from_token:
            raise ValueError(
                f"watch names {entry.watch}, whose {name} comes from the token. Add it to from_token here."
            )

    def watch(**arguments: Json) -> Json:
        seen = read(**arguments)
        return seen if isinstance(seen, dict) else {read.name: seen}

    shared = [name for name in read.parameters if name in tool.parameters]
    tool.hooks["watch"] = Hook(watch, shared, stands_for=codec.canonical(pins[entry.watch].relied_on()))
    tool.on_change = entry.on_change
