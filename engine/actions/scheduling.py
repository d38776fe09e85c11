"""Pausing and resuming a job's schedule. Its terms are code."""

from engine.actions import inputs
from principals.models import Account
from principals.queries import rights_of
from principals.roles import Right
from runs import queries
from runs.actions import schedules


def pause(account: Account, job: str, reason: str = "") -> None:
    """No slot starts until it is resumed. A run that has started goes on."""
    reason = inputs.reason(reason, required=False)
    _require_steering(account, job)
    with schedules.changing_schedule(job, account.actor) as (chain, schedule):
        if schedule.paused_by_id is None:
            schedules.pause(chain, schedule, account, reason)


def resume(account: Account, job: str) -> None:
    """From the next slot. Those that passed meanwhile are not made up for."""
    _require_steering(account, job)
    with schedules.changing_schedule(job, account.actor) as (chain, schedule):
        if schedule.paused_by_id is not None:
            schedules.resume(chain, schedule)


def _require_steering(account: Account, job: str) -> None:
    rights = rights_of(account)
    queries.require(rights, Right.STEER, queries.visible_schedule(rights, job).job_id)
