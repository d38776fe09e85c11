"""Validate and classify: the stages that every call passes."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from engine.catalog import AnyWrite
from narrows import InvalidArguments, Prepared, PreparedJob, codec, keys
from narrows.codec import Arguments
from narrows.parameters import explain
from runs.models import Call


def validate(prepared: Prepared[Any] | PreparedJob[Any]) -> Arguments:
    parameters = (prepared.tool if isinstance(prepared, Prepared) else prepared.job).parameters
    return parameters.receive(prepared.given) if prepared.as_data else parameters.normalise(prepared.given)


def names(tool: AnyWrite, arguments: Arguments) -> tuple[str, str]:
    """A write's target and its `once` name."""
    values = tool.parameters.decode(arguments)
    try:
        return tool.terms.names(values)
    except Exception as error:
        raise InvalidArguments(f"{tool.name}: its target cannot be named: {explain(error)}") from None


def given_digest(prepared: Prepared[Any] | PreparedJob[Any]) -> str:
    """Of the arguments before validation, whose answer can change with time or a deploy."""
    if keys.OPAQUE in (given := keys.text(prepared.given)):
        # Only the parameter's type knows how such a value is written.
        with suppress(InvalidArguments):
            arguments = validate(prepared)
            shown = {name: keys.revealed(value, arguments[name]) for name, value in prepared.given.items()}
            opaque = [name for name, value in shown.items() if keys.OPAQUE in keys.text(value)]
            return keys.digest(shown | {name: arguments[name] for name in opaque})
    return codec.digest(given)


def key_of(call: Call, seed: str) -> UUID:
    """The same for the same write in the same place, and for no other."""
    digest = codec.digest(f"{seed}/{call.run_id}/{call.position}/{call.tool}/{call.given_digest}")
    return UUID(digest[:32], version=4)
