"""Bring waiting work into line after a change of accounts, rules or freezes, without waiting for a worker.

The change itself commits first, so that nothing delays it. Each run then follows in a transaction of its own. If the
process dies in between, nothing wrong can run: every vote and every claim makes the same checks.
"""

from collections.abc import Iterable
from uuid import UUID

from django.db.models import Q, QuerySet

from narrows_server.approvals.actions import voiding
from narrows_server.approvals.authority import lapses, quorum
from narrows_server.approvals.models import Request
from narrows_server.approvals.states import RequestState
from narrows_server.engine.actions import run_control
from narrows_server.engine.wakeups import wake_worker
from narrows_server.principals.queries import disabled
from narrows_server.runs.changes import Change, changing
from narrows_server.runs.models import Run


def recheck_runs(actor: str, run_ids: Iterable[UUID]) -> None:
    """Recheck each run in a transaction of its own, and wake its worker."""
    for run_id in list(dict.fromkeys(run_ids)):
        with changing(run_id, actor, with_control_lock=True) as change:
            recheck(change)
        wake_worker(run_id)


def recheck(change: Change) -> None:
    """Cancel the run's tree if it works for a disabled account. Otherwise void whatever in it no longer stands."""
    run = change.run
    disabled_account = disabled().filter(pk__in=[run.started_by_id, run.on_behalf_of_id]).first()
    if disabled_account is None:
        voiding.recheck(change)
    elif not change.ancestors[0].is_final:
        run_control.cancel_run(change.of(run.root_id), lapses.disabled_starter_reason(disabled_account.username))


def after_accounts_changed(actor: str) -> None:
    """Recheck every run that a change of accounts, roles, groups or self-approval can bear on."""
    # A run whose job has returned has only its check left, and that is still worth having.
    working = Run.objects.filter(finished_at=None, returned_at=None, depth=0)
    orphaned = working.filter(Q(started_by__in=disabled()) | Q(on_behalf_of__in=disabled()))
    recheck_runs(actor, orphaned.values_list("id", flat=True))

    asking = Request.objects.filter(place=None)
    pending = asking.filter(state=RequestState.PENDING)
    for_the_disabled = Q(run__started_by__in=disabled()) | Q(run__on_behalf_of__in=disabled())
    affected = [asking.filter(state=RequestState.GRANTED), pending.filter(Q(has_approvals=True) | for_the_disabled)]
    for found in (*affected, *_without_a_quorum(pending)):
        recheck_runs(actor, found.values_list("run", flat=True))


def _without_a_quorum(pending: QuerySet[Request]) -> list[QuerySet[Request]]:
    """Return the requests that too few people could approve. Those that need the same people are judged once."""
    found = []
    for same in pending.values("root_job", "requires", "voteless", "run__proved_for").distinct():
        alike = pending.filter(**same)
        example = alike.select_related("run").first()
        if example and not quorum.can_be_met(example.run, example.requirement):
            found.append(alike)
    return found
