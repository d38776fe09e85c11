"""Counts what waits for people, and how much of it for the viewer.

Every page and poll asks, so none of this reads history.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from django.db.models import Count, Exists, OuterRef, Q, QuerySet

from narrows_server.approvals.authority import own_approval
from narrows_server.approvals.models import Escalation, Request
from narrows_server.approvals.queries import request_queries
from narrows_server.approvals.rules.requirement import Requirement, Voter
from narrows_server.approvals.states import EscalationState, RequestState
from narrows_server.principals.models import Account
from narrows_server.principals.queries import acceptors
from narrows_server.principals.roles import Right, Rights
from narrows_server.runs.models import Run
from narrows_server.runs.queries import on_jobs, visible_runs
from narrows_server.runs.states import MOVING

_UNACCEPTED = Q(state__in=MOVING, finished_at=None, acceptor__gt="")


@dataclass
class WaitingCounts:
    """How many things of one kind wait for the viewer, and how many for others. The counts are by the root's job."""

    is_mine: Q
    mine: Counter[str] = field(default_factory=Counter)
    others: Counter[str] = field(default_factory=Counter)

    def add(self, job: str, count: int, mine: int) -> None:
        self.mine += Counter({job: mine})
        self.others += Counter({job: count - mine})

    def total(self, job: str = "") -> int:
        return (self.mine + self.others)[job] if job else (self.mine + self.others).total()


def pending_requests(rights: Rights, now: datetime) -> QuerySet[Request]:
    return request_queries.visible_requests(rights).filter(request_queries.in_state(RequestState.PENDING, now))


def unresolved_escalations(rights: Rights) -> QuerySet[Escalation]:
    return request_queries.visible_escalations(rights).filter(state=EscalationState.OPEN)


def unaccepted_runs(rights: Rights) -> QuerySet[Run]:
    return visible_runs(rights).filter(_UNACCEPTED)


@dataclass(frozen=True)
class Waiting:
    """The requests, escalations and unaccepted work that wait, as one viewer sees them."""

    rights: Rights
    now: datetime

    def for_me(self, most: int) -> int:
        """Count everything that waits for the viewer, and stop counting at `most`."""
        return min(self._my_requests(most) + self.escalations.mine.total() + self.work.mine.total(), most)

    @cached_property
    def requests(self) -> WaitingCounts:
        """The pending requests.

        The viewer's are those that they have not approved, and whose quorum they could help.
        """
        open_to_me = self._open_to_me()
        pending = pending_requests(self.rights, self.now).order_by().values_list("root_job", "requires")
        rows = list(pending.annotate(Count("id"), mine=Count("id", filter=open_to_me)))
        closed_to_me = self._closed_to_me({requires for _, requires, *_ in rows})
        counts = WaitingCounts(open_to_me & ~Q(requires__in=closed_to_me))
        for job, requires, count, mine in rows:
            counts.add(job, count, 0 if requires in closed_to_me else mine)
        return counts

    @cached_property
    def escalations(self) -> WaitingCounts:
        """The open escalations.

        Each counts for everyone who may resolve it, so that none is lost because its addressee is away.
        """
        counts = WaitingCounts(on_jobs(self.rights, Right.RESOLVE, "run__root_job"))
        for job, count in unresolved_escalations(self.rights).values_list("run__root_job").annotate(Count("id")):
            counts.add(job, count, count if self.rights.may(Right.RESOLVE, job) else 0)
        return counts

    @cached_property
    def work(self) -> WaitingCounts:
        """The runs whose work waits to be accepted."""
        counts = WaitingCounts(Q(pk__in=[]))
        # Filtered by job, SQLite would read those jobs' whole history.
        asked = Run.objects.filter(_UNACCEPTED)
        for job, name, count in asked.values_list("root_job", "acceptor").annotate(Count("id")):
            may_accept = self.rights.may(Right.CONTROL, job)
            is_mine = may_accept and acceptors(name, job).filter(pk=self.rights.account_id).exists()
            if is_mine:
                counts.is_mine |= Q(root_job=job, acceptor=name)
            if self.rights.may(Right.SEE, job):
                counts.add(job, count, count if is_mine else 0)
        return counts

    def _my_requests(self, enough: int) -> int:
        if "requests" not in vars(self):
            open_to_me = pending_requests(self.rights, self.now).filter(self._open_to_me())
            first = list(open_to_me.values_list("requires", flat=True)[:enough])
            closed_to_me = self._closed_to_me(set(first))
            if len(first) < enough or not closed_to_me:
                return sum(requires not in closed_to_me for requires in first)
        return self.requests.mine.total()

    def _open_to_me(self) -> Q:
        me = self.rights.account_id
        approved = Exists(request_queries.standing_approvals().filter(request=OuterRef("pk"), voter=me))
        has_a_vote = on_jobs(self.rights, Right.VOTE, "root_job") & (
            ~Q(voteless__contains=f"<{me}>") | request_queries.SELF_APPROVAL
        )
        has_a_vote |= on_jobs(self.rights, Right.START, "root_job") & own_approval.open_to(me)
        return has_a_vote & (Q(has_approvals=False) | ~Q(approved))

    def _closed_to_me(self, texts: set[str]) -> set[str]:
        """Return those of the stored requirements toward which the viewer's approval would not count."""
        requirements = {text: Requirement.parse(text) for text in texts}
        names_people = any(required.pools or required.groups for required in requirements.values())
        me = Account.objects.filter(pk=self.rights.account_id)
        joined = me.values_list("groups__name", flat=True) if names_people else []
        voter = Voter(self.rights.name, frozenset(filter(None, joined)))
        return {text for text, required in requirements.items() if required.missing([voter]) == required.seats}
