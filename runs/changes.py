"""The transaction in which a run changes: its row locked, the clock read after that, its events appended.

Whatever belongs to a run (steps, calls, requests, grants, escalations) is changed only inside one of these,
so the run's row is the lock for all of it. The whole order is: control lock, run, target, `once` name.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from uuid import UUID

from django.db import transaction

from audit import clock, control
from audit.actions import Chain
from runs.models import Run
from runs.states import FINAL, RUN_MOVES, RunState, check_move


@dataclass
class Change(Chain):
    run: Run

    def move(self, state: RunState, reason: str = "") -> None:
        check_move(RUN_MOVES, self.run.state, state)
        self.run.state, self.run.reason, self.run.waiting_for = state, reason, ""
        self.run.blocked_on = None
        if state in FINAL:
            self.run.finished_at = self.now
            self.run.needs, self.run.needs_since = "", None

    def wake(self) -> None:
        """Makes a worker look. One that holds the run now cannot park it without looking again."""
        self.run.wakes += 1
        if not self.run.leased_by:
            self.run.due_at = min(self.run.due_at or self.now, self.now)
            if self.run.state == RunState.WAITING:
                self.move(RunState.QUEUED)

    def go_on(self) -> None:
        """Sets a paused or escalated run moving again."""
        self.move(RunState.RUNNING if self.run.leased_by else RunState.QUEUED)
        self.wake()


@contextmanager
def changing(run_id: UUID, actor: str, *, under_control: bool = False) -> Iterator[Change]:
    """`under_control` keeps roles from changing until the commit."""
    with transaction.atomic():
        if under_control:
            control.share()
        run = Run.objects.select_for_update(no_key=True).defer("input", "result").get(pk=run_id)
        before = dict(vars(run))
        change = Change(str(run.id), run.events, run.head, clock.now(), actor, run)
        yield change
        if change.length != run.events:
            run.events, run.head, run.updated_at = change.length, change.head, change.now
        changed = {
            name: value
            for name, value in vars(run).items()
            if not name.startswith("_") and (name not in before or before[name] != value)
        }
        if changed:
            Run.objects.filter(pk=run_id).update(**changed)
