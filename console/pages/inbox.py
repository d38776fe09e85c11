"""What needs me, soonest deadline first."""

from collections import Counter
from dataclasses import dataclass

from django.db.models import Count, Q, QuerySet
from django.http import HttpResponse

from approvals import guidance, queries
from approvals.models import Escalation, Request
from console.pages import frame
from console.pages.visits import Visit, page

PAGE = 50
_TABS = {"": "Needs me", "requests": "Requests", "escalations": "Escalations", "others": "Others"}


@dataclass(frozen=True)
class Filter:
    value: str | None
    label: str
    count: int
    chosen: bool


@page()
def inbox(visit: Visit) -> HttpResponse:
    rights, job = visit.rights, visit.asked("job")
    show = visit.asked("show") if visit.asked("show") in _TABS else ""
    number = int(asked) if (asked := visit.asked("page")).isdecimal() and len(asked) < 7 and int(asked) else 1
    requests, my_requests = queries.pending_requests(rights, visit.now), queries.theirs_to_decide(rights)
    escalations, my_escalations = queries.unresolved_escalations(rights), queries.theirs_to_resolve(rights)

    to_decide, other_requests = _by_job(requests, my_requests)
    to_resolve, other_escalations = _by_job(escalations, my_escalations)
    counts = {
        "": to_decide + to_resolve,
        "requests": to_decide,
        "escalations": to_resolve,
        "others": other_requests + other_escalations,
    }
    tabs = [
        Filter(tab or None, label, counts[tab][job] if job else counts[tab].total(), tab == show)
        for tab, label in _TABS.items()
    ]
    jobs = [Filter(name, name, counts[show][name], name == job) for name in sorted({*counts[show], job} - {""})]

    if show == "others":
        my_requests, my_escalations = ~my_requests, ~my_escalations
    in_job = Q(run__job=job) if job else Q()
    window = slice((number - 1) * PAGE, number * PAGE + 1)
    requests = requests.filter(my_requests, in_job).select_related("run__started_by")
    requests = requests.defer("text", "run__input", "run__result", "call__arguments", "call__grounds")
    escalations = escalations.filter(my_escalations, in_job).defer("text", "run__input", "run__result")
    asking = [] if show == "escalations" else list(requests.order_by("decide_by", "id")[window])
    stuck = [] if show == "requests" else list(escalations.order_by("created_at", "id")[window])

    def context() -> dict[str, object]:
        return {
            "tabs": tabs,
            "jobs": jobs,
            "job": job,
            "show": show,
            "requests": asking[:PAGE],
            "escalations": [(each, guidance.guidance(each.kind).title) for each in stuck[:PAGE]],
            "others": tabs[-1].count,
            "previous": number - 1,
            "following": number + 1 if max(len(asking), len(stuck)) > PAGE else None,
        }

    watched = [tabs, jobs, [row.id for row in asking], [row.id for row in stuck]]
    return frame.show(visit, "inbox.html", "inbox", context, watched=watched)


def _by_job(rows: QuerySet[Request] | QuerySet[Escalation], mine: Q) -> tuple[Counter[str], Counter[str]]:
    """How many are mine in each job, and how many are not."""
    every, own = (
        Counter(dict(found.order_by().values_list("run__job").annotate(Count("id"))))
        for found in (rows, rows.filter(mine))
    )
    return own, every - own
