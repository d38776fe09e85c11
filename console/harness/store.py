"""A throwaway SQLite store that stands in for Django's default database while a harness is open."""

import atexit
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from django.contrib.contenttypes.models import ContentType
from django.core.management import call_command
from django.db import DEFAULT_DB_ALIAS, connections
from django.test import override_settings

from narrows_server.engine.wakeups import IN_PROCESS_BROKER
from narrows_server.principals.actions import add_account
from narrows_server.principals.roles import Role

ROLES = (Role.AGENT, Role.OPERATOR, Role.OWNER, Role.REQUESTER)
"""The roles that a harness acts in. Each has an account of the same name."""
_SETTINGS = {"NARROWS_BROKER_URL": IN_PROCESS_BROKER, "NARROWS_CONFIG": None, "NARROWS_FRESH_SECONDS": 300}


@contextmanager
def throwaway() -> Iterator[None]:
    """Use a fresh, migrated SQLite store as the default database inside the block."""
    with tempfile.TemporaryDirectory(prefix="narrows-harness-") as folder:
        path = Path(folder) / "narrows.db"
        shutil.copyfile(_template(), path)
        with _as_default(path), override_settings(**_SETTINGS):
            yield


@cache
def _template() -> Path:
    """Return the path of a migrated store to copy.

    It is made once a process, because copying a file is far quicker than migrating.
    """
    path = Path(tempfile.mkdtemp(prefix="narrows-harness-")) / "template.db"
    atexit.register(shutil.rmtree, path.parent, ignore_errors=True)
    with _as_default(path):
        call_command("migrate", verbosity=0, skip_checks=True)
        for role in ROLES:
            add_account("command:harness", role.value, [role])
    return path


@contextmanager
def _as_default(path: Path) -> Iterator[None]:
    """Make this SQLite file the default database, for this thread and any other that first connects in the block."""
    options = {"transaction_mode": "IMMEDIATE", "init_command": "PRAGMA synchronous=OFF; PRAGMA journal_mode=MEMORY"}
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(path), "OPTIONS": options}
    settings_before, connection_before = connections.settings, connections[DEFAULT_DB_ALIAS]
    connections.settings = connections.configure_settings({DEFAULT_DB_ALIAS: database})
    ours = connections[DEFAULT_DB_ALIAS] = connections.create_connection(DEFAULT_DB_ALIAS)
    # Content types are cached by the database's alias, and their ids differ between stores.
    ContentType.objects.clear_cache()
    try:
        yield
    finally:
        ours.close()
        connections.settings, connections[DEFAULT_DB_ALIAS] = settings_before, connection_before
        ContentType.objects.clear_cache()
