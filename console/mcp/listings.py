"""How a token's tools are named and described to an MCP client."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, TypeAlias

import mcp_types as types

from narrows import Toolset
from narrows.arguments import from_token
from narrows.client.responses import ToolInfo
from narrows.definitions import limited
from narrows.definitions.declaration import portable_name
from narrows.mcp_servers.lockfile import Definition

Names: TypeAlias = dict[str, tuple[str, str]]
"""A toolset's name and a tool's, by the name that a client uses."""


def names(toolsets: Iterable[Toolset]) -> tuple[Names, Names]:
    """Return the names that are listed, which every client takes, and the names that can be called.

    A name that two toolsets share gets the toolset's name in front. One that is still ambiguous is left out. A tool
    that is listed under a changed name can be called by its own name too.
    """
    pairs = [(toolset.name, name) for toolset in toolsets for name, tool in toolset.tools.items() if tool.is_listed]
    plain = Counter(tool for _, tool in pairs)
    own = [tool if plain[tool] == 1 else f"{toolset}__{tool}" for toolset, tool in pairs]
    listed = _unambiguous([portable_name(name) for name in own], pairs)
    return listed, _unambiguous(own, pairs) | listed


def tool(name: str, toolset: Toolset, described: ToolInfo, *, is_modern: bool) -> types.Tool:
    """Describe a tool. One that an MCP server defines is described as that server did when it was pinned."""
    own = toolset.tools[described.name]
    hints = {"readOnlyHint": not described.is_write, "destructiveHint": described.kind == "destructive"}
    pinned = own.original
    if not isinstance(pinned, Definition):
        parts = {"description": described.description, "inputSchema": described.schema_for_model()}
        return types.Tool.model_validate({"name": name, **parts, "annotations": hints})

    choices = toolset.toolbox.only.get(own.name)
    limit = f"Only with {limited.sentence(own.parameters, choices)}." if choices else ""
    return types.Tool.model_validate(
        {
            "name": name,
            "title": pinned.title,
            "description": " ".join(filter(None, [pinned.description, limit])) or pinned.description,
            "inputSchema": _input_schema(from_token.without(pinned.input_schema, own.parameters.from_token), described),
            "outputSchema": output_schema(own.original, is_modern=is_modern),
            "annotations": _corrected(pinned.annotations or {}, hints) or None,
            "icons": pinned.icons,
            "_meta": pinned.meta,
        }
    )


def output_schema(original: object, *, is_modern: bool) -> dict[str, Any] | None:
    """Return the output schema that is listed for a tool. Revisions before 2026 allow only an object's."""
    schema = original.output_schema if isinstance(original, Definition) else None
    return schema if schema and (is_modern or schema.get("type") == "object") else None


def _unambiguous(named: list[str], pairs: list[tuple[str, str]]) -> Names:
    counts = Counter(named)
    return {name: pair for name, pair in zip(named, pairs, strict=True) if counts[name] == 1}


def _input_schema(pinned: dict[str, Any], described: ToolInfo) -> dict[str, Any]:
    """Return the server's schema, with a write's reason, and with no invitation to send what Narrows would refuse."""
    schema = dict(pinned)
    if described.is_write:
        schema["properties"] = described.schema_for_model()["properties"]
    if "additionalProperties" in schema:
        schema["additionalProperties"] = False
    return schema


def _corrected(given: dict[str, Any], by_kind: dict[str, bool]) -> dict[str, Any]:
    """Return a server's hints, changed only where they contradict the kind that a person gave the tool."""
    hints = dict(given)
    if hints.get("readOnlyHint", False) != by_kind["readOnlyHint"]:
        hints["readOnlyHint"] = by_kind["readOnlyHint"]
    if not by_kind["readOnlyHint"] and hints.get("destructiveHint", True) != by_kind["destructiveHint"]:
        hints["destructiveHint"] = by_kind["destructiveHint"]
    return hints
