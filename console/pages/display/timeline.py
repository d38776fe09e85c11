"""Turning a run's events into the entries of its timeline."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Q

from narrows.values import codec
from narrows_server.approvals.queries import request_queries as approvals
from narrows_server.console.pages.display import tones
from narrows_server.console.pages.display.tones import Status
from narrows_server.runs import history
from narrows_server.runs.history import LoggedEvent
from narrows_server.runs.models import Run

WINDOW = 200

_done, _idle, _person, _failed = tones.done, tones.inactive, tones.needs_person, tones.failed
_WORDING: dict[str, Status] = {
    "run.created": _idle("Started", "play"),
    "run.joined": _idle("The same start came again, and joined this run", "back"),
    "run.started_again": _idle("Started again, as run {subject:.6}", "back"),
    "run.started_from": _idle("It is a new start of run {subject:.6}", "back"),
    "run.parked": _idle("Stopped, leaving a resume record", "pause"),
    "run.paused": _person("Paused", "pause"),
    "run.resumed": _idle("Resumed", "play"),
    "run.returned": _done("The job returned"),
    "run.verified": tones.VERIFIED,
    "run.unverified": _idle("Ended unverified"),
    "run.declined": _idle("Ended declined", "stop"),
    "run.failed": _failed("Failed"),
    "run.cancelled": _idle("Cancelled", "stop"),
    "lease.taken": _idle("Worker {subject} took the run", "play"),
    "lease.lost": _person("Worker {subject} was lost", "alert"),
    "read.done": _idle("Read {subject}", "eye"),
    "read.pending": _idle("Reading {subject} failed, and will be tried again", "clock"),
    "read.failed": _failed("Reading {subject} failed"),
    "step.done": _done("Step {subject}"),
    "step.failed": _failed("Step {subject} failed"),
    "phase.done": _idle("Finished the phase {subject}", "flag"),
    "phase.failed": _failed("The phase {subject} failed"),
    "now.done": _idle("Noted the time", "clock"),
    "sleep.pending": _idle("Began to sleep", "clock"),
    "sleep.done": _idle("Woke", "clock"),
    "signal.pending": _idle("Began to wait for the signal {subject}", "clock"),
    "signal.sent": _idle("Signal {subject} sent", "arrow"),
    "signal.done": _done("Received the signal {subject}"),
    "signal.timed_out": _idle("The signal {subject} did not come in time", "clock"),
    "signal.rejected": _failed("Signal {subject} did not fit its type"),
    "call.received": _idle("The agent called {tool}", "arrow"),
    "run.idle": _idle("Its agent had gone quiet", "clock"),
    "call.proposed": _idle("Proposed {tool} on {target}", "pen"),
    "call.hook_failed": _idle("The {hook} hook of {tool} failed, and will be tried again", "clock"),
    "call.claimed": _idle("Claimed attempt {attempt} of {tool}", "arrow"),
    "call.applied": _done("Applied {tool} to {target}"),
    "call.unknown": _person("The outcome of {tool} is unknown", "question"),
    "call.looked_up": _idle("Looked {tool} up by its key, and did not find it", "eye"),
    "call.found": _idle("Looked {tool} up by its key, and found it", "eye"),
    "call.reopened": _idle("{tool} will be asked about afresh", "back"),
    "call.refused": _idle("{tool} did not run", "stop"),
    "call.not_applied": _failed("{tool} was not applied"),
    "call.failed": _failed("{tool} failed"),
    "call.withdrawn": _idle("{tool} was cancelled before a worker took it up"),
    "call.dropped": _failed("{tool} reached no worker that has it"),
    "attempt.applied": _done("Attempt {attempt} returned a receipt"),
    "attempt.unknown": _person("Attempt {attempt} gave no answer", "question"),
    "attempt.not_applied": _failed("Attempt {attempt} changed nothing"),
    "attempt.failed": _failed("Attempt {attempt} ended with an error"),
    "call.redeclared": _idle("Its caller now has another version of {tool}", "pen"),
    "attempt.not_sent": _idle("Attempt {attempt} was never sent", "stop"),
    "attempt.ruled_out": _idle("Attempt {attempt} was ruled out", "stop"),
    "request.opened": _person("Asked for a decision"),
    "vote.approve": _done("Approved"),
    "vote.narrowed": _done("Approved, with a narrower scope"),
    "vote.excluding": _done("All but {left_out} of the items approved"),
    "vote.deny": _idle("Denied", "stop"),
    "vote.request_changes": _idle("Changes requested", "back"),
    "vote.voided": _person("The approval of {voter} became void", "alert"),
    "request.granted": _done("Granted"),
    "request.used": _done("The grant was spent"),
    "request.denied": _idle("The request was closed as denied", "stop"),
    "request.returned": _idle("The request went back to the job", "back"),
    "request.expired": _idle("The request expired", "clock"),
    "request.revoked": _idle("The grant was revoked", "stop"),
    "request.stale": _person("The request went stale", "alert"),
    "request.cancelled": _idle("The request was cancelled", "stop"),
    "request.tightened": _idle("The rules now ask more of the request", "lock"),
    "request.by_rule": _done("Granted by rule: {rule}"),
    "batch.proposed": _idle("Proposed a batch of {size}", "pen"),
    "batch.refused": _idle("{count} of the writes dropped", "stop"),
    "batch.proposed.large": _idle("Proposed a batch", "pen"),
    "batch.refused.large": _idle("Many of the writes dropped", "stop"),
    "vote.cast.large": _done("Approved, with a narrower scope"),
    "item.drafted": _idle("Drafted an item", "pen"),
    "item.used": _done("An item's grant was spent"),
    "item.stale": _person("An item went stale", "alert"),
    "item.expired": _idle("An item expired", "clock"),
    "item.cancelled": _idle("An item was cancelled", "stop"),
    "call.let_go": _idle("Stopped looking for {tool}, which an owner had ruled out", "stop"),
    "coverage.done": _idle("Reported its coverage", "flag"),
    "cost.done": _idle("Reported a cost of ${result}", "flag"),
    "context.done": _idle("Gave a model the task {subject}", "flag"),
    "reply.pending": _idle("Asked {subject}", "arrow"),
    "reply.setback": _idle("No usable reply from {model}", "alert"),
    "reply.done": _idle("{subject} replied", "back"),
    "reply.imported": _idle("A reply was imported", "back"),
    "summary.pending": _idle("Asked {subject} for a summary", "arrow"),
    "summary.setback": _idle("No usable summary from {model}", "alert"),
    "summary.done": _idle("{subject} summarised its work so far", "flag"),
    "result.done": _idle("Told the model the result of {subject}", "arrow"),
    "note.done": _idle("Told the model that its answer was not taken", "back"),
    "note.check": _person("The check did not hold, so the model was sent back", "back"),
    "note.import": _idle("A message was imported", "back"),
    "think.done": _done("The model finished the task {subject}"),
    "child.started": _idle("Started the child {job}", "play"),
    "budget.extended": _done("The budget was extended"),
    "run.scheduled": _idle("It is for the slot at {subject}", "clock"),
    "run.exported": _idle("Exported as a copy", "out"),
    "run.handed_over": _idle("Handed over, to be resumed elsewhere", "out"),
    "run.imported": _person("Imported", "arrow"),
    "run.imported_as_ended": _idle("It had ended {state} before it was imported"),
    "run.confirmed": _idle("Its parent has asked for it on this install", "play"),
    "calls.confirmed": _idle("The job has made the imported calls on this install", "pen"),
    "run.superseded": _idle("Another export of its source was imported in its place", "back"),
    "record.imported": _idle("Imported the record of {subject}", "arrow"),
    "calls.imported": _idle("Imported {count} of its writes", "arrow"),
    "run.renamed": _idle("{old} was renamed to {new}", "pen"),
    "run.erased": _idle("Its contents were erased"),
    "secret.removed": _idle("A secret that was sent to it was removed from its record"),
    "run.restored": _person("The store was restored from a backup", "back"),
    "call.suspected": _person("{tool} may have been sent after the backup", "question"),
    "vote.cast": _idle("Voted on", "person"),
    "acceptance.asked": _person("Asked {subject} to accept the work"),
    "notice.first": _idle("Queued a notice", "arrow"),
    "notice.reminder": _idle("Queued a reminder", "clock"),
    "notice.owner": _person("Nobody had answered, so it was raised to the owner"),
    "notice.deputy": _person("Nobody had answered, so it was raised to the deputy"),
    "run.accepted": _done("Accepted"),
    "read_back.confirmed": _done("The target shows what {tool} wrote"),
    "read_back.failed": _person("{tool} did not read back", "alert"),
    "check.held": _done("The check held"),
    "check.failed": _idle("The check did not hold", "eye"),
    "escalation.opened": _person("Escalated", "alert"),
    "escalation.answered": _idle("Escalation answered: {choice}", "person"),
    "escalation.resolved": _done("Escalation resolved: {choice}"),
}
# Each of these only repeats, for the record, what the event beside it says.
_ROUTINE = (
    *("lease.taken", "run.parked", "request.granted", "request.used"),
    *("request.denied", "request.returned", "attempt.applied", "result.done", "record.imported"),
    "call.received",
)
# The actor of each of these only set it off, by voting last or by looking first. The events beside it say whose it is.
_UNCREDITED = (
    *("batch.refused", "call.refused", "request.granted", "request.tightened"),
    *("request.expired", "request.stale", "item.expired", "item.stale", "run.started_from"),
)
_PAGES = {"request": "request", "vote": "request", "escalation": "escalation", "child": "run"}
_ABOUT_ANOTHER_RUN = ("run.started_again", "run.started_from")


@dataclass(frozen=True)
class Entry:
    """One line of a timeline: an event, or `times` like events in a row."""

    number: int
    at: datetime
    kind: str
    actor: str
    subject: str
    status: Status
    note: str
    facts: dict[str, Any] | None
    """The event's payload, or None if it is too large to load with the rest."""
    times: int = 1

    @property
    def shows_facts(self) -> bool:
        """Return whether the timeline shows the facts.

        A request has its own page, and a list of a batch's items belongs on that.
        """
        lists_items = self.kind.startswith(("batch.", "calls.", "run.handed_over", "run.erased")) or bool(
            self.facts and self.facts.get("exclude")
        )
        return bool(self.facts) and self.kind not in ("request.opened", "item.drafted") and not lists_items

    @property
    def credited_to(self) -> str:
        """Return the actor whose choice it was, if it was anyone's."""
        return "" if self.kind in _UNCREDITED else self.actor

    @property
    def listed_facts(self) -> dict[str, Any]:
        """Return the facts without the traceback, which has a place of its own."""
        return {name: value for name, value in (self.facts or {}).items() if name != "traceback"}

    @property
    def traceback(self) -> str:
        return str((self.facts or {}).get("traceback") or "")

    @property
    def warnings(self) -> list[str]:
        """Return the warnings that a voter was shown."""
        return list((self.facts or {}).get("warnings") or []) if self.kind == "vote.cast" else []

    @property
    def route(self) -> str:
        """Return the URL name of the subject's page, or "" if it has none."""
        return "run" if self.kind in _ABOUT_ANOTHER_RUN else _PAGES.get(self.kind.partition(".")[0], "")


