"""Getting Django and the store ready, before any command does its work."""

import os
import secrets
from functools import cache
from typing import TYPE_CHECKING

from narrows_server.console import environment
from narrows_server.database.postgresql import tls

if TYPE_CHECKING:
    from narrows_server.engine.jobs.catalog import Catalog

_WITNESS = "command:witness"


class NotReady(Exception):
    """The install cannot be used as it is. The message says what to do."""


def configure() -> None:
    """Check the settings, make the secret key if one is needed, and set Django up."""
    import django
    from filelock import FileLock

    from narrows.limits import limits
    from narrows.secret_masking import known_secrets

    try:
        limits()
    except ValueError as error:
        raise environment.BadSetting(str(error)) from None
    known_secrets.learn(os.environ)
    tls.ignore_unreadable_home()
    home = environment.home()
    if not (environment.text("SECRET_KEY") and environment.text("DATABASE_URL")):
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(home / "startup.lock"):
                if not (key_file := home / "secret.key").exists():
                    draft = key_file.with_suffix(".new")
                    draft.touch(mode=0o600)
                    with draft.open("w") as file:
                        file.write(secrets.token_urlsafe(48))
                        file.flush()
                        os.fsync(file.fileno())
                    draft.replace(key_file)
        except OSError as error:
            raise NotReady(f"{home} cannot be used ({error.strerror}). Set NARROWS_HOME to another folder.") from None
    # Not setdefault: a shell set up for another Django project must not point Narrows at it.
    os.environ["DJANGO_SETTINGS_MODULE"] = "narrows_server.console.settings"
    django.setup()


def open_store(*, migrate: bool = False) -> int:
    """Make the store ready for use, and return the number of migrations applied.

    The embedded store always migrates itself, and PostgreSQL only when told to. The store is also compared with this
    machine's witness files, and is reconciled if it has gone back in time.
    """
    from django.db import DatabaseError, connection
    from filelock import FileLock

    try:
        if connection.vendor == "sqlite":
            with FileLock(environment.home() / "startup.lock"):
                applied = _migrate()
        else:
            applied = _migrate() if migrate else 0
            if not migrate and _count_unapplied_migrations():
                raise NotReady("The database is not up to date. Run: narrows migrate")
        _start_witness()
    except DatabaseError as error:
        raise unusable(error) from None
    finally:
        connection.close()
    return applied


def unusable(error: Exception) -> NotReady:
    """Return the message for a database error that ends a command."""
    return NotReady(f"The database cannot be used: {str(error).strip()}")


def keep_witnessing() -> None:
    """Go on comparing the store with its witnesses, in a process that serves it."""
    from narrows_server.engine.maintenance import rewind_detection

    rewind_detection.keep_comparing(_WITNESS)


@cache
def catalog() -> "Catalog":
    """Return the jobs that this process was given."""
    from django.conf import settings

    from narrows.secret_masking import known_secrets
    from narrows_server.approvals.rules import narrows_toml
    from narrows_server.engine.jobs.loading import load

    # Read now, so that a mistake in it stops the process before it takes any work.
    narrows_toml.current()
    loaded = load(settings.NARROWS_JOBS, settings.NARROWS_CONFIG)
    known_secrets.learn(os.environ)  # Again, since a jobs file may have read a .env file.
    return loaded


def catalog_with_apps() -> "Catalog":
    """Return the jobs and the apps, for what describes a job's tools or names one. Nothing starts an app's run."""
    from narrows_server.engine.jobs import app_tools

    return app_tools.with_apps(catalog())


def _start_witness() -> None:
    from django.conf import settings

    from narrows_server.audit.witnesses import witness
    from narrows_server.engine.maintenance import rewind_detection

    witness.current = witness.current or witness.Witness(environment.witness_folders(settings.NARROWS_WITNESS_FOLDER))
    rewind_detection.compare(_WITNESS, is_serving=False)


def _count_unapplied_migrations() -> int:
    """Return the number of migrations still to apply. Raise `NotReady` if the store has a later format."""
    from django.db import connection
    from django.db.migrations.executor import MigrationExecutor

    from narrows_server.audit.models import StoreFormat

    executor = MigrationExecutor(connection)
    if StoreFormat._meta.db_table in connection.introspection.table_names():
        for later in StoreFormat.objects.filter(number__gt=StoreFormat.CURRENT).order_by("-number"):
            raise NotReady(
                f"This store has format {later.number}, and this Narrows reads up to {StoreFormat.CURRENT}. "
                "Install the release that last migrated it, or restore a backup from before."
            )
    return len(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def _migrate() -> int:
    from django.core.management import call_command

    if count := _count_unapplied_migrations():
        call_command("migrate", verbosity=0, skip_checks=True)
    return count
