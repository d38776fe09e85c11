"""API routes that show a job's rules, and that preview, propose, confirm and reject a version of them."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Self
from uuid import UUID

from ninja import Router, Status
from pydantic import BaseModel, Field

from narrows_server.approvals.models import Rulebook
from narrows_server.approvals.rule_versions import versions
from narrows_server.approvals.rule_versions.backtest import Effect, Preview, Shift
from narrows_server.approvals.rule_versions.versions import UseState
from narrows_server.approvals.rules import invariants, sentences
from narrows_server.approvals.rules.definitions import MOST_RULES, Invariant, Rule, Rules, StandingRule
from narrows_server.approvals.states import RulebookState
from narrows_server.console import startup
from narrows_server.console.api.callers import Caller, rights
from narrows_server.console.api.runs import ReasonIn
from narrows_server.console.api.schemas import Limit, Page, responses
from narrows_server.console.shared import paging
from narrows_server.database import clock
from narrows_server.engine.actions import rule_changes

router = Router(tags=["rules"])


class DraftIn(Rules, frozen=True):
    """Both lists are required: one that was left out by mistake must not remove its rules."""

    rules: Annotated[list[Rule], Field(max_length=MOST_RULES)] = Field()
    standing: Annotated[list[StandingRule], Field(max_length=MOST_RULES)] = Field()

    @property
    def content(self) -> Rules:
        return Rules(rules=self.rules, standing=self.standing, own_approval=self.own_approval)


class ProposalIn(DraftIn, frozen=True):
    based_on: Annotated[int, Field(strict=True, ge=0)]
    reason: str


class UseOut(BaseModel):
    name: str
    count: int
    total: Decimal
    state: UseState


class RulesOut(BaseModel):
    job: str
    version: int
    proposed: int | None
    rules: list[Rule]
    standing: list[StandingRule]
    own_approval: bool
    used: list[UseOut]
    invariants: list[Invariant]


class VersionOut(BaseModel):
    version: int
    state: RulebookState
    reason: str
    proposed_by: str
    proposed_at: datetime
    decided_by: str | None
    decided_at: datetime | None
    answer: str
    self_approved: bool
    rules: list[Rule]
    standing: list[StandingRule]
    own_approval: bool

    @classmethod
    def of(cls, rulebook: Rulebook) -> Self:
        return cls(
            version=rulebook.version,
            state=RulebookState(rulebook.state),
            reason=rulebook.reason,
            proposed_by=rulebook.proposed_by.username,
            proposed_at=rulebook.proposed_at,
            decided_by=rulebook.decided_by.username if rulebook.decided_by else None,
            decided_at=rulebook.decided_at,
            answer=rulebook.answer,
            self_approved=rulebook.self_approved,
            rules=rulebook.content.rules,
            standing=rulebook.content.standing,
            own_approval=rulebook.content.own_approval,
        )


class DifferenceOut(BaseModel):
    rule: str
    change: str
    sentence: str


class ExampleOut(BaseModel):
    run: UUID
    tool: str
    target: str
    at: datetime


class ShiftOut(BaseModel):
    effects: list[Effect]
    before: str
    after: str
    count: int
    waiting: int
    examples: list[ExampleOut]

    @classmethod
    def of(cls, shift: Shift) -> Self:
        return cls(
            effects=list(shift.effects),
            before=shift.before,
            after=shift.after,
            count=shift.count,
            waiting=shift.waiting,
            examples=[
                ExampleOut(run=past.run, tool=past.subject.tool, target=past.subject.target, at=past.at)
                for past in shift.examples
            ],
        )


class WarningOut(BaseModel):
    rule: str
    text: str


class RulesPreviewOut(BaseModel):
    based_on: int
    difference: list[DifferenceOut]
    examined: int
    limit: int
    changed: int
    shifts: list[ShiftOut]
    warnings: list[WarningOut]
    tools_checked: bool

    @classmethod
    def of(cls, preview: Preview) -> Self:
        return cls(
            based_on=preview.based_on,
            difference=[
                DifferenceOut(rule=entry.rule.name, change=entry.change, sentence=sentences.text(entry.rule))
                for entry in preview.difference
            ],
            examined=preview.examined,
            limit=preview.limit,
            changed=preview.changed,
            shifts=[ShiftOut.of(shift) for shift in preview.shifts],
            warnings=[WarningOut(rule=warning.rule, text=warning.text) for warning in preview.lint_warnings],
            tools_checked=preview.tools_checked,
        )


@router.get("/jobs/{job}/rules", response=responses(RulesOut))
def get_rules(request: Caller, job: str) -> RulesOut:
    """Return the rules in force.

    `version` is 0 until an owner has set some, and `proposed` is the version that waits.
    """
    current_rules = versions.current_of_job(rights(request), job)
    uses = versions.standing_rule_usage(current_rules, clock.now())
    return RulesOut(
        job=job,
        version=current_rules.version,
        proposed=current_rules.waiting.version if current_rules.waiting else None,
        rules=current_rules.content.rules,
        standing=current_rules.content.standing,
        own_approval=current_rules.content.own_approval,
        used=[UseOut(name=use.rule.name, count=use.count, total=use.total, state=use.state) for use in uses],
        invariants=invariants.bearing_on(job),
    )


@router.post("/jobs/{job}/rules/preview", response=responses(RulesPreviewOut))
def preview_draft(request: Caller, job: str, body: DraftIn) -> RulesPreviewOut:
    """Show which of the job's newest writes the draft would have changed. Nothing is stored."""
    return RulesPreviewOut.of(rule_changes.preview(request.auth, startup.catalog_with_apps(), job, body.content))


