"""Take a caller's word about an attempt that it has claimed: that it is still running, or how it ended."""

from datetime import timedelta

from django.conf import settings

from narrows.apps.protocol import DeclaredTool, Outcome
from narrows.problems import Conflict
from narrows.values import codec
from narrows_server.database import clock
from narrows_server.engine.attempts import settlement
from narrows_server.engine.attempts.settlement import Report
from narrows_server.engine.user_code import hooks
from narrows_server.principals.models import Account
from narrows_server.runs.actions import apps as actions
from narrows_server.runs.changes import changing
from narrows_server.runs.models import Attempt, OutsideCall
from narrows_server.runs.states import AttemptState

_DETAIL_CHARACTERS = 4_000
_GRANT_IS_LOST = "the granted arguments, which an approver may have narrowed."
_WITH_NO_DETAIL = {
    "not_applied": "Its caller says that nothing happened.",
    "not_sent": "Its caller did not run it.",
    "failed": "Its caller says that it ended with an error.",
    "unknown": "Its caller does not know what became of it.",
}


def renew(external_call: OutsideCall, number: int, caller: str) -> bool:
    """Extend the caller's lease, and return whether the body should stop: its time is up, or its run is cancelled."""
    attempt, now = _claimed_by(external_call, number, caller), clock.now()
    is_open = actions.renew(attempt, now + timedelta(seconds=settings.NARROWS_LEASE_SECONDS))
    return not is_open or now >= attempt.deadline or external_call.run.is_final


def report(account: Account, external_call: OutsideCall, number: int, outcome: Outcome) -> None:
    """Settle the call by its caller's report, however late that comes. The same report again changes nothing."""
    with changing(external_call.run_id, account.actor) as change:
        attempt = _claimed_by(external_call, number, outcome.caller)
        stored = _as_stored(external_call, attempt, outcome)
        settlement.record(change, external_call.id, attempt.number, stored, is_late=attempt.state != AttemptState.SENT)
        change.wake()


def _claimed_by(external_call: OutsideCall, number: int, caller: str) -> Attempt:
    """Return the caller's attempt, or the one that stands for it if a restore has lost its claim."""
    attempt = Attempt.objects.filter(call=external_call.id, number=number).select_related("call").first()
    if attempt is None or not (attempt.worker == caller or attempt.is_suspected):
        raise Conflict("not_claimed", f"This caller has not claimed attempt {number}. Nothing was recorded.")
    return attempt


def _as_stored(external_call: OutsideCall, attempt: Attempt, outcome: Outcome) -> Report:
    if outcome.state == "applied":
        receipt = hooks.reported_receipt(outcome.receipt, outcome.notes)
        sent = _GRANT_IS_LOST if attempt.is_suspected and _can_narrow(external_call) else attempt.arguments
        return Report(AttemptState.APPLIED, receipt=receipt.shown, receipt_notes=receipt.notes_text(), arguments=sent)
    detail = codec.shorten(str(codec.storable(outcome.detail)), _DETAIL_CHARACTERS) or _WITH_NO_DETAIL[outcome.state]
    if outcome.state == "failed" and attempt.call.once:
        # Only a person can say whether the effect that must not be repeated has happened.
        return Report(AttemptState.UNKNOWN, detail)
    return Report(AttemptState(outcome.state), detail, is_running=outcome.is_running and outcome.state == "unknown")


def _can_narrow(external_call: OutsideCall) -> bool:
    assert external_call.tool_version
    return bool(DeclaredTool.model_validate_json(external_call.tool_version.text).narrow)
