"""A gated function, from its call to its receipt."""

import inspect
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated
from uuid import UUID, uuid4

import httpx
import pytest
from pydantic import AfterValidator, Field

from narrows import (
    App,
    DefinitionError,
    Denied,
    Duplicate,
    Env,
    Expired,
    InvalidArguments,
    Lower,
    NotApplied,
    Pending,
    Preview,
    Returned,
    Revoked,
    Stale,
    Subset,
    Toward,
    current_call,
    job,
)
from narrows.client import Invalid, NotFound, Unavailable
from narrows_server.approvals.models import Request
from narrows_server.audit.models import Payload
from narrows_server.console import startup
from narrows_server.database import clock
from narrows_server.engine.actions import apps, freeze_control, voting
from narrows_server.engine.renames import name_keeper
from narrows_server.principals import tokens
from narrows_server.principals.roles import Role
from narrows_server.runs.models import Attempt, Run, ToolVersion
from tests.support.payments import refund_job

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


@dataclass
class Receipt:
    id: str
    amount: Decimal


def refunds(app, **options):
    @app.write(target="payment/{payment_id}", summary="Refund {cents} cents", local=["db"], **options)
    def refund(db: "Session", payment_id: str, cents: Annotated[int, Lower(to=1)]) -> Receipt:
        """Give money back."""
        db.append((payment_id, cents))
        return Receipt(current_call().key, Decimal(cents) / 100)

    return refund


def stored_text():
    return "".join(
        [*Payload.objects.values_list("text", flat=True), *ToolVersion.objects.values_list("text", flat=True)]
    )


def test_a_call_waits_for_its_grant_and_then_runs_in_the_caller(billing, world):
    db = ["a private session"]

    def approve():
        assert db == ["a private session"]
        world.vote(Request.objects.get(), reason="Go ahead.")

    billing.while_waiting.append(approve)

    applied = refunds(billing.app())(db, "p1", 500)

    assert db[1:] == [("p1", 500)]
    assert (applied.receipt, applied.approvers) == (Receipt(applied.key, Decimal(5)), ("operator",))
    assert (applied.reason, applied.arguments) == ("Go ahead.", {"payment_id": "p1", "cents": 500})
    call, proposal = billing.call(), Request.objects.get().proposal
    assert (call.state, call.receipt_from, call.run.state) == ("applied", "caller", "unverified")
    assert (proposal.summary, proposal.description) == ("Refund 500 cents", "Give money back.")
    assert "private session" not in stored_text()
    page = world.browser(world.operator).get(f"/requests/{Request.objects.get().pk}/").text
    assert "The caller ran it, and reported this receipt." in page
    assert "In its caller, which described this call" in page


def test_the_same_key_runs_once_from_any_process_and_with_no_worker(billing):
    db = []
    billing.approved(refunds(billing.app()).using(key="ticket-7"), db, "p1", 500)

    first, second = (refunds(billing.app()).using(key="ticket-7", wait=0)(db, "p1", cents=500) for _ in range(2))

    assert db == [("p1", 500)]
    assert first == second
    assert isinstance(second.receipt, Receipt)


def test_pending_gives_the_key_that_was_made_for_the_call(billing, world):
    refund, db = refunds(billing.app(wait=0)), []
    with pytest.raises(Pending) as pending:
        refund(db, "p1", 500)
    world.vote(Request.objects.get())

    refund.using(key=pending.value.key)(db, "p1", 500)

    assert db == [("p1", 500)]


def test_two_calls_with_no_key_are_two_writes(billing):
    refund = refunds(billing.app())
    assert billing.asked(refund, [], "p1", 500) != billing.asked(refund, [], "p1", 500)


def test_a_key_is_refused_with_other_arguments(billing):
    refund, db = refunds(billing.app()).using(key="k"), []
    billing.approved(refund, db, "p1", 500)

    with pytest.raises(Invalid, match="already used for a call of refund in which cents was 500"):
        refund(db, "p1", 900)

    assert db == []


