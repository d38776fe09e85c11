"""What an app's calls share: its name, its tools, and the way to its server."""

import os
import ssl
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from narrows.apps.declaring import AppTool
from narrows.client.transport import Address
from narrows.secret_masking import known_secrets

if TYPE_CHECKING:
    import httpx


class Connection:
    """Nothing is read or opened until the first call, so an application imports and starts without Narrows."""

    def __init__(self, app: str, url: str | None, token: str | None) -> None:
        self.app, self._url, self._token = app, url, token
        self._tools: dict[str, AppTool] = {}
        self._clients: dict[int, httpx.Client] = {}

    def add(self, tool: AppTool) -> None:
        """Note a tool. Raise ValueError if another function has its name, since rules and approvers go by that."""
        other = self._tools.get(tool.name)
        if other and other.defined_as != tool.defined_as:
            raise ValueError(f"{other.place} has the same name in the app {self.app}. Rename one.")
        self._tools[tool.name] = tool

    def tool_named(self, name: str) -> AppTool | None:
        """Return the tool that has or had this name."""
        return self._tools.get(name) or next((each for each in self._tools.values() if name in each.formerly), None)

    def prepare(self) -> None:
        """Learn the secrets in this process's environment, so that none reaches Narrows in what a call sends."""
        known_secrets.learn_once(os.environ)

    @cached_property
    def address(self) -> Address:
        if not (self._token or os.environ.get("NARROWS_TOKEN")):
            raise ValueError(
                f"Set NARROWS_TOKEN to the token that `narrows app add {self.app}` printed, "
                f"or to a new one from `narrows token add {self.app}`."
            )
        return Address.of(self._url, self._token)

    def client(self) -> "httpx.Client":
        """Return this process's client. A forked child, such as a Celery worker, must not use its parent's sockets."""
        import httpx

        pid = os.getpid()
        if pid not in self._clients:
            # Each call that waits holds a connection, so a limit would keep a claim or a report behind them.
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
            self._clients.setdefault(pid, httpx.Client(**self._options(), limits=limits))
        return self._clients[pid]

    def async_client(self) -> "httpx.AsyncClient":
        """Return a new client for one call, since a client belongs to one event loop."""
        import httpx

        return httpx.AsyncClient(**self._options())

    def _options(self) -> dict[str, Any]:
        return {**self.address.options(), "verify": _tls(self.address.url.startswith("https:"))}


@cache
def _tls(is_needed: bool) -> ssl.SSLContext:
    """Return httpx's usual TLS settings, which take longer to load than a call takes, or ones that trust nobody."""
    import httpx

    return httpx.create_ssl_context() if is_needed else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
