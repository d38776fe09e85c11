"""Validate and authorize: the stages that every call passes."""

from typing import Any

from engine.catalog import AnyJob, AnyWrite
from narrows import InvalidArguments, NotAllowed, Prepared, codec
from narrows.codec import Arguments
from narrows.parameters import explain
from narrows.tools import Tool


def validate(prepared: Prepared[Any]) -> Arguments:
    return prepared.tool.parameters.normalise(prepared.given)


def names(tool: AnyWrite, arguments: Arguments) -> tuple[str, str]:
    """A write's target and its `once` name."""
    values = tool.parameters.decode(arguments)
    try:
        return tool.terms.names(values)
    except Exception as error:
        raise InvalidArguments(f"{tool.name}: its target cannot be named: {explain(error)}") from None


def authorize(job: AnyJob, tool: Tool[Any, Any]) -> None:
    if job.tools.get(tool.name) is not tool:
        raise NotAllowed(f"The job {job.name} called {tool.name}, which it does not list. Add it to tools=.")


def given_digest(prepared: Prepared[Any]) -> str:
    return codec.digest(codec.canonical(codec.storable(prepared.given)))


def step_digest(arguments: object) -> str:
    return codec.digest(codec.canonical(arguments))[:32]
