"""Stage 5, send: run a claimed write's body on this worker, and store what came of it.

`BodyRunner.run` is the one place that turns a `Claim` into a `Report`. Neither the claim before it nor
`settlement.record` after it depends on where the body ran.
"""

import logging
import time

from narrows import CurrentCall, NotApplied
from narrows.definitions import relaying
from narrows.values import codec
from narrows.values.redaction import Redactor
from narrows_server.engine.attempts import report_storage
from narrows_server.engine.attempts.settlement import Report
from narrows_server.engine.execution.context import Execution
from narrows_server.engine.gateway import progress
from narrows_server.engine.gateway.stage_results import Claim
from narrows_server.engine.monitoring import spans
from narrows_server.engine.user_code import bodies, fault_points, tracebacks
from narrows_server.engine.user_code.bodies import Outcome
from narrows_server.engine.user_code.hooks import HookFailed, Hooks
from narrows_server.engine.user_code.live_runtime import LiveRuntime
from narrows_server.runs.models import Call
from narrows_server.runs.states import AttemptState

log = logging.getLogger(__name__)


def send(execution: Execution, call: Call, claim: Claim) -> None:
    """Run the body once, and store its report. An app's caller is handed the claim instead, and reports later."""
    if claim.attempt.held_until:
        return
    fault_points.reach(fault_points.Point.BEFORE_EFFECT, call.tool)
    number = claim.attempt.number
    runner = BodyRunner(execution, call, claim)
    report = None
    # Before the lease is looked at, so that a worker never disowns an attempt that it then sends.
    runner.hold()
    try:
        with spans.timed("write", call.tool, call=str(call.id), attempt=number) as work:
            report = runner.run()
            work.ends(report.state, well=report.state is AttemptState.APPLIED)
        fault_points.reach(fault_points.Point.AFTER_EFFECT, call.tool)
        report_storage.store(execution, call, number, report, after_timeout=False)
    finally:
        if report is None or not report.is_running:
            runner.release()
    fault_points.reach(fault_points.Point.AFTER_RECEIPT, call.tool)


class BodyRunner:
    """One attempt on this worker, which holds it until the body has ended and its outcome is stored, however late."""

    def __init__(self, execution: Execution, call: Call, claim: Claim) -> None:
        self._execution, self._call, self._claim = execution, call, claim
        self._number = claim.attempt.number
        self._name = report_storage.log_name(call, self._number)
        on_progress = progress.recorder(execution.run, call.id.hex)
        self._live = LiveRuntime(f"the tool {call.tool}", execution.is_cancelled, on_progress=on_progress)
        self._redactor = Redactor(None, {})

    def hold(self) -> None:
        """Note that this worker has the attempt, so that the write is not sent again or ruled out meanwhile."""
        self._execution.context.attempts_in_progress.add((self._call.id, self._number))

    def release(self) -> None:
        """Undo `hold`, and stop masking the attempt's credentials in the log."""
        self._execution.context.attempts_in_progress.discard((self._call.id, self._number))
        self._redactor.release_log()

    def run(self) -> Report:
        """Run the body, and return its report. A body that outlasts its timeout stores another when it ends."""
        execution = self._execution
        preflight_result, attempt = self._claim.preflight_result, self._claim.attempt
        current = CurrentCall(
            key=self._call.key,
            deadline=attempt.deadline,
            attempt=attempt.number,
            approvers=codec.loads(attempt.approvers),
            facts=codec.loads(codec.dumps(preflight_result.request.proposal.facts)),
        )
        try:
            hooks = Hooks(preflight_result.tool, self._call.key, execution.is_cancelled)
            hooks.credentials(preflight_result.arguments, current)
        except HookFailed as error:
            return Report(AttemptState.NOT_APPLIED, str(error), facts=error.facts)
        redactor = self._redactor = Redactor(current.credentials, preflight_result.arguments)
        redactor.guard_log()
        seconds = self._claim.expires - time.monotonic()
        if seconds <= 0 or not execution.lease.surely_held:
            return Report(AttemptState.NOT_SENT, "Its worker was held up between the claim and the send.")

        outcome = bodies.run_write(
            preflight_result.tool,
            preflight_result.values,
            self._live.setting,
            current,
            redactor,
            seconds=seconds,
            on_late=self._store_late_outcome,
        )
        fault_points.ran(current, outcome)
        return self._report(outcome)

    def _store_late_outcome(self, outcome: Outcome) -> None:
        try:
            report_storage.store(self._execution, self._call, self._number, self._report(outcome), after_timeout=True)
        except Exception:
            log.exception("%s ended late, and that could not be recorded.", self._name)
        finally:
            self.release()

    def _report(self, outcome: Outcome) -> Report:
        """Return the report of how a body ended, with its credentials masked."""
        error, censor = outcome.error, self._redactor.text
        reads = [self._redactor.data(read) for read in self._live.reads]
        if error is None:
            notes = outcome.result.notes_text() if outcome.result else ""
            sent = self._claim.attempt.arguments
            return Report(AttemptState.APPLIED, receipt=outcome.value, receipt_notes=notes, reads=reads, arguments=sent)
        facts = tracebacks.report(f"{self._name},", error, censor)
        facts |= {name: self._redactor.data(fact) for name, fact in relaying.facts_of(error).items()}
        if isinstance(error, NotApplied):
            return Report(AttemptState.NOT_APPLIED, codec.message_of(error, censor), reads=reads, facts=facts)
        detail = codec.describe(error, censor)
        return Report(AttemptState.UNKNOWN, detail, reads=reads, facts=facts, is_running=outcome.is_running)
