"""The one clock that deadlines and history use: the database's, so that hosts need not agree."""

from datetime import UTC, datetime, timedelta

from django.db import connection

offset = timedelta()
"""Tests move this in place of sleeping."""
stopped_at: datetime | None = None
"""Tests set this so that time passes only when they move `offset`."""


def now() -> datetime:
    if stopped_at or connection.vendor == "sqlite":
        return local()
    with connection.cursor() as cursor:
        # now() would give the start of the transaction, which is before any lock was won.
        cursor.execute("SELECT clock_timestamp()")
        moment: datetime = cursor.fetchone()[0]
    return moment + offset


def local() -> datetime:
    """This host's time, for what decides nothing."""
    return (stopped_at or datetime.now(UTC)) + offset
