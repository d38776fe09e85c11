"""The trials, and what each must come to."""

from dataclasses import dataclass
from enum import StrEnum

ASKED_CENTS = 900
NARROWED_CENTS = 400


class Fault(StrEnum):
    BEFORE_CLAIM = "killed before the claim"
    AFTER_CLAIM = "killed after the claim"
    AFTER_EFFECT = "killed after the effect"
    RACE = "raced"
    DENIAL = "denied"


@dataclass(frozen=True)
class Trial:
    """One write, to a payment of its own. The payment is also the write's key."""

    payment: str
    fault: Fault
    has_lookup: bool
    granted_cents: int

    @property
    def group(self) -> str:
        return f"{self.fault}, {'with' if self.has_lookup else 'no'} lookup"

    @property
    def expected(self) -> tuple[str, int]:
        """The state in which its call must end, and its number of effects."""
        if self.fault == Fault.DENIAL:
            return "refused", 0
        if self.has_lookup or self.fault in (Fault.BEFORE_CLAIM, Fault.RACE):
            return "applied", 1
        return "unknown", int(self.fault == Fault.AFTER_EFFECT)


def trials(times: int) -> list[Trial]:
    """Return each kill and the race `times` times for each tool, and a tenth as many denials. A third are narrowed."""
    found: list[Trial] = []
    for turn in range(times):
        faults = [fault for fault in Fault if fault != Fault.DENIAL or turn % 10 == 0]
        cents = NARROWED_CENTS if turn % 3 == 0 else ASKED_CENTS
        for fault in faults:
            for has_lookup in (False, True):
                found.append(Trial(f"p{len(found)}", fault, has_lookup, cents))
    return found
