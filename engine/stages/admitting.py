"""Validate and classify: the stages that every call passes."""

from typing import Any
from uuid import UUID

from engine.catalog import AnyWrite
from narrows import InvalidArguments, Prepared, codec
from narrows.codec import Arguments
from narrows.parameters import explain
from runs.models import Call


def validate(prepared: Prepared[Any]) -> Arguments:
    return prepared.tool.parameters.normalise(prepared.given, stored=prepared.as_data)


def names(tool: AnyWrite, arguments: Arguments) -> tuple[str, str]:
    """A write's target and its `once` name."""
    values = tool.parameters.decode(arguments)
    try:
        return tool.terms.names(values)
    except Exception as error:
        raise InvalidArguments(f"{tool.name}: its target cannot be named: {explain(error)}") from None


def given_digest(prepared: Prepared[Any]) -> str:
    return codec.digest_of(codec.storable(prepared.given))


def key_of(call: Call, seed: str) -> UUID:
    """The same for the same write in the same place, and for no other."""
    digest = codec.digest(f"{seed}/{call.run_id}/{call.position}/{call.tool}/{call.given_digest}")
    return UUID(digest[:32], version=4)


def read_digest(prepared: Prepared[Any], arguments: Arguments) -> str:
    """Without defaults: one that is made afresh, or added by a deploy, must not make a replay read again."""
    return step_digest({name: arguments[name] for name in prepared.given})


def step_digest(arguments: object) -> str:
    return codec.digest_of(arguments)[:32]
