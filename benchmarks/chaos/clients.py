"""The agent that starts the runs, the operator who votes and the owner who answers, all over the REST API."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from benchmarks.chaos.plan import Case
from benchmarks.chaos.target import Target
from benchmarks.deployment import Api

_POLL_SECONDS = 0.1


class Clients:
    def __init__(self, cases: Sequence[Case], agent: Api, operator: Api, target: Target) -> None:
        self._cases, self._agent, self._operator, self._target = cases, agent, operator, target
        self._loops: list[Future[None]] = []
        self.released = 0
        """How many runs the agent may start."""
        self.runs: list[str] = []
        self.decided: set[int] = set()

    @contextmanager
    def working(self) -> Iterator[None]:
        done = threading.Event()

        def repeat(work: Callable[[], bool]) -> None:
            while not done.is_set():
                if not work():
                    done.wait(_POLL_SECONDS)

        with ThreadPoolExecutor() as threads:
            self._loops = [threads.submit(repeat, work) for work in (self._start_one, self._vote_on_pending)]
            try:
                yield
            finally:
                done.set()

    def check(self) -> None:
        """Raises whatever has stopped a client."""
        for loop in self._loops:
            if loop.done():
                loop.result()

    def answer_escalations(self) -> None:
        """Only for when no write can still be on its way: until then, absent does not mean that it did not happen."""
        for escalation in self._operator.every("escalations", "state=open"):
            if escalation["kind"] == "unknown_outcome":
                receipt = self._target.ask("by_key", escalation["key"])
                answer = {"choice": "applied", "receipt": receipt} if receipt else {"choice": "not_applied"}
                path = f"/escalations/{escalation['id']}/resolve"
                self._operator.ask("POST", path, {**answer, "reason": "Checked at the target."})

    def _start_one(self) -> bool:
        if (number := len(self.runs)) >= self.released:
            return False
        case = self._cases[number]
        body = {"job": "payout", "input": {"contract": case.contract, **case.asked}}
        self.runs.append(self._agent.ask("POST", "/runs", body, key=f"payment-{number}")["id"])
        return True

    def _vote_on_pending(self) -> bool:
        pending = self._operator.every("requests", "state=pending")
        for request in reversed(pending):
            self._vote(request)
        return bool(pending)

    def _vote(self, request: Any) -> None:
        number = request["arguments"]["number"]
        case = self._cases[number]
        if case.approved is None:
            vote: dict[str, object] = {"decision": "deny", "reason": "Not this one."}
        else:
            self._target.ask("approve", case.approved)
            # A second request, after "it did not happen", already shows the narrowed payment.
            vote = {"decision": "approve", "narrow": case.narrowing}
        self._operator.ask("POST", f"/requests/{request['id']}/votes", {"digest": request["digest"], **vote})
        self.decided.add(number)
