"""The few facts about the machine that a command's meaning depends on."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from narrows.shell.words import UNKNOWN

_GIT_SECONDS = 5


class Repository(NamedTuple):
    branch: str
    """The branch that is checked out, or UNKNOWN."""
    config: tuple[tuple[str, str], ...] = ()
    """git's settings in order, with keys in lower case."""
    default_branches: tuple[str, ...] = ()
    """The branch that each remote names as its HEAD."""


class Machine:
    """A machine with no files and one branch checked out. The console judges on this, and never on the server's own."""

    def __init__(self, branch: str = UNKNOWN) -> None:
        self.branch = branch

    def environment(self) -> Mapping[str, str]:
        return {}

    def exists(self, path: str) -> bool:
        return False

    def real_path(self, path: str) -> str:
        return path

    def repository(self, folder: str) -> Repository:
        return Repository(self.branch)


class ThisMachine(Machine):
    def __init__(self) -> None:
        super().__init__()
        self._repositories: dict[str, Repository] = {}

    def environment(self) -> Mapping[str, str]:
        return os.environ

    def exists(self, path: str) -> bool:
        return os.path.exists(path)  # noqa: PTH110 - unlike Path.exists, it never raises

    def real_path(self, path: str) -> str:
        try:
            return os.path.realpath(path)
        except (OSError, ValueError):
            return path

    def repository(self, folder: str) -> Repository:
        """Ask git about the folder. Only git knows every file that its settings can come from."""
        if folder not in self._repositories:
            listed = _git(folder, "config", "--list", "-z")
            entries = [entry.partition("\n") for entry in (listed or "").split("\0") if entry]
            branch = (_git(folder, "symbolic-ref", "-q", "HEAD") or "").strip().removeprefix("refs/heads/")
            heads = _git(folder, "for-each-ref", "--format=%(symref:lstrip=3)", "refs/remotes/*/HEAD") or ""
            self._repositories[folder] = Repository(
                branch if branch and listed is not None else UNKNOWN,
                tuple((key.lower(), value) for key, _, value in entries),
                tuple(heads.split()),
            )
        return self._repositories[folder]


def _git(folder: str, *arguments: str) -> str | None:
    import subprocess  # slow to import, and needed only for a push or an alias

    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS
        )
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    return done.stdout.decode(errors="replace") if done.returncode == 0 else None
