"""Reads apps, the tools that their callers have declared, and their calls."""

from uuid import UUID

from django.db.models import QuerySet

from narrows_server.principals.roles import Rights
from narrows_server.runs.models import App, Call, ToolVersion
from narrows_server.runs.queries import seen_by
from narrows_server.runs.states import CallState


def all_apps() -> QuerySet[App]:
    return App.objects.select_related("job").order_by("job")


def latest_versions() -> QuerySet[ToolVersion]:
    """Return the version of each app's tool with which it was last called."""
    return ToolVersion.objects.filter(is_latest=True).order_by("name")


def unknown_calls(rights: Rights, app: str) -> QuerySet[Call, UUID]:
    """Return the ids of the account's own calls of the app whose outcome is unknown, oldest first."""
    own = Call.objects.filter(seen_by(rights, "run__"), run__job=app, run__started_by=rights.account_id)
    return own.filter(state=CallState.UNKNOWN).order_by("created_at").values_list("id", flat=True)
