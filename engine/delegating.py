"""Children: runs that a job starts and waits for. They may write, so they take places in its order of writes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from engine.agent import conversation
from engine.agent.entries import Entry
from engine.catalog import AnyJob
from engine.nudging import nudge
from engine.remit import Remit
from engine.stages.reading import public_name
from engine.stops import Suspend, Woken
from engine.turn import Turn
from narrows import Failed, NarrowsError, NotAllowed, PreparedJob, codec, errors, limits
from narrows.codec import Arguments
from runs import budgets, queries
from runs.actions import children, importing
from runs.actions.leases import Stop
from runs.budgets import Measure
from runs.models import Run
from runs.states import Wait


@dataclass(frozen=True)
class Continued(PreparedJob[Any]):
    """With the conversation that the child had had elsewhere, if it was imported in the middle of one."""

    entries: Sequence[Entry] = ()


@dataclass(frozen=True)
class Admitted:
    job: AnyJob
    arguments: Arguments
    entries: Sequence[Entry]


def admit(turn: Turn, remit: Remit, prepared: PreparedJob[Any]) -> Admitted | NarrowsError:
    try:
        arguments = prepared.job.parameters.normalise(prepared.given, stored=prepared.as_data)
        remit.require(prepared.job, arguments)
        limits.enforce("delegation_depth", turn.run.depth + 1, f"The depth of {prepared.job.name}")
    except Failed as failure:
        error: NarrowsError = getattr(errors, public_name(failure))(failure.reason)
        return error
    except limits.LimitExceeded as excess:
        return NotAllowed(str(excess))
    return Admitted(prepared.job, arguments, prepared.entries if isinstance(prepared, Continued) else ())


def start(turn: Turn, remit: Remit, admitted: Sequence[Admitted], position: int) -> Suspend:
    """All in one commit."""
    while True:
        with suppress(Woken), turn.deciding() as change:
            turn.require_running()
            turn.afford({**budgets.times(budgets.CALL, len(admitted)), Measure.DEPTH: turn.run.depth + 1})
            for place, child in enumerate(admitted, position):
                name, budget = child.job.name, child.job.budget
                started = children.start(change, name, child.arguments, budget, position=place, bounds=remit.text())
                if child.entries:
                    conversation.seed(started, child.entries)
                nudge(started.run.id)
            return _waiting()


def confirm(turn: Turn, remit: Remit, imported: Sequence[Run]) -> Suspend:
    """The job has now asked for these children here. They get its bounds, whatever the file said."""
    with turn.changing() as change:
        turn.require_running()
        for child in imported:
            if child.unconfirmed:
                importing.confirm_child(change.of(child.id), remit.text())
                nudge(child.id)
    return _waiting()


def wait_for_children(turn: Turn) -> None:
    if queries.has_unsettled_children(turn.run):
        raise _waiting()


def outcome(child: Run, job: AnyJob) -> Any:
    if child.error:
        return getattr(errors, child.error)(f"{job.name} ended {child.state}. {child.reason}")
    return codec.restore(job.result, codec.loads(child.result))


def _waiting() -> Suspend:
    return Suspend(Stop(Wait.CHILDREN, "Waiting for its children."))
