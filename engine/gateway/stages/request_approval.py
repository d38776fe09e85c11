"""Stage 2, request approval: freeze a call's proposal in a request, and wait for the grant."""

import secrets
from dataclasses import replace

from narrows import Denied, Failed, NotAllowed
from narrows.arguments import numerals
from narrows.values import codec
from narrows.values.codec import Arguments, Json
from narrows_server.approvals.actions import escalations, requests, votes_and_grants
from narrows_server.approvals.authority import policy, quorum
from narrows_server.approvals.authority.policy import Policy
from narrows_server.approvals.models import Request
from narrows_server.approvals.proposal_schema import Pinned, Proposal, RequestEvidence
from narrows_server.approvals.queries import series_precedents
from narrows_server.approvals.queries.compiled_reads import escalated_calls, latest_request
from narrows_server.approvals.rules.requirement import Requirement
from narrows_server.approvals.states import LIVE, EscalationKind, RequestState
from narrows_server.approvals.warnings import name_warnings
from narrows_server.database import clock
from narrows_server.engine.actions import recheck
from narrows_server.engine.attempts import once_conflicts, reconciliation
from narrows_server.engine.execution.context import Execution
from narrows_server.engine.execution.interruptions import Objection, Suspend, Woken
from narrows_server.engine.gateway import hook_retries, request_policy, unsent_calls
from narrows_server.engine.gateway.checks import authorization, drift, repeats, target_lookup
from narrows_server.engine.gateway.request_policy import AskPeople, GrantByRule, Refuse, Situation
from narrows_server.engine.jobs import call_arguments, resume_contract
from narrows_server.engine.jobs.allowed_tools import AllowedTools
from narrows_server.engine.jobs.app_tools import CallerTool
from narrows_server.engine.jobs.catalog import AnyJob, AnyWrite
from narrows_server.engine.user_code import fault_points
from narrows_server.engine.user_code.hooks import HookFailed, Hooks, ToolRedefined
from narrows_server.runs.actions import calls
from narrows_server.runs.actions.leases import Stop
from narrows_server.runs.changes import Change
from narrows_server.runs.models import Call
from narrows_server.runs.states import Wait
from narrows_server.runs.worker_queries import Rivals, attempts_of, once_rivals


def require_grant(execution: Execution, call: Call) -> Request:
    """Return the call's request if it has a live grant. Otherwise take one step toward that, and raise.

    Raise Suspend if the run must wait, and Woken if the call must be read again.
    """
    execution.require_running()
    if call.batch_id and call.id in escalated_calls(call.run_id):
        raise Suspend
    request = None if call._state.adding else latest_request(call)
    if request is None or request.state not in LIVE:
        _ask(execution, call, request)
        raise Woken
    if request.state == RequestState.GRANTED and not request.is_overdue(clock.estimated_now()):
        return request
    if request.is_item and request.state == RequestState.PENDING:
        raise Suspend(Stop(Wait.APPROVAL))
    raise Suspend(review_live_request(execution, request))


def void_grant(execution: Execution, call: Call, request: Request, objection: Objection) -> None:
    """End an unspent grant that the preflight or the claim has objected to, and react as the objection says."""
    if isinstance(objection, authorization.AuthorityLost):
        with execution.changing_unless_woken(with_control_lock=True) as change:
            recheck.recheck(change)
            # The cause may have gone since the claim saw it. The grant ends anyway, so that this cannot loop.
            if Request.objects.filter(pk=request.pk, state=RequestState.GRANTED).exists():
                requests.make_stale(change, request, objection.why, [])
                requests.react_to_change(change, call, objection.why, [], objection.reaction)
    else:
        with execution.changing_unless_woken() as change:
            requests.make_stale(change, request, objection.why, objection.changes)
            requests.react_to_change(change, call, objection.why, objection.changes, objection.reaction)


