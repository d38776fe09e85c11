"""The page of a draft: what it changes, what that would have done, and the form that proposes it."""

from dataclasses import replace

from django.http import HttpResponse
from django.urls import reverse

from narrows.problems import Conflict, Invalid, Problem
from narrows.values import codec
from narrows_server.approvals.rule_versions import versions
from narrows_server.approvals.rule_versions.versions import CurrentVersions
from narrows_server.approvals.rules import sentences
from narrows_server.approvals.rules.definitions import Rules
from narrows_server.console import startup
from narrows_server.console.pages.layout import frame, visits
from narrows_server.console.pages.layout.visits import Visit, page
from narrows_server.console.pages.rules import drafts, states
from narrows_server.console.pages.rules.drafts import Draft
from narrows_server.engine.actions import rule_changes
from narrows_server.principals.queries import self_approval


@page(posts=True)
def draft_page(visit: Visit, job: str) -> HttpResponse:
    current_rules = drafts.rules_to_change(visit, job)
    problem = None
    draft = drafts.kept_or_new(visit, current_rules)
    if visit.posted is not None:
        draft = replace(draft, reason=visit.form_field("reason", draft.reason))
        try:
            return visits.redirect(visit.http, _act(visit, current_rules, draft))
        except Problem as refusal:
            current_rules = versions.current_of_job(visit.rights, job)
            problem = refusal
    return frame.show(
        visit, "rules/draft.html", "rules", lambda: _context(visit, current_rules, draft), watched=job, problem=problem
    )


def _act(visit: Visit, current_rules: CurrentVersions, draft: Draft) -> str:
    """Do what the form asks, and return the address to go on to."""
    action, _, named = visit.form_field("action").partition(":")
    match action:
        case "propose":
            return _propose(visit, current_rules, draft)
        case "discard":
            drafts.discard(visit, current_rules.job)
            return reverse("job_rules", args=[current_rules.job])
        case "remove":
            draft = draft.with_rule(None, in_place_of=named)
        case "undo":
            draft = draft.with_rule(_base(visit, current_rules, draft).by_name().get(named), in_place_of=named)
        case "own_approval" if named in ("on", "off"):
            draft = draft.with_own_approval(named == "on")
        case "carry":
            draft = draft.carried_over(_base(visit, current_rules, draft), current_rules)
        case "copy" if named.isdecimal() and len(named) < 10:
            draft = Draft(current_rules.version, versions.version(visit.rights, current_rules.job, int(named)).content)
        case _:
            raise Invalid("invalid_choice", "That is not something that can be done to a draft.")
    drafts.keep(visit, current_rules, draft)
    return visit.http.path


def _propose(visit: Visit, current_rules: CurrentVersions, draft: Draft) -> str:
    rule_changes.require_current(draft.based_on, current_rules.version)
    if visit.form_field("shown") != _shown(current_rules, draft):
        detail = "The draft, or the proposal that it replaces, changed after this page was loaded. Read it again."
        raise Conflict("rules_changed", detail)
    rulebook = rule_changes.propose(
        visit.account, current_rules.job, draft.content, draft.reason, based_on=draft.based_on
    )
    drafts.discard(visit, current_rules.job)
    return reverse("rules_version", args=[current_rules.job, rulebook.version])


def _shown(current_rules: CurrentVersions, draft: Draft) -> str:
    """Return a digest of what the page shows.

    Another tab shares the draft, and what is proposed must be what this one showed.
    """
    return codec.digest(
        f"{draft.based_on} {current_rules.waiting and current_rules.waiting.version} {draft.content.text()}"
    )


def _base(visit: Visit, current_rules: CurrentVersions, draft: Draft) -> Rules:
    return versions.version(visit.rights, current_rules.job, draft.based_on).content if draft.based_on else Rules()


def _context(visit: Visit, current_rules: CurrentVersions, draft: Draft) -> dict[str, object]:
    entries = sentences.compared(_base(visit, current_rules, draft), draft.content)
    is_stale = draft.based_on != current_rules.version
    changes = sum(entry.change != "kept" for entry in entries)
    signs_anew = bool(draft.content.standing) and not current_rules.is_signed()
    is_ready = not is_stale and bool(changes or signs_anew)
    preview = (
        rule_changes.preview(visit.account, startup.catalog_with_apps(), current_rules.job, draft.content)
        if is_ready
        else None
    )
    return {
        "job": current_rules.job,
        "current_rules": current_rules,
        "draft": draft,
        "changed": [entry for entry in entries if entry.change != "kept"],
        "unchanged": [entry for entry in entries if entry.change == "kept"],
        "is_stale": is_stale,
        "signs_anew": signs_anew,
        "preview": preview,
        "shifts": states.shifts(preview) if preview else [],
        "shown": _shown(current_rules, draft),
        "self_approval": self_approval(),
    }
