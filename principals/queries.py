from collections import defaultdict
from collections.abc import Collection

from django.db.models import Q, QuerySet
from guardian.models import UserObjectPermission

from narrows import codec
from narrows.problems import NotFound
from principals.models import Account, GlobalRole, Install
from principals.roles import Rights, Role


def rights_of(account: Account) -> Rights:
    """Read afresh: an account that was disabled a moment ago has none."""
    everywhere = GlobalRole.objects.filter(account=account, account__is_active=True)
    on_jobs = UserObjectPermission.objects.filter(
        user=account, user__is_active=True, permission__codename__in=list(Role)
    )
    by_job: dict[str, frozenset[Role]] = defaultdict(frozenset)
    for job, role in on_jobs.values_list("object_pk", "permission__codename"):
        by_job[job] |= {Role(role)}
    roles = frozenset(map(Role, everywhere.values_list("role", flat=True)))
    return Rights(account.pk, account.username, roles, dict(by_job))


def holders(role: Role, job: str | None = None) -> QuerySet[Account]:
    """The active accounts that have a role on this job, or on any job if none is named."""
    on_jobs = UserObjectPermission.objects.filter(permission__codename=role)
    if job is not None:
        on_jobs = on_jobs.filter(object_pk=job)
    everywhere = GlobalRole.objects.filter(role=role)
    return Account.objects.filter(
        Q(pk__in=everywhere.values("account")) | Q(pk__in=on_jobs.values("user")), is_active=True
    ).order_by("username")


def owners_named(name: str, job: str) -> QuerySet[Account]:
    """The job's owners whom a job's `owner=` names, as a person or as a group."""
    return holders(Role.OWNER, job).filter(_known_as(name)).distinct()


def acceptors(name: str, job: str) -> QuerySet[Account]:
    """The job's operators and owners whom its `accepted_by=` names. If that is nobody, its owners."""
    named = (holders(Role.OWNER, job) | holders(Role.OPERATOR, job)).filter(_known_as(name)).distinct()
    return named if named.exists() else holders(Role.OWNER, job)


def _known_as(name: str) -> Q:
    return Q(username__iexact=name) | Q(groups__name__iexact=name)


def all_hold(role: Role, job: str, accounts: Collection[int]) -> bool:
    return holders(role, job).filter(pk__in=accounts).count() == len(accounts)


def named(name: str) -> Account:
    try:
        return Account.objects.get_by_natural_key(codec.clean(name))
    except Account.DoesNotExist:
        raise NotFound("no_such_account", f"There is no account named {codec.shorten(name, 150)!r}.") from None


def by_token(secret: str) -> Account | None:
    return Account.objects.filter(tokens__digest=codec.digest(codec.clean(secret)), is_active=True).first()


def self_approval() -> bool:
    return Install.objects.filter(self_approval=True).exists()


def has_people() -> bool:
    return Account.objects.filter(is_agent=False).exists()


def is_setup_secret(secret: str) -> bool:
    return Install.objects.filter(setup_digest=codec.digest(codec.clean(secret))).exists() and not has_people()
