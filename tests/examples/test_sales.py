import asyncio
import smtplib
import threading
from datetime import timedelta
from email import charset

import pytest

from examples.sales import jobs
from examples.sales.mail import MailServer
from narrows.problems import Invalid
from narrows_server.engine.actions import run_start
from narrows_server.engine.user_code.fault_points import Point
from tests.support.programs import free_port


@pytest.fixture
def call(crm, mail):
    return crm.new_call()


@pytest.fixture
def run(world, call):
    return world.start(jobs.sales_follow_up, call_id=call.id)


def records(crm):
    return list(crm.state.follow_ups["deal-1"].values())


def rewrite(world, run, **draft):
    run_start.send_signal(world.agent, world.catalog, run.id, "rewrite", draft)
    world.settle()


def test_the_draft_holds_what_was_promised_and_not_what_was_only_asked(world, mail, run):
    body = world.pending(run).proposal.arguments["body"]

    assert "- 40 scanners that keep working offline." in body
    assert "- send a quote for 40 units." in body
    assert "30%" not in body
    assert mail.state.messages == []


@pytest.fixture(autouse=True)
def _mail_is_encoded_as_after_a_notice(monkeypatch):
    """Apprise changes this default for the whole process, in any worker that sends notices."""
    monkeypatch.setitem(charset.CHARSETS, "utf-8", (charset.QP, charset.QP, "utf-8"))


def test_the_mail_that_was_shown_is_sent_once_and_the_crm_holds_its_record(world, crm, mail, run):
    shown = world.pending(run).proposal.arguments
    world.approve(run)
    assert records(crm) == []

    run = world.approve(run, by=world.second)

    [message], [record], key = mail.state.messages, records(crm), run.calls.get(tool="send_email").key
    assert run.state == "verified"
    assert (message.recipients, message.headers["Subject"], message.body) == (
        [shown["to"]],
        shown["subject"],
        shown["body"],
    )
    assert message.message_id == f"{key}@example.com"
    assert record.model_dump(exclude={"sent_at"}) == {
        "message_version": 1,
        "recipient": "purchasing@customer-1.test",
        "transcript": "call-1",
        "approved_by": ["operator"],
        "send_key": key,
    }
    assert run.created_at <= record.sent_at <= run.finished_at


def test_after_a_timeout_the_key_is_looked_up_before_anything_else(world, crm, mail, run, monkeypatch):
    kept = threading.Event()

    class TimesOutOnceItIsKept(smtplib.SMTP):
        def send(self, data):
            super().send(data)
            if isinstance(data, bytes) and data.endswith(b"\r\n.\r\n"):
                kept.wait(60)
                self.sock.settimeout(0.01)

    async def keep_it_and_never_answer(server, session, envelope):
        await MailServer.handle_DATA(mail, server, session, envelope)
        # A change that would stop a first send must not hide one that has happened.
        crm.change_deal("deal-1", {"stage": "negotiation"})
        kept.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(mail, "handle_DATA", keep_it_and_never_answer)
    monkeypatch.setattr(smtplib, "SMTP", TimesOutOnceItIsKept)

    world.approve(run)

    send, events = run.calls.get(tool="send_email"), world.events(run)
    assert send.attempts.count() == 1
    assert [kind for kind in events[events.index("call.claimed") :] if kind.startswith("call.")][:4] == [
        "call.claimed",
        "call.unknown",
        "call.looked_up",
        "call.applied",
    ]
    assert world.approve(run).state == "verified"
    assert len(mail.state.messages) == 1


@pytest.mark.parametrize("tool", ["send_email", "record_follow_up"])
@pytest.mark.parametrize("point", [Point.BEFORE_EFFECT, Point.AFTER_EFFECT, Point.AFTER_RECEIPT])
def test_a_lost_worker_leaves_one_mail_and_one_record(world, crm, mail, run, tool, point):
    world.crash(point, tool)

    world.approve(run)
    run = world.approve(run)

    assert world.disarm() == []
    assert (run.state, len(mail.state.messages), len(records(crm))) == ("verified", 1, 1)


