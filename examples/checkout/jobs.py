"""An alert fires, a person approves a rollback, and the run is verified once the errors have stayed away."""

import math
import os
import re
import time
from collections import Counter
from datetime import datetime, timedelta
from typing import Annotated

import httpx
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel, Field, TypeAdapter

from narrows import Idempotent, NotApplied, NotDone, Preview, Returned, Subset, current_call, job, remaining, tool

api = httpx.Client(base_url=os.environ.get("CHECKOUT_URL", "http://127.0.0.1:8101"))
PROMETHEUS_URL = os.environ.get("PROMETHEUS_URL")
HEALTHY_PERCENT = 1.0
SAMPLE_REQUESTS = 20

# It arrives as an alert's label, and goes into URLs and PromQL.
Service = Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]*$")]


class Region(BaseModel):
    release: str
    instances: int


class Release(BaseModel):
    name: str
    change: str
    deployed_at: datetime


class Deployment(BaseModel):
    id: str
    to_release: str
    regions: list[str]


@tool.read
def live_regions(service: Service) -> dict[str, Region]:
    """The release that each region runs."""
    answer = api.get(f"/services/{service}/regions").raise_for_status()
    return TypeAdapter(dict[str, Region]).validate_json(answer.content)


@tool.read
def releases(service: Service) -> list[Release]:
    """The newest release, and then the earlier ones that it can be rolled back to."""
    answer = api.get(f"/services/{service}/releases").raise_for_status()
    return TypeAdapter(list[Release]).validate_json(answer.content)


@tool.read
def error_percent(service: Service) -> dict[str, float]:
    """The share of requests that end in 5xx, by region. A region with no traffic is left out."""
    shares = from_prometheus(PROMETHEUS_URL, service) if PROMETHEUS_URL else from_metrics(service)
    return {region: round(100 * share, 1) for region, share in shares.items()}


@tool.write(
    target="service/{service}",
    summary="Roll back {service} from {from_release} to {to_release} in {regions}",
    retry=Idempotent(),
    risk="production",
    identity="deploy-bot",
    decide_within=timedelta(hours=1),
)
def rollback(
    service: Service, from_release: str, to_release: str, regions: Annotated[list[str], Subset()]
) -> Deployment:
    """Put an earlier release back in these regions."""
    answer = api.post(
        f"/services/{service}/rollbacks",
        # With from_release the service itself refuses if someone deployed after our last look.
        json={"from_release": from_release, "to_release": to_release, "regions": regions},
        headers={"Idempotency-Key": current_call().key},
    )
    if answer.is_client_error:
        raise NotApplied(answer.text)  # Any other failure leaves the outcome unknown, and it is looked up.
    return Deployment.model_validate_json(answer.raise_for_status().content)


@rollback.preview
def what_changes(service: str, to_release: str, regions: list[str]) -> Preview:
    live = live_regions(service)
    restarted, fleet = sum(live[name].instances for name in regions), sum(r.instances for r in live.values())
    return Preview(
        before={name: live[name].release for name in regions},
        after=dict.fromkeys(regions, to_release),
        blast_radius=f"{len(regions)} of {len(live)} regions, {restarted} of {fleet} instances",
    )


@rollback.watch
def running(service: str) -> dict[str, str]:
    return {f"release in {name}": region.release for name, region in live_regions(service).items()}


@rollback.lookup
def by_key(service: str) -> Deployment | None:
    answer = api.get(f"/services/{service}/rollbacks/{current_call().key}")
    return None if answer.status_code == 404 else Deployment.model_validate_json(answer.raise_for_status().content)


@rollback.read_back
def is_live(service: str, to_release: str, regions: list[str]) -> dict[str, str] | bool:
    seen = {name: region.release for name, region in live_regions(service).items() if name in regions}
    return seen if seen == dict.fromkeys(regions, to_release) else False


@job(tools=[error_percent, live_regions, releases, rollback], owner="on-call")
def incident_response(service: Service) -> str:
    """Roll a service back if its newest release is failing."""
    errors, live = error_percent(service), live_regions(service)
    newest, *earlier = releases(service)
    regions = [name for name, region in live.items() if region.release == newest.name]
    worst = max((errors.get(name, 0) for name in regions), default=0)
    if worst < HEALTHY_PERCENT or not earlier:
        return "There is nothing to roll back."  # The check still runs, and tells the owner of any errors.

    why = f"Up to {worst:g}% of requests fail where {newest.name} ({newest.change}) is live."
    evidence = {
        "5xx responses, percent": error_percent.prepare(service),
        "Live now": live_regions.prepare(service),
        "Releases": releases.prepare(service),
    }
    remaining("Roll back, then see that the errors stay away.")
    to_release = earlier[0].name
    while True:
        try:
            applied = rollback.because(why, evidence=evidence)(service, newest.name, to_release, regions)
            return f"Rolled back to {to_release} in {', '.join(applied.receipt.regions)}."
        except Returned as returned:
            # An approver can drop regions, but has to ask for another release: "Use v40".
            others = {release.name for release in earlier} - {to_release}
            named = others.intersection(re.findall(r"\w+", returned.reason))
            if len(named) != 1:
                raise
            to_release = named.pop()


@incident_response.done_when(within=30, holds_for=10)  # Seconds, to keep the example quick. Use minutes.
def errors_stay_away(service: str) -> bool:
    """5xx responses are under 1% in every region."""
    errors = error_percent(service)
    if silent := [name for name in live_regions(service) if name not in errors]:
        raise NotDone(f"No traffic is seen in {', '.join(silent)}, so nothing shows that it works.")
    if failing := [f"{name} ({percent:g}%)" for name, percent in errors.items() if percent >= HEALTHY_PERCENT]:
        raise NotDone(f"Errors remain in {', '.join(failing)}.")
    return True


def from_prometheus(url: str, service: str) -> dict[str, float]:
    query = f'region:http_errors:ratio_rate10s{{service="{service}"}}'  # Recorded by rules.yml.
    answer = httpx.get(f"{url.rstrip('/')}/api/v1/query", params={"query": query}).raise_for_status()
    shares = {row["metric"]["region"]: float(row["value"][1]) for row in answer.json()["data"]["result"]}
    return {region: share for region, share in shares.items() if not math.isnan(share)}


def from_metrics(service: str) -> dict[str, float]:
    """Without Prometheus: watch the service's own counters until every region has a sample, or for 10 s."""
    served_before, failed_before = counters(service)
    for _ in range(100):
        time.sleep(0.1)
        served, failed = counters(service)
        if all(served[region] - served_before[region] >= SAMPLE_REQUESTS for region in served):
            break
    return {region: (failed - failed_before)[region] / count for region, count in (served - served_before).items()}


def counters(service: str) -> tuple[Counter[str], Counter[str]]:
    served, failed = Counter[str](), Counter[str]()
    for family in text_string_to_metric_families(api.get("/metrics").raise_for_status().text):
        for sample in family.samples:
            if sample.name == "http_requests_total" and sample.labels["service"] == service:
                served[sample.labels["region"]] += int(sample.value)
                failed[sample.labels["region"]] += int(sample.value) if sample.labels["code"] >= "500" else 0
    return served, failed