def review_live_request(execution: Execution, request: Request, rules: Policy | None = None) -> Stop:
    """Expire, rebind or escalate a live request as the clock, the rules and its approvers require.

    Return what the request waits for. `rules` are given for a request that has only just been made under them.
    """
    if request.is_overdue(clock.estimated_now() if rules else clock.now()):
        with execution.changing_unless_woken() as change:
            requests.expire(change, request)
        raise Woken
    if request.state != RequestState.PENDING:
        return Stop()
    rules = rules or policy.in_force(*execution.run.path)
    if request.judged_under != rules.stamp:
        with execution.changing_unless_woken() as change:
            votes_and_grants.apply_current_rules(change, request, rules)
        raise Woken
    required = request.requirement
    people = quorum.eligible(execution.run, required)
    if quorum.missing(required, people):
        names = ", ".join(person.username for person in people[:20]) or "nobody"
        known = [required.sentence, f"Those with a vote on it: {names}.", "Whoever started the run has none."]
        with execution.changing_unless_woken() as change:
            summary = f"Too few people can approve {request.proposal.tool}."
            escalations.open_escalation(change, EscalationKind.QUORUM, summary, known)
        return Stop()
    return Stop(Wait.APPROVAL, f"Waiting for a decision on {request.proposal.tool}.", request.decide_by)


def _ask(execution: Execution, call: Call, previous: Request | None) -> None:
    """Give a call its next request, unless something ends or escalates the call first."""
    hook_retries.wait_until_due(call)
    tool = execution.tool_for(call)
    if tool is None or execution.job is None:
        return unsent_calls.escalate_missing_tool(execution, call)
    if isinstance(tool, CallerTool):
        tool.require_caller()
    overruled = repeats.overruled(execution, call) if previous is None else []
    is_new = call._state.adding or (call.carried_key and not call.batch_id and not call.escalations.exists())
    if is_new and repeats.is_too_often(call, overruled):
        return _escalate_repeat(execution, call, overruled)
    if reconciliation.may_have_been_sent(execution, call):
        with unsent_calls.deciding_on(execution, call) as change:
            return reconciliation.suspect(change, call)
    rivals = once_rivals(call)
    if rivals.holder:
        return unsent_calls.refuse(execution, call, once_conflicts.duplicate_of(call, rivals.holder))

    # The tool's hooks reach outside, so they run only for a call that has passed the checks above.
    hooks = Hooks(tool, call.key, execution.is_cancelled)
    proposal = _try_to_draft(execution, execution.job, tool, call, previous, hooks)
    if proposal is None:
        return None

    rules = policy.in_force(*execution.run.path)
    situation = _read_situation(execution, call, proposal, rules, previous, overruled, rivals)
    verdict = request_policy.decide(situation)
    if isinstance(verdict, Refuse):
        return unsent_calls.refuse(execution, call, Denied(verdict.why), **rules.as_recorded(situation.required))
    request = Request(call=call, number=previous.number + 1 if previous else 1, judged_under=rules.stamp)
    _store_request(execution, call, request, proposal, rules, situation.required, verdict, hooks.reads)
    if isinstance(verdict, AskPeople):
        raise Suspend(Stop(Wait.APPROVAL) if request.is_item else review_live_request(execution, request, rules))
    return None


def _read_situation(
    execution: Execution,
    call: Call,
    proposal: Proposal,
    rules: Policy,
    previous: Request | None,
    overruled: list[Call],
    rivals: Rivals,
) -> Situation:
    """Read what `request_policy.decide` needs. What costs a query is read only while a standing rule may grant."""
    root, subject = execution.ancestors[0], policy.subject_of(proposal)
    required = rules.require(subject)
    situation = Situation(
        required=required,
        standing_rule=None if required.forbidden else policy.granting_rule(rules, subject, clock.estimated_now()),
        is_in_batch=bool(call.batch_id),
        was_asked_before=previous is not None,
        was_overruled=bool(overruled),
        has_near_name=bool(rivals.near),
        is_imported_or_restored=bool(root.origin or root.restored_at),
    )
    if situation.standing_rule is None:
        return situation
    is_by_a_model = repeats.is_by_a_model(execution, proposal)
    situation = replace(
        situation,
        is_by_a_model=is_by_a_model,
        has_identical_call=is_by_a_model
        and not (previous or overruled)
        and repeats.has_identical_call(execution, call),
        may_repeat_another_start=series_precedents.has_any(root, call.tool, proposal.target),
        has_mixed_scripts=bool(name_warnings.mixed_words(proposal)),
    )
    if isinstance(request_policy.decide(situation), GrantByRule):
        return replace(situation, has_doubtful_evidence=drift.is_in_doubt(proposal.basis))
    return situation