def test_a_default_that_is_made_afresh_keeps_its_first_value_under_a_key(billing):
    @billing.app().write(target="x")
    def tag(name: str, nonce: UUID = Field(default_factory=uuid4)) -> str:  # noqa: B008
        return str(nonce)

    request = billing.approved(tag.using(key="k"), "a")

    assert tag.using(key="k")("a").receipt == request.proposal.arguments["nonce"]


def test_the_body_gets_the_granted_arguments(billing):
    refund, db = refunds(billing.app()).using(key="k"), []
    request = billing.approved(refund, db, "p1", 500, narrow={"cents": 200})

    applied = refund(db, "p1", 500)

    assert db == [("p1", 200)]
    assert request.grant.summary == "Refund 200 cents"
    assert (applied.withheld["cents"].requested, applied.withheld["cents"].granted) == (500, 200)


def test_a_narrowing_that_the_callers_validators_would_change_does_not_run(billing):
    ran = []

    @billing.app().write(target="hosts")
    def restart(hosts: Annotated[list[str], AfterValidator(lambda given: sorted({*given, "a"})), Subset()]) -> None:
        ran.append(hosts)

    billing.approved(restart.using(key="k"), ["a", "b"], narrow={"hosts": ["b"]})

    with pytest.raises(NotApplied, match="was not begun"):
        restart.using(key="k")(["a", "b"])
    assert (ran, billing.call().state) == ([], "not_applied")


@pytest.mark.parametrize(("decision", "error"), [("deny", Denied), ("request_changes", Returned)])
def test_a_refusal_is_raised_every_time(billing, world, decision, error):
    refund, db = refunds(billing.app()).using(key="k"), []
    world.vote(billing.asked(refund, db, "p1", 500), decision, reason="Wrong payment.")

    for _ in range(2):
        with pytest.raises(error, match="Wrong payment"):
            refund(db, "p1", 500)
    assert db == []


def test_a_revoked_grant_does_not_run(billing, world):
    refund, db = refunds(billing.app()).using(key="k"), []
    voting.revoke(world.operator, billing.approved(refund, db, "p1", 500).pk, "No.")

    with pytest.raises(Revoked):
        refund(db, "p1", 500)
    assert db == []


def test_a_freeze_of_the_tool_stops_the_claim(billing, world):
    refund, db = refunds(billing.app(wait=0)).using(key="k"), []
    billing.approved(refund, db, "p1", 500)
    freeze_control.freeze(world.owner, startup.catalog_with_apps(), "Incident.", job="billing", tool="refund")

    with pytest.raises(Pending):
        refund(db, "p1", 500)
    assert (db, Attempt.objects.count()) == ([], 0)


def test_rules_forbid_and_grant_and_compare_decimals(billing, world):
    @billing.app(wait=0).write(target="payment/{payment_id}")
    def pay(payment_id: str, amount: Decimal) -> str:
        return "paid"

    small = {"tool": "pay", "target": "payment/*", "when": "args.amount <= 10", "count": 5}
    small["expires"] = clock.now() + timedelta(days=1)
    world.rules("billing", {"target": "payment/vip", "forbid": True}, standing=[small])

    assert pay("p1", Decimal("9.50")).approvers == ("rule:standing 0",)
    with pytest.raises(Pending):
        pay("p2", Decimal("10.50"))
    with pytest.raises(Denied):
        pay("vip", Decimal("1"))


def test_once_bars_a_repeat_under_another_key(billing):
    refund, db = refunds(billing.app(), once="refund:{payment_id}"), []
    billing.approved(refund.using(key="a"), db, "p1", 500)
    billing.approved(refund.using(key="b"), db, "p1", 400)
    refund.using(key="a")(db, "p1", 500)

    with pytest.raises(Duplicate):
        refund.using(key="b")(db, "p1", 400)
    assert db == [("p1", 500)]


