"""Keeps the accounts of people who use single sign-on.

Where narrows.toml maps the provider's groups, a person's roles follow their groups at each sign-in. Where it maps none,
an admin invites each person and gives them roles in Narrows.

Narrows is not told when someone leaves, so what the provider says is good only for `Provider.trust_hours`.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from django.contrib.auth.models import Group
from django.db import transaction
from django.db.models import Model, QuerySet
from pydantic import AfterValidator, BaseModel, Field, StringConstraints, model_validator

from narrows.definitions.declaration import checked_name
from narrows.problems import Conflict, Forbidden, Invalid
from narrows_server.audit.actions import changing_system
from narrows_server.database import clock, locks
from narrows_server.principals import account_names, actions, passwords, queries, tokens
from narrows_server.principals.actions import PROVIDER
from narrows_server.principals.models import Account
from narrows_server.principals.roles import Rights, Role

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
_Domain = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^[\w-]+(\.[\w-]+)+$")]

GOOGLE = "https://accounts.google.com"
TOO_MANY_GROUPS = (
    "The provider left the groups out of this sign-in, as Entra does for a person in over 200 groups. No role was "
    "withdrawn, but none could be confirmed, so access ends when trust_hours have passed since the last full sign-in. "
    'An admin should make Entra send only the "Groups assigned to the application", or use app roles.'
)


def _group_name(name: str) -> str:
    try:
        return account_names.checked_group(name)
    except Invalid as problem:
        raise ValueError(problem.detail) from None


class Mapping(BaseModel, frozen=True, extra="forbid"):
    """The roles and groups that the members of one of the provider's groups get."""

    name: _Text
    roles: list[Role] = []
    jobs: list[Annotated[str, AfterValidator(checked_name)]] | None = None
    groups: list[Annotated[str, AfterValidator(_group_name)]] = []

    @model_validator(mode="after")
    def _is_valid_for_people(self) -> Self:
        if not (self.roles or self.groups):
            raise ValueError("it gives nothing. Give it roles or groups")
        if Role.AGENT in self.roles:
            raise ValueError("the agent role is not for people")
        if self.jobs is not None and (not self.jobs or Role.ADMIN in self.roles):
            raise ValueError("leave jobs out for all jobs, which the admin role always needs")
        return self


class Provider(BaseModel, frozen=True, extra="forbid"):
    """The settings of an OpenID Connect provider."""

    issuer: _Text
    client_id: _Text
    label: _Text = "single sign-on"
    scopes: list[_Text] = ["openid", "profile", "email"]
    name_claim: _Text = "preferred_username"
    groups_claim: _Text = "groups"
    trust_hours: Annotated[int, Field(strict=True, ge=1, le=720)] = 12
    client_auth_method: Literal["client_secret_basic", "client_secret_post"] = "client_secret_basic"
    domains: list[_Domain] = []
    groups: list[Mapping] = []

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        parts = urlsplit(self.issuer)
        is_local = parts.scheme == "http" and parts.hostname in ("127.0.0.1", "localhost")
        if parts.scheme != "https" and not is_local:
            raise ValueError("issuer must begin with https://")
        if "openid" not in self.scopes:
            raise ValueError("scopes must include openid")
        if "/.well-known/" in parts.path:
            raise ValueError("issuer is the address before /.well-known/")
        if self.is_google and not (self.domains or self.groups):
            raise ValueError('anyone can have a Google account, so list your own domains: domains = ["example.com"]')
        return self

    @property
    def is_google(self) -> bool:
        return self.issuer.rstrip("/") == GOOGLE

    def mappings_of(self, groups: Collection[str]) -> list[Mapping]:
        """Return the mappings of these groups.

        Keycloak sends paths, so "sre" also maps /sre. It does not map /contractors/sre, which is another group.
        """
        return [mapping for mapping in self.groups if mapping.name in groups or f"/{mapping.name}" in groups]


@dataclass(frozen=True)
class Person:
    """What the provider says about a person at a sign-in."""

    subject: str
    name: str
    email: str
    groups: Collection[str]
    has_too_many_groups: bool = False
    """Whether the provider said that it left the groups out."""
    domain: str = ""
    """The domain that the provider has shown them to belong to."""
    signed_in_at: datetime | None = None
    claims: Collection[str] = ()
    """The names of the claims that arrived."""


