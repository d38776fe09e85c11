"""Store an external agent's calls, cancel them, and finish its run."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import product
from uuid import UUID

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import Q

from narrows import InvalidArguments, Revoked, Toolset
from narrows.arguments.parameters import ArgumentsTooLarge, InvalidArgument
from narrows.definitions import replay_keys
from narrows.problems import Conflict, Forbidden, Invalid, TooLarge
from narrows.values import codec
from narrows.values.codec import Arguments, Json
from narrows_server.approvals.actions import escalations, requests, votes_and_grants
from narrows_server.approvals.states import ABOUT_AN_EFFECT, EscalationKind
from narrows_server.database import clock
from narrows_server.engine.actions import inputs, run_control, run_start
from narrows_server.engine.jobs.catalog import Catalog
from narrows_server.engine.renames import aliases
from narrows_server.engine.wakeups import wake_worker
from narrows_server.principals.models import Account
from narrows_server.principals.queries import rights_of
from narrows_server.principals.roles import Right
from narrows_server.runs import external_call_queries, former_names, queries
from narrows_server.runs.actions import calls, lifecycle
from narrows_server.runs.actions import external_calls as actions
from narrows_server.runs.changes import Change, changing
from narrows_server.runs.models import OutsideCall
from narrows_server.runs.states import ONE_CALL, UNSETTLED, CallState, Extent, RunState


@dataclass(frozen=True)
class SubmittedCall:
    """A call as an external agent submitted it."""

    job: str
    tool: str
    arguments: Mapping[str, Json]
    reason: str = ""
    run: UUID | None = None
    on_behalf_of: str | None = None


def usable_toolsets(account: Account, catalog: Catalog) -> list[Toolset]:
    """Return the toolsets that the account may call."""
    rights = rights_of(account)
    return [job for job in catalog.values() if isinstance(job, Toolset) and rights.may(Right.START, job.name)]


def toolset_for(account: Account, catalog: Catalog, name: str) -> Toolset:
    found = run_start.startable_job(account, catalog, name)
    if not isinstance(found, Toolset):
        raise Invalid("not_a_toolset", f"{name} is a job with a body, which makes its own calls. Start a run of it.")
    return found


def call(account: Account, catalog: Catalog, submitted: SubmittedCall, *, key: str) -> OutsideCall:
    """Store a call for a worker. The same `key` gives the same call, even once its tool or run has changed or ended."""
    toolset = toolset_for(account, catalog, submitted.job)
    given = inputs.data(submitted.arguments, "arguments")
    parts = [given, submitted.reason, str(submitted.run), submitted.on_behalf_of]
    bodies = [codec.digest_of([*names, *parts]) for names in product(*_aliases(toolset, submitted.tool))]
    external_call = OutsideCall(account=account, key=inputs.stored_key(account, key), body_digest=bodies[0])
    earlier = _find_by_key(external_call, bodies)
    if earlier:
        return earlier
    return _store(account, toolset, submitted, _validate(account, toolset, submitted), external_call)


def call_or_join(account: Account, catalog: Catalog, submitted: SubmittedCall) -> OutsideCall:
    """Store a call that has no key. For a while, the same account, tool and arguments give the same call."""
    toolset = toolset_for(account, catalog, submitted.job)
    jobs, tools = _aliases(toolset, submitted.tool)
    own = OutsideCall.objects.filter(account=account, key__startswith=external_call_queries.DERIVED)
    own = own.filter(queries.started_as(account.pk, account.acts_for.pk if account.acts_for else None, "run__"))
    own = own.select_related("run")
    own = own.filter(Q(run=submitted.run) if submitted.run else Q(run__job__in=jobs, run__extent__in=ONE_CALL))
    # First as it was sent, since a deploy may have made a retry invalid, or given it other defaults.
    last = (
        own.filter(given_digest=replay_keys.digest(submitted.arguments), tool__in=tools).order_by("created_at").last()
    )
    if last and _can_be_joined(last):
        return last
    arguments = _validate(account, toolset, submitted)
    chosen = _without_defaults(toolset, submitted, arguments)
    parts = [chosen, str(submitted.run), *inputs.person_part(account)]
    bodies = [codec.digest_of(["join", *names, *parts]) for names in product(jobs, tools)]
    body = bodies[0]
    last = own.filter(body_digest__in=bodies).order_by("created_at").last()
    if last and _can_be_joined(last):
        return last
    # Two that race have both seen the same last call, so they make the same key and one of them joins the other.
    key = external_call_queries.DERIVED + codec.digest_of([body, str(last and last.id)])[:48]
    external_call = OutsideCall(account=account, key=key, body_digest=body)
    return _store(account, toolset, submitted, arguments, external_call)


def cancel(account: Account, call_id: UUID, reason: str = "") -> None:
    """Withdraw a call that has not started, with its request and any grant. Any other call is left as it is."""
    rights = rights_of(account)
    reason = inputs.reason(reason, required=False)
    run = external_call_queries.visible(rights, call_id).run
    if not run_control.may_cancel(rights, run):
        queries.require(rights, Right.CONTROL, run.root_job_id)
    why = inputs.with_reason(f"Cancelled by {account.username}", reason)
    with changing(run.id, account.actor) as change:
        external_call = external_call_queries.visible(rights, call_id)
        outcome = external_call_queries.outcome(external_call)
        if outcome.state != CallState.WAITING:
            return
        if change.run.is_one_call:
            run_control.cancel_run(change, why)
        elif outcome.write:
            requests.cancel_live(change, outcome.write, why)
            escalations.close_answered(change, outcome.write, set(EscalationKind) - ABOUT_AN_EFFECT, why)
            calls.end(change, outcome.write, Revoked(why))
            votes_and_grants.close_quorum_escalation(change)
        elif change.run.leased_by:
            # The worker may have read the call already, and would store it whatever is recorded here.
            raise Conflict("wrong_state", "A worker is taking this call up, so it was not cancelled. Try again.")
        else:
            actions.withdraw(change, external_call, why)
    wake_worker(run.id)


def finish(account: Account, run_id: UUID, result: Json = None) -> None:
    """Record that the agent will make no more calls. The toolset's check decides whether the run is verified."""
    result = inputs.data(result, "result")
    _require_own_run(account, run_id)
    with changing(run_id, account.actor) as change:
        if change.run.returned_at:
            return
        _require_open(change)
        untaken = external_call_queries.untaken(run_id).select_related("run")
        if change.run.calls.filter(state__in=UNSETTLED) or any(
            not external_call_queries.outcome(each).is_final for each in untaken
        ):
            raise Conflict("calls_open", "Some of its calls have no result yet. Wait for them, or cancel the run.")
        lifecycle.store_result(change, result)
        change.wake()
    wake_worker(run_id)


