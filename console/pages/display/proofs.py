"""Describing whether a write was approved, applied and verified.

Each of the three facts is read from its own record, and none is inferred from another.
"""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from narrows import RanAndFailed
from narrows.values import codec
from narrows_server.approvals.models import Request
from narrows_server.approvals.states import RequestState
from narrows_server.audit.offline.decisions import GRANTED, Decision, Verdict
from narrows_server.console.pages.display import tones
from narrows_server.console.pages.display.tones import Status
from narrows_server.runs.models import Call, Run
from narrows_server.runs.states import MOVING, AttemptState, CallState, Extent, ReadBack, RunState

_RECEIPT_FROM = {
    "tool": "The tool returned this receipt.",
    "caller": "The caller ran it, and reported this receipt. Narrows did not see it run.",
    "lookup": "The reply was lost. A lookup by key found this receipt.",
    "owner": "The reply was lost. The owner gave this receipt.",
    "import": "It came in a continuation, and is that file's word.",
}
_COUNTED_AS = {
    Verdict.PENDING: "waiting for a decision",
    Verdict.BY_RULE: "granted by rule",
    Verdict.LEFT_OUT: "left out",
    Verdict.RETURNED: "sent back for changes",
    Verdict.STALE: "went stale",
    Verdict.LOST: "lost in a restore",
}
_MOST_REASONS = 3
_LONGEST_REASON = 300
_WORKER_GONE = "A write was started, and its worker has stopped answering. It may have happened."


@dataclass(frozen=True)
class Proof:
    """One fact about a write or a run, as a status with the detail that supports it."""

    status: Status
    detail: str = ""
    at: datetime | None = None
    stored: str = ""
    """The receipt or the observation, as stored."""


@dataclass(frozen=True)
class Effects:
    """What became of the writes of a run and its children."""

    calls: Counter[str]
    """The number of calls in each state."""
    abandoned: bool
    """Whether a call is started and its run has no worker."""
    imported: int
    ruled_out: bool
    """Whether a call was sent and its owner said that it did not happen."""


def of_run(
    run: Run, decisions: Counter[Decision], effects: Effects, approvers: list[str], rules: dict[str, int]
) -> dict[str, Proof]:
    """Return a run's three proofs, by heading.

    `decisions` counts the calls that have each decision, and `rules` counts the grants of each standing rule.
    """
    return {
        "Decision": _approved(run, decisions, effects.calls.total(), approvers, rules),
        "Effect": _applied(run, effects),
        "Independent check": verified(run),
    }


def after_grant(request: Request, now: datetime) -> list[Proof]:
    """Return the proofs of what became of one grant. A later request for the same call has its own."""
    if (call := request.call) is None:
        return []
    if request.state == RequestState.GRANTED:
        who = "Its caller" if request.run.extent == Extent.CALLER else "A worker"
        why = request.run.reason or f"{who} checks the facts again, then makes the write."
        applied = Proof(tones.inactive("Not applied yet", "empty"), why)
    elif call.applied_attempt and call.applied_attempt.request_id == request.id:
        source = _RECEIPT_FROM[call.receipt_from]
        applied = Proof(tones.CALLS[CallState.APPLIED], source, call.settled_at, call.receipt)
    elif not call.attempts.filter(request_id=request.id).exclude(state=AttemptState.RULED_OUT).exists():
        return [Proof(tones.inactive("Not applied", "stop"), "The owner said that it did not happen.")]
    elif call.state == CallState.UNKNOWN:
        applied = Proof(tones.UNKNOWN, "It was sent, and no answer came. It may have happened.")
    elif call.state == CallState.STARTED and not tones.has_worker(request.run, now):
        applied = Proof(tones.UNKNOWN, _WORKER_GONE)
    else:
        applied = Proof(tones.CALLS[call.state], call.reason, call.settled_at)
    return [applied, _read_back(request, call), _nearest_check(request.run)]


