"""The inbox page, which lists what needs the viewer, soonest deadline first."""

from collections import Counter
from dataclasses import dataclass

from django.db.models import Case, Q, When
from django.http import HttpResponse

from narrows_server.approvals import escalation_options
from narrows_server.approvals.models import Request
from narrows_server.approvals.proposal_schema import Proposal
from narrows_server.approvals.queries import request_queries, waiting
from narrows_server.approvals.rule_versions import versions
from narrows_server.console.pages.layout import frame
from narrows_server.console.pages.layout.visits import Visit, page
from narrows_server.runs.models import Call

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
    rights = visit.rights
    job = visit.query_param("job")
    show = visit.query_param("show") if visit.query_param("show") in _TABS else ""
    number = visit.page_number
    shares = {name: getattr(visit.waiting, name) for name in ("requests", "escalations", "work")}
    counts: dict[str, Counter[str]] = {name: share.mine for name, share in shares.items()}
    counts[""] = sum(counts.values(), Counter())
    counts["others"] = sum((share.others for share in shares.values()), Counter())
    tabs = [
        Filter(tab or None, label, counts[tab][job] if job else counts[tab].total(), tab == show)
        for tab, label in _TABS.items()
        if tab != "work" or counts["work"] or show == tab
    ]
    jobs = [Filter(name, name, counts[show][name], name == job) for name in sorted({*counts[show], job} - {""})]

    window = slice((number - 1) * PAGE, number * PAGE + 1)

    def shown(kind: str, job_field: str) -> Q:
        share = shares[kind]
        chosen: Q = ~share.is_mine if show == "others" else share.is_mine
        counted = share.others if show == "others" else share.mine
        if show not in ("", "others", kind) or not (counted[job] if job else counted):
            return Q(pk__in=[])
        return chosen & Q((job_field, job)) if job else chosen

    requests = waiting.pending_requests(rights, visit.now).filter(shown("requests", "root_job"))
    requests = requests.select_related("run__started_by", "run__on_behalf_of")
    requests = requests.annotate(batch_text=Case(When(call=None, then="text")))
    requests = requests.defer("text", "run__input", "run__result", "call__arguments", "call__grounds")
    escalations = waiting.unresolved_escalations(rights).filter(shown("escalations", "run__root_job"))
    listed_requests = list(requests.order_by("decide_by", "id")[window])
    listed_escalations = list(
        escalations.defer("text", "run__input", "run__result").order_by("created_at", "id")[window]
    )
    work = waiting.unaccepted_runs(rights).filter(shown("work", "root_job")).defer("input", "result")
    filled = request_queries.seats_filled(listed_requests)
    changes = [] if show or job or number > 1 else versions.confirmable_by(rights)

    def context() -> dict[str, object]:
        # A poll knows of a change in this from the tabs' counts.
        ready = list(work.order_by("returned_at", "id")[window])
        return {
            "tabs": tabs,
            "jobs": jobs,
            "job": job,
            "show": show,
            "requests": [(each, _subject(each), filled[each.id]) for each in listed_requests[:PAGE]],
            "work": ready[:PAGE],
            "changes": changes,
            "escalations": [(each, escalation_options.guidance(each.kind).title) for each in listed_escalations[:PAGE]],
            "others": tabs[-1].count,
            "previous": number - 1,
            "following": number + 1 if max(len(listed_requests), len(listed_escalations), len(ready)) > PAGE else None,
        }

    watched = [
        tabs,
        jobs,
        [(row.id, row.requires, filled[row.id]) for row in listed_requests],
        [*listed_escalations, *changes],
    ]
    return frame.show(visit, "inbox.html", "inbox", context, watched=watched)


def _subject(request: Request) -> Call | Proposal:
    """Return the object that has a request's target and kind: its call or, for a batch, its proposal."""
    return request.call or Proposal.parse(vars(request)["batch_text"])
