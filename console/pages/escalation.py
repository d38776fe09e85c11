"""The escalation page: what is known, what is not, how to check, and the owner's choices."""

from dataclasses import replace
from typing import Any
from uuid import UUID

from django.http import HttpResponse

from narrows import Budget, DefinitionError
from narrows.problems import Invalid, Problem
from narrows_server.approvals import escalation_options
from narrows_server.approvals.models import Escalation
from narrows_server.approvals.queries import request_queries
from narrows_server.approvals.queries.compiled_reads import latest_request
from narrows_server.approvals.states import Choice, EscalationState
from narrows_server.console import startup
from narrows_server.console.pages.display import before_after, schema_forms, tones
from narrows_server.console.pages.display.schema_forms import Field
from narrows_server.console.pages.layout import frame, visits
from narrows_server.console.pages.layout.visits import Visit, page
from narrows_server.engine.actions import escalation_answers
from narrows_server.engine.jobs import app_tools
from narrows_server.principals.roles import Right
from narrows_server.runs import budgets
from narrows_server.runs.budgets import Measure
from narrows_server.runs.queries import ancestors, require


@page(posts=True)
def escalation_page(visit: Visit, escalation_id: UUID) -> HttpResponse:
    escalation = request_queries.visible_escalation(visit.rights, escalation_id)
    problem = None
    if (posted := visit.posted) is not None:
        choice, reason = posted.get("choice", ""), posted.get("reason", "")
        try:
            require(visit.rights, Right.RESOLVE, escalation.run.root_job_id)
            receipt = (
                schema_forms.read([_receipt(visit, escalation)]).get("receipt") if choice == Choice.APPLIED else None
            )
            budget = _budget(_totals(visit, escalation)) if choice == Choice.EXTEND else None
            escalation_answers.resolve(visit.account, startup.catalog(), escalation.id, choice, reason, receipt, budget)
            return visits.redirect(visit.http, visit.http.path)
        except Problem as refusal:
            escalation = request_queries.visible_escalation(visit.rights, escalation_id)
            problem = refusal
    watched = [escalation.run.events, escalation.run.state]
    return frame.show(
        visit, "escalations/page.html", "inbox", lambda: _context(visit, escalation), watched=watched, problem=problem
    )


def _context(visit: Visit, escalation: Escalation) -> dict[str, object]:
    call = escalation.call
    guidance = escalation_options.guidance(escalation.kind)
    is_open = escalation.state == EscalationState.OPEN
    return {
        "escalation": escalation,
        "run": escalation.run,
        "ancestors": ancestors(escalation.run),
        "call": call,
        "is_open": is_open,
        "status": tones.needs_person("Needs the owner", "alert") if is_open else tones.done("Resolved"),
        "guidance": guidance,
        "changes": before_after.rows(escalation.findings.changes),
        "attempts": list(call.attempts.order_by("number")) if call else [],
        "latest": latest_request(call) if call else None,
        "options": escalation_options.available_options(escalation),
        "taken": next(
            (option.label for option in guidance.options if option.choice == escalation.choice), escalation.choice
        ),
        "may_resolve": visit.rights.may(Right.RESOLVE, escalation.run.root_job_id),
        "callers_key": app_tools.key_of(escalation.run),
        "receipt": _receipt(visit, escalation),
        "totals": _totals(visit, escalation),
        "submitted": {name: visit.form_field(name) for name in ("choice", "reason")},
    }


def _receipt(visit: Visit, escalation: Escalation) -> Field:
    tool = startup.catalog().write(escalation.run.job_id, escalation.call.tool) if escalation.call else None
    schema = schema_forms.schema_of(tool.result if tool else None)
    field = schema_forms.of_schema("receipt", "receipt", schema, required=schema.get("type") != "null")
    return schema_forms.filled([replace(field, label="Receipt")], visit.posted)[0]


def _totals(visit: Visit, escalation: Escalation) -> list[Field]:
    """Return a field for each budget total that the escalation offers to raise."""
    most = budgets.limits_of(escalation.run)
    made = []
    for measure, offered in escalation.findings.extension.items():
        unit = {Measure.TIME: ", in seconds", Measure.USD: ", in dollars"}.get(measure, "")
        hint = f"The new total{unit}. It is now {budgets.spell(measure, most[measure])}."
        kind: schema_forms.Kind = "number" if unit else "integer"
        typed = f"{budgets.natural(measure, offered):f}"
        label = measure.replace("_", " ").capitalize()
        made.append(Field(measure, measure, kind, True, hint, typed=typed, label=label))
    return schema_forms.filled(made, visit.posted)


def _budget(totals: list[Field]) -> Budget:
    given: dict[str, Any] = {field.name: field.read() for field in totals}
    try:
        return Budget(**given)
    except DefinitionError as error:
        raise Invalid("invalid_budget", str(error), field=totals[0].name) from None
