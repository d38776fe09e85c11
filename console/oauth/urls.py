"""The routes of the OAuth server, other than its consent pages."""

from django.urls import path

from narrows_server.console.oauth import endpoints, metadata

urlpatterns = [
    path(".well-known/oauth-protected-resource", metadata.protected_resource, name="oauth_resource"),
    path(".well-known/oauth-protected-resource/<path:below>", metadata.protected_resource, name="oauth_resource"),
    path(".well-known/oauth-authorization-server", metadata.authorization_server, name="oauth_server"),
    path(".well-known/oauth-authorization-server/<path:below>", metadata.authorization_server, name="oauth_server"),
    path("oauth/register", endpoints.register, name="oauth_register"),
    path("oauth/device", endpoints.device, name="oauth_device"),
    path("oauth/token", endpoints.token, name="oauth_token"),
    path("oauth/revoke", endpoints.revoke, name="oauth_revoke"),
]
