"""Carries out one call that a model made, and tells the model what came of it."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from narrows import (
    Applied,
    InvalidArguments,
    Job,
    NarrowsError,
    NotAllowed,
    NotApplied,
    Prepared,
    ReadTool,
    Refused,
    limits,
)
from narrows.definitions.declaration import portable_name
from narrows.definitions.jobs import Member
from narrows.definitions.think import RUN_CODE, Task
from narrows.values import codec
from narrows.values.codec import Json
from narrows_server.approvals import differences
from narrows_server.approvals.proposal_schema import EvidenceItem, RequestEvidence
from narrows_server.database import clock
from narrows_server.engine.agent import offered_tools, sandbox
from narrows_server.engine.agent.portable_tools import PortableTool
from narrows_server.engine.agent.task_runtime import TaskRuntime
from narrows_server.engine.child_runs import ContinuedChild
from narrows_server.engine.conversations import prompts
from narrows_server.engine.conversations.conversation import Conversation
from narrows_server.engine.conversations.entries import Entry, Outcome, Part, Reply, Result, last_turn
from narrows_server.engine.gateway import evidence_collection
from narrows_server.engine.gateway.checks import drift
from narrows_server.engine.jobs.allowed_tools import Bound
from narrows_server.engine.replay_records import outcomes
from narrows_server.runs import queries
from narrows_server.runs.states import StepKind, StepState

_SHOWN_READS = 8
_SHOWN_CHILDREN = 3
_RECENT_READS = 100
_MOST_EFFECTS = 200


def invalid(call: Part, why: str) -> Result:
    """Return the result that tells a model why its call could not be run."""
    told = {"outcome": "invalid", "reason": f"Nothing ran. {why}", "you_sent": codec.shorten(call.text, 500)}
    return Result(call=call.id, name=call.name, outcome="invalid", text=codec.dumps(told))


class ToolDispatcher:
    """Makes the calls of one task's model: reads, writes, child jobs and code."""

    def __init__(self, replay: TaskRuntime, task: Task, conversation: Conversation, label: str, bound: Bound) -> None:
        self._replay, self._conversation = replay, conversation
        self._task, self._label = task, label
        self._bounds = [bound] if bound.only else []
        self._offered = offered_tools.members(task, replay.allowed_tools)
        self._members = self._by_former_names() | self._offered
        self._effects: list[str] = []

    def dispatch(self, reply: Reply, call: Part) -> Result:
        """Make the call and return its result.

        A call that must wait suspends the run, and is made again against its record when the run resumes.
        """
        self._effects = []
        has_reads = False
        if call.fault:
            result = invalid(call, call.fault)
        elif call.name not in self._members and not (call.name == RUN_CODE and self._task.code):
            result = invalid(call, f"There is no such tool. Yours are: {', '.join(self._offered) or 'none'}.")
        elif not isinstance(self._members.get(call.name), ReadTool) and _went_stale(self._conversation.entries):
            why = "It was not run: you chose it before you saw what has changed. Decide again."
            result = self.result(call, "stale", {"outcome": "not_proposed", "reason": why})
        else:
            with self._replay.inside(self._conversation.frame_of(call.id), self._label, *self._bounds) as frame:
                result = self._run_code(reply, call) if call.name == RUN_CODE else self._call(reply, call)
            has_reads = any(kind == StepKind.READ for kind, *_ in frame.seen)
        if self._task.acts or self._effects or not self._conversation.context.is_inserted:
            self._replay.order.require_caught_up(f"The model's call of {call.name} ended")
        done = {"position": self._replay.order.position, "has_reads": has_reads, "effects": self._listed_effects()}
        return result.model_copy(update=done)

    @staticmethod
    def result(call: Part, outcome: Outcome, told: Mapping[str, Json]) -> Result:
        return Result(call=call.id, name=call.name, outcome=outcome, text=codec.dumps(told))

    def _by_former_names(self) -> dict[str, Member]:
        """Return the tools and child jobs under the names that the model may have called them by before a rename."""
        former, job = self._replay.execution.context.former_names, self._replay.execution.run.job_id
        return {
            old: member
            for name, member in self._offered.items()
            for old in (former.of_jobs([name]) if isinstance(member, Job) else former.of_tool(job, name))
        }

    def _call(self, reply: Reply, call: Part) -> Result:
        member = self._members[call.name]
        try:
            member.parameters.require_not_sent(call.arguments)
            if isinstance(member, ReadTool):
                step = self._replay.read(member, Prepared(member, call.arguments, as_data=True))
                whole = {"value": outcomes.shown_of_step(step), "arguments": None}
                return self.result(
                    call, "answered", prompts.evidence(evidence_collection.of_read(step).model_copy(update=whole))
                )
            if not isinstance(member, Job) and (changed := self._changed_evidence()):
                why = "It was not proposed: what you had read was old, and has changed. Decide again."
                return self.result(call, "stale", {"outcome": "not_proposed", "reason": why, "now": changed})
            value = self._act(member, call.arguments, reply, call)
        except NarrowsError as error:
            return self._refusal(call, error)
        if isinstance(member, Job):
            return self.result(
                call, "answered", {"role": "evidence", "source": call.name, "value": prompts.shortened(value)}
            )
        told = {name: prompts.shortened(part) for name, part in value.items()} if isinstance(value, dict) else {}
        return self.result(call, "applied", {"outcome": "applied", **told})

    def _run_code(self, reply: Reply, call: Part) -> Result:
        source = call.arguments.get("code")
        if call.arguments.keys() != {"code"} or not isinstance(source, str):
            return invalid(call, "It takes one argument, code, which is text.")
        code = EvidenceItem(
            title="", role="code", value=codec.excerpt(source, limits.limits().evidence_bytes), task=self._label
        )

        # The model writes its code with the names that it was offered.
        members = {name: each for known, each in self._members.items() for name in (known, portable_name(known))}
        portable = cache(lambda name: PortableTool(offered_tools.of_member(members[name], [])))

        def host(name: str, positional: tuple[object, ...], keywords: dict[str, object]) -> Json:
            member = members[name]
            try:
                keywords = portable(name).to_own(keywords)
            except ValueError as error:
                raise InvalidArguments(str(error)) from None
            given = sandbox.as_data(member.parameters.name(positional, keywords))
            member.parameters.require_not_sent(given)
            if isinstance(member, ReadTool):
                step = self._replay.read(member, Prepared(member, given, as_data=True))
                return outcomes.shown_of_step(step)
            return self._act(member, given, reply, call, code)

        ran = sandbox.run(source, list(members), host, now=self._replay.now(), seed=call.id)
        told: dict[str, Json] = {
            "role": "evidence",
            "source": RUN_CODE,
            **{k: prompts.shortened(v) for k, v in ran.items()},
        }
        if self._effects:
            told["writes_and_children"] = list(self._listed_effects())
        return self.result(call, "failed" if "error" in ran else "answered", told)

    def _act(
        self, member: Member, given: Mapping[str, Json], reply: Reply, call: Part, code: EvidenceItem | None = None
    ) -> Json:
        """Make a write or run a child, and return its outcome as JSON data."""
        asked = f"{member.name}({codec.shorten(codec.dumps(given), 200)})"
        try:
            if isinstance(member, Job):
                [value] = self._replay.delegate([ContinuedChild(member, given, as_data=True, entries=call.inner)])
                if isinstance(value, NarrowsError):
                    raise value
                self._effects.append(f"{asked} ended.")
                return codec.storable(value)
            basis = RequestEvidence() if self._replay.order.is_behind else self._basis(reply, call, code)
            applied: Applied[Any] = self._replay.call(
                Prepared(member, given, evidence_collection.ResolvedEvidence(basis=basis), True)
            )
        except NarrowsError as error:
            self._effects.append(f"{asked}: {type(error).__name__}. {codec.shorten(error.reason, 200)}")
            raise
        narrowed = f", narrowed to {codec.shorten(codec.dumps(codec.storable(applied.arguments)), 200)}"
        self._effects.append(f"{asked} was applied{narrowed if applied.withheld else ''}.")
        told = {"arguments": applied.arguments, "withheld": applied.withheld, "receipt": applied.receipt}
        return codec.storable({**told, "approver_said": applied.reason})

    def _refusal(self, call: Part, error: NarrowsError) -> Result:
        is_job = isinstance(self._members[call.name], Job)
        if isinstance(error, InvalidArguments):
            return invalid(call, error.reason)
        outcome: Outcome = "refused" if isinstance(error, Refused | NotAllowed) else "failed"
        outcome = "not_applied" if isinstance(error, NotApplied) else outcome
        told: dict[str, Json] = {"outcome": outcome, "error": type(error).__name__, "reason": error.reason}
        if is_job and not isinstance(error, NotAllowed):
            told["note"] = "Whatever it applied before it ended stays applied."
        elif outcome != "failed":
            told["note"] = "It did not run."
        return self.result(call, outcome, told)

    def _basis(self, reply: Reply, call: Part, code: EvidenceItem | None) -> RequestEvidence:
        return RequestEvidence(
            explanation=codec.shorten(reply.text, limits.limits().reason_characters),
            evidence=[*self._evidence(call.id), *([code] if code else [])],
            model=reply.model,
            fresh_for=self._task.fresh_for,
            imported=reply.imported,
        )

    def _evidence(self, *also_in: str) -> list[EvidenceItem]:
        """Return the task's context, its children's answers and its latest reads.

        A read replaces an older read of the same tool and arguments.
        """
        conversation = self._conversation
        frames = [conversation.frame_of(call) for call in (*conversation.read_calls(), *also_in)]
        newest: dict[str, EvidenceItem] = {}
        for step in queries.answered_reads(conversation.run_id).filter(frame__in=frames)[:_RECENT_READS]:
            evidence_item = evidence_collection.of_read(step).model_copy(update={"task": self._label})
            newest.setdefault(_source(evidence_item), evidence_item)
        given = []
        for item in conversation.context.items:
            reread = newest.pop(_source(item), None)
            given.append(reread.model_copy(update={"title": item.title}) if reread else item)
        answers = [
            EvidenceItem(title=f"What {entry.name} answered", value=entry.text, task=self._label)
            for entry in conversation.entries
            if isinstance(entry, Result) and entry.name in self._task.toolbox.children and entry.outcome == "answered"
        ]
        return [*given, *answers[-_SHOWN_CHILDREN:], *reversed(list(newest.values())[:_SHOWN_READS])]

    def _changed_evidence(self) -> list[Json]:
        """Repeat the old reads that would support a write, and return those that have changed, for the model."""
        replay, now, changed = self._replay, clock.now(), []
        entries = self._conversation.entries
        before_this_reply = entries[: -len(last_turn(entries)[1]) - 1]
        # The model has just decided again. A read whose value always changes must not keep it from ever proposing.
        if replay.order.is_behind or _went_stale(before_this_reply):
            return []
        for old in self._evidence():
            if (read := drift.rereadable(replay.allowed_tools, old)) and drift.is_old(old, now, self._task.fresh_for):
                step = replay.read(read[0], Prepared(read[0], read[1], as_data=True))
                if step.state == StepState.DONE and differences.between(
                    old.value, evidence_collection.of_read(step).value
                ):
                    changed.append(evidence_collection.of_read(step))
        return [prompts.evidence(item) for item in changed]

    def _listed_effects(self) -> list[str]:
        more = len(self._effects) - _MOST_EFFECTS
        return [*([f"{more:,} earlier ones are not listed."] if more > 0 else []), *self._effects[-_MOST_EFFECTS:]]


def _went_stale(entries: Sequence[Entry]) -> bool:
    """Return whether a call of the latest reply was turned back because its evidence had changed."""
    return any(isinstance(entry, Result) and entry.outcome == "stale" for entry in last_turn(entries)[1])


def _source(item: EvidenceItem) -> str:
    return codec.canonical([item.tool, item.arguments])
