"""Rendering a page inside its frame: the navigation, the banners, and the poll that keeps it current."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from django.http import HttpResponse
from django.shortcuts import render
from django.utils import timezone

from narrows.problems import Problem
from narrows.values import codec
from narrows_server.approvals.authority import freeze_queries
from narrows_server.approvals.notices.queries import failing_channels
from narrows_server.console import startup
from narrows_server.console.pages.layout.visits import Visit
from narrows_server.console.shared.poll_queue import VERSION_HEADER
from narrows_server.engine.monitoring import degradation
from narrows_server.principals.presence import is_fresh
from narrows_server.principals.roles import Role
from narrows_server.runs import app_queries
from narrows_server.runs.live_workers import fleet


@dataclass(frozen=True)
class Section:
    route: str
    label: str


SECTIONS = tuple(
    Section(route, route.capitalize())
    for route in ("inbox", "runs", "jobs", "dashboard", "rules", "freezes", "audit", "settings")
)
_MOST_FREEZES_NAMED = _MOST_STUCK_NAMED = 3
_MOST_COUNTED = 99
# A tool's name does not say which jobs use it, so a role on one job is not enough.
_TOLD_OF_STUCK_CODE = frozenset({Role.ADMIN, Role.OWNER, Role.OPERATOR})


def show(
    visit: Visit,
    template: str,
    section: str,
    context: Callable[[], Mapping[str, object]],
    *,
    watched: object,
    problem: Problem | None = None,
) -> HttpResponse:
    """Render a page, or answer its poll with 204 if nothing has changed.

    `watched` is any value that differs whenever the page would. While it stays the same, a poll does not call
    `context`.
    """
    workers = fleet()
    count = visit.waiting.for_me(_MOST_COUNTED + 1)
    waiting = f"{_MOST_COUNTED}+" if count > _MOST_COUNTED else count
    zone = timezone.get_current_timezone_name()
    frozen = list(freeze_queries.active(visit.rights).defer("in_flight")[: _MOST_FREEZES_NAMED + 1])
    failing = failing_channels(visit.rights)
    faults = degradation.of_install(workers)
    broker_faults = faults.broker_faults if Role.ADMIN in visit.rights.everywhere else []
    stuck = sorted(faults.stuck) if _TOLD_OF_STUCK_CODE & visit.rights.everywhere else []
    # Apps run their own writes, so with no job it matters to nobody whether a worker may write.
    writes_are_off = not workers.writers and bool(startup.catalog())
    shown = [bool(workers.workers), writes_are_off, frozen, failing, broker_faults, stuck]
    banners = codec.digest(repr(shown))[:8]
    version = codec.digest(repr([watched, banners, waiting, zone]))[:16]
    if visit.http.headers.get(VERSION_HEADER) == version:
        return HttpResponse(status=204)
    frame_context = {
        "sections": SECTIONS,
        "section": section,
        "fleet": workers,
        "writes_are_off": writes_are_off,
        "has_apps": not workers.writers and app_queries.all_apps().exists(),
        "banners": banners,
        "frozen": frozen[:_MOST_FREEZES_NAMED],
        "more_frozen": len(frozen) > _MOST_FREEZES_NAMED,
        "failing_channels": failing,
        "broker_faults": broker_faults,
        "stuck_code": stuck[:_MOST_STUCK_NAMED],
        "more_stuck_code": len(stuck[_MOST_STUCK_NAMED:]),
        "may_manage_channels": Role.ADMIN in visit.rights.everywhere,
        "waiting": waiting,
        "roles": sorted(visit.rights.roles),
        "now": visit.now,
        "version": version,
        "is_poll": VERSION_HEADER in visit.http.headers,
        "problem": problem,
        "has_fresh_sign_in": is_fresh(visit.presence),
    }
    response = render(visit.http, template, {**frame_context, **context()}, status=problem.status if problem else 200)
    response[VERSION_HEADER] = version
    return response
