"""Runs a write's hooks, and puts what they return into its stored shape."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import connection

from narrows import CurrentCall, Failed, ReadTool, limits
from narrows.definitions import results
from narrows.definitions.hooks import HOOK_SECONDS, Template
from narrows.definitions.results import Result
from narrows.definitions.tools import HookName, Redefined
from narrows.values import codec, round_trip
from narrows.values.codec import Arguments, Json
from narrows_server.approvals.proposal_schema import DryRun
from narrows_server.database import clock
from narrows_server.engine.execution.stuck_calls import Code
from narrows_server.engine.jobs.app_tools import CallerTool
from narrows_server.engine.jobs.catalog import AnyJob, AnyWrite
from narrows_server.engine.monitoring import spans
from narrows_server.engine.user_code import bodies, tracebacks
from narrows_server.engine.user_code.live_runtime import LiveRuntime

_SUMMARY_CHARACTERS = 300
_ERROR_CHARACTERS = 2_000


class HookFailed(Exception):
    """A hook raised an error, ran out of time, or returned something that cannot be used."""

    def __init__(self, hook: str, why: str, cause: BaseException | None = None) -> None:
        super().__init__(why if hook == "definition" else f"The {hook} hook failed: {why}")
        self.hook, self.why = hook, why
        self.facts = tracebacks.report(f"The {hook} hook", cause)


class ToolRedefined(HookFailed):
    """The tool's definition on its own server differs from the pinned one, so trying again cannot help."""


class Hooks:
    """The hooks of one call. Each method raises HookFailed if its hook does anything but answer."""

    def __init__(self, tool: AnyWrite, key: str, is_cancelled: Callable[[], bool] = lambda: False) -> None:
        self._tool, self._key = tool, key
        self._live = LiveRuntime(f"a hook of {tool.name}", is_cancelled)
        self.reads = self._live.reads

    def summary(self, arguments: Arguments, target: str) -> str:
        plain = f"{self._tool.name.replace('_', ' ').strip().capitalize()}: {target}"
        return self._label("summary", self._tool.terms.summary, arguments, plain)

    def group(self, arguments: Arguments) -> str:
        return self._label("group", self._tool.terms.group, arguments, self._tool.name) or self._tool.name

    def require_same_definition(self, arguments: Arguments) -> None:
        if "definition" in self._tool.hooks:
            self._run("definition", arguments, codec.storable)

    def facts(self, arguments: Arguments) -> Arguments:
        """Return the watched facts, which are empty for a tool with no `watch` hook."""
        if "watch" not in self._tool.hooks:
            return {}
        facts = self._run("watch", arguments, _exactly)
        return facts if isinstance(facts, dict) else {"value": facts}

    def reread(self, job: AnyJob, tool: str, arguments: Arguments) -> Json:
        """Repeat a read that the job pinned, and return what it gives now."""
        read = job.tools.get(tool)
        try:
            if not isinstance(read, ReadTool):
                raise Failed(f"The job no longer lists the read {tool}.")
            # A deploy may since have added a parameter with a default.
            return self._live.read(read, read.parameters.normalise(arguments, stored=True)).shown
        except Failed as error:
            raise HookFailed("unchanged", error.reason, error) from None

    def preview(self, arguments: Arguments) -> DryRun | None:
        if "preview" not in self._tool.hooks:
            return None
        if spans.current_run.get() is None and connection.vendor == "postgresql" and not connection.in_atomic_block:
            connection.close()  # Or a web process's whole pool could wait on one slow preview.
        shown = self._run("preview", arguments, _bounded)
        usual = isinstance(shown, dict) and shown.keys() <= {"before", "after", "blast_radius"}
        return DryRun.model_validate(shown) if usual else DryRun(details=shown)

    def lookup(self, arguments: Arguments) -> Result | None:
        """Return the receipt, or None if the target does not have the key."""
        return self._outcome("lookup", arguments, partial(results.found, self._tool.result)).result

    def read_back(self, arguments: Arguments, receipt: str = "null", notes: str = "") -> Json:
        """Return what the `read_back` hook finds at the target. `receipt` and `notes` are as a call stores them."""
        restored = results.value_or_shown(self._tool.result, results.stored_facts(receipt, notes))
        return self._outcome("read_back", arguments, results.as_receipt, {"receipt": restored}).value

    def credentials(self, arguments: Arguments, call: CurrentCall) -> None:
        """Run the `credentials` hook, if there is one, and put what it returns on `call`."""

        def keep(minted: object) -> None:
            call.credentials = minted

        if "credentials" in self._tool.hooks:
            self._outcome("credentials", arguments, keep, call=call)

    def _label(self, option: str, template: Template | None, arguments: Arguments, plain: str) -> str:
        try:
            text = template.render(self._tool.parameters.decode(arguments)) if template else plain
        except Exception as error:
            raise HookFailed(option, codec.describe(error), error) from None
        return codec.shorten(text, _SUMMARY_CHARACTERS)

    def _run(self, name: HookName, arguments: Arguments, convert: Callable[[Any], Json]) -> Json:
        return self._outcome(name, arguments, convert).value

    def _outcome(
        self,
        name: HookName,
        arguments: Arguments,
        convert: Callable[[Any], Json | Result],
        extra: Mapping[str, object] | None = None,
        call: CurrentCall | None = None,
    ) -> bodies.Outcome:
        if isinstance(self._tool, CallerTool):
            return _answered_by_caller(self._tool, name, arguments, convert)
        try:
            given = {**(extra or {}), **self._tool.parameters.decode(arguments)}
        except Failed as error:
            raise HookFailed(name, error.reason) from None
        seconds = max(HOOK_SECONDS, self._tool.timeout)
        call = call or CurrentCall(key=self._key, deadline=clock.local() + timedelta(seconds=seconds))
        outcome = self._live.hook(code_of(self._tool, name), self._tool.hooks[name], given, call, convert, seconds)
        if isinstance(outcome.error, Redefined):
            raise ToolRedefined(name, codec.message_of(outcome.error))
        if outcome.error:
            raise HookFailed(name, outcome.why, outcome.error)
        return outcome


