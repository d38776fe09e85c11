"""Everything that the seed decides: the payments, the answer to each, and the faults in their order."""

import random
from dataclasses import dataclass
from typing import Literal

from benchmarks.chaos.ledger import CONTRACTS, Contract, Payment

FaultKind = Literal["kill", "freeze", "redis_flush", "redis_stop", "postgres_restart", "postgres_crash", "web_kill"]

_REGIONS = ["ap", "eu", "sa", "us"]
_SHARED_ACCOUNTS = 10


@dataclass(frozen=True)
class Size:
    writes: int
    """Approved ones. A tenth as many again are denied."""
    lease: float
    faults: dict[FaultKind, int]
    workers: int = 3


FULL = Size(
    writes=2_000,
    lease=3,
    faults={
        "kill": 300,
        "freeze": 20,
        "redis_flush": 10,
        "redis_stop": 5,
        "postgres_restart": 3,
        "postgres_crash": 3,
        "web_kill": 5,
    },
)
SHORT = Size(
    writes=60,
    lease=2,
    faults={"kill": 10, "freeze": 1, "redis_flush": 1, "redis_stop": 1, "postgres_crash": 1},
)


@dataclass(frozen=True)
class Case:
    contract: Contract
    asked: Payment
    approved: Payment | None
    """None if it is to be denied."""

    @property
    def narrowing(self) -> dict[str, object]:
        asked = dict(self.asked)
        return {name: value for name, value in (self.approved or {}).items() if value != asked[name]}


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    after: float
    """Seconds after the payments that go with it are released."""
    aimed: bool
    """Whether it then waits for the target to have a write in flight."""
    pick: float
    """From 0 to 1: which worker."""
    leases: float
    """How long a freeze or an outage lasts."""


def cases(size: Size, seed: int) -> list[Case]:
    chance = random.Random(f"cases {seed}")
    total = size.writes + size.writes // 10
    denied = set(chance.sample(range(total), total - size.writes))
    return [_case(number, chance, denied=number in denied) for number in range(total)]


def faults(size: Size, seed: int) -> list[Fault]:
    chance = random.Random(f"faults {seed}")
    planned = [
        Fault(kind, chance.uniform(0, 1), aimed=n % 3 == 0, pick=chance.random(), leases=chance.uniform(1.5, 3))
        for kind, count in size.faults.items()
        for n in range(count)
    ]
    chance.shuffle(planned)
    return planned


def _case(number: int, chance: random.Random, *, denied: bool) -> Case:
    contract = CONTRACTS[number % len(CONTRACTS)]
    # An unknown plain write holds its account until the owner answers, which here is after the last fault.
    shares = contract != "plain" and chance.random() < 0.2
    account = f"shared-{chance.randrange(_SHARED_ACCOUNTS)}" if shares else f"own-{number}"
    asked = Payment(number=number, account=account, cents=chance.randint(100, 10_000), regions=_REGIONS)
    approved = asked.copy()
    if chance.random() < 0.3:
        approved["cents"] = chance.randrange(1, asked["cents"])
    if chance.random() < 0.3:
        approved["regions"] = sorted(chance.sample(_REGIONS, chance.randrange(1, len(_REGIONS))))
    return Case(contract, asked, None if denied else approved)
