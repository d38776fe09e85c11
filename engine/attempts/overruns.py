"""Track attempts whose bodies may still run after a timeout or a lost lease, so that they are not sent again.

Such an attempt is marked `may_be_running` when its outcome becomes unknown, and unmarked when its worker says that the
body has ended. Every other worker believes the mark for as long as that worker is alive. If the store has gone back in
time and lost the claim, the worker marks the call's suspected attempt. An app's caller counts as alive for as long
as it renews its lease on the attempt.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from narrows_server.engine.attempts import settlement
from narrows_server.engine.attempts.settlement import Report
from narrows_server.engine.execution.context import WorkerContext
from narrows_server.engine.wakeups import wake_worker
from narrows_server.principals.models import RESTORE
from narrows_server.runs.changes import changing
from narrows_server.runs.models import Attempt, Worker
from narrows_server.runs.states import AttemptState


@dataclass(frozen=True)
class Overruns:
    """What is known of the bodies that may have outlasted a call's attempts."""

    running: Attempt | None
    """An attempt whose body a live worker still has."""
    last_alive: datetime | None
    """The latest time at which a worker that had such a body, and has gone silent, can have been alive."""


def among(attempts: Iterable[Attempt], context: WorkerContext, now: datetime) -> Overruns:
    """Return which of these attempts still has its body running, as far as this worker can tell."""
    held = context.attempts_in_progress.copy()
    held_calls = {call_id for call_id, _ in held}
    marked = []
    for attempt in attempts:
        if attempt.is_suspected and attempt.call_id in held_calls:
            attempt.still_on = context.name  # It may not have stored that yet.
        if attempt.may_be_running or attempt.still_on == context.name:
            marked.append(attempt)
    others = {attempt.runner for attempt in marked} - {context.name}
    alive_until = dict(Worker.objects.filter(name__in=others).values_list("name", "alive_until"))

    def is_running(attempt: Attempt) -> bool:
        if attempt.still_on == context.name:
            return attempt.call_id in held_calls
        if attempt.worker == context.name:
            return (attempt.call_id, attempt.number) in held
        until = attempt.held_until or alive_until.get(attempt.runner)
        return until is not None and (until > now or not (attempt.held_until or context.contact.trusts_lapses))

    ends = [*alive_until.values(), *(attempt.held_until for attempt in marked if attempt.held_until)]
    return Overruns(next(filter(is_running, marked), None), max(ends, default=None))


def describe(attempt: Attempt) -> str:
    where = "in its caller" if attempt.held_until else "on worker"
    return f"The body of attempt {attempt.number} is still running {where} {attempt.runner}"


def _report_lost_claims(context: WorkerContext, *, is_leaving: bool = False) -> None:
    """Mark the suspected attempts of the calls whose bodies this worker runs, and unmark those of the rest."""
    held = set() if is_leaving else {call_id for call_id, _ in context.attempts_in_progress.copy()}
    suspected = Attempt.objects.filter(worker=RESTORE).select_related("call")
    begun = suspected.filter(call__in=held, may_be_running=False)
    ended = suspected.filter(may_be_running=True, still_on=context.name).exclude(call__in=held)
    for attempt in [*begun, *ended]:
        is_running = attempt.call_id in held
        with changing(attempt.call.run_id, context.actor) as change:
            # From its deadline a lookup counts the time that the target takes to settle.
            attempt.deadline = max(attempt.deadline, change.now)
            attempt.may_be_running = is_running
            attempt.still_on = context.name if is_running else ""
            change.writes.update(attempt, "deadline", "may_be_running", "still_on")
            change.wake()
        wake_worker(attempt.call.run_id)


def report_ended(context: WorkerContext, *, is_leaving: bool = False) -> None:
    """Unmark this worker's attempts that it no longer has, or all of them if its process is about to end.

    A worker can lose an attempt and stay alive, as when the database fails just as it commits a claim.
    """
    _report_lost_claims(context, is_leaving=is_leaving)
    marked = Attempt.objects.filter(worker=context.name, may_be_running=True)
    for run_id, call_id, number in marked.values_list("call__run", "call", "number"):
        if is_leaving or (call_id, number) not in context.attempts_in_progress:
            why = "stopped while the body was running" if is_leaving else "gave the attempt up, and stored no outcome"
            with changing(run_id, context.actor) as change:
                report = Report(AttemptState.UNKNOWN, f"Worker {context.name} {why}.")
                settlement.record(change, call_id, number, report, is_late=True)
            wake_worker(run_id)
