"""Rebuilds a run's writes from its events alone."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Self

from narrows.values import codec
from narrows.values.codec import Json
from narrows_server.audit.hash_chain import ERASED
from narrows_server.audit.offline import decisions
from narrows_server.audit.offline.decisions import MOVES, DecisionHistory, Decisions, Verdict, Vote
from narrows_server.audit.offline.erased_runs import Contradicted, SurvivingEvents
from narrows_server.audit.offline.grants import Facts, Grants, Uncovered


class GrantCoverage(StrEnum):
    """What the history shows of a write's grant."""

    NONE_NEEDED = ""
    COVERED = "covered"
    UNCOVERED = "uncovered"
    IMPORTED = "imported"
    RESTORED = "restored"
    ERASED = "erased"


@dataclass(slots=True, kw_only=True)
class Write:
    """One row of the spreadsheet. It has the arguments that were last sent, or else those that were asked for."""

    proposed_at: str
    settled_at: str = ""
    job: str = ""
    tool: str
    kind: str = ""
    target: str
    arguments: str = ""
    narrowed_from: str = ""
    outcome: str = "waiting"
    grant: str = GrantCoverage.NONE_NEEDED
    approved_by: str = ""
    refused_by: str = ""
    refused_as: str = ""
    self_approved: bool = False
    standing_rule: str = ""
    rules: str = ""
    attempts: int = 0
    receipt: str = ""
    receipt_from: str = ""
    settled_by: str = ""
    owner_said: str = ""
    read_back: str = ""
    run_ended: str = ""
    started_by: str = ""
    run: str = ""
    call: str
    request: str = ""
    decision: str = ""
    """A `Verdict`. Blank if the run was erased before erasures kept it."""
    decided_by: str = ""
    reason: str = ""
    """Why the write did not run, or why its last request ended."""
    void_votes: str = ""
    warnings: str = ""
    """Each warning that anyone was shown as they voted, one to a line."""
    dry_run: str = ""
    explanation: str = ""
    votes: str = ""
    rule_names: tuple[str, ...] = ()
    """Not a column. A name may hold the comma that joins them in `rules`, which is all that an erasure keeps."""

    def fill_in_decision(self, history: DecisionHistory, now: datetime | None) -> None:
        """Fill in the columns that say what was decided."""
        decision, request = history.decision(now), history.request
        self.decision, self.decided_by = decision.verdict, decision.by
        self.reason = decision.reason if decision.verdict is Verdict.LEFT_OUT else self.reason or decision.reason
        if decision.verdict in (Verdict.LEFT_OUT, Verdict.FORBIDDEN):
            self.refused_by = decision.by  # The event's actor is whoever happened to vote last.
        self.rule_names = tuple(history.rules)
        self.rules = ", ".join(history.rules)
        cast = [(each.id, vote) for each in history.requests for vote in each.votes]
        self.void_votes = ", ".join(dict.fromkeys(vote.voter for _, vote in cast if vote.void))
        self.warnings = "\n".join(dict.fromkeys(warning for _, vote in cast for warning in vote.warnings))
        self.votes = codec.dumps([_as_data(*each) for each in cast]) if cast else ""
        if request:
            self.explanation = request.explanation
            self.dry_run = codec.dumps(request.last_preview) if request.last_preview else ""

    def after_erasure(self) -> Facts:
        """Return the columns that an erasure keeps: who allowed which tool and when, but not what it was done to."""
        return {key: getattr(self, key) for key in _KEPT}

    @classmethod
    def from_erasure(cls, kept: Facts) -> Self:
        return cls(target="", **{key: kept[key] for key in _KEPT if key in kept})


_KEPT = (
    *("call", "request", "tool", "kind", "proposed_at", "settled_at", "outcome", "grant", "approved_by", "refused_by"),
    *("self_approved", "standing_rule", "rules", "attempts", "receipt_from", "read_back", "settled_by", "owner_said"),
    *("refused_as", "decision", "decided_by", "void_votes"),
)
"""The keys of a write in `run.erased`. They are in signed history, so none can be renamed."""