def of_write(call: Call, decision: Decision, request: Request | None, now: datetime) -> dict[str, Proof]:
    """Return one write's proofs, by heading."""
    applied = Proof(tones.of_call(call, call.run, now), call.reason, call.settled_at)
    if call.state == CallState.APPLIED:
        applied = Proof(applied.status, _RECEIPT_FROM[call.receipt_from], call.settled_at, call.receipt)
    read_back = {"Read-back": _read_back(request, call)} if request else {}
    check = _nearest_check(call.run)
    if call.state in (CallState.REFUSED, CallState.FAILED):
        # The run's check may have held, but it is no proof of a write that never ran.
        read_back = {}
        check = Proof(
            tones.inactive("Nothing to check"),
            "This write has no receipt." if call.ran_and_failed else "This write was not applied.",
        )
    return {"Decision": decided(decision), "Effect": applied, **read_back, "Independent check": check}


def decided(decision: Decision) -> Proof:
    """Describe one write's decision: what it was, who made it, and why."""
    reason = reason_of(decision)
    by = f"By {decision.by}{':' if reason else '.'}" if decision.by else ""
    return Proof(tones.VERDICTS[decision.verdict], f"{by} {reason}".strip())


def reason_of(decision: Decision) -> str:
    """Return the reason, to be shown after its author's name. That of a cancelled run already begins with the name."""
    if decision.verdict is not Verdict.CANCELLED:
        return decision.reason
    return decision.reason.removeprefix(f"Cancelled by {decision.by}: ").removeprefix(f"Stopped by {decision.by}: ")


def tallied(decisions: Counter[Decision]) -> list[str]:
    """Describe many writes' decisions, commonest first, in sentences such as "4 revoked by ann: Wrong prices."

    There are a few at most for each verdict, however many reasons were given.
    """
    sentences = []
    for verdict, total in _by_verdict(decisions).most_common():
        word = _COUNTED_AS.get(verdict, verdict)
        alike = [(each, count) for each, count in decisions.most_common() if each.verdict is verdict]
        for decision, count in alike[:_MOST_REASONS]:
            by = f" by {decision.by}" if decision.by else ""
            why = f": {codec.shorten(reason_of(decision), _LONGEST_REASON)}" if decision.reason else ""
            sentences.append(f"{count:,} {word}{by}{why}".removesuffix(".") + ".")
        if rest := total - sum(count for _, count in alike[:_MOST_REASONS]):
            sentences.append(f"{rest:,} more {word}, for other reasons.")
    return sentences


def verified(run: Run) -> Proof:
    """Describe the outcome of a run's independent check."""
    if run.state == RunState.VERIFIED:
        return Proof(tones.VERIFIED, run.reason, run.finished_at)
    if run.state == RunState.ACCEPTED:
        return Proof(tones.RUNS[run.state], f"A person's judgement, and no check. {run.reason}", run.finished_at)
    if run.acceptor and run.state in MOVING:
        return Proof(tones.TO_ACCEPT, f"This job has no check. Its work is with {run.acceptor}, to accept.")
    if run.acceptor and run.state == RunState.DECLINED:
        return Proof(tones.inactive("Not accepted", "stop"), "This job has no check, and its work was rejected.")
    if run.is_final:
        why = run.reason if run.state == RunState.UNVERIFIED else "The run ended before a check held."
        return Proof(tones.inactive("Not verified"), why)
    if run.returned_at is None:
        return Proof(tones.inactive("Not checked yet", "empty"), "The check starts when the job ends.")
    if run.state in (RunState.ESCALATED, RunState.PAUSED):
        return Proof(tones.needs_person("Not verified", "alert"), run.reason, run.checked_at)
    return Proof(tones.CHECKING, "The job has ended, and its check is reading the result afresh.")


def _nearest_check(run: Run) -> Proof:
    """Describe the check that covers a run. A child that ended with no check of its own leaves it to its parent."""
    if run.parent and run.state == RunState.UNVERIFIED and not run.error:
        return _nearest_check(run.parent)
    return verified(run)


def _read_back(request: Request, call: Call) -> Proof:
    if call.read_back == ReadBack.CONFIRMED:
        return Proof(tones.done("Read back"), "The target shows the write.", stored=call.observed)
    if call.read_back == ReadBack.FAILED:
        return Proof(tones.needs_person("Did not read back", "alert"), "The target does not show it.")
    if call.read_back == ReadBack.PENDING:
        return Proof(tones.moving("Reading back"))
    if not request.proposal.reads_back:
        return Proof(tones.inactive("No read-back"), "This tool does not look at its target afterwards.")
    return Proof(tones.inactive("Not read back" + ("" if call.settled_at else " yet"), "empty"))


