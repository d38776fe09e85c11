"""Works out what became of a command whose exit code does not show it.

`git push | tail` exits 0 even if the push fails. git moves a remote-tracking branch only when its push succeeds, so
that says what happened. Other programs leave no such trace, and their receipt carries a caution.
"""

from pathlib import Path
from typing import NamedTuple

from narrows.coding_agents.attempts import WatchedPush
from narrows.coding_agents.calls import Ending, ToolCall
from narrows.coding_agents.held.context import commands, push_destinations
from narrows.coding_agents.held.context.commands import Part
from narrows.coding_agents.held.context.repositories import Repository
from narrows.hook_rules.judge import Hold
from narrows.shell.exit_codes import Cover

_PUSH_FAILED = Ending("failed", "The command exited 0, and its push did not move the remote's branch.")
_PUSH_IN_DOUBT = Ending("unknown", "The command exited 0, which does not show whether its push succeeded.")


class Doubts(NamedTuple):
    """What an exit code of 0 will leave open."""

    starts_background_work: bool = False
    may_hide_failure: bool = False
    pushes: tuple[WatchedPush | None, ...] = ()


def doubts_of(call: ToolCall, holds: list[Hold]) -> Doubts:
    """Return the doubts about a call that is about to run."""
    if call.kind != "shell":
        return Doubts()
    held = [part for part in commands.parts(call, holds) if part.is_held]
    is_each_found = {part.command.text for part in held} == {hold.part for hold in holds}
    hidden = [part for part in held if part.cover == Cover.HIDDEN]
    return Doubts(
        starts_background_work=any(part.cover == Cover.BACKGROUND for part in held),
        may_hide_failure=not is_each_found or not all(part.is_push for part in hidden),
        pushes=tuple(_watch(part) for part in hidden if part.is_push),
    )


def after_pushes(pushes: tuple[WatchedPush | None, ...], ending: Ending) -> Ending:
    """Return the ending of a command that has just exited 0, as its pushes bear it out."""
    endings = {_ending_of(WatchedPush(*push)) if push else _PUSH_IN_DOUBT for push in pushes}
    return next((each for each in (_PUSH_IN_DOUBT, _PUSH_FAILED) if each in endings), ending)


def _watch(part: Part) -> WatchedPush | None:
    """Return what to compare after the push, or None if no remote-tracking branch will show it."""
    repository = Repository.around(part.directory) if part.directory else None
    tracked = push_destinations.tracked_by(part)
    if repository is None or tracked is None:
        return None
    source, tracking = tracked
    return WatchedPush(str(repository.root), source, tracking, repository.commit_of(tracking))


def _ending_of(push: WatchedPush) -> Ending | None:
    """Return None if the push succeeded."""
    repository = Repository(Path(push.repository))
    now, sent = repository.commit_of(push.tracking), push.source and repository.commit_of(push.source)
    # A push with no source deletes its branch.
    if now == sent and (now or (push.was and not push.source)):
        return None
    return _PUSH_FAILED if now and now == push.was else _PUSH_IN_DOUBT
