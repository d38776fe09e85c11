"""The jobs whose rules the viewer may see, with the changes that wait for them first."""

from django.db.models import Q
from django.http import HttpResponse

from approvals import rulebooks
from approvals.rulebooks import Shelf
from console.pages import frame
from console.pages.visits import Visit, page
from principals.queries import in_force, self_approval
from principals.roles import Right


@page()
def rule_list(visit: Visit) -> HttpResponse:
    shelves, alone = rulebooks.shelves(visit.rights), self_approval()
    has_deputyship = in_force().filter(Q(owner=visit.account) | Q(deputy=visit.account)).exists()

    def awaits_me(shelf: Shelf) -> bool:
        if shelf.waiting is None or not visit.rights.may(Right.GOVERN, shelf.job):
            return False
        if has_deputyship:
            return visit.account in rulebooks.confirmers(shelf.waiting)
        return alone or shelf.waiting.proposed_by_id != visit.account.pk

    rows = sorted(((shelf, awaits_me(shelf)) for shelf in shelves), key=lambda row: not row[1])
    watched = [(shelf.job, shelf.version, shelf.waiting and shelf.waiting.version, mine) for shelf, mine in rows]
    return frame.show(visit, "rules/list.html", "rules", lambda: {"rows": rows}, watched=watched)
