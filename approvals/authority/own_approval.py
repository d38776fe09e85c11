"""Decides whether a person may approve their own agent's request.

That takes a token which is tied to them, and `own_approval` in the rules of the root's job. Like a standing rule, it
gives way to any rule or invariant that says who or how many must approve, so an owner cannot loosen those with it.
"""

from django.db.models import Exists, OuterRef, Q, QuerySet

from narrows_server.approvals.models import Rulebook
from narrows_server.approvals.rules.requirement import Requirement
from narrows_server.approvals.states import RulebookState
from narrows_server.runs.models import Run


def is_on_for(run: Run, account_id: int) -> bool:
    """Return whether the run is by this person's agent, and its job lets such people answer."""
    return run.tied_to == account_id and _allowing().filter(job=run.root_job_id).exists()


def covers(required: Requirement) -> bool:
    return not required.needs_people


def open_to(account_id: int) -> Q:
    """Match the requests that this person may approve because their own agent made them."""
    theirs = Run.objects.filter(pk=OuterRef("run"), on_behalf_of=account_id, proved_for__gt="")
    return Q(
        Q(voteless__contains=f"<{account_id}>", requires__contains='"needs_people":false'),
        Exists(_allowing().filter(job=OuterRef("root_job"))),
        Exists(theirs.exclude(started_by=account_id)),
    )


def _allowing() -> QuerySet[Rulebook]:
    """Select the rules in force that have the setting on.

    The same words in a rule's name would have their quotes escaped.
    """
    return Rulebook.objects.filter(state=RulebookState.ACTIVE, text__contains=',"own_approval":true')
