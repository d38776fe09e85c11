"""What follows when a caller dies, stalls, fails or loses the server."""

from typing import Annotated

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from narrows import Idempotent, Lower, NarrowsError, NotApplied, OutcomeUnknown, Pending, current_call
from narrows.apps import attempt, leasing
from narrows.client import Conflict, Unavailable
from narrows_server.approvals.models import Request
from narrows_server.engine.actions import escalation_answers, run_control
from narrows_server.runs.models import Attempt, Call
from tests.apps.conftest import Killed


class Bank:
    """A target. `before` and `after` are raised around the next effect."""

    def __init__(self):
        self.effects, self.before, self.after = [], None, None


def refunds(app, lookup=None, **options):
    @app.write(target="payment/{payment_id}", local=["bank"], **options)
    def refund(bank, payment_id: str, cents: Annotated[int, Lower(to=1)] = 500) -> dict:
        before, after, bank.before, bank.after = bank.before, bank.after, None, None
        if before:
            raise before
        bank.effects.append(current_call().key)
        if after:
            raise after
        return {"id": current_call().key}

    if lookup is not None:

        @refund.lookup(**lookup)
        def _(bank) -> dict | None:
            return {"id": current_call().key} if current_call().key in bank.effects else None

    return refund.using(key="k", wait=0)


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture(autouse=True)
def _no_report_outlives_its_test(monkeypatch):
    monkeypatch.setattr(leasing, "_KEEP_REPORTING_SECONDS", 0)


def test_a_caller_that_dies_before_its_claim_leaves_the_grant(billing, bank):
    refund = refunds(billing.app())
    billing.approved(refund, bank, "p1")
    billing.kill("before", "/claim", refund, bank, "p1")
    billing.pass_time(60)

    refund(bank, "p1")

    assert len(bank.effects) == 1


@pytest.mark.parametrize(("when", "ending", "effects"), [("after", "/claim", 0), ("before", "/outcome", 1)])
def test_a_silent_caller_leaves_an_unknown_outcome_with_the_owner(billing, bank, when, ending, effects):
    refund = refunds(billing.app())
    billing.approved(refund, bank, "p1")
    billing.kill(when, ending, refund, bank, "p1")
    with pytest.raises(Pending, match="In progress"):
        refund(bank, "p1")

    billing.pass_time(20)

    (escalation,) = billing.escalations()
    assert (escalation.kind, escalation.owner, billing.call().state) == ("unknown_outcome", "owner", "unknown")
    with pytest.raises(OutcomeUnknown):
        refund.using(wait=None)(bank, "p1")
    assert len(bank.effects) == effects


def test_a_write_that_the_owner_rules_out_needs_a_new_approval(billing, bank, world):
    refund = refunds(billing.app(), lookup={})
    run = billing.approved(refund, bank, "p1", narrow={"cents": 200}).run
    billing.kill("after", "/claim", refund, bank, "p1")
    billing.pass_time(60)
    world.resolve(run, "not_applied")

    again = billing.approved(refund, bank, "p1")

    assert (again.proposal.sent_before, refund(bank, "p1").arguments["cents"], len(bank.effects)) == (True, 200, 1)


def test_the_same_key_looks_the_write_up_and_closes_the_owners_question(billing, bank):
    refund = refunds(billing.app(), lookup={})
    billing.approved(refund, bank, "p1")
    billing.kill("before", "/outcome", refund, bank, "p1")
    billing.pass_time(60)
    assert billing.escalations()

    assert refund(bank, "p1").receipt == {"id": bank.effects[0]}

    call = billing.call()
    assert (call.receipt_from, call.run.is_final, billing.escalations(), len(bank.effects)) == ("lookup", True, [], 1)


def test_look_up_settles_what_a_crash_left_and_runs_no_body(billing, bank):
    app = billing.app()
    refund = refunds(app, lookup={"settles": 1})
    for name, when, ending in (("done", "before", "/outcome"), ("lost", "after", "/claim")):
        billing.approved(refund.using(key=name), bank, name)
        billing.kill(when, ending, refund.using(key=name), bank, name)
    billing.pass_time(120)

    assert [status.state for status in app.look_up(bank=bank)] == ["applied", "unknown"]

    assert len(bank.effects) == 1
    assert [each.call.target for each in billing.escalations()] == ["payment/lost"]


