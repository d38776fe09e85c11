"""Implements the runtime inside a body, hook, step or check."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter

from narrows import Applied, CurrentCall, Failed, NarrowsError, NotAllowed, Prepared, PreparedJob, ReadTool, Signal
from narrows.definitions import results
from narrows.definitions.hooks import HOOK_SECONDS, Hook
from narrows.definitions.relaying import OnProgress
from narrows.definitions.results import Result
from narrows.definitions.steps import Invocation
from narrows.definitions.think import Task
from narrows.definitions.tools import GivenEvidence
from narrows.values import codec
from narrows.values.codec import Arguments, Json
from narrows_server.database import clock
from narrows_server.engine.execution.stuck_calls import Code
from narrows_server.engine.jobs import call_arguments
from narrows_server.engine.jobs.allowed_tools import AllowedTools
from narrows_server.engine.jobs.catalog import AnyWrite
from narrows_server.engine.user_code import bodies, stored_errors
from narrows_server.engine.user_code.bodies import Outcome, Setting

_LOGGED_READS = 100
_LOGGED_BYTES = 4_096


class LiveRuntime:
    """A runtime that records no step: reads are made at once and logged, and nothing can write."""

    def __init__(
        self,
        where: str,
        is_cancelled: Callable[[], bool] = lambda: False,
        *,
        allowed_tools: AllowedTools | None = None,
        receipts: Mapping[str, Sequence[Applied[Any]]] | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        """Name `where` the code runs, for errors.

        `allowed_tools` limits its reads, which a hook's or a check's are not.
        """
        self.setting = Setting(self, is_cancelled)
        self.reads: list[Json] = []
        self.on_progress = on_progress
        self._where = where
        self._allowed_tools = allowed_tools
        self._receipts = receipts

    def hook(
        self,
        code: Code,
        hook: Hook,
        values: Mapping[str, object],
        call: CurrentCall | None,
        convert: Callable[[Any], Json | Result] = codec.storable,
        seconds: float = HOOK_SECONDS,
    ) -> Outcome:
        """Run a hook under a time limit. `convert` puts what it returns into its stored shape."""
        return bodies.run(code, lambda: convert(bodies.settle(hook(values))), self.setting, call, seconds)

    def read(self, tool: ReadTool[Any, Any], arguments: Arguments) -> Result:
        """Make a read now, and add it to `reads`. Raises Failed if it fails."""
        outcome = bodies.run_read(tool, tool.parameters.decode(arguments), self.setting, attempt=1)
        if len(self.reads) < _LOGGED_READS:
            result = (
                {"error": outcome.why} if outcome.error else {"result": codec.excerpt(outcome.value, _LOGGED_BYTES)}
            )
            self.reads.append({"tool": tool.name, "arguments": codec.excerpt(arguments, _LOGGED_BYTES), **result})
        if outcome.error:
            raise Failed(
                f"{tool.name} failed: {outcome.why}", error=stored_errors.name_of(outcome.error)
            ) from outcome.error
        return outcome.result or Result(outcome.value)

    def call(self, prepared: Prepared[Any]) -> Any:
        arguments = call_arguments.validate(prepared, self._allowed_tools.person if self._allowed_tools else None)
        if not isinstance(prepared.tool, ReadTool):
            raise self._refusal(f"The write {prepared.tool.name}")
        if self._allowed_tools:
            self._allowed_tools.require(prepared.tool, arguments)
        return _unrecorded(self.read(prepared.tool, arguments), prepared.tool.result)

    def applied(self, tool: AnyWrite) -> list[Applied[Any]]:
        if self._receipts is None:
            raise self._refusal(f"{tool.name}.applied()")
        return list(self._receipts.get(tool.name, ()))

    def step(self, invocation: Invocation) -> Any:
        return _unrecorded(results.of(invocation.result, bodies.settle(invocation.perform())), invocation.result)

    def now(self) -> datetime:
        return clock.local()

    def phase(self, invocation: Invocation) -> Any:
        raise self._refusal(f"The phase {invocation.name}")

    def batch(self, items: Sequence[Prepared[Any]], grounds: GivenEvidence) -> list[Applied[Any] | NarrowsError]:
        raise self._refusal("batch()")

    def delegate(self, children: Sequence[PreparedJob[Any]]) -> list[Any]:
        raise self._refusal(f"The job {children[0].job.name}")

    def think(self, task: Task) -> Any:
        raise self._refusal("think()")

    def coverage(self, report: dict[str, Json]) -> None:
        raise self._refusal("coverage()")

    def spent(self, usd: Decimal, on: str) -> None:
        raise self._refusal("spent()")

    def remaining(self, work: str) -> None:
        raise self._refusal("remaining()")

    def sleep(self, seconds: float) -> None:
        raise self._refusal("sleep()")

    def wait(self, signal: Signal[Any], timeout: float | None) -> Any:
        raise self._refusal(f"The signal {signal.name}")

    def _refusal(self, what: str) -> NotAllowed:
        return NotAllowed(f"{what} cannot be used inside {self._where}. Use it in the job itself.")


def _unrecorded(result: Result, declared: TypeAdapter[Any]) -> Any:
    """Return a copy, as a job would get. Nothing replays this, so a value that cannot be stored is given as it is."""
    return result.value if result.lossy else results.value(declared, result.facts())
