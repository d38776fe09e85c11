"""Tells the server how attempts ended."""

from narrows import problems
from narrows.apps import operations
from narrows.apps.protocol import Outcome
from narrows.client.transport import perform
from narrows.coding_agents import calls
from narrows.coding_agents.attempts import Attempt, Attempts
from narrows.coding_agents.calls import Ending
from narrows.coding_agents.clients import CLIENTS
from narrows.coding_agents.held.connection import connect, without_retries
from narrows.coding_agents.server import Server

_TIMEOUT_SECONDS = 5


def send(server: Server) -> None:
    """Send each ending that the server has not been told. Those that it does not take now are kept."""
    attempts = Attempts(server)
    unreported = attempts.unreported()
    if not unreported:
        return
    with connect(server, _TIMEOUT_SECONDS) as http:
        for attempt, ending in unreported:
            report = operations.report(attempt.app, attempt.call_id, attempt.number, _outcome(attempt, ending))
            try:
                perform(http, without_retries(report))
            except (problems.Unavailable, problems.TooOften, problems.Unauthorized):
                server.note_failure()
                return
            except problems.Problem:
                pass  # The server will never take this report, and has put the outcome to an owner.
            attempts.mark_reported(attempt)


def collect_late_endings(server: Server) -> None:
    """Record the ending of each attempt that had no after-hook, where its client's transcript has one."""
    attempts = Attempts(server)
    for key, attempt in attempts.running():
        ending = CLIENTS[attempt.client].late_ending(attempt.transcript, attempt.tool_use_id)
        # With no after-hook, nothing shows that a call which succeeded had the input that was approved.
        if ending and ending.state != "applied":
            attempts.end(key, attempt, ending)


def _outcome(attempt: Attempt, ending: Ending) -> Outcome:
    if attempt.starts_background_work and ending.state == "applied":
        ending = calls.IN_BACKGROUND
    receipt: dict[str, object] | None = None if ending.exit_code is None else {"exit_code": ending.exit_code}
    if receipt and attempt.may_hide_failure and ending.state == "applied":
        receipt["caution"] = "This is the exit code of the whole command, and may hide a failure of a held part."
    return Outcome(
        caller=attempt.caller,
        state=ending.state,
        receipt=receipt,
        detail=ending.detail,
        is_running=ending.is_running,
    )
