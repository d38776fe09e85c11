"""Start a run again: a new run of the same job, with the same input or an edited one, linked to the earlier run."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from uuid import UUID

from django.db import IntegrityError, transaction
from django.db.models import Count, Q

from narrows.problems import Conflict, Invalid
from narrows.values import codec
from narrows.values.codec import Json
from narrows_server.audit.offline.rewrites import SECRET_REMOVED
from narrows_server.audit.queries import events
from narrows_server.engine.actions import inputs, run_start
from narrows_server.engine.actions.carried_input import CarriedInput
from narrows_server.engine.actions.run_start import Started
from narrows_server.engine.jobs.catalog import AnyJob, Catalog
from narrows_server.engine.wakeups import wake_worker
from narrows_server.principals.models import Account
from narrows_server.principals.queries import rights_of
from narrows_server.principals.roles import Rights
from narrows_server.runs import queries, series_queries
from narrows_server.runs.actions import lifecycle, series
from narrows_server.runs.models import Run, StartKey
from narrows_server.runs.states import CallState

_MOST_WARNINGS = 8


@dataclass(frozen=True)
class EarlierWork:
    """A warning that a new run may repeat what a run of the series has done."""

    sentence: str
    run: UUID | None
    """The run that it is about, unless the viewer may not see that."""


@dataclass(frozen=True)
class Source:
    """A run that an account may start again."""

    run: Run
    job: AnyJob
    input: CarriedInput


def source(account: Account, catalog: Catalog, run_id: UUID) -> Source:
    """Return the run with its job and input, or raise the reason why this account cannot start it again."""
    run = queries.visible_run(rights_of(account), run_id)
    if run.parent_id:
        detail = f"This run is a child, which acts within its parent's limits. Start its root again: {run.root_id}"
        raise Conflict("not_a_root", detail)
    job = run_start.startable_job(account, catalog, run.job_id)
    if run.extent or job.is_toolset:
        raise Conflict("wrong_run", f"An external agent chooses the calls of {job.name}, so only it can start again.")
    if run.erased_at:
        raise Conflict("wrong_state", "This run's input has been erased. Start a new run of its job instead.")
    lost_a_secret = events(run.id).filter(kind=SECRET_REMOVED).exists()
    return Source(run, job, CarriedInput(job.parameters, codec.loads(run.input), lost_a_secret))


def start(
    account: Account,
    catalog: Catalog,
    run_id: UUID,
    edits: Mapping[str, Json],
    *,
    omit: Collection[str] = (),
    on_behalf_of: str | None = None,
    seen: Collection[str] | None = None,
    key: str = "",
) -> Started:
    """Start a run again, under this account's authority. The same `key` again gives the same run.

    `omit` names inputs that are to take their defaults. `seen` has the sentences of the warnings that the caller has
    read, and the start is refused if there is another.
    """
    asked = [inputs.data(edits, "input"), inputs.data(sorted(omit), "omit"), on_behalf_of]
    body = codec.digest_of([{"again": str(run_id)}, *asked])
    key = key and inputs.stored_key(account, key)
    earlier = source(account, catalog, run_id)
    found = run_start.find_by_key(account, key, body)
    if found:
        return Started(found, False)
    arguments = earlier.input.edited(edits, omit)
    stored = earlier.input.stored
    edited = [name for name in {**stored, **arguments} if _text(stored, name) != _text(arguments, name)]
    behalf, barred = _kept_from_voting(account, earlier.run, on_behalf_of)
    job = earlier.job
    lifecycle.register_jobs({job.name: job.owner})
    try:
        with transaction.atomic():
            series.lock(earlier.run)
            # The second of two clicks has waited for the lock, and would now be warned of the first.
            found = run_start.find_by_key(account, key, body)
            if found:
                return Started(found, False)
            current = source(account, catalog, run_id).run
            _require_seen(rights_of(account), current, seen)
            run = lifecycle.create(account, job.name, arguments, job.budget, behalf, key=key)
            series.link(account.actor, current, run.id, barred, edited)
            if key:
                StartKey.objects.create(account=account, key=key, body_digest=body, run=run)
    except IntegrityError:
        if key:  # Another start, of another run, has just taken the key.
            run_start.find_by_key(account, key, body)
        raise
    wake_worker(run.id)
    return Started(Run.objects.get(pk=run.id), True)


def earlier_work(rights: Rights, run: Run) -> list[EarlierWork]:
    """Return what the run and the rest of its series have done or may still do, the least certain first."""
    warnings = []
    for member, what in _findings(run):
        if queries.sees(rights, member):
            linked = "" if member.id == run.id else ", another start of it,"
            warnings.append(EarlierWork(f"Run {member.short_id}{linked} {what}.", member.id))
        else:
            warnings.append(EarlierWork(f"Another start of it, which you may not see, {what}.", None))
    if len(warnings) > _MOST_WARNINGS:
        more = len(warnings) - _MOST_WARNINGS + 1
        warnings[_MOST_WARNINGS - 1 :] = [
            EarlierWork(f"There are {more:,} more warnings about its other starts.", None)
        ]
    return warnings


def _findings(run: Run) -> Iterator[tuple[Run, str]]:
    newest_first = series_queries.members(run).defer("input", "result").order_by("-created_at")
    members = sorted(newest_first, key=lambda member: member.id != run.id)
    counted = (
        series_queries.calls(run)
        .filter(series_queries.MAY_HAVE_HAPPENED)
        .order_by()
        .values_list("run__root")
        .annotate(total=Count("id"), applied=Count("id", filter=Q(state=CallState.APPLIED)))
    )
    unknown = {root: total - applied for root, total, applied in counted}
    applied = {root: count for root, _, count in counted}
    for member in members:
        if unknown.get(member.id):
            yield member, f"has sent {_writes(unknown[member.id])} whose outcome is not known"
    for member in members:
        if not member.is_final:
            yield member, "has not ended, and may still write"
    yield from series_queries.unrecorded_writes(run)
    for member in members:
        if applied.get(member.id):
            yield member, f"has already applied {_writes(applied[member.id])}"


def _require_seen(rights: Rights, run: Run, seen: Collection[str] | None) -> None:
    if seen is None:
        return
    unseen = [warning.sentence for warning in earlier_work(rights, run) if warning.sentence not in seen]
    if unseen:
        raise Conflict("new_warning", f"Nothing was started, because there is a new warning. {' '.join(unseen)}")


def _kept_from_voting(account: Account, earlier: Run, on_behalf_of: str | None) -> tuple[Account | None, str]:
    """Return whom the new run is for, and its barred voters. Whoever the earlier run was for never gains a vote."""
    before = earlier.on_behalf_of
    if on_behalf_of is None and before and not before.is_active:
        detail = f"The run was for {before.username}, whose account is disabled, so nothing can run on its behalf."
        raise Invalid("no_such_account", detail, field="on_behalf_of")
    behalf = before if on_behalf_of is None else run_start.account_on_behalf_of(account, on_behalf_of)
    return behalf, earlier.barred + (f"<{before.pk}>" if before and before != behalf else "")


def _text(arguments: Mapping[str, Json], name: str) -> str | None:
    return codec.dumps(arguments[name]) if name in arguments else None


def _writes(count: int) -> str:
    return "1 write" if count == 1 else f"{count:,} writes"
