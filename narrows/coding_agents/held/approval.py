"""Asks for a held call, waits for the decision and claims the grant."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from uuid import uuid4

import httpx

from narrows import problems
from narrows.apps import operations
from narrows.apps.protocol import Ask, CallerStatus, Claim
from narrows.client.operations import LONGEST_POLL_SECONDS
from narrows.client.transport import perform
from narrows.coding_agents import calls
from narrows.coding_agents.attempts import Attempt, Attempts
from narrows.coding_agents.calls import Denial, Ending, ToolCall
from narrows.coding_agents.clients.base import Client, Payload
from narrows.coding_agents.deadline import Deadline, Stopped
from narrows.coding_agents.held import outcomes, reports, request, withdrawal
from narrows.coding_agents.held.connection import connect, without_retries
from narrows.coding_agents.server import Server
from narrows.hook_rules.judge import Hold

# The time, beyond the wait for a decision, in which to ask and to claim.
_GRACE_SECONDS = 10
_PAUSE_SECONDS = 0.2
_RETRY_LATER = "Run exactly the same call again later. Do not try to get the same effect in another way."
_DENIED_AFTER_CLAIM = Ending("not_applied", "The hook was stopped as it claimed the call, and denied it.")


@dataclass
class HeldCall:
    """A call that may run only if this process claims a grant for it."""

    server: Server
    app: str
    client: Client
    payload: Payload
    call: ToolCall
    holds: list[Hold]
    main_branches: Sequence[str]
    url: str = ""

    def obtain(self, wait: float, deadline: Deadline) -> None:
        """Return once the call is claimed. Raise `Denial` if it is refused, or is not granted in `wait` seconds."""
        deadline.set(wait + _GRACE_SECONDS)
        ends_at = time.monotonic() + wait
        try:
            # An earlier attempt holds its target until it is reported.
            reports.collect_late_endings(self.server)
            reports.send(self.server)
            with connect(self.server, LONGEST_POLL_SECONDS + _GRACE_SECONDS) as http:
                self._follow(http, ends_at, deadline)
        except (Stopped, problems.Unavailable, problems.TooOften) as error:
            where = f"Its request is at {self.url}" if self.url else f"It needs an approval from {self.server.url}"
            raise Denial(f"{str(error).rstrip('.')}. {where}\n{_RETRY_LATER}") from None
        except problems.Problem as problem:
            raise Denial(f"It needs an approval, and Narrows refused to ask for one: {problem.detail}") from None

    def _follow(self, http: httpx.Client, ends_at: float, deadline: Deadline) -> None:
        asked = self._described()
        status = perform(http, without_retries(operations.ask(self.app, asked)))
        withdrawal.replace_earlier(http, self.server, self._retry_key(), status)
        while True:
            self.url = status.url
            if status.step == "claim":
                self._require_unchanged(http, status, asked)
                claimed = self._claim(http, status, asked, deadline)
                if claimed.step == "run":
                    return
                status = claimed
            if status.step not in ("wait", "claim"):
                raise Denial(_ended(status))
            # However short the wait, it allows for a moment's pause of the server's own, as just after a vote.
            is_nearly_ready = status.state == "waiting" and status.claim_in is not None and not status.needs_person
            seconds_left = ends_at - time.monotonic() + (_GRACE_SECONDS / 2 if is_nearly_ready else 0)
            if seconds_left <= 0:
                self._require_unchanged(http, status, asked)
                raise Denial(self._still_waiting(status))
            time.sleep(_PAUSE_SECONDS)
            poll = min(seconds_left, LONGEST_POLL_SECONDS, status.claim_in or LONGEST_POLL_SECONDS)
            must_claim_again = status.claim_in is not None and status.claim_in <= poll
            status = perform(http, operations.look(self.app, status.id, poll))
            if must_claim_again and status.step == "wait":
                status = status.model_copy(update={"step": "claim"})

    def _require_unchanged(self, http: httpx.Client, status: CallerStatus, asked: Ask) -> None:
        """Withdraw the request and raise `Denial`, if the call would no longer do what the request shows."""
        if self._described().arguments != asked.arguments:
            withdrawal.withdraw(http, str(status.id))
            raise Denial(
                f"The repository or a file changed while the request at {status.url} waited, so the call "
                "would no longer do what was shown. Run it again to ask for it as it is now."
            )

    def _retry_key(self) -> str:
        """Return a name that this session's retries of the call share, and no other call."""
        return calls.digest([self.client.key(self.payload | {"tool_use_id": ""}, self.call), str(self.call.directory)])

    def _claim(self, http: httpx.Client, status: CallerStatus, asked: Ask, deadline: Deadline) -> CallerStatus:
        """Claim the call. If the answer's step is `run`, the attempt is stored for the after-hook."""
        attempts, key = Attempts(self.server), self.client.key(self.payload, self.call)
        attempt = Attempt(
            app=self.app,
            call_id=str(status.id),
            number=1,
            caller=uuid4().hex,
            client=self.client.name,
            input_digest=self.call.input_digest,
            transcript=str(self.payload.get("transcript_path") or ""),
            tool_use_id=str(self.payload.get("tool_use_id") or ""),
            **outcomes.doubts_of(self.call, self.holds)._asdict(),
        )
        claim = Claim(tool=asked.tool, caller=attempt.caller)
        deadline.check()
        try:
            status = perform(http, operations.claim(self.app, status.id, claim))
            if status.step != "run":
                return status
            if status.attempt is None:
                raise Denial("Narrows granted no attempt.")
            attempt = attempt._replace(number=status.attempt.number)
            # A client runs the call as it is, so a narrower grant cannot be obeyed.
            if status.attempt.arguments != asked.arguments:
                raise Denial(f"What was granted at {status.url} is not what was asked for.")
            attempts.start(key, attempt)
            deadline.check()
            deadline.disarm()
        except BaseException:
            # The claim may have landed. If it did not, the server knows no such caller and refuses the report.
            attempts.end(key, attempt, _DENIED_AFTER_CLAIM)
            raise
        return status

    def _described(self) -> Ask:
        return request.describe(self.client, self.call, self.holds, self.server.token, self.main_branches)

    def _still_waiting(self, status: CallerStatus) -> str:
        if status.state == "unknown":
            why = "The same call was approved before, and an owner must first say what became of it."
        else:
            # Only the server knows whether it waits for a vote, a freeze or another write to its target.
            why = f"{self.holds[0].reason} {status.message}"
        link = "" if f"this link: {status.url}" in why else f"\nGive the user this link: {status.url}"
        return (
            f"{why}{link}\n"
            "Run exactly the same call again later, and it will join the same request. "
            "Do not try to get the same effect in another way."
        )


def _ended(status: CallerStatus) -> str:
    if status.state in ("applied", "unknown", "started"):
        return f"Another session has used the approval for the same call. See {status.url}"
    return f"{status.message}\nThe request is at {status.url}\nDo not try to get the same effect in another way."
