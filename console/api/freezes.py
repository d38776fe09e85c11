"""API routes that make, list and lift freezes."""

from datetime import datetime
from typing import Annotated, Self

from ninja import Router, Status
from pydantic import BaseModel, Field

from narrows_server.approvals.authority import freeze_queries
from narrows_server.approvals.models import Freeze
from narrows_server.console import startup
from narrows_server.console.api.callers import Caller, rights
from narrows_server.console.api.runs import NO_REASON, ReasonIn, WriteOut
from narrows_server.console.api.schemas import Body, Page, Text, responses
from narrows_server.engine.actions import freeze_control

router = Router(tags=["freezes"])


class FreezeOut(BaseModel):
    id: int
    job: str | None
    tool: str | None
    reason: str
    frozen_by: str
    frozen_at: datetime
    lifted_at: datetime | None
    in_flight: list[WriteOut]

    @classmethod
    def of(cls, request: Caller, freeze: Freeze) -> Self:
        return cls(
            id=freeze.pk,
            job=freeze.job or None,
            tool=freeze.tool or None,
            reason=freeze.reason,
            frozen_by=freeze.frozen_by.username,
            frozen_at=freeze.frozen_at,
            lifted_at=freeze.lifted_at,
            in_flight=[WriteOut.of(call) for call in freeze_queries.in_flight(rights(request), freeze)],
        )


class FreezeIn(Body):
    reason: str
    # Not blank: a caller's unset variable must not turn one job's freeze into everyone's.
    job: Annotated[Text, Field(pattern=r"\S")] | None = None
    tool: Annotated[Text, Field(pattern=r"\S")] | None = None


@router.post("/freezes", response=responses(FreezeOut, 201))
def make_freeze(request: Caller, body: FreezeIn) -> Status[FreezeOut]:
    """Freeze writes. No write starts after this.

    `in_flight` lists those that had started and had no outcome, as they are now.
    """
    made = freeze_control.freeze(
        request.auth, startup.catalog_with_apps(), body.reason, job=body.job or "", tool=body.tool or ""
    )
    return Status(201, FreezeOut.of(request, made))


@router.get("/freezes", response=responses(Page[FreezeOut]))
def list_freezes(request: Caller) -> Page[FreezeOut]:
    """List the freezes that are on."""
    return Page[FreezeOut](
        items=[FreezeOut.of(request, each) for each in freeze_queries.active(rights(request))], next=None
    )


@router.post("/freezes/{freeze_id}/lift", response=responses(FreezeOut))
def lift_freeze(request: Caller, freeze_id: int, body: ReasonIn = NO_REASON) -> FreezeOut:
    return FreezeOut.of(request, freeze_control.lift(request.auth, freeze_id, body.reason))
