"""The files in which a before-hook leaves a claimed attempt for its after-hook, which is another process.

An attempt is in `running` until its ending is known, and then in `ended` until the server has been told.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from narrows.coding_agents import files
from narrows.coding_agents.calls import Ending
from narrows.coding_agents.server import Server, is_newer_than

_KEPT_SECONDS = 30 * 86_400


class WatchedPush(NamedTuple):
    """A push whose outcome must be read from its repository, since the exit code does not show it."""

    repository: str
    source: str
    """What is pushed. It is empty if the push deletes the branch."""
    tracking: str
    """The remote-tracking branch, which git moves if the push succeeds."""
    was: str
    """Its commit before the push."""


class Attempt(NamedTuple):
    app: str
    call_id: str
    number: int
    caller: str
    client: str
    input_digest: str
    transcript: str
    tool_use_id: str
    starts_background_work: bool
    may_hide_failure: bool = False
    """Whether the command can exit 0 although a held part of it, other than a push, failed."""
    pushes: tuple[WatchedPush | None, ...] = ()
    """The pushes that the exit code says nothing of. None stands for one that cannot be checked."""


class Attempts:
    """This machine's attempts with one server and token."""

    def __init__(self, server: Server) -> None:
        self._running, self._ended = server.folder / "running", server.folder / "ended"

    def start(self, key: str, attempt: Attempt) -> None:
        files.replace(self._running / key, json.dumps(attempt._asdict()).encode())

    def forget(self, key: str) -> None:
        """Stop expecting an after-hook under this key."""
        with suppress(OSError):
            (self._running / key).unlink()

    def find(self, key: str) -> Attempt | None:
        try:
            return Attempt(**json.loads((self._running / key).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def running(self) -> Iterator[tuple[str, Attempt]]:
        for path in _kept_files(self._running):
            attempt = self.find(path.name)
            if attempt:
                yield path.name, attempt

    def end(self, key: str, attempt: Attempt, ending: Ending) -> None:
        record = {"attempt": attempt._asdict(), "ending": ending._asdict()}
        files.replace(self._ended / attempt.caller, json.dumps(record).encode())
        self.forget(key)

    def unreported(self) -> list[tuple[Attempt, Ending]]:
        found = []
        for path in _kept_files(self._ended):
            with suppress(OSError, ValueError, LookupError, TypeError):
                record = json.loads(path.read_bytes())
                found.append((Attempt(**record["attempt"]), Ending(**record["ending"])))
        return found

    def mark_reported(self, attempt: Attempt) -> None:
        (self._ended / attempt.caller).unlink(missing_ok=True)


def _kept_files(folder: Path) -> Iterator[Path]:
    """Yield the folder's records, and delete those so old that an owner has long had the outcome."""
    for path in folder.glob("[!.]*"):
        if is_newer_than(path, _KEPT_SECONDS):
            yield path
        else:
            path.unlink(missing_ok=True)
