"""A follow-up is drafted from a call, approved word for word, sent once over SMTP, and recorded in the CRM."""

import os
import re
import smtplib
from datetime import datetime, timedelta
from email.encoders import encode_base64
from email.header import Header
from email.mime.nonmultipart import MIMENonMultipart
from email.utils import format_datetime
from typing import Annotated

import httpx
from pydantic import BaseModel, Field

from narrows import (
    Applied,
    Idempotent,
    NotApplied,
    Preview,
    Returned,
    Signal,
    Stale,
    configured_models,
    current_call,
    job,
    now,
    phase,
    remaining,
    step,
    think,
    tool,
)

crm = httpx.Client(base_url=os.environ.get("CRM_URL", "http://127.0.0.1:8102"))
mail_log = httpx.Client(base_url=os.environ.get("MAIL_URL", "http://127.0.0.1:8103"))
SMTP_HOST = os.environ.get("SMTP_HOST", "127.0.0.1")
SMTP_PORT = int(os.environ.get("SMTP_PORT", "8025"))
SMTP_TIMEOUT = 10.0
SENDER = "sales@example.com"
POLICY = """\
Write plain text, and sign it "The sales team". Say what the buyer needs and what the seller promised.
Promise nothing more. Leave out whatever the buyer asked for and the seller did not agree to."""

Id = Annotated[str, Field(pattern=r"^[a-z0-9-]+$")]
# These two go into mail headers, where a line break or a comma would add a recipient that nobody saw.
Address = Annotated[str, Field(pattern=r"^[A-Za-z0-9._+-]+@[A-Za-z0-9.-]+$")]
OneLine = Annotated[str, Field(pattern=r"^[^\p{Cc}\p{Zl}\p{Zp}]+$", max_length=200)]


class Call(BaseModel):
    id: str
    deal_id: str
    topic: str
    transcript: list[str]


class Deal(BaseModel):
    contact: str
    owner: str
    stage: str


class Draft(BaseModel):
    subject: OneLine
    body: str


class Sent(BaseModel):
    message_id: str
    sent_at: datetime


class FollowUp(BaseModel):
    message_version: int
    recipient: str
    transcript: str
    approved_by: list[str]
    sent_at: datetime
    send_key: str


rewrite = Signal("rewrite", Draft, senders=["crm"])  # The CRM's form sends it, whoever started the run.


@tool.read
def sales_call(call_id: Id) -> Call:
    """A recorded call, with its transcript."""
    return Call.model_validate_json(crm.get(f"/calls/{call_id}").raise_for_status().content)


@tool.read
def deal(deal_id: Id) -> Deal:
    """A deal's contact, owner and stage."""
    return Deal.model_validate_json(crm.get(f"/deals/{deal_id}").raise_for_status().content)


@tool.read
def sent_mail(key: str) -> Sent | None:
    """The mail server's record of the message with this send key."""
    answer = mail_log.get(f"/messages/{message_id(key)}")
    return None if answer.status_code == 404 else Sent.model_validate_json(answer.raise_for_status().content)


@tool.read
def follow_ups(deal_id: Id) -> dict[str, FollowUp]:
    """A deal's follow-ups, by the key that each was recorded with."""
    records = crm.get(f"/deals/{deal_id}/follow-ups").raise_for_status().json()
    return {key: FollowUp.model_validate(record) for key, record in records.items()}


# No retry=: SMTP delivers a repeat again. No run may send a second follow-up to one call, hence once=.
@tool.destructive(
    target="deal/{deal_id}",
    summary="Send the follow-up to {to}",
    once="follow-up:{call_id}",
    identity=SENDER,
)
def send_email(deal_id: Id, call_id: Id, version: int, to: Address, subject: OneLine, body: str) -> Sent:
    """Send one plain-text mail. It cannot be recalled."""
    sent = Sent(message_id=message_id(current_call().key), sent_at=now())
    # Base64 by name: a library can change the default for UTF-8 to an encoding under which the body gains a line break.
    message = MIMENonMultipart("text", "plain", charset="utf-8")
    message.set_payload(body.encode())
    encode_base64(message)
    message["From"], message["To"], message["Date"] = SENDER, to, format_datetime(sent.sent_at)
    message["Message-ID"] = f"<{sent.message_id}>"
    # Encoded whole, so that a subject which looks like =?utf-8?…?= arrives as it was shown.
    message["Subject"] = Header(subject, "utf-8", header_name="Subject").encode()
    try:
        smtp = smtplib.SMTP(SMTP_HOST, SMTP_PORT, local_hostname="example.com", timeout=SMTP_TIMEOUT)
    except OSError as error:
        raise NotApplied(f"The mail server cannot be reached: {error}") from None
    with smtp:
        try:
            smtp.send_message(message, SENDER, [to])
        except (smtplib.SMTPSenderRefused, smtplib.SMTPRecipientsRefused, smtplib.SMTPDataError) as error:
            raise NotApplied(f"The mail server refused it: {error}") from None
    return sent


@send_email.preview
def who_gets_it(to: str, version: int) -> Preview:
    return Preview(before={"mail": "not sent"}, after={"mail": f"version {version} sent"}, blast_radius=f"Only {to}")


@send_email.lookup(settles=timedelta(minutes=5))  # After a timeout this comes first. Absent for so long means lost.
def in_the_mail_log() -> Sent | None:
    return sent_mail(current_call().key)