@pytest.mark.parametrize("change", [{"owner": "west-team"}, {"stage": "lost"}, {"contact": "legal@customer-1.test"}])
def test_a_deal_that_changed_while_it_waited_goes_to_the_owner(world, crm, mail, run, change):
    world.account("sales-owner", "owner", groups=["sales-operations"])
    crm.change_deal("deal-1", change)

    run = world.approve(run)

    escalation = world.escalation(run)
    assert (run.state, escalation.kind, escalation.owner) == ("escalated", "drift", "sales-operations")
    assert [difference.after for difference in escalation.findings.changes] == list(change.values())
    assert mail.state.messages == []


def test_a_deal_that_changed_while_its_request_expired_goes_to_the_owner(world, crm, run):
    crm.change_deal("deal-1", {"stage": "lost"})

    world.skip(timedelta(hours=25))
    world.settle()

    assert world.escalation(run).kind == "drift"


def test_a_second_run_for_the_same_call_sends_nothing(world, mail, call, run):
    second = world.start(jobs.sales_follow_up, call_id=call.id)
    world.approve(run)

    assert world.approve(second).state == "declined"
    assert len(mail.state.messages) == 1


def test_a_returned_draft_waits_for_a_rewrite_which_is_reviewed_as_the_next_version(world, crm, mail, run):
    run = world.approve(run, decision="request_changes", reason="Shorter, please.")
    assert (run.waiting_for, run.remaining) == ("signal", "east-team is to rewrite version 1: Shorter, please.")

    rewrite(world, run, subject="Your quote", body="It follows tomorrow.")
    assert mail.state.messages == []
    world.approve(run)
    world.approve(run)

    assert [message.body for message in mail.state.messages] == ["It follows tomorrow."]
    assert [record.message_version for record in records(crm)] == [2]


def test_a_deal_that_changed_during_the_rewrite_gets_no_mail(world, crm, mail, run):
    world.approve(run, decision="request_changes", reason="Shorter, please.")
    crm.change_deal("deal-1", {"stage": "lost"})

    rewrite(world, run, subject="Your quote", body="It follows tomorrow.")

    assert (world.state(run), run.requests.count(), mail.state.messages) == ("declined", 1, [])


def test_a_returned_draft_that_nobody_rewrites_is_declined(world, mail, run):
    world.approve(run, decision="request_changes", reason="Shorter, please.")

    world.skip(timedelta(days=3))
    world.settle()

    assert (world.state(run), mail.state.messages) == ("declined", [])


@pytest.mark.parametrize(
    "topic",
    [
        "scanners\r\nBcc: other@example.com",
        "=?utf-8?q?scanners=0D=0ABcc:_other@example.com?=",
        "Größe, 価格 and " + "a long line " * 12,
    ],
)
def test_text_from_the_call_stays_text_in_the_headers(world, mail, call, topic):
    call.topic = topic
    run = world.start(jobs.sales_follow_up, call_id=call.id)
    shown = world.pending(run).proposal.arguments["subject"]

    world.approve(run)

    [message] = mail.state.messages
    assert (message.headers["Subject"], message.recipients) == (shown, ["purchasing@customer-1.test"])
    assert "Bcc" not in message.headers


def test_a_rewrite_with_a_line_break_in_its_subject_is_refused(world, run):
    with pytest.raises(Invalid, match="subject"):
        rewrite(world, run, subject="Quote\nBcc: other@example.com", body="Hello")


def test_a_contact_that_is_two_addresses_is_never_put_to_a_person(world, crm, call):
    crm.change_deal("deal-1", {"contact": "a@example.com, b@example.com"})

    run = world.start(jobs.sales_follow_up, call_id=call.id)

    assert (run.state, run.requests.count()) == ("failed", 0)
    assert "to: String should match" in run.reason


def test_a_refused_recipient_is_not_applied(world, crm, mail, call):
    crm.change_deal("deal-1", {"contact": "purchasing@customer.invalid"})

    run = world.approve(world.start(jobs.sales_follow_up, call_id=call.id))

    assert (run.calls.get().state, mail.state.messages) == ("not_applied", [])
    assert "550" in run.reason


def test_a_mail_server_that_is_down_is_not_an_unknown_outcome(world, run, monkeypatch):
    monkeypatch.setattr(jobs, "SMTP_PORT", free_port())

    run = world.approve(run)

    assert run.calls.get().state == "not_applied"
    assert "cannot be reached" in run.reason
