"""OAuth clients: `narrows login`, and the MCP clients that register themselves.

Anyone may register, so a registration stores nothing. The client's id is its metadata, signed. No client has a secret.
"""

import secrets
from dataclasses import dataclass

from authlib.oauth2.rfc6749 import ClientMixin
from authlib.oauth2.rfc8628 import DEVICE_CODE_GRANT_TYPE
from django.core import signing

from narrows.saved_login import CLIENT_ID
from narrows.values import codec
from narrows_server.console.oauth import addresses

_SALT = "narrows.oauth.client"


@dataclass(frozen=True)
class Client(ClientMixin):
    id: str
    name: str
    """What the client calls itself. Nothing has checked it."""
    redirect_uris: tuple[str, ...]
    grant_types: tuple[str, ...]

    @property
    def digest(self) -> str:
        return codec.digest(self.id)

    def get_client_id(self) -> str:
        return self.digest

    def get_default_redirect_uri(self) -> str | None:
        return self.redirect_uris[0] if len(self.redirect_uris) == 1 else None

    def get_allowed_scope(self, scope: str | None) -> str:
        return addresses.SCOPE

    def check_redirect_uri(self, redirect_uri: str) -> bool:
        return any(addresses.is_same_redirect(redirect_uri, each) for each in self.redirect_uris)

    def check_client_secret(self, client_secret: str) -> bool:
        return False

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        return method == "none" and (endpoint != "device_authorization" or self is LOGIN)

    def check_response_type(self, response_type: str) -> bool:
        return response_type == "code" and self.check_grant_type("authorization_code")

    def check_grant_type(self, grant_type: str) -> bool:
        return grant_type in self.grant_types


LOGIN = Client(CLIENT_ID, "narrows login", (), (DEVICE_CODE_GRANT_TYPE,))


def register(name: str, redirect_uris: list[str], *, refreshes: bool) -> Client:
    """Return a new client, whose id holds all that is known of it."""
    client_id = signing.dumps([name, redirect_uris, refreshes, secrets.token_hex(8)], salt=_SALT, compress=True)
    return _registered(client_id, name, redirect_uris, refreshes)


def find(client_id: str) -> Client | None:
    if client_id == LOGIN.id:
        return LOGIN
    try:
        name, redirect_uris, refreshes, _ = signing.loads(codec.clean(client_id), salt=_SALT)
    except signing.BadSignature:
        return None
    return _registered(client_id, name, redirect_uris, refreshes)


def label_from(text: str) -> str:
    """Return a name that a stranger's program gave, as one short line of visible characters."""
    visible = "".join(letter if letter.isprintable() else " " for letter in text[:200])
    return " ".join(visible.split())[:40]


def _registered(client_id: str, name: str, redirect_uris: list[str], refreshes: bool) -> Client:
    grant_types = ("authorization_code", "refresh_token") if refreshes else ("authorization_code",)
    return Client(client_id, name, tuple(redirect_uris), grant_types)
