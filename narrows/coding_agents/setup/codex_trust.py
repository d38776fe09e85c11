"""Asks Codex which hooks it trusts, and has it trust ours. Codex skips a hook that it does not trust, silently."""

import json
import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from narrows.coding_agents.setup.settings import SetupError

_PATIENCE_SECONDS = 30


class ListedHook(NamedTuple):
    key: str
    """The hook's file, event and position. Trust is recorded under it."""
    path: Path
    command: str
    digest: str
    is_trusted: bool
    is_enabled: bool


def listed_hooks() -> list[ListedHook]:
    """Return the hooks that Codex finds for a session in this directory."""
    [found] = _ask("hooks/list", {"cwds": [str(Path.cwd())]})["data"]
    return [
        ListedHook(
            key=hook["key"],
            path=Path(hook["sourcePath"]).resolve(),
            command=hook.get("command") or "",
            digest=hook["currentHash"],
            is_trusted=hook["trustStatus"] in ("trusted", "managed"),
            is_enabled=hook["enabled"],
        )
        for hook in found["hooks"]
    ]


def renew(path: Path, before: list[ListedHook], our_commands: set[str]) -> None:
    """Trust our hooks in the file, and give every other hook there the standing that it had before the file changed.

    Removing a hook moves those after it to new keys.
    """
    earlier = {hook.digest: hook for hook in before if hook.path == path.resolve()}
    states: dict[str, dict[str, object]] = {}
    for hook in (hook for hook in listed_hooks() if hook.path == path.resolve()):
        was = (
            hook._replace(is_trusted=True, is_enabled=True)
            if hook.command in our_commands
            else earlier.get(hook.digest)
        )
        if was and (was.is_trusted, was.is_enabled) != (hook.is_trusted, hook.is_enabled):
            states[hook.key] = {"enabled": was.is_enabled} | ({"trusted_hash": hook.digest} if was.is_trusted else {})
    if states:
        _ask("config/batchWrite", {"edits": [{"keyPath": "hooks.state", "value": states, "mergeStrategy": "upsert"}]})


def _ask(method: str, parameters: dict[str, object]) -> Any:
    with _app_server() as process:
        _exchange(process, 1, "initialize", {"clientInfo": {"name": "narrows", "version": "1"}})
        return _exchange(process, 2, method, parameters)


@contextmanager
def _app_server() -> Iterator["subprocess.Popen[bytes]"]:
    program = shutil.which("codex")
    if program is None:
        raise SetupError("`codex` is not on the PATH, so Codex cannot be asked whether it trusts the hook.")
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [program, "app-server"], bufsize=0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
    ) as process:
        # npm's launcher passes this signal on to Codex itself, whose output then ends.
        timer = threading.Timer(_PATIENCE_SECONDS, process.terminate)
        timer.start()
        try:
            yield process
        finally:
            timer.cancel()
            process.terminate()


def _exchange(process: "subprocess.Popen[bytes]", number: int, method: str, parameters: dict[str, object]) -> Any:
    assert process.stdin
    assert process.stdout
    with suppress(OSError, ValueError):
        process.stdin.write(json.dumps({"id": number, "method": method, "params": parameters}).encode() + b"\n")
        for message in map(json.loads, process.stdout):
            if message.get("id") == number and "error" in message:
                raise SetupError(f"Codex refused {method}: {message['error'].get('message')}")
            if message.get("id") == number and "result" in message:
                return message["result"]
    raise SetupError("`codex app-server` did not answer, so Codex cannot be asked whether it trusts the hook.")
