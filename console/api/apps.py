"""API routes for the callers of apps, which run their own writes."""

from typing import Literal
from uuid import UUID

from ninja import Router, Schema, Status

from narrows.apps.protocol import Answers, AppInfo, Ask, CallerStatus, Claim, Outcome, Renewal
from narrows_server.console.api.callers import Caller, IdempotencyKey, rights
from narrows_server.console.api.schemas import Page, Text, Wait, responses
from narrows_server.console.shared import caller_status, links, long_polling
from narrows_server.engine.callers import asking, attempts, turns
from narrows_server.runs import app_queries, external_call_queries
from narrows_server.runs.actions import lifecycle

router = Router(tags=["apps"])

_MOST_LISTED = 100


class RenewalOut(Schema):
    should_stop: bool


@router.get("/apps/{app}", response=responses(AppInfo))
def get_app(request: Caller, app: Text) -> AppInfo:
    """Return the app if this token may call it, with the person whom its calls are proved to be for."""
    asking.require_app(request.auth, app)
    return AppInfo(name=app, person=lifecycle.proved_person(request.auth, None))


@router.post("/apps/{app}/calls", response=responses(CallerStatus, 201))
def ask_for_app_call(request: Caller, app: Text, body: Ask, key: IdempotencyKey = "") -> Status[CallerStatus]:
    """Declare a tool and ask for one write of it. This never claims the write.

    The same Idempotency-Key gives the same call. With none, an equal call that has not started is joined.
    """
    turns.note_start()
    external_call = asking.ask(request.auth, app, body, key)
    is_over = external_call.run.is_final and external_call_queries.outcome(external_call).is_final
    question = None if is_over else turns.take(external_call, Answers(tool=body.tool))
    return Status(201, caller_status.of(request.auth, app, external_call.id, links.site(request), question=question))


@router.get("/apps/{app}/calls", response=responses(Page[CallerStatus]))
def list_app_calls(request: Caller, app: Text, state: Literal["unknown"]) -> Page[CallerStatus]:
    """List the oldest 100 of this token's writes whose outcome is unknown."""
    asking.require_app(request.auth, app)
    ids = app_queries.unknown_calls(rights(request), app)[:_MOST_LISTED]
    items = [caller_status.of(request.auth, app, call_id, links.site(request)) for call_id in ids]
    return Page[CallerStatus](items=items, next=None)


@router.get("/apps/{app}/calls/{call_id}", response=responses(CallerStatus))
async def get_app_call(request: Caller, app: Text, call_id: UUID, wait: Wait = 0) -> CallerStatus:
    """Return the call's status. With `wait`, the answer comes once its step is no longer `wait`."""

    def current_status() -> CallerStatus:
        return caller_status.of(request.auth, app, call_id, links.site(request))

    def is_enough(status: CallerStatus) -> bool:
        # A caller that may not wait for a person must also learn that it now would.
        return status.step != "wait" or (status.state, status.needs_person) != (first.state, first.needs_person)

    first = await long_polling.in_store(current_status)
    if not wait or is_enough(first):
        return first
    return await long_polling.until(first.run, current_status, is_enough, wait)


@router.post("/apps/{app}/calls/{call_id}/claim", response=responses(CallerStatus))
def claim_app_call(request: Caller, app: Text, call_id: UUID, body: Claim) -> CallerStatus:
    """Take the call as far as it can go, and spend its grant if it has one. Run the body only if the step is `run`."""
    asking.require_app(request.auth, app)
    question = turns.take(asking.own_call(request.auth, app, call_id), body)
    return caller_status.of(request.auth, app, call_id, links.site(request), question=question, caller=body.caller)


@router.post("/apps/{app}/calls/{call_id}/answers", response=responses(CallerStatus))
def answer_app_call(request: Caller, app: Text, call_id: UUID, body: Answers) -> CallerStatus:
    """Take the call as far as it can go without claiming it, as when a caller only looks a write up."""
    asking.require_app(request.auth, app)
    question = turns.take(asking.own_call(request.auth, app, call_id), body)
    return caller_status.of(request.auth, app, call_id, links.site(request), question=question)


@router.post("/apps/{app}/calls/{call_id}/attempts/{number}/lease", response=responses(RenewalOut))
def renew_app_lease(request: Caller, app: Text, call_id: UUID, number: int, body: Renewal) -> RenewalOut:
    """Say that the attempt's body is still running."""
    return RenewalOut(should_stop=attempts.renew(asking.own_call(request.auth, app, call_id), number, body.caller))


@router.post("/apps/{app}/calls/{call_id}/attempts/{number}/outcome", response=responses(CallerStatus))
def report_app_outcome(request: Caller, app: Text, call_id: UUID, number: int, body: Outcome) -> CallerStatus:
    """Report how the attempt ended. A report counts however late it comes."""
    external_call = asking.own_call(request.auth, app, call_id)
    attempts.report(request.auth, external_call, number, body)
    question = turns.take(external_call)
    return caller_status.of(request.auth, app, call_id, links.site(request), question=question)
