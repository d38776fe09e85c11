"""Reads runs. A function that takes `rights` returns only what that account may see.

A filter's `through` is the path from the queried model to its run, such as "run__".
"""

import re
from datetime import timedelta
from uuid import UUID

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from narrows import limits
from narrows.problems import Forbidden, NotFound
from narrows.values import codec
from narrows_server.principals import job_roles
from narrows_server.principals.roles import Right, Rights, Role
from narrows_server.runs.models import Call, Job, Run, Schedule, Slot, Step
from narrows_server.runs.states import IN_FLIGHT, ONE_CALL, UNSETTLED, CallState, ReadBack, StepKind, StepState

_LISTED_SLOTS = 50
_SAME_AGENT_WITHIN = timedelta(hours=1)
_UNFINISHED = Q(state__in=UNSETTLED) | Q(read_back=ReadBack.PENDING) | Q(ruled_out=True)


def on_jobs(rights: Rights, right: Right, field: str = "job") -> Q:
    """Return a filter for rows whose `field` names a job on which the account has this right.

    It lists the names that `rights` already holds. Given guardian's subquery in their place, the database cannot tell a
    busy job from a rare one, and a page of runs reads the whole history.
    """
    jobs = rights.jobs(right)
    return Q(**{f"{field}__isnull": False}) if jobs is None else Q(**{f"{field}__in": jobs})


def seen_by(rights: Rights, through: str = "", *, job: str = "") -> Q:
    """Return a filter for the trees that the account may see.

    Those are the trees whose root is of a job that it may see, and its own, while it could start them again.
    `job` names a nearer field that holds the root's job.
    """
    visible = rights.jobs(Right.SEE)
    if visible is None:
        return Q()
    job = job or f"{through}root_job"
    startable = rights.jobs(Right.START)
    own = started_as(rights.account_id, rights.acts_for, through)
    if Role.REQUESTER in rights.roles:
        own |= _tied_to(rights.account_id, through)
    own &= on_jobs(rights, Right.START, job)
    return on_jobs(rights, Right.SEE, job) | (own if startable is None or startable - visible else Q())


def sees(rights: Rights, run: Run) -> bool:
    """Return whether the account may see a run that is already loaded, by the same rule as `seen_by`."""
    return is_own(rights, run) or rights.may(Right.SEE, run.root_job_id)


def is_own(rights: Rights, run: Run) -> bool:
    """Return whether the caller started the run, or is the person whose agent did, and could start it again."""
    has_started = (run.started_by_id, run.tied_to) == (rights.account_id, rights.acts_for)
    return (has_started or run.tied_to == rights.account_id) and rights.may(Right.START, run.root_job_id)


def started_as(account_id: int, person_id: int | None, through: str = "") -> Q:
    """Return a filter for the runs that an account started with tokens tied to this person, or else to nobody.

    People who share an agent account are kept apart from one another, and from that account's untied tokens.
    """
    by_account = Q((f"{through}started_by", account_id))
    if person_id:
        return by_account & _tied_to(person_id, through)
    for_itself = Q((f"{through}on_behalf_of", None)) | Q((f"{through}on_behalf_of", F(f"{through}started_by")))
    return by_account & (Q((f"{through}proved_for", "")) | for_itself)


def _tied_to(person_id: int, through: str) -> Q:
    return Q((f"{through}on_behalf_of", person_id), (f"{through}proved_for__gt", ""))


def visible_runs(rights: Rights) -> QuerySet[Run]:
    return Run.objects.filter(seen_by(rights)).select_related("started_by", "on_behalf_of")


def visible_run(rights: Rights, run_id: UUID) -> Run:
    run = visible_runs(rights).filter(pk=run_id).first()
    if run is None:
        raise NotFound("no_such_run", "There is no such run, or you may not see it.")
    return run


def visible_jobs(rights: Rights) -> list[str]:
    """Return the names of the jobs that the account may see or start."""
    jobs = _jobs_with(rights, Right.SEE) | _jobs_with(rights, Right.START)
    return list(jobs.values_list("name", flat=True))


def _jobs_with(rights: Rights, right: Right) -> QuerySet[Job]:
    if rights.jobs(right) is None:
        return Job.objects.all()
    if rights.acts_for:  # Its roles are what two accounts have in common, so they were assigned to nobody.
        return Job.objects.filter(on_jobs(rights, right, "name"))
    jobs = Job.objects.none()
    for assignee, roles in rights.assignees(right).items():
        jobs |= job_roles.jobs_with(assignee, roles)
    return jobs


def visible_job(rights: Rights, name: str) -> Job:
    """Return the job with this name. Raise NotFound if there is none, or if the account may not see it."""
    job = Job.objects.filter(name=codec.clean(name)).first()
    if job is None or not _may_see(rights, job):
        raise NotFound("no_such_job", "There is no such job, or you may not see it.")
    return job


def _may_see(rights: Rights, job: Job) -> bool:
    if rights.jobs(Right.SEE) is None:
        return True
    return any(roles & job_roles.roles_on(assignee, job) for assignee, roles in rights.assignees(Right.SEE).items())


def visible_schedule(rights: Rights, job: str) -> Schedule:
    found = Schedule.objects.filter(job=visible_job(rights, job)).exclude(terms="").select_related("paused_by").first()
    if found is None:
        raise NotFound("no_such_schedule", f"No worker has had a schedule for {job}.")
    return found


def latest_slots(schedule: Schedule) -> QuerySet[Slot]:
    slots = schedule.slots.select_related("run").defer("run__input", "run__result")
    return slots.order_by("-at")[:_LISTED_SLOTS]


