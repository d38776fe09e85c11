"""Stores what a tool, step or job returned in two forms: one for people and models, and one for job code."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

from narrows import limits
from narrows.arguments.parameters import explain
from narrows.definitions import relaying, replay_keys
from narrows.values import codec, declared_types, round_trip, stand_ins
from narrows.values.codec import Json
from narrows.values.declared_types import Fields
from narrows.values.redaction import Redactor

NOTES = ("exact", "is_misfit", "lossy", "verbatim")
"""The notes that `of` can make."""


class NoLongerFits(Exception):
    """A recorded result does not fit its declared type, though it did when it was recorded."""


@dataclass(frozen=True)
class Result:
    """A returned value as it is shown, with the notes that give job code the exact value back."""

    shown: Json
    """Plain JSON, with a stand-in for each secret and for whatever JSON cannot hold."""
    notes: Mapping[str, Json] = field(default_factory=dict)
    """What else it takes to give the value back: its `exact` data, that it `is_misfit`, or why it is `lossy`."""
    value: object = None
    """The value as its declared type. Only code that is never replayed may use it."""

    @property
    def lossy(self) -> str:
        return str(self.notes.get("lossy", ""))

    def facts(self) -> dict[str, Any]:
        """Return the result as a step's event records it."""
        return {"result": self.shown, **self.notes}

    def notes_text(self) -> str:
        """Return the notes as a call or a run stores them, beside its receipt or result."""
        return codec.dumps(self.notes) if self.notes else ""

    def redacted(self, redactor: Redactor) -> "Result":
        """Return the result with a write's credentials masked."""
        shown, notes = redactor.data(self.shown), list(self.notes.values())
        if shown == self.shown and redactor.data(notes) == notes:
            return self
        return replace(self, shown=shown, notes={"lossy": "it holds a credential."})

    def bounded(self) -> "Result":
        """Return the result, cut to the size limit.

        This is for what cannot be refused for its size, such as a receipt.
        """
        excerpt = codec.excerpt(self.shown, limits.limits().result_bytes)
        return self if excerpt is self.shown else Result(excerpt, {"lossy": "it is too large to be kept whole."})


def of(declared: TypeAdapter[Any], returned: object) -> Result:
    """Return the result to store for a value.

    This never raises. A value that cannot be stored exactly is still shown, and its notes say why it is lossy.
    """
    if isinstance(returned, relaying.Relayed):
        return _of_relayed(declared, returned)
    shown = codec.storable(returned)
    adapter, typed = _as_declared(declared, returned, shown)
    shown = _shown(declared, returned, typed, shown)
    try:
        exact = round_trip.encode(adapter, typed, is_argument=False)
    except Exception as error:
        return Result(shown, {"lossy": explain(error)}, typed)
    notes: dict[str, Json] = {} if adapter is declared else {"is_misfit": True}
    exact_text = codec.dumps(exact)
    if exact_text != codec.dumps(shown):
        notes["exact"] = exact
    if verbatim := stand_ins.found_in(exact_text):
        notes["verbatim"] = list(verbatim)  # It only looks like a stand-in.
    return Result(shown, notes, typed)


def found(declared: TypeAdapter[Any], returned: object) -> Result | None:
    """Return the receipt that a `lookup` hook has returned, or None if it found none."""
    # False or [] most likely means "not there", and taking it for a receipt would lose the write.
    if returned is not None and not returned:
        raise ValueError(f"It returned {returned!r}. Return the receipt, or None if there is none.")
    return None if returned is None else of(declared, returned).bounded()


def as_receipt(returned: object) -> Json:
    """Return the value as JSON, cut to the size limit of a result."""
    return codec.excerpt(codec.storable(returned), limits.limits().result_bytes)


def _of_relayed(declared: TypeAdapter[Any], relayed: relaying.Relayed) -> Result:
    """Return the result of a server's tool, whose secrets were masked before it came here."""
    result = of(declared, relayed.value)
    looks_masked = stand_ins.found_in(codec.dumps([result.shown, relayed.original]))
    verbatim: Json = [stand_in for stand_in in looks_masked if stand_in not in relayed.masks]
    notes = {**result.notes, "verbatim": verbatim or None, relaying.ORIGINAL: relayed.original}
    return replace(result, notes={name: note for name, note in notes.items() if note is not None})


def value(declared: TypeAdapter[Any], recorded: Mapping[str, Any]) -> Any:
    """Return the value that `Result.facts` recorded. Raises NoLongerFits if a deploy has changed its type."""
    # Format 1 of the store has `with_defaults` where later ones have `exact`.
    data = recorded.get("exact", recorded.get("with_defaults", recorded["result"]))
    try:
        return round_trip.decode(round_trip.ANYTHING if recorded.get("is_misfit") else declared, data)
    except Exception as error:
        raise NoLongerFits(explain(error)) from None


def stored_facts(text: str, notes_text: str) -> dict[str, Any]:
    """Return `Result.facts` from the two columns of a call or a run."""
    return {"result": codec.loads(text), **codec.loads(notes_text or "{}")}


def value_or_shown(declared: TypeAdapter[Any], recorded: Mapping[str, Any]) -> Any:
    """Return the recorded value, or its shown form if it no longer fits its type.

    This is for the outcome of work that is done, which a job must be given even if its type has changed since.
    """
    try:
        return value(declared, recorded)
    except NoLongerFits:
        return recorded["result"]


def _as_declared(declared: TypeAdapter[Any], returned: object, shown: Json) -> tuple[TypeAdapter[Any], object]:
    """Convert the value to its declared type, as from a dict to a model. A value that does not fit stays as it is."""
    if declared is round_trip.ANYTHING or isinstance(returned, Iterator):
        return declared, returned
    with suppress(Exception):
        return declared, declared.validate_python(returned, by_name=True)
    with suppress(Exception):
        if not stand_ins.found_in(codec.dumps(shown)):
            return declared, round_trip.decode(declared, shown)
    return round_trip.ANYTHING, returned


def _shown(declared: TypeAdapter[Any], returned: object, typed: object, shown: Json) -> Json:
    """Return the form that people and models see.

    It is written from the value, since the declared type would drop a subclass's fields. The type adds what only it
    knows: how to write an opaque part, and which fields to leave out.
    """
    if codec.UNSTORABLE in codec.dumps(shown):
        shown = codec.storable(returned, replay_keys.spelling(declared, typed))
    typed_dicts = [fields for fields in declared_types.of(declared).typed_dicts if fields.excluded]
    return _without_excluded(shown, typed_dicts) if typed_dicts else shown


def _without_excluded(data: Json, typed_dicts: Sequence[Fields]) -> Json:
    """Remove the fields that TypedDicts exclude.

    A dict does not know which TypedDict it is, so it loses what is excluded by any whose keys it has.
    """
    if isinstance(data, list):
        return [_without_excluded(item, typed_dicts) for item in data]
    if not isinstance(data, dict):
        return data
    excluded = {name for fields in typed_dicts if fields.required <= data.keys() for name in fields.excluded}
    return {key: _without_excluded(part, typed_dicts) for key, part in data.items() if key not in excluded}
