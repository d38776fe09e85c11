"""The `narrows login` command, which gets a token by OAuth's device flow (RFC 8628) and saves it."""

import os
import sys
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import click

from narrows import saved_login
from narrows.saved_login import CLIENT_ID, Login

_DEFAULT_URL = "http://127.0.0.1:8000"
_DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
_TOO_LATE = "The code has expired. Run narrows login again."
_REFUSALS = {
    "access_denied": "The sign-in was denied in the browser. Nothing was saved.",
    "expired_token": _TOO_LATE,
    "insecure_transport": "The server gives tokens only over https, or on its own machine. Use its https:// address.",
}


class _NoAnswer(click.ClickException):
    """The server could not be reached, or has failed for now."""


@click.command()
@click.option("--url", envvar="NARROWS_URL", help="The server. Without it, NARROWS_URL or the last login's.")
@click.option("--app", metavar="NAME", default="", help="The app to use. Without it, you choose in the browser.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
def login(url: str | None, app: str, no_browser: bool) -> None:
    """Sign in through a browser, on any device, and save a token with which your agents act for you."""
    import socket

    earlier = _earlier_login()
    url = _checked(url or (earlier.url if earlier else _DEFAULT_URL))
    asked = _post(url, "device", app=app, machine=socket.gethostname())
    if "device_code" not in asked:
        raise _refusal(url, asked)
    link = _printable(asked["verification_uri_complete"])
    click.echo(f"Open this link in a browser, on any device:\n\n  {link}\n")
    click.echo(f"Check that it shows the code {_printable(asked['user_code'])}. Waiting for your answer.")
    if not no_browser and _has_browser() and link.startswith(("https://", "http://")):
        click.launch(link)

    granted = _wait_for_token(url, asked)
    try:
        path = saved_login.save(Login(url, granted["access_token"]))
    except OSError as error:
        _revoke(Login(url, granted["access_token"]))
        raise click.ClickException(f"The token could not be saved in {saved_login.folder()}: {error}") from None
    if earlier and earlier.url == url:
        _revoke(earlier)
    click.echo(_printable(f"Your agents now act for {granted['person']} in {granted['app']}. The token is in {path}."))


def _wait_for_token(url: str, asked: dict[str, Any]) -> dict[str, Any]:
    """Poll until the person answers. A short outage of the server does not end the wait."""
    interval, deadline = asked["interval"], time.monotonic() + asked["expires_in"]
    while time.monotonic() < deadline:
        time.sleep(interval)
        with suppress(_NoAnswer):
            answer = _post(url, "token", grant_type=_DEVICE_GRANT, device_code=asked["device_code"])
            if "access_token" in answer:
                return answer
            if answer.get("error") == "slow_down":
                interval += 5
            elif answer.get("error") != "authorization_pending":
                raise _refusal(url, answer)
    raise click.ClickException(_TOO_LATE)


def _post(url: str, endpoint: str, **form: str) -> dict[str, Any]:
    import httpx  # The hook shares this command line, and must start quickly.

    try:
        response = httpx.post(f"{url}/oauth/{endpoint}", data={"client_id": CLIENT_ID, **form}, timeout=30)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise _NoAnswer(f"Narrows cannot be reached at {url}: {error}. Give its address with --url.") from None
    with suppress(ValueError):
        answer = response.json()
        if isinstance(answer, dict) and not response.is_server_error:
            return answer
    raise _NoAnswer(f"{url} did not answer as Narrows does (HTTP {response.status_code}). Check the address.")


def _revoke(unwanted: Login) -> None:
    """Revoke a token that nothing will hold any more. If that fails, it stays on the person's page until it expires."""
    with suppress(_NoAnswer):
        _post(unwanted.url, "revoke", token=unwanted.token)


def _refusal(url: str, answer: dict[str, Any]) -> click.ClickException:
    why = answer.get("error_description") or answer.get("error") or "It gave no reason."
    return click.ClickException(_REFUSALS.get(str(answer.get("error"))) or _printable(f"{url} refused: {why}"))


def _earlier_login() -> Login | None:
    """Return the saved login. A damaged one counts as none, since signing in again is how it is repaired."""
    try:
        return saved_login.load()
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _checked(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return url.rstrip("/")
    raise click.BadParameter("give the server's address, such as https://narrows.example.com", param_hint="--url")


def _has_browser() -> bool:
    """Return whether a person is at this machine's own screen."""
    has_screen = sys.platform in ("darwin", "win32") or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    return has_screen and sys.stdout.isatty() and "SSH_CONNECTION" not in os.environ


def _printable(text: str) -> str:
    """Return the server's words without anything that a terminal would obey."""
    return "".join(filter(str.isprintable, text))
