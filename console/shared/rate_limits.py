"""Limiting how often an account may make requests and an address may guess. Each web process counts for itself."""

from django.http import HttpRequest
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter

from narrows.limits import limits, setting_for
from narrows.problems import TooOften
from narrows_server.principals.models import Account
from narrows_server.principals.queries import SignInExpired, by_token

counts = MemoryStorage()
_limiter = FixedWindowRateLimiter(counts)


def count_request(account: Account) -> None:
    """Count a request against the account's limit, and raise `TooOften` if it is over.

    Each person who shares an agent account has a limit of their own.
    """
    key = f"{account.pk}/{account.acts_for.pk}" if account.acts_for else str(account.pk)
    _count("requests_a_minute", key, "This account")


def count_guess(request: HttpRequest) -> None:
    """Count a try at signing in, or an invalid token, against the limit of the address that it came from."""
    _count("guesses_a_minute", request.META.get("REMOTE_ADDR", ""), "This address")


def count_oauth_start(request: HttpRequest) -> None:
    """Count a registration or a new `narrows login` against its address. It takes no tries from people who sign in."""
    _count("guesses_a_minute", f"oauth/{request.META.get('REMOTE_ADDR', '')}", "This address")


def count_oauth_request(request: HttpRequest) -> None:
    """Count a request for a token, or to revoke one, against its address. Its secret is too long to guess."""
    _count("requests_a_minute", f"oauth/{request.META.get('REMOTE_ADDR', '')}", "This address")


def bearer(request: HttpRequest, token: str) -> Account | None:
    """Return a token's account, or None, and count the request against the limit that applies."""
    try:
        account = by_token(token, request.path_info)
    except SignInExpired as expired:
        # As a guess, a script that keeps trying would stop the person from signing in at the same address.
        count_request(expired.account)
        raise
    if account:
        count_request(account)
    else:
        count_guess(request)
    return account


def _count(name: str, key: str, who: str) -> None:
    most = getattr(limits(), name)
    if not _limiter.hit(RateLimitItemPerMinute(most), name, key):
        detail = f"{who} is over the limit {name} ({most:,}; {setting_for(name)}). Try again in a minute."
        raise TooOften("too_many_requests", detail)
