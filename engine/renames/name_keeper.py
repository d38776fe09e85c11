"""Keeps a worker's names for jobs and tools the same as the store's.

A worker serves a job only while the store has the worker's names for the job and its tools. It renames them in the
store as soon as no live worker has the other names. So a rolling deploy never has both names at work at once.
"""

import logging
from collections.abc import Callable, Sequence

from django.db import transaction

from narrows_server.audit.actions import changing_system
from narrows_server.database import locks
from narrows_server.engine.execution.context import WorkerContext
from narrows_server.engine.jobs.catalog import Catalog, job_need
from narrows_server.engine.renames import planning, rewriting
from narrows_server.runs import former_names, live_workers
from narrows_server.runs.former_names import FormerNames, NameChange
from narrows_server.runs.models import Job, Run
from narrows_server.runs.states import Extent

log = logging.getLogger(__name__)


class NameKeeper:
    """A worker's recurring comparison of its names with the store's."""

    def __init__(self, context: WorkerContext, announce: Callable[[], object]) -> None:
        """`announce` stores what the worker offers, so that other workers see which names it serves."""
        self._context, self._announce = context, announce
        self._loaded = context.catalog
        self._held_for: list[NameChange] = []

    def start(self) -> None:
        """Make the first comparison, before the worker takes any run."""
        self._announce()
        with transaction.atomic():
            locks.share()  # Waits for a rename that was decided before this worker had announced itself.
        self.look()

    def look(self) -> None:
        """Rename what this worker's code has renamed, or else set the affected jobs aside until that can be done."""
        names, pending = self._compare()
        if not pending:
            self._serve(self._loaded, names)
            return
        workers = self._workers_with_old_names(pending)
        if pending != self._held_for:
            self._serve(planning.unaffected(self._loaded, pending), former_names.load())
            self._held_for = pending
            if workers:
                renames = ", and ".join(map(str, pending))
                log.warning("Waiting to rename %s, until these workers stop: %s.", renames, ", ".join(workers))
        if not workers:
            self._rename()

    def _compare(self) -> tuple[FormerNames, list[NameChange]]:
        """Return the former names as they will be, and the renames that are needed for that."""
        names = former_names.load()
        pending = planning.changes(self._loaded, names)
        # A web process with the old code may have started runs under an old name since.
        given_up = set(names.of_jobs(self._loaded)) - {change.old for change in pending if not change.job}
        in_use = Job.objects.filter(name__in=given_up).order_by("name").values_list("name", flat=True)
        return names, [*pending, *(NameChange("", old, names.present(old)) for old in in_use)]

    def _rename(self) -> None:
        with changing_system(self._context.actor) as chain:
            names, pending = self._compare()
            if self._workers_with_old_names(pending):
                return
            rewriting.rename(chain, pending)
            self._serve(self._loaded, names)  # Before the commit, or a worker that starts now could rename it back.
        for change in pending:
            log.info("Renamed %s.", change)

    def _workers_with_old_names(self, pending: Sequence[NameChange]) -> list[str]:
        old = planning.old_offers(pending)
        return sorted(name for name, offers in live_workers.offers_by_worker().items() if not offers.isdisjoint(old))

    def _serve(self, catalog: Catalog, names: FormerNames) -> None:
        context = self._context
        context.former_names = names
        if catalog is not context.catalog:
            context.catalog, self._held_for = catalog, []
            context.refresh()
            self._announce()


def warn_of_orphaned_runs() -> None:
    """Log each job that has unfinished runs and no live worker. The usual cause is a rename with no `formerly=`."""
    offered = frozenset().union(*live_workers.offers_by_worker().values())
    waiting = Run.objects.filter(finished_at=None).exclude(extent=Extent.CALLER)
    for job in waiting.order_by("root_job").values_list("root_job", flat=True).distinct():
        if offered.isdisjoint({job_need(job), job_need(job, is_toolset=True)}):
            log.warning(
                'No live worker has %s, which has unfinished runs. If it was renamed, add formerly="%s".', job, job
            )
