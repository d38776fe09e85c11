"""Carries out a plan over HTTP, blocking or with asyncio, and retries what is safe to send again."""

import asyncio
import os
import re
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from narrows import problems
from narrows.client.operations import LONGEST_POLL_SECONDS, ApiRequest, Plan
from narrows.values import codec

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8000"
_ADDRESS = re.compile(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/[\w./~-]*)?", re.ASCII)
_PAUSES = (0.25, 0.5, 1.0, 2.0, 4.0)
_RATE_WINDOW_SECONDS = 60.0
_BY_STATUS = {kind.status: kind for kind in problems.Problem.__subclasses__()}


@dataclass(frozen=True)
class Address:
    """A server's URL, and the token to send it."""

    url: str
    token: str = field(repr=False)

    @classmethod
    def of(cls, url: str | None, token: str | None) -> "Address":
        """Check the URL and the token, taking each from the environment if it is None."""
        if url is None:
            url = os.environ.get("NARROWS_URL") or DEFAULT_URL
        if token is None:
            token = os.environ.get("NARROWS_TOKEN", "")
        url, token = url.strip().rstrip("/"), token.strip()
        if not _ADDRESS.fullmatch(url):
            raise ValueError(f"Narrows' address must be like {DEFAULT_URL} or https://HOST/PATH, and not {url!r}.")
        if not (token and token.isascii() and token.isprintable()):
            raise ValueError("Set NARROWS_TOKEN to your own token, on one line. `narrows token add NAME` makes one.")
        return cls(url, token)

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}

    def options(self) -> dict[str, Any]:
        """Return the keyword arguments for an httpx client."""
        return {"base_url": f"{self.url}/api/v1/", "headers": self.headers, "timeout": LONGEST_POLL_SECONDS + 35}


def perform(http: "httpx.Client", plan: Plan[T]) -> T:
    """Send each request that the plan yields, and return the plan's result."""
    answer = None
    while True:
        try:
            request = plan.send(answer)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        answer = send(http, request)


async def aperform(http: "httpx.AsyncClient", plan: Plan[T]) -> T:
    """Do the same as `perform`, with asyncio."""
    answer = None
    while True:
        try:
            request = plan.send(answer)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        answer = await asend(http, request)


def send(http: "httpx.Client", request: ApiRequest) -> Any:
    """Send one request, again if that is safe, and return the JSON of its answer."""
    import httpx

    retries = _Retries(request, http.base_url)
    while True:
        try:
            return _read(http.request(**_httpx_arguments(request)))
        except (httpx.TransportError, problems.Unavailable, problems.TooOften) as error:
            time.sleep(retries.pause_after(error))


async def asend(http: "httpx.AsyncClient", request: ApiRequest) -> Any:
    import httpx

    retries = _Retries(request, http.base_url)
    while True:
        try:
            return _read(await http.request(**_httpx_arguments(request)))
        except (httpx.TransportError, problems.Unavailable, problems.TooOften) as error:
            await asyncio.sleep(retries.pause_after(error))


def _httpx_arguments(request: ApiRequest) -> dict[str, Any]:
    return {
        "method": "GET" if request.body is None else "POST",
        "url": request.path,
        "params": {name: value for name, value in request.query.items() if value is not None},
        "json": request.body,
        "headers": {"Idempotency-Key": request.key} if request.key else {},
    }


def _read(response: "httpx.Response") -> Any:
    """Return the response's JSON, or raise the `Problem` that it stands for."""
    status = response.status_code
    content_type = response.headers.get("content-type", "")
    if response.is_success and "json" in content_type:
        return response.json()
    document = response.json() if content_type == "application/problem+json" else {}
    detail = (
        document.get("detail") or f"{response.url.copy_with(query=None)} answered {status}, and not as Narrows does."
    )
    if status == 413 and "code" not in document:
        # No retry would be smaller, and a proxy that refuses a body has not passed it on whole.
        document = {"code": "limit_exceeded"}
        detail = f"{detail} The request is too large for a proxy in front of it."
    # Whatever else a proxy says tells nothing of what Narrows has done.
    is_in_doubt = "code" not in document or status >= 500
    kind = problems.Unavailable if is_in_doubt else _BY_STATUS.get(status, problems.Invalid)
    problem = kind(document.get("code", "unexpected_answer"), detail, field=document.get("field", ""))
    problem.status = status
    raise problem


class _Retries:
    """The pauses that are left before one request is given up."""

    def __init__(self, request: ApiRequest, url: object) -> None:
        self._url = url
        self._pauses = iter(_PAUSES if request.can_repeat else ())
        self._for_a_limit = iter([_RATE_WINDOW_SECONDS]) if request.waits_out_rate_limit else self._pauses

    def pause_after(self, error: Exception) -> float:
        """Return the seconds to wait before the next try. If no try is left, raise the error as a `Problem`."""
        pauses = self._for_a_limit if isinstance(error, problems.TooOften) else self._pauses
        pause = next(pauses, None)
        if pause is not None:
            return pause
        if isinstance(error, problems.Problem):
            raise error
        why = f"Narrows did not answer at {self._url}: {codec.describe(error)}"
        raise problems.Unavailable("unreachable", why) from error
