"""Chooses the people that each rung of the ladder notifies. All of them may see what it is about."""

from narrows_server.approvals.authority import quorum
from narrows_server.approvals.notices.models import Notice
from narrows_server.approvals.notices.states import Rung
from narrows_server.principals.models import Account
from narrows_server.principals.queries import acceptors, deputies_of, holders, own_holders, owners_named
from narrows_server.principals.roles import Role
from narrows_server.runs.models import Run


def of(notice: Notice, rung: Rung) -> list[Account]:
    """Return the people to notify at this rung of a notice."""
    if notice.run is None:
        return list(holders(Role.OWNER))  # Every job's writes are frozen.
    if rung <= Rung.REMINDER:
        return _asked(notice, notice.run)
    owners = _owners(notice, notice.run)
    return owners if rung is Rung.OWNER else list(deputies_of(owners))


def _asked(notice: Notice, run: Run) -> list[Account]:
    """Return the people who can answer. An owner who has a deputy is away, so the deputy is asked too."""
    if request := notice.request:
        voted = {vote.voter_id for vote in quorum.counting_votes(request, run.root_job_id, request.requirement)}
        return [account for account in quorum.eligible(run, request.requirement) if account.pk not in voted]
    if escalation := notice.escalation:
        owners = list(owners_named(escalation.owner, run.root_job_id) or own_holders(Role.OWNER, run.root_job_id))
        return list(dict.fromkeys([*owners, *deputies_of(owners)]))
    return list(acceptors(run.acceptor, run.root_job_id))


def _owners(notice: Notice, run: Run) -> list[Account]:
    """Return the job's named owner, or all of its owners if the name matches nobody or has been asked already."""
    job = run.root_job
    named = set(owners_named(job.owner, job.name))
    everyone = list(own_holders(Role.OWNER, job.name))
    return everyone if named <= set(_asked(notice, run)) else [owner for owner in everyone if owner in named]
