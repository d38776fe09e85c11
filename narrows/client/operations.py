"""The API's operations, written once for both clients and with no I/O.

Each operation is a generator, called a plan, that yields what to send and is given the JSON of the answer.
"""

import time
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar
from urllib.parse import quote
from uuid import UUID, uuid4

from narrows.client.responses import (
    ApiResponse,
    CallStatus,
    FinalCall,
    RequestStatus,
    RunStatus,
    StartAgainPreview,
    ToolsetInfo,
)
from narrows.values import codec, round_trip

T = TypeVar("T")
A = TypeVar("A", bound=ApiResponse)

Id: TypeAlias = UUID | str
Decision: TypeAlias = Literal["approve", "deny", "request_changes"]
Until: TypeAlias = Literal["final", "person"]

LONGEST_POLL_SECONDS = 25.0
_PAGE = 500


@dataclass(frozen=True)
class ApiRequest:
    """One HTTP request to the API: a POST if it has a body, and otherwise a GET."""

    path: str
    query: Mapping[str, object] = field(default_factory=dict)
    body: Mapping[str, object] | None = None
    key: str = ""
    can_repeat: bool = True
    """Whether it is safe to send again after a lost answer."""
    waits_out_rate_limit: bool = False
    """Whether it is part of a wait with no timeout, and so can wait for a rate limit to pass."""


Plan: TypeAlias = Generator[ApiRequest, Any, T]


def start(job: str, given: Mapping[str, object] | None, key: str | None, on_behalf_of: str | None) -> Plan[RunStatus]:
    body = {"job": job, "input": _exact(given or {}), "on_behalf_of": on_behalf_of}
    return _one(RunStatus, ApiRequest("runs", body=body, key=checked_key(key)))


def preview_start_again(run_id: Id) -> Plan[StartAgainPreview]:
    return _one(StartAgainPreview, ApiRequest(f"runs/{_id(run_id)}/again"))


def start_again(
    run_id: Id,
    edits: Mapping[str, object] | None,
    omit: Sequence[str],
    warnings: Sequence[str] | None,
    key: str | None,
    on_behalf_of: str | None,
) -> Plan[RunStatus]:
    body = {"input": _exact(edits or {}), "omit": omit, "warnings": warnings, "on_behalf_of": on_behalf_of}
    return _one(RunStatus, ApiRequest(f"runs/{_id(run_id)}/again", body=body, key=checked_key(key)))


def run(run_id: Id) -> Plan[RunStatus]:
    return _one(RunStatus, ApiRequest(f"runs/{_id(run_id)}"))


def runs(job: str | None, state: str | None, limit: int) -> Plan[list[RunStatus]]:
    return _many(RunStatus, "runs", {"job": job, "state": state}, limit)


def wait_for_run(seen: RunStatus, timeout: float | None, *, any_change: bool = False) -> Plan[RunStatus]:
    after = seen.revision if any_change else None

    def is_enough(status: RunStatus) -> bool:
        return status.is_final or (any_change and status.revision > seen.revision)

    return _polled(seen, f"runs/{seen.id}", {"after": after}, is_enough, timeout)


def cancel(run_id: Id, reason: str) -> Plan[RunStatus]:
    return _one(RunStatus, ApiRequest(f"runs/{_id(run_id)}/cancel", body={"reason": reason}))


def finish(run_id: Id, result: object) -> Plan[RunStatus]:
    return _one(RunStatus, ApiRequest(f"runs/{_id(run_id)}/finish", body={"result": _exact(result)}))


def signal(run_id: Id, name: str, value: object, key: str | None) -> Plan[None]:
    yield ApiRequest(
        f"runs/{_id(run_id)}/signals/{quote(name, safe='')}", body={"value": _exact(value)}, key=checked_key(key)
    )


def export(run_id: Id, hand_over: bool, format: str) -> Plan[dict[str, Any]]:
    written: dict[str, Any] = yield ApiRequest(
        f"runs/{_id(run_id)}/export", body={"hand_over": hand_over, "format": format}
    )
    return written


def toolset(name: str) -> Plan[ToolsetInfo]:
    return _one(ToolsetInfo, ApiRequest(f"toolsets/{quote(name, safe='')}"))


def call(
    job: str,
    tool: str,
    arguments: Mapping[str, object] | None,
    key: str | None,
    run_id: Id | None,
    reason: str,
    on_behalf_of: str | None,
) -> Plan[CallStatus]:
    body = {"job": job, "tool": tool, "arguments": _exact(arguments or {}), "reason": reason}
    where = {"run": None if run_id is None else _id(run_id), "on_behalf_of": on_behalf_of}
    return _one(CallStatus, ApiRequest("calls", body=body | where, key=checked_key(key)))


