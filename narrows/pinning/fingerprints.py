"""Fingerprints, which pin a write to its code. Changing how they are computed makes every waiting request stale."""

import hmac
import inspect
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from narrows.pinning import sources
from narrows.pinning.sources import Source
from narrows.values import codec

_PART_CHARACTERS = 16
_MOST_NAMED = 6

_key = b""


def use_key(secret_key: str) -> None:
    """Make every digest under the install's secret key. The server calls this before it works out any."""
    global _key
    _key = hmac.digest(secret_key.encode(), b"narrows.fingerprints", "sha256")


@dataclass(frozen=True)
class Fingerprint:
    """A digest for each part of a tool, by the words that name the part to a person."""

    code: Mapping[str, str]
    """The parts that are the same in every process that has the same files."""
    values: Mapping[str, str]
    """The parts that came from the environment, a file or a setting. The web process need not have these."""

    @classmethod
    def of(cls, code: Mapping[str, object], values: Mapping[str, object]) -> "Fingerprint":
        return cls(_digests(code), _digests(values))

    @cached_property
    def digest(self) -> str:
        return codec.digest_of([self.code, self.values])

    def with_values(self, values: Mapping[str, Sequence[object]]) -> "Fingerprint":
        """Return a copy with these values replaced. One that is absent, as an unset variable is, is left out."""
        kept = {label: digest for label, digest in self.values.items() if label not in values}
        present = {label: read for label, read in values.items() if any(each is not None for each in read)}
        return Fingerprint(self.code, kept | _digests(present))

    def changes_since(self, earlier: "Fingerprint") -> list[str]:
        """Return the parts that differ. Those that have only come or gone are named if nothing else differs."""
        before, after = earlier._by_part(), self._by_part()
        changed = [label for label in after if label in before and before[label] != after[label]]
        return changed or sorted(before.keys() ^ after.keys())

    def _by_part(self) -> dict[str, tuple[str | None, str | None]]:
        return {label: (self.code.get(label), self.values.get(label)) for label in {**self.code, **self.values}}


def sentence(changes: Iterable[str]) -> str:
    """Return a sentence such as "The helper to_cents and the constant ACCOUNT have changed."."""
    names = list(dict.fromkeys(changes)) or ["the tool"]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} more"]
    listed = f"{', '.join(names[:-1])} and {names[-1]} have" if len(names) > 1 else f"{names[0]} has"
    return f"{listed[0].upper()}{listed[1:]} changed."


def source_of(function: Callable[..., Any]) -> dict[str, Source]:
    """Return the function's file by its name. Take it at import: a deploy may replace the file later."""
    code = inspect.unwrap(function).__code__
    source = sources.read(code.co_filename)
    if source is None or not source.functions(code):
        raise ValueError("Its source cannot be read, so it cannot be pinned. Define it in a file.")
    sources.note_import(code.co_filename)
    return {code.co_filename: source}


def _digests(parts: Mapping[str, object]) -> dict[str, str]:
    return {codec.clean(label): _digest(part)[:_PART_CHARACTERS] for label, part in parts.items()}


def _digest(data: object) -> str:
    """Return a keyed digest. A part may be a secret, and whoever reads a request must not be able to test a guess."""
    return hmac.new(_key, json.dumps(data, sort_keys=True, default=str).encode(), "sha256").hexdigest()
