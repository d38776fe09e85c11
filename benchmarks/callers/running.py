"""Takes every trial through its request, its vote, its fault and its reruns. Each call is a process of its own."""

import multiprocessing
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait as wait_for_any
from pathlib import Path
from typing import Any

from benchmarks.callers import caller, plan, tally
from benchmarks.callers.ledger import Entry, Ledger
from benchmarks.callers.plan import Fault, Trial
from benchmarks.callers.server import OWNER, Server, serving
from benchmarks.programs import GaveUp, until

_AT_ONCE = 4
_WAIT_SECONDS = 60


@dataclass(frozen=True)
class Result:
    wrong: dict[str, list[str]]
    figures: dict[str, object]


def run(times: int, database: str, lease_seconds: float, folder: Path) -> Result:
    trials, ledger, began = plan.trials(times), Ledger(folder / "ledger.jsonl"), time.monotonic()
    ledger.path.touch()
    with serving(folder, database, lease_seconds) as server:
        callers = _Callers(server, ledger)
        _for_each(trials, callers.ask)
        requests = {each["arguments"]["payment"]: each for each in server.owner.every("requests", "state=pending")}
        _for_each(trials, lambda trial: callers.decide_and_interrupt(trial, requests.get(trial.payment)))
        # The owner must have every unknown outcome although no caller comes back, and still have those that are left.
        unattended = _once_escalated(server)
        _for_each(trials, callers.rerun)
        finally_seen = _once_escalated(server)
    entries = ledger.entries()
    wrong = tally.wrong(trials, entries, *finally_seen)
    wrong["unknown_without_owner"] = sorted({*wrong["unknown_without_owner"], *tally.without_owner(*unattended)})
    wrong["crashed"] = callers.crashed
    figures = {
        "database": database,
        "trials": len(trials),
        "processes": len(callers.exit_codes),
        "kills": callers.exit_codes.count(-signal.SIGKILL),
        "with_owner_before_last_rerun": len(unattended[1]),
        "with_owner_at_end": len(finally_seen[1]),
        "endings": tally.endings(trials, entries, finally_seen[0]),
        "seconds": round(time.monotonic() - began),
    }
    return Result(wrong, figures)


class _Callers:
    def __init__(self, server: Server, ledger: Ledger) -> None:
        self._server, self._ledger = server, ledger
        self.exit_codes: list[int | None] = []
        self.crashed: list[str] = []
        """The payments whose caller did not end as it was meant to."""
        # Forked from a process that has only imported the application, since an import takes longer than a call.
        self._processes = multiprocessing.get_context("forkserver")
        self._processes.set_forkserver_preload([caller.__name__, "httpcore"])
        # Starting a process also collects those that have ended, which is not safe on two threads.
        self._bookkeeping = threading.Lock()

    def ask(self, trial: Trial) -> None:
        self._call(trial, callers=2 if trial.fault == Fault.RACE else 1)

    def decide_and_interrupt(self, trial: Trial, request: Any) -> None:
        """Vote, make the call meet its fault, and run it again at once, while a dead caller still has its lease."""
        if request is None:
            raise GaveUp(f"The call for {trial.payment} has left no request.")
        vote = {"decision": "deny", "reason": "Not owed."} if trial.fault == Fault.DENIAL else self._approval(trial)
        self._server.owner.ask("POST", f"/requests/{request['id']}/votes", {"digest": request["digest"], **vote})
        if trial.fault == Fault.RACE:
            self._call(trial, callers=2, wait=_WAIT_SECONDS)
        elif trial.fault != Fault.DENIAL:
            self._call(trial, wait=_WAIT_SECONDS, killed_at=trial.fault)
        self._call(trial)

    def rerun(self, trial: Trial) -> None:
        self._call(trial, wait=_WAIT_SECONDS)

    def _approval(self, trial: Trial) -> dict[str, object]:
        self._ledger.add(Entry("approval", trial.payment, trial.granted_cents))
        return {"decision": "approve", "narrow": {"cents": trial.granted_cents}}

    def _call(self, trial: Trial, *, callers: int = 1, wait: float = 0, killed_at: Fault | None = None) -> None:
        rival = self._processes.Barrier(callers) if callers > 1 else None
        arguments = (self._server.url, self._server.app_token, trial, caller.Bank(self._ledger, killed_at), wait, rival)
        processes = [self._processes.Process(target=caller.call, args=arguments, daemon=True) for _ in range(callers)]
        with self._bookkeeping:
            for process in processes:
                process.start()
        for process in processes:
            wait_for_any([process.sentinel])
            with self._bookkeeping:
                process.join()
                self.exit_codes.append(process.exitcode)
                if process.exitcode != (-signal.SIGKILL if killed_at else 0):
                    self.crashed.append(trial.payment)
                process.close()


def _for_each(trials: Sequence[Trial], step: Callable[[Trial], None]) -> None:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(step, trials))


def _once_escalated(server: Server) -> tuple[dict[str, str], set[str]]:
    """Return each payment's state, and the payments that the owner is asked about, once the leases have run out."""
    states: dict[str, str] = {}
    with_owner: set[str] = set()

    def owner_has_all() -> bool:
        nonlocal states, with_owner
        calls = {call["id"]: call for call in server.owner.every("calls")}
        states = {call["arguments"]["payment"]: call["state"] for call in calls.values()}
        asked = server.owner.every("escalations", "state=open")
        unknown = [each for each in asked if (each["kind"], each["owner"]) == ("unknown_outcome", OWNER)]
        with_owner = {calls[each["call"]]["arguments"]["payment"] for each in unknown}
        return not tally.without_owner(states, with_owner)

    with suppress(GaveUp):  # The tally names those that are left.
        until(owner_has_all, "the escalations", longest_pause=1)
    return states, with_owner
