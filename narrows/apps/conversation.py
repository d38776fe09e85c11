"""One call of a gated function, as a script: ask, answer hooks, wait, claim, run the body and report."""

import asyncio
import logging
import math
import os
import secrets
import socket
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from narrows import limits
from narrows.apps import hook_answers, operations
from narrows.apps.attempt import Ran, run_attempt
from narrows.apps.connection import Connection
from narrows.apps.declaring import AppTool
from narrows.apps.performing import Pause, Script
from narrows.apps.protocol import Answer, Answers, Ask, CallerStatus, Claim, StatedEvidence
from narrows.arguments import numerals, scope
from narrows.arguments.parameters import explain
from narrows.client import operations as api
from narrows.client.responses import CallStatus
from narrows.definitions.calls import Applied, Evidence, Withheld
from narrows.errors import InvalidArguments, OutcomeUnknown, Pending, Stale
from narrows.problems import Problem, TooOften, Unavailable
from narrows.values import codec, round_trip
from narrows.values.codec import Arguments, Json

log = logging.getLogger("narrows")

_MOST_ANSWERS = 8
_SHORT_PAUSE_SECONDS = 5
"""A pause of Narrows' own that is this short, as before a failed hook is tried again, does not count as waiting."""
_OUTAGE_SECONDS = 60
"""How long a call that is waiting for a decision outlasts a server that does not answer."""


@dataclass(frozen=True)
class CallOptions:
    """What `using` sets."""

    key: str | None = None
    wait: float | None = None
    reason: str = ""
    evidence: Sequence[object] = ()
    on_behalf_of: str | None = None
    waits_for_people: bool = True
    """False for an agent's call, which pauses the agent as soon as a person is needed."""


class Write:
    """One call of a gated function, in this process."""

    def __init__(
        self,
        connection: Connection,
        tool: AppTool,
        arguments: Arguments,
        given: Collection[str],
        local: dict[str, Any],
        options: CallOptions,
    ) -> None:
        """`given` names the arguments that are not defaults."""
        self._connection, self._app, self._tool = connection, connection.app, tool
        self._local, self._options = local, options
        self._key = api.checked_key(options.key)
        self._asked = self._ask(arguments, given)
        self._until = None if options.wait is None else time.monotonic() + options.wait
        self._ran: Ran | None = None
        """The latest attempt that this call has run."""
        self._looked_up: set[str] = set()

    def script(self) -> Script[Applied[Any]]:
        """Make the call for the application's own code: return what was applied, or raise."""
        status = yield from operations.ask(self._app, self._asked, self._key)
        try:
            status = yield from self._follow(status)
        except (KeyboardInterrupt, asyncio.CancelledError):
            if self._options.key is None and self._ran is None:
                yield from self._withdraw(status)
            raise
        except Problem as problem:
            if self._ran is None:
                raise Stale(problem.detail) if problem.code == "tool_changed" else problem from None
            status = self._ran.status
        return self._result(status)

    def script_for_status(self) -> Script[CallerStatus]:
        """Make the call for a model, and return its status. An error of the body is logged, and never raised."""
        status = yield from operations.ask(self._app, self._asked, self._key)
        try:
            return (yield from self._follow(status))
        finally:
            if self._ran and self._ran.outcome.state == "unknown":
                log.error("Call %s of %s raised an error.", status.id, self._tool.name, exc_info=self._ran.error)

    def _ask(self, arguments: Arguments, given: Collection[str]) -> Ask:
        tool, options = self._tool, self._options
        values = tool.parameters.decode(arguments)
        try:
            target, once = tool.terms.names(values)
            summary = tool.terms.summary.render(values) if tool.terms.summary else ""
        except Exception as error:
            raise InvalidArguments(f"{tool.name}: its target or summary cannot be made: {explain(error)}") from None
        return Ask(
            tool=tool.declared(),
            arguments=arguments,
            target=target,
            once=once,
            summary=summary,
            defaulted=[name for name in arguments if name not in given],
            decimals=numerals.decimal_parameters(values),
            reason=str(codec.storable(str(options.reason))),
            evidence=list(map(_stated, options.evidence)),
            on_behalf_of=options.on_behalf_of,
        )

    def _follow(self, status: CallerStatus) -> Script[CallerStatus]:
        """Take each step that Narrows names, until the call is over or may not wait any longer."""
        answers: list[Answer] = []
        while status.step != "done":
            if status.question:
                answers.append((yield from hook_answers.answer(self._tool, status, status.question, self._local)))
            else:
                answers.clear()
            if status.step == "wait":
                later = yield from self._wait(status)
                if later is None:
                    break
                status = later
            else:
                status = yield from self._claim(answers[-_MOST_ANSWERS:], status)
        return status

    def _claim(self, answers: list[Answer], status: CallerStatus) -> Script[CallerStatus]:
        """Claim the write, and run it if that spent its grant."""
        caller, sent_at = _new_caller_id(), time.monotonic()
        # Read again, so that a dependency which has changed during the wait stops the write.
        claim = Claim(tool=self._tool.declared(), caller=caller, renews=True, answers=answers)
        if claim.tool != self._asked.tool:
            self._asked = self._asked.model_copy(update={"tool": claim.tool})
            return (yield from operations.ask(self._app, self._asked, self._key))
        status = yield from operations.claim(self._app, status.id, claim)
        if status.attempt is None:
            return status
        start_by = sent_at + status.attempt.lease_seconds
        self._ran = yield from run_attempt(self._connection, self._tool, self._local, status, caller, start_by)
        if self._ran.problem:
            raise self._ran.problem
        return self._ran.status

    def _wait(self, status: CallerStatus) -> Script[CallerStatus | None]:
        """Return the next status, or None if the call should not wait for one."""
        if status.blocked_by and status.blocked_by not in self._looked_up:
            self._looked_up.add(status.blocked_by)
            blocker = yield from operations.look(self._app, status.blocked_by)
            yield from look_up(self._connection, blocker, self._local)
            return status.model_copy(update={"step": "claim"})
        pause, left = status.claim_in, None if self._until is None else self._until - time.monotonic()
        is_short = pause is not None and pause <= _SHORT_PAUSE_SECONDS
        is_with_owner = pause is None and status.needs_person and status.state in ("unknown", "applied")
        is_out_of_time = left is not None and left <= 0
        stops_for_person = status.needs_person and not self._options.waits_for_people
        if is_with_owner or ((is_out_of_time or stops_for_person) and not is_short):
            return None
        limits_on_wait = (api.LONGEST_POLL_SECONDS, pause, None if is_short else left)
        seconds = min(each for each in limits_on_wait if each is not None)
        later = yield from _look(self._app, status.id, seconds, self._until or math.inf)
        return later.model_copy(update={"step": "claim"}) if later.step == "wait" and seconds == pause else later

    def _withdraw(self, status: CallerStatus) -> Script[None]:
        """Take back a call that nobody can ask for again, so that no one is left to decide it."""
        with suppress(Problem):
            yield replace(next(api.cancel_call(status.id, "Its caller was interrupted.")), can_repeat=False)

    def _result(self, status: CallerStatus) -> Applied[Any]:
        """Return what was applied, or raise. What this process saw its own body do outranks a status that is older."""
        ran = self._ran
        if ran and ran.outcome.state == "applied":
            return self._applied(status, ran.returned, ran.attempt.arguments, ran.attempt.approvers)
        if status.state == "applied":
            receipt = hook_answers.receipt_of(self._tool, status)
            return self._applied(status, receipt, status.executed or {}, status.approvers)
        if ran and ran.error and (status.state != "waiting" or ran.problem):
            if ran.outcome.state == "unknown":
                ran.error.add_note(f"Narrows does not know whether {self._tool.name} took effect. See {status.url}")
            raise ran.error
        if status.is_final:
            status.value()
        raise (OutcomeUnknown if status.state == "unknown" else Pending)(status.message, status.url, self._key)

    def _applied(
        self, status: CallerStatus, receipt: object, executed: Arguments, approvers: list[str]
    ) -> Applied[Any]:
        parameters, asked = self._tool.parameters, status.arguments

        def typed(name: str, data: Json) -> Any:
            return round_trip.restore(parameters[name].adapter, data) if name in parameters else data

        narrowed = [name for name in scope.changed(asked, executed) if name in asked]
        return Applied(
            receipt=receipt,
            arguments={name: typed(name, data) for name, data in executed.items()},
            withheld={name: Withheld(typed(name, asked[name]), typed(name, executed[name])) for name in narrowed},
            reason=status.approver_reason,
            key=status.key or str(status.id),
            approvers=tuple(approvers),
        )


