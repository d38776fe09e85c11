"""Adds and revokes API tokens. Each token expires, and can be revoked alone. An agent's can be tied to a person."""

import secrets
from datetime import timedelta

from django.db.models import Q, QuerySet

from narrows.problems import Forbidden, Invalid, NotFound
from narrows.values import codec
from narrows_server.audit.actions import Chain, changing_system
from narrows_server.principals import queries
from narrows_server.principals.models import Account, Token

DEFAULT_DAYS = 90
MAX_DAYS = 730


def add(actor: str, account: Account, *, label: str = "", days: int = DEFAULT_DAYS) -> str:
    """Add a token and return its secret, which is not stored."""
    if not 1 <= days <= MAX_DAYS:
        raise Invalid("invalid_days", f"A token lasts a whole number of days, from 1 to {MAX_DAYS}.", field="days")
    label = checked_label(label)
    secret = new_secret()
    with changing_system(actor) as chain:
        until = chain.now + timedelta(days=days)
        token = account.tokens.create(digest=codec.digest(secret), label=label, created_at=chain.now, expires_at=until)
        chain.record("token.added", account.username, token=token.pk, label=label, expires_at=until.isoformat())
    return secret


def add_tied(agent: Account, person: Account, *, job: str = "", path: str = "", label: str = "") -> str:
    """Add a token of an agent that acts for this person, who has consented to it. Return its secret."""
    label = checked_label(label)
    secret = new_secret()
    with changing_system(person.actor) as chain:
        require_may_tie(agent, person, job)
        token = agent.tokens.create(
            digest=codec.digest(secret),
            label=label,
            created_at=chain.now,
            expires_at=chain.now + timedelta(days=DEFAULT_DAYS),
            person=person,
            job=job,
            path=path,
        )
        tie = {"acts_for": person.username, "job": job or None, "path": path or None}
        until = token.expires_at.isoformat()
        chain.record("token.added", agent.username, token=token.pk, label=label, expires_at=until, **tie)
    return secret


def may_tie(agent: Account, person: Account, job: str) -> bool:
    """Return whether a token of this agent, tied to this person, could use the job, or any job if that is blank."""
    tied = Account(pk=agent.pk, username=agent.username, is_agent=True)
    tied.acts_for, tied.only_job = person, job
    return agent.is_agent and not person.is_agent and bool(queries.rights_of(tied).roles)


def require_may_tie(agent: Account, person: Account, job: str) -> None:
    if not may_tie(agent, person, job):
        detail = f"{person.username} may not connect an agent to {job or 'any toolset'}."
        raise Forbidden("no_right", f"{detail} An admin can give the requester role, which is enough for that.")


def held_by(account: Account) -> QuerySet[Token]:
    """Return an account's own tokens, and those of agents that act for it."""
    return Token.objects.filter(Q(account=account) | Q(person=account))


def end_all(account: Account) -> None:
    """Delete every token that an account holds, and each consent that could still become one. The caller records it."""
    held_by(account).delete()
    account.authorizations.all().delete()


def end_unentitled(chain: Chain, account: Account) -> None:
    """Revoke each tied token of this person or agent that could no longer be made, so that no later role revives it."""
    tied = held_by(account).filter(person__isnull=False).select_related("account", "person")
    ended = [each.pk for each in tied if each.person and not may_tie(each.account, each.person, each.job)]
    if ended:
        Token.objects.filter(pk__in=ended).delete()
        chain.record("token.revoked", account.username, tokens=ended)


def new_secret() -> str:
    return f"narrows_{secrets.token_urlsafe(32)}"


def revoke(actor: str, account: Account, number: int | None = None) -> int:
    """Revoke the token with this number, or all that the account holds. Return how many were revoked."""
    with changing_system(actor) as chain:
        revoked = [each for each in held_by(account).values_list("pk", flat=True) if number in (None, each)]
        if number is not None and not revoked:
            raise NotFound("no_such_token", f"{account.username} has no token with that number.")
        Token.objects.filter(pk__in=revoked).delete()
        chain.record("token.revoked", account.username, tokens=revoked)
    return len(revoked)


def checked_label(label: str) -> str:
    """Return a token's or passkey's label, cleaned. Raise Invalid if it is too long."""
    label = codec.clean(label).strip()
    if len(label) > 60:
        raise Invalid("invalid_label", "A label has at most 60 characters.", field="label")
    return label
