from django.db.models import QuerySet

from audit import links
from audit.models import Event


def events(chain: object) -> QuerySet[Event]:
    return Event.objects.filter(chain=str(chain)).order_by("number")


def first_fault(chain: object) -> str | None:
    """What is wrong with a chain as stored, or None. It cannot see a cut tail or a rebuilt chain."""
    previous = ""
    for number, event in enumerate(events(chain).select_related("payload").iterator(), start=1):
        if event.number != number:
            return f"Event {number} is missing."
        if event.payload_id != links.payload_digest(event.payload.salt, event.payload.text):
            return f"The payload of event {number} was changed."
        previous = links.event_hash(
            previous=previous,
            chain=event.chain,
            number=number,
            at=event.at,
            kind=event.kind,
            actor=event.actor,
            subject=event.subject,
            payload=event.payload_id,
        )
        if event.hash != previous:
            return f"Event {number} was changed."
    return None