def involving(job: str, through: str = "") -> Q:
    """Return a filter for the runs of a job, and the runs under those."""
    between = Q((f"{through}above__contains", f"/{job}/")) | Q((f"{through}above__endswith", f"/{job}"))
    return Q((f"{through}job", job)) | Q((f"{through}root_job", job)) | between


def under(run: Run, through: str = "", *, before: int | None = None) -> Q:
    """Return a filter for a run and every run below it. With `before`, follow only children at an earlier position."""
    if not run.children_started:
        return Q((f"{through}id", run.id))
    if run.parent_id is None and before is None:
        return Q((f"{through}root", run.id))
    found, child = Q((f"{through}id", run.id)), through
    for _ in range(max(limits.limits().delegation_depth - run.depth, 1)):
        earlier = Q() if before is None else Q((f"{child}position__lt", before))
        found |= Q((f"{child}parent", run.id)) & earlier
        child += "parent__"
    return Q((f"{through}root", run.root_id)) & found


def related_runs(run: Run, through: str = "") -> Q:
    """Return a filter for the runs whose calls count as one agent's.

    That is the run's tree or, for a single call with no run of its own, its account's other recent such calls.
    """
    if not run.is_one_call:
        return Q((f"{through}root", run.root_id))
    return same_agent(run, through) & Q((f"{through}extent__in", sorted(ONE_CALL)))


def same_agent(run: Run, through: str = "") -> Q:
    """Return a filter for the recent runs of this run's toolset that the same account started, for the same person."""
    lately = Q((f"{through}finished_at", None)) | Q((f"{through}finished_at__gte", run.created_at - _SAME_AGENT_WITHIN))
    return Q((f"{through}job", run.job_id)) & started_as(run.started_by_id, run.tied_to, through) & lately


def same_write(call: Call) -> Q:
    """Return a filter for other calls of this tool and target with the same arguments, as given or as stored."""
    alike = Q(given_digest=call.given_digest) | Q(arguments=call.arguments)
    return Q(alike, ~Q(pk=call.pk), tool=call.tool, target=call.target)


def under_id(run_id: UUID, through: str = "") -> Q:
    """Return `under` for the run with this id. An unknown id matches nothing."""
    run = Run.objects.filter(pk=run_id).defer("input", "result").first()
    return under(run, through) if run else Q(pk__in=[])


def ancestors(run: Run) -> list[Run]:
    """Return the runs above this one, from the root down."""
    if run.parent_id is None:
        return []
    parent = Run.objects.defer("input", "result").get(pk=run.parent_id)
    return [*ancestors(parent), parent]


def has_unsettled_children(run: Run) -> bool:
    """Return whether a child has not ended, or a write below the run is unfinished.

    A cancelled child's write may still be in doubt, and its parent must not go on as if it had not happened.
    """
    if not run.children_started:
        return False
    in_doubt = Call.objects.filter(_UNFINISHED, under(run, "run__"), unconfirmed=False).exclude(run=run.id)
    return run.children.filter(finished_at=None, unconfirmed=False).exists() or in_doubt.exists()


def writes_to(target: str) -> Q:
    """Return a filter for the runs that have a call whose target contains this text."""
    # Not `pk__in`: under an OR, PostgreSQL would compare every run with every match once those outgrow its memory.
    return Q(Exists(Call.objects.filter(run=OuterRef("pk"), target__icontains=target)))


def mentions(text: str) -> Q:
    """Return a filter for runs whose id begins with the text, or whose job, input, reason or targets contain it."""
    found = Q(job__name__icontains=text) | Q(input__icontains=text) | Q(reason__icontains=text) | writes_to(text)
    digits = text.replace("-", "")
    if re.fullmatch("[0-9a-fA-F]{4,32}", digits):
        found |= Q(id__range=(UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f"))))
    return found


def require(rights: Rights, right: Right, job: str) -> None:
    """Raise Forbidden unless the account has this right on the job."""
    if not rights.may(right, job):
        raise Forbidden("no_right", f"{rights.name} may not {right.value} {job}.")


def unfinished_calls() -> QuerySet[Call]:
    """Return the calls that the gateway has not finished with."""
    return Call.objects.filter(_UNFINISHED)


def open_calls(run_id: UUID) -> QuerySet[Call]:
    """Return a run's unfinished calls, in order."""
    return unfinished_calls().filter(run=run_id).order_by("position")


def calls_in_flight() -> QuerySet[Call]:
    """Return the writes, of any run, that were claimed and have no outcome."""
    return Call.objects.filter(state__in=IN_FLIGHT)


def calls_in_doubt(run: Run) -> QuerySet[Call]:
    """Return the calls of a run and its children that were sent, and of which more may yet be learnt."""
    in_doubt = Q(state__in=IN_FLIGHT) | Q(read_back=ReadBack.PENDING) | Q(ruled_out=True)
    return Call.objects.filter(in_doubt, under(run, "run__"))


def started_calls(run: Run) -> QuerySet[Call]:
    """Return the calls of a run and its children that have changed something, or may have."""
    started = Call.objects.filter(under(run, "run__"), state__in=[*IN_FLIGHT, CallState.APPLIED])
    return started.order_by("created_at", "position")


def answered_reads(run_id: UUID) -> QuerySet[Step]:
    """Return a run's successful reads, newest first."""
    reads = Step.objects.filter(run=run_id, kind=StepKind.READ, state=StepState.DONE)
    return reads.select_related("payload").order_by("-id")


def awaited_signals(run_id: UUID) -> list[str]:
    """Return the names of the signals that a run is waiting for."""
    waits = Step.objects.filter(run=run_id, kind=StepKind.SIGNAL, state=StepState.PENDING)
    return list(waits.values_list("name", flat=True))