def get_call(call_id: Id) -> Plan[CallStatus]:
    return _one(CallStatus, ApiRequest(f"calls/{_id(call_id)}"))


def cancel_call(call_id: Id, reason: str) -> Plan[CallStatus]:
    return _one(CallStatus, ApiRequest(f"calls/{_id(call_id)}/cancel", body={"reason": reason}))


def find_call(idempotency_key: str) -> Plan[CallStatus | None]:
    found = yield from _many(CallStatus, "calls", {"idempotency_key": checked_key(idempotency_key)}, 1)
    return found[0] if found else None


def wait_for_call(seen: CallStatus, timeout: float | None, until: Until) -> Plan[CallStatus]:
    def is_enough(status: CallStatus) -> bool:
        return status.is_final or (until == "person" and status.needs_person)

    return _polled(seen, f"calls/{seen.id}", {"until": until}, is_enough, timeout)


def request(request_id: Id) -> Plan[RequestStatus]:
    return _one(RequestStatus, ApiRequest(f"requests/{_id(request_id)}"))


def requests(run_id: Id | None, state: str | None, limit: int) -> Plan[list[RequestStatus]]:
    return _many(RequestStatus, "requests", {"run": None if run_id is None else _id(run_id), "state": state}, limit)


def items(request_id: Id, limit: int) -> Plan[list[dict[str, Any]]]:
    found = yield from _many(ApiResponse, f"requests/{_id(request_id)}/items", {}, limit)
    return [item.model_dump() for item in found]


def ballot(
    seen: RequestStatus,
    decision: Decision,
    narrow: Mapping[str, object] | None,
    exclude: Sequence[Id],
    valid_for: int | None,
    reason: str,
) -> dict[str, object]:
    """Return the body of a vote, which names the digest of the request as the voter saw it."""
    chosen = {"narrow": _exact(narrow or {}), "exclude": [_id(item) for item in exclude], "reason": reason}
    validity = {} if valid_for is None else {"valid_for": valid_for}
    return {"digest": seen.digest, "decision": decision, **chosen, **validity}


def vote(seen: RequestStatus, body: dict[str, object]) -> Plan[RequestStatus]:
    """Send a vote, with the warnings that the voter saw.

    An approval is refused if the request has a warning that `seen` lacks. A request that came from a list says nothing
    of warnings.
    """
    warnings = (seen.model_extra or {}).get("warnings")
    return _one(RequestStatus, ApiRequest(f"requests/{seen.id}/votes", body={**body, "warnings": warnings}))


def preview(seen: RequestStatus, body: dict[str, object]) -> Plan[FinalCall]:
    return _one(FinalCall, ApiRequest(f"requests/{seen.id}/preview", body=body))


def revoke(request_id: Id, reason: str) -> Plan[RequestStatus]:
    return _one(
        RequestStatus, ApiRequest(f"requests/{_id(request_id)}/revoke", body={"reason": reason}, can_repeat=False)
    )


def _one(shape: type[A], api_request: ApiRequest) -> Plan[A]:
    return shape.model_validate((yield api_request))


def _many(shape: type[A], path: str, filters: Mapping[str, object], limit: int) -> Plan[list[A]]:
    found: list[A] = []
    cursor = None
    while True:
        page = yield ApiRequest(path, {**filters, "limit": min(limit - len(found), _PAGE), "cursor": cursor})
        found += map(shape.model_validate, page["items"])
        cursor = page["next"]
        if not cursor or len(found) >= limit:
            return found


def _polled(
    seen: A, path: str, query: Mapping[str, object], is_enough: Callable[[A], bool], timeout: float | None
) -> Plan[A]:
    """Poll until `is_enough` or the timeout, and return the latest status. It always looks at least once."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    while True:
        wait = round(min(max(deadline - time.monotonic(), 0), LONGEST_POLL_SECONDS), 3)
        seen = yield from _one(
            type(seen), ApiRequest(path, {**query, "wait": wait}, waits_out_rate_limit=timeout is None)
        )
        if is_enough(seen) or time.monotonic() >= deadline:
            return seen


def checked_key(key: str | None) -> str:
    """Return the checked idempotency key, or a new one. A new one covers only this client's own retries."""
    if key is None:
        return str(uuid4())
    if not (
        isinstance(key, str) and key.strip() == key and key.isascii() and key.isprintable() and 0 < len(key) <= 255
    ):
        raise ValueError(f"key= must be a str of 1 to 255 printable ASCII characters with no outer space, not {key!r}.")
    return key


def _id(given: Id) -> str:
    try:
        return str(UUID(str(given)))
    except ValueError:
        raise ValueError(f"{codec.shorten(str(given), 100)!r} is not an id.") from None


def _exact(value: object) -> codec.Json:
    return round_trip.as_json(dict(value) if isinstance(value, Mapping) else value, omit_unset=True)