def test_a_call_looks_up_the_unknown_write_that_holds_its_target(billing, bank):
    refund = refunds(billing.app(), lookup={})
    billing.approved(refund, bank, "p1")
    billing.kill("before", "/outcome", refund, bank, "p1")
    billing.pass_time(60)
    billing.approved(refund.using(key="next"), bank, "p1", 7)

    refund.using(key="next")(bank, "p1", 7)

    assert (len(set(bank.effects)), billing.escalations()) == (2, [])


def test_a_write_that_is_absent_is_sent_again_only_once_it_has_settled(billing, bank):
    refund = refunds(billing.app(), lookup={"settles": 300})
    billing.approved(refund, bank, "p1")
    billing.kill("after", "/claim", refund, bank, "p1")
    billing.pass_time(60)
    with pytest.raises(OutcomeUnknown):
        refund(bank, "p1")
    assert (bank.effects, len(billing.escalations())) == ([], 1)

    refund.using(wait=None)(bank, "p1")

    first, second = Attempt.objects.order_by("number")
    assert (second.started_at - first.deadline).total_seconds() >= 300
    assert (len(bank.effects), billing.escalations(), Request.objects.count()) == (1, [], 1)


def test_a_lookup_that_began_before_the_write_settled_does_not_clear_it(billing, bank, world):
    refund = refunds(billing.app(), lookup={"settles": 40})
    billing.approved(refund, bank, "p1")
    billing.kill("after", "/claim", refund, bank, "p1")
    billing.pass_time(60)

    def land_after_the_lookup(request):
        if b'"ticket"' in request.content and not bank.effects:
            bank.effects.append(billing.call().key)
            world.skip(20)

    billing.before = land_after_the_lookup
    refund(bank, "p1")

    assert (len(bank.effects), billing.call().receipt_from) == (1, "lookup")


def test_an_error_in_the_body_is_raised_and_is_an_unknown_outcome(billing, bank):
    refund, bank.after = refunds(billing.app()), TimeoutError("no reply")
    billing.approved(refund, bank, "p1")

    with pytest.raises(TimeoutError) as raised:
        refund(bank, "p1")

    assert "does not know whether refund took effect" in raised.value.__notes__[0]
    assert "TimeoutError: no reply" in billing.escalations()[0].text


def test_an_idempotent_write_is_sent_again_with_the_same_key(billing, bank):
    refund, bank.after = refunds(billing.app(), retry=Idempotent()), TimeoutError()
    billing.approved(refund, bank, "p1")

    assert bank.effects == [] and [refund(bank, "p1").key] * 2 == bank.effects  # noqa: PT018


def test_not_applied_reaches_the_caller_and_frees_the_target(billing, bank):
    refund, bank.before = refunds(billing.app()), NotApplied("Declined.")
    billing.approved(refund, bank, "p1")

    for _ in range(2):
        with pytest.raises(NotApplied, match="Declined"):
            refund(bank, "p1")
    assert (billing.call().state, billing.escalations()) == ("not_applied", [])


def test_an_interrupt_in_the_body_is_reported_and_goes_on(billing, bank):
    refund, bank.after = refunds(billing.app(), retry=Idempotent()), KeyboardInterrupt()
    billing.approved(refund, bank, "p1")

    with pytest.raises(KeyboardInterrupt):
        refund(bank, "p1")
    assert (billing.call().state, len(bank.effects)) == ("unknown", 1)


@pytest.mark.parametrize("ending", ["/calls", "/claim", "/outcome"])
def test_a_lost_answer_is_asked_for_again_and_nothing_is_doubled(billing, bank, ending):
    refund = refunds(billing.app())
    billing.approved(refund, bank, "p1")

    def lose_once(request):
        if request.url.path.endswith(ending):
            billing.after = lambda request: None
            raise httpx.ReadError("lost")

    billing.after = lose_once
    refund(bank, "p1")

    assert (len(bank.effects), Attempt.objects.get().state) == (1, "applied")


def test_a_write_that_ran_is_returned_and_logged_when_its_report_cannot_be_sent(billing, bank, caplog):
    refund = refunds(billing.app())
    billing.approved(refund, bank, "p1")
    reports = []

    def refuse(request):
        if request.url.path.endswith("/outcome"):
            reports.append(request)
            raise httpx.ConnectError("refused")

    billing.before = refuse
    assert refund(bank, "p1").receipt == {"id": bank.effects[0]}
    assert bank.effects[0] in caplog.text

    billing.pass_time(60)
    assert billing.escalations()
    billing.api.post(reports[0].url.path, reports[0].content, "application/json")
    assert (billing.call().state, billing.call().run.is_final, billing.escalations()) == ("applied", True, [])


