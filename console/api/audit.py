"""API routes for auditors: searching writes, the latest checkpoint and exporting a bundle."""

from datetime import date, datetime
from typing import Any, Literal, Self
from uuid import UUID

from django.http import HttpResponse, StreamingHttpResponse
from ninja import Router
from pydantic import BaseModel

from narrows.problems import NotFound
from narrows_server.approvals.queries import write_search
from narrows_server.approvals.queries.write_search import Flag, Search
from narrows_server.audit import queries
from narrows_server.audit.offline.decisions import Verdict
from narrows_server.audit.offline.lines import Period, SignedCheckpoint
from narrows_server.audit.offline.writes import GrantCoverage, Write
from narrows_server.console.api.callers import Caller, rights
from narrows_server.console.api.schemas import Body, Limit, Page, Text, parse_stored, responses
from narrows_server.console.shared import downloads, paging
from narrows_server.runs.states import CallState, RunState

router = Router(tags=["audit"])

_BUNDLE_RESPONSE: dict[str, Any] = {"responses": {200: {"content": {"application/jsonl": {}}}}}


class AuditedVoteOut(BaseModel):
    request: UUID
    voter: str
    at: datetime
    decision: Literal["approve", "deny", "request_changes"]
    narrow: dict[str, Any]
    left_out: bool
    """Whether the vote left this write out of its batch."""
    void: str | None
    """Why the approval did not count."""
    reason: str
    warnings: list[str]
    """The warnings that the request had when the vote was cast."""
    dry_run: Any
    """The dry run of the call as this vote narrowed it."""


class AuditedWriteOut(BaseModel):
    """A write, as the history tells it. An erasure leaves its target, its arguments and its result null."""

    id: UUID
    run: UUID
    job: str
    request: UUID | None
    tool: str
    kind: str | None
    target: str | None
    state: CallState
    arguments: Any
    """The arguments as they were asked for."""
    granted: Any
    """The arguments as last sent, whatever came of that."""
    executed: Any
    """The arguments that were applied. Also null if a restore lost the grant, which may have narrowed them."""
    result: Any
    result_from: Literal["tool", "caller", "lookup", "owner", "import"] | None
    read_back: str | None
    attempts: int
    grant: Literal["covered", "uncovered", "imported", "restored", "erased"] | None
    """What the history shows of its grant."""
    approvers: list[str]
    granted_by_rule: str | None
    self_approved: bool
    refused_by: str | None
    refused_as: str | None
    """The class of the refusal that the job got, such as `Denied` or `Duplicate`."""
    rules: list[str]
    decision: Verdict | None
    decided_by: list[str]
    reason: str | None
    """Why it did not run, or why its last request ended."""
    votes: list[AuditedVoteOut]
    settled_by: str | None
    owner_said: Literal["applied", "not_applied"] | None
    started_by: str
    run_ended_as: RunState | None
    created_at: datetime
    settled_at: datetime | None

    @classmethod
    def of(cls, write: Write) -> Self:
        was_sent = write.attempts and write.outcome not in (CallState.WAITING, CallState.REFUSED)
        is_known = write.outcome == CallState.APPLIED and write.grant != GrantCoverage.RESTORED
        by_rule = [f"rule:{write.standing_rule}"] if write.standing_rule else []
        return cls.model_validate(
            {name: getattr(write, name) for name in _COPIED_FIELDS}
            | {name: getattr(write, name) or None for name in _NULL_IF_BLANK}
            | {
                "id": write.call,
                "state": write.outcome,
                "arguments": parse_stored(write.narrowed_from or write.arguments),
                "granted": parse_stored(write.arguments) if was_sent else None,
                "executed": parse_stored(write.arguments) if is_known else None,
                "result": parse_stored(write.receipt),
                "result_from": write.receipt_from or None,
                "approvers": _names(write.approved_by) + by_rule,
                "granted_by_rule": write.standing_rule or None,
                "rules": write.rule_names or _names(write.rules),
                "decided_by": _names(write.decided_by),
                "votes": parse_stored(write.votes) or [],
                "run_ended_as": write.run_ended or None,
                "created_at": write.proposed_at,
            }
        )


_COPIED_FIELDS = ("run", "job", "tool", "attempts", "self_approved", "started_by")
_NULL_IF_BLANK = (
    *("request", "kind", "target", "read_back", "grant", "decision", "reason"),
    *("refused_by", "refused_as", "settled_by", "owner_said", "settled_at"),
)


def _names(joined: str) -> list[str]:
    return joined.split(", ") if joined else []


class BundleIn(Body):
    first_day: date | None = None
    last_day: date | None = None


_EVERYTHING = BundleIn()


@router.get("/audit/writes", response=responses(Page[AuditedWriteOut]))
def list_writes(
    request: Caller,
    first_day: date | None = None,
    last_day: date | None = None,
    job: Text = "",
    tool: Text = "",
    target: Text = "",
    person: Text = "",
    state: CallState | None = None,
    flag: Flag | None = None,
    limit: Limit = 50,
    cursor: str = "",
) -> Page[AuditedWriteOut]:
    """List writes, newest first. Days are in UTC, and both are included."""
    search = Search(Period.of_days(first_day, last_day), job, tool, target, person, state, flag)
    calls, following = paging.page(
        write_search.matching_writes(rights(request), search).only("run", "created_at"), limit, cursor
    )
    writes = queries.writes_of({str(call.run_id) for call in calls})
    return Page[AuditedWriteOut](items=[AuditedWriteOut.of(writes[str(call.id)]) for call in calls], next=following)


@router.get("/audit/checkpoint", response=responses(SignedCheckpoint))
def latest_checkpoint(request: Caller) -> HttpResponse:
    """Return the latest signed checkpoint. Keep it where the database's owner cannot reach it."""
    write_search.require_admin_or_auditor(rights(request))
    if (latest := queries.latest_checkpoint()) is None:
        raise NotFound("no_such_checkpoint", "There is no checkpoint yet.")
    return HttpResponse(f"{latest.text}\n", content_type="application/json")


@router.post("/audit/export", response=responses(None), openapi_extra=_BUNDLE_RESPONSE)
def export_bundle(request: Caller, body: BundleIn = _EVERYTHING) -> StreamingHttpResponse:
    """Export a bundle, sealed by a fresh checkpoint. The export is itself recorded."""
    write_search.require_audit(rights(request))
    period = Period.of_days(body.first_day, body.last_day)
    return downloads.bundle(request, write_search.bundle(request.auth.actor, period))
