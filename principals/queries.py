"""Reads accounts, and answers who holds which role."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from typing import Any

from django.db import connection
from django.db.models import Exists, Q, QuerySet, Value
from django.db.models.functions import Now

from narrows.problems import Forbidden, NotFound, Unauthorized
from narrows.values import codec
from narrows_server.database import clock
from narrows_server.database.compiled_queries import compiled, first
from narrows_server.principals import account_names, job_roles
from narrows_server.principals.models import SYSTEM_ACCOUNTS, Account, Deputyship, GlobalRole, Install, Token
from narrows_server.principals.roles import JOB_ROLES, Right, Rights, Role


class SignInExpired(Unauthorized):
    """Raised for a valid token whose person has not signed in at the single sign-on provider recently enough."""

    def __init__(self, account: Account) -> None:
        person = account.acts_for or account
        super().__init__(
            "invalid_token",
            f"This token is on hold, because {person.username} has not signed in with single sign-on lately. "
            "Sign in to Narrows again in a browser, and the same token will work.",
        )
        self.account = account


def rights_of(account: Account) -> Rights:
    """Read an account's roles afresh, including the owner role of anyone whose deputy it is.

    An account that was disabled a moment ago has none.
    """
    now = None if account.is_agent else _time_for_query()
    rights = _rights(account, _roles(account.pk, not account.is_agent, now))
    return rights if account.acts_for is None else _within_persons(rights, account.acts_for, account.only_job)


def jobs_for_agents(person: Account) -> frozenset[str] | None:
    """Return the jobs on which an agent may act for this person, or None for every job.

    They are those that the person may start in their own right, so nobody gains a right through an agent.
    """
    return _rights(person, _roles(person.pk, False, None)).jobs(Right.START)


def _within_persons(rights: Rights, person: Account, only_job: str) -> Rights:
    """Return an agent's rights as a token that is tied to this person has them."""
    bounds = [rights.jobs(Right.START), jobs_for_agents(person), frozenset([only_job]) if only_job else None]
    limited = [jobs for jobs in bounds if jobs is not None]
    if not limited:
        return replace(rights, acts_for=person.pk)
    by_job = dict.fromkeys(frozenset.intersection(*limited), frozenset([Role.AGENT]))
    return Rights(rights.account_id, rights.name, frozenset(), by_job, {}, person.pk)


def own_rights_of(account: Account) -> Rights:
    """Read an account's roles afresh, without those that it holds as a deputy."""
    is_active = Exists(Account.objects.filter(pk=account.pk, is_active=True))
    everywhere = GlobalRole.objects.filter(is_active, account=account.pk).values_list(Value(""), "role")
    on_jobs = [
        job_roles.jobs_with(account.pk, [role]).filter(is_active).values_list("name", Value(role.value))
        for role in JOB_ROLES
    ]
    return _rights(account, [(job, role, account.pk) for job, role in everywhere.union(*on_jobs, all=True)])


def _rights(account: Account, held: list[tuple[str, str, int]]) -> Rights:
    everywhere = frozenset(Role(role) for job, role, _ in held if not job)
    by_job: dict[str, frozenset[Role]] = defaultdict(frozenset)
    by_assignee: dict[int, frozenset[Role]] = defaultdict(frozenset)
    for job, role, assignee in held:
        if job:
            by_job[job] |= {Role(role)}
            by_assignee[assignee] |= {Role(role)}
    return Rights(account.pk, account.username, everywhere, dict(by_job), dict(by_assignee))


@compiled
def _roles(account_id: int, as_deputy: bool, now: datetime | None) -> QuerySet[Any, tuple[str, str, int]]:
    """Return an account's roles as (job, role, assignee). The job is blank for a role on every job.

    Every start and vote reads this, so it takes guardian's rows in the same statement as global roles and deputies.
    Guardian's checker would add statements for each job and each owner, and build them on every call.
    `tests/principals/test_job_roles.py` checks that the two agree.
    """
    everywhere = Q(account=account_id, account__is_active=True)
    on_jobs = Q(user=account_id, user__is_active=True)
    if as_deputy:
        owners = _in_force(now).filter(deputy=account_id).values("owner")
        everywhere |= Q(account__in=owners, role=Role.OWNER)
        on_jobs |= Q(user__in=owners, permission__codename=Role.OWNER)
    by_job = job_roles.assignments().filter(on_jobs).values_list("object_pk", "permission__codename", "user")
    return GlobalRole.objects.filter(everywhere).values_list(Value(""), "role", "account").union(by_job, all=True)


def require_admin(rights: Rights) -> None:
    if Role.ADMIN not in rights.everywhere:
        raise Forbidden("no_right", "Channels and other people's accounts are for an admin.")


def standing_and_groups(account: Account) -> tuple[int, list[str]]:
    """Read an account's `standing` and its sorted group names afresh."""
    rows = _standing_and_groups(account.pk)
    return rows[0][0], sorted(group for _, group in rows if group)


@compiled
def _standing_and_groups(account_id: int) -> QuerySet[Account, tuple[int, str | None]]:
    return Account.objects.filter(pk=account_id).values_list("standing", "groups__name")


def groups_of(name: str) -> frozenset[str]:
    """Read the names of the groups of the account with exactly this name."""
    return frozenset(filter(None, Account.objects.filter(username=name).values_list("groups__name", flat=True)))


def holders(role: Role, job: str | None = None) -> QuerySet[Account]:
    """Return the active accounts that have a role on this job, or on any job if `job` is None.

    Deputies count as owners.
    """
    held = _has_role(role, job)
    if role is Role.OWNER:
        held |= Q(pk__in=in_force().filter(_has_role(role, job, "owner")).values("deputy"))
    return Account.objects.filter(held, is_active=True).order_by("username")