def _store_request(
    execution: Execution,
    call: Call,
    request: Request,
    proposal: Proposal,
    rules: Policy,
    required: Requirement,
    verdict: AskPeople | GrantByRule,
    hook_reads: list[Json],
) -> None:
    """Store the request in one commit, with the call if that is new, and with any standing rule's grant."""
    asks_people = isinstance(verdict, AskPeople)
    if isinstance(verdict, AskPeople) and verdict.as_item:
        request.place, request.group = call.position, proposal.group

    def store(change: Change) -> None:
        unsent_calls.store_if_new(execution, change, call)
        calls.describe(change, call, target=proposal.target, once_name=proposal.once, kind=proposal.kind)
        requests.store(change, request, proposal, required, asks_people=asks_people, reads=hook_reads)

    fault_points.reach(fault_points.Point.BEFORE_REQUEST, call.tool)
    if isinstance(verdict, GrantByRule) and rules.book:
        with execution.changing_unless_woken(with_control_lock=True) as change:
            if verdict.unless_identical_call:
                # An identical call in another run waits here, and then sees this one.
                calls.lock_target(change, call, proposal.target)
                if repeats.has_identical_call(execution, call):
                    raise Woken
            if change.ancestors[0].series:
                calls.lock_target(change, call, proposal.target)
                if series_precedents.has_any(change.ancestors[0], call.tool, proposal.target):
                    raise Woken
            store(change)
            votes_and_grants.grant_by_rule(change, request, rules.book, verdict.rule)
    else:
        execution.commit(store, unless_woken=True)
    fault_points.reach(fault_points.Point.AFTER_REQUEST, call.tool)


def _try_to_draft(
    execution: Execution, job: AnyJob, tool: AnyWrite, call: Call, previous: Request | None, hooks: Hooks
) -> Proposal | None:
    """Return the call's proposal. If there can be none, store what follows from that and return None."""
    # After "it did not happen" the key is kept, so the arguments must be those that were sent with it, unnarrowed.
    sent = None if call._state.adding else next(reversed(attempts_of(call.id)), None)
    try:
        arguments = tool.parameters.normalise(codec.loads((sent or call).arguments), stored=True)
        if call.ruled_out and target_lookup.apply_if_found(execution, call, tool):
            return None
        allowed_tools = AllowedTools.of(execution.run, job, execution.catalog)
        proposal = _draft(execution, allowed_tools, tool, call, arguments, hooks)
        if previous:
            drift.check_since(previous, proposal)
        return proposal
    except NotAllowed as error:
        unsent_calls.escalate_changed_code(execution, call, error.reason)
    except Failed as error:
        why = f"The stored arguments no longer fit {call.tool}. {error.reason}"
        unsent_calls.escalate_changed_code(execution, call, why)
    except Objection as objection:
        with unsent_calls.deciding_on(execution, call) as change:
            requests.react_to_change(change, call, objection.why, objection.changes, objection.reaction)
    except HookFailed as error:
        _after_failed_hook(execution, call, error, asked_before=previous is not None)
    return None


