"""An MCP client's request for a person's consent, checked by Authlib, and the address that takes the answer back."""

from authlib.common.urls import add_params_to_uri
from authlib.oauth2 import OAuth2Error
from django.http import HttpRequest

from narrows.problems import Invalid
from narrows_server.console.oauth import grants
from narrows_server.console.oauth.addresses import Resource
from narrows_server.console.oauth.clients import Client
from narrows_server.console.oauth.server import Server
from narrows_server.console.shared import links
from narrows_server.principals.models import Account
from narrows_server.principals.presence import Presence


class ConsentRequest:
    """A valid authorization request.

    An invalid one raises Invalid, and is not sent back to its client. Anyone can register a client, so that redirect
    would let a link to this server lead to any site.
    """

    def __init__(self, http: HttpRequest, person: Account) -> None:
        self._http, self._person, self._server = http, person, Server(http)
        try:
            grant = self._server.get_consent_grant(http, end_user=person)
            self.resource = grants.resource_of(grant.request) or Resource()
        except OAuth2Error as error:
            why = error.description or error.error
            raise Invalid(
                "invalid_request", f"The client's request is not valid, so it was not connected. {why}"
            ) from None
        assert isinstance(grant, grants.CodeGrant)
        self._grant = grant
        self.client: Client = grant.client
        self.redirect_uri = str(grant.redirect_uri)

    def answer(self, presence: Presence, *, allows: bool) -> str:
        """Store the person's consent if they give it, and return the address that tells the client."""
        self._grant.presence = presence
        person = self._person if allows else None
        redirect = self._server.create_authorization_response(self._http, grant_user=person, grant=self._grant)
        return add_params_to_uri(redirect["Location"], [("iss", links.site(self._http))])
