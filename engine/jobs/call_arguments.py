"""Validates a call's arguments, and derives its target, its digest and its key from them."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from narrows import InvalidArguments, Prepared, PreparedJob
from narrows.arguments.parameters import Parameters, explain
from narrows.definitions import replay_keys
from narrows.values import codec
from narrows.values.codec import Arguments
from narrows_server.engine.jobs.catalog import AnyWrite
from narrows_server.runs.models import Call


def validate(prepared: Prepared[Any] | PreparedJob[Any], person: str | None = None) -> Arguments:
    """Return a call's arguments as they are stored. Raises InvalidArguments.

    `person` is the run's `proved_for`, and fills in the arguments that come from the token.
    """
    parameters = _parameters(prepared)
    given = prepared.given if person is None else parameters.filled(prepared.given, person)
    return parameters.receive(given) if prepared.as_data else parameters.normalise(given)


def names(tool: AnyWrite, arguments: Arguments) -> tuple[str, str]:
    """Return a write's target and its `once` name."""
    values = tool.parameters.decode(arguments)
    try:
        return tool.terms.names(values)
    except Exception as error:
        raise InvalidArguments(f"{tool.name}: its target cannot be named: {explain(error)}") from None


def given_digest(prepared: Prepared[Any] | PreparedJob[Any]) -> str:
    """Return the digest of the arguments before validation, whose result can change with time or a deploy."""
    given = replay_keys.text(prepared.given)
    if replay_keys.OPAQUE in given:
        with suppress(InvalidArguments):
            parameters = _parameters(prepared)
            arguments = parameters.normalise_some(prepared.given) if parameters.from_token else validate(prepared)
            return replay_keys.digest(
                {name: _shown(parameters, name, argument, arguments) for name, argument in prepared.given.items()}
            )
    return codec.digest(given)


def _shown(parameters: Parameters, name: str, given: object, arguments: Arguments) -> object:
    """Return what stands for one argument in that digest.

    Only its type can write an opaque part. A part that validation replaces is known by what it became.
    """
    if replay_keys.OPAQUE not in replay_keys.text(given):
        return given
    text = replay_keys.typed_text(given, parameters.validated(name, given), arguments[name])
    return arguments[name] if replay_keys.OPAQUE in text else codec.loads(text)


def _parameters(prepared: Prepared[Any] | PreparedJob[Any]) -> Parameters:
    return (prepared.tool if isinstance(prepared, Prepared) else prepared.job).parameters


def key_of(call: Call, seed: str, first_name: str) -> UUID:
    """Return a write's idempotency key. It is the same for the same write in the same place, and for no other.

    `first_name` is what its tool was called before any rename.
    """
    digest = codec.digest(f"{seed}/{call.run_id}/{call.position}/{first_name}/{call.given_digest}")
    return UUID(digest[:32], version=4)
