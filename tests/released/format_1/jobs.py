"""The jobs of the samples beside it. Their requests are pinned to this source, so it must never change."""

from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel

from narrows import (
    Applied,
    Cron,
    Denied,
    Failed,
    Idempotent,
    Lower,
    Ordered,
    Preview,
    Signal,
    Subset,
    Toward,
    batch,
    coverage,
    current_call,
    job,
    now,
    phase,
    sleep,
    spent,
    step,
    think,
    tool,
    toolset,
)

effects = []


class Payee(BaseModel):
    """Who gets it."""

    name: str
    tags: frozenset[str] = frozenset({"b", "a"})


@tool.read
def invoice(number: int) -> dict:
    effects.append(("invoice", number))
    return {"due": "120.50"}


@tool.write(target="invoice/{number}", once="pay:{number}", retry=Idempotent(window=timedelta(hours=1)))
def pay(
    number: int,
    payee: Payee,
    amount: Annotated[Decimal, Lower(to=1)],
    speed: Annotated[Literal["slow", "fast"], Ordered("slow", "fast")] = "fast",
) -> str:
    effects.append(("pay", number, str(amount), current_call().key))
    return f"{amount:>{number}} to {vars(payee)['name']!r}"


@pay.watch
def _(number: int) -> dict:
    return {"open": True}


@pay.preview
def _(amount: Decimal) -> Preview:
    return Preview(before=0, after=amount)


@tool.destructive(target=lambda number: f"file/{number}")
def shred(number: int, pages: Annotated[list[int], Subset()]) -> int:
    if number == 13:
        raise TimeoutError("The shredder did not answer.")
    effects.append(("shred", number))
    return len(pages)


@step
def note(paid: Applied[str]) -> str:
    effects.append(("note", paid.receipt))
    return paid.receipt


@phase
def first(number: int) -> str:
    return pay(number, Payee(name="Café"), Decimal(invoice(number)["due"])).receipt


@job(tools=[invoice, pay])
def settle(number: int) -> list[str]:
    now()
    receipts = [first(number), note(pay(number + 1, Payee(name="Café"), Decimal(5)))]
    return [*receipts, pay(number + 2, Payee(name="Café"), Decimal(invoice(number + 2)["due"])).receipt]


@settle.done_when
def _() -> bool:
    return len(pay.applied()) == 3


@job(tools=[shred])
def clear_out(numbers: list[int]) -> int:
    return len(batch([shred.prepare(number, [1, 2]) for number in numbers]))


@job(tools=[clear_out, shred])
def clerk() -> str:
    return think(str, "Clear out the old files.", tools=[clear_out, shred])


@tool.write(target="pool/{pool}")
def scale(pool: str, size: Annotated[int, Toward("size")], drain: bool = True) -> int:
    effects.append(("scale", pool, size))
    return size


@scale.watch
def _(pool: str) -> dict:
    return {"size": 1}


@tool.read(attempts=1)
def load(pool: str) -> int:
    effects.append(("load", pool))
    raise ConnectionError("No answer.")


@step
def greet(payee: Payee) -> Payee:
    effects.append(("greet", payee.name))
    return payee


@step
def divide(by: int) -> float:
    effects.append(("divide", by))
    raise ZeroDivisionError("Not by that.")


@phase
def prepare(payee: Payee) -> int:
    effects.append(("prepare", payee.name))
    return scale("phase", 2).receipt


@job(tools=[scale])
def resize(pool: str, size: int) -> int:
    return scale(pool, size).receipt


go, never = Signal("go", Payee), Signal("never")


@job(tools=[load, scale, resize])
def tour() -> list:
    """Gives back what it saw on the way to its last write."""
    seen = [now()]
    sleep(60)
    spent("0.25", on="postage")
    coverage(in_scope=2, investigated=1, left={"b": "Not ours."})
    seen += [go.wait().name, never.wait(timeout=60)]
    for fail in (lambda: divide(0), lambda: load("a")):
        try:
            fail()
        except Failed as failure:
            seen.append([failure.error, failure.reason])
    try:
        scale("denied", 9)
    except Denied as denial:
        seen.append(denial.reason)
    seen += [greet(Payee(name="Café")).name, prepare(Payee(name="Café")), resize("child", 3)]
    return [*seen, scale("last", 8).receipt]


@job(tools=[])
def nap() -> str:
    sleep(timedelta(minutes=30))
    return go.wait().name


@job(tools=[], schedule=Cron("30 * * * *", tz="Europe/Berlin", input={"word": "tock"}, late_by=3_600))
def tick(word: str) -> None:
    return None


desk = toolset("desk", tools=[invoice, scale])

ALL = [settle, clear_out, clerk, tour, resize, nap, tick, desk]
