from contextlib import closing

import pytest

from narrows import limits
from tests.support.providers import Scripted


@pytest.fixture
def llm():
    with closing(Scripted()) as server:
        yield server


@pytest.fixture(params=["openai", "anthropic"])
def either(request):
    with closing(Scripted(request.param)) as server:
        yield server


@pytest.fixture
def limit(monkeypatch):
    def set_limit(name, amount):
        monkeypatch.setenv(limits.setting_for(name), str(amount))
        limits.limits.cache_clear()

    yield set_limit
    limits.limits.cache_clear()
