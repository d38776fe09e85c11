"""Decodes the backslash escapes of `$'…'` and `printf`."""

import re

_ESCAPE = r"(?s)\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8}|[0-7]{1,3}|c.|.)"
_NAMED = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))


def decode(text: str) -> str:
    return re.sub(_ESCAPE, _character, text) if "\\" in text else text


def _character(match: re.Match[str]) -> str:
    escape = match[1]
    if escape[0] in "01234567":
        return chr(int(escape, 8) % 256)
    if len(escape) == 1:
        return _NAMED.get(escape, match[0])
    if escape[0] == "c":
        return chr(ord(escape[1]) % 32)
    return chr(min(int(escape[1:], 16), 0x10FFFF))
