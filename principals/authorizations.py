"""Turns a person's consent into a token that acts for them, and refreshes and revokes such tokens.

`console/oauth` speaks the protocol. Codes and refresh tokens are stored as digests, and each works once.
"""

import secrets
from dataclasses import dataclass
from datetime import timedelta

from django.contrib.auth.hashers import make_password
from django.db import transaction
from django.db.models import Q, QuerySet

from narrows.problems import NotFound, TooOften, Unauthorized
from narrows.values import codec
from narrows_server.database import clock, locks
from narrows_server.principals import tokens
from narrows_server.principals.models import MCP, Account, Authorization, GlobalRole, Token
from narrows_server.principals.presence import Presence, require_fresh
from narrows_server.principals.roles import Role

ANSWER_WITHIN = timedelta(minutes=10)
EXCHANGE_WITHIN = timedelta(minutes=2)
REFRESH_EVERY = timedelta(hours=1)
MOST_UNANSWERED = 10_000
CONNECT = "connect an agent"


@dataclass(frozen=True)
class Issued:
    """A token with its secrets, which are not stored."""

    token: Token
    secret: str
    refresh_secret: str = ""


def mcp_account() -> Account:
    """Return the agent account of the tokens that MCP clients get, adding it if it is missing.

    It has only tied tokens, so its role on every job gives each of them no more than its person has.
    """
    with transaction.atomic():
        defaults = {"is_agent": True, "password": make_password(None)}
        account, is_new = Account.objects.get_or_create(username=MCP, defaults=defaults)
        if is_new:
            GlobalRole.objects.create(account=account, role=Role.AGENT)
    return account


def begin_login(asked: Authorization, device_code: str) -> None:
    """Store a device's request. Anyone can make one, so only so many may wait."""
    now = clock.now()
    Authorization.objects.filter(expires_at__lte=now).delete()
    if Authorization.objects.filter(person=None).count() >= MOST_UNANSWERED:
        raise TooOften("too_many_requests", "Too many sign-ins are waiting for an answer. Try again in a few minutes.")
    asked.digest, asked.expires_at = _digest(device_code), now + ANSWER_WITHIN
    asked.save(force_insert=True)


def plain_user_code(typed: str) -> str:
    """Return a user code as it is stored, in capitals and with no dash or space."""
    return "".join(letter for letter in typed.upper() if letter.isascii() and letter.isalpha())


def unanswered_login(user_code: str) -> Authorization:
    """Return the device's request that has this code. Raise NotFound if none waits."""
    found = _unanswered().filter(user_code=plain_user_code(user_code)).first()
    if found is None:
        raise _no_such_code()
    return found


def allow_login(asked: Authorization, person: Account, presence: Presence, agent: Account, job: str) -> None:
    """Let the device have a token of this agent, for this job, that acts for the person."""
    require_fresh(presence, CONNECT)
    tokens.require_may_tie(agent, person, job)
    if not _unanswered().filter(pk=asked.pk).update(person=person, agent=agent, job=job):
        raise _no_such_code()


def refuse_login(asked: Authorization, person: Account) -> None:
    if not _unanswered().filter(pk=asked.pk).update(person=person):
        raise _no_such_code()


def allow_client(asked: Authorization, code: str, person: Account, presence: Presence | None) -> None:
    """Store the code that an MCP client can exchange for a token that acts for the person."""
    require_fresh(presence, CONNECT)
    agent, now = mcp_account(), clock.now()
    tokens.require_may_tie(agent, person, asked.job)
    Authorization.objects.filter(expires_at__lte=now).delete()
    asked.digest, asked.person, asked.agent, asked.expires_at = _digest(code), person, agent, now + EXCHANGE_WITHIN
    asked.save(force_insert=True)


def by_code(code: str, client: str) -> Authorization | None:
    """Return the request that this client's code belongs to, even if it is spent or has expired."""
    return Authorization.objects.filter(pk=_digest(code), client=client).select_related("person", "agent").first()


def exchange(allowed: Authorization, *, refreshes: bool) -> Issued:
    """Spend a code, and return its token. The person's rights are checked again."""
    with transaction.atomic():
        locks.take()
        unspent = Authorization.objects.filter(pk=allowed.pk, is_spent=False, expires_at__gt=clock.now())
        if not (allowed.agent and allowed.person and unspent.update(is_spent=True)):
            raise Unauthorized("invalid_token", "The code has been used, or has expired.")
        secret = tokens.add_tied(allowed.agent, allowed.person, job=allowed.job, path=allowed.path, label=allowed.label)
        token = Token.objects.select_related("person").get(digest=_digest(secret))
        token.client = allowed.client
        token.save(update_fields=["client"])
        Authorization.objects.filter(pk=allowed.pk).update(token=token)
        return _rotate(token, secret, tokens.new_secret()) if refreshes else Issued(token, secret)


def by_refresh_secret(secret: str) -> Token | None:
    """Return the token that this refresh token, or a spent one before it, belongs to."""
    live = Token.objects.filter(refresh_family=_digest(_family(secret)), expires_at__gt=clock.now())
    return live.select_related("person").first()


def is_current(token: Token, refresh_secret: str) -> bool:
    return secrets.compare_digest(token.refresh_digest, _digest(refresh_secret))


def refresh(token: Token, refresh_secret: str) -> Issued:
    """Replace a token's secret and its refresh token. Of two tries with the same refresh token, one fails."""
    return _rotate(token, tokens.new_secret(), _family(refresh_secret))


def by_either_secret(secret: str) -> Token | None:
    """Return the token that has this secret or refresh token."""
    return Token.objects.filter(Q(digest=_digest(secret)) | Q(refresh_family=_digest(_family(secret)))).first()


def revoke(token: Token) -> None:
    """Revoke a token at its client's wish, or because its code or refresh token was used twice."""
    with transaction.atomic():
        locks.take()
        if Token.objects.filter(pk=token.pk).exists():
            tokens.revoke(token.account.actor, token.account, token.pk)


def _rotate(token: Token, secret: str, family: str) -> Issued:
    refresh_secret = f"{family}.{secrets.token_urlsafe(32)}"
    token.refresh_by = min(clock.now() + REFRESH_EVERY, token.expires_at)
    is_rotated = Token.objects.filter(pk=token.pk, refresh_digest=token.refresh_digest).update(
        digest=_digest(secret),
        refresh_by=token.refresh_by,
        refresh_family=_digest(family),
        refresh_digest=_digest(refresh_secret),
    )
    if not is_rotated:
        raise Unauthorized("invalid_token", "The refresh token has been used, or was revoked.")
    return Issued(token, secret, refresh_secret)


def _unanswered() -> QuerySet[Authorization]:
    return Authorization.objects.filter(person=None, expires_at__gt=clock.now()).exclude(user_code="")


def _no_such_code() -> NotFound:
    return NotFound("no_such_code", "That code is wrong, has expired or has been used. Run narrows login again.")


def _family(refresh_secret: str) -> str:
    return refresh_secret.partition(".")[0]


def _digest(secret: str) -> str:
    return codec.digest(codec.clean(secret))
