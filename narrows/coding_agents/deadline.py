"""Stops the hook when its time is up, when it is signalled, or when its client has gone.

A client lets the call run if its hook times out or is killed, so the hook must always be the first to give up.
"""

import os
import select
import signal
import time

from narrows.coding_agents.calls import Denial

CLIENT_TIMEOUT_SECONDS = 86_400
"""The timeout that `install` gives a client. Gemini CLI's timer overflows at 25 days, and then expires at once."""

_LONGEST_WAIT_SECONDS = CLIENT_TIMEOUT_SECONDS - 3_600
_DEFAULT_WAIT_SECONDS = 300
_TICK_SECONDS = 0.25
_STOPPING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")]


class Stopped(BaseException):
    """The hook must end now. It is not an `Exception`, so that no library takes it for an error to retry."""


class Deadline:
    """Raises `Stopped` in the main thread, wherever it is."""

    def __init__(self, seconds: float) -> None:
        self._parent = os.getppid()
        self._is_armed = True
        self.set(seconds)
        for number in _STOPPING_SIGNALS:
            signal.signal(number, lambda *_: self._stop("The hook was told to stop."))
        signal.signal(signal.SIGALRM, lambda *_: self.check())
        signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)

    def set(self, seconds: float) -> None:
        """Allow this long from now."""
        self._ends_at = time.monotonic() + seconds

    def check(self) -> None:
        """Raise `Stopped` if the time is up or nobody is waiting for the answer."""
        if os.getppid() != self._parent or _has_no_reader():
            self._stop("The coding agent is no longer waiting for the hook.")
        if time.monotonic() > self._ends_at:
            self._stop("The hook ran out of time.")

    def disarm(self) -> None:
        """Let the process end undisturbed."""
        self._is_armed = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        # Python drops its handlers as it shuts down, and a signal would then replace the exit code.
        for number in _STOPPING_SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def _stop(self, why: str) -> None:
        if self._is_armed:
            self.disarm()
            raise Stopped(why)


def wait_seconds() -> float:
    """Return how long to wait for a decision, which is always less than the client's timeout."""
    setting = os.environ.get("NARROWS_HOOK_WAIT_SECONDS", "").strip()
    if not setting:
        return _DEFAULT_WAIT_SECONDS
    if not setting.replace(".", "", 1).isdecimal():
        raise Denial(f"NARROWS_HOOK_WAIT_SECONDS must be a number of seconds, not {setting!r}.")
    return min(float(setting), _LONGEST_WAIT_SECONDS)


def _has_no_reader() -> bool:
    """Return whether the client has closed the hook's output. The shell between the two can outlive the client."""
    output = select.poll()
    output.register(1, 0)
    return any(events & (select.POLLHUP | select.POLLERR) for _, events in output.poll(0))
