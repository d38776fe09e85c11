"""Keeps the secrets in a command, a diff or an argument out of its request.

A secret is masked only where it stands, and only if it has no shell syntax, so that no mask can hide a command.
`command_masking` reads a shell command first, and so can mask more.
"""

import re
from typing import Any

from narrows.secret_masking import detection
from narrows.secret_masking.known_secrets import MARK

_VALUE = r"[\w.+/=%~!^*,-]+"
_URL_PASSWORD = re.compile(r"(://[\w.+%~-]*:)(?!\d*#)(?:(?!@[\w-]+\.[\w.:-]+#)[\w.+=%~!^*,:@#-])+(?=@)")
_URL_TOKEN = re.compile(r"(https?://)[\w.+=%~-]{16,}(?=[@:])(?=[^\s/]*@)")
_NAMED_VALUE = re.compile(
    rf"""(?<![\w.-])(?P<name>[\w.-]+)(?:=|["']?: ?| = )["']?(?:(?i:bearer|basic|token) )?(?P<value>{_VALUE})"""
)
_OPTION_VALUE = re.compile(rf"""(?<![\w-])(?P<name>--[\w-]+) +["']?(?!-)(?P<value>{_VALUE})""")
_LONG_WORD = re.compile(r"[\w-]{16,}")
_OUR_TOKEN = re.compile(r"narrows_(?![a-z0-9_]{43})[\w-]{43}")
_PRIVATE_KEY = re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)(?:\s+[ +-]?[A-Za-z0-9+/=]{20,})+")


def masked(data: Any) -> Any:
    """Return JSON data with a mark in place of each secret that can be recognised."""
    if isinstance(data, list):
        return [masked(item) for item in data]
    if isinstance(data, dict):
        return {name: MARK if _is_secret_field(name, item) else masked(item) for name, item in data.items()}
    return masked_text(data) if isinstance(data, str) else data


def masked_text(text: str) -> str:
    text = text.encode(errors="backslashreplace").decode()
    for pattern in (_URL_PASSWORD, _URL_TOKEN, _PRIVATE_KEY):
        text = pattern.sub(rf"\1{MARK}", text)
    text = _OPTION_VALUE.sub(_without_option_value, _NAMED_VALUE.sub(_without_value, text))
    return _LONG_WORD.sub(_without_token, text)


def _is_secret_field(name: str, value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(_VALUE, value)) and detection.is_secret(name, value)


def _without_value(match: re.Match[str]) -> str:
    name, value = match["name"], match["value"]
    before = match[0].removesuffix(value)
    if detection.is_secret(name, value):
        return before + MARK
    # As in `--set=db.password=…`.
    inner_name, equals, inner_value = value.partition("=")
    return before + inner_name + equals + MARK if detection.is_secret(inner_name, inner_value) else match[0]


def _without_option_value(match: re.Match[str]) -> str:
    """Mask the word after an option only if it looks generated. After `--no-password` comes the database's name."""
    looks_generated = detection.is_secret("KEY", match["value"])
    return _without_value(match) if looks_generated else match[0]


def _without_token(match: re.Match[str]) -> str:
    return MARK if _OUR_TOKEN.fullmatch(match[0]) or detection.is_secret("", match[0]) else match[0]
