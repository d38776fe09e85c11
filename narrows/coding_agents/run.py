"""The hook: reads one event from standard input, and lets its call go on or denies it."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from narrows.coding_agents import calls, rules_copy
from narrows.coding_agents.answers import CHECK_FIELD, DENIED, DID_NOT_RUN, WOULD_HOLD
from narrows.coding_agents.attempts import Attempts
from narrows.coding_agents.calls import Denial
from narrows.coding_agents.clients import CLIENTS, base
from narrows.coding_agents.clients.base import Client, Payload
from narrows.coding_agents.deadline import Deadline, Stopped, wait_seconds
from narrows.coding_agents.server import Server

# It is below the shortest default timeout of any client. A held call gets its own.
_USUAL_SECONDS = 30


def main(client_name: str) -> int:
    """Run the hook and return its exit code. Whatever goes wrong before a call is a denial."""
    client, deadline, is_after = CLIENTS[client_name], None, False
    try:
        try:
            deadline = Deadline(_USUAL_SECONDS)
            payload = _read_payload()
            # Cursor also runs the hooks in Claude Code's settings, and sends them its own payloads.
            is_borrowed = client.name == "claude" and "cursor_version" in payload
            if is_borrowed:
                client = CLIENTS["cursor"]
            is_after = payload["hook_event_name"] in client.after_events
            if is_after:
                _after(client, payload)
            elif _is_before(client, payload) and not (is_borrowed and _cursor_has_its_own_hook()):
                _before(client, payload, deadline)
        finally:
            if deadline:
                deadline.disarm()
    except BaseException as error:
        if is_after:
            # The call has run. A denial here would hide its result from the model.
            _say(2, f"Narrows could not record how the call ended. {_explained(error)}")
            return 1
        denial = f"{DID_NOT_RUN} {_explained(error)}"
        _say(2, denial)
        _say(1, client.answer(denial))
        return DENIED
    if not is_after:
        _say(1, client.answer(None))
    return 0


def _read_payload() -> Payload:
    try:
        payload = json.loads(sys.stdin.buffer.read())
    except ValueError:
        raise Denial("The hook's input is not JSON.") from None
    if not isinstance(payload, dict):
        raise Denial("The hook's input is not a JSON object.")
    base.text(payload, "hook_event_name")
    return payload


def _is_before(client: Client, payload: Payload) -> bool:
    """Return whether a call waits on this event. An event about a call that the hook cannot place is a denial."""
    event = payload["hook_event_name"]
    if event in client.before_events:
        return True
    if event == "PermissionRequest" or payload.keys().isdisjoint({"tool_name", "tool_input", "command"}):
        return False
    raise Denial(f"The hook for {client.title} does not know the event {event!r}.")


def _cursor_has_its_own_hook() -> bool:
    """Return whether another process is judging this same call. One approval could not let both of them pass."""
    from narrows.coding_agents.setup import settings

    return settings.is_installed(settings.LAYOUTS["cursor"])


def _before(client: Client, payload: Payload, deadline: Deadline) -> None:
    """Return once the call may run, or raise."""
    call = client.call(payload)
    if call is None:
        return
    from narrows.hook_rules import judge

    server, is_check = Server.configured(), payload.get(CHECK_FIELD)
    app, rules = rules_copy.fetch(server) if is_check else rules_copy.current(server)
    tool = call.tool if call.kind == "mcp" else ""
    action = judge.Action(
        call.kind, call.directory, client.project(payload), Path.home(), call.command, call.paths, tool
    )
    holds = judge.holds(rules, action)
    if not holds:
        # Where calls have no id, this call's after-hook would be taken for that of an equal, earlier one.
        Attempts(server).forget(client.key(payload, call))
        return
    wait = wait_seconds()
    if is_check:
        raise Denial(WOULD_HOLD)
    from narrows.coding_agents.held.approval import HeldCall
    from narrows.hook_rules import rulebook

    HeldCall(server, app, client, payload, call, holds, rulebook.read(rules).main_branches).obtain(wait, deadline)


def _after(client: Client, payload: Payload) -> None:
    """Record how each held call in the payload ended, and send what the server has not yet been told."""
    try:
        server = Server.configured()
    except Denial:
        return
    attempts, has_news = Attempts(server), False
    for ended in client.ended_calls(payload):
        try:
            call = client.call(ended)
        except Denial:
            continue
        attempt = call and attempts.find(client.key(ended, call))
        if not (call and attempt):
            continue
        ending = client.ending(ended, call)
        if call.input_digest != attempt.input_digest and ending.state != "not_applied":
            ending = calls.REWRITTEN
        if attempt.pushes and ending.state == "applied":
            from narrows.coding_agents.held import outcomes

            ending = outcomes.after_pushes(attempt.pushes, ending)
        attempts.end(client.key(ended, call), attempt, ending)
        has_news = True
    if has_news or (attempts.unreported() and not server.failed_lately):
        from narrows.coding_agents.held import reports

        reports.send(server)


def _explained(error: BaseException) -> str:
    if isinstance(error, Denial | Stopped):
        return str(error)
    return f"The hook failed with {type(error).__name__}: {error}. Ask the user to run `narrows hook check`."


def _say(descriptor: int, text: str) -> None:
    """Write a line with no buffer, so that a closed pipe cannot change the exit code as Python shuts down."""
    if text:
        with suppress(OSError):
            os.write(descriptor, f"{text}\n".encode(errors="replace"))
