"""The ways in which a drill disturbs a write."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import get_args

from narrows.testing.values import Call, Point


class Upset(Enum):
    CRASH = "crash"
    REQUEST_EXPIRES = "request expires"
    GRANT_EXPIRES = "grant expires"
    DENIED = "denied"
    RETURNED = "changes requested"
    REVOKED = "grant revoked"
    CANCELLED_PENDING = "cancelled while pending"
    CANCELLED_GRANTED = "cancelled once granted"
    CANCELLED_IN_FLIGHT = "cancelled after a crash"


_SHOULD_STILL_FINISH = (Upset.CRASH, Upset.REQUEST_EXPIRES, Upset.GRANT_EXPIRES)
_EITHER_SIDE_OF_THE_EFFECT: tuple[Point, ...] = ("before_effect", "after_effect")


@dataclass(frozen=True)
class Scenario:
    """One upset, to one write. Without an upset, it is the run that the others are compared with."""

    name: str = "undisturbed"
    upset: Upset | None = None
    tool: str = ""
    occurrence: int = 0
    """Which of the run's calls of that tool, from 0, among those that get as far as a request."""
    point: Point | None = None

    @property
    def should_finish(self) -> bool:
        """Whether the run must end as it does undisturbed."""
        return self.upset in _SHOULD_STILL_FINISH


def for_writes(calls: Sequence[Call]) -> Iterator[Scenario]:
    tools = [call.tool for call in calls]
    for position, call in enumerate(calls):
        tool, occurrence = call.tool, tools[:position].count(call.tool)
        label = f"{tool} #{occurrence + 1}" if tools.count(tool) > 1 else tool
        if not call.attempts:
            continue
        for point in get_args(Point):
            if call.state == "applied" or point != "after_read_back":
                yield Scenario(f"{label}: crash {point}", Upset.CRASH, tool, occurrence, point)
        for upset in Upset:
            if upset is Upset.CANCELLED_IN_FLIGHT:
                for point in _EITHER_SIDE_OF_THE_EFFECT:
                    yield Scenario(f"{label}: {upset.value} {point}", upset, tool, occurrence, point)
            elif upset is not Upset.CRASH:
                yield Scenario(f"{label}: {upset.value}", upset, tool, occurrence)
