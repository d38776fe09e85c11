"""A shop's catalog, which takes corrections that are keyed and conditional."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel, Field

from examples.catalog.rules import Column, Row
from examples.sample import Refusal, Request, Response, Service, as_json, found, key_of


class Product(BaseModel):
    rows: dict[str, Row] = {}
    staff_edits: int = 0


class Correction(BaseModel):
    handle: str
    variant: str
    column: Column
    before: str
    after: str
    staff_edits: int


class Made(Correction):
    number: int
    times_received: int = 0


class Edit(BaseModel, extra="forbid"):
    variant: str
    price: Decimal = Field(gt=0, max_digits=8, decimal_places=2)


class State(BaseModel):
    products: dict[str, Product] = {}
    corrections: dict[str, Made] = {}


class Shop(Service[State]):
    def __init__(self, file: Path | None = None) -> None:
        super().__init__(State(), file)

    def stock(self, rows: Iterable[Row]) -> None:
        """Replaces the whole catalog."""
        with self.changing() as state:
            state.products = {}
            for row in rows:
                state.products.setdefault(row.handle, Product()).rows[row.variant] = row.model_copy()

    def edit(self, handle: str, form: Mapping[str, object]) -> None:
        """What the shop's staff do."""
        edit = Edit.model_validate(form)
        with self.changing() as state:
            product = found(state.products, handle, "product")
            found(product.rows, edit.variant, "variant").price = f"{edit.price:.2f}"
            product.staff_edits += 1

    def answer(self, request: Request) -> Response:
        match request.method, request.path:
            case "GET", ["products"]:
                return as_json(self.state.products)
            case "GET", ["products", handle]:
                return as_json(found(self.state.products, handle, "product"))
            case "POST", ["corrections"]:
                return as_json(self._correct(key_of(request), Correction.model_validate_json(request.body)))
            case "GET", ["corrections", key]:
                return as_json(found(self.state.corrections, key, "correction with the key"))
        raise Refusal(404, f"There is nothing at /{'/'.join(request.path)}. Try /products.")

    def _correct(self, key: str, asked: Correction) -> Made:
        with self.changing() as state:
            if key not in state.corrections:
                product = state.products.get(asked.handle, Product())
                row = product.rows.get(asked.variant)
                if not row or (getattr(row, asked.column), product.staff_edits) != (asked.before, asked.staff_edits):
                    raise Refusal(409, f"{asked.handle} has changed since this correction was worked out.")
                setattr(row, asked.column, asked.after)
                state.corrections[key] = Made(number=len(state.corrections) + 1, **dict(asked))
            state.corrections[key].times_received += 1
            return state.corrections[key]
