"""One run of the benchmark, from empty servers to the counts."""

import sys
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from benchmarks.chaos import plan, tally, target
from benchmarks.chaos.clients import Clients
from benchmarks.chaos.ledger import Ledger
from benchmarks.chaos.plan import Size
from benchmarks.chaos.storm import Storm
from benchmarks.deployment import Api, deployed

JOBS = "benchmarks.chaos.jobs"

_MOST_UNDECIDED = 30
_QUIET_SECONDS = 120
_HISTORY = "SELECT chain, at, kind, actor FROM audit_event ORDER BY chain, number"
_LOSSES_IN_A_ROW = """
    SELECT text::json ->> 'lost_leases', count(*) FROM audit_event JOIN audit_payload ON digest = payload_id
    WHERE kind = 'lease.lost' GROUP BY 1 ORDER BY 1
"""


@dataclass(frozen=True)
class Result:
    wrong: dict[str, list[int]]
    crashes: list[str]
    figures: dict[str, object]

    @property
    def passed(self) -> bool:
        return not self.crashes and not any(self.wrong.values())


def run(size: Size, seed: int, folder: Path, jobs: str = JOBS) -> Result:
    cases, began = plan.cases(size, seed), time.monotonic()
    settings = {"NARROWS_JOBS": jobs, "NARROWS_LEASE_SECONDS": str(size.lease)}
    with (
        target.running(folder) as service,
        deployed(folder, {**settings, target.PORT_VARIABLE: str(service.port)}) as deployment,
    ):
        operator = deployment.account("operator", "operator", "owner")
        clients = Clients(cases, deployment.account("agent", "agent"), operator, service)
        storm = Storm(deployment, service, size, clients.check)
        with clients.working():
            _blow(storm, clients, plan.faults(size, seed), size, len(cases))
            # The workers that met the faults must finish by themselves, before any is replaced or anyone answers.
            if _settle(storm, clients, operator, len(cases)):
                storm.change_workers()
                clients.answer_escalations()
                _settle(storm, clients, operator, len(cases))
        runs = operator.every("runs")
        numbers = {each["id"]: each["input"]["number"] for each in runs}
        raised = operator.every("escalations")
        losses = dict(deployment.query(_LOSSES_IN_A_ROW))
        with (folder / "history.tsv").open("w") as history:
            for chain, *event in deployment.query(_HISTORY):
                print(numbers.get(chain, chain), *event, sep="\t", file=history)

    states = {each["input"]["number"]: each["state"] for each in runs}
    escalations = [tally.Escalated(numbers[each["run"]], each["kind"]) for each in raised]
    with closing(Ledger(folder / target.LEDGER)) as ledger:
        effects, sends = ledger.effects(), ledger.sends()
    figures: dict[str, object] = {
        "seed": seed,
        "seconds": round(time.monotonic() - began),
        "runs": dict(Counter(states.values())),
        "narrowed": sum(bool(case.narrowing) for case in cases),
        "effects": len(effects),
        "sends": dict(Counter(send.outcome for send in sends)),
        "faults": dict(storm.struck),
        "kills": tally.landings("kill", storm.blows, sends),
        "freezes": tally.landings("freeze", storm.blows, sends),
        "lost_leases_by_place_in_a_row": losses,
        "escalations": dict(Counter(f"{cases[each.number].contract}: {each.kind}" for each in escalations)),
        "answers": dict(Counter(each["choice"] or each["reason"] or "open" for each in raised)),
    }
    return Result(tally.must_be_zero(cases, effects, states, escalations), storm.crashes, figures)


def _blow(storm: Storm, clients: Clients, faults: list[plan.Fault], size: Size, total: int) -> None:
    """Each fault gets its share of the payments, so that all of them meet work, on a fast machine or a slow one."""
    storm.gather(size.workers)
    for done, fault in enumerate(faults, start=1):
        storm.gather(size.workers - 1)
        storm.wait(lambda: clients.released - len(clients.decided) <= _MOST_UNDECIDED, _QUIET_SECONDS)
        clients.released = total * done // len(faults)
        storm.strike(fault)
        print(f"Fault {done} of {len(faults)}: {fault.kind}. {len(clients.decided)} decided.", file=sys.stderr)
    clients.released = total
    storm.pass_over()


def _settle(storm: Storm, clients: Clients, operator: Api, total: int) -> bool:
    """Waits until every run has ended or is with its owner. False if some stay as they are for too long."""
    fewest, fell_at = total + 1, time.monotonic()
    while time.monotonic() - fell_at < _QUIET_SECONDS:
        # One list of them all: a run that changed state between two filtered lists would be in neither.
        started, runs = len(clients.runs), operator.every("runs")
        left = total - started + sum(run["state"] in ("queued", "running", "waiting") for run in runs)
        if not left:
            return True
        if left < fewest:
            fewest, fell_at = left, time.monotonic()
        storm.wait(lambda: False, 0.5, every=0.1)
    return False