def account_of(provider: Provider, person: Person) -> Account | None:
    """Find an account by its subject alone: a name or an address at the provider can be changed or reused."""
    return _with_subject(provider, person.subject).first()


def lacks_groups(provider: Provider, person: Person) -> bool:
    """Return whether the person's roles depend on groups that the provider left out."""
    return bool(provider.groups) and person.has_too_many_groups


def update_account(provider: Provider, person: Person, job_named: Callable[[str], Model]) -> Account | None:
    """Update the person's account to match what the provider has just said. Add one only if a group gives a role."""
    _require_domain(provider, person)
    if lacks_groups(provider, person):
        # Nothing is known, so nothing is withdrawn, and the provider's last word is not renewed.
        return account_of(provider, person)
    has_role = _has_role(provider, person)
    with transaction.atomic():
        locks.take()
        account = account_of(provider, person)
        if account is None and has_role:
            account = _add(provider, person)
        if account and account.is_active:
            # Roles that came from a mapping end with it, even if it was the last one.
            if provider.groups or account.has_provider_roles:
                _sync_roles_and_groups(account, provider.mappings_of(person.groups), job_named)
            account.has_local_roles = not provider.groups
            is_vouched = has_role or account.has_local_roles
            account.vouched_until = clock.now() + timedelta(hours=provider.trust_hours) if is_vouched else None
            account.save(update_fields=["has_local_roles", "vouched_until"])
            with changing_system(PROVIDER) as chain:
                tokens.end_unentitled(chain, account)
            if person.email and not account.email:
                with suppress(Invalid):
                    actions.set_email(PROVIDER, account, person.email)
    return account


def require_admitted(provider: Provider, person: Person, account: Account | None) -> Account:
    """Return the account from `update_account`, or raise Forbidden if the person may not sign in."""
    if account and not account.is_active:
        raise Forbidden("no_right", "Your account has been disabled here. An admin can enable it.")
    if not (account and account.vouched_until and clock.now() < account.vouched_until):
        raise Forbidden("no_right", _why_refused(provider, person))
    return account


def accept_invitation(provider: Provider, person: Person, digest: str) -> None:
    """Use up an invitation, and tie its account to the person. A refusal leaves the invitation as it was."""
    _require_domain(provider, person)
    if provider.groups and not _has_role(provider, person):
        raise Forbidden("no_right", _why_refused(provider, person))
    with transaction.atomic():
        locks.take()
        account = passwords.invited_by_digest(digest)
        # An account at a former provider may move. At this one, the link alone must not be enough to take it over.
        is_linked_here = account.sso_subject.partition(" ")[0].rstrip("/") == provider.issuer.rstrip("/")
        if is_linked_here and account_of(provider, person) != account:
            raise Forbidden("no_right", f"This link is for {account.username}, and you signed in as someone else.")
        link(account.actor, account, provider, person.subject)


def holdings_of(provider: Provider, person: Person) -> tuple[Rights, set[str]] | None:
    """Return the roles and groups that the person has here, or None if they have no account."""
    account = account_of(provider, person)
    if account is None:
        return None
    return queries.own_rights_of(account), set(account.groups.values_list("name", flat=True))


def link(actor: str, account: Account, provider: Provider, subject: str) -> None:
    """Tie an account to a subject at the provider.

    From now on the person signs in only there. If groups are mapped, their roles are replaced at their next sign-in.
    """
    if account.is_agent:
        raise Invalid("no_password", f"{account.username} is an agent, and does not sign in.")
    with changing_system(actor) as chain:
        other = _with_subject(provider, subject).exclude(pk=account.pk).first()
        if other:
            raise Conflict("name_taken", f"That subject is already {other.username}.")
        account.has_local_roles = not (provider.groups or account.has_provider_roles)
        account.sso_subject, account.invitation, account.vouched_until = f"{provider.issuer} {subject}", "", None
        passwords.end_local_sign_in(account, "sso_subject", "has_local_roles", "invitation", "vouched_until")
        chain.record("account.linked", account.username, issuer=provider.issuer, subject=subject)