def scaler(app, **options):
    @app.write(target="deployment/{name}", local=["cluster"])
    def scale(cluster, name: str, replicas: Annotated[int, Toward("replicas")]) -> int:
        cluster["seen"], cluster["replicas"] = current_call().facts, replicas
        return replicas

    @scale.watch(**options)
    def _(cluster) -> dict:
        return {"replicas": cluster["replicas"]}

    @scale.preview
    def _(cluster, replicas: int) -> Preview:
        return Preview(before=cluster["replicas"], after=replicas)

    @scale.read_back
    def _(cluster, receipt: int) -> bool:
        return cluster["replicas"] == receipt

    return scale.using(wait=0)


def test_hooks_run_in_the_caller_with_its_local_values(billing, world):
    scale, cluster = scaler(billing.app()).using(key="k"), {"replicas": 10}
    request = billing.approved(scale, cluster, "web", 2, narrow={"replicas": 6})

    scale(cluster, "web", 2)

    assert (request.proposal.facts, request.proposal.preview.after) == ({"replicas": 10}, 2)
    assert cluster == {"replicas": 6, "seen": {"replicas": 10}}
    assert billing.call().read_back == "confirmed"
    assert "made one for the call as requested" in world.browser(world.operator).get(f"/requests/{request.pk}/").text


def test_a_changed_fact_is_asked_about_again_or_raised(billing):
    scale, cluster = scaler(billing.app()).using(key="k"), {"replicas": 10}
    billing.approved(scale, cluster, "web", 2)
    cluster["replicas"] = 20

    assert billing.asked(scale, cluster, "web", 2).proposal.facts == {"replicas": 20}

    strict = scaler(billing.app(), on_change="raise").using(key="other")
    billing.approved(strict, cluster, "db", 2)
    cluster["replicas"] = 30
    with pytest.raises(Stale, match="20"):
        strict(cluster, "db", 2)
    assert cluster == {"replicas": 30}


def test_facts_that_were_read_before_another_write_do_not_count(billing):
    scale, cluster = scaler(billing.app()), {"replicas": 10}
    billing.approved(scale.using(key="a"), cluster, "web", 2)
    billing.approved(scale.using(key="b"), cluster, "web", 5)

    def overtake(request):
        if b'"ticket"' in request.content:
            billing.before = lambda request: None
            scale.using(key="b")(cluster, "web", 5)

    billing.before = overtake

    assert billing.asked(scale.using(key="a"), cluster, "web", 2).proposal.facts == {"replicas": 5}
    assert cluster["replicas"] == 5


def test_a_hook_that_keeps_failing_fails_the_call_and_names_the_cause(billing):
    with pytest.raises(Exception, match=r"could not be proposed.*KeyError"):
        scaler(billing.app())({}, "web", 2)
    assert not Request.objects.exists()


def test_a_write_that_does_not_read_back_is_applied_and_goes_to_the_owner(billing):
    refund, db = refunds(billing.app()), []
    refund.read_back(lambda: False)
    billing.approved(refund.using(key="k"), db, "p1", 500)

    assert refund.using(key="k")(db, "p1", 500).receipt.amount == 5
    assert [each.kind for each in billing.escalations()] == ["read_back"]


def test_credentials_and_the_callers_secrets_stay_out_of_the_record(billing, monkeypatch):
    monkeypatch.setenv("PSP_API_KEY", "sk_live_4eC39HqLyjWDarjtT1zdp7dc")

    @billing.app().write(target="x")
    def leak(note: str = "") -> dict:
        return {"used": current_call().credentials, "key": "sk_live_4eC39HqLy" + "jWDarjtT1zdp7dc"}

    leak.credentials(lambda: "minted-for-one-attempt")
    billing.approved(leak.using(key="k"))

    assert leak.using(key="k")().receipt["used"] == "minted-for-one-attempt"
    assert b"sk_live" not in b"".join(request.content for request in billing.sent)
    assert "minted-for" not in stored_text()
    with pytest.raises(InvalidArguments, match="secret"):
        leak("sk_live_4eC39HqLyjWDarjtT1zdp7dc")


