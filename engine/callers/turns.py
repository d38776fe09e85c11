"""Execute an app's run while its caller waits, with the answers that the caller's hooks have given.

A hook is asked for under a signed ticket, which names the state of the call at that moment. An answer counts only
while the call is still in that state, so a fact that was read before another write is never taken for one read after.
"""

import os
import socket
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from uuid import UUID

from django.conf import settings
from django.core import signing

from narrows.apps.protocol import Answer, Answers, Claim, DeclaredTool, Question
from narrows.definitions.hooks import HOOK_SECONDS
from narrows.definitions.tools import HookName
from narrows.problems import Conflict
from narrows.text import durations
from narrows.values import codec
from narrows.values.codec import Arguments
from narrows_server.approvals.models import Request
from narrows_server.approvals.states import RequestState
from narrows_server.database import clock
from narrows_server.engine.callers import asking
from narrows_server.engine.execution.context import Execution, WorkerContext
from narrows_server.engine.execution.interruptions import LeaseLost
from narrows_server.engine.jobs.app_tools import CALLER, CallerNeeded
from narrows_server.engine.jobs.catalog import Catalog
from narrows_server.engine.worker import executor
from narrows_server.runs import former_names, worker_queries
from narrows_server.runs.actions import leases
from narrows_server.runs.changes import changing
from narrows_server.runs.models import Attempt, Call, OutsideCall
from narrows_server.runs.states import CallState

_SALT = "narrows.question"


class Turn:
    """One API request of a caller: what it has brought, and what it must be asked next."""

    def __init__(self, call_id: UUID, declared: DeclaredTool, given: Answers | None = None) -> None:
        self._call_id, self.declared = call_id, declared
        self.claim = given if isinstance(given, Claim) else None
        self.question: Question | None = None
        self._answers: dict[tuple[str, str], tuple[datetime, Answer]] = {}
        for answer in given.answers if given else ():
            with suppress(signing.BadSignature):  # As after a change of the secret key. The question is asked again.
                hook, about, asked_at = signing.loads(answer.ticket, salt=_SALT)
                self._answers[hook, about] = (datetime.fromisoformat(asked_at), answer)

    def answer(self, hook: HookName, arguments: Arguments) -> Answer:
        now = clock.now()
        about = codec.digest_of([str(self._call_id), arguments, _state_of(self._call_id, hook)])
        if (hook, about) not in self._answers:
            ticket = signing.dumps([hook, about, now.isoformat()], salt=_SALT)
            self.question = Question(hook=hook, arguments=arguments, ticket=ticket)
            raise CallerNeeded
        asked_at, answer = self._answers[hook, about]
        seconds = max(HOOK_SECONDS, self.declared.timeout)
        if now > asked_at + timedelta(seconds=seconds):
            return Answer(ticket=answer.ticket, error=f"No answer within {durations.spell(seconds)}.")
        return answer

    def lookup_asked_at(self) -> datetime | None:
        return min((at for (hook, _), (at, _) in self._answers.items() if hook == "lookup"), default=None)


def take(external_call: OutsideCall, given: Answers | None = None) -> Question | None:
    """Advance the call as far as its caller's answers allow, and return the caller's next question if it has one.

    Nothing is done while a worker or another caller holds the run. If `given` is a claim, the grant may be spent.
    """
    version = asking.version_of(external_call.run.job_id, given.tool) if given else external_call.tool_version
    assert version
    turn = Turn(external_call.id, DeclaredTool.model_validate_json(version.text), given)
    context = _context()
    with changing(external_call.run_id, context.actor) as change:
        state = Call.objects.filter(pk=external_call.id).values_list("state", flat=True).first() or CallState.WAITING
        is_current = OutsideCall.objects.filter(pk=external_call.id, tool_version=version.digest).exists()
        if state == CallState.WAITING and not is_current:
            detail = f"Another version of {version.name} has since asked for this write, so only that one may run it."
            raise Conflict("tool_changed", detail)
        can_recover = "lookup" in turn.declared.hooks or turn.declared.retry
        if state == CallState.UNKNOWN and can_recover and not change.run.leased_by:
            change.wake()  # Its owner may have been asked by now, and the caller can still settle it.
        lease = leases.acquire(change, context.name, context.lease, {CALLER})
    if lease:
        with suppress(LeaseLost):
            executor.execute(Execution(context, lease, change, caller=turn))
    return turn.question


def note_start() -> None:
    """Note when this process began to serve callers. A write that is older is looked up before its first claim."""
    _started_at()


@cache
def _started_at() -> datetime:
    return clock.now()


def _context() -> WorkerContext:
    name = f"web@{socket.gethostname()[:60]}:{os.getpid()}"
    lease = timedelta(seconds=settings.NARROWS_LEASE_SECONDS)
    return WorkerContext(name, Catalog(), False, lease, started_at=_started_at(), former_names=former_names.load())


def _state_of(call_id: UUID, hook: HookName) -> codec.Json:
    """Return everything whose change makes an earlier answer of this hook out of date."""
    call = Call.objects.filter(pk=call_id).first()
    if call is None:
        return None
    request = Request.objects.filter(call=call_id).order_by("number").values_list("number", "state").last()
    attempts = Attempt.objects.filter(call=call_id).order_by("number").values_list("state", "may_be_running")
    state: list[codec.Json] = [call.state, call.tries, list(request or ()), [list(each) for each in attempts]]
    if hook == "watch" and request and request[1] in (RequestState.GRANTED, RequestState.USED):
        target = worker_queries.target_of(call)
        state += [target.claims, str(target.holder_id)]
    return state
