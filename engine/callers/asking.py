"""Store the write that an app's caller asks for, or find the one that it asked for before."""

from datetime import timedelta
from uuid import UUID

from django.db import IntegrityError, transaction
from django.db.models import Q

from narrows import Budget, Denied, InvalidArguments, Returned, Revoked, limits
from narrows.apps.protocol import Ask, DeclaredTool
from narrows.arguments import scope
from narrows.definitions import replay_keys
from narrows.definitions.calls import MOST_EVIDENCE_ITEMS
from narrows.pinning import fingerprints
from narrows.problems import Invalid, NotFound
from narrows.values import codec
from narrows.values.codec import Arguments
from narrows_server.approvals.actions import requests
from narrows_server.approvals.proposal_schema import EvidenceItem
from narrows_server.approvals.states import LIVE
from narrows_server.database import clock
from narrows_server.engine import changed_tools
from narrows_server.engine.actions import inputs, run_start
from narrows_server.engine.jobs import app_tools
from narrows_server.engine.jobs.app_tools import CallerTool, Described
from narrows_server.principals.models import Account
from narrows_server.principals.queries import rights_of
from narrows_server.principals.roles import Right
from narrows_server.runs import external_call_queries, queries
from narrows_server.runs.actions import apps as actions
from narrows_server.runs.actions import external_calls, lifecycle
from narrows_server.runs.changes import changing
from narrows_server.runs.models import App, OutsideCall, ToolVersion
from narrows_server.runs.states import AttemptState, CallState, Extent

_MOST_DECLARED_BYTES = 500_000
_REFUSAL_IS_NEWS_FOR = timedelta(hours=1)
_SAID_NO = {error.__name__ for error in (Denied, Returned, Revoked)}


def require_app(account: Account, name: str) -> None:
    """Raise unless there is such an app, and the account may call it."""
    rights = rights_of(account)
    if not (rights.may(Right.START, name) or rights.may(Right.SEE, name)) or not App.objects.filter(job=name).exists():
        detail = f"There is no app {codec.shorten(name, 100)!r} for this token. `narrows app add NAME` makes one."
        raise NotFound("no_such_app", detail)
    queries.require(rights, Right.START, name)


def own_call(account: Account, app: str, call_id: UUID) -> OutsideCall:
    """Return a call that this account made of this app. Nobody else may claim it, answer for it or report on it."""
    found = external_call_queries.visible(rights_of(account), call_id, made_by=account.pk)
    if found.run.extent != Extent.CALLER or found.run.job_id != app:
        raise NotFound("no_such_call", "There is no such call, or you may not see it.")
    return found


def version_of(app: str, declared: DeclaredTool) -> ToolVersion:
    """Return the declaration as it is stored. A pinned part may be a secret, so its digest is keyed first."""
    try:
        if declared.summary is not None:
            app_tools.summary_template(declared)
        text = codec.dumps(codec.storable(keyed(declared).model_dump(mode="json", exclude_defaults=True)))
        if len(text) > _MOST_DECLARED_BYTES:
            raise ValueError(f"It is over {_MOST_DECLARED_BYTES:,} bytes long.")
        CallerTool(DeclaredTool.model_validate_json(text))
    except ValueError as error:
        raise Invalid("invalid_tool", f"{declared.name}: {codec.message_of(error)}", field="tool") from None
    return ToolVersion(digest=codec.digest(f"{app}/{text}"), app_id=app, name=declared.name, text=text)


def keyed(declared: DeclaredTool) -> DeclaredTool:
    return declared.model_copy(update={"pinned": dict(fingerprints.Fingerprint.of(declared.pinned, {}).code)})


def ask(account: Account, app: str, asked: Ask, key: str) -> OutsideCall:
    """Return the call that the key names, and store it if it is new.

    With no key, an equal call is joined while it has not started. A call that is asked for again with another version
    of its tool goes on with that version, and so needs a new approval.
    """
    require_app(account, app)
    person = run_start.account_on_behalf_of(account, asked.on_behalf_of)
    version = version_of(app, asked.tool)
    arguments = _arguments(asked)
    chosen = {name: value for name, value in arguments.items() if name not in asked.defaulted}
    names = [asked.tool.name, *asked.tool.formerly]
    # The target comes from the tool's code, which may change under a key. With no key, it tells two calls apart.
    body = ["app", app, chosen, person and person.pk, None if key else asked.target, *inputs.person_part(account)]
    bodies = [codec.digest_of([name, *body]) for name in names]
    new = OutsideCall(
        account=account,
        key=inputs.stored_key(account, key) if key else _key_to_join(account, bodies[0]),
        app_key=codec.digest_of([app, codec.clean(key)]) if key else "",
        body_digest=bodies[0],
        given_digest=replay_keys.digest(arguments),
        tool=asked.tool.name,
        arguments=codec.dumps(arguments),
        reason=inputs.reason(asked.reason, required=False),
        tool_version=version,
        described=_described(asked, key).text(),
    )
    earlier = _with_key(new, bodies)
    if earlier is None:
        actions.declare(version)
        try:
            with transaction.atomic():
                run = lifecycle.create(account, app, {}, Budget(), person, extent=Extent.CALLER, key=f"call/{new.key}")
                with changing(run.id, account.actor) as change:
                    external_calls.receive(change, new)
            return new
        except IntegrityError:
            earlier = _with_key(new, bodies)
            if earlier is None:
                raise
    if earlier.tool_version_id != version.digest and not earlier.run.is_final:
        _change_version(account, earlier, new, version)
    return earlier


