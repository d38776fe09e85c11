"""Change accounts through `principals`, and then end the runs and void the approvals that the change bears on."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from narrows_server.database import locks
from narrows_server.engine.actions import run_control
from narrows_server.engine.actions.recheck import after_accounts_changed
from narrows_server.engine.wakeups import wake_worker
from narrows_server.principals import actions, deputies, queries, sso
from narrows_server.principals.models import Account, Deputyship
from narrows_server.principals.roles import Right, Role
from narrows_server.runs.actions.lifecycle import job_named
from narrows_server.runs.changes import changing
from narrows_server.runs.models import Job, Run, Step
from narrows_server.runs.states import StepKind


def add_account(
    actor: str,
    name: str,
    roles: Collection[Role],
    *,
    jobs: Sequence[Job] = (),
    groups: Collection[str] = (),
    password: str | None = None,
    email: str = "",
) -> Account:
    """Add an account. A second operator turns self-approval off, which voids the unused approvals that relied on it."""
    with transaction.atomic():
        account = actions.add_account(actor, name, roles, jobs=jobs, groups=groups, password=password)
        if email:
            actions.set_email(actor, account, email)
    after_accounts_changed(actor)
    return account


def grant(
    actor: str, account: Account, roles: Collection[Role], *, jobs: Sequence[Job] = (), groups: Collection[str] = ()
) -> None:
    actions.grant(actor, account, roles, jobs=jobs, groups=groups)
    after_accounts_changed(actor)


def withdraw(
    actor: str, account: Account, roles: Collection[Role], *, jobs: Sequence[Job] = (), groups: Collection[str] = ()
) -> None:
    """Take away roles or groups, and cancel the account's runs of each job that it may then no longer start."""
    with _cancelling_on_lost_rights(actor, account):
        actions.withdraw(actor, account, roles, jobs=jobs, groups=groups)
    after_accounts_changed(actor)


def set_active(actor: str, account: Account, active: bool) -> None:
    """Enable or disable an account. Disabling cancels the runs that it started, or that were started on its behalf."""
    with _cancelling_on_lost_rights(actor, account):
        actions.set_active(actor, account, active)
    after_accounts_changed(actor)


def end_deputyship(account: Account, number: int) -> Deputyship:
    """End a deputy's period early, and cancel the runs that they could start only as that deputy."""
    period = Deputyship.objects.filter(pk=number).select_related("deputy").first()
    with _cancelling_on_lost_rights(account.actor, period.deputy if period else None):
        ended = deputies.end_deputyship(account, number)
    after_accounts_changed(account.actor)  # A standing rule that the deputy signed grants no more.
    return ended


def set_self_approval(actor: str, allowed: bool) -> None:
    actions.set_self_approval(actor, allowed)
    after_accounts_changed(actor)


def sign_in_from_provider(provider: sso.Provider, person: sso.Person) -> Account:
    """Sign a person in from the company's provider, which may change their roles even if it then refuses them."""
    before = sso.holdings_of(provider, person)
    with _cancelling_on_lost_rights(actions.PROVIDER, sso.account_of(provider, person)):
        account = sso.update_account(provider, person, job_named)
    if sso.holdings_of(provider, person) != before:
        after_accounts_changed(actions.PROVIDER)
    return sso.require_admitted(provider, person, account)


@contextmanager
def _cancelling_on_lost_rights(actor: str, account: Account | None) -> Iterator[None]:
    """Cancel each run whose starter, this account or one of its deputies, loses the right to start it in the block.

    A claim does not read the starter's roles. So the cancels commit with the change, and no claim can come between.
    """
    with transaction.atomic():
        locks.take()
        starters = [account, *queries.deputies_of([account])] if account else []
        rights_before = [queries.rights_of(starter) for starter in starters]
        yield
        reasons = {}
        for starter, before in zip(starters, rights_before, strict=True):
            after = queries.rights_of(starter)
            for run_id, job in _roots_that_may_write(starter).values_list("id", "job"):
                if before.may(Right.START, job) and not after.may(Right.START, job):
                    reasons[run_id] = (
                        f"Cancelled because {starter.username}, who started it, may no longer start {job}."
                    )
        # Every root is locked before any cancel, which keeps to the lock order.
        runs = Run.objects.filter(pk__in=reasons, finished_at=None).select_for_update(no_key=True).order_by("id")
        for run_id in list(runs.values_list("id", flat=True)):
            with changing(run_id, actor) as change:
                run_control.cancel_run(change, reasons[run_id])
            wake_worker(run_id)


def _roots_that_may_write(starter: Account) -> QuerySet[Run]:
    """Return the roots that an account or its agents started, and that may still write.

    A disabled account's are left to `after_accounts_changed`.
    """
    own = Q(started_by=starter, started_by__is_active=True)
    by_agents = Q(on_behalf_of=starter, on_behalf_of__is_active=True, proved_for__gt="")
    runs = Run.objects.filter(own | by_agents, depth=0, finished_at=None)
    # Once its job has returned, a run writes again only if its check sends a model back to work.
    return runs.filter(Q(returned_at=None) | Exists(Step.objects.filter(run=OuterRef("pk"), kind=StepKind.THINK)))
