"""The application: two gated functions, and a process that calls one of them and may be killed on the way."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.synchronize import Barrier
from threading import BrokenBarrierError
from typing import Annotated

import httpx

from benchmarks.callers.ledger import Entry, Ledger
from benchmarks.callers.plan import ASKED_CENTS, Fault, Trial
from narrows import App, Denied, Lower, Pending, current_call

APP = "billing"
_TIMEOUT_SECONDS = 5
_RIVAL_SECONDS = 10

app = App(APP)


@dataclass(frozen=True)
class Bank:
    """The way to the target, for a caller that is to meet this fault."""

    ledger: Ledger
    fault: Fault | None

    def pay(self, payment: str, cents: int) -> str:
        self.die_at(Fault.AFTER_CLAIM)
        self.ledger.add(Entry("effect", payment, cents, current_call().key))
        self.die_at(Fault.AFTER_EFFECT)
        return current_call().key

    def die_at(self, place: Fault) -> None:
        if self.fault == place:
            os.kill(os.getpid(), signal.SIGKILL)


@app.write(target="payment/{payment}", local=["bank"], timeout=_TIMEOUT_SECONDS)
def pay_blindly(bank: Bank, payment: str, cents: Annotated[int, Lower(to=1)]) -> str:
    return bank.pay(payment, cents)


@app.write(target="payment/{payment}", local=["bank"], timeout=_TIMEOUT_SECONDS)
def pay_with_lookup(bank: Bank, payment: str, cents: Annotated[int, Lower(to=1)]) -> str:
    return bank.pay(payment, cents)


@pay_with_lookup.lookup(settles=1)
def _(bank: Bank) -> str | None:
    key = current_call().key
    return key if any(entry.key == key for entry in bank.ledger.entries()) else None


# Worked out before the callers are forked, since it takes as long as a call.
for gated in app.writes.values():
    gated.tool.declared()


def call(url: str, token: str, trial: Trial, bank: Bank, wait: float, rival: Barrier | None) -> None:
    """Make the trial's call. With a `rival`, the first request and the first claim each wait for the rival's."""
    os.environ.update(NARROWS_URL=url, NARROWS_TOKEN=token)
    to_meet_at = {"calls", "claim"} if trial.fault == Fault.RACE and wait else {"calls"}

    def before_sending(request: httpx.Request) -> None:
        operation = request.url.path.rpartition("/")[2]
        if operation == "claim":
            bank.die_at(Fault.BEFORE_CLAIM)
        if rival and operation in to_meet_at:
            to_meet_at.remove(operation)
            with suppress(BrokenBarrierError):
                rival.wait(_RIVAL_SECONDS)

    app.connection.client().event_hooks["request"].append(before_sending)
    pay = pay_with_lookup if trial.has_lookup else pay_blindly
    with suppress(Pending, Denied):
        pay.using(key=trial.payment, wait=wait)(bank, trial.payment, ASKED_CENTS)
