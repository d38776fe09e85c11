"""Reads an app's hook rules, and their history."""

from dataclasses import dataclass

from narrows.problems import NotFound
from narrows_server.approvals.hook_rules.choices import Choices
from narrows_server.approvals.hook_rules.models import HookRulesVersion
from narrows_server.principals.roles import Rights
from narrows_server.runs.models import App
from narrows_server.runs.queries import visible_job


@dataclass(frozen=True)
class InForce:
    version: int
    """0 until an owner has saved some rules."""
    choices: Choices


@dataclass(frozen=True)
class Change:
    saved: HookRulesVersion
    phrases: list[str]


def is_app(job: str) -> bool:
    return App.objects.filter(job=job).exists()


def require_visible_app(rights: Rights, job: str) -> None:
    visible_job(rights, job)
    if not is_app(job):
        raise NotFound("no_such_app", f"{job} is not an app, so it has no hook rules. `narrows app add` makes one.")


def in_force(app: str) -> InForce:
    newest = HookRulesVersion.objects.filter(app=app).order_by("-version").first()
    return InForce(newest.version, newest.choices) if newest else InForce(0, Choices())


def at_version(app: str, version: int) -> Choices:
    """Return one version's rules. Version 0, or one that there is not, is the defaults."""
    saved = HookRulesVersion.objects.filter(app=app, version=version).first()
    return saved.choices if saved else Choices()


def history(app: str, limit: int) -> list[Change]:
    """Return the newest versions, newest first, each with what it changed."""
    versions = HookRulesVersion.objects.filter(app=app).select_related("saved_by").order_by("-version")
    newest = list(versions[: limit + 1])
    earlier = [*(saved.choices for saved in newest[1:]), Choices()]
    pairs = zip(newest[:limit], earlier, strict=False)
    return [Change(saved, saved.choices.changes_since(before)) for saved, before in pairs]