def wait_for_decision(connection: Connection, call_id: api.Id, timeout: float | None) -> Script[bool]:
    """Wait until the call needs no person, and return whether that came in time. Nothing is claimed."""
    until = time.monotonic() + (math.inf if timeout is None else timeout)
    while True:
        seconds = min(max(until - time.monotonic(), 0), api.LONGEST_POLL_SECONDS)
        status = yield from _look(connection.app, call_id, seconds, until)
        if status.step != "wait" or not status.needs_person:
            return True
        if time.monotonic() >= until:
            return False


def look_up_all(connection: Connection, local: Mapping[str, object]) -> Script[list[CallStatus]]:
    """Look up each of the app's writes whose outcome is unknown, and return what has become of them."""
    connection.prepare()
    statuses: list[CallStatus] = []
    for status in (yield from operations.unknown(connection.app)):
        statuses.append((yield from look_up(connection, status, local)))
    return statuses


def look_up(connection: Connection, status: CallerStatus, local: Mapping[str, object]) -> Script[CallerStatus]:
    """Answer the questions about one unknown write, if its tool has a lookup here. No body runs."""
    tool = connection.tool_named(status.tool)
    if tool is None or "lookup" not in tool.hooks:
        return status
    declared, answers = tool.declared(), list[Answer]()
    while True:
        status = yield from operations.answer(connection.app, status.id, Answers(tool=declared, answers=answers))
        if status.question is None:
            return status
        answers = [(yield from hook_answers.answer(tool, status, status.question, local))]


def _look(app: str, call_id: api.Id, seconds: float, until: float) -> Script[CallerStatus]:
    """Wait at the server, and outlast its restart. `until` is when to give up, on the monotonic clock."""
    failing_since = None
    while True:
        try:
            return (yield from operations.look(app, call_id, seconds))
        except (Unavailable, TooOften):
            now = time.monotonic()
            failing_since = failing_since or now
            if now > min(failing_since + _OUTAGE_SECONDS, until):
                raise
        yield Pause(1)


def _stated(item: object) -> StatedEvidence:
    title, value = (str(item.title), item.value) if isinstance(item, Evidence) else ("", item)
    return StatedEvidence(title=title, value=codec.excerpt(codec.storable(value), limits.limits().evidence_bytes))


def _new_caller_id() -> str:
    """Return an id that says where the body runs, and that no other claim has."""
    host = socket.gethostname().encode("ascii", "replace").decode().replace(" ", "-")[:60]
    return f"{host}:{os.getpid()}:{secrets.token_hex(8)}"