def _by_verdict(decisions: Counter[Decision]) -> Counter[Verdict]:
    found = Counter[Verdict]()
    for decision, count in decisions.items():
        found[decision.verdict] += count
    return found


def _approved(
    run: Run, decisions: Counter[Decision], proposed: int, approvers: list[str], rules: dict[str, int]
) -> Proof:
    verdicts = _by_verdict(decisions)
    total = decisions.total()
    granted = sum(verdicts[verdict] for verdict in GRANTED)
    if not total:
        why = "Nobody has been asked about its writes here." if proposed else "No write has been proposed here."
        return Proof(_nothing(run, "Nothing asked"), why)
    if total == 1 and not granted:
        [only] = decisions
        is_waiting = only.verdict is Verdict.PENDING
        return Proof(decided(only).status, "Nothing runs until then." if is_waiting else decided(only).detail)

    parts = [f"{granted:,} of {total:,} writes {'granted' if rules else 'approved'}."] if total > 1 else []
    if granted:
        parts += [f"By {', '.join(approvers)}."] if approvers else []
        for rule, count in rules.items():
            parts.append(f"{count:,} by rule: {rule}." if total > 1 else f"By rule: {rule}.")
    lines = [" ".join(parts)]
    if total > 1:
        plain = (Verdict.APPROVED, Verdict.BY_RULE, Verdict.PENDING)
        lines += tallied(Counter({each: count for each, count in decisions.items() if each.verdict not in plain}))
    return Proof(_overall(verdicts), "\n".join(lines))


def _overall(verdicts: Counter[Verdict]) -> Status:
    if verdicts[Verdict.PENDING]:
        return tones.VERDICTS[Verdict.PENDING]
    if len(verdicts) == 1:
        return tones.VERDICTS[next(iter(verdicts))]
    granted = GRANTED & verdicts.keys()
    if verdicts[Verdict.REVOKED]:
        is_all_that_was_granted = verdicts.keys() <= {Verdict.REVOKED, Verdict.LEFT_OUT}
        return tones.inactive("Revoked" if is_all_that_was_granted else "Partly revoked", "stop")
    if not granted:
        return tones.inactive("Not approved", "stop")
    if granted == verdicts.keys():
        return tones.done("Partly narrowed" if Verdict.NARROWED in granted else "Approved")
    return tones.done("Partly granted by rule" if granted == {Verdict.BY_RULE} else "Partly approved")


def _applied(run: Run, effects: Effects) -> Proof:
    calls = effects.calls
    total = calls.total()
    applied = calls[CallState.APPLIED]
    so_far = f"{applied:,} of {total:,} writes have a receipt." if total > 1 else ""
    if effects.imported:
        so_far = f"{so_far} {effects.imported:,} came with the import.".lstrip()
    if calls[CallState.UNKNOWN]:
        return Proof(tones.UNKNOWN, f"A write may or may not have happened. {so_far}")
    if effects.abandoned:
        return Proof(tones.UNKNOWN, f"{_WORKER_GONE} {so_far}")
    if calls[CallState.STARTED]:
        return Proof(tones.CALLS[CallState.STARTED], so_far or "The write is on its way.")
    if applied:
        status = tones.done("Applied" if applied == total else "Partly applied")
        return Proof(status, so_far or "The write has a receipt.")
    if run.extent == Extent.CALLER and run.calls.filter(error=RanAndFailed.__name__).exists():
        return Proof(
            tones.CALLS[CallState.FAILED], "It ran and ended with an error. It may have done part of its work."
        )
    if calls[CallState.NOT_APPLIED]:
        return Proof(tones.CALLS[CallState.NOT_APPLIED], "It was tried, and changed nothing.")
    if effects.ruled_out:
        return Proof(
            _nothing(run, "Nothing applied"), "A write was in doubt, and the owner said that it did not happen."
        )
    return Proof(_nothing(run, "Nothing applied"), "No write has started.")


def _nothing(run: Run, word: str) -> Status:
    return tones.inactive(word) if run.is_final else tones.inactive(f"{word} yet", "empty")
