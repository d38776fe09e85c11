"""Starts a run as the child of another."""

from uuid import uuid5

from narrows import Budget
from narrows.values import codec
from narrows.values.codec import Arguments
from narrows_server.runs import budgets
from narrows_server.runs.changes import Change
from narrows_server.runs.models import Run


def start(
    change: Change,
    job: str,
    arguments: Arguments,
    budget: Budget,
    *,
    position: int,
    bounds: str,
    given: str,
    first_name: str,
) -> Change:
    """Store a child of the change's run, and return the child's own change in the same transaction.

    `first_name` is what the child's job was called before any rename.
    """
    parent = change.run
    child = Run.objects.create(
        # A child that a restore has lost gets the same id again, so that its writes keep their keys.
        id=uuid5(parent.id, f"{position}/{first_name}"),
        job_id=job,
        input=codec.dumps(arguments),
        given_digest=given,
        budget=codec.dumps(budgets.stated(budget)),
        root_id=parent.root_id,
        root_job_id=parent.root_job_id,
        parent=parent,
        position=position,
        depth=parent.depth + 1,
        above="/".join(parent.path),
        bounds=bounds,
        started_by_id=parent.started_by_id,
        on_behalf_of_id=parent.on_behalf_of_id,
        proved_for=parent.proved_for,
        barred=parent.barred,
        created_at=change.now,
        updated_at=change.now,
        due_at=change.now,
    )
    parent.children_started += 1
    parent.lost_leases = 0
    change.charge(budgets.CALL)
    change.record("child.started", child.id, job=job)
    made = change.of(child.id)
    made.record(
        "run.created",
        job=job,
        input=arguments,
        budget=budgets.as_recorded(budgets.limits_of(child)),
        started_by=parent.started_by.username,
        on_behalf_of=parent.on_behalf_of.username if parent.on_behalf_of else None,
        proved_for=parent.proved_for or None,
        parent=str(parent.id),
        bounds=codec.loads(bounds),
    )
    return made
