"""Stores the tools that an app's callers declare, and the leases that they hold on attempts."""

from datetime import datetime

from django.db import transaction
from django.db.models import Q

from narrows_server.runs.changes import Change
from narrows_server.runs.models import App, Attempt, OutsideCall, ToolVersion
from narrows_server.runs.states import AttemptState


def declare(version: ToolVersion) -> None:
    """Store a version of a tool as its latest. Usually it is that already, and one read shows it."""
    if ToolVersion.objects.filter(pk=version.digest, is_latest=True).exists():
        return
    with transaction.atomic():
        App.objects.select_for_update(no_key=True).get(pk=version.app_id)
        ToolVersion.objects.filter(app=version.app_id, name=version.name, is_latest=True).update(is_latest=False)
        version.is_latest = True
        version.save()


def change_version(change: Change, arrived: OutsideCall, version: ToolVersion, described: str) -> None:
    """Record that a call goes on with another version of its tool."""
    arrived.tool_version, arrived.described = version, described
    arrived.save(update_fields=["tool_version", "described"])
    change.record("call.redeclared", arrived.id, tool=version.name)


def renew(attempt: Attempt, until: datetime) -> bool:
    """Extend a caller's lease, and return whether the attempt still has no outcome. It is no part of the history."""
    row = Attempt.objects.filter(pk=attempt.pk)
    if attempt.is_suspected:
        # A restore has lost the claim, and its body is running all the same.
        return bool(row.filter(state=AttemptState.UNKNOWN).update(held_until=until, may_be_running=True))
    return bool(row.filter(Q(state=AttemptState.SENT) | Q(may_be_running=True)).update(held_until=until))
