"""Finding, starting and waiting for real programs."""

import os
import shutil
import socket
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def find(*names, package, folders=()):
    """The program's path. The test is skipped if it is not installed."""
    search = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    for name in names:
        if path := shutil.which(name, path=search):
            return path
    pytest.skip(f"{names[0]} is not installed. On Debian: apt-get install {package}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def until(probe, what, seconds=90):
    """The first true value of `probe()`. The limit only ends a test that has hung."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Gave up waiting for {what() if callable(what) else what}.")
        time.sleep(0.05)
    return value
