"""Decides who may send a run a signal: whoever started it or may steer it, and the agents that its job names."""

from typing import Any

from narrows import Signal
from narrows.values import codec
from narrows_server.audit.queries import events
from narrows_server.engine.jobs.catalog import AnyJob
from narrows_server.principals.queries import is_named
from narrows_server.principals.roles import Right, Rights
from narrows_server.runs.history import event_facts
from narrows_server.runs.models import Run
from narrows_server.runs.models import Signal as SentSignal


def names_sender(job: AnyJob | None, run: Run, name: str, rights: Rights) -> bool:
    """Return whether the job lets an agent that cannot see the run send it this signal.

    A signal that is declared inside the job is unknown to the server until the run first waits for it.
    """
    if rights.acts_for or not rights.may(Right.START, run.root_job_id):
        return False
    declared = job.signals.get(name) if job else None
    recorded = event_facts(run.id, "signal.pending", codec.clean(name)).get("senders", [])
    return is_named(rights.name, [*(declared.senders if declared else []), *recorded])


def objection_to(sent: SentSignal, run: Run, signal: Signal[Any]) -> str:
    """Return why the job must not read a signal that was kept for it, or "".

    The `Signal` that waits has the last word. It may differ from the one that the server knew, as after a deploy.
    A person could only send it with the right to steer the run.
    """
    actor = events(run.id).filter(kind="signal.sent", payload=sent.payload_id).get().actor
    kind, _, sender = actor.partition(":")
    if kind != "agent" or actor == run.started_by.actor or is_named(sender, signal.senders):
        return ""
    return f"{sender} did not start this run, and is not an enabled sender of the signal {signal.name}."
