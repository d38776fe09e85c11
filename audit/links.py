"""How an event is linked to the one before it."""

from datetime import UTC, datetime

from narrows import codec


def payload_digest(salt: str, text: str) -> str:
    return codec.digest(salt + text)


def event_hash(
    *, previous: str, chain: str, number: int, at: datetime, kind: str, actor: str, subject: str, payload: str
) -> str:
    moment = at.astimezone(UTC).isoformat(timespec="microseconds")
    return codec.digest(codec.dumps([previous, chain, number, moment, kind, actor, subject, payload]))
