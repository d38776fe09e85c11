"""Why a message was not sent, in our own words.

A library's error or log line, or a server's reply, can hold the address and its secret. None is ever passed on.
"""

import logging
import re
import smtplib
import socket
import ssl
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LIBRARIES = ("apprise", "httpx", "httpcore.http11", "urllib3.connection", "urllib3.connectionpool")
_CAUSES: list[tuple[type[BaseException], str]] = [
    (TimeoutError, "The server did not answer in time."),
    (ConnectionRefusedError, "The server refused the connection."),
    (socket.gaierror, "The server's name could not be resolved."),
    (ssl.SSLCertVerificationError, "The server's TLS certificate is not trusted."),
    (ssl.SSLError, "TLS could not be agreed with the server."),
    (smtplib.SMTPAuthenticationError, "The mail server refused the name and password."),
    (smtplib.SMTPNotSupportedError, "The mail server does not offer STARTTLS, or does not offer to sign in."),
    (ConnectionError, "The server broke off the connection."),
]
_heard: ContextVar[list[str] | None] = ContextVar("heard", default=None)


class Undelivered(Exception):
    """Its text is safe to store and to show."""


def of_error(error: BaseException) -> str:
    link: BaseException | None = error
    for _ in range(10):
        if link is None:
            break
        if known := next((why for kind, why in _CAUSES if isinstance(link, kind)), None):
            return known
        link = link.__cause__ or link.__context__
    return f"Sending failed with {type(error).__name__}."


def of_status(status: int) -> str:
    return f"The server answered HTTP {status}.{' Redirects are not followed.' * (300 <= status < 400)}"


@contextmanager
def hushed() -> Iterator[list[str]]:
    """Keeps what the libraries say on this thread out of the log, and collects the causes that it reveals."""
    for name in _LIBRARIES:
        logging.getLogger(name).addFilter(_overhear)
    causes: list[str] = []
    token = _heard.set(causes)
    try:
        yield causes
    finally:
        _heard.reset(token)


def _overhear(record: logging.LogRecord) -> bool:
    if (causes := _heard.get()) is None:
        return True
    if record.name == "apprise" and record.levelno >= logging.WARNING:
        # apprise only returns False, but it logs from inside its `except`.
        if error := sys.exception():
            causes.append(of_error(error))
        elif status := re.search(r"error=(\d{3})\b", record.getMessage()):
            causes.append(of_status(int(status[1])))
    return False
