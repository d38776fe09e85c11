"""The OAuth endpoints that programs call. None needs a sign-in, so each is limited by the caller's address.

Authlib is imported when it is first needed, so that start-up does not wait for it.
"""

from collections.abc import Callable
from functools import wraps

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from narrows.problems import TooOften
from narrows_server.console.shared import rate_limits

View = Callable[[HttpRequest], HttpResponse]


def _limited(count: Callable[[HttpRequest], None]) -> Callable[[View], View]:
    """Return a decorator for an endpoint that takes posts from programs, and reads no cookie."""

    def decorate(view: View) -> View:
        @csrf_exempt
        @never_cache
        @require_POST
        @wraps(view)
        def counted(request: HttpRequest) -> HttpResponse:
            try:
                count(request)
                return view(request)
            except TooOften as problem:
                body = {"error": "slow_down", "error_description": problem.detail}
                return JsonResponse(body, status=problem.status, headers={"Retry-After": "60"})

        return counted

    return decorate


@_limited(rate_limits.count_oauth_start)
def register(request: HttpRequest) -> HttpResponse:
    from authlib.oauth2 import OAuth2Error

    from narrows_server.console.oauth import registration

    try:
        return JsonResponse(registration.register(request.body), status=201)
    except OAuth2Error as error:
        return JsonResponse(dict(error.get_body()), status=400)


@_limited(rate_limits.count_oauth_start)
def device(request: HttpRequest) -> HttpResponse:
    from narrows_server.console.oauth.server import Server

    return Server(request).create_endpoint_response("device_authorization", request)


@_limited(rate_limits.count_oauth_request)
def token(request: HttpRequest) -> HttpResponse:
    from narrows_server.console.oauth.server import Server

    return Server(request).create_token_response(request)


@_limited(rate_limits.count_oauth_request)
def revoke(request: HttpRequest) -> HttpResponse:
    from narrows_server.console.oauth.server import Server

    return Server(request).create_endpoint_response("revocation", request)
