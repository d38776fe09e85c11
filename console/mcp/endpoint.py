"""Authenticating requests to `/mcp`, and handing each message to the MCP library."""

import io
from typing import Any
from urllib.parse import urlsplit
from uuid import UUID

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.conf import settings
from django.core.exceptions import DisallowedHost
from django.core.handlers.asgi import ASGIRequest
from django.db import OperationalError, close_old_connections
from django.http.request import validate_host
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from narrows import limits
from narrows.problems import Forbidden, Invalid, Problem, Unauthorized, Unavailable
from narrows.values import codec
from narrows_server.console import startup
from narrows_server.console.api import errors
from narrows_server.console.mcp.tools import McpCaller
from narrows_server.console.oauth import addresses
from narrows_server.console.shared import links, long_polling, rate_limits
from narrows_server.engine.actions import external_agents


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["method"] != "POST":
        detail = "Send MCP messages with POST. This server keeps no session and no stream."
        return await _problem_response(405, "method_not_allowed", detail, {"Allow": "POST"})(scope, receive, send)
    # A thread of its own for the store, as Django gives each request.
    async with ThreadSensitiveContext():
        try:
            caller = await long_polling.in_store(_authenticate, scope)
        except Problem as problem:
            headers = _challenge(scope) if problem.status == 401 else errors.HEADERS.get(problem.status, {})
            await _problem_response(problem.status, problem.code, problem.detail, headers)(scope, receive, send)
        else:
            await _serve(caller, scope, receive, send)
        finally:
            await sync_to_async(close_old_connections)()


async def _serve(caller: McpCaller, scope: Scope, receive: Receive, send: Send) -> None:
    request = Request(scope, receive)
    try:
        body = await request.body()
    except ClientDisconnect:
        return
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    # Only a stream can carry progress. Any other answer is plain JSON, which every client and proxy handles.
    is_streamed = b'"progressToken"' in body and "text/event-stream" in request.headers.get("accept", "")
    manager = StreamableHTTPSessionManager(
        caller.server(), json_response=not is_streamed, stateless=True, max_request_body_size=limits.limits().body_bytes
    )
    async with manager.run():
        await manager.handle_request(scope, receive_again, send)


def _authenticate(scope: Scope) -> McpCaller:
    """Check a request's host, origin and token, and return its caller. Raise a `Problem` if it is refused."""
    request = _without_body(scope)
    try:
        request.get_host()
    except DisallowedHost:
        raise Forbidden("wrong_host", "This server does not answer to that name. Add it to NARROWS_HOSTS.") from None
    if "Origin" in request.headers and not _is_allowed_origin(request.headers["Origin"]):
        raise Forbidden("wrong_origin", "A page of another site may not call this server.")
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    try:
        if scheme.lower() != "bearer" or (account := rate_limits.bearer(request, secret.strip())) is None:
            raise Unauthorized("invalid_token", errors.SEND_A_TOKEN)
        catalog = startup.catalog()
        name = codec.clean(request.path.removeprefix("/mcp").strip("/"))
        offered = (
            [external_agents.toolset_for(account, catalog, name)]
            if name
            else external_agents.usable_toolsets(account, catalog)
        )
    except OperationalError as error:
        errors.failure_log.failed("A request could not use the database", error)
        raise Unavailable("store_unavailable", errors.NO_STORE) from None
    return McpCaller(account, catalog, offered, _run_id(request), links.site(request))


def _without_body(scope: Scope) -> ASGIRequest:
    """Return the request as Django sees it. The body and its type are the library's to read."""
    headers = [(name, value) for name, value in scope["headers"] if name != b"content-type"]
    return ASGIRequest({**scope, "headers": headers}, io.BytesIO())


def _challenge(scope: Scope) -> dict[str, str]:
    """Return the header that tells a client where to get a token by OAuth."""
    resource = addresses.resource_at(scope["path"]) or addresses.Resource()
    return {"WWW-Authenticate": f'Bearer resource_metadata="{resource.metadata_url(links.site(_without_body(scope)))}"'}


def _is_allowed_origin(origin: str) -> bool:
    try:
        host = urlsplit(origin).hostname or ""
    except ValueError:
        return False
    return validate_host(f"[{host}]" if ":" in host else host, settings.ALLOWED_HOSTS)


def _run_id(request: ASGIRequest) -> UUID | None:
    try:
        return UUID(request.GET["run"]) if "run" in request.GET else None
    except ValueError:
        raise Invalid("invalid_request", "run must be the id of a toolset's run.", field="run") from None


def _problem_response(status: int, code: str, detail: str, headers: dict[str, Any]) -> JSONResponse:
    return JSONResponse(errors.document(status, code, detail), status, headers, errors.CONTENT_TYPE)
