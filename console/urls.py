"""The root URL configuration: health checks, the API, OAuth, the pages and the error handlers."""

from django.http import HttpRequest, JsonResponse
from django.urls import include, path
from django.views.decorators.http import require_safe

from narrows_server.console import monitoring
from narrows_server.console.api.routes import api
from narrows_server.engine.monitoring import degradation, readiness


@require_safe
def healthz(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"status": "ok"})


@require_safe
def readyz(request: HttpRequest) -> JsonResponse:
    status, body = monitoring.verdict(readiness.troubles(), degradation.warnings)
    return JsonResponse(body, status=status)


urlpatterns = [
    path("healthz", healthz, name="healthz"),
    path("readyz", readyz, name="readyz"),
    path("api/v1/", api.urls),
    path("", include("narrows_server.console.oauth.urls")),
    path("", include("narrows_server.console.pages.urls")),
]

handler400 = "narrows_server.console.pages.layout.errors.bad_request"
handler403 = "narrows_server.console.pages.layout.errors.forbidden"
handler404 = "narrows_server.console.pages.layout.errors.not_found"
handler500 = "narrows_server.console.pages.layout.errors.crashed"
