"""The page that adds one rule to the draft, or changes one."""

from django.http import HttpResponse
from django.urls import reverse

from narrows.problems import Invalid, NotFound, Problem
from narrows_server.approvals.rules.definitions import StandingRule
from narrows_server.console import startup
from narrows_server.console.pages.layout import frame, visits
from narrows_server.console.pages.layout.visits import Visit, page
from narrows_server.console.pages.rules import drafts
from narrows_server.console.pages.rules.forms import RuleForm, StandingForm
from narrows_server.console.pages.rules.matching_form import Setting


@page(posts=True)
def rule_editor(visit: Visit, job: str, standing: bool) -> HttpResponse:
    current_rules = drafts.rules_to_change(visit, job)
    name = visit.query_param("name")
    draft = drafts.kept_or_new(visit, current_rules)
    definition = startup.catalog_with_apps().get(job)
    drafted = draft.content.by_name()
    edited = drafted.get(name) or current_rules.content.by_name().get(name)
    if edited and isinstance(edited, StandingRule) != standing:
        edited = None
    # A rule that another tab has just removed is added again, so that what was typed here is not lost.
    if name and edited is None and visit.posted is None:
        raise NotFound("no_such_rule", "There is no rule of that name in your draft or in force.")

    writes = list(definition.writes.values()) if definition else []
    setting = Setting(job, writes, edited, taken=drafted.keys() - {edited and edited.name}, now=visit.now)
    form = (StandingForm if standing else RuleForm)(visit.posted, setting)
    problem: Problem | None = None
    if form.is_valid() and form.rule:
        try:
            drafts.keep(visit, current_rules, draft.with_rule(form.rule, in_place_of=(edited or form.rule).name))
            return visits.redirect(visit.http, reverse("rules_draft", args=[job]))
        except Problem as refusal:
            problem = refusal
    elif form.is_bound:
        problem = Invalid("invalid_rules", "It is not saved yet. Correct what is marked below.")

    context = {"job": job, "form": form, "edited": edited, "standing": standing, "writes": form.described_writes()}
    context["back"] = reverse("rules_draft" if drafts.kept(visit, job) else "job_rules", args=[job])
    return frame.show(visit, "rules/editor.html", "rules", lambda: context, watched=job, problem=problem)
