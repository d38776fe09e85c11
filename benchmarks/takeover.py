"""How long a killed worker's run is held up, at default settings: python -m benchmarks.takeover"""

import json
import signal
import sys
import tempfile
import time
from collections import defaultdict
from itertools import count
from pathlib import Path

import click

from benchmarks.chaos import target
from benchmarks.chaos.ledger import CONTRACTS, Contract, Payment
from benchmarks.chaos.running import JOBS
from benchmarks.deployment import WORKER_IS_READY, Deployment, deployed
from benchmarks.programs import GaveUp, NotInstalled, until

PROMISED_SECONDS = 20
_WORKERS = 3


class _Trials:
    def __init__(self, deployment: Deployment, service: target.Target) -> None:
        self._deployment, self._service, self._numbers = deployment, service, count()
        self._agent, self._operator = deployment.account("agent", "agent"), deployment.account("operator", "operator")
        deployment.web()
        self._workers = [deployment.worker() for _ in range(_WORKERS)]

    def measure(self, contract: Contract) -> float | None:
        """Seconds from the kill until the run is verified or with its owner. None if the kill missed the write.

        The write starts just after its lease was taken, so nearly all of the lease is left: the worst case.
        """
        for worker in self._workers:
            worker.says(WORKER_IS_READY)
        run = self._approved_run(contract)
        while not (writers := self._service.writers()):
            if self._ending(run):
                return None
        victim = next(worker for worker in self._workers if worker.pid in writers)
        victim.kill()
        killed_at, landed = time.monotonic(), victim.pid in self._service.writers()
        self._workers[self._workers.index(victim)] = self._deployment.worker()
        ending = until(lambda: self._ending(run), "the run to go on")
        if not landed:
            return None
        if ending != ("escalated" if contract == "plain" else "verified"):
            raise GaveUp(f"After a kill in the middle of its write, a {contract} run was {ending}.")
        return time.monotonic() - killed_at

    def _approved_run(self, contract: Contract) -> str:
        number = next(self._numbers)
        payment = Payment(number=number, account=f"own-{number}", cents=100, regions=["eu"])
        body = {"job": "payout", "input": {"contract": contract, **payment}}
        run: str = self._agent.ask("POST", "/runs", body, key=str(number))["id"]
        (request,) = until(lambda: self._operator.every("requests", f"run={run}"), "a request")
        until(lambda: self._agent.ask("GET", f"/runs/{run}")["state"] == "waiting", "the run to be parked")
        vote = {"digest": request["digest"], "decision": "approve"}
        self._operator.ask("POST", f"/requests/{request['id']}/votes", vote)
        return run

    def _ending(self, run: str) -> str | None:
        state: str = self._agent.ask("GET", f"/runs/{run}")["state"]
        return state if state in ("verified", "escalated") else None


@click.command()
@click.option("--kills", default=3, type=click.IntRange(1), show_default=True, help="For each contract.")
def main(kills: int) -> None:
    """Kill workers in the middle of a write. Prints JSON, and exits with 1 if a run was held up for over 20 s."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    seconds: dict[Contract, list[float]] = defaultdict(list)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="narrows-takeover-") as folder,
            target.running(Path(folder)) as service,
            deployed(Path(folder), {"NARROWS_JOBS": JOBS, target.PORT_VARIABLE: str(service.port)}) as deployment,
        ):
            trials = _Trials(deployment, service)
            for contract in CONTRACTS:
                while len(seconds[contract]) < kills:
                    if (took := trials.measure(contract)) is not None:
                        seconds[contract].append(round(took, 2))
    except (GaveUp, NotInstalled) as error:
        raise click.ClickException(str(error)) from None
    worst = max(map(max, seconds.values()))
    click.echo(json.dumps({"worst": worst, **{str(name): took for name, took in seconds.items()}}))
    sys.exit(worst > PROMISED_SECONDS)


if __name__ == "__main__":
    main()
