"""Starting runs from Prometheus Alertmanager's webhook."""

from typing import Literal

from ninja import Router
from pydantic import BaseModel, Field

from console import startup
from console.api.callers import Caller
from console.api.runs import RunOut
from console.api.shapes import Text, answers
from engine.actions import starting
from narrows import codec
from narrows.codec import Arguments
from narrows.problems import Invalid, TooLarge

router = Router(tags=["runs"])


class Alert(BaseModel):
    status: Literal["firing", "resolved"]
    labels: dict[str, str]
    starts_at: str = Field(alias="startsAt")


class Notification(BaseModel):
    version: Literal["4"]
    alerts: list[Alert] = Field(max_length=1_000)


class AlertsOut(BaseModel):
    runs: list[RunOut]


@router.post("/alertmanager/{job}", response=answers(AlertsOut))
def receive_alerts(request: Caller, job: Text, body: Notification) -> AlertsOut:
    """Start the job for each firing alert, with the labels that are named like its parameters as its input.

    A repeat of an alert gives the run that it gave before. A new alert joins an unfinished run with the
    same input. Resolved alerts change nothing: only the job's own check can say that it is done.
    """
    catalog = startup.catalog()
    parameters = starting.startable(request.auth, catalog, job).parameters
    runs, faults = {}, []
    for alert in (alert for alert in body.alerts if alert.status == "firing"):
        given: Arguments = {name: value for name, value in alert.labels.items() if name in parameters}
        key = codec.canonical(["alertmanager", job, alert.labels, alert.starts_at, given])
        try:
            run = starting.start(request.auth, catalog, job, given, key=key, join=True).run
            runs[run.id] = run
        except (Invalid, TooLarge) as problem:
            faults.append(f"{codec.shorten(alert.labels.get('alertname', 'An alert'), 100)}: {problem.detail}")
    # Only now, so that one badly labelled alert does not keep the rest of its group from starting.
    if faults:
        raise Invalid("invalid_input", f"{len(faults)} of these alerts cannot start {job}. {faults[0]}")
    return AlertsOut(runs=[RunOut.of(request, run) for run in runs.values()])