def _after_failed_hook(execution: Execution, call: Call, error: HookFailed, *, asked_before: bool) -> None:
    """Schedule another try of a hook that failed during a draft. With no tries left, escalate or fail the call."""
    with unsent_calls.deciding_on(execution, call) as change:
        if call.tries + 1 < hook_retries.MOST_TRIES and not isinstance(error, ToolRedefined):
            hook_retries.back_off(change, call, error)
        elif asked_before:
            # People have spent time on this call, so a short outage at its target must not end the run.
            calls.forget_tries(call)
            summary = f"{call.tool} cannot be asked about again, because its facts cannot be read."
            known = [str(error), "The write has not run, and it has no grant."]
            escalations.open_escalation(change, EscalationKind.DRIFT, summary, known, call=call)
        else:
            calls.end(change, call, Failed(f"{call.tool} could not be proposed. {error}"))


def _draft(
    execution: Execution, allowed_tools: AllowedTools, tool: AnyWrite, call: Call, arguments: Arguments, hooks: Hooks
) -> Proposal:
    """Run the tool's hooks, and return everything that an approver will be shown."""
    job, terms = allowed_tools.job, tool.terms
    allowed_tools.require(tool, arguments)
    fingerprint, pinned = tool.refresh(), tool.pinned
    hooks.require_same_definition(arguments)
    evidence = drift.refreshed(hooks, allowed_tools, RequestEvidence.parse(call.grounds))
    target, once = call_arguments.names(tool, arguments)
    drift.check_pins(hooks, job, evidence)
    facts = hooks.facts(arguments)
    try:
        scopes = {
            name: narrowing.scope(tool.parameters[name].annotation, facts)
            for name, narrowing in terms.narrowings.items()
        }
    except ValueError as error:
        raise HookFailed("watch", str(error)) from None
    return Proposal(
        nonce=secrets.token_hex(16),
        job=job.name,
        above=execution.run.path[:-1],
        call=call.key,
        tool=tool.name,
        kind=tool.kind,
        version=terms.version,
        fingerprint=fingerprint,
        pinned=Pinned(code=dict(pinned.code), values=dict(pinned.values)),
        description=tool.description,
        summary=hooks.summary(arguments, target),
        target=target,
        once=once,
        arguments=arguments,
        decimals=_decimals(tool, arguments),
        scopes={
            name: scope for name, scope in scopes.items() if arguments.get(name) is not None and not call.ruled_out
        },
        sent_before=call.ruled_out,
        basis=evidence,
        facts=facts,
        on_change=tool.on_change,
        preview=hooks.preview(arguments),
        risk=terms.risk,
        identity=terms.identity,
        decide_within=terms.decide_within,
        start_within=terms.start_within,
        if_interrupted=resume_contract.if_interrupted(tool),
        reads_back="read_back" in tool.hooks,
        done_when=_done_when(execution),
        group=hooks.group(arguments) if call.batch_id else "",
        former_tools=_former_names(execution, tool),
        proved_for=execution.run.proved_for,
        former_jobs=execution.context.former_names.of_jobs(execution.run.path),
    )


def _decimals(tool: AnyWrite, arguments: Arguments) -> list[str]:
    if isinstance(tool, CallerTool):
        return tool.described.decimals
    return numerals.decimal_parameters(tool.parameters.decode(arguments))


def _former_names(execution: Execution, tool: AnyWrite) -> list[str]:
    if isinstance(tool, CallerTool):
        return list(tool.formerly)
    return execution.context.former_names.of_tool(execution.run.job_id, tool.name)


def _done_when(execution: Execution) -> str | None:
    """Return what the nearest `done_when` check means. A child's write is often checked only by a job above it."""
    jobs = (execution.catalog.get(name) for name in reversed(execution.run.path))
    return next((job.done_means for job in jobs if job and job.done_means), None)


def _escalate_repeat(execution: Execution, call: Call, refused: list[Call]) -> None:
    with unsent_calls.deciding_on(execution, call) as change:
        summary = f"{call.tool} is proposed again after {len(refused)} refusals."
        latest = refused[-repeats.MOST_SAME_REFUSALS :]
        known = [
            *(f"{earlier.error}: {earlier.reason}" if earlier.error else "It ran narrowed." for earlier in latest),
            "Nobody has been asked this time.",
        ]
        escalations.open_escalation(change, EscalationKind.REPEATED, summary, known, call=call)
