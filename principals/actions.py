"""Makes changes to accounts, their roles and their groups. `actor` is how history names whoever makes a change.

Pages and commands change roles and groups through `engine/actions/accounts.py`, which also rechecks waiting work.
"""

import re
import secrets
import unicodedata
from collections.abc import Collection, Sequence

from django.contrib.auth import password_validation
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.db.models import F, Model, Q

from narrows.problems import Conflict, Invalid, NotFound
from narrows.values import codec
from narrows_server.audit.actions import Chain, changing_system
from narrows_server.principals import account_names, job_roles, lockouts, queries, tokens
from narrows_server.principals.models import Account, GlobalRole, Install
from narrows_server.principals.presence import Method
from narrows_server.principals.roles import Role

PROVIDER = "system:sso"
"""The actor for changes that come from the single sign-on provider."""

# Narrower than the RFC: nothing that could end a header, or name a second recipient.
_EMAIL = re.compile(r"[\w%+'=-]+(\.[\w%+'=-]+)*@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*", re.ASCII)


def add_account(
    actor: str,
    name: str,
    roles: Collection[Role],
    *,
    jobs: Sequence[Model] = (),
    groups: Collection[str] = (),
    password: str | None = None,
) -> Account:
    """Add an account. With `jobs`, its roles hold on those jobs alone. With no password, it can only use tokens."""
    account = _new_account(name, Role.AGENT in roles, password)
    with changing_system(actor) as chain:
        _save_new(chain, account)
        _grant(chain, account, roles, jobs, groups)
    return account


def system_account(name: str) -> Account:
    """Return one of the system's own accounts, adding it if it is missing.

    The account has no role and no password, and no person can be given its name.
    """
    unusable = {"is_agent": True, "is_active": False, "password": make_password(None)}
    return Account.objects.get_or_create(username=name, defaults=unusable)[0]


def grant(
    actor: str,
    account: Account,
    roles: Collection[Role],
    *,
    jobs: Sequence[Model] = (),
    groups: Collection[str] = (),
) -> None:
    """Give an account roles and groups. Without `jobs`, the roles hold on every job."""
    with changing_system(actor) as chain:
        _require_editable(actor, account)
        _grant(chain, account, roles, jobs, groups)


def withdraw(
    actor: str,
    account: Account,
    roles: Collection[Role],
    *,
    jobs: Sequence[Model] = (),
    groups: Collection[str] = (),
) -> None:
    """Take roles and groups from an account. Without `jobs`, each role is removed wherever it is held.

    A grant that depends on a withdrawn role is not used.
    """
    with changing_system(actor) as chain:
        _require_editable(actor, account)
        rights = queries.own_rights_of(account)
        for role in roles:
            if jobs and role in rights.everywhere:
                raise Conflict(
                    "role_is_global",
                    f"{account.username} is {role} on every job. Withdraw that, then grant it job by job.",
                )
            if role not in rights.roles:
                raise Conflict("role_not_held", f"{account.username} does not have the {role} role.")
            for job in jobs:
                job_roles.remove(account, role, job)
            if not jobs:
                account.global_roles.filter(role=role).delete()
                job_roles.remove_from_all_jobs(account, role)
        account.groups.remove(*Group.objects.filter(name__in=[unicodedata.normalize("NFC", name) for name in groups]))
        if Role.OPERATOR in roles or Role.REQUESTER in roles or groups:
            _void_votes(account)
        chain.record("account.withdrawn", account.username, **_event_facts(roles, jobs, groups))
        if actor != PROVIDER:  # The provider may give another role in the same sign-in, and checks when it is done.
            tokens.end_unentitled(chain, account)


def set_password(actor: str, account: Account, password: str) -> None:
    account.password = hash_password(account, password)
    with changing_system(actor) as chain:
        account.invitation = ""
        account.save(update_fields=["password", "invitation"])
        chain.record("account.password_set", account.username)


def set_email(actor: str, account: Account, address: str) -> None:
    """Set a person's e-mail address. A blank address means that they get no e-mail."""
    address = address.strip()
    if account.is_agent:
        raise Invalid("invalid_email", f"{account.username} is an agent, and only people are notified.", field="email")
    if address and not (len(address) <= 254 and _EMAIL.fullmatch(address)):
        raise Invalid(
            "invalid_email",
            f"{codec.shorten(address, 100)!r} is not an e-mail address. Give one, in ASCII, such as name@example.com.",
            field="email",
        )
    with changing_system(actor) as chain:
        account.email = address
        account.save(update_fields=["email"])
        chain.record("account.email_set", account.username, email=address)


def set_active(actor: str, account: Account, active: bool) -> None:
    """Enable or disable an account.

    A disabled account cannot sign in.
    Its sessions, its tokens, its agents' tokens and its unused approvals end for good.
    """
    with changing_system(actor) as chain:
        account.refresh_from_db(fields=["times_disabled"])
        account.is_active = active
        if not active:
            account.times_disabled += 1
        account.save(update_fields=["is_active", "times_disabled"])
        if not active:
            tokens.end_all(account)
            _void_votes(account)
        chain.record("account.enabled" if active else "account.disabled", account.username)
        _end_self_approval_unless_alone(chain)