def own_holders(role: Role, job: str) -> QuerySet[Account]:
    """Return the active accounts that have a role on this job in their own right, and not as deputies."""
    return Account.objects.filter(_has_role(role, job), is_active=True).order_by("username")


def _has_role(role: Role, job: str | None, account: str = "pk") -> Q:
    """Return a filter for rows whose `account` field is an account with the role, on every job or on this one."""
    everywhere = GlobalRole.objects.filter(role=role).values("account")
    return Q((f"{account}__in", everywhere)) | Q((f"{account}__in", job_roles.account_ids_with(role, job)))


def in_force() -> QuerySet[Deputyship]:
    """Return the deputyships that apply now."""
    return _in_force(_time_for_query())


def _in_force(at: datetime | None) -> QuerySet[Deputyship]:
    now = Now() if at is None else at
    return Deputyship.objects.filter(starts_at__lte=now, ends_at__gt=now, owner__is_active=True, deputy__is_active=True)


def _time_for_query() -> datetime | None:
    """Return the time to pass to a query, or None if the query can read the clock itself and save a round trip."""
    return clock.now() if clock.stopped_at or clock.offset or connection.vendor == "sqlite" else None


def deputies_of(owners: Collection[Account]) -> QuerySet[Account]:
    """Return these people's current deputies. The caller must know that they are owners in their own right."""
    return Account.objects.filter(pk__in=in_force().filter(owner__in=owners).values("deputy")).order_by("username")


def deputyships(rights: Rights, now: datetime) -> QuerySet[Deputyship]:
    """Return the deputyships that are not over, and that this account is part of. An admin sees them all."""
    party = Q() if Role.ADMIN in rights.everywhere else Q(owner=rights.account_id) | Q(deputy=rights.account_id)
    found = Deputyship.objects.filter(party, ends_at__gt=now)
    return found.select_related("owner", "deputy").order_by("starts_at", "id")


def owners_named(name: str, job: str) -> QuerySet[Account]:
    """Return the owners whom a job's `owner=` names, as a person or as a group. Deputies are not among them."""
    return own_holders(Role.OWNER, job).filter(_known_as(name)).distinct()


def acceptors(name: str, job: str) -> QuerySet[Account]:
    """Return who may accept a job's work.

    They are the operators and owners whom its `accepted_by=` names, and those owners' deputies. If that is nobody,
    they are the job's owners.
    """
    is_deputy = Q(pk__in=in_force().filter(owner__in=owners_named(name, job)).values("deputy"))
    named = (holders(Role.OWNER, job) | holders(Role.OPERATOR, job)).filter(_known_as(name) | is_deputy).distinct()
    return named if named.exists() else holders(Role.OWNER, job)


def _known_as(name: str) -> Q:
    return account_names.matching("username", name) | account_names.matching("groups__name", name)


def all_hold(role: Role, job: str, accounts: Collection[int]) -> bool:
    """Return whether each of these accounts is active and has the role on this job. Deputies count as owners."""
    # Every write that a standing rule grants asks this, so it uses the compiled query.
    now = _time_for_query()
    return all(role in _rights(Account(pk=each), _roles(each, True, now)).on(job) for each in accounts)


def named(name: str) -> Account:
    """Return the account with this name, in any letter case. Raise NotFound if there is none."""
    try:
        return Account.objects.get_by_natural_key(name)
    except Account.DoesNotExist:
        raise NotFound("no_such_account", f"There is no account named {codec.shorten(name, 150)!r}.") from None


def by_token(secret: str, path: str = "") -> Account | None:
    """Return the account of a token that was sent to this path, if it works there.

    Raise SignInExpired if its person must sign in first.
    """
    now = clock.local()
    token = first(_token(codec.digest(codec.clean(secret)), now))
    if token is None or (token.path and not f"{path}/".startswith(f"{token.path}/")):
        return None
    if token.refresh_by and token.refresh_by <= now:
        return None
    account = token.account
    account.acts_for, account.only_job = token.person, token.job
    person = token.person or account
    if not person.is_active:
        return None
    if not is_vouched_for(person, now):
        raise SignInExpired(account)
    return account


def is_vouched_for(person: Account, now: datetime) -> bool:
    """Return whether the single sign-on provider's last word on a person still holds, or they do not use one."""
    return not person.sso_subject or bool(person.vouched_until and now < person.vouched_until)


@compiled
def _token(digest: str, now: datetime) -> QuerySet[Token]:
    live = Token.objects.filter(digest=digest, expires_at__gt=now, account__is_active=True)
    return live.select_related("account", "person")


def disabled() -> QuerySet[Account]:
    """Return the accounts that an admin has disabled. The system's own are inactive too, and are not among them."""
    return Account.objects.filter(is_active=False).exclude(username__in=SYSTEM_ACCOUNTS)


def is_named(account_name: str, names: Collection[str]) -> bool:
    """Return whether an active account has one of these names, or is in a group that has."""
    account = Account.objects.filter(username=account_name, is_active=True)
    return any(account.filter(_known_as(name)).exists() for name in names)


def self_approval() -> bool:
    """Return whether this install lets an operator approve their own runs."""
    return Install.objects.filter(self_approval=True).exists()


def has_people() -> bool:
    return Account.objects.filter(is_agent=False).exists()


def is_setup_secret(secret: str) -> bool:
    """Return whether this is the secret of a set-up link that can still be used."""
    return Install.objects.filter(setup_digest=codec.digest(codec.clean(secret))).exists() and not has_people()


def ids_named(name: str) -> list[int]:
    """Return the ids of the accounts with this name, so that a search need not join each row to its account."""
    return list(Account.objects.filter(account_names.matching("username", name)).values_list("pk", flat=True))
