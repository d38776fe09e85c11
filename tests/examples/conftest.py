"""Each example's sample services, really listening, with its jobs file pointed at them."""

import pytest

from examples.catalog import jobs as catalog_jobs
from examples.catalog import stock
from examples.catalog.service import Shop
from examples.checkout import jobs as checkout_jobs
from examples.checkout.service import Checkout, traffic
from examples.legal_aid import jobs as legal_jobs
from examples.legal_aid.service import Office
from examples.sales import jobs as sales_jobs
from examples.sales.crm import Crm
from examples.sales.mail import MailServer, receiving
from examples.sample import serving


@pytest.fixture
def quiet_checkout(monkeypatch):
    """With no customers."""
    with serving(service := Checkout()) as url:
        service.url = url
        monkeypatch.setattr(checkout_jobs.api, "base_url", url)
        monkeypatch.setattr(checkout_jobs, "PROMETHEUS_URL", None)
        monkeypatch.setattr(checkout_jobs, "SAMPLE_REQUESTS", 5)
        yield service


@pytest.fixture
def checkout(quiet_checkout):
    with traffic(quiet_checkout.url, pause=0.005):
        yield quiet_checkout


@pytest.fixture
def crm(monkeypatch):
    with serving(service := Crm()) as url:
        monkeypatch.setattr(sales_jobs.crm, "base_url", url)
        yield service


@pytest.fixture
def mail(monkeypatch):
    with serving(server := MailServer()) as url, receiving(server) as port:
        monkeypatch.setattr(sales_jobs.mail_log, "base_url", url)
        monkeypatch.setattr(sales_jobs, "SMTP_HOST", "127.0.0.1")
        monkeypatch.setattr(sales_jobs, "SMTP_PORT", port)
        yield server


@pytest.fixture
def office(monkeypatch):
    with serving(service := Office()) as url:
        monkeypatch.setattr(legal_jobs.office, "base_url", url)
        yield service


@pytest.fixture
def shop(monkeypatch, tmp_path):
    """With eight faults that have a clear correction."""
    with serving(service := Shop()) as url:
        service.folder = tmp_path / "catalog"
        service.stock(stock.generate(service.folder, 8))
        monkeypatch.setattr(catalog_jobs.shop, "base_url", url)
        monkeypatch.setattr(catalog_jobs, "FOLDER", service.folder)
        yield service
