"""The page of one job's rules in force, the change that waits, and the history of versions."""

from dataclasses import dataclass
from decimal import Decimal

from django.conf import settings
from django.http import HttpResponse

from narrows_server.approvals.hook_rules.queries import is_app
from narrows_server.approvals.rule_versions import rule_lint, versions
from narrows_server.approvals.rule_versions.versions import StandingRuleUsage, UseState
from narrows_server.approvals.rules import invariants, sentences
from narrows_server.approvals.rules.sentences import Entry
from narrows_server.console import startup
from narrows_server.console.pages.layout import frame
from narrows_server.console.pages.layout.visits import Visit, page
from narrows_server.console.pages.rules import drafts, states
from narrows_server.principals.roles import Right

VERSIONS_A_PAGE = 10


@dataclass(frozen=True)
class Gauge:
    label: str
    used: str
    most: str
    share: Decimal


@page()
def job_rules(visit: Visit, job: str) -> HttpResponse:
    current_rules = versions.current_of_job(visit.rights, job)
    uses = versions.standing_rule_usage(current_rules, visit.now)
    may_change = visit.rights.may(Right.CHANGE_RULES, job)
    draft = drafts.kept(visit, job) if may_change else None
    rulebooks, older = versions.history(visit.rights, job, VERSIONS_A_PAGE, visit.before)

    def context() -> dict[str, object]:
        return {
            "job": job,
            "current_rules": current_rules,
            "may_change": may_change,
            "is_app": is_app(job),
            "has_draft": draft is not None,
            "proposed": sentences.difference(current_rules.content, current_rules.waiting.content)
            if current_rules.waiting
            else [],
            "entries": [Entry(rule) for rule in current_rules.content.rules],
            "uses": [(Entry(use.rule), use, states.USES[use.state], _gauges(use)) for use in uses],
            "is_unsigned": any(use.state is UseState.UNSIGNED for use in uses),
            "lint_warnings": rule_lint.of(job, current_rules.content, startup.catalog_with_apps().get(job), visit.now)
            if current_rules.active
            else [],
            "invariants": [Entry(invariant) for invariant in invariants.bearing_on(job)],
            "has_config": bool(settings.NARROWS_CONFIG),
            "history": [(rulebook, states.of_version(rulebook)) for rulebook in rulebooks],
            "older": older,
        }

    watched = [
        current_rules.version,
        [(rulebook.version, rulebook.state) for rulebook in rulebooks],
        [(u.count, u.state) for u in uses],
    ]
    return frame.show(visit, "rules/job.html", "rules", context, watched=[*watched, draft is None])


def _gauges(use: StandingRuleUsage) -> list[Gauge]:
    bounds = [("Calls", Decimal(use.count), Decimal(use.rule.count))]
    if total := use.rule.total:
        bounds.append((f"Total of {total.parameter}", use.total, total.most))
    return [Gauge(label, f"{used:,f}", f"{most:,f}", used / most) for label, used, most in bounds]