def test_other_code_needs_its_own_approval(billing, world):
    db = []
    old = billing.approved(refunds(billing.app()).using(key="k"), db, "p1", 500)

    billing.asked(refunds(billing.app(), version=2).using(key="k"), db, "p1", 500)

    assert (db, world.state(old)) == ([], "stale")
    assert "option version" in world.fresh(old).reason


def test_a_caller_that_was_waiting_cannot_spend_the_grant_of_another_version(billing):
    db = []
    billing.while_waiting.append(
        lambda: billing.approved(refunds(billing.app(), version=2).using(key="k"), db, "p1", 5)
    )

    with pytest.raises(Stale, match="Another version"):
        refunds(billing.app()).using(key="k")(db, "p1", 5)
    assert db == []


def test_a_dependency_that_changes_during_the_wait_is_asked_about_again(billing, world, monkeypatch):
    monkeypatch.setenv("REGION", "eu")
    refund, db = refunds(billing.app(), depends_on=[Env("REGION")]), []

    def approve_and_move():
        world.vote(Request.objects.get())
        monkeypatch.setenv("REGION", "us")

    billing.while_waiting += [approve_and_move, lambda: world.vote(Run.objects.get(), "deny", reason="Not there.")]

    with pytest.raises(Denied):
        refund(db, "p1", 500)
    assert db == []


def test_a_renamed_tool_keeps_its_keys_and_its_rules(billing, world):
    db = []
    billing.approved(refunds(billing.app()).using(key="k"), db, "p1", 500)
    refunds(billing.app()).using(key="k")(db, "p1", 500)
    world.rules("billing", {"tool": "refund", "forbid": True})

    @billing.app().write(target="payment/{payment_id}", formerly="refund")
    def give_back(payment_id: str, cents: int) -> dict:
        raise AssertionError

    assert give_back.using(key="k")("p1", 500).arguments["cents"] == 500
    with pytest.raises(Denied):
        give_back("p2", 500)


def test_nobody_is_asked_again_until_the_caller_comes_back(billing):
    refund, db = refunds(billing.app()).using(key="k"), []
    billing.approved(refund, db, "p1", 500)

    billing.pass_time(3_600)

    assert [request.state for request in Request.objects.all()] == ["expired"]
    assert billing.asked(refund, db, "p1", 500).number == 2
    assert db == []


def test_a_call_whose_caller_never_comes_back_ends(billing):
    refund = refunds(billing.app()).using(key="k")
    billing.asked(refund, [], "p1", 500)

    billing.pass_time(9 * 86_400)

    assert (billing.call().run.state, billing.escalations()) == ("declined", [])
    with pytest.raises(Expired):
        refund([], "p1", 500)


def test_an_interrupted_call_with_no_key_takes_its_request_back(billing):
    def interrupt():
        raise KeyboardInterrupt

    billing.while_waiting.append(interrupt)
    with pytest.raises(KeyboardInterrupt):
        refunds(billing.app())([], "p1", 500)

    assert Request.objects.get().state == "cancelled"


def test_reason_evidence_and_person_reach_the_request(billing, world):
    refund = refunds(billing.app()).using(
        reason="Charged twice.", evidence={"Ticket": {"id": 7}}, on_behalf_of="second"
    )

    request = billing.asked(refund, [], "p1", 500)

    basis = request.proposal.basis
    assert (basis.explanation, basis.evidence[0].title, basis.evidence[0].value) == (
        "Charged twice.",
        "Ticket",
        {"id": 7},
    )
    assert request.run.on_behalf_of == world.second


def test_nothing_runs_while_narrows_cannot_be_reached(billing):
    refund, db = refunds(billing.app()).using(key="k"), []
    billing.approved(refund, db, "p1", 500)

    def refuse(request):
        if request.url.path.endswith("/claim"):
            raise httpx.ConnectError("refused")

    billing.before = refuse
    with pytest.raises(Unavailable):
        refund(db, "p1", 500)
    assert db == []