def _aliases(toolset: Toolset, tool: str) -> tuple[list[str], list[str]]:
    """Return the names that the toolset and the tool may have had when the same call was first sent."""
    stored = former_names.load()
    return aliases.of_job(toolset, stored), aliases.of_tool(toolset, tool, stored)


def _validate(account: Account, toolset: Toolset, submitted: SubmittedCall) -> Arguments:
    tool = toolset.tools.get(submitted.tool)
    if tool is None:
        name = codec.shorten(submitted.tool, 100)
        known = ", ".join(each.name for each in toolset.tools.values() if each.is_listed)
        raise Invalid("no_such_tool", f"{toolset.name} has no tool {name!r}. Its tools: {known}.", field="tool")
    person = ""
    if tool.parameters.from_token:
        person = lifecycle.proved_person(account, run_start.account_on_behalf_of(account, submitted.on_behalf_of))
    try:
        tool.parameters.require_not_sent(submitted.arguments)
        return tool.parameters.receive(tool.parameters.filled(submitted.arguments, person))
    except InvalidArgument as error:
        raise Invalid("invalid_arguments", error.reason, field=error.parameter) from None
    except ArgumentsTooLarge as error:
        raise TooLarge("limit_exceeded", error.reason) from None


def _without_defaults(toolset: Toolset, submitted: SubmittedCall, arguments: Arguments) -> Arguments:
    """Return the arguments that the agent chose.

    A default that is made afresh, or changed by a deploy, must not turn a retry into a new call.
    """
    parameters = toolset.tools[submitted.tool].parameters
    given = {**submitted.arguments, **{name: arguments[name] for name in parameters.from_token}}

    def is_default(name: str) -> bool:
        others = {other: value for other, value in given.items() if other != name}
        with suppress(InvalidArguments, KeyError):
            return codec.digest_of(parameters.normalise(others, stored=True)[name]) == codec.digest_of(arguments[name])
        return False

    again = parameters.normalise(given, stored=True)
    steady = {
        name: sent if again[name] != arguments[name] else arguments[name] for name, sent in submitted.arguments.items()
    }
    return {name: value for name, value in steady.items() if not is_default(name)}


