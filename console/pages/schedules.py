"""The schedule on a job's page."""

from dataclasses import dataclass
from datetime import datetime

from django.http import QueryDict

from console.pages import tones
from console.pages.tones import Status
from console.pages.visits import Visit
from engine.actions import scheduling
from narrows.problems import Invalid, NotFound
from narrows.schedules import Timetable
from principals.roles import Right
from runs import queries
from runs.models import Slot
from runs.states import SlotState

_SHOWN_SLOTS = 10
_NOT_STARTED: dict[str, Status] = {
    SlotState.SKIPPED: tones.inactive("Skipped"),
    SlotState.MISSED: tones.failed("Missed"),
}


@dataclass(frozen=True)
class Card:
    terms: Timetable
    next_at: datetime | None
    paused_by: str
    reason: str
    slots: list[tuple[Slot, Status]]
    may_steer: bool


def card(visit: Visit, job: str) -> Card | None:
    try:
        schedule = queries.visible_schedule(visit.rights, job)
    except NotFound:
        return None
    slots = queries.latest_slots(schedule)[:_SHOWN_SLOTS]
    return Card(
        Timetable.parse(schedule.terms),
        schedule.next_at,
        schedule.paused_by.username if schedule.paused_by else "",
        schedule.reason,
        [(slot, tones.of_run(slot.run) if slot.run else _NOT_STARTED[slot.state]) for slot in slots],
        visit.rights.may(Right.STEER, job),
    )


def act(visit: Visit, job: str, posted: QueryDict) -> None:
    match posted["schedule"]:
        case "pause":
            scheduling.pause(visit.account, job, posted.get("reason", ""))
        case "resume":
            scheduling.resume(visit.account, job)
        case _:
            raise Invalid("invalid_action", "Choose to pause or resume the schedule.")