@router.post("/jobs/{job}/rules/versions", response=responses(VersionOut, 201))
def propose_version(request: Caller, job: str, body: ProposalIn) -> Status[VersionOut]:
    """Propose all of the job's rules. This replaces any proposal that is waiting."""
    rulebook = rule_changes.propose(request.auth, job, body.content, body.reason, based_on=body.based_on)
    return Status(201, VersionOut.of(rulebook))


@router.get("/jobs/{job}/rules/versions", response=responses(Page[VersionOut]))
def list_versions(request: Caller, job: str, limit: Limit = 50, cursor: str = "") -> Page[VersionOut]:
    rulebooks, following = versions.history(rights(request), job, limit, paging.number(cursor))
    return Page[VersionOut](
        items=[VersionOut.of(rulebook) for rulebook in rulebooks], next=str(following) if following else None
    )


@router.get("/jobs/{job}/rules/versions/{version}", response=responses(VersionOut))
def get_version(request: Caller, job: str, version: int) -> VersionOut:
    return VersionOut.of(versions.version(rights(request), job, version))


@router.get("/jobs/{job}/rules/versions/{version}/preview", response=responses(RulesPreviewOut))
def preview_version(request: Caller, job: str, version: int) -> RulesPreviewOut:
    """Show which of the job's newest writes the waiting version would have changed."""
    return RulesPreviewOut.of(rule_changes.preview_waiting(request.auth, startup.catalog_with_apps(), job, version))


@router.post("/jobs/{job}/rules/versions/{version}/confirm", response=responses(VersionOut))
def confirm_version(request: Caller, job: str, version: int) -> VersionOut:
    """Put the version in force. This takes an owner who did not propose it."""
    rule_changes.confirm(request.auth, job, version)
    return VersionOut.of(versions.version(rights(request), job, version))


@router.post("/jobs/{job}/rules/versions/{version}/reject", response=responses(VersionOut))
def reject_version(request: Caller, job: str, version: int, body: ReasonIn) -> VersionOut:
    rule_changes.reject(request.auth, job, version, body.reason)
    return VersionOut.of(versions.version(rights(request), job, version))
