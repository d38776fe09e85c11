"""Signing in, and making the first account."""

from typing import Any

from django.contrib import auth
from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods

from console.pages import errors, visits
from narrows.problems import Invalid, NotFound, Problem
from principals import actions, queries


class SignIn(LoginView):
    template_name = "accounts/login.html"
    redirect_authenticated_user = True

    def get_context_data(self, **more: Any) -> dict[str, Any]:
        return super().get_context_data(**more, is_empty=not queries.has_people())


@never_cache
@sensitive_post_parameters()
@require_http_methods(["GET", "HEAD", "POST"])
def setup(request: HttpRequest, secret: str) -> HttpResponse:
    if not queries.is_setup_secret(secret):
        detail = "This set-up link has been used or replaced. Sign in, or use the link that the server printed last."
        return errors.refused(request, NotFound("setup_link_used", detail))
    if request.method != "POST":
        return render(request, "accounts/setup.html")
    name, password = request.POST.get("name", "").strip(), request.POST.get("password", "")
    alone = "self_approval" in request.POST
    try:
        if password != request.POST.get("again"):
            raise Invalid("passwords_differ", "The two passwords differ.", field="again")
        account = actions.complete_setup(secret, name, password, self_approval=alone)
    except Problem as problem:
        context = {"problem": problem, "typed_name": name, "alone": alone}
        return render(request, "accounts/setup.html", context, status=problem.status)
    auth.login(request, account, "django.contrib.auth.backends.ModelBackend")
    return visits.go(request, "/")


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    match = request.resolver_match
    if not request.user.is_authenticated and match and match.url_name not in ("login", "setup"):
        return visits.go(request, "/") if match.url_name == "logout" else visits.to_login(request)
    detail = (
        "Nothing was changed. The form was opened before you last signed in, came from another site, "
        "or was sent without cookies. Behind a proxy, set NARROWS_URL to the address that people use."
    )
    can_reopen = match is not None and match.url_name != "logout"
    return errors.explain(request, 403, "That form is out of date", detail, again=can_reopen)