def _with_subject(provider: Provider, subject: str) -> QuerySet[Account]:
    """Return the account with this subject. The issuer may have been written with or without its last slash."""
    issuer = provider.issuer.rstrip("/")
    return Account.objects.filter(sso_subject__in=[f"{issuer} {subject}", f"{issuer}/ {subject}"])


def _require_domain(provider: Provider, person: Person) -> None:
    if provider.domains and person.domain not in provider.domains:
        kind = "a Google Workspace account" if provider.is_google else "a verified address"
        raise Forbidden("no_right", f"Sign in with {kind} of {' or '.join(provider.domains)}.")


def _has_role(provider: Provider, person: Person) -> bool:
    return any(mapping.roles for mapping in provider.mappings_of(person.groups))


def _why_refused(provider: Provider, person: Person) -> str:
    if not provider.groups:
        return "You are signed in there, and have no account in Narrows. Ask an admin for an invitation link."
    if person.has_too_many_groups:
        return TOO_MANY_GROUPS
    if person.groups:
        return (
            "You are signed in there, and none of your groups has a role in Narrows. "
            "An admin can see the groups that arrived under Settings, People."
        )
    if provider.groups_claim == "email":
        return "You are signed in there, and the provider did not show that your address is yours (email_verified, hd)."
    return (
        f"You are signed in there, and the provider sent no groups in its {provider.groups_claim} claim. "
        "An admin should check your groups there, and groups_claim and scopes in narrows.toml. "
        "If the provider never sends groups, remove [[oidc.groups]] and give roles in Narrows."
    )


def _add(provider: Provider, person: Person) -> Account:
    name = account_names.from_provider(person.name)
    if not name:
        raise Forbidden("sso_failed", f"The provider gave no {provider.name_claim}. An admin can set name_claim.")
    # Rules and owner= name people and groups alike, and many providers let a person choose their own name.
    mapped = [group for mapping in provider.groups for group in mapping.groups]
    if account_names.lookalike(name, [*mapped, *Group.objects.values_list("name", flat=True)]):
        raise Conflict(
            "name_taken", f"{name} is the name of a group here. Ask an admin to invite you under another name."
        )
    try:
        account = actions.add_account(PROVIDER, name, [])
    except Conflict as taken:
        raise Conflict(
            "name_taken",
            f"{taken.detail} If it is yours, ask an admin for an invitation link to it, or to link it to your "
            f"subject, which is {person.subject}, with `narrows user link`.",
        ) from None
    account.sso_subject = f"{provider.issuer} {person.subject}"
    account.save(update_fields=["sso_subject"])
    return account


def _sync_roles_and_groups(account: Account, mappings: Sequence[Mapping], job_named: Callable[[str], Model]) -> None:
    """Grant and withdraw to match the mappings. Change only what differs, since withdrawing voids unused approvals."""
    rights = queries.own_rights_of(account)
    joined = set(account.groups.values_list("name", flat=True))
    for role in Role:
        giving = [mapping for mapping in mappings if role in mapping.roles]
        everywhere = any(mapping.jobs is None for mapping in giving)
        wanted = set() if everywhere else {job_named(job).pk for mapping in giving for job in mapping.jobs or []}
        held = {job for job, roles in rights.by_job.items() if role in roles}
        if role in rights.everywhere and not everywhere:
            actions.withdraw(PROVIDER, account, [role])
            held = set()
        elif role not in rights.everywhere and held - wanted:
            actions.withdraw(PROVIDER, account, [role], jobs=[job_named(job) for job in sorted(held - wanted)])
        if everywhere and role not in rights.everywhere:
            actions.grant(PROVIDER, account, [role])
        if wanted - held:
            actions.grant(PROVIDER, account, [role], jobs=[job_named(job) for job in sorted(wanted - held)])
    groups = {group for mapping in mappings for group in mapping.groups}
    if joined - groups:
        actions.withdraw(PROVIDER, account, [], groups=joined - groups)
    if groups - joined:
        actions.grant(PROVIDER, account, [], groups=groups - joined)
