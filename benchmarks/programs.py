"""Finding, starting and waiting for real programs."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parent.parent

T = TypeVar("T")


class NotInstalled(Exception):
    pass


class GaveUp(AssertionError):
    pass


def find(*names: str, package: str, folders: Iterable[Path] = ()) -> str:
    search = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    for name in names:
        if path := shutil.which(name, path=search):
            return path
    raise NotInstalled(f"{names[0]} is not installed. On Debian: apt-get install {package}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def until(
    probe: Callable[[], T | None], what: str | Callable[[], str], seconds: float = 90, *, longest_pause: float = 0.05
) -> T:
    """The first true value of `probe()`. The limit only ends a wait that has hung."""
    began = time.monotonic()
    while not (value := probe()):
        if (waited := time.monotonic() - began) > seconds:
            raise GaveUp(f"Gave up waiting for {what() if callable(what) else what}.")
        time.sleep(min(0.05 + waited / 5, longest_pause))
    return value


class Process:
    """A command in a process group of its own, with its output in a file."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], cwd: Path, log: Path) -> None:
        self.log = log
        with log.open("wb") as output:
            self.popen = subprocess.Popen(
                command,
                env=env,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def pid(self) -> int:
        return self.popen.pid

    @property
    def output(self) -> str:
        return self.log.read_text()

    @property
    def alive(self) -> bool:
        return self.popen.poll() is None

    def says(self, text: str) -> None:
        until(lambda: text in self.output or not self.alive, lambda: f"{text!r} in:\n{self.output}")
        if text not in self.output:
            raise GaveUp(f"It ended without saying {text!r}:\n{self.output}")

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.popen.wait()

    def terminate(self) -> int:
        self.popen.terminate()
        return self.popen.wait(60)
