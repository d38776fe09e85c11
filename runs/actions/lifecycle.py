"""Creates, pauses and finishes runs, and stores their results and checks."""

import secrets
from collections.abc import Mapping
from datetime import datetime
from uuid import uuid4

from django.db.models import QuerySet

from narrows import Budget, NarrowsError
from narrows.values import codec
from narrows.values.codec import Arguments, Json
from narrows_server.audit.witnesses.marks import ORIGIN_LENGTH
from narrows_server.database import clock
from narrows_server.database.compiled_queries import compiled
from narrows_server.principals.models import Account
from narrows_server.runs import budgets, former_names
from narrows_server.runs.changes import Change, optimistic_change
from narrows_server.runs.models import Job, Run
from narrows_server.runs.states import Extent, RunState


def register_jobs(owners: Mapping[str, str]) -> None:
    """Store each job's owner, for processes that escalate without having the job's code."""
    known = dict(_owners_of(list(owners)))
    for name, owner in owners.items():
        if known.get(name) != owner:
            Job.objects.update_or_create(name=name, defaults={"owner": owner})


@compiled
def _owners_of(jobs: list[str]) -> QuerySet[Job, tuple[str, str]]:
    return Job.objects.filter(name__in=[*jobs, ""]).values_list("name", "owner")


def job_named(name: str) -> Job:
    """Return the row of the job that has or had this name. It is added if needed, since roles can be given early."""
    return Job.objects.get_or_create(name=former_names.load().present(name))[0]


def create(
    account: Account,
    job: str,
    arguments: Arguments,
    budget: Budget,
    on_behalf_of: Account | None = None,
    join_key: str = "",
    extent: Extent = Extent.JOB,
    key: str = "",
) -> Run:
    """Store a new root run, due at once.

    `key` is the idempotency key. The run's seed begins with the key's digest, by which a witness recognises a run that
    the store has lost. A token that is tied to a person starts every run on their behalf.
    """
    on_behalf_of = account.acts_for or on_behalf_of
    origin = codec.digest_of([account.username, key])[:ORIGIN_LENGTH] if key else ""
    now = clock.estimated_now()
    run_id = uuid4()
    limits = budgets.of_root(budget)
    run = Run(
        id=run_id,
        root_id=run_id,
        job_id=job,
        root_job_id=job,
        budget=codec.dumps(limits),
        input=codec.dumps(arguments),
        started_by=account,
        on_behalf_of=on_behalf_of,
        proved_for=proved_person(account, on_behalf_of),
        join_key=join_key,
        extent=extent,
        seed=origin + secrets.token_hex(16)[len(origin) :],
        created_at=now,
        updated_at=now,
        due_at=now,
    )
    # Nobody else can see the run yet, so there is nothing to lock.
    change = optimistic_change(run, account.actor, now)
    change.writes.insert(run)
    change.record(
        "run.created",
        job=job,
        input=arguments,
        budget=budgets.as_recorded(limits),
        started_by=account.username,
        on_behalf_of=on_behalf_of.username if on_behalf_of else None,
        proved_for=run.proved_for or None,
    )
    change.save()
    change.writes.send()
    return run


def proved_person(account: Account, on_behalf_of: Account | None) -> str:
    """Return the name of the person whom this caller's work is proved to be for, or "". Naming one proves nothing."""
    if account.acts_for:
        return account.acts_for.username
    return account.username if not account.is_agent and on_behalf_of in (None, account) else ""


def store_result(change: Change, result: Json, notes: str = "") -> None:
    if notes or change.run.result_notes:
        change.run.result_notes = notes
    change.run.result, change.run.returned_at = codec.dumps(result), change.now
    change.run.phase = change.run.remaining = ""
    change.run.lost_leases = 0
    change.record("run.returned", result=result)


def ask_acceptance(change: Change, acceptor: str) -> None:
    change.run.acceptor = acceptor
    change.record("acceptance.asked", acceptor)


def record_check(
    change: Change, *, held: bool, why: str, holding_since: datetime | None, reads: list[Json], **facts: Json
) -> None:
    """Record one result of the job's `done_when` check."""
    change.run.checked_at, change.run.holding_since = change.now, holding_since
    change.record("check.held" if held else "check.failed", why=why, reads=reads, **facts)


def restart_check(change: Change) -> None:
    """Start the `done_when` check afresh, as if the job had just returned."""
    change.run.returned_at, change.run.holding_since, change.run.checked_at = change.now, None, None


def send_back(change: Change) -> None:
    """Discard a run's result after a failed check, so that the job is replayed and returns again."""
    change.run.returned_at = change.run.holding_since = change.run.checked_at = None
    change.run.result = ""
    change.run.corrections += 1


def finish(
    change: Change, state: RunState, reason: str, raises: type[NarrowsError] | None = None, **facts: Json
) -> None:
    """Move a run to a final state. `raises` is what its parent gets in place of a result."""
    change.move(state, reason)
    change.run.error = raises.__name__ if raises else ""
    if not change.run.leased_by:
        change.run.due_at = None
    change.record(f"run.{state}", reason=reason, **facts)


def pause(change: Change, reason: str) -> None:
    change.move(RunState.PAUSED, reason)
    change.run.wakes += 1
    change.record("run.paused", reason=reason)


def mark_restored(change: Change, at: datetime) -> None:
    """Mark a run and its root as unfinished in a backup that was restored."""
    change.run.restored_at = change.ancestors[0].restored_at = at
    if change.run.state == RunState.RUNNING:
        change.move(RunState.QUEUED)
    change.record("run.restored")
