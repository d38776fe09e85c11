"""The three ways to a token, for Authlib: an authorization code with PKCE, a refresh token and a device code."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from authlib.oauth2 import OAuth2Error, OAuth2Request, rfc7636, rfc8628
from authlib.oauth2.rfc6749 import AuthorizationCodeMixin, TokenMixin, grants

from narrows_server.console.oauth import addresses
from narrows_server.console.oauth.addresses import SCOPE, Resource
from narrows_server.console.oauth.clients import Client
from narrows_server.console.shared import links
from narrows_server.database import clock
from narrows_server.principals import authorizations
from narrows_server.principals.models import Account, Authorization, Token
from narrows_server.principals.presence import Presence

Request: TypeAlias = OAuth2Request[Client, Account]


class InvalidTarget(OAuth2Error):
    error = "invalid_target"


@dataclass(frozen=True)
class Code(AuthorizationCodeMixin, rfc8628.DeviceCredentialMixin):
    """An authorization code or a device code, as Authlib reads it."""

    row: Authorization
    code_challenge_method = "S256"

    @property
    def code_challenge(self) -> str:
        return self.row.code_challenge

    def get_redirect_uri(self) -> str:
        return self.row.redirect_uri

    def get_scope(self) -> str:
        return SCOPE

    def get_client_id(self) -> str:
        return self.row.client

    def get_user_code(self) -> str:
        return self.row.user_code

    def is_expired(self) -> bool:
        return self.row.expires_at <= clock.now()


@dataclass(frozen=True)
class HeldToken(TokenMixin):
    """A token that a client holds, as Authlib reads it."""

    row: Token

    def check_client(self, client: Client) -> bool:
        return self.row.client == client.digest

    def get_scope(self) -> str:
        return SCOPE


class HashedChallenge(rfc7636.CodeChallenge):
    """PKCE with S256 alone. No client has a secret, so Authlib requires it of them all."""

    SUPPORTED_CODE_CHALLENGE_METHOD = ["S256"]


class CodeGrant(grants.AuthorizationCodeGrant[Client, Account, Code]):
    TOKEN_ENDPOINT_AUTH_METHODS = ["none"]

    presence: Presence | None = None
    """The sign-in of the person who consents."""

    def save_authorization_code(self, code: str, request: Request) -> None:
        resource = resource_of(request) or Resource()
        asked = Authorization(
            client=request.client.digest,
            label=request.client.name,
            job=resource.toolset,
            path=resource.path,
            redirect_uri=request.payload.redirect_uri or "",
            code_challenge=request.payload.data["code_challenge"].strip(),
        )
        authorizations.allow_client(asked, code, request.user, self.presence)

    def query_authorization_code(self, code: str, client: Client) -> Code | None:
        row = authorizations.by_code(code, client.digest)
        if row is None or row.is_spent:
            return None
        _require_same_resource(self.request, row.path)
        return Code(row)

    def revoke_authorization_code_tokens(self, code: str, client: Client) -> None:
        """Revoke the token of a code that is used twice, since a thief may have been the first."""
        row = authorizations.by_code(code, client.digest)
        if row and row.token:
            authorizations.revoke(row.token)

    def delete_authorization_code(self, authorization_code: Code) -> None:
        """Keep the code, which was spent when its token was made, so that a second use is recognised."""

    def authenticate_user(self, authorization_code: Code) -> Account | None:
        return authorization_code.row.person


class RefreshGrant(grants.RefreshTokenGrant[Client, Account, HeldToken]):
    TOKEN_ENDPOINT_AUTH_METHODS = ["none"]

    def authenticate_refresh_token(self, refresh_token: str) -> HeldToken | None:
        row = authorizations.by_refresh_secret(refresh_token)
        if row is None or not authorizations.is_current(row, refresh_token):
            return None
        _require_same_resource(self.request, row.path)
        return HeldToken(row)

    def revoke_refresh_token_tokens(self, refresh_token: str, client: Client) -> None:
        """Revoke the token whose spent refresh token is used again, since two parties must hold it."""
        row = authorizations.by_refresh_secret(refresh_token)
        if row:
            authorizations.revoke(row)

    def revoke_old_credential(self, refresh_token: HeldToken) -> None:
        """Do nothing, because the new secrets have replaced the old."""

    def authenticate_user(self, refresh_token: HeldToken) -> Account | None:
        return refresh_token.row.person


class DeviceGrant(rfc8628.DeviceCodeGrant[Client, Account, Code]):
    TOKEN_ENDPOINT_AUTH_METHODS = ["none"]

    _found: Authorization | None = None

    def query_device_credential(self, device_code: str) -> Code | None:
        client = self.authenticate_token_endpoint_client()
        self._found = authorizations.by_code(device_code, client.digest)
        return Code(self._found) if self._found and not self._found.is_spent else None

    def query_user_grant(self, user_code: str) -> tuple[Account, bool] | None:
        found = self._found
        return (found.person, found.agent is not None) if found and found.person else None

    def should_slow_down(self, credential: Code) -> bool:
        """Return False, because the limit on the client's address does this without a write for each poll."""
        return False


def resource_of(request: OAuth2Request[Any, Any]) -> Resource | None:
    """Return the endpoint that a request's `resource` names, as in RFC 8707, or None if it has none."""
    named = request.payload.datalist.get("resource")
    if not named:
        return None
    site = links.site(request.framework_request)
    resource = addresses.resource_named(named[0], site)
    if resource is None or len(named) > 1:
        raise InvalidTarget("resource must be the address of one MCP endpoint of this server, as NARROWS_URL has it.")
    return resource


def _require_same_resource(request: Request, path: str) -> None:
    resource = resource_of(request)
    if resource and resource.path != path:
        raise InvalidTarget("The person allowed another resource.")