def test_a_caller_that_is_held_up_past_its_lease_does_not_run_that_attempt(billing, bank, monkeypatch):
    refund = refunds(billing.app())
    billing.approved(refund, bank, "p1")
    readings = iter([float("inf")])
    monkeypatch.setattr(attempt, "time", type("Stalled", (), {"monotonic": lambda: next(readings, 0)}))

    refund(bank, "p1")

    assert [each.state for each in Attempt.objects.order_by("number")] == ["not_sent", "applied"]
    assert len(bank.effects) == 1


def test_a_body_that_renews_its_lease_is_neither_sent_again_nor_ruled_out(billing, bank, world):
    refund = refunds(billing.app(), retry=Idempotent(), lookup={"settles": 1})
    billing.approved(refund, bank, "p1")
    billing.kill("after", "/claim", refund, bank, "p1")
    path, body = (
        f"/api/v1/apps/billing/calls/{billing.call().pk}/attempts/1/lease",
        {"caller": Attempt.objects.get().worker},
    )
    stops = []
    for _ in range(12):
        stops.append(billing.api.post(path, body, "application/json").json()["should_stop"])
        billing.pass_time(10)
    billing.api.post(path, body, "application/json")

    with pytest.raises(OutcomeUnknown):
        refund(bank, "p1")
    with pytest.raises(Conflict, match="still running in its caller"):
        escalation_answers.resolve(world.owner, world.catalog, billing.escalations()[0].pk, "not_applied", "Looked.")
    assert (bank.effects, stops[0], stops[-1]) == ([], False, True)


def test_a_cancelled_runs_unknown_write_can_be_looked_up_and_is_not_sent_again(billing, bank, world):
    refund = refunds(billing.app(), retry=Idempotent(), lookup={})
    run = billing.approved(refund, bank, "p1").run
    billing.kill("after", "/claim", refund, bank, "p1")
    run_control.cancel(world.owner, run.pk, "Stop.")
    billing.pass_time(60)

    with pytest.raises(OutcomeUnknown):
        refund(bank, "p1")
    bank.effects.append(billing.call().key)
    assert refund(bank, "p1").receipt == {"id": bank.effects[0]}
    assert (len(bank.effects), billing.escalations()) == (1, [])


_FAULTS = st.tuples(
    st.sampled_from(["kill", "lose", "raise"]),
    st.sampled_from(["before", "after"]),
    st.integers(1, 5),
    st.sampled_from([0, 20, 100, 1_000]),
)


def test_no_sequence_of_faults_repeats_a_write_or_hides_one_from_the_owner(billing, world):
    names = iter(range(1_000))

    @settings(max_examples=25)
    @given(st.sampled_from([None, {}, {"settles": 30}]), st.lists(_FAULTS, min_size=1, max_size=4))
    def check(lookup, faults):
        name, bank = f"p{next(names)}", Bank()
        refund = refunds(billing.app(), lookup).using(key=name)
        call_id = billing.approved(refund, bank, name).call_id
        for fault, when, nth, seconds in faults:
            billing.sent.clear()

            def strike(request, fault=fault, nth=nth):
                if len(billing.sent) >= nth:
                    raise Killed if fault == "kill" else httpx.ReadError("lost")

            setattr(*((bank, when, TimeoutError()) if fault == "raise" else (billing, when, strike)))
            with pytest.raises((Killed, Unavailable, NarrowsError, TimeoutError, StopIteration)):  # noqa: PT012
                refund(bank, name)
                raise StopIteration
            billing.before = billing.after = lambda request: None
            billing.pass_time(seconds)
            for request in Request.objects.filter(call=call_id, state="pending"):
                world.vote(request)
        billing.pass_time(300)

        call = Call.objects.get(pk=call_id)
        assert len(bank.effects) <= 1
        assert (call.state == "unknown") == call.escalations.filter(state="open", kind="unknown_outcome").exists()
        assert call.state in (("applied", "unknown") if bank.effects else ("waiting", "unknown", "not_applied"))

    check()