_ENDS = {f"run.{state}" for state in ("verified", "accepted", "unverified", "declined", "failed", "cancelled")}
_SETTLED = {f"call.{state}" for state in ("not_applied", "refused", "failed")}
_OWNER_ANSWERS = {"applied": "applied", "not_applied": "not_applied", "reopened": "not_applied"}
_ONLY_FROM = {
    "refused": {"waiting"},
    "failed": {"waiting", "started", "unknown"},
    "not_applied": {"started", "unknown"},
    "unknown": {"started"},
    "suspected": {"waiting", "started", "unknown"},
    "reopened": {"unknown"},
}
"""The outcomes that each event may follow, so that whoever can add an event cannot take back what earlier ones say."""
KINDS = frozenset(
    {*_ENDS, *_SETTLED, *decisions.KINDS, ERASED, "run.created", "run.imported_as_ended"}
    | {"batch.proposed", "batch.refused", "calls.imported", "read_back.confirmed", "read_back.failed"}
    | {"call.proposed", "call.unknown", "call.reopened", "call.suspected"}
)
"""The events that say anything of a write."""


def _as_data(request: str, vote: Vote) -> Json:
    return {
        "request": request,
        "voter": vote.voter,
        "at": vote.at,
        "decision": vote.facts["decision"],
        "narrow": vote.facts["narrow"],
        "left_out": vote.left_out,
        "void": vote.void or None,
        "reason": vote.facts["reason"],
        "warnings": list(vote.warnings),
        "dry_run": vote.preview,
    }


