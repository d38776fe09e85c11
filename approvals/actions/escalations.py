"""Opens and closes escalations. A run that could move is `escalated` while an open escalation halts it."""

import logging
from collections.abc import Collection, Sequence
from functools import partial

from django.db import transaction

from narrows_server.approvals.differences import Difference
from narrows_server.approvals.models import Escalation, Findings
from narrows_server.approvals.notices import outbox
from narrows_server.approvals.queries import request_queries
from narrows_server.approvals.states import Choice, EscalationKind, EscalationState
from narrows_server.principals.queries import owners_named
from narrows_server.runs.budgets import Amounts
from narrows_server.runs.changes import Change
from narrows_server.runs.models import Call
from narrows_server.runs.states import MOVING, RunState

log = logging.getLogger(__name__)


def open_escalation(
    change: Change,
    kind: EscalationKind,
    summary: str,
    known: Sequence[str],
    *,
    call: Call | None = None,
    changes: Sequence[Difference] = (),
    has_lookup: bool = False,
    awaits_caller: bool = False,
    extension: Amounts | None = None,
) -> Escalation:
    """Put a question to the run's owner, post its notice, and halt the run if it has a halting escalation."""
    findings = Findings(
        known=list(known),
        changes=list(changes),
        has_lookup=has_lookup,
        awaits_caller=awaits_caller,
        extension=dict(extension or {}),
    )
    escalation = Escalation.objects.create(
        run=change.run,
        call=call,
        kind=kind,
        owner=_addressee(change),
        summary=summary,
        text=findings.text(),
        created_at=change.now,
    )
    if change.run.state in MOVING and request_queries.halting_escalations(change.run.id).exists():
        change.move(RunState.ESCALATED, summary)
    change.record(
        "escalation.opened",
        escalation.id,
        kind=kind,
        call=str(call.id) if call else None,
        owner=escalation.owner,
        summary=summary,
        findings=findings.data(),
    )
    outbox.post(change, escalation=escalation)
    message = "Run %s needs its owner: escalation %s, of the kind %s."
    transaction.on_commit(partial(log.info, message, change.run.id, escalation.id, kind))
    return escalation


def close(change: Change, escalation: Escalation, choice: Choice | None, reason: str) -> None:
    """Resolve an escalation. `choice` is None if events answered the question before the owner did."""
    escalation.state, escalation.choice, escalation.reason = EscalationState.RESOLVED, choice or "", reason
    escalation.resolved_by, escalation.resolved_at = change.actor, change.now
    escalation.save(update_fields=["state", "choice", "reason", "resolved_by", "resolved_at"])
    change.record("escalation.resolved", escalation.id, kind=escalation.kind, choice=choice, reason=reason)


def close_answered(change: Change, call: Call | None, kinds: Collection[EscalationKind], reason: str) -> None:
    """Close the escalations of these kinds that events have answered, about a call or else the whole run."""
    for escalation in request_queries.open_escalations(change.run.id).filter(call=call, kind__in=kinds):
        close(change, escalation, None, reason)


def halt(change: Change) -> None:
    """Move the run to `escalated` if it is moving and has an open escalation."""
    if change.run.state in MOVING and (escalation := request_queries.open_escalations(change.run.id).first()):
        change.move(RunState.ESCALATED, escalation.summary)


def wake_or_resume(change: Change) -> None:
    """Wake the run, and set it moving again if the last escalation that halted it has closed."""
    if change.run.state != RunState.ESCALATED:
        change.wake()
    elif left := request_queries.halting_escalations(change.run.id).order_by("created_at").first():
        change.run.reason = left.summary
        change.wake()
    else:
        change.go_on()


def _addressee(change: Change) -> str:
    """Return the `owner=` of the nearest job that names someone who can answer, or "" if none does."""
    named = (run.job.owner for run in reversed(change.ancestors))
    return next((name for name in named if name and owners_named(name, change.run.root_job_id).exists()), "")
