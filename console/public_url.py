"""Checking NARROWS_URL, the address at which people and clients reach this install."""

import hashlib
import re
from urllib.parse import urlsplit

from narrows_server.console import environment

OWN_SEGMENTS = frozenset(
    {"accounts", "api", "audit", "dashboard", "escalations", "freezes", "healthz", "jobs", "mcp", "readyz"}
    | {"requests", "rules", "runs", "settings", "setup", "static", "oauth", ".well-known"}
)
"""The first segment of each of Narrows' own paths. With one as a prefix, a stripped path would look unstripped."""

_SEGMENT = re.compile(r"(?!\.\.?$)[\w.~-]+", re.ASCII)
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def checked(url: str) -> str:
    """Return NARROWS_URL with no trailing slash. Raise `BadSetting` if it cannot be served."""
    url = url.rstrip("/")
    parts = urlsplit(url)
    if url and (not parts.hostname or "@" in parts.netloc or "?" in url or "#" in url):
        raise environment.BadSetting(
            "NARROWS_URL must have a host, and no user, query or fragment, as in https://example.com/narrows."
        )
    segments = parts.path.split("/")[1:]
    if not all(map(_SEGMENT.fullmatch, segments)):
        raise environment.BadSetting(
            f"NARROWS_URL has the path {parts.path!r}. Use names of ASCII letters, digits and . _ ~ - "
            "with one slash between them, as in /tools/narrows."
        )
    if segments and segments[0] in OWN_SEGMENTS:
        raise environment.BadSetting(
            f"NARROWS_URL has a path that begins with /{segments[0]}, as some of Narrows' own paths do. "
            "Choose another, such as /narrows."
        )
    return url


def origin_of(url: str) -> str:
    """Return the URL's origin as a browser writes it: in lower case, with no path and no default port."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.lower().removesuffix(_DEFAULT_PORTS[parts.scheme])}"


def cookie_name(name: str, url: str) -> str:
    """Return the name of one of Django's cookies for the install at this URL.

    Over TLS it begins with `__Host-`, so that no other host of the company's domain can set it. Browsers take such a
    cookie only for the path `/`, so installs that share a host keep their cookies apart by name.
    """
    parts = urlsplit(url)
    suffix = f"-{hashlib.sha256(parts.path.encode()).hexdigest()[:12]}" if parts.path else ""
    return f"{'__Host-' if parts.scheme == 'https' else ''}{name}{suffix}"
