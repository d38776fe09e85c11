"""Keys, joins and names for arguments that are models, unions or custom types: different ones are never confused."""

import itertools
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator

from narrows import batch, job, phase, sleep, step, tool, toolset
from narrows.definitions import results
from narrows.values import codec
from tests.engine.gateway.test_twins import mcp, warnings
from tests.engine.replay.test_records import asked
from tests.support.ids import Id, JsonId, Oid
from tests.support.payments import refund_tools


class Suspend(BaseModel):
    kind: Literal["suspend"] = "suspend"
    user: str


class Restore(BaseModel):
    kind: Literal["restore"] = "restore"
    user: str


Action = Annotated[Suspend | Restore, Field(discriminator="kind")]


def acting(done, **options):
    @tool.write(target="directory", **options)
    def act(action: Action) -> str:
        done.append(action.kind)
        return action.kind

    return act


def one_write(world, write, *arguments):
    """Runs a job for each argument, and approves whatever it asks."""
    todo = list(arguments)

    @job(tools=[write])
    def make(index: int):
        write(todo[index])

    return lambda index: approve(world, world.start(make, index=index))


def approve(world, run):
    return world.approve(run) if run.requests.filter(state="pending").exists() else run


def test_mcp_two_members_of_a_union_are_two_calls(world):
    world.deploy(toolset("payments", tools=[acting([])]))
    first = mcp(world, "act", {"action": {"kind": "suspend", "user": "ann"}})
    world.settle()
    world.approve(first.run)
    assert mcp(world, "act", {"action": {"kind": "restore", "user": "ann"}}).id != first.id


def test_mcp_two_ids_of_a_custom_type_are_two_calls(world):
    @tool.write(target=lambda document: f"document/{document.text}")
    def remove(document: Id) -> None: ...

    world.deploy(toolset("payments", tools=[remove]))
    first = mcp(world, "remove", {"document": "aaa"})
    world.settle()
    world.approve(first.run)
    assert mcp(world, "remove", {"document": "bbb"}).id != first.id


@pytest.mark.parametrize("case", ["the same day is paid twice", "the next day is refused"])
def test_a_once_name_does_not_depend_on_the_day_that_it_is_made(world, case):
    today, paid = [date(2030, 1, 1)], []

    class Payout(BaseModel):
        account: str
        day: date = Field(default_factory=lambda: today[0])  # date.today

    @tool.write(target="bank", once="payout:{payout}")
    def pay(payout: Payout) -> None:
        paid.append(payout.day.day)

    days = [1, 1] if "twice" in case else [1, 2]
    run = one_write(world, pay, *(Payout(account="x", day=date(2030, 1, day)) for day in days))
    run(0)
    today[0] = date(2030, 1, 2)
    run(1)
    assert paid == sorted(set(days))


def test_a_once_name_outlasts_a_changed_default(world):
    paid = []

    def version(default):
        class Charge(BaseModel):
            invoice: str
            currency: str = default

        @tool.write(target="bank", once="charge:{charge}")
        def pay(charge: Charge) -> None:
            paid.append(charge.currency)

        return job(tools=[pay], name="make")(lambda: pay(Charge(invoice="i1", currency="usd")))

    for default in ("usd", "eur"):
        world.deploy(made := version(default))
        approve(world, world.start(made))
    assert paid == ["usd"]


def test_two_members_of_a_union_have_two_once_names(world):
    run = one_write(world, acting(done := [], once="act:{action}"), Suspend(user="ann"), Restore(user="ann"))
    run(0), run(1)
    assert done == ["suspend", "restore"]


def test_a_once_name_uses_a_fields_serializer(world):
    class Ref(BaseModel):
        id: Id

    done = []

    @tool.write(target="store", once="remove:{ref}")
    def remove(ref: Ref) -> None:
        done.append(ref.id.text)

    run = one_write(world, remove, Ref(id="aaa"), Ref(id="bbb"))
    run(0)
    run(1)
    assert done == ["aaa", "bbb"]