def _answered_by_caller(
    tool: CallerTool, name: HookName, arguments: Arguments, convert: Callable[[Any], Json | Result]
) -> bodies.Outcome:
    """Return what the hook gave in the tool's caller. Raise CallerNeeded if it has yet to run there."""
    answer = tool.require_caller().answer(name, arguments)
    if answer.error is not None:
        raise HookFailed(name, codec.shorten(str(codec.storable(answer.error)), _ERROR_CHARACTERS))
    try:
        converted = convert(answer.value)
    except ValueError as error:
        raise HookFailed(name, codec.message_of(error)) from None
    if isinstance(converted, Result):
        return bodies.Outcome(converted.shown, result=reported_receipt(answer.value, answer.notes))
    return bodies.Outcome(converted)


def reported_receipt(value: object, notes: Mapping[str, Any]) -> Result:
    """Return a receipt that a caller has reported, with the notes by which its SDK gives the same value back."""
    result = results.of(round_trip.ANYTHING, value).bounded()
    kept = {name: codec.storable(notes[name]) for name in results.NOTES if name in notes}
    if result.lossy or codec.size(kept) > limits.limits().result_bytes:
        return result
    return replace(result, notes=kept)


def code_of(tool: AnyWrite, name: HookName) -> Code:
    return Code(f"{tool.name}.{name}", id(tool.hooks[name]))


def _exactly(value: object) -> Json:
    # A substitute for an unstorable fact would compare equal for ever, and hide every change.
    return _bounded(round_trip.as_json(value))


def _bounded(value: object) -> Json:
    stored = codec.storable(value)
    limits.enforce("result_bytes", codec.size(stored), "What it returned")
    return stored
