"""Making a run from a continuation, once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from django.db import transaction
from django.db.models import Q

from audit import control
from engine.actions.starting import Started, startable, validate_input
from engine.agent import conversation
from engine.catalog import AnyJob, Catalog
from engine.continuations import arrivals, reading, snaplogic, unpacking
from engine.continuations.document import Continuation
from engine.continuations.snaplogic import Talk
from engine.nudging import nudge
from narrows import codec
from narrows.codec import Arguments, Json
from narrows.problems import Conflict, Forbidden, Invalid
from principals.models import Account
from principals.queries import rights_of
from principals.roles import Right
from runs.actions import lifecycle
from runs.changes import Change, changing
from runs.models import Attempt, Call, Run
from runs.states import CallState, RunState

_KEYS_AT_A_TIME = 400


@dataclass(frozen=True)
class _Incoming:
    job: AnyJob
    arguments: Arguments
    origin: str
    progress: str
    fill: Callable[[Change], None]
    ours: Continuation | None = None


def import_run(
    account: Account, catalog: Catalog, data: Json, *, job: str = "", given: Mapping[str, Json] | None = None
) -> Started:
    """`job` and `given` say whose conversation a SnapLogic continuation is. Narrows' own format names both itself."""
    read = reading.read(data)
    if isinstance(read, Continuation):
        incoming = _ours(account, catalog, read, job, given)
    else:
        incoming = _theirs(account, catalog, read, job, given)
    source, name = incoming.ours, incoming.job.name
    facts = {"handed_over": bool(source and source.handed_over), "progress": incoming.progress}
    if source:
        facts |= {"source": str(source.run.id), "started_by": source.started_by, "on_behalf_of": source.on_behalf_of}
    lifecycle.register_jobs({each.name: each.owner for each in (incoming.job, *incoming.job.descendants())})
    with transaction.atomic():
        # Two imports of one file must not both find that it is new.
        control.take_imports()
        if earlier := _earlier(account, incoming):
            if facts["handed_over"] and (arrival := arrivals.of(earlier)) and not arrival.handed_over:
                with changing(earlier.id, account.actor) as change:
                    change.record(arrivals.IMPORTED, **facts)
            return Started(earlier, False)
        if source:
            _require_not_here(source)
        run = lifecycle.create(account, name, incoming.arguments, incoming.job.budget, _initiator(source))
        with changing(run.id, account.actor) as change, reading.explaining():
            change.run.origin = incoming.origin
            change.record(arrivals.IMPORTED, **facts)
            incoming.fill(change)
    nudge(run.id)
    return Started(run, True)


def owned(account: Account, catalog: Catalog, name: str) -> AnyJob:
    """A file can say anything of what a run has read and done, so an owner answers for it."""
    job = startable(account, catalog, name)
    if not rights_of(account).may(Right.RESOLVE, name):
        raise Forbidden("no_right", f"Importing takes the owner role on {name}, which {account.username} lacks.")
    return job


def _ours(
    account: Account, catalog: Catalog, source: Continuation, job: str, given: Mapping[str, Json] | None
) -> _Incoming:
    run = source.run
    if given or job not in ("", run.job):
        detail = f"This continuation is a run of {run.job}, with its own input. Give no other job, and no input."
        raise Invalid("invalid_continuation", detail, field="job")
    if run.has_ended:
        raise Invalid("invalid_continuation", f"Its run is {run.state}, so there is nothing to resume.")
    found = owned(account, catalog, run.job)
    so_far = [
        [str(each.id), [step.state for step in each.steps], [call.state for call in each.calls], len(each.signals)]
        for each in run.tree()
    ]
    fill = partial(unpacking.unpack, run=run, job=found)
    return _Incoming(found, codec.loads(run.input), _digest(str(run.id)), _digest(so_far), fill, source)


def _theirs(account: Account, catalog: Catalog, talk: Talk, job: str, given: Mapping[str, Json] | None) -> _Incoming:
    if not job:
        detail = "A SnapLogic continuation does not name its job. Give the job whose model goes on with it."
        raise Invalid("invalid_continuation", detail, field="job")
    found = owned(account, catalog, job)
    arguments = validate_input(found, given or {})
    with reading.explaining():
        fill = partial(conversation.seed, entries=snaplogic.entries(talk, found))
    return _Incoming(found, arguments, _digest(talk.model_dump(mode="json")), _digest([job, arguments]), fill)


def _earlier(account: Account, incoming: _Incoming) -> Run | None:
    """The run that this file has already made. One that was stopped before it sent anything gives way to another."""
    if (run := Run.objects.filter(origin=incoming.origin).first()) is None:
        return None
    if (arrival := arrivals.of(run)) and arrival.progress == incoming.progress and run.job_id == incoming.job.name:
        return run
    with changing(run.id, account.actor) as change:
        sent = Attempt.objects.filter(call__run__root=run.id, request_id__isnull=False).exists()
        if sent or not change.run.is_final or arrivals.has_left(run):
            remedy = "Cancel that run to import this in its place." if not sent and not change.run.is_final else ""
            detail = f"Run {run.id} was imported from the same source, at another point or with other input. {remedy}"
            raise Conflict("already_imported", detail.strip())
        change.run.origin = _digest([run.origin, str(run.id)])
        change.record("run.superseded")
    return None


def _require_not_here(source: Continuation) -> None:
    """A copy that comes back to where its run still is would make the same writes beside it."""
    here = Run.objects.filter(pk=source.run.id).first()
    if here and not (source.handed_over and here.state == RunState.CANCELLED):
        detail = f"It is a copy of run {here.id}, which is on this install. Only a run that was handed over comes back."
        raise Conflict("already_imported", detail)
    keys = [call.key for run in source.run.tree() for call in run.calls if call.state == "waiting"]
    live = Call.objects.exclude(state__in=[CallState.REFUSED, CallState.FAILED])
    for first in range(0, len(keys), _KEYS_AT_A_TIME):
        some = keys[first : first + _KEYS_AT_A_TIME]
        if call := live.filter(Q(pk__in=some) | Q(carried_key__in=list(map(str, some)), carried_key__gt="")).first():
            detail = f"Its call of {call.tool} is already {call.state} on this install, in run {call.run_id}."
            raise Conflict("already_imported", detail)


def _initiator(source: Continuation | None) -> Account | None:
    """Whoever had no vote at the source has none here, if they have an account of that name."""
    names = [source.on_behalf_of, source.started_by] if source else []
    people = (Account.objects.filter(username__iexact=name, is_agent=False).first() for name in names if name)
    return next(filter(None, people), None)


def _digest(data: object) -> str:
    return codec.digest(codec.canonical(data))