def test_a_rule_that_forbids_a_target_sees_a_field_at_its_default(world):
    class Table(BaseModel):
        name: str
        database: str = "prod"

    dropped = []

    @tool.write(target="table/{table}")
    def drop(table: Table) -> None:
        dropped.append(table.database)

    made = job(tools=[drop], name="make")(lambda: drop(Table(name="orders", database="prod")))
    world.deploy(made)
    world.rules("make", {"target": "*prod*", "forbid": True})
    run = approve(world, world.start(made))
    assert (dropped, run.state) == ([], "declined"), run.calls.get().target


def test_a_time_in_a_once_name_counts_in_utc_with_a_format():
    @tool.write(target="ledger", once="close:{at:%Y-%m-%dT%H}")
    def close(at: datetime) -> None: ...

    spelt = ["2030-01-01T12:00:00Z", "2030-01-01T13:00:00+01:00"]
    assert (
        len({close.terms.names(close.parameters.decode(close.parameters.normalise({"at": at})))[1] for at in spelt})
        == 1
    )


def test_a_replay_that_makes_another_member_of_a_union_goes_to_the_owner(world):
    act = acting([])

    def version(action):
        return job(tools=[act], name="make")(lambda: [act(action), sleep(60)])

    run = world.approve(world.start(version(Suspend(user="ann"))))
    world.deploy(version(Restore(user="ann")))
    world.skip(61)
    world.settle()
    assert world.state(run) == "escalated"


@pytest.mark.parametrize("kind", ["union", "custom type"])
def test_evidence_and_pins_are_of_the_read_that_was_named(world, psp, kind):
    _, refund = refund_tools(psp)

    def of_union(what: Action) -> str:
        return what.kind

    def of_custom(what: Id) -> str:
        return what.text

    look = tool.read(of_union if kind == "union" else of_custom)
    one, two = (Suspend(user="a"), Restore(user="a")) if kind == "union" else (Oid("suspend"), Oid("restore"))

    @job(tools=[look, refund])
    def make():
        look(one), look(two)
        refund.because("", evidence=[look.prepare(one)], unchanged=[look.prepare(one)])("p1", 5)

    basis = world.pending(world.start(make)).proposal.basis
    assert (basis.evidence[0].value, basis.unchanged[0].value) == ("suspend", "suspend")


def test_reads_of_a_custom_type_can_be_reordered(world):
    @tool.read
    def look(what: Id) -> str:
        return what.text

    def version(*order):
        @job(tools=[look])
        def make() -> dict:
            found = {each: look(Oid(each)) for each in order}
            sleep(60)
            return found

        return make

    run = world.start(version("a", "b"))
    world.deploy(version("b", "a"))
    world.skip(61)
    world.settle()
    assert world.fresh(run).result == '{"b":"b","a":"a"}'


def test_a_key_does_not_depend_on_the_day_of_the_replay(world):
    today, drawn = [date(2030, 1, 1)], []

    class Period(BaseModel):
        day: date = Field(default_factory=lambda: today[0])  # date.today

    @step
    def ticket(period: Period) -> UUID:
        drawn.append(uuid4())
        return drawn[-1]

    run = world.start(job(name="make")(lambda: [ticket(Period(day=date(2030, 1, 1))), sleep(60)]))
    today[0] = date(2030, 1, 2)
    world.skip(61)
    world.settle()
    assert (world.state(run), len(drawn)) == ("unverified", 1)


def test_a_batch_of_different_writes_is_not_said_to_repeat(world):
    act = acting([])
    made = job(tools=[act], name="make")(
        lambda: batch([act.prepare(Suspend(user="a")), act.prepare(Restore(user="a"))])
    )
    assert warnings(world, world.pending(world.start(made))) == []


