"""The fixed rules. Each finding has its correction, or says why there is no clear one."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

Column = Literal["price", "grams", "barcode", "title"]


class Row(BaseModel):
    """One variant. As in the export, only a product's first row has its title."""

    handle: str
    variant: str
    title: str
    sku: str
    price: str
    grams: str
    barcode: str

    @property
    def name(self) -> str:
        return f"{self.handle} ({self.variant})"


class Offer(BaseModel):
    """What the supplier says of a SKU. A blank says nothing."""

    price: str
    grams: str
    barcode: str


@dataclass(frozen=True)
class Finding:
    row: Row
    column: Column
    why: str
    after: str | None = None
    """None if the rules cannot tell what is right."""
    offer: Offer | None = None

    @property
    def name(self) -> str:
        return f"{self.row.name}: {self.column}"


@dataclass(frozen=True)
class Review:
    findings: dict[str, Finding]
    unmatched: dict[str, str]
    """The rows that could not be compared with the supplier's list, and why."""


def review(rows: Sequence[Row], offers: Mapping[str, Sequence[Offer]]) -> Review:
    findings, unmatched, uses = [], {}, Counter(row.sku for row in rows)
    for row in rows:
        if (tidy := " ".join(row.title.split())) != row.title:
            findings.append(Finding(row, "title", "A title has single spaces between its words.", tidy))
        if not row.sku:
            unmatched[row.name] = "It has no SKU."
        elif uses[row.sku] > 1:
            unmatched[row.name] = f"{uses[row.sku]} variants have the SKU {row.sku}."
        elif row.sku not in offers:
            unmatched[row.name] = f"The supplier does not list {row.sku}."
        elif len(offers[row.sku]) > 1:
            unmatched[row.name] = f"The supplier lists {row.sku} more than once, with different values."
        else:
            findings += _compare(row, offers[row.sku][0])
    return Review({finding.name: finding for finding in findings}, unmatched)


def _compare(row: Row, offer: Offer) -> Iterator[Finding]:
    if offer.price and offer.price != row.price:
        if not _is_near(row.price, offer.price):
            why = f"The supplier's {offer.price} is too far from {row.price} to be trusted."
            yield Finding(row, "price", why, offer=offer)
        else:
            yield Finding(row, "price", "It differs from the supplier's retail price.", offer.price, offer)

    if offer.grams not in ("", "0", row.grams):
        yield Finding(row, "grams", "It differs from the supplier's weight.", offer.grams, offer)

    if is_gtin(row.barcode):
        if is_gtin(offer.barcode) and int(offer.barcode) != int(row.barcode):
            yield Finding(
                row, "barcode", f"{row.barcode} and the supplier's {offer.barcode} are both valid.", offer=offer
            )
    elif is_gtin(offer.barcode):
        why = "The barcode is not a valid GTIN." if row.barcode else "The barcode is missing."
        yield Finding(row, "barcode", why, offer.barcode, offer)
    else:
        yield Finding(row, "barcode", "Neither the shop nor the supplier has a valid barcode.")


def could_be_right(unclear: Finding, value: str) -> bool:
    """Whether a value may be proposed for an unclear case. It must come from the supplier's list, and be a change."""
    row, offer = unclear.row, unclear.offer
    if offer is None or value == getattr(row, unclear.column):
        return False
    if unclear.column == "barcode":
        return value == offer.barcode
    if not re.fullmatch(r"(0|[1-9][0-9]*)\.[0-9]{2}", value):
        return False
    # The supplier's price with its decimal point moved.
    return _is_near(row.price, value) and value.replace(".", "").strip("0") == offer.price.replace(".", "").strip("0")


def _is_near(price: str, other: str) -> bool:
    ours, theirs = Decimal(price or 0), Decimal(other)
    return bool(theirs) and (not ours or ours / 2 <= theirs <= ours * 2)


def is_gtin(code: str) -> bool:
    return code.isascii() and code.isdigit() and len(code) in (8, 12, 13, 14) and code[-1] == check_digit(code[:-1])


def check_digit(digits: str) -> str:
    return str(-sum(int(digit) * (1 if place % 2 else 3) for place, digit in enumerate(reversed(digits))) % 10)
