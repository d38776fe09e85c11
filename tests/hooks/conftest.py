from contextlib import closing

import pytest

from tests.hooks.machines import Gate, Machine


@pytest.fixture(scope="session")
def gate(tmp_path_factory):
    """One server on SQLite for all the tests of the hook, which depends on no store."""
    started = Gate(tmp_path_factory.mktemp("gate"))
    with closing(started.install):
        yield started


@pytest.fixture
def machine(gate, tmp_path):
    with closing(Machine(tmp_path, NARROWS_URL=gate.url, NARROWS_TOKEN=gate.token)) as made:
        yield made.with_repository()


@pytest.fixture
def lone_machine(tmp_path):
    """A machine with no server and no token."""
    with closing(Machine(tmp_path)) as made:
        yield made