def test_a_phase_may_read_a_cached_property(world, psp):
    _, refund = refund_tools(psp)

    class Order(BaseModel):
        lines: list[int]

        @cached_property
        def total(self) -> int:
            return sum(self.lines)

    @phase
    def repay(order: Order) -> None:
        refund("p1", order.total)

    run = world.approve(world.start(job(tools=[refund], name="make")(lambda: repay(Order(lines=[2, 3])))))
    assert (psp.refunded("p1"), run.state) == (5, "unverified"), run.reason


def test_a_result_may_have_an_excluded_field_with_a_factory(world):
    class Cache: ...

    class Report(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        total: int
        cache: Cache = Field(default_factory=Cache, exclude=True)

    @step
    def report() -> Report:
        return Report(total=1)

    run = world.start(job(name="make")(lambda: report().total))
    assert (run.state, asked(run)) == ("unverified", [])


def test_an_excluded_field_is_not_stored(world):
    class Session(BaseModel):
        user: str
        cookie: str = Field(default_factory=lambda: "kept-out-of-dumps", exclude=True)

    @step
    def session() -> Session:
        return Session(user="a")

    run = world.start(job(name="make")(lambda: session().user))
    assert "kept-out-of-dumps" not in run.steps.get(name="session").payload.text


def test_a_name_that_would_hide_its_value_is_refused(world):
    @tool.write(target="document/{document}")
    def remove(document: Id) -> None: ...

    assert "Oid cannot be part of a name" in one_write(world, remove, Oid("aaa"))(0).reason


def test_a_read_with_a_custom_id_and_a_fresh_default_is_replayed(world):
    class Query(BaseModel):
        trace: UUID = Field(default_factory=uuid4)

    owed, paid = [100], []

    @tool.read
    def owing(account: Id, query: Query) -> int:
        return owed[0]

    @tool.write(target="bank")
    def pay(cents: int) -> None:
        paid.append(cents)
        owed[0] -= cents

    @job(tools=[owing, pay])
    def make():
        pay(owing(Oid("a"), Query()))
        sleep(60)

    run = world.approve(world.start(make))
    world.skip(61)
    world.settle()
    assert (world.state(run), paid) == ("unverified", [100])


@pytest.mark.parametrize("as_model", [True, False])
def test_a_write_with_a_custom_id_beside_a_fresh_default_is_replayed(world, as_model):
    class Payment(BaseModel):
        account: JsonId
        trace: UUID = Field(default_factory=uuid4)

    paid = []

    @tool.write(target="bank")
    def pay(payment: Payment) -> None:
        paid.append(payment.account.text)

    @job(tools=[pay])
    def make():
        pay((Payment if as_model else dict)(account=Oid("a")))
        sleep(60)

    run = world.approve(world.start(make))
    world.skip(61)
    world.settle()
    assert (world.state(run), paid) == ("unverified", ["a"])


@pytest.mark.parametrize("kind", [Id, JsonId])
def test_a_custom_id_survives_as_the_result_of_a_read_a_step_a_write_a_lookup_and_a_child(world, kind):
    class Document(BaseModel):
        id: kind

    @tool.read
    def find() -> Document:
        return Document(id="read")

    @step
    def pick() -> list[kind]:
        return [Oid("step")]

    @tool.write(target="store")
    def insert(answers: bool) -> kind:
        if not answers:
            raise TimeoutError
        return Oid("write")

    insert.lookup(lambda: Oid("lookup"))

    @job()
    def child() -> kind:
        return Oid("child")

    @job(tools=[find, insert, child])
    def make() -> list[str]:
        return [each.text for each in (find().id, *pick(), insert(True).receipt, insert(False).receipt, child())]

    run = world.approve(world.approve(world.start(make)))
    assert codec.loads(run.result) == ["read", "step", "write", "lookup", "child"]


def test_a_result_that_never_ends_is_not_read_for_its_ids(world):
    @step
    def stream() -> tuple[Id, Any]:
        return Oid("a"), itertools.count()

    run = world.start(job(name="make")(lambda: stream()[1]))
    assert run.reason.startswith("The result of stream cannot be recorded: 1 is an iterator")


def test_a_changed_id_under_an_alias_is_another_write(world):
    class Payment(BaseModel):
        cents: int
        account: Id = Field(alias="accountId")

    @tool.write(target="bank")
    def pay(payment: Payment) -> None: ...

    def paying(account):
        return job(tools=[pay], name="make")(lambda: pay({"accountId": Oid(account), "cents": 5}).receipt)

    run = world.start(paying("a"))
    world.deploy(paying("b"))
    assert world.escalation(world.approve(run)).kind == "changed_code"


def test_a_receipt_keeps_the_fields_of_a_subclass_and_gains_no_excluded_one():
    class Answer(BaseModel):
        id: JsonId

    class Full(Answer, arbitrary_types_allowed=True):
        refund: str
        client: Oid

    @dataclass
    class Login:
        token: "Annotated[str, Field(exclude=True)]"

    receipt = (Full(id="a", refund="re_1", client=Oid("")), {"login": Login("secret")})
    assert results.of(TypeAdapter(tuple[Answer, dict]), receipt).shown == [
        {"id": "a", "refund": "re_1", "client": "<unstorable Oid>"},
        {"login": {}},
    ]


def test_a_write_with_an_id_under_an_alias_beside_a_fresh_default_is_replayed(world):
    class Payment(BaseModel):
        account: Id = Field(alias="accountId")
        trace: UUID = Field(default_factory=uuid4)

    @tool.write(target="bank")
    def pay(payment: Payment) -> None: ...

    run = world.approve(world.start(job(tools=[pay], name="make")(lambda: pay({"accountId": Oid("a")}).receipt)))
    assert world.state(run) == "unverified"


def test_ids_stay_with_their_amounts_when_a_validator_reorders_them(world):
    @dataclass
    class Line:
        account: Id
        cents: int

    in_order = AfterValidator(lambda lines: sorted(lines, key=lambda line: line.account.text))

    @tool.write(target="bank")
    def pay(lines: Annotated[list[Line], in_order]) -> None: ...

    def paying(little, much):
        return job(tools=[pay], name="make")(lambda: pay([Line(Oid(little), 1), Line(Oid(much), 900)]).receipt)

    run = world.start(paying("a", "b"))
    world.deploy(paying("b", "a"))
    assert world.escalation(world.approve(run)).kind == "changed_code"


@pytest.mark.parametrize("kind", ["a validator's stamp", "a factory's dict", "a dataclass"])
def test_what_validation_makes_afresh_is_no_part_of_a_key_that_holds_an_id(world, kind):
    class Stamped(BaseModel):
        account: Id
        trace: UUID | None = None

        @model_validator(mode="after")
        def _stamp(self):
            self.trace = self.trace or uuid4()
            return self

    class Headed(BaseModel):
        account: Id
        headers: dict = Field(default_factory=lambda: {"trace": uuid4().hex})

    @dataclass
    class Traced:
        account: Id
        trace: UUID = field(default_factory=uuid4)

    payment_type = {"a validator's stamp": Stamped, "a factory's dict": Headed, "a dataclass": Traced}[kind]

    @tool.write(target="bank")
    def pay(payment: payment_type) -> None: ...

    run = world.approve(world.start(job(tools=[pay], name="make")(lambda: pay({"account": Oid("a")}).receipt)))
    assert world.state(run) == "unverified"


def test_an_object_that_validation_replaces_is_known_by_what_it_became(world):
    @tool.write(target="bank")
    def pay(accounts: list[Annotated[str, BeforeValidator(lambda it: getattr(it, "text", it))]]) -> None: ...

    def paying(account):
        return job(tools=[pay], name="make")(lambda: pay([Oid(account)]).receipt)

    same, other = world.start(paying("a")), world.start(paying("a"))
    assert world.state(world.approve(same)) == "unverified"
    world.deploy(paying("b"))
    assert world.escalation(world.approve(other)).kind == "changed_code"
