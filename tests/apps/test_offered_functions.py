"""An app's functions as the adapters offer them to a model. tests/external_agents has the frameworks themselves."""

import asyncio
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Annotated

import httpx
import pytest

from narrows import App, Client, FromToken
from narrows.adapters import PerCall
from narrows.adapters.sources import offered_tools
from narrows.apps import leasing, local_values
from narrows_server.approvals.models import Request
from narrows_server.principals import tokens
from narrows_server.principals.models import Account
from narrows_server.runs.models import OutsideCall

pytestmark = pytest.mark.embedded

REFUND = {"payment_id": "p1", "cents": 900}


def refunds(app):
    @app.write(target="payment/{payment_id}", local=["db"])
    def refund(db, payment_id: str, cents: int) -> str:
        """Give money back."""
        db.append(cents)
        return "refunded"

    return refund


def offered(function, db, **options):
    return offered_tools([function], None, {"local": {"db": db}, **options})[0]


def approved(world, tool, arguments=REFUND):
    assert tool.use(arguments, "here").pause
    world.vote(Request.objects.get(state="pending"))
    return tool


def test_a_model_is_offered_neither_local_parameters_nor_functions_that_were_not_chosen():
    app = App("billing")
    refund = refunds(app)

    @app.destructive(target="x")
    def wipe() -> None: ...

    everything = offered_tools(app, None, {"local": {"db": []}})
    [chosen] = offered_tools([refund], None, {"local": {"db": []}})

    assert [each.description for each in everything] == [
        "Give money back. It changes something, and waits for approval.",
        "It cannot be undone, and waits for approval.",
    ]
    assert (chosen.name, list(chosen.schema["properties"])) == ("refund", ["payment_id", "cents", "narrows_reason"])


def test_a_wrong_use_of_tools_is_refused_with_its_remedy():
    refund, local = refunds(App("billing")), {"local": {"db": []}}
    with Client("http://127.0.0.1:1", "unused") as client:
        for source, toolset, options, words in [
            ([refund], None, {}, "db: is required. It is a local parameter"),
            ([refund], None, {"local": {"db": [], "bd": []}}, "gives 'bd'"),
            ([refund], None, {**local, "run": "r"}, "run= is for a toolset"),
            ([refund, refunds(App("other"))], None, local, "Two of these functions"),
            ([refund], "billing", local, "Call tools"),
            ([len], None, {}, "Call tools"),
            (App("billing"), None, {}, "Import the modules"),
            (client, None, {}, "Call tools"),
            (client, "payments", local, "local= is for an app"),
        ]:
            with pytest.raises((TypeError, ValueError), match=words):
                offered_tools(source, toolset, options)


def test_an_agent_pauses_at_once_and_its_app_can_wait_for_the_decision(billing, world):
    app, db = billing.app(), []
    tool = offered(refunds(app), db, on_behalf_of="second")
    call = tool.use(REFUND, "here").pause["call"]
    assert [request.method for request in billing.sent] == ["POST"]
    assert (app.wait_for_decision(call, 0), Request.objects.get().run.on_behalf_of) == (False, world.second)

    billing.while_waiting += [lambda: None, lambda: world.vote(Request.objects.get())]

    assert (app.wait_for_decision(call), db) == (True, [])
    assert (tool.use(REFUND, "here").text.startswith("Applied"), db) == (True, [900])


def test_a_bound_method_brings_its_own_object(billing, world):
    app = billing.app()

    class Payments(list):
        @app.write(target="payment/{payment_id}", local=["self"])
        def void(self, payment_id: str) -> None:
            self.append(payment_id)

    payments = Payments()
    [tool] = offered_tools([payments.void], None, {})
    approved(world, tool, {"payment_id": "p1"}).use({"payment_id": "p1"}, "here")

    assert payments == ["p1"]


def test_an_argument_from_the_token_is_filled_in_and_cannot_be_sent_by_a_model(billing, world):
    token = tokens.add_tied(Account.objects.get(username="billing"), world.second, job="billing")

    @billing.app(token=token).write(target="leave/{person}")
    def book_leave(days: int, person: Annotated[str, FromToken("person")] = "") -> None: ...

    [tool] = offered_tools([book_leave], None, {})

    assert "comes from the token" in tool.use({"days": 1, "person": "second"}, "here").text
    assert tool.use({"days": 1}, "here").pause
    assert Request.objects.get().proposal.arguments == {"days": 1, "person": "second"}
    assert billing.asked(book_leave, 2).proposal.arguments == {"days": 2, "person": "second"}


