"""Runs a model's task to its answer. Each pass looks at the end of the conversation, and adds one entry."""

from narrows import limits
from narrows.arguments.parameters import explain
from narrows.definitions import results
from narrows.definitions.results import Result
from narrows.definitions.think import ANSWER, Task
from narrows.values import codec, round_trip
from narrows.values.codec import Json
from narrows_server.approvals.proposal_schema import EvidenceItem
from narrows_server.database import clock
from narrows_server.engine.agent import offered_tools
from narrows_server.engine.agent.model_call import ModelCaller
from narrows_server.engine.agent.task_runtime import TaskRuntime
from narrows_server.engine.agent.tool_dispatch import ToolDispatcher, invalid
from narrows_server.engine.conversations import conversation, prompts
from narrows_server.engine.conversations.conversation import Conversation
from narrows_server.engine.conversations.entries import (
    Context,
    Entry,
    ModelUsage,
    Note,
    Part,
    Reply,
    Summary,
    last_turn,
    unanswered,
)
from narrows_server.engine.conversations.prompts import Prompt, TextMessage
from narrows_server.engine.gateway import evidence_collection
from narrows_server.engine.jobs.allowed_tools import Bound
from narrows_server.engine.replay_records import frames
from narrows_server.runs.actions import steps
from narrows_server.runs.models import Step
from narrows_server.runs.states import StepKind, StepState


class AgentLoop:
    """One use of `think`: it asks the model and makes its calls until the model answers."""

    def __init__(self, replay: TaskRuntime, task: Task, step: Step, label: str) -> None:
        self._replay, self._execution = replay, replay.execution
        self._task, self._step, self._label = task, step, label
        self._conversation = self._open()
        bound = Bound(by=f"the task {task.name}", only=task.toolbox.only)
        self._offers = offered_tools.of(task, replay.allowed_tools.within(bound))
        self._dispatcher = ToolDispatcher(replay, task, self._conversation, label, bound)
        self._model_caller = ModelCaller(self._execution, self._conversation, task.models, task.max_tokens)

    def run(self) -> None:
        """Return once the task's step is done. Raises Suspend whenever the run must wait."""
        first_write = self._conversation.context.position
        self._replay.order.skip(f"The task {self._task.name}", first_write, self._conversation.position)
        while self._step.state == StepState.PENDING:
            self._execution.require_running()
            reply, since = last_turn(self._conversation.entries)
            calls = unanswered(self._conversation.entries)
            if reply and calls:
                if calls[0].name == ANSWER and not offered_tools.wants_text(self._task):
                    self._take_called_answer(reply, calls[0])
                else:
                    self._add(self._dispatcher.dispatch(reply, calls[0]))
            elif reply and not since and not reply.calls:
                self._take_written_answer(reply)
            else:
                self._ask()

    def _open(self) -> Conversation:
        """Return the task's recorded conversation, or begin a new one with the task's context."""
        key, task, run_id = frames.key_of(self._step), self._task, self._execution.run.id
        found = Conversation(run_id, key)
        if found.entries:
            return found
        if task.acts:
            # The usual cause is reworded instructions. A new conversation could only disagree with the record.
            self._replay.order.require_caught_up(f"The job gave a model a new task, {task.name},")
        record, scope = (
            evidence_collection.EvidenceCollector(run_id, self._replay.allowed_tools),
            {"task": self._label, "given_at": clock.now()},
        )
        texts = {"instruction": task.instructions, "policy": task.policy, "runbook": task.runbook}
        items = [
            EvidenceItem.model_validate({"title": "", "role": role, "value": text})
            for role, text in texts.items()
            if text
        ]
        items += [record.evidence_item(item) for item in task.evidence]
        context = Context(
            task=self._label,
            items=[item.model_copy(update=scope) for item in items],
            position=self._replay.order.position,
            is_inserted=self._replay.order.is_behind,
        )
        with self._execution.changing() as change:
            conversation.begin(change, key, context)
        return Conversation(run_id, key)

    def _ask(self) -> None:
        """Ask the model for its next reply, or for a summary if the conversation has grown too long."""
        entries = self._conversation.entries
        shown = prompts.messages(entries)
        if self._task.acts or not self._conversation.context.is_inserted:
            self._replay.order.require_caught_up("The model was about to be asked again")
        since_summary = prompts.messages([entry for entry in entries[1:] if not isinstance(entry, Summary)])
        if sum(map(prompts.length, since_summary)) <= limits.limits().transcript_characters:
            return self._model_caller.get_reply(StepKind.REPLY, Prompt(shown, self._offers), lambda reply: reply)

        def as_summary(reply: Reply) -> Summary:
            usage = {name: getattr(reply, name) for name in ModelUsage.model_fields}
            carried = {
                "effects": self._conversation.effects(),
                "read_calls": self._conversation.read_calls(),
                "position": self._conversation.position,
            }
            return Summary.model_validate({**usage, **carried, "text": reply.text})

        prompt = Prompt([*shown, TextMessage("user", prompts.SUMMARISE)], self._offers)
        return self._model_caller.get_reply(StepKind.SUMMARY, prompt, as_summary)

    def _take_called_answer(self, reply: Reply, call: Part) -> None:
        if len(reply.calls) > 1:
            return self._add(invalid(call, f"Call {ANSWER} alone, once you have the results of your other calls."))
        try:
            answer = self._checked(call.arguments, call.fault, wrapped=offered_tools.is_wrapped(self._task))
        except ValueError as error:
            return self._add(invalid(call, f"The answer does not fit: {explain(error)}"))
        return self._finish(answer, self._dispatcher.result(call, "answered", {"outcome": "passed_on"}))

    def _take_written_answer(self, reply: Reply) -> None:
        if reply.is_empty:
            fault = "used up its tokens before it said anything" if reply.cut_off else "was empty"
            return self._add(Note(about="answer", text=f"Your last reply {fault}. Call a tool, or give your answer."))
        as_text = offered_tools.wants_text(self._task)
        try:
            given = reply.text if as_text else codec.parse(reply.text)
            answer = self._checked(given, "it was cut off" if reply.cut_off else "", wrapped=False)
        except ValueError as error:
            advice = f"{explain(error)}. Give a shorter one." if as_text else f"Give it by calling {ANSWER}."
            return self._add(Note(about="answer", text=f"That was not taken as your answer. {advice}"))
        return self._finish(answer)

    def _checked(self, given: Json, fault: str, *, wrapped: bool) -> Result:
        """Return the answer as the task's output type. Raises ValueError if it does not fit."""
        if fault:
            raise ValueError(fault)
        if wrapped and not (isinstance(given, dict) and given.keys() == {offered_tools.WRAPPER}):
            raise ValueError(f"It must have the one field {offered_tools.WRAPPER}.")
        try:
            value = round_trip.receive(
                self._task.output, given[offered_tools.WRAPPER] if wrapped and isinstance(given, dict) else given
            )
        except Exception as error:  # The type's validators are the author's, and may raise anything.
            raise ValueError(explain(error)) from None
        answer = results.of(self._task.output, value)
        if answer.lossy:
            raise ValueError(answer.lossy)
        return answer

    def _add(self, entry: Entry) -> None:
        with self._execution.changing() as change:
            self._conversation.append(change, entry)

    def _finish(self, answer: Result, last: Entry | None = None) -> None:
        facts = answer.facts()
        with self._execution.changing() as change:
            if last:
                self._conversation.append(change, last)
            writes: Json = [self._conversation.context.position, self._replay.order.position]
            steps.record(change, self._step, StepState.DONE, **facts, writes=writes, acts=self._task.acts)
