"""Authlib's authorization server, with the grants and endpoints that Narrows offers."""

from typing import Any

from authlib.integrations.django_oauth2 import AuthorizationServer
from authlib.oauth2 import rfc7009, rfc8628
from authlib.oauth2.rfc6749 import InvalidGrantError, InvalidRequestError
from django.http import HttpRequest

from narrows.definitions import declaration
from narrows.problems import Forbidden, Unauthorized
from narrows_server.console.oauth import addresses, clients, grants
from narrows_server.console.oauth.clients import Client
from narrows_server.console.shared import links
from narrows_server.database import clock
from narrows_server.principals import authorizations
from narrows_server.principals.authorizations import Issued
from narrows_server.principals.models import Account, Authorization, Token


class Server(AuthorizationServer[Client, Account]):
    """The server for one HTTP request."""

    def __init__(self, http: HttpRequest) -> None:
        super().__init__(Client, Token)
        self.register_token_generator("default", _issue)
        self.register_grant(grants.CodeGrant, [grants.HashedChallenge()])
        self.register_grant(grants.RefreshGrant)
        self.register_grant(grants.DeviceGrant)
        self.register_endpoint(_DeviceEndpoint(self, http))
        self.register_endpoint(_RevocationEndpoint)

    def query_client(self, client_id: str) -> Client | None:
        return clients.find(client_id)

    def save_token(self, token: dict[str, Any], request: grants.Request) -> None:
        """Do nothing, because `_issue` stores a token in the transaction that spends its code."""


class _DeviceEndpoint(rfc8628.DeviceAuthorizationEndpoint[Client, Account]):
    CLIENT_AUTH_METHODS = ["none"]
    EXPIRES_IN = int(authorizations.ANSWER_WITHIN.total_seconds())
    INTERVAL = 1

    def __init__(self, server: Server, http: HttpRequest) -> None:
        super().__init__(server)
        self._http = http

    def get_verification_uri(self) -> str:
        return f"{links.site(self._http)}/accounts/device/"

    def save_device_credential(self, client_id: str, scope: str | None, data: dict[str, Any]) -> None:
        app, machine = self._http.POST.get("app", ""), clients.label_from(self._http.POST.get("machine", ""))
        try:
            job = app and declaration.checked_name(app)
        except ValueError:
            raise InvalidRequestError("That is not the name of an app.") from None
        asked = Authorization(
            client=client_id,
            label=f"narrows login on {machine}" if machine else "narrows login",
            job=job,
            user_code=authorizations.plain_user_code(data["user_code"]),
            address=self._http.META.get("REMOTE_ADDR", "")[:64],
        )
        authorizations.begin_login(asked, data["device_code"])


class _RevocationEndpoint(rfc7009.RevocationEndpoint[Client, Account, grants.HeldToken]):
    CLIENT_AUTH_METHODS = ["none"]

    def query_token(self, token_string: str, token_type_hint: str) -> grants.HeldToken | None:
        row = authorizations.by_either_secret(token_string)
        return grants.HeldToken(row) if row else None

    def revoke_token(self, token: grants.HeldToken, request: grants.Request) -> None:
        authorizations.revoke(token.row)


def _issue(*, request: grants.Request, **unused: object) -> dict[str, Any]:
    """Make or refresh the token that a checked request has earned, and return the answer to the request."""
    try:
        issued = _earned_by(request)
    except (Forbidden, Unauthorized):
        raise InvalidGrantError("The grant is spent or has expired, or its person may no longer give it.") from None
    token = issued.token
    answer = {
        "token_type": "Bearer",
        "access_token": issued.secret,
        "expires_in": int(((token.refresh_by or token.expires_at) - clock.now()).total_seconds()),
        "scope": addresses.SCOPE,
    }
    if issued.refresh_secret:
        answer["refresh_token"] = issued.refresh_secret
    if request.client is clients.LOGIN and token.person:
        answer |= {"person": token.person.username, "app": token.job}
    return answer


def _earned_by(request: grants.Request) -> Issued:
    if request.refresh_token:
        return authorizations.refresh(request.refresh_token.row, request.form["refresh_token"])
    code: grants.Code = request.authorization_code or request.credential
    return authorizations.exchange(code.row, refreshes=request.client.check_grant_type("refresh_token"))