def test_a_value_is_made_for_each_body_and_hook_and_closed_before_the_report(billing, world):
    refund, events = refunds(billing.app()), []
    refund.watch(lambda db: {"rows": len(db)})
    refund.read_back(lambda: True)

    def session():
        rows = []
        yield rows
        events.append(rows)

    tool = approved(world, offered(refund, PerCall(session)))
    events.clear()
    billing.before = lambda request: events.append("report") if request.url.path.endswith("/outcome") else None
    tool.use(REFUND, "here")

    assert events == [[], [900], "report"]


def test_a_commit_that_fails_is_an_unknown_outcome_and_pauses_the_agent(billing, world, caplog):
    db = []

    def session():
        yield db
        raise ConnectionError("Lost in the commit.")

    tool = approved(world, offered(refunds(billing.app()), PerCall(session)))

    for _ in range(2):
        assert tool.use(REFUND, "here").pause["message"].startswith("Outcome unknown")
    assert (db, len(billing.escalations()), "ConnectionError: Lost in the commit." in caplog.text) == ([900], 1, True)


def test_a_value_that_cannot_be_made_is_not_applied(billing, world):
    reply = approved(world, offered(refunds(billing.app()), PerCall(lambda: 1 / 0))).use(REFUND, "here")
    assert (reply.pause, reply.is_error, billing.escalations()) == (None, True, [])
    assert "changed nothing. It was not begun, since db could not be made" in reply.text


@pytest.mark.parametrize("is_async", [False, True])
def test_an_error_that_a_context_manager_swallows_is_not_taken_for_a_result(is_async):
    async def divide(db):
        return 1 / 0

    call = local_values.bound(divide, {"db": PerCall(lambda: suppress(ZeroDivisionError))}, is_async)
    with pytest.raises(RuntimeError, match="swallowed"):
        asyncio.run(call()) if is_async else call()


def test_an_async_function_takes_every_kind_of_value_and_a_plain_one_takes_no_async_value():
    closed = []

    def plain():
        yield "value"
        closed.append("plain")

    async def generator():
        yield "value"
        closed.append("async")

    async def coroutine():
        return "value"

    async def body(db):
        return db

    for make in (plain, contextmanager(plain), generator, asynccontextmanager(generator), coroutine, lambda: "value"):
        assert asyncio.run(local_values.bound(body, {"db": PerCall(make)}, True)()) == "value"
    assert closed == ["plain", "plain", "async", "async"]
    with pytest.raises(Exception, match="only an `async def`"):
        local_values.bound(lambda db: db, {"db": PerCall(generator)}, False)()


@pytest.mark.parametrize("ending", ["/calls", "/claim", "/outcome"])
def test_an_agent_pauses_while_narrows_cannot_be_reached(billing, world, monkeypatch, ending):
    monkeypatch.setattr(leasing, "_KEEP_REPORTING_SECONDS", 0)
    db = []
    tool = approved(world, offered(refunds(billing.app()), db))

    def refuse(request):
        if request.url.path.endswith(ending):
            raise httpx.ConnectError("refused")

    billing.before = refuse
    assert "do not repeat it" in tool.use(REFUND, "here").pause["message"]
    assert db == [900] * (ending == "/outcome")


def test_arguments_that_no_longer_fit_are_not_called_undone_if_an_earlier_version_took_them(billing, world):
    old = approved(world, offered(refunds(billing.app()), []))

    @billing.app().write(target="payment/{payment_id}", local=["db"])
    def refund(db, payment_id: str, cents: int, currency: str) -> str:
        raise AssertionError

    new = offered(refund, [])
    assert new.use(REFUND, "elsewhere").text == "Nothing was done. refund: currency: is required."
    assert new.use(REFUND, "here").pause["call"] == str(OutsideCall.objects.get().id)
    applied = old.use(REFUND, "here")
    assert new.use(REFUND, "here") == applied
