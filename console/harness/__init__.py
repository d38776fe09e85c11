"""The way in for `narrows.testing`. It reads no `NARROWS_HOME`, database, broker or `narrows.toml`."""

from console.harness import setup
from narrows.testing.backend import Backend


def open_backend() -> Backend:
    setup.configure()
    # Models can be imported only once Django is set up.
    from console.harness.backend import InProcess

    return InProcess()