def test_another_accounts_token_cannot_call_the_app(billing, world):
    with pytest.raises(NotFound, match="no app 'billing'"):
        refunds(billing.app(token=apps.add("command:test", "shipping")))([], "p1", 500)


def test_a_method_is_gated_with_its_object_as_a_local(billing):
    app = billing.app()

    class Payments:
        def __init__(self):
            self.done = []

        @app.write(target="payment/{payment_id}", local=["self"])
        def void(self, payment_id: str) -> "Payments":
            self.done.append(payment_id)
            return self

    payments = Payments()
    billing.approved(payments.void.using(key="k"), "p1")

    assert payments.void.using(key="k")("p1").receipt is payments
    assert payments.done == ["p1"]


def test_no_framework_can_unwrap_the_body(billing):
    refund = refunds(billing.app())
    assert (inspect.unwrap(refund), refund.__name__, refund.__doc__) == (refund, "refund", "Give money back.")


def test_a_job_cannot_call_an_apps_function(billing, world):
    refund = refunds(billing.app())

    @job(tools=[])
    def tidy() -> None:
        refund([], "p1", 5)

    assert "a replay would run it again" in world.start(tidy).reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "x", "local": ["session"]}, "not a parameter"),
        ({"target": "x", "local": "db"}, "takes a list"),
        ({"target": "{db}", "local": ["db"]}, "not a parameter"),
        ({"local": ["db"]}, "Add target="),
    ],
)
def test_a_wrong_declaration_names_its_line_and_its_fix(options, message):
    def refund(db, cents: int) -> None: ...

    with pytest.raises(DefinitionError, match=rf"test_calls.py:\d+: .*{message}"):
        App("billing").write(**options)(refund)


def test_the_apps_pages_show_its_tools(billing, world):
    browser = world.browser(world.owner)
    assert "A tool appears here with its first call." in browser.get("/jobs/billing/").text
    request = billing.asked(scaler(billing.app()), {"replicas": 3}, "web", 2)

    assert "Resume contract of <code>scale</code>" in browser.get("/jobs/billing/").text
    for path in ("/jobs/", "/freezes/", "/rules/billing/", f"/runs/{request.run_id}/", "/runs/"):
        assert "billing" in browser.get(path).text, path


def test_a_worker_does_not_miss_an_app_among_its_jobs(billing, caplog):
    billing.asked(refunds(billing.app()), [], "p1", 500)
    name_keeper.warn_of_orphaned_runs()
    assert "No live worker" not in caplog.text


def test_a_key_is_one_write_even_under_another_accounts_token(billing, world):
    db, other = [], tokens.add("command:test", world.account("billing-worker", Role.AGENT, jobs=["billing"]))
    billing.asked(refunds(billing.app()).using(key="inv-7"), db, "p1", 500)

    with pytest.raises(Invalid, match="another account"):
        refunds(billing.app(token=other)).using(key="inv-7")(db, "p1", 500)
    assert Request.objects.count() == 1


def test_a_missing_token_and_a_key_that_is_not_text_are_explained(billing, monkeypatch):
    monkeypatch.delenv("NARROWS_TOKEN", raising=False)
    with pytest.raises(ValueError, match="narrows app add billing"):
        refunds(App("billing"))([], "p1", 500)
    with pytest.raises(ValueError, match="must be a str"):
        refunds(billing.app()).using(key=7)([], "p1", 500)


def test_no_banner_says_that_an_apps_writes_are_off(billing, world, psp):
    browser = world.browser(world.operator)
    world.deploy(writes=False)
    world.worker.announce()
    assert "Writes are off" not in browser.get("/").text

    world.deploy(refund_job(psp), writes=False)
    assert "Apps still run their own approved writes." in browser.get("/").text
