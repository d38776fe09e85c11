"""Who is asking for a page, and what happens when nobody is signed in or the answer is no."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import wraps
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRedirect

from audit import clock
from console.pages import errors
from narrows import codec
from narrows.problems import Problem
from principals.models import Account
from principals.queries import rights_of
from principals.roles import Rights

View = Callable[..., HttpResponse]


@dataclass(frozen=True)
class Visit:
    http: HttpRequest
    account: Account
    rights: Rights
    now: datetime

    @property
    def posted(self) -> QueryDict | None:
        return self.http.POST if self.http.method == "POST" else None

    @property
    def page_number(self) -> int:
        asked = self.asked("page")
        return max(1, int(asked)) if asked.isdecimal() and len(asked) < 7 else 1

    def typed(self, name: str, default: str = "") -> str:
        """A field of the form that was posted, to be shown again."""
        return self.http.POST.get(name, default)

    def asked(self, name: str) -> str:
        """A parameter of the address, safe to give to the database."""
        return codec.clean(self.http.GET.get(name, "")).strip()


def page(*, posts: bool = False) -> Callable[[View], View]:
    """A view that takes a Visit. Forms post to their own page, so that signing in again leads back to it."""

    def decorate(view: View) -> View:
        @never_cache
        @require_http_methods(["GET", "HEAD", *(["POST"] if posts else [])])
        @wraps(view)
        def guarded(request: HttpRequest, **parts: Any) -> HttpResponse:
            if not isinstance(request.user, Account):
                return to_login(request)
            try:
                return view(Visit(request, request.user, rights_of(request.user), clock.now()), **parts)
            except Problem as problem:
                return errors.refused(request, problem)

        return guarded

    return decorate


def go(request: HttpRequest, address: str) -> HttpResponse:
    """Loads a whole page. htmx would follow an ordinary redirect and put the answer inside this one."""
    if getattr(request, "htmx", False):
        return HttpResponseClientRedirect(address)
    return HttpResponseRedirect(address, status=303 if request.method == "POST" else 302)


def to_login(request: HttpRequest) -> HttpResponse:
    return go(request, redirect_to_login(request.get_full_path()).url)