@dataclass(frozen=True)
class Timeline:
    entries: list[Entry]
    earlier: int | None
    """The `before` of the window that precedes this one."""


def of(run: Run, *, before: int | None, everything: bool) -> Timeline:
    """Return one window of a run's timeline.

    Unless `everything` is set, routine events are hidden and repeats are merged.
    """
    hidden = None if everything else _routine(run)
    logged = history.latest_events(run.id, WINDOW + 1, before=before, without=hidden)
    entries: list[Entry] = []
    for each in entries_of(run.id, logged[-WINDOW:]):
        last = entries[-1] if entries and not everything else None
        if last and last.kind == each.kind and (each.kind.startswith("check.") or _is_same_read(last, each)):
            entries[-1] = replace(each, times=last.times + 1)
        else:
            entries.append(each)
    return Timeline(entries, logged[1].number if len(logged) > WINDOW else None)


def entries_of(run_id: UUID, logged: Sequence[LoggedEvent]) -> list[Entry]:
    """Return an entry for each event.

    A vote's database row says whether it narrowed, and labels the vote if its event's facts are too large to load or
    are erased.
    """
    votes = [each for each in logged if each.kind == "vote.cast"]
    own = approvals.self_approvals(run_id) if any(each.text in (None, "{}") for each in votes) else set()
    may_narrow = any(each.text is None or codec.loads(each.text).get("narrow") for each in votes)
    plain = approvals.plain_approvals(run_id) if may_narrow else set()
    void = approvals.uncounted_approvals({UUID(each.subject) for each in votes}) if votes else set()
    entries = []
    for each in logged:
        if each.kind != "vote.cast":
            entries.append(entry(each))
            continue
        vote = (each.subject, each.actor, each.at)
        status = entry(each, self_approved=(each.subject, each.actor) in own, plain=vote in plain)
        entries.append(replace(status, status=_idle(f"{status.status.word} (void)")) if vote in void else status)
    return entries


