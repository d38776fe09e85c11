"""The pytest side of the kit. Nothing else in it needs pytest."""

from collections.abc import Generator, Iterator
from contextlib import closing

import pytest

from narrows.testing.harness import Harness


@pytest.fixture
def harness() -> Iterator[Harness]:
    """The Narrows engine in this process, on an empty store of its own."""
    with closing(Harness()) as made:
        yield made


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """A crash that never came fails the test itself, and only a test that would otherwise pass."""
    yield
    if isinstance(made := getattr(item, "funcargs", {}).get("harness"), Harness):
        made._require_crashes()
