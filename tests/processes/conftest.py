import shutil

import pytest

from tests.conftest import PRODUCTION
from tests.processes.crew import Crew, add_accounts
from tests.support.install import Install


@pytest.fixture(scope="session")
def staffed_store(request, tmp_path_factory):
    """A store with the accounts in it, to be copied: (its folder, its database or None, the tokens)."""
    folder, database, settings = tmp_path_factory.mktemp("staffed"), None, {}
    if PRODUCTION:
        postgres = request.getfixturevalue("postgres")
        database = postgres.new_database(request.getfixturevalue("migrated_database"))
        settings["NARROWS_DATABASE_URL"] = postgres.url(database)
    return folder, database, add_accounts(Install(folder, **settings))


@pytest.fixture
def crew(request, install, staffed_store):
    folder, database, tokens = staffed_store
    shutil.copytree(folder / "home", install.folder / "home")
    if database:
        postgres = request.getfixturevalue("postgres")
        install.env["NARROWS_DATABASE_URL"] = postgres.url(postgres.new_database(database))
    return Crew(install, tokens)
