"""Runs the hooks that Narrows asks a caller for, and puts what they return into an answer."""

import inspect
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, cast

from narrows import limits
from narrows.apps import local_values
from narrows.apps.declaring import AppTool
from narrows.apps.performing import Invoke, Script
from narrows.apps.protocol import Answer, CallerStatus, Question
from narrows.definitions import results
from narrows.definitions.calls import CurrentCall
from narrows.definitions.hooks import HOOK_SECONDS
from narrows.definitions.tools import HookName
from narrows.values import codec, round_trip


def answer(tool: AppTool, status: CallerStatus, question: Question, local: Mapping[str, object]) -> Script[Answer]:
    """Run the hook. Its error is an answer too: Narrows decides whether to ask again."""
    name = cast(HookName, question.hook)
    deadline = datetime.now(UTC) + timedelta(seconds=max(HOOK_SECONDS, tool.timeout))
    # A call that is not stored yet has no key of its own, and will have its id.
    current = CurrentCall(key=status.key or str(status.id), deadline=deadline)
    try:
        values = {**local, **tool.parameters.decode(question.arguments)}
        if name == "read_back":
            values = {"receipt": receipt_of(tool, status), **values}
        returned = yield invoke(tool, name, values, current)
        return _as_answer(tool, question, returned)
    except Exception as error:
        return Answer(ticket=question.ticket, error=codec.describe(error))


def invoke(tool: AppTool, name: HookName, values: Mapping[str, object], current: CurrentCall) -> Invoke:
    hook = tool.hooks[name]
    needed = {each: values[each] for each in hook.needs if each in values}
    is_async = inspect.iscoroutinefunction(hook.function)
    return Invoke(local_values.bound(hook.function, needed, is_async), current, is_async)


def receipt_of(tool: AppTool, status: CallerStatus) -> Any:
    """Return a stored receipt as the tool's own type, or as it is shown if that is all that could be kept."""
    return results.value_or_shown(tool.result, {**status.notes, "result": status.result})


def _as_answer(tool: AppTool, question: Question, returned: object) -> Answer:
    if question.hook == "lookup":
        found = results.found(tool.result, returned)
        return Answer(ticket=question.ticket, value=found and found.shown, notes=dict(found.notes) if found else {})
    if question.hook == "read_back":
        return Answer(ticket=question.ticket, value=results.as_receipt(returned))
    # A substitute for an unstorable fact would compare equal for ever, and hide every change.
    value = codec.storable(round_trip.as_json(returned) if question.hook == "watch" else returned)
    limits.enforce("result_bytes", codec.size(value), "What it returned")
    return Answer(ticket=question.ticket, value=value)
