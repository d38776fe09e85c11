"""The documents by which an MCP client finds the OAuth server: RFC 9728's and RFC 8414's. Neither reads the store."""

from django.conf import settings
from django.http import Http404, HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from narrows_server.console.oauth import addresses
from narrows_server.console.shared import links


@require_safe
def protected_resource(request: HttpRequest, below: str = "mcp") -> JsonResponse:
    """Describe an MCP endpoint. The answer is the same whether or not its toolset exists."""
    resource = addresses.resource_at(f"/{below}")
    if resource is None:
        raise Http404
    site = links.site(request)
    described = {
        "resource": site + resource.path,
        "resource_name": "Narrows",
        "authorization_servers": [site],
        "scopes_supported": [addresses.SCOPE],
        "bearer_methods_supported": ["header"],
    }
    return JsonResponse(described)


@require_safe
def authorization_server(request: HttpRequest, below: str = "") -> JsonResponse:
    """Describe the server. If NARROWS_URL has a path, RFC 8414 puts that after the document's name, as `below`."""
    if below and f"/{below}" != settings.FORCE_SCRIPT_NAME:
        raise Http404
    site = links.site(request)
    described = {
        "issuer": site,
        "authorization_endpoint": f"{site}/accounts/authorize/",
        "token_endpoint": f"{site}/oauth/token",
        "registration_endpoint": f"{site}/oauth/register",
        "revocation_endpoint": f"{site}/oauth/revoke",
        "device_authorization_endpoint": f"{site}/oauth/device",
        "scopes_supported": [addresses.SCOPE],
        "response_types_supported": ["code"],
        "grant_types_supported": [
            "authorization_code",
            "refresh_token",
            "urn:ietf:params:oauth:grant-type:device_code",
        ],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
        "revocation_endpoint_auth_methods_supported": ["none"],
        "authorization_response_iss_parameter_supported": True,
    }
    return JsonResponse(described)
