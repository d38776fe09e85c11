from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, RootModel

from narrows import Applied, keys, tool


class Order(BaseModel):
    sku: str
    count: int = 1
    tags: list[str] = []
    trace: UUID = Field(default_factory=uuid4)
    client: object = Field(None, exclude=True)


class Orders(RootModel[list[Order]]):
    pass


@dataclass
class Parcel:
    content: object
    fragile: bool = False
    labels: list[str] = field(default_factory=list)


def applied(*approvers):
    return Applied(receipt=1, arguments={}, withheld={}, reason="", key="k", approvers=approvers)


def tagged():
    (order := Order(sku="a")).tags.append("gift")
    return order


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Order(sku="a", client=5), '{"Order":{"sku":"a"}}'),
        (Order(sku="a", count=1, tags=[]), '{"Order":{"sku":"a"}}'),
        (Order(sku="a", count=2), '{"Order":{"count":2,"sku":"a"}}'),
        (tagged(), '{"Order":{"sku":"a","tags":["gift"]}}'),
        (Parcel([applied("someone")], fragile=0), '{"Parcel":{"content":[{"applied":"k"}],"fragile":0}}'),
        (Orders([Order(sku="a")]), '{"Orders":[{"Order":{"sku":"a"}}]}'),
        ([{"b": 1, "a": 2}.keys(), range(2), {2, 1}], '[["b","a"],[0,1],[1,2]]'),
        ([object(), iter([1])], '["<unstorable>","<unstorable>"]'),
    ],
)
def test_a_key_has_what_was_chosen_and_no_default(value, text):
    assert keys.text(value) == text


def test_equal_values_make_one_once_name_however_they_are_spelt():
    @tool.write(target="ledger", once="charge:{at}:{amounts}:{order}")
    def charge(at: datetime, amounts: list[Decimal], order: Order) -> None: ...

    spellings = [("2030-01-01T12:00:00Z", "1.50", {}), ("2030-01-01T13:00:00+01:00", "1.5", {"count": 1})]
    names = set()
    for at, amount, more in spellings:
        given = {"at": at, "amounts": [amount], "order": {"sku": "a", "trace": str(UUID(int=0)), **more}}
        names.add(charge.terms.names(charge.parameters.decode(charge.parameters.normalise(given)))[1])
    assert names == {f'charge:2030-01-01T12:00:00Z:1.5:{{"count":1,"sku":"a","tags":[],"trace":"{UUID(int=0)}"}}'}