def note_sign_in(account: Account, method: Method) -> None:
    """Record a successful sign-in, and clear the account's count of wrong attempts."""
    with changing_system(account.actor) as chain:
        # A provider may ask for nothing, so signing in there must not buy more guesses at the code.
        if method is not Method.SSO:
            lockouts.forget(account)
        chain.record("account.signed_in", account.username, method=method)


def set_self_approval(actor: str, allowed: bool) -> None:
    """Allow or forbid approving one's own runs. Only an install with a single operator may allow it."""
    with changing_system(actor) as chain:
        if allowed and queries.holders(Role.OPERATOR).count() > 1:
            raise Conflict("not_alone", "Self-approval is for an install with one operator, and this one has several.")
        _set_self_approval(chain, allowed)


def offer_setup(actor: str) -> str | None:
    """Return the secret of a new set-up link, which replaces any earlier one, or None if a person has an account."""
    with changing_system(actor) as chain:
        if queries.has_people():
            return None
        secret = secrets.token_urlsafe(32)
        Install.objects.update_or_create(pk=1, defaults={"setup_digest": codec.digest(secret)})
        chain.record("setup.offered")
    return secret


def complete_setup(secret: str, name: str, password: str, *, self_approval: bool) -> Account:
    """Use the set-up link to add the first person, who is admin, operator and owner."""
    account = _new_account(name, False, password)
    with changing_system(account.actor) as chain:
        if not queries.is_setup_secret(secret):
            raise NotFound("setup_link_used", "This set-up link has been used or replaced.")
        Install.objects.update(setup_digest="")
        _save_new(chain, account)
        _grant(chain, account, [Role.ADMIN, Role.OPERATOR, Role.OWNER], (), ())
        if self_approval:
            _set_self_approval(chain, True)
    return account


def _new_account(name: str, is_agent: bool, password: str | None) -> Account:
    account = Account(username=account_names.checked_account(name), is_agent=is_agent)
    account.password = make_password(None) if password is None else hash_password(account, password)
    return account


def hash_password(account: Account, password: str) -> str:
    """Return the password's hash. Raise Invalid if the password is too weak."""
    try:
        password_validation.validate_password(password, account)
    except ValidationError as error:
        raise Invalid("weak_password", " ".join(error.messages), field="password") from None
    return make_password(password)


def _save_new(chain: Chain, account: Account) -> None:
    # Two ASCII names are alike only if they are the same, so an ASCII name need not be compared with the rest.
    is_candidate = Q(username__iexact=account.username) | Q(username__regex="[^ -~]")
    others = Account.objects.filter(is_candidate if account.username.isascii() else Q())
    taken = account_names.lookalike(account.username, others.values_list("username", flat=True))
    if taken:
        raise Conflict("name_taken", f"There is already an account named {taken}.", field="name")
    account.save()
    chain.record("account.added", account.username, agent=account.is_agent)


def _require_editable(actor: str, account: Account) -> None:
    """Raise Conflict if the account's roles come from single sign-on, unless the provider is the actor."""
    if (
        actor != PROVIDER
        and Account.objects.filter(pk=account.pk, has_local_roles=False).exclude(sso_subject="").exists()
    ):
        raise Conflict(
            "set_by_provider",
            f"The roles and groups of {account.username} come from the company's provider, at each sign-in. "
            "Change them there, or disable the account here.",
        )


def _grant(
    chain: Chain, account: Account, roles: Collection[Role], jobs: Sequence[Model], groups: Collection[str]
) -> None:
    if any((role is Role.AGENT) != account.is_agent for role in roles):
        raise Invalid("agent_role_is_exclusive", "The agent role excludes every other role. Use two accounts.")
    if jobs and Role.ADMIN in roles:
        raise Invalid("admin_role_is_global", "The admin role is for the whole install, and not for a job.")
    for role in roles:
        for job in jobs:
            job_roles.assign(account, role, job)
        if not jobs:
            GlobalRole.objects.get_or_create(account=account, role=role)
    joined = set(map(account_names.checked_group, groups)) - set(account.groups.values_list("name", flat=True))
    if joined:
        # Its votes were cast as a member of other groups. Once they are void, it can vote again as a member of these.
        _void_votes(account)
        account.groups.add(*(Group.objects.get_or_create(name=name)[0] for name in joined))
    chain.record("account.granted", account.username, **_event_facts(roles, jobs, groups))
    _end_self_approval_unless_alone(chain)


def _void_votes(account: Account) -> None:
    """Make every vote that the account has cast so far stop counting."""
    Account.objects.filter(pk=account.pk).update(standing=F("standing") + 1)


def _event_facts(roles: Collection[Role], jobs: Sequence[Model], groups: Collection[str]) -> dict[str, object]:
    return {"roles": sorted(roles), "jobs": [job.pk for job in jobs] or None, "groups": sorted(groups)}


def _end_self_approval_unless_alone(chain: Chain) -> None:
    if queries.self_approval() and queries.holders(Role.OPERATOR).count() > 1:
        _set_self_approval(chain, False)


def _set_self_approval(chain: Chain, allowed: bool) -> None:
    Install.objects.update_or_create(pk=1, defaults={"self_approval": allowed})
    chain.record("self_approval.on" if allowed else "self_approval.off")