def _arguments(asked: Ask) -> Arguments:
    arguments = inputs.data(asked.arguments, "arguments")
    assert isinstance(arguments, dict)
    try:
        CallerTool(asked.tool).parameters.normalise(arguments)
        app_tools.check_narrowings(asked.tool, arguments)
    except (InvalidArguments, ValueError) as error:
        raise Invalid("invalid_arguments", codec.message_of(error), field="arguments") from None
    return arguments


def _described(asked: Ask, key: str) -> Described:
    for field, name in (("target", asked.target), ("once", asked.once)):
        with inputs.within_limits(field):
            limits.enforce("target_characters", len(name), f"The length of {field}")
        inputs.data(name, field)
    if not asked.target.strip():
        raise Invalid("invalid_request", "A write must say what it changes. Give a target.", field="target")
    if len(asked.evidence) > MOST_EVIDENCE_ITEMS:
        raise Invalid("invalid_request", f"The most items of evidence is {MOST_EVIDENCE_ITEMS}.", field="evidence")
    evidence = [
        EvidenceItem(
            title=codec.shorten(str(codec.storable(item.title)), 200),
            value=codec.excerpt(codec.storable(item.value), limits.limits().evidence_bytes),
        )
        for item in asked.evidence
    ]
    return Described(
        key=str(codec.storable(key)),
        target=codec.clean(asked.target),
        once=codec.clean(asked.once),
        summary=codec.shorten(str(codec.storable(asked.summary)), 1_000),
        decimals=[name for name in asked.arguments if name in asked.decimals],
        evidence=evidence,
    )


def _with_key(new: OutsideCall, bodies: list[str]) -> OutsideCall | None:
    """Return the earlier call with this call's key, if there is one. Raise Invalid if that is not the same call."""
    is_own = Q(account=new.account, key=new.key)
    same_key = is_own | (Q(app_key=new.app_key) & ~Q(app_key="")) if new.app_key else is_own
    for used in OutsideCall.objects.filter(same_key).select_related("run"):
        if (used.account_id, used.key) != (new.account_id, new.key):
            why = "by another account or person of this app, and only they can go on with that write"
        elif used.body_digest not in bodies:
            why = f"for a call of {used.tool}{_difference(used, new)}"
        else:
            return used
        raise Invalid("idempotency_key_reused", f"This key was already used {why}. Give each write a key of its own.")
    return None


def _difference(used: OutsideCall, new: OutsideCall) -> str:
    earlier, now = codec.loads(used.arguments), codec.loads(new.arguments)
    names = [name for name in scope.changed(earlier, now) if name in earlier] if used.tool == new.tool else []
    told = [f"{name} was {codec.shorten(codec.dumps(earlier[name]), 60)}" for name in names[:3]]
    return f" in which {' and '.join(told)}" if told else ""


def _key_to_join(account: Account, body: str) -> str:
    """Return the key of the equal call to join, or else the key that follows it. Two callers that race get the same."""
    alike = OutsideCall.objects.filter(account=account, body_digest=body).select_related("run")
    last = alike.order_by("created_at").last()
    if last and _can_be_joined(last):
        return last.key
    return external_call_queries.DERIVED + codec.digest_of([body, str(last and last.id)])[:48]


def _can_be_joined(last: OutsideCall) -> bool:
    """Return whether an equal call is a retry: the last has not run, may have, or met a refusal that is still news."""
    outcome = external_call_queries.outcome(last)
    if outcome.state in (CallState.WAITING, CallState.UNKNOWN):
        return True
    if outcome.write and outcome.state == CallState.STARTED:
        return not outcome.write.attempts.filter(state=AttemptState.SENT).exists()  # It was claimed, and never begun.
    is_recent = outcome.settled_at is not None and clock.now() < outcome.settled_at + _REFUSAL_IS_NEWS_FOR
    return outcome.error in _SAID_NO and last.delivered_at is None and is_recent


def _change_version(account: Account, earlier: OutsideCall, new: OutsideCall, version: ToolVersion) -> None:
    """Go on with the version of the tool that has just asked, and end any request that showed another."""
    actions.declare(version)
    with changing(earlier.run_id, account.actor) as change:
        if change.run.is_final:
            return
        actions.change_version(change, earlier, version, new.described)
        tool = CallerTool(DeclaredTool.model_validate_json(version.text), earlier)
        for request in change.run.requests.filter(state__in=LIVE):
            if request.proposal.fingerprint != tool.fingerprint:
                requests.make_stale(change, request, changed_tools.what_changed(tool, request.proposal), [])
        change.wake()
