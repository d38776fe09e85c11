"""Removes a secret that was sent from outside from the store and its history.

What people only read, such as a reason, is kept with a mark in the secret's place. What code would act on is refused,
so that the mark never reaches a body: the call is dropped, the signal rejected, and a run with such an input cancelled.
"""

import logging
from collections.abc import Callable
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from narrows.secret_masking import known_secrets
from narrows.values import codec
from narrows_server.approvals.models import Freeze, Rulebook, Vote
from narrows_server.approvals.rules import rule_secrets
from narrows_server.audit import payload_rewriting, queries
from narrows_server.audit.actions import Chain
from narrows_server.audit.models import Event
from narrows_server.audit.offline import rule_seals
from narrows_server.audit.offline.rewrites import PINNED, REWRITABLE_IN_SYSTEM
from narrows_server.engine.actions.run_control import cancel_run
from narrows_server.engine.maintenance import erasure
from narrows_server.runs import external_call_queries
from narrows_server.runs.actions import external_calls, steps
from narrows_server.runs.changes import Change
from narrows_server.runs.models import Attempt, Run, Schedule
from narrows_server.runs.states import CallState

log = logging.getLogger(__name__)

WORKER = "worker:"
_ADVICE = "The secret has been removed from the record. A tool gets its secrets from a credentials hook."
_RULES_ADVICE = (
    "(Narrows removed a secret from these rules. A standing rule that held it is gone, and any other is now stricter. "
    "Replace the secret, and propose the rules again.)"
)
_PROSE = {"reason", "explanation", "summary", "findings"}
"""Facts that a worker may have copied from a person's words. Its other facts are what replays return."""


def remove_secrets(change: Change) -> None:
    """Remove every known secret from a run's rows and events. The caller holds the run's lock."""
    _refuse_data_with_secrets(change)
    _conceal_rows(change)
    rewritten = _conceal_events(change)
    if rewritten:
        message = "A secret was sent to run %s, and has been removed from the store. Replace that secret."
        transaction.on_commit(lambda: log.warning(message, change.run.id, extra={"run": change.run.id}))
        transaction.on_commit(erasure.empty_sqlite_log, robust=True)


def remove_from_settings(chain: Chain) -> None:
    """Remove secrets from rules, and from the reasons that people gave for rules, freezes and paused schedules."""
    for model in (Freeze, Schedule):
        _conceal(model.objects.all(), texts=["reason"])
    _conceal(Rulebook.objects.all(), texts=["reason", "answer"])
    for book in list(Rulebook.objects.all()):
        if known_secrets.holds_secret(codec.loads(book.text)):
            _tighten(chain, book)
    texts: dict[Event, str] = {}
    events = queries.events(chain.name).filter(kind__in=REWRITABLE_IN_SYSTEM).select_related("payload")
    for event in events.iterator(100):
        facts = codec.loads(event.payload.text)
        if event.kind == rule_seals.PROPOSED and "salts" not in facts:
            continue  # Format 1 has no seal, so the verifier could not tell this from a forgery of its rules.
        if known_secrets.holds_secret([facts.get("reason"), facts.get("rules")]):
            if event.kind == rule_seals.PROPOSED:
                _blank_rules(facts)
            texts[event] = codec.dumps(facts | {"reason": known_secrets.mask_data(facts["reason"])})
    if texts:
        payload_rewriting.rewrite(chain, texts)
        transaction.on_commit(lambda: log.warning("A secret in a reason or a rule has been removed. Replace it."))


def _tighten(chain: Chain, book: Rulebook) -> None:
    """Change a version of the rules in place, on the record, and say so beside its reason."""
    rules = rule_secrets.removed_from(book.content)
    book.text, book.reason = rules.text(), f"{book.reason} {_RULES_ADVICE}"
    book.save(update_fields=["text", "reason"])
    # Without the rules, which may hold a secret that only another worker knows.
    chain.record("rules.tightened", book.job_id, version=book.version)


