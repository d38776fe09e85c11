"""Checks passwords, and manages the invitation links at which a person chooses how to sign in."""

import secrets
from datetime import timedelta

from django.conf import settings
from django.contrib.auth import authenticate
from django.contrib.auth.hashers import make_password

from narrows.problems import Forbidden, Invalid, NotFound, Unauthorized
from narrows.values import codec
from narrows_server.audit.actions import changing_system
from narrows_server.database import clock
from narrows_server.principals import actions, lockouts, tokens
from narrows_server.principals.models import Account

INVITED_FOR = timedelta(days=3)


def check(name: str, password: str) -> Account:
    """Return the account that a name and password sign in to. A wrong attempt counts toward a lockout."""
    if settings.NARROWS_PASSWORDS == "off":
        raise Forbidden("no_passwords", "Passwords are turned off here. Use another way to sign in.")
    name = codec.clean(name).strip()
    with lockouts.guess(name):
        account = authenticate(username=name, password=password)
        if not isinstance(account, Account) or account.is_agent or account.sso_subject:
            raise Unauthorized("wrong_password", "That name and password do not match an active account.")
    return account


def invite(actor: str, account: Account) -> str:
    """Return the secret of a new invitation link. The person's password, app, passkeys, sessions and tokens end now.

    A person who uses single sign-on stays with it, and must sign in there to use the link.
    """
    if account.is_agent:
        raise Invalid("no_password", f"{account.username} is an agent, and does not sign in.")
    secret = secrets.token_urlsafe(32)
    with changing_system(actor) as chain:
        account.invitation, account.invited_until = codec.digest(secret), chain.now + INVITED_FOR
        end_local_sign_in(account, "invitation", "invited_until")
        chain.record("account.invited", account.username)
    return secret


def end_local_sign_in(account: Account, *also_save: str) -> None:
    """Remove an account's password, authenticator, passkeys and tokens. `also_save` names more fields to store."""
    account.password, account.authenticator = make_password(None), ""
    account.save(update_fields=["password", "authenticator", *also_save])
    account.passkeys.all().delete()
    tokens.end_all(account)
    lockouts.forget(account)


def invited(secret: str) -> Account:
    """Return the account that an invitation is for. Raise NotFound if the link no longer works."""
    return invited_by_digest(codec.digest(codec.clean(secret)))


def invited_by_digest(digest: str) -> Account:
    live = Account.objects.filter(is_active=True, invited_until__gt=clock.now())
    account = live.filter(invitation=digest).first()
    if account is None:
        raise NotFound("invitation_used", "This link has been used, replaced or has expired. Ask an admin for another.")
    return account


def accept(secret: str, password: str) -> Account:
    """Use an invitation to set the account's password."""
    account = invited(secret)
    hashed = actions.hash_password(account, password)
    with changing_system(account.actor) as chain:
        account = invited(secret)
        if account.sso_subject:
            raise Forbidden("no_passwords", f"{account.username} uses single sign-on, and has no password here.")
        account.password, account.invitation = hashed, ""
        account.save(update_fields=["password", "invitation"])
        chain.record("account.password_set", account.username)
    return account
