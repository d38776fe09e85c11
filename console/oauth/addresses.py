"""The addresses that OAuth involves: the resources that a token can be bound to, and where a client may be sent."""

import re
from dataclasses import dataclass
from urllib.parse import SplitResult, urlsplit

from narrows.definitions import declaration
from narrows_server.console import public_url

SCOPE = "mcp"
"""The only scope. A token's reach is set by its resource and its person's roles."""

_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_NOT_OF_AN_APP = frozenset(
    {"about", "blob", "data", "file", "filesystem", "ftp", "intent", "javascript", "vbscript", "view-source"}
    | {"ws", "wss"}
)
# No backslash, quote, space or fragment, so that a browser finds the same host in it as we do.
_PLAIN_ADDRESS = re.compile(r"[a-z][a-z0-9+.-]*:/[\w\-.~:/?\[\]@!$&()*+,;=%]*", re.ASCII)
_PLAIN_HOST = re.compile(r"([A-Za-z0-9.-]*|\[::1\])(:\d{1,5})?", re.ASCII)
_LONGEST_REDIRECT = 300


@dataclass(frozen=True)
class Resource:
    """An MCP endpoint of this install: the one for a toolset, or the one for them all."""

    toolset: str = ""

    @property
    def path(self) -> str:
        return f"/mcp/{self.toolset}".removesuffix("/")

    def metadata_url(self, site: str) -> str:
        return f"{site}/.well-known/oauth-protected-resource{self.path}"


def resource_at(path: str) -> Resource | None:
    """Return the endpoint that a path below the site names, or None if it names none."""
    match path.removesuffix("/").split("/"):
        case ["", "mcp"]:
            return Resource()
        case ["", "mcp", name]:
            try:
                return Resource(declaration.checked_name(name))
            except ValueError:
                return None
    return None


def resource_named(url: str, site: str) -> Resource | None:
    """Return the endpoint that a client's `resource` names, or None if that is not one of this site's."""
    parts, prefix = _split(url), urlsplit(site).path
    if parts is None or parts.scheme not in ("http", "https") or parts.fragment:
        return None
    is_here = public_url.origin_of(url) == public_url.origin_of(site) and parts.path.startswith(f"{prefix}/")
    return resource_at(parts.path.removeprefix(prefix)) if is_here else None


def is_fit_redirect(uri: str) -> bool:
    """Return whether a code may be sent here: over TLS, to the person's own machine, or to an app's own scheme."""
    parts = _split(uri)
    if parts is None or len(uri) > _LONGEST_REDIRECT:
        return False
    if not (_PLAIN_ADDRESS.fullmatch(uri) and _PLAIN_HOST.fullmatch(parts.netloc)):
        return False
    if parts.scheme == "http":
        return parts.hostname in _LOOPBACK
    return bool(parts.hostname) if parts.scheme == "https" else parts.scheme not in _NOT_OF_AN_APP


def is_same_redirect(asked: str, registered: str) -> bool:
    """Return whether a redirect is the registered one. On loopback the port may differ, as RFC 8252 requires."""
    if not is_fit_redirect(asked):
        return False
    one, other = urlsplit(asked), urlsplit(registered)
    if one.scheme == "http" and one.hostname == other.hostname:
        return one._replace(netloc="") == other._replace(netloc="")
    return asked == registered


def is_on_this_device(redirect_uri: str) -> bool:
    parts = urlsplit(redirect_uri)
    return parts.scheme != "https" or parts.hostname in _LOOPBACK


def destination(redirect_uri: str) -> str:
    """Return the part of a redirect that says who receives the code: its host, or an app's scheme."""
    parts = urlsplit(redirect_uri)
    return parts.netloc.lower() if parts.scheme in ("http", "https") else f"{parts.scheme}://{parts.netloc}"


def _split(url: str) -> SplitResult | None:
    try:
        return urlsplit(url)
    except ValueError:
        return None
