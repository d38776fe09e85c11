"""The page of one version of the rules, as a difference from the one before.

While the version waits, the page also has its preview and the second owner's decision.
"""

from django.contrib import messages
from django.http import HttpResponse
from django.urls import reverse

from narrows.problems import Invalid, Problem
from narrows_server.approvals.models import Rulebook
from narrows_server.approvals.rule_versions import backtest, versions
from narrows_server.approvals.rules import sentences
from narrows_server.approvals.states import RulebookState
from narrows_server.console import startup
from narrows_server.console.pages.layout import frame, visits
from narrows_server.console.pages.layout.visits import Visit, page
from narrows_server.console.pages.rules import drafts, states
from narrows_server.engine.actions import rule_changes
from narrows_server.principals.roles import Right


@page(posts=True)
def version_page(visit: Visit, job: str, number: int) -> HttpResponse:
    rulebook = versions.version(visit.rights, job, number)
    problem = None
    if visit.posted is not None:
        try:
            return _decide(visit, job, number)
        except Problem as refusal:
            rulebook = versions.version(visit.rights, job, number)
            problem = refusal
    return frame.show(
        visit, "rules/version.html", "rules", lambda: _context(visit, rulebook), watched=rulebook.state, problem=problem
    )


def _decide(visit: Visit, job: str, number: int) -> HttpResponse:
    match visit.form_field("action"):
        case "confirm":
            rule_changes.confirm(visit.account, job, number)
            messages.success(visit.http, f"Version {number} is in force.")
        case "reject":
            rule_changes.reject(visit.account, job, number, visit.form_field("reason"))
            messages.success(visit.http, f"Version {number} is rejected. The rules stay as they were.")
        case _:
            raise Invalid("invalid_choice", "Choose to confirm it or to reject it.")
    return visits.redirect(visit.http, reverse("job_rules", args=[job]))


def _context(visit: Visit, rulebook: Rulebook) -> dict[str, object]:
    job = rulebook.job_id
    basis = versions.in_force_when_proposed(rulebook)
    is_waiting = rulebook.state == RulebookState.PROPOSED
    entries = sentences.compared(basis.content, rulebook.content)
    preview = (
        backtest.preview(basis, rulebook.content, startup.catalog_with_apps().get(job), visit.now)
        if is_waiting
        else None
    )
    return {
        "job": job,
        "rulebook": rulebook,
        "status": states.of_version(rulebook),
        "based_on": basis.version,
        "changed": [entry for entry in entries if entry.change != "kept"],
        "unchanged": [entry for entry in entries if entry.change == "kept"],
        "signs_anew": bool(rulebook.content.standing) and not basis.is_signed(),
        "preview": preview,
        "shifts": states.shifts(preview) if preview else [],
        "loosened": states.loosened(preview) if preview else 0,
        "may_change": visit.rights.may(Right.CHANGE_RULES, job),
        "has_draft": drafts.kept(visit, job) is not None,
        "is_mine": rulebook.proposed_by_id == visit.account.pk,
        "confirmers": versions.confirmers(rulebook) if is_waiting else [],
        "reason": visit.form_field("reason"),
    }