def entry(event: LoggedEvent, *, self_approved: bool = False, plain: bool = False) -> Entry:
    """Put one event into words. `plain` says that a vote is known to have narrowed nothing."""
    facts = codec.loads(event.text) if event.text else None
    known = facts or {}
    variant = _variant(event.kind, known) if facts is not None else f"{event.kind}.large"
    if plain and variant in ("vote.narrowed", "vote.cast.large"):
        variant = "vote.approve"
    status = _WORDING.get(variant) or _WORDING.get(event.kind) or _idle(event.kind)
    choice = str(known.get("choice") or "by events").replace("_", " ")
    named = {"subject": event.subject, "choice": choice, "left_out": len(known.get("exclude", []))}
    word = status.word.format_map(defaultdict(lambda: "…", {**known, **named, "model": event.subject or "any model"}))
    if self_approved or known.get("self_approved"):
        word += " (self-approved)"
    notes = [known.get(key) for key in ("summary", "reason", "why", "detail")]
    if event.kind == "notice.raised" and (reached := [*known.get("people", []), *known.get("channels", [])]):
        notes.append(f"For {', '.join(reached)}.")
    note = next(filter(None, [*notes, known.get("proposal", {}).get("summary")]), "")
    return Entry(
        event.number, event.at, event.kind, event.actor, event.subject, replace(status, word=word), note, facts
    )


