"""Holds a message's two transactions: one takes it with its channel's lease, and one records how the attempt went.

The message is sent between them, with nothing locked. A worker that dies there has used an attempt, and another sends
the message again under the same id once the lease lapses.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Max, Min, Q

from narrows_server.approvals.notices import incidents, queries
from narrows_server.approvals.notices.failures import Undelivered
from narrows_server.approvals.notices.message_content import Item, MessageContent
from narrows_server.approvals.notices.models import Channel, Delivery, Message, Notice
from narrows_server.approvals.notices.states import MessageState, Rung
from narrows_server.database import clock
from narrows_server.principals.queries import rights_of
from narrows_server.runs.queries import sees

LEASE = timedelta(seconds=60)
PAUSES = [timedelta(seconds=seconds) for seconds in (10, 30, 120, 300, 900, 1_800, 3_600)]
MOST_ATTEMPTS = len(PAUSES) + 1
MOST_ATTEMPTS_TO_RESOLVE = MOST_ATTEMPTS + 72
"""A resolve is then tried hourly for three days, because its incident goes on ringing."""
BURST_ENDS_AFTER = timedelta(seconds=2)
LONGEST_BURST = timedelta(seconds=20)
MOST_IN_A_MESSAGE = 500
KEPT_FOR = timedelta(days=30)

_LOST = "A worker was lost while it was sending."


@dataclass(frozen=True)
class OutgoingMessage:
    """A message that this worker has taken to send."""

    channel: Channel
    message: Message
    content: MessageContent
    notices: Sequence[Notice]


def take(channel_id: int) -> OutgoingMessage | None:
    """Lease the channel and return its next message, or None if none is ready or another worker has the lease."""
    while True:
        # A transaction for each message, since on SQLite a long one would hold up every run.
        with transaction.atomic():
            channel = _lock_channel(channel_id)
            now = clock.now()
            if channel is None or (channel.leased_until and channel.leased_until > now):
                return None
            if channel.is_pager:
                incidents.queue_resolves(channel, now)
            # What is new goes first, so that one reader's retries hold up nobody else.
            message = _new_message(channel, now) or _due_message(channel, now)
            if message is None:
                return None
            deliveries = _unanswered_deliveries(message, now)
            notices = [delivery.notice for delivery in deliveries]
            if not (deliveries or message.is_test or message.resolves) or (message.reader and not message.reader.email):
                message.state = MessageState.DROPPED
            elif _is_out_of_attempts(message):
                message.state = MessageState.FAILED
                _note_failure(channel, now, _LOST)
            else:
                message.attempts, message.due_at = message.attempts + 1, now + LEASE
                channel.lease, channel.leased_until = channel.lease + 1, now + LEASE
                if channel.is_pager:
                    incidents.note_trigger(message, notices, now)
            message.save()
            channel.save()
        if message.state == MessageState.WAITING:
            items = sorted(map(_item, deliveries), key=lambda item: item.deadline or item.opened_at)
            content = MessageContent(message.id, message.created_at, items, settings.NARROWS_URL)
            return OutgoingMessage(channel, message, content, notices)


def record(outgoing: OutgoingMessage, failure: Undelivered | None) -> None:
    """Record how an attempt went.

    No failure means that the message was sent. A worker that has lost the lease changes neither message nor channel.
    """
    with transaction.atomic():
        message = outgoing.message
        channel = _lock_channel(outgoing.channel.pk)
        now = clock.now()
        if channel is None:
            return
        if channel.lease != outgoing.channel.lease:
            if channel.is_pager:
                # This trigger may have arrived after another worker's resolve, and opened the incident again.
                incidents.note_trigger(message, outgoing.notices, now)
            return
        if channel.is_pager and (failure is None or failure.is_certain):
            incidents.note_answer(message, outgoing.notices)
        channel.leased_until = None
        if failure is None:
            message.state = MessageState.SENT
            channel.sent_at, channel.failures = now, 0
        else:
            _note_failure(channel, now, str(failure))
            if failure.retry_after:
                channel.leased_until = now + failure.retry_after  # A rate limit is on the channel, not on one message.
            if _is_out_of_attempts(message):
                message.state = MessageState.FAILED
            else:
                message.due_at = now + PAUSES[min(message.attempts, len(PAUSES)) - 1]
        message.save()
        channel.save()
        over = [MessageState.SENT, MessageState.FAILED, MessageState.DROPPED]
        old = channel.messages.filter(state__in=over, due_at__lt=now - KEPT_FOR)
        Message.objects.filter(pk__in=list(old.values_list("pk", flat=True)[:100])).delete()


def _lock_channel(channel_id: int) -> Channel | None:
    # no_key, or a rung's deliveries would wait for this lock while they hold their run's.
    return Channel.objects.select_for_update(no_key=True).filter(pk=channel_id).first()


def _is_out_of_attempts(message: Message) -> bool:
    if message.resolves:
        return message.attempts >= MOST_ATTEMPTS_TO_RESOLVE
    return message.attempts >= (1 if message.is_test else MOST_ATTEMPTS)


def _note_failure(channel: Channel, now: datetime, error: str) -> None:
    channel.failures += 1
    channel.failed_at, channel.error = now, error


def _new_message(channel: Channel, now: datetime) -> Message | None:
    """Put one reader's deliveries in a message, once their burst has ended or has gone on too long.

    A pager has an incident for each notice, so its message holds one notice and waits for no burst.
    """
    unassigned = channel.deliveries.filter(message=None)
    if channel.is_pager:
        first = unassigned.order_by("id").first()
        if first is None:
            return None
        message = Message.objects.create(channel=channel, created_at=now, due_at=now)
        unassigned.filter(notice=first.notice_id).update(message=message)
        return message
    bursts = unassigned.values("reader").annotate(began=Min("created_at"), latest=Max("created_at")).order_by("began")
    ready = bursts.filter(Q(latest__lte=now - BURST_ENDS_AFTER) | Q(began__lte=now - LONGEST_BURST))
    for burst in ready[:1]:
        message = Message.objects.create(channel=channel, reader_id=burst["reader"], created_at=now, due_at=now)
        theirs = unassigned.filter(reader=burst["reader"]).order_by("id").values_list("pk", flat=True)
        Delivery.objects.filter(pk__in=list(theirs[:MOST_IN_A_MESSAGE])).update(message=message)
        return message
    return None


def _due_message(channel: Channel, now: datetime) -> Message | None:
    """Return the next message that is due. A resolve comes last, since nobody is waiting to be told of it."""
    due = channel.messages.filter(state=MessageState.WAITING, due_at__lte=now)
    return due.alias(is_resolve=~Q(resolves="")).order_by("is_resolve", "attempts", "due_at").first()


def _unanswered_deliveries(message: Message, now: datetime) -> list[Delivery]:
    """Return the highest rung of each of the message's notices that is unanswered and that its reader may still see."""
    rights = rights_of(message.reader) if message.reader else None
    highest: dict[str, Delivery] = {}
    waiting = message.deliveries.filter(queries.unanswered(now, "notice__")).order_by("rung", "id")
    large = ("notice__run__input", "notice__run__result", "notice__request__text", "notice__escalation__text")
    related = ("notice__run__on_behalf_of", "notice__request", "notice__escalation")
    for delivery in waiting.select_related(*related).defer(*large):
        notice = delivery.notice
        if rights is None or notice.run is None or sees(rights, notice.run):
            highest[notice.subject_id] = delivery
    return list(highest.values())


def _item(delivery: Delivery) -> Item:
    notice = delivery.notice
    subject = notice.request or notice.escalation
    return Item(
        kind=notice.kind,
        id=notice.subject_id,
        run=notice.run_id,
        job=notice.run.job_id if notice.run else "",
        summary=subject.summary if subject else "",
        rung=Rung(delivery.rung),
        people=[name.replace("%20", " ") for name in delivery.people.split()],
        opened_at=notice.created_at,
        deadline=notice.request.decide_by if notice.request else None,
        incident_key=notice.incident_key,
        on_behalf_of=notice.run.on_behalf_of.username if notice.run and notice.run.on_behalf_of else "",
        proved_for=notice.run.proved_for if notice.run else "",
    )
