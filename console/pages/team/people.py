"""For an admin: everyone's address and roles, and who stands in for whom."""

from django.http import HttpResponse

from approvals.notices.queries import require_admin
from console.pages.team import mine, tabs
from console.pages.visits import Visit, page
from narrows.problems import Problem
from principals import actions, queries, roster

PAGE = 50


@page(posts=True)
def people_list(visit: Visit) -> HttpResponse:
    require_admin(visit.rights)
    problem = None
    if visit.posted is not None:
        try:
            return tabs.submit(visit, {"email": _set_email, "end": mine.end_deputyship})
        except Problem as refusal:
            problem = refusal
    found = roster.members(visit.asked("q"), visit.asked("after"), PAGE + 1)
    periods = [(each, mine.status_of(each, visit.now)) for each in queries.deputyships(visit.rights, visit.now)]
    context = {
        "members": found[:PAGE],
        "following": found[PAGE - 1].account.username if len(found) > PAGE else "",
        "q": visit.asked("q"),
        "periods": periods,
        "tried": {name: visit.typed(name) for name in ("person", "email")},
    }
    return tabs.show(visit, "people", context, watched=[(each.pk, status) for each, status in periods], problem=problem)


def _set_email(visit: Visit) -> str:
    person = queries.named(visit.typed("person"))
    actions.set_email(visit.account.actor, person, visit.typed("email"))
    return f"Notices for {person.username} go to {person.email}." if person.email else f"{person} gets no e-mail."
