"""Check and clean what people and programs send to the actions."""

from collections.abc import Iterator
from contextlib import contextmanager

from narrows import limits
from narrows.problems import Invalid, TooLarge
from narrows.secret_masking import known_secrets
from narrows.values import codec, round_trip
from narrows.values.codec import Json
from narrows_server.principals.models import Account


@contextmanager
def within_limits(field: str) -> Iterator[None]:
    """Turn a limit that is exceeded in the block into an API error about this field."""
    try:
        yield
    except limits.LimitExceeded as error:
        raise TooLarge("limit_exceeded", str(error), field=field) from None


def reason(text: str, *, required: bool) -> str:
    """Return a person's reason as it is stored, with secrets masked."""
    with within_limits("reason"):
        limits.enforce("reason_characters", len(text), "The length of the reason")
    text = codec.clean(known_secrets.mask_text(text)).replace("\r\n", "\n").strip()
    if required and not text:
        raise Invalid("reason_required", "Give a reason. It is kept in the history.", field="reason")
    return text


def with_reason(what: str, reason: str) -> str:
    """Return what someone did as a sentence, which ends with their reason if they gave one."""
    return f"{what}: {reason}" if reason else f"{what}."


def stored_key(account: Account, key: str) -> str:
    """Return an idempotency key as it is stored. The keys of different accounts, or people, never collide."""
    caller = f"{account.pk}/{account.acts_for.pk}" if account.acts_for else account.pk
    return codec.digest(f"{caller}:{codec.clean(key)}")


def person_part(account: Account) -> list[Json]:
    """Return what to add to a digest that joins equal work, so that one person's agent never joins another's."""
    return [account.acts_for.pk] if account.acts_for else []


def data(value: object, field: str) -> Json:
    """Return the value as JSON data. Refuse it if it is too large, or cannot be stored exactly."""
    try:
        with within_limits(field):
            stored = round_trip.as_json(value)
            limits.enforce("argument_bytes", codec.size(stored), f"The size of {field}")
    except ValueError as error:
        raise Invalid("invalid_value", f"{field} cannot be stored: {codec.message_of(error)}", field=field) from None
    return stored