class Ledger:
    """A reader that takes one run's events in order, builds its writes, and checks each claim against its grant."""

    def __init__(self, run: str) -> None:
        self._run, self._grants = run, Grants()
        self._writes: dict[str, Write] = {}
        self._job = self._started_by = self._ended = ""
        self._starters: set[str] = set()
        self._is_in_erased_part = False
        """True from an erased payload until the next `run.erased`. The events between cannot be followed."""
        self._surviving = SurvivingEvents()
        self._decisions = Decisions()
        self._erased: set[str] = set()

    def writes(self, now: datetime | None = None) -> list[Write]:
        """Return the run's writes. With `now`, an overdue request is expired even if no worker has recorded that."""
        for write in self._writes.values():
            if write.call not in self._erased:
                write.fill_in_decision(self._decisions.of(write.call), now)
            write.run, write.job = self._run, self._job
            write.started_by, write.run_ended = self._started_by, self._ended
        return list(self._writes.values())

    def add(self, at: str, kind: str, actor: str, subject: str, text: str | None) -> str:
        """Take in the next event, and return what is wrong with it, or "". `text` is None if its payload was erased."""
        self._surviving.add(at, kind, actor, subject)
        self._is_in_erased_part = text is None or (self._is_in_erased_part and kind != ERASED)
        if text is None or self._is_in_erased_part:
            return ""
        try:
            self._add(at, kind, actor, subject, codec.loads(text))
        except Uncovered as why:
            write = self._writes[subject]
            write.grant = GrantCoverage.UNCOVERED
            return f"The write {subject} ({write.tool} on {write.target}) has no grant that covers it: {why}."
        except Contradicted as why:
            return f"This erasure's record of the run's writes is false: {why}."
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError):
            return f"This {kind} does not fit the events before it."
        return ""

    def _add(self, at: str, kind: str, actor: str, subject: str, facts: Facts) -> None:
        if kind in decisions.KINDS:
            self._decisions.add(at, kind, actor, subject, facts)
        if kind == "request.tightened":
            return
        if kind in MOVES:
            self._grants.move(at, subject, kind.partition(".")[2], facts)
        elif kind == "vote.voided":
            self._grants.void(subject, facts)
        elif kind == "vote.cast":
            self._grants.vote(subject, actor, facts)
        elif kind in ("request.opened", "item.drafted"):
            self._grants.open(subject, facts)
            if facts["call"]:
                write, proposal = self._writes[facts["call"]], facts["proposal"]
                write.kind, write.target, write.request = proposal["kind"], proposal["target"], subject
                write.arguments = codec.dumps(proposal["arguments"])
        elif kind.startswith("run."):
            self._add_run_event(kind, facts)
        elif kind.endswith(".proposed") or kind == "calls.imported":
            self._propose(at, kind, subject, facts)
        elif kind == "batch.refused":
            for call in facts["calls"]:
                self._add_call_event(at, "call.refused", actor, self._writes[call], facts)
        else:
            self._add_call_event(at, kind, actor, self._writes[subject], facts)

    def _add_run_event(self, kind: str, facts: Facts) -> None:
        is_repeat = bool(self._job if kind == "run.created" else self._ended)
        if is_repeat and kind != ERASED:
            raise ValueError(kind)
        if kind == "run.created":
            self._job, self._started_by = facts["job"], facts["started_by"]
            self._starters = {facts["started_by"], facts["on_behalf_of"]}
        elif kind == ERASED:
            self._job, self._started_by, self._ended = facts["job"], facts["started_by"], facts["state"]
            self._writes = {each["call"]: Write.from_erasure(each) for each in facts["writes"]}
            self._erased = set(self._writes)
            self._surviving.require_listed(self._writes.keys())
            for write in self._writes.values():
                applied_at = (
                    write.settled_at if write.outcome == "applied" and write.grant != GrantCoverage.IMPORTED else None
                )
                self._surviving.require_true(write.call, write.attempts, applied_at, write.approved_by)
                write.grant = GrantCoverage.ERASED if write.grant == GrantCoverage.COVERED else write.grant
        else:
            self._ended = facts["state"] if kind == "run.imported_as_ended" else kind.partition(".")[2]

    def _propose(self, at: str, kind: str, subject: str, facts: Facts) -> None:
        if kind == "call.proposed":
            write = Write(proposed_at=at, call=subject, tool=facts["tool"], kind=facts["kind"], target=facts["target"])
            self._new(write).arguments = codec.dumps(facts["arguments"])
        elif kind == "batch.proposed":
            for call, tool, target, failure, *_ in facts["calls"]:
                write = self._new(Write(proposed_at=at, call=call, tool=tool, target=target))
                if failure:
                    write.outcome, write.settled_at, write.reason = "failed", at, failure
        else:
            for each in facts["calls"]:
                write = self._new(Write(proposed_at=at, call=each["id"], tool=each["tool"], target=each["target"]))
                write.arguments, write.outcome = codec.dumps(each["arguments"]), each["state"]
                write.reason = each["reason"]
                write.settled_at = "" if write.outcome == "waiting" else at
                if write.outcome == "applied":
                    write.receipt, write.receipt_from = codec.dumps(each["receipt"]), "import"
                    write.grant = GrantCoverage.IMPORTED

    def _new(self, write: Write) -> Write:
        if self._writes.setdefault(write.call, write) is not write:
            raise ValueError(write.call)
        return write

    def _add_call_event(self, at: str, kind: str, actor: str, write: Write, facts: Facts) -> None:
        about, _, state = kind.partition(".")
        if about == "call" and write.outcome not in _ONLY_FROM.get(state, [write.outcome]):
            raise ValueError(kind)
        if write.outcome == "unknown" and actor.startswith("person:") and state in _OWNER_ANSWERS:
            write.settled_by, write.owner_said = actor.removeprefix("person:"), _OWNER_ANSWERS[state]
        if about == "read_back":
            write.read_back = state
        elif state == "claimed":
            self._claim(at, write, facts)
        elif state == "applied":
            was = write.outcome
            write.outcome, write.settled_at, write.reason = state, at, ""
            write.receipt, write.receipt_from = codec.dumps(facts["receipt"]), facts["source"]
            if was == "applied" or not write.grant:
                raise Uncovered("it was applied twice" if write.grant else "it was never claimed")
        elif kind in _SETTLED:
            write.outcome, write.settled_at, write.reason = state, at, facts["reason"]
            if "arguments" in facts:  # An item that is refused before it is drafted has them in no other event.
                write.kind, write.arguments = facts["kind"], write.arguments or codec.dumps(facts["arguments"])
            is_refused_by_person = state == "refused" and actor.startswith("person:")
            write.refused_by = actor.removeprefix("person:") if is_refused_by_person else ""
            write.refused_as = facts["error"] if state == "refused" else ""
        else:
            write.outcome = "waiting" if state == "reopened" else "unknown"
            write.settled_at = ""
            if state == "suspected" and not write.grant:
                write.grant = GrantCoverage.RESTORED

    def _claim(self, at: str, write: Write, facts: Facts) -> None:
        was = write.outcome
        write.outcome = "started"
        write.attempts += 1
        ran = codec.dumps(facts["arguments"])
        if ran != write.arguments:
            write.narrowed_from = write.narrowed_from or write.arguments
        write.arguments, write.request = ran, facts["request"]
        write.approved_by = ", ".join(name for name in facts["approvers"] if not name.startswith("rule:"))
        write.standing_rule = "".join(name[5:] for name in facts["approvers"] if name.startswith("rule:"))
        if was == "applied":
            raise Uncovered("it was sent again after it had been applied")
        votes = self._grants.check(write.call, at, facts, self._starters)
        write.self_approved = any(vote["self_approved"] for vote in votes)
        write.grant = GrantCoverage.UNCOVERED if write.grant == GrantCoverage.UNCOVERED else GrantCoverage.COVERED
