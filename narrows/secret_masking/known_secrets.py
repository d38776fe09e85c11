"""Masks the secrets in the environment of a server or an app, which must reach no record, page or log.

A process that only uses `Client` never calls `learn`, and so masks nothing.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from narrows.secret_masking import detection
from narrows.secret_masking.mask import Mask

MARK = "[secret]"

_OUR_PREFIX = "narrows_"
_OUR_TOKEN = re.compile(_OUR_PREFIX + r"[A-Za-z0-9_-]{43}(?![A-Za-z0-9_-])(?<![a-z0-9_]{43})")

_known: Mask | None = None


def learn(environment: Mapping[str, str]) -> None:
    """Find the secrets in this environment, and mask them in this process from now on."""
    global _known
    _known = Mask(_secrets(environment), MARK)


def learn_once(environment: Mapping[str, str]) -> None:
    """Do as `learn` does, unless this process already knows its secrets."""
    if _known is None:
        learn(environment)


def forget() -> None:
    """Stop masking secrets in this process."""
    global _known
    _known = None


def mask_text(text: str) -> str:
    """Return the text with MARK in place of each known secret, in any common spelling."""
    if _known is None:
        return text
    text = _known.apply(text)
    return _OUR_TOKEN.sub(MARK, text) if _OUR_PREFIX in text else text


def mask_data(data: Any) -> Any:
    """Return JSON data with the known secrets masked in each of its texts and keys."""
    if isinstance(data, list):
        return [mask_data(item) for item in data]
    if isinstance(data, dict):
        return {mask_text(key): mask_data(item) for key, item in data.items()}
    return mask_text(data) if isinstance(data, str) else data


def holds_secret(data: object) -> bool:
    """Return whether any text or key in the JSON data holds a known secret."""
    if isinstance(data, dict):
        return any(map(holds_secret, data)) or any(map(holds_secret, data.values()))
    if isinstance(data, list):
        return any(map(holds_secret, data))
    return isinstance(data, str) and mask_text(data) != data


def require_none(data: object) -> None:
    """Raise ValueError if the data holds a secret. Masking an argument would show one thing and run another."""
    if holds_secret(data):
        raise ValueError("holds a secret, which would be shown and kept. Use a credentials hook.")


def _secrets(environment: Mapping[str, str]) -> Iterator[str]:
    named = {name.strip() for name in environment.get("NARROWS_SECRET_NAMES", "").split(",")}
    yield from (each.strip() for each in environment.get("NARROWS_OLD_SECRET_KEYS", "").split(","))
    for name, value in environment.items():
        if name in named:
            yield from detection.with_parts(value.strip())
        yield from detection.secrets_in(name, value)
