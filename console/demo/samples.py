"""The examples' sample services, running on threads of this process, and new work for each job."""

import os
from contextlib import ExitStack
from pathlib import Path

import httpx
from pydantic import ValidationError

from console.demo.supply import Scene
from console.startup import NotReady
from examples.catalog import stock
from examples.catalog.service import Shop
from examples.checkout.service import Checkout, traffic
from examples.legal_aid.service import Office
from examples.sales.crm import Crm
from examples.sales.mail import MailServer, receiving
from examples.sample import serving
from narrows.codec import Arguments


class Samples:
    def __init__(self, folder: Path, corrections: int, prometheus: str | None = None) -> None:
        """Their state is kept in the folder, so that a run which waits across a restart finds its target."""
        try:
            self.checkout = Checkout(folder / "checkout.json")
            self.crm = Crm(folder / "crm.json")
            self.mail = MailServer(folder / "mail.json")
            self.office = Office(folder / "office.json")
            self.shop = Shop(folder / "shop.json")
        except ValidationError:
            raise NotReady(f"The sample data cannot be read. Delete {folder} to start the demo afresh.") from None
        self._prometheus, self._corrections, self.sheets = prometheus, corrections, folder / "catalog"
        self.scenes: dict[str, Scene] = {
            "incident_response": self._incident,
            "sales_follow_up": lambda: {"call_id": self.crm.new_call().id},
            "legal_aid_intake": lambda: {"case_id": self.office.new_case()},
            "catalog_review": self._restock,
        }

    def start(self, stack: ExitStack, checkout_port: int = 0) -> dict[str, str]:
        """The variables that tell the jobs where the services are."""
        if self._prometheus:
            _is_firing(self._prometheus)  # A wrong URL is reported now, and not at every try.
        try:
            checkout_url = stack.enter_context(serving(self.checkout, checkout_port))
        except OSError as error:
            raise NotReady(
                f"The checkout service cannot listen on port {checkout_port}: {os.strerror(error.errno or 0)}. "
                "Try another --checkout-port."
            ) from None
        stack.enter_context(traffic(checkout_url))
        return {
            "CHECKOUT_URL": checkout_url,
            "PROMETHEUS_URL": self._prometheus or "",
            "CRM_URL": stack.enter_context(serving(self.crm)),
            "MAIL_URL": stack.enter_context(serving(self.mail)),
            "SMTP_HOST": "127.0.0.1",
            "SMTP_PORT": str(stack.enter_context(receiving(self.mail))),
            "OFFICE_URL": stack.enter_context(serving(self.office)),
            "CATALOG_URL": stack.enter_context(serving(self.shop)),
            "CATALOG_FOLDER": str(self.sheets),
        }

    def _restock(self) -> Arguments:
        self.shop.stock(stock.generate(self.sheets, self._corrections))
        return {}

    def _incident(self) -> Arguments | None:
        state = self.checkout.state
        if set(state.live.values()) != {list(state.releases)[-1]}:
            self.checkout.deploy_faulty()
        return {"service": "checkout"} if not self._prometheus or _is_firing(self._prometheus) else None


def _is_firing(prometheus: str) -> bool:
    query = 'ALERTS{alertname="HighErrorRate", service="checkout", alertstate="firing"}'
    try:
        answer = httpx.get(f"{prometheus.rstrip('/')}/api/v1/query", params={"query": query}).raise_for_status()
        return bool(answer.json()["data"]["result"])
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError) as error:
        raise NotReady(f"No Prometheus answers at {prometheus}: {error}") from None
