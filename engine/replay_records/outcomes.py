"""Turns a recorded step or call into what job code is given, which is the same on the first pass and every replay."""

from typing import Any

from django.db.models import Q
from pydantic import TypeAdapter

from narrows import Applied, Failed, NarrowsError, Withheld, errors
from narrows.definitions import results
from narrows.definitions.tools import Tool
from narrows.secret_masking import known_secrets
from narrows.values import codec, round_trip
from narrows.values.codec import Json
from narrows_server.runs import trees, worker_queries
from narrows_server.runs.models import Call, Run, Step
from narrows_server.runs.queries import under
from narrows_server.runs.states import CallState, StepState


def of_step(step: Step, declared: TypeAdapter[Any]) -> Any:
    """Return a step's result as its declared type, or raise its recorded error."""
    facts = _unless_failed(step)
    if "lossy" in facts:
        raise Failed(f"The result of {step.name} cannot be recorded: {facts['lossy']}", error=round_trip.Lossy.__name__)
    return results.value(declared, facts)


def shown_of_step(step: Step) -> Json:
    """Return a step's result as a model is given it, which may have stand-ins."""
    shown: Json = _unless_failed(step)["result"]
    return shown


def _unless_failed(step: Step) -> dict[str, Any]:
    facts: dict[str, Any] = codec.loads(step.payload.text)
    if step.state == StepState.FAILED:
        raise getattr(errors, facts["raises"])(facts["reason"], error=facts["error"])
    return facts


def of_call(call: Call, tool: Tool[Any, Any]) -> Applied[Any]:
    """Return what a write applied, or raise its recorded error."""
    # The error wins even if a late receipt has since made the call applied: the job has acted on it.
    if call.error:
        error: NarrowsError = getattr(errors, call.error)(known_secrets.mask_text(call.reason))
        raise error
    return _applied(call, tool)


def of_item(call: Call, tool: Tool[Any, Any]) -> Applied[Any] | NarrowsError:
    """Return what a batch's item applied, or its recorded error."""
    try:
        return of_call(call, tool)
    except NarrowsError as error:
        return error


def all_applied(run: Run, tool: Tool[Any, Any], *, before: int | None = None) -> list[Applied[Any]]:
    """Return the tool's applied writes in the run and its children, in order.

    With `before`, return only those that the job had been told of by that position.
    """
    if before is None and not run.children_started:
        return [_applied(call, tool) for call in worker_queries.applied_calls(run.id, tool.name)]
    calls = Call.objects.filter(under(run, "run__"), tool=tool.name, state=CallState.APPLIED)
    if before is not None:
        known = Q(run=run.id, position__lt=before)
        if run.children_started:
            known |= under(run, "run__", before=before) & ~Q(run=run.id)
        calls = calls.filter(known, error="")
    found = list(calls.select_related("applied_attempt"))
    place = trees.places(run)
    return [_applied(call, tool) for call in sorted(found, key=lambda call: (*place[call.run_id], call.position))]


def _applied(call: Call, tool: Tool[Any, Any]) -> Applied[Any]:
    attempt = call.applied_attempt
    if attempt is None:
        raise ValueError(f"Call {call.id} is {call.state}, and has no outcome yet.")

    def typed(name: str, data: Json) -> Any:
        return round_trip.restore(tool.parameters[name].adapter, data) if name in tool.parameters else data

    return Applied(
        receipt=results.value_or_shown(tool.result, results.stored_facts(call.receipt, call.receipt_notes)),
        arguments={name: typed(name, data) for name, data in codec.loads(attempt.arguments).items()},
        withheld={n: Withheld(typed(n, asked), typed(n, ran)) for n, (asked, ran) in call.withheld.items()},
        reason=known_secrets.mask_text(attempt.comment),
        key=call.key,
        approvers=tuple(codec.loads(attempt.approvers)),
    )