def _routine(run: Run) -> Q:
    """Return a filter for the events that the timeline hides by default.

    An item's events are on its batch's page. A grant by rule is kept, since no vote beside it shows the decision.
    """
    by_rule = Q(kind="request.granted", subject__in=approvals.granted_by_rule(run.id, WINDOW))
    return (Q(kind__in=_ROUTINE) & ~by_rule) | history.about_items(run.id)


def _is_same_read(last: Entry, each: Entry) -> bool:
    return each.kind == "read.done" and last.subject == each.subject


def _variant(kind: str, facts: dict[str, Any]) -> str:
    """Return the key of an event's wording, which for some kinds depends on its facts."""
    if kind == "notice.raised":
        return f"notice.{facts.get('rung')}"
    if kind == "request.granted" and facts.get("rule"):
        return "request.by_rule"
    if kind == "vote.cast" and facts.get("exclude"):
        return "vote.excluding"
    if kind == "vote.cast":
        return "vote.narrowed" if facts.get("narrow") else f"vote.{facts.get('decision')}"
    if kind in ("reply.pending", "summary.pending") and facts.get("reason"):
        return kind.replace("pending", "setback")
    if kind == "reply.done" and facts.get("imported"):
        return "reply.imported"
    if kind == "note.done":
        return f"note.{facts.get('about')}"
    if kind == "signal.done" and facts.get("timed_out"):
        return "signal.timed_out"
    return "call.found" if kind == "call.looked_up" and facts.get("found") else kind
