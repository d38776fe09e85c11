"""The page of an app's hook rules. Owners edit them here, and anyone who may see the app can read and try them."""

from django.contrib import messages
from django.http import HttpResponse

from narrows.hook_rules import defaults, rulebook
from narrows.problems import Conflict, Invalid, Problem
from narrows_server.approvals.hook_rules import actions, queries
from narrows_server.approvals.hook_rules.choices import Choices
from narrows_server.console.pages.layout import frame, visits
from narrows_server.console.pages.layout.visits import Visit, page
from narrows_server.console.pages.rules import hook_trial
from narrows_server.console.pages.rules.hook_form import HookRulesForm
from narrows_server.console.pages.rules.hook_trial import TrialForm
from narrows_server.principals.roles import Right
from narrows_server.runs.queries import require

VERSIONS_SHOWN = 10


@page(posts=True)
def hook_rules(visit: Visit, job: str) -> HttpResponse:
    queries.require_visible_app(visit.rights, job)
    may_change = visit.rights.may(Right.CHANGE_RULES, job)
    is_saving = visit.form_field("do") == "save"
    if is_saving:
        require(visit.rights, Right.CHANGE_RULES, job)
    current = queries.in_force(job)
    form = HookRulesForm.showing(current.choices, current.version)
    draft: Choices | None = current.choices
    problem: Problem | None = None
    if visit.posted is not None and may_change:
        form = HookRulesForm(visit.posted)
        draft = form.choices() if form.is_valid() else None

    theirs: list[str] = []
    if draft is None:
        problem = _invalid(form, "saved" if is_saving else "tried")
    elif is_saving:
        based_on = form.cleaned_data["based_on"]
        try:
            saved = actions.save(visit.account, job, draft, based_on=based_on)
            messages.success(visit.http, f"Version {saved.version} is in force. Hooks have it within a minute.")
            return visits.redirect(visit.http, visit.http.path)
        except Conflict as conflict:
            problem, current, base = conflict, queries.in_force(job), queries.at_version(job, based_on)
            theirs = current.choices.changes_since(base)
            draft = draft.carried_over(base, current.choices)
            form = HookRulesForm.showing(draft, current.version)
        except Problem as refusal:
            problem = refusal

    is_trying = visit.posted is not None and not is_saving
    typed = {name: visit.form_field(f"try-{name}") for name in TrialForm.base_fields} if is_saving else {}
    trial = TrialForm(visit.posted if is_trying else None, initial=typed)
    context = {
        "job": job,
        "may_change": may_change,
        "current": current,
        "form": form,
        "defaults": rulebook.read(defaults.RULES).holds,
        "on": form["on"].value() or [],
        "hold_fields": form.group("holds"),
        "exception_fields": form.group("exceptions"),
        "unsaved": _unsaved(job, form, draft, current),
        "theirs": theirs,
        "trial": trial,
        "holds": trial.holds_under(draft) if draft and trial.is_valid() else None,
        "project": hook_trial.PROJECT,
        "history": queries.history(job, VERSIONS_SHOWN),
    }
    return frame.show(visit, "rules/hook.html", "rules", lambda: context, watched=job, problem=problem)


def _invalid(form: HookRulesForm, verb: str) -> Invalid:
    if form.has_error("based_on") or form.has_error("on"):
        return Invalid("invalid_rules", f"Nothing was {verb}: this form is out of date. Copy your changes, and reload.")
    return Invalid("invalid_rules", f"Nothing was {verb}. Correct what is marked below.")


def _unsaved(job: str, form: HookRulesForm, draft: Choices | None, current: queries.InForce) -> list[str]:
    """Return what the viewer has changed in the version that they are editing."""
    if draft is None:
        return []
    return draft.changes_since(
        queries.at_version(job, form.cleaned_data["based_on"]) if form.is_bound else current.choices
    )
