"""What needs me, soonest deadline first."""

from collections import Counter
from dataclasses import dataclass

from django.db.models import Case, Count, Q, QuerySet, When
from django.http import HttpResponse

from approvals import guidance, queries, rulebooks
from approvals.models import Escalation, Request
from approvals.proposal import Proposal
from console.pages import frame
from console.pages.visits import Visit, page
from runs.models import Call, Run

PAGE = 50
_TABS = {"": "Needs me", "requests": "Requests", "escalations": "Escalations", "work": "To accept", "others": "Others"}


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
    number = visit.page_number
    requests, my_requests = queries.pending_requests(rights, visit.now), queries.theirs_to_decide(rights)
    escalations, my_escalations = queries.unresolved_escalations(rights), queries.theirs_to_resolve(rights)
    work, my_work = queries.unaccepted_runs(rights), queries.theirs_to_accept(rights)

    to_accept, other_work = _by_job(work, my_work, "root_job")
    to_decide, other_requests = _by_job(requests, my_requests)
    to_resolve, other_escalations = _by_job(escalations, my_escalations)
    counts = {
        "": to_decide + to_resolve + to_accept,
        "requests": to_decide,
        "escalations": to_resolve,
        "work": to_accept,
        "others": other_requests + other_escalations + other_work,
    }
    tabs = [
        Filter(tab or None, label, counts[tab][job] if job else counts[tab].total(), tab == show)
        for tab, label in _TABS.items()
        if tab != "work" or to_accept or show == tab
    ]
    jobs = [Filter(name, name, counts[show][name], name == job) for name in sorted({*counts[show], job} - {""})]

    if show == "others":
        my_requests, my_escalations, my_work = ~my_requests, ~my_escalations, ~my_work
    in_job = Q(run__root_job=job) if job else Q()
    window = slice((number - 1) * PAGE, number * PAGE + 1)
    requests = requests.filter(my_requests, in_job).select_related("run__started_by")
    requests = requests.annotate(batch_text=Case(When(call=None, then="text"))).defer(
        "text", "run__input", "run__result", "call__arguments", "call__grounds"
    )
    escalations = escalations.filter(my_escalations, in_job).defer("text", "run__input", "run__result")
    asking = [] if show in ("escalations", "work") else list(requests.order_by("decide_by", "id")[window])
    stuck = [] if show in ("requests", "work") else list(escalations.order_by("created_at", "id")[window])
    work = work.filter(my_work, Q(root_job=job) if job else Q()).defer("input", "result")
    filled = queries.seats_filled(asking)
    changes = [] if show or job or number > 1 else rulebooks.theirs_to_confirm(rights)

    def context() -> dict[str, object]:
        # A poll knows of a change in this from the tabs' counts.
        ready = [] if show in ("requests", "escalations") else list(work.order_by("returned_at", "id")[window])
        return {
            "tabs": tabs,
            "jobs": jobs,
            "job": job,
            "show": show,
            "requests": [(each, _subject(each), filled[each.id]) for each in asking[:PAGE]],
            "work": ready[:PAGE],
            "changes": changes,
            "escalations": [(each, guidance.guidance(each.kind).title) for each in stuck[:PAGE]],
            "others": tabs[-1].count,
            "previous": number - 1,
            "following": number + 1 if max(len(asking), len(stuck), len(ready)) > PAGE else None,
        }

    watched = [tabs, jobs, [(row.id, row.requires, filled[row.id]) for row in asking], [*stuck, *changes]]
    return frame.show(visit, "inbox.html", "inbox", context, watched=watched, waiting=counts[""].total())


def _subject(request: Request) -> Call | Proposal:
    """Whatever has its target and its class."""
    return request.call or Proposal.parse(vars(request)["batch_text"])


def _by_job(
    rows: QuerySet[Request] | QuerySet[Escalation] | QuerySet[Run], mine: Q, job: str = "run__root_job"
) -> tuple[Counter[str], Counter[str]]:
    """How many are mine in each job, and how many are not."""
    own, others = Counter[str](), Counter[str]()
    for name, every, my_own in rows.order_by().values_list(job).annotate(Count("id"), my_own=Count("id", filter=mine)):
        own[name], others[name] = my_own, every - my_own
    return +own, +others