def _store(
    account: Account, toolset: Toolset, submitted: SubmittedCall, arguments: Arguments, external_call: OutsideCall
) -> OutsideCall:
    external_call.tool, external_call.arguments = submitted.tool, codec.dumps(arguments)
    external_call.given_digest = replay_keys.digest(submitted.arguments)
    external_call.reason = inputs.reason(submitted.reason, required=False)
    person = run_start.account_on_behalf_of(account, submitted.on_behalf_of)
    if submitted.run:
        _require_own_run(account, submitted.run, toolset)
        if person and not account.acts_for:
            raise Invalid("invalid_request", "Give on_behalf_of when the run is started.", field="on_behalf_of")
    lifecycle.register_jobs({toolset.name: toolset.owner})
    extent = Extent.WRITE if submitted.tool in toolset.writes else Extent.READ
    try:
        with transaction.atomic():
            run_id = submitted.run
            if run_id is None:
                budget, key = toolset.budget, f"call/{external_call.key}"
                run_id = lifecycle.create(account, toolset.name, {}, budget, person, extent=extent, key=key).id
            with changing(run_id, account.actor) as change:
                if submitted.run:
                    _require_open(change)
                actions.receive(change, external_call)
    except (IntegrityError, Conflict):
        if earlier := _find_by_key(external_call, [external_call.body_digest]):
            return earlier
        raise
    wake_worker(run_id)
    return external_call


def _can_be_joined(last: OutsideCall) -> bool:
    """Return whether an equal call that arrives now is a retry of this one."""
    outcome = external_call_queries.outcome(last)
    if not outcome.is_final:
        return True
    # Its agent knows that it never ran, and no approver said no: it was cancelled, or could not be proposed.
    is_void = outcome.state == CallState.FAILED or (
        outcome.state == CallState.REFUSED and last.run.state == RunState.CANCELLED
    )
    if is_void and last.delivered_at:
        return False
    if last.run.extent == Extent.READ or external_call_queries.step_of(last):  # An old answer may no longer be true.
        return False
    window = timedelta(seconds=settings.NARROWS_MCP_JOIN_SECONDS)
    if last.delivered_at is None:
        return True
    return clock.now() < last.delivered_at + window and not external_call_queries.has_moved_on(last, outcome)


def _require_own_run(account: Account, run_id: UUID, toolset: Toolset | None = None) -> None:
    """Require an open run that this account started. Anyone else would keep their vote on a call of their own."""
    rights = rights_of(account)
    run = queries.visible_run(rights, run_id)
    queries.require(rights, Right.START, run.root_job_id)
    if run.started_by_id != account.pk:
        raise Forbidden("no_right", f"Only {run.started_by.username}, who started this run, may drive it.")
    if run.extent != Extent.OPEN or (toolset and run.job_id != toolset.name):
        what = toolset.name if toolset else "a toolset"
        raise Conflict("wrong_run", f"That is not an open run of {what}. Start one with POST /runs.", field="run")


def _require_open(change: Change) -> None:
    if change.run.is_final or change.run.returned_at:
        how = change.run.state if change.run.is_final else "finished"
        raise Conflict("run_finished", f"The run is {how}, so it takes no more calls. {change.run.reason}".strip())


def _find_by_key(external_call: OutsideCall, bodies: Collection[str]) -> OutsideCall | None:
    used = (
        OutsideCall.objects.filter(account=external_call.account, key=external_call.key).select_related("run").first()
    )
    if used and used.body_digest not in bodies:
        raise run_start.key_reused()
    return used
