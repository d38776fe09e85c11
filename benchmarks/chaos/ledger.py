"""The target's own durable record: what was approved, what was sent, and what took effect. Narrows never sees it."""

import json
import sqlite3
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict

Contract = Literal["plain", "keyed", "lookup", "both"]
CONTRACTS: tuple[Contract, ...] = ("plain", "keyed", "lookup", "both")

_SCHEMA = """
PRAGMA journal_mode=WAL;
PRAGMA synchronous=FULL;
CREATE TABLE IF NOT EXISTS approvals (number INTEGER PRIMARY KEY, payment TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS effects (id INTEGER PRIMARY KEY, number, key, payment, approved, at);
CREATE TABLE IF NOT EXISTS sends (number, pid, arrived, answered, outcome, effect_at);
CREATE INDEX IF NOT EXISTS effects_by_key ON effects (key);
CREATE INDEX IF NOT EXISTS effects_by_number ON effects (number);
"""


class Payment(TypedDict):
    number: int
    account: str
    cents: int
    regions: list[str]


class Order(TypedDict):
    """A write as the target receives it."""

    contract: Contract
    key: str
    deadline: float
    pid: int
    payment: Payment


@dataclass(frozen=True)
class Effect:
    number: int
    approved: bool
    """Whether exactly this payment had been approved when it took effect."""


@dataclass(frozen=True)
class Send:
    number: int
    pid: int
    arrived: float
    answered: float
    outcome: Literal["applied", "same_key", "too_late"]
    effect_at: float


class Ledger:
    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self._lock = threading.Lock()

    def close(self) -> None:
        self._db.close()

    def approve(self, payment: Payment) -> None:
        with self._lock:
            self._db.execute("REPLACE INTO approvals VALUES (?, ?)", [payment["number"], _text(payment)])

    def take(self, order: Order) -> tuple[Literal["applied", "same_key", "too_late"], int | None]:
        """Keeps only the promise that the contract names. A plain write takes effect whenever it arrives."""
        payment, contract = order["payment"], order["contract"]
        with self._lock:
            if contract in ("keyed", "both") and (earlier := self._first("key", order["key"])):
                return "same_key", earlier
            # This is what makes `settles=` true of a target that has a lookup and ignores no repeats.
            if contract == "lookup" and time.time() > order["deadline"]:
                return "too_late", None
            approval = "SELECT 1 FROM approvals WHERE number = ? AND payment = ?"
            approved = bool(self._db.execute(approval, [payment["number"], _text(payment)]).fetchone())
            row = [payment["number"], order["key"], _text(payment), approved, time.time()]
            return "applied", self._db.execute("INSERT INTO effects VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid

    def note(self, send: Send) -> None:
        with self._lock:
            self._db.execute("INSERT INTO sends VALUES (?, ?, ?, ?, ?, ?)", list(vars(send).values()))

    def find(self, by: Literal["key", "number"], value: str | int) -> int | None:
        with self._lock:
            return self._first(by, value)

    def approvals(self) -> set[int]:
        return {number for (number,) in self._db.execute("SELECT number FROM approvals")}

    def effects(self) -> list[Effect]:
        return [Effect(number, bool(ok)) for number, ok in self._db.execute("SELECT number, approved FROM effects")]

    def sends(self) -> list[Send]:
        return [Send(*row) for row in self._db.execute("SELECT * FROM sends")]

    def _first(self, by: Literal["key", "number"], value: str | int) -> int | None:
        first: int | None = self._db.execute(f"SELECT min(id) FROM effects WHERE {by} = ?", [value]).fetchone()[0]
        return first


def _text(payment: Payment) -> str:
    return json.dumps({**payment, "regions": sorted(payment["regions"])}, sort_keys=True)
