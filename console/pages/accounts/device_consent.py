"""The page at which a person answers `narrows login`, on any device."""

from django.http import HttpResponse
from django.shortcuts import render

from narrows.problems import Invalid, Problem
from narrows_server.console.pages.layout.visits import Visit, page
from narrows_server.console.shared import rate_limits
from narrows_server.principals import authorizations, queries, tokens
from narrows_server.principals.models import Authorization
from narrows_server.principals.presence import is_fresh
from narrows_server.runs import app_queries
from narrows_server.runs.models import App


@page(posts=True)
def device_page(visit: Visit) -> HttpResponse:
    typed = visit.query_param("user_code")
    if not typed:
        return _show(visit, "device_code")
    rate_limits.count_guess(visit.http)
    try:
        asked = authorizations.unanswered_login(typed)
    except Problem as problem:
        return _show(visit, "device_code", problem, typed=typed[:20])
    apps = _apps_for(visit, asked)
    refusal = None
    if visit.posted is not None:
        try:
            return _show(visit, "device_answered", app=_answer(visit, asked, apps))
        except Problem as problem:
            refusal = problem
    code = f"{asked.user_code[:4]}-{asked.user_code[4:]}"
    is_elsewhere = asked.address != visit.http.META.get("REMOTE_ADDR")
    return _show(visit, "device", refusal, asked=asked, code=code, apps=apps, is_elsewhere=is_elsewhere)


def _apps_for(visit: Visit, asked: Authorization) -> list[App]:
    """Return the apps that the person may connect an agent to, or only the one that the device asked for."""
    apps = app_queries.all_apps().select_related("account")
    own = queries.jobs_for_agents(visit.account)
    if own is not None:
        apps = apps.filter(job__in=own)
    if asked.job:
        apps = apps.filter(job=asked.job)
    return [app for app in apps if tokens.may_tie(app.account, visit.account, app.job_id)]


def _answer(visit: Visit, asked: Authorization, apps: list[App]) -> str:
    """Store the person's answer. Return the name of the app, or "" if they refused."""
    if visit.form_field("action") != "allow":
        authorizations.refuse_login(asked, visit.account)
        return ""
    chosen = next((app for app in apps if app.job_id == visit.form_field("app")), None)
    if chosen is None:
        raise Invalid("no_such_job", "Choose one of the apps that you may use.", field="app")
    authorizations.allow_login(asked, visit.account, visit.presence, chosen.account, chosen.job_id)
    return chosen.job_id


def _show(visit: Visit, template: str, problem: Problem | None = None, **context: object) -> HttpResponse:
    context |= {"problem": problem, "has_fresh_sign_in": is_fresh(visit.presence), "days": tokens.DEFAULT_DAYS}
    return render(visit.http, f"accounts/{template}.html", context, status=problem.status if problem else 200)
