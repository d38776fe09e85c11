"""The caller protocol's requests, as plans that `narrows.client.transport` carries out. This module does no I/O."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from narrows.apps.protocol import Answers, AppInfo, Ask, CallerStatus, Claim, Message, Outcome, Renewal
from narrows.client.operations import ApiRequest, Id, Plan


def info(app: str) -> Plan[AppInfo]:
    return AppInfo.model_validate((yield ApiRequest(f"apps/{quote(app, safe='')}")))


def ask(app: str, asked: Ask, key: str = "") -> Plan[CallerStatus]:
    """Ask for a write. The same key finds the same call. With no key, an equal call that has not started is joined."""
    return _status(ApiRequest(_path(app), body=_body(asked), key=key))


def look(app: str, call_id: Id, wait: float = 0) -> Plan[CallerStatus]:
    """Return the call's status once its step is no longer `wait`, or after `wait` seconds."""
    return _status(ApiRequest(_path(app, call_id), {"wait": wait}))


def unknown(app: str) -> Plan[list[CallerStatus]]:
    """Return the caller's writes whose outcome is unknown, oldest first."""
    page: Any = yield ApiRequest(_path(app), {"state": "unknown"})
    return [CallerStatus.model_validate(item) for item in page["items"]]


def claim(app: str, call_id: Id, claimed: Claim) -> Plan[CallerStatus]:
    return _status(ApiRequest(_path(app, call_id, "claim"), body=_body(claimed)))


def answer(app: str, call_id: Id, answers: Answers) -> Plan[CallerStatus]:
    """Give the answers of hooks, and claim nothing."""
    return _status(ApiRequest(_path(app, call_id, "answers"), body=_body(answers)))


def renew(app: str, call_id: Id, number: int, renewal: Renewal) -> Plan[bool]:
    """Renew the lease on an attempt, and return whether its body should stop."""
    path = _path(app, call_id, "attempts", number, "lease")
    renewed: Any = yield ApiRequest(path, body=_body(renewal), can_repeat=False)
    return bool(renewed["should_stop"])


def report(app: str, call_id: Id, number: int, outcome: Outcome) -> Plan[CallerStatus]:
    return _status(ApiRequest(_path(app, call_id, "attempts", number, "outcome"), body=_body(outcome)))


def _path(app: str, *parts: object) -> str:
    return "/".join(quote(str(part), safe="") for part in ("apps", app, "calls", *parts))


def _body(message: Message) -> Mapping[str, object]:
    return message.model_dump(mode="json")


def _status(request: ApiRequest) -> Plan[CallerStatus]:
    return CallerStatus.model_validate((yield request))
