"""Start runs, and send them signals."""

from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from uuid import UUID

from django.db import IntegrityError, transaction

from narrows.arguments.parameters import ArgumentsTooLarge, InvalidArgument, explain
from narrows.definitions import declaration
from narrows.problems import Conflict, Forbidden, Invalid, NotFound, TooLarge
from narrows.values import codec, round_trip
from narrows.values.codec import Arguments, Json
from narrows_server.engine.actions import inputs
from narrows_server.engine.jobs.catalog import AnyJob, Catalog
from narrows_server.engine.jobs.signal_senders import names_sender
from narrows_server.engine.renames import aliases
from narrows_server.engine.wakeups import wake_worker
from narrows_server.principals import account_names
from narrows_server.principals.models import Account
from narrows_server.principals.queries import named, rights_of
from narrows_server.principals.roles import Right
from narrows_server.runs import former_names, queries
from narrows_server.runs.actions import lifecycle, steps
from narrows_server.runs.changes import changing
from narrows_server.runs.models import Run, StartKey
from narrows_server.runs.states import Extent

_MOST_RACES = 3


@dataclass(frozen=True)
class Started:
    """A run, and whether it is new or was found by its key or its input."""

    run: Run
    created: bool


def startable_job(account: Account, catalog: Catalog, name: str) -> AnyJob:
    """Return the named job, if the account may start it."""
    rights = rights_of(account)
    known = [job for job in catalog if rights.may(Right.START, job) or rights.may(Right.SEE, job)]
    if name not in known:
        jobs = ", ".join(known) or "none"
        raise NotFound("no_such_job", f"There is no job {codec.shorten(name, 100)!r} for you. Your jobs: {jobs}.")
    queries.require(rights, Right.START, name)
    return catalog[name]


def start(
    account: Account,
    catalog: Catalog,
    name: str,
    given: Mapping[str, Json],
    *,
    on_behalf_of: str | None = None,
    key: str = "",
    join: bool = False,
) -> Started:
    """Start a run. The same `key` again gives the same run. With `join`, so does an unfinished run's input."""
    job = startable_job(account, catalog, name)
    names = aliases.of_job(job, former_names.load()) if key or join else [name]
    sent = inputs.data(given, "input")
    bodies = [codec.digest_of([each, sent, on_behalf_of]) for each in names]
    key = key and inputs.stored_key(account, key)
    earlier = find_by_key(account, key, *bodies)
    if earlier:
        return Started(earlier, False)
    arguments = validate_input(job, given)
    behalf = account_on_behalf_of(account, on_behalf_of)
    join_key = codec.digest_of([account.pk, arguments, *inputs.person_part(account)]) if join else ""
    lifecycle.register_jobs({name: job.owner})
    races = 0
    while True:
        try:
            with transaction.atomic() if key or join_key else nullcontext():
                started = _start_or_join(account, job, names, arguments, behalf, join_key, key)
                if key:
                    StartKey.objects.create(account=account, key=key, body_digest=bodies[0], run=started.run)
        except IntegrityError:
            if earlier := find_by_key(account, key, *bodies):
                return Started(earlier, False)
            races += 1
            if races == _MOST_RACES:
                raise
        else:
            wake_worker(started.run.id)
            return started


def validate_input(job: AnyJob, given: Mapping[str, Json]) -> Arguments:
    try:
        return job.parameters.receive(given)
    except InvalidArgument as error:
        raise Invalid("invalid_input", f"{error.parameter}: {error.why}", field=error.parameter) from None
    except ArgumentsTooLarge as error:
        raise TooLarge("limit_exceeded", error.reason) from None


def send_signal(account: Account, catalog: Catalog, run_id: UUID, name: str, value: Json, *, key: str = "") -> None:
    """Send a signal, as whoever started the run, may steer it or is named by its job. A `key` sends only once."""
    rights = rights_of(account)
    run = Run.objects.filter(pk=run_id).first()
    if run is None or not (queries.sees(rights, run) or names_sender(catalog.get(run.job_id), run, name, rights)):
        run = queries.visible_run(rights, run_id)
    queries.require(rights, Right.START, run.root_job_id)
    value = inputs.data(value, "value")
    key = key and inputs.stored_key(account, key)
    _check_signal(catalog.get(run.job_id), name, value)
    with changing(run_id, account.actor) as change:
        sent = change.run.signals.filter(key=key).select_related("payload").first() if key else None
        if sent:
            sent_value = codec.loads(sent.payload.text)["value"]
            if (sent.name, codec.canonical(sent_value)) != (name, codec.canonical(value)):
                raise key_reused()
            return
        if change.run.is_final:
            raise Conflict("run_finished", f"The run is {change.run.state}, so it takes no signal.")
        steps.buffer_signal(change, name, value, key)
    wake_worker(run_id)


def _check_signal(job: AnyJob | None, name: str, value: Json) -> None:
    try:
        declaration.checked_name(name)
        if job and name in job.signals:
            round_trip.receive(job.signals[name].adapter, value)
    except Exception as error:
        raise Invalid("invalid_signal", explain(error)) from None


def _start_or_join(
    account: Account,
    job: AnyJob,
    names: Collection[str],
    arguments: Arguments,
    behalf: Account | None,
    join_key: str,
    key: str,
) -> Started:
    run = Run.objects.filter(job__in=names, join_key=join_key, finished_at=None).first() if join_key else None
    if run:
        with changing(run.id, account.actor) as change:
            change.record("run.joined")
        return Started(run, False)
    extent = Extent.OPEN if job.is_toolset else Extent.JOB
    return Started(lifecycle.create(account, job.name, arguments, job.budget, behalf, join_key, extent, key), True)


def find_by_key(account: Account, key: str, *bodies: str) -> Run | None:
    """Return the run that this key has started, if any. Refuse a key that was used with none of these bodies."""
    used = StartKey.objects.filter(account=account, key=key).select_related("run").first() if key else None
    if used and used.body_digest not in bodies:
        raise key_reused()
    return used.run if used else None


def key_reused() -> Invalid:
    return Invalid("idempotency_key_reused", "This Idempotency-Key was already used with another body.")


def account_on_behalf_of(account: Account, name: str | None) -> Account | None:
    """Return the account that a run is for: the person to whom the caller's token is tied, or else the one named."""
    person = account.acts_for
    if person is None:
        return _named_account(name)
    if name is not None and not Account.objects.filter(account_names.matching("username", name), pk=person.pk).exists():
        detail = f"on_behalf_of: This token acts for {person.username}, and cannot name anyone else."
        raise Forbidden("no_right", detail, field="on_behalf_of")
    return person


def _named_account(name: str | None) -> Account | None:
    """Return the named account. An unknown name is refused: it could not be kept from approving."""
    try:
        account = None if name is None else named(name)
    except NotFound as error:
        raise Invalid(error.code, f"on_behalf_of: {error.detail}", field="on_behalf_of") from None
    if account and not account.is_active:
        detail = f"on_behalf_of: The account {account.username} is disabled, so nothing can run on its behalf."
        raise Invalid("no_such_account", detail, field="on_behalf_of")
    return account
