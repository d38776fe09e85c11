"""A checkout service in three regions, with its deploy API, its metrics and its customers.

Run it alone with: python -m examples.checkout.service
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import cycle
from pathlib import Path

import click
import httpx
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, generate_latest
from pydantic import BaseModel, Field

from examples.sample import Refusal, Request, Response, Service, as_json, found, key_of, serving

INSTANCES = {"eu": 12, "us": 18, "ap": 6}
PAYMENTS = ("card", "wallet", "card", "gift-card", "card")
LOG_LINES = 20


class Release(BaseModel):
    change: str
    deployed_at: datetime
    accepts: list[str]


class Rollback(BaseModel):
    from_release: str
    to_release: str
    regions: list[str] = Field(min_length=1)


class Deployment(Rollback):
    id: str
    times_received: int = 0


class State(BaseModel):
    releases: dict[str, Release] = {}
    live: dict[str, str] = {}
    rollbacks: dict[str, Deployment] = {}


class Checkout(Service[State]):
    def __init__(self, file: Path | None = None, name: str = "checkout", beside: "Checkout | None" = None) -> None:
        """One that is `beside` another is counted on the same metrics page."""
        super().__init__(State(), file)
        self.name = name
        self._errors: dict[str, int] = {}
        self._registry: CollectorRegistry = beside._registry if beside else CollectorRegistry()
        self._requests: Counter = (
            beside._requests
            if beside
            else Counter("http_requests", "Checkouts.", ["service", "region", "code"], registry=self._registry)
        )
        for region in INSTANCES:
            for code in (200, 500):
                self._requests.labels(name, region, code)
        if not self.state.releases:
            self.deploy("Show delivery dates", PAYMENTS, ago=timedelta(days=6, hours=3, seconds=1_327))
            self.deploy("Cache tax rates", PAYMENTS, ago=timedelta(days=2, hours=5, seconds=2_794))
            self.deploy_faulty(ago=timedelta(minutes=4, seconds=12))

    def deploy(self, change: str, accepts: tuple[str, ...], ago: timedelta = timedelta()) -> None:
        at = datetime.now(UTC).replace(microsecond=0) - ago
        with self.changing() as state:
            name = f"v{40 + len(state.releases)}"
            state.releases[name] = Release(change=change, deployed_at=at, accepts=sorted(set(accepts)))
            state.live = dict.fromkeys(INSTANCES, name)

    def deploy_faulty(self, ago: timedelta = timedelta()) -> None:
        self.deploy("Move to the new payment router", ("card", "wallet"), ago)

    def answer(self, request: Request) -> Response:
        match request.method, request.path:
            case "POST", [self.name, region, payment]:
                release = self.state.releases[found(self.state.live, region, "region")]
                code = 200 if payment in release.accepts else 500
                self._requests.labels(self.name, region, code).inc()
                if code == 500:
                    self._log(f"{self.state.live[region]} in {region} has no route for the payment {payment[:200]!r}")
                return as_json({"paid": code == 200}, code)
            case "GET", ["metrics"]:
                return Response(200, generate_latest(self._registry), {"Content-Type": CONTENT_TYPE_LATEST})
            case "GET", ["services", self.name, "regions"]:
                live = self.state.live
                return as_json({name: {"release": live[name], "instances": INSTANCES[name]} for name in live})
            case "GET", ["services", self.name, "errors"]:
                return as_json([{"message": message, "times": times} for message, times in self._errors.items()])
            case "GET", ["services", self.name, "releases"]:
                return as_json(self._latest_releases())
            case "POST", ["services", self.name, "rollbacks"]:
                return as_json(self._roll_back(key_of(request), Rollback.model_validate_json(request.body)))
            case "GET", ["services", self.name, "rollbacks", key]:
                return as_json(found(self.state.rollbacks, key, "rollback with the key"))
        raise Refusal(404, f"There is nothing at /{'/'.join(request.path)}. Try /services/{self.name}/regions.")

    def _log(self, message: str) -> None:
        self._errors[message] = self._errors.pop(message, 0) + 1
        if len(self._errors) > LOG_LINES:
            del self._errors[next(iter(self._errors))]

    def _latest_releases(self) -> list[dict[str, object]]:
        """The newest, and then the latest sound ones, so that a rollback never lands on an earlier fault."""
        *earlier, newest = self.state.releases.items()
        kept = [(name, release) for name, release in earlier if set(PAYMENTS) <= set(release.accepts)]
        return [{"name": name, **r.model_dump(exclude={"accepts"})} for name, r in [newest, *reversed(kept)][:3]]

    def _roll_back(self, key: str, asked: Rollback) -> Deployment:
        with self.changing() as state:
            if key not in state.rollbacks:
                found(state.releases, asked.to_release, "release")
                for region in asked.regions:
                    if (running := found(state.live, region, "region")) != asked.from_release:
                        raise Refusal(409, f"{region} runs {running}, not {asked.from_release}.")
                state.live |= dict.fromkeys(asked.regions, asked.to_release)
                state.rollbacks[key] = Deployment(id=f"rollback-{len(state.rollbacks) + 1}", **asked.model_dump())
            state.rollbacks[key].times_received += 1
            return state.rollbacks[key]


def side_by_side(*services: Checkout) -> Callable[[Request], Response]:
    """Several at one address, as behind one deploy API."""

    def answer(request: Request) -> Response:
        return next((each for each in services if each.name in request.path[:2]), services[0])(request)

    return answer


@contextmanager
def traffic(url: str, pause: float = 0.1, service: str = "checkout") -> Iterator[None]:
    """Customers: one checkout in each region, then a pause."""
    closing = threading.Event()

    def shop() -> None:
        with httpx.Client(base_url=url, trust_env=False) as client:
            payments = cycle(PAYMENTS)
            while not closing.wait(pause):
                payment = next(payments)
                for region in INSTANCES:
                    with suppress(httpx.TransportError):
                        client.post(f"/{service}/{region}/{payment}")

    customers = threading.Thread(target=shop, daemon=True)
    customers.start()
    try:
        yield
    finally:
        closing.set()
        customers.join()


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8101, show_default=True)
def main(port: int) -> None:
    """Serve the checkout service, with its faulty release live."""
    try:
        with serving(Checkout(), port) as url, traffic(url), suppress(KeyboardInterrupt):
            click.echo(f"The checkout service is at {url}/services/checkout/regions")
            threading.Event().wait()
    except OSError as error:
        raise click.ClickException(f"Cannot listen on port {port}: {error.strerror}. Try another --port.") from None


if __name__ == "__main__":
    main()
