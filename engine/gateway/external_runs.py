"""Pass an external agent's calls to the gateway, and end its toolset's run.

Each call is stored as it arrives, so nothing is replayed. A call that waits holds up no other: an agent that needs an
order waits for one result before it makes the next call.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.db.models import Max

from narrows import Failed, Prepared, ReadTool, Refused, Toolset
from narrows.text import durations
from narrows.values import codec
from narrows_server.approvals.proposal_schema import RequestEvidence
from narrows_server.database import clock
from narrows_server.engine.execution.context import Execution
from narrows_server.engine.execution.interruptions import Suspend, merge_stops
from narrows_server.engine.gateway import evidence_collection, reads, writes
from narrows_server.engine.jobs.allowed_tools import AllowedTools
from narrows_server.engine.jobs.app_tools import CallerTool
from narrows_server.engine.jobs.catalog import job_need, tool_need
from narrows_server.engine.maintenance import secret_scan
from narrows_server.engine.replay_records.frames import Frame
from narrows_server.runs import external_call_queries
from narrows_server.runs.actions import external_calls as actions
from narrows_server.runs.actions import leases, lifecycle
from narrows_server.runs.actions.leases import Stop
from narrows_server.runs.actions.steps import COSTS
from narrows_server.runs.models import Call, OutsideCall, Step
from narrows_server.runs.states import CallState, Extent, RunState, StepKind, Wait

_IN_AN_EARLIER_CALL = "The same account's earlier read"


def take_calls(execution: Execution, stops: Sequence[Stop]) -> None:
    """Hand the new calls to the gateway. Suspend the run while any call, new or among `stops`, must wait."""
    stops = list(stops)
    for external_call in external_call_queries.untaken(execution.run.id):
        try:
            execution.require_running()
            _take(execution, external_call)
        except Suspend as suspend:
            stops.append(suspend.stop)
    if stops:
        raise Suspend(merge_stops(stops, execution.context.lease, running=execution.running))
    execution.require_running()


def conclude(execution: Execution, toolset: Toolset) -> bool:
    """Finish a run that has no open call. Return True if it has still to be verified, and False if it has ended."""
    if execution.run.extent == Extent.OPEN:
        if execution.run.returned_at is None:
            _wait_for_the_agent(execution, toolset)
        return True
    outcome = external_call_queries.outcome(execution.run.outside_calls.select_related("run").get())
    with execution.changing_unless_woken() as change:
        if outcome.state == CallState.APPLIED:
            if change.run.returned_at is None:
                lifecycle.store_result(change, outcome.result)
            return True
        if outcome.state == CallState.ANSWERED:
            lifecycle.finish(change, RunState.UNVERIFIED, "It was one read, so there is nothing to verify.")
        elif outcome.state == CallState.REFUSED:
            lifecycle.finish(change, RunState.DECLINED, f"{outcome.error}: {outcome.reason}", Refused)
        else:
            lifecycle.finish(change, RunState.FAILED, outcome.reason, Failed)
        leases.release_finished(change)
    return False


def _take(execution: Execution, external_call: OutsideCall) -> None:
    toolset = execution.job
    name = execution.run.job_id
    tool = toolset.tools.get(external_call.tool) if toolset else None
    if Call.objects.filter(pk=external_call.id).exists():
        return actions.mark_taken(external_call)
    given = codec.loads(external_call.arguments)
    secret_scan.require_none(execution, [given, external_call.reason])
    if toolset is None or tool is None:
        need = tool_need(name, external_call.tool) if toolset else job_need(name, is_toolset=True)
        execution.leave_for_another_worker(
            need, f"Waiting for a worker that has {external_call.tool} in the toolset {name}."
        )
        with execution.changing() as change:
            return actions.drop(
                change, external_call, f"No worker has {external_call.tool} in the toolset {name}. Nothing ran."
            )
    allowed_tools = AllowedTools.of(execution.run, toolset, execution.catalog)
    if isinstance(tool, ReadTool):
        _read(execution, allowed_tools, tool, Prepared(tool, given, as_data=True), external_call)
    else:
        evidence = evidence_collection.ResolvedEvidence(basis=_evidence_for(execution, allowed_tools, external_call))
        position = execution.run.calls.count()
        writes.write(
            execution, allowed_tools, Prepared(tool, given, evidence, as_data=True), position, "", external_call
        )
    return actions.mark_taken(external_call)


def _read(
    execution: Execution,
    allowed_tools: AllowedTools,
    tool: ReadTool[Any, Any],
    prepared: Prepared[Any],
    external_call: OutsideCall,
) -> None:
    def find(digest: str) -> Step:
        if step := external_call_queries.step_of(external_call):
            return step
        execution.require_budget(COSTS[StepKind.READ])
        return Frame(execution.run.id, external_call.id.hex, "").find(StepKind.READ, tool.name, digest, 0)

    reads.read(execution, allowed_tools, tool, prepared, find)


def _evidence_for(execution: Execution, allowed_tools: AllowedTools, external_call: OutsideCall) -> RequestEvidence:
    """Return the agent's reason, with its own evidence, the run's latest reads or else its account's."""
    tool = allowed_tools.job.tools[external_call.tool]
    if isinstance(tool, CallerTool):
        evidence = tool.described.evidence
    elif execution.run.extent == Extent.OPEN:
        evidence = evidence_collection.EvidenceCollector(execution.run.id, allowed_tools).latest()
    else:
        evidence = evidence_collection.distinct(external_call_queries.recent_reads(execution.run), _IN_AN_EARLIER_CALL)
    return RequestEvidence(explanation=external_call.reason, evidence=evidence)


def _wait_for_the_agent(execution: Execution, toolset: Toolset) -> None:
    """Suspend the run until the agent has been idle for the toolset's limit, and then give it an empty result."""
    run = execution.run
    moments = [
        run.created_at,
        run.outside_calls.aggregate(at=Max("created_at"))["at"],
        run.calls.aggregate(at=Max("settled_at"))["at"],
    ]
    until = max(filter(None, moments)) + timedelta(seconds=toolset.idle)
    if clock.now() < until:
        raise Suspend(Stop(Wait.AGENT, "Waiting for its agent's next call.", until))
    with execution.changing_unless_woken() as change:
        change.record("run.idle", reason=f"Its agent made no call for {durations.spell(toolset.idle)}.")
        lifecycle.store_result(change, None)