send_email.read_back(in_the_mail_log)


@tool.write(target="deal/{deal_id}", summary="Record the follow-up on {deal_id}", retry=Idempotent())
def record_follow_up(deal_id: Id, record: FollowUp) -> FollowUp:
    """Add a sent mail to the deal's history in the CRM."""
    headers = {"Idempotency-Key": current_call().key}
    answer = crm.post(f"/deals/{deal_id}/follow-ups", json=record.model_dump(mode="json"), headers=headers)
    if answer.is_client_error:
        raise NotApplied(answer.text)
    return FollowUp.model_validate_json(answer.raise_for_status().content)


@record_follow_up.preview
def one_more(deal_id: str) -> Preview:
    count = len(follow_ups(deal_id))
    return Preview(before={"follow-ups": count}, after={"follow-ups": count + 1}, blast_radius="One deal")


@record_follow_up.lookup
@record_follow_up.read_back
def in_the_crm(deal_id: str) -> FollowUp | None:
    return follow_ups(deal_id).get(current_call().key)


@send_email.watch(on_change="escalate")
@record_follow_up.watch(on_change="escalate")
def same_deal(deal_id: str) -> Deal:
    return deal(deal_id)


@step
def draft_from(call: Call) -> Draft:
    """Plain code, and no model: it lists what the buyer needs and what the seller promised."""

    def said(opening: str) -> str:
        return "".join(f"\n- {line.removeprefix(opening)}" for line in call.transcript if line.startswith(opening))

    parts = ["Hello,", "Thank you for the call."]
    if needs := said("Buyer: We need "):
        parts.append(f"You need:{needs}")
    if promises := said("Seller: I will "):
        parts.append(f"We will:{promises}")
    return Draft(subject=" ".join(f"Next steps: {call.topic}".split()), body="\n\n".join([*parts, "The sales team"]))


@step
def has_a_model() -> bool:
    """Recorded, so that a run which waits keeps to its route if the setting changes."""
    return bool(configured_models())


def first_draft(call: Call) -> tuple[Draft, str]:
    """With what the approver should know about where it came from."""
    why = "It lists the needs and promises that the transcript states."
    if has_a_model():
        draft = think(Draft, "Write the follow-up mail.", name="draft", evidence={"The call": call}, policy=POLICY)
        if not (extra := unsupported(draft, call)):
            return draft, "A model wrote it. Each figure and address in it is from the call: check the words."
        why += f" A model's draft was set aside, since the call does not support: {', '.join(extra)[:200]}."
    return draft_from(call), why


def unsupported(draft: Draft, call: Call) -> list[str]:
    """Its figures, links and addresses that are not from the topic, the seller's promises or the buyer's needs."""

    def specifics(*texts: str) -> set[str]:
        words = (word.strip(".,;:!?()\"'") for text in texts for word in text.split())
        return {word for word in words if re.search(r"\d|\w[@.]\w\w|://", word)}

    stated = [line for line in call.transcript if line.startswith(("Seller: I will ", "Buyer: We need "))]
    unnumbered = re.sub(r"(?m)^\s*\d[.)] ", "", draft.body)
    return sorted(specifics(draft.subject, unnumbered) - specifics(call.topic, *stated))


@phase
def review_and_send(call: Call) -> FollowUp:
    current, (draft, why), version = deal(call.deal_id), first_draft(call), 1
    while True:
        remaining("Send the mail, then record it in the CRM.")
        send = send_email.because(why, evidence={"The call": call, "The deal": current})
        try:
            return record_of(send(call.deal_id, call.id, version, current.contact, draft.subject, draft.body))
        except Returned as returned:
            remaining(f"{current.owner} is to rewrite version {version}: {returned.reason}")
            if (rewritten := rewrite.wait(timedelta(days=2))) is None:
                raise
            if deal(call.deal_id) != current:  # No request was open to watch it.
                raise Stale("The deal changed while the mail was being rewritten.") from None
            draft, version, why = rewritten, version + 1, f"Rewritten after the comment: {returned.reason}"


@job(tools=[sales_call, deal, sent_mail, send_email, record_follow_up], owner="sales-operations")
def sales_follow_up(call_id: Id) -> FollowUp:
    """Follow a sales call up by mail."""
    call = sales_call(call_id)
    record = review_and_send(call)
    remaining("The mail is sent. Record it in the CRM.")
    note = record_follow_up.because("The mail has gone out.", evidence={"The mail log": sent_mail(record.send_key)})
    return note(call.deal_id, record).receipt


@sales_follow_up.done_when(within=30)
def sent_and_recorded(call_id: str) -> bool:
    """The mail server has the message, and the CRM has a record with its send key."""
    recorded = {record.send_key for record in follow_ups(sales_call(call_id).deal_id).values()}
    return any(sent.key in recorded and sent_mail(sent.key) for sent in send_email.applied())


def record_of(sent: Applied[Sent]) -> FollowUp:
    return FollowUp(
        message_version=sent.arguments["version"],
        recipient=sent.arguments["to"],
        transcript=sent.arguments["call_id"],
        approved_by=list(sent.approvers),
        sent_at=sent.receipt.sent_at,
        send_key=sent.key,
    )


def message_id(key: str) -> str:
    return f"{key}@example.com"
