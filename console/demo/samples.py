"""The examples' sample services, running on threads of this process, and new work for each job."""

import os
from contextlib import ExitStack
from pathlib import Path

import httpx
from pydantic import ValidationError

from console.startup import NotReady
from examples.checkout import service as checkout
from examples.sample import serving
from narrows.codec import Arguments


class Samples:
    def __init__(self, folder: Path, prometheus: str | None) -> None:
        try:
            self.checkout = checkout.Checkout(folder / "checkout.json")
        except ValidationError:
            raise NotReady(f"The sample data cannot be read. Delete {folder} to start the demo afresh.") from None
        self.prometheus = prometheus
        self.scenes = {"incident_response": self._incident}

    def start(self, stack: ExitStack, checkout_port: int) -> dict[str, str]:
        """The variables that tell the jobs where the services are."""
        try:
            checkout_url = stack.enter_context(serving(self.checkout, checkout_port))
        except OSError as error:
            raise NotReady(
                f"The checkout service cannot listen on port {checkout_port}: {os.strerror(error.errno or 0)}. "
                "Try another --checkout-port."
            ) from None
        stack.enter_context(checkout.traffic(checkout_url))
        return {"CHECKOUT_URL": checkout_url, "PROMETHEUS_URL": self.prometheus or ""}

    def _incident(self) -> Arguments | None:
        state = self.checkout.state
        if set(state.live.values()) != {list(state.releases)[-1]}:
            self.checkout.deploy_faulty()
        return {"service": "checkout"} if not self.prometheus or _is_firing(self.prometheus) else None


def _is_firing(prometheus: str) -> bool:
    query = 'ALERTS{alertname="HighErrorRate", service="checkout", alertstate="firing"}'
    try:
        answer = httpx.get(f"{prometheus.rstrip('/')}/api/v1/query", params={"query": query}).raise_for_status()
    except httpx.HTTPError as error:
        raise NotReady(f"Prometheus at {prometheus} does not answer: {error}") from None
    return bool(answer.json()["data"]["result"])
