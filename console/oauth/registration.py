"""Dynamic client registration, as in RFC 7591. Narrows keeps a client's name and redirects, and ignores the rest."""

from typing import Annotated, Any

from authlib.oauth2.rfc7591 import InvalidClientMetadataError, InvalidRedirectURIError
from pydantic import BaseModel, Field, ValidationError

from narrows_server.console.oauth import addresses, clients
from narrows_server.database import clock

_MOST_BYTES = 16 * 1024


class _Metadata(BaseModel):
    redirect_uris: Annotated[list[str], Field(min_length=1, max_length=10)]
    client_name: str | None = None
    grant_types: list[str] = ["authorization_code"]


def register(body: bytes) -> dict[str, Any]:
    """Return the answer to a registration. It says what was registered, which is always a client with no secret."""
    if len(body) > _MOST_BYTES:
        raise InvalidClientMetadataError(f"A registration has at most {_MOST_BYTES} bytes.")
    try:
        asked = _Metadata.model_validate_json(body)
    except ValidationError:
        raise InvalidClientMetadataError("Send a JSON object with 1 to 10 redirect_uris.") from None
    if "authorization_code" not in asked.grant_types:
        raise InvalidClientMetadataError("grant_types must include authorization_code.")
    if not all(map(addresses.is_fit_redirect, asked.redirect_uris)):
        raise InvalidRedirectURIError("A redirect must use https, http on loopback, or the scheme of an app.")
    name = clients.label_from(asked.client_name or "") or "An unnamed MCP client"
    client = clients.register(name, asked.redirect_uris, refreshes="refresh_token" in asked.grant_types)
    return {
        "client_id": client.id,
        "client_id_issued_at": int(clock.local().timestamp()),
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "grant_types": client.grant_types,
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
        "scope": addresses.SCOPE,
    }
