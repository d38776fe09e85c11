"""Reads apps, and the tools that their callers have declared."""

from django.db.models import QuerySet

from narrows_server.runs.models import App, ToolVersion


def all_apps() -> QuerySet[App]:
    return App.objects.select_related("job").order_by("job")


def latest_versions(app: str) -> QuerySet[ToolVersion]:
    """Return the version of each of the app's tools with which it was last called."""
    return ToolVersion.objects.filter(app=app, is_latest=True).order_by("name")