def _blank_rules(proposal: dict[str, Any]) -> None:
    """Replace each rule that holds a secret, and its salt, with None."""
    for kind, rules in proposal["rules"].items():
        for place, rule in enumerate(rules):
            if known_secrets.holds_secret(rule):
                rules[place] = proposal["salts"][kind][place] = None


def _refuse_data_with_secrets(change: Change) -> None:
    """Drop each waiting call, reject each unread signal and cancel the run, if its data holds a secret."""
    run = change.run
    for arrived in external_call_queries.untaken(run.id).select_related("run"):
        if known_secrets.holds_secret(codec.loads(arrived.arguments)):
            seen = external_call_queries.outcome(arrived)
            if seen.state == CallState.WAITING and seen.write is None:
                external_calls.drop(change, arrived, f"An argument holds a secret, so nothing ran. {_ADVICE}")
                change.wake()
    for signal in run.signals.filter(read_at=None).select_related("payload"):
        if known_secrets.holds_secret(codec.loads(signal.payload.text)):
            steps.mark_read(change, signal, rejected=f"It holds a secret. {_ADVICE}")
    given = Run.objects.values_list("input", flat=True).get(pk=run.id)
    if not run.is_final and known_secrets.holds_secret(codec.loads(given)):
        cancel_run(change, f"Its input holds a secret, so it cannot run. {_ADVICE}")


def _conceal_rows(change: Change) -> None:
    run = change.run
    run.reason = known_secrets.mask_text(run.reason)
    _conceal(Run.objects.filter(pk=run.id), data=["input", "result"])
    _conceal(run.outside_calls.all(), texts=["reason"], data=["arguments", "described"])
    _conceal(run.calls.all(), texts=["reason"])
    _conceal(run.calls.filter(receipt_from="owner"), data=["receipt"])
    _conceal(Attempt.objects.filter(call__run=run.id), texts=["comment"])
    _conceal(run.requests.all(), texts=["reason"])
    _conceal(Vote.objects.filter(request__run=run.id), texts=["reason", "void_reason"])
    _conceal(run.escalations.all(), texts=["reason", "summary"], data=["text"])


def _conceal(rows: QuerySet[Any], *, texts: list[str] | None = None, data: list[str] | None = None) -> None:
    """Conceal the columns that hold plain text, and those that hold JSON."""
    columns: dict[str, Callable[[str], str]] = dict.fromkeys(texts or [], known_secrets.mask_text)
    columns |= dict.fromkeys(data or [], _conceal_json)
    for row in list(rows.values("pk", *columns)):
        concealed = {name: conceal(row[name]) for name, conceal in columns.items()}
        if any(text != row[name] for name, text in concealed.items()):
            rows.model.objects.filter(pk=row["pk"]).update(**concealed)


def _conceal_json(text: str) -> str:
    data = codec.loads(text) if text else None
    return codec.dumps(known_secrets.mask_data(data)) if known_secrets.holds_secret(data) else text


def _conceal_events(change: Change) -> int:
    """Return how many events held a secret."""
    events = queries.events(change.run.id).exclude(kind__in=PINNED).select_related("payload")
    texts: dict[Event, str] = {}
    for event in events.iterator(100):
        facts = _concealed_facts(event)
        if facts is not None:
            texts[event] = codec.dumps(facts)
    if texts:
        payload_rewriting.rewrite(change, texts)
    return len(texts)


def _concealed_facts(event: Event) -> dict[str, Any] | None:
    """Return the event's facts with their secrets masked, or None if they hold none."""
    facts = codec.loads(event.payload.text)
    is_from_outside = not event.actor.startswith(WORKER) or event.kind == "run.created"
    leaking = [
        name for name in facts if (is_from_outside or name in _PROSE) and known_secrets.holds_secret(facts[name])
    ]
    return facts | {name: known_secrets.mask_data(facts[name]) for name in leaking} if leaking else None
