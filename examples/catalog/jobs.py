"""A shop's product export is checked against its supplier's list, and the corrections are decided as one batch."""

import os
import re
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import httpx
from pydantic import BaseModel, Field, TypeAdapter

from examples.catalog import sheets
from examples.catalog.rules import Column, Finding, Offer, Row, review
from examples.catalog.suggestions import suggest
from narrows import (
    Applied,
    Idempotent,
    NotApplied,
    NotDone,
    Prepared,
    Preview,
    Stale,
    WriteTool,
    batch,
    coverage,
    current_call,
    job,
    tool,
)

shop = httpx.Client(base_url=os.environ.get("CATALOG_URL", "http://127.0.0.1:8105"))
FOLDER = Path(os.environ.get("CATALOG_FOLDER", "catalog"))
KINDS = {"price": "Prices", "grams": "Weights", "barcode": "Barcodes", "title": "Titles"}

# Whoever starts the run names the files, so a name cannot lead out of FOLDER.
FileName = Annotated[str, Field(pattern=r"^\w[\w (),.-]*$")]


class Product(BaseModel):
    rows: dict[str, Row]
    staff_edits: int  # Corrections do not count, so two of them to one product do not make each other stale.


class Report(BaseModel):
    applied: int = 0
    suggestions_applied: int = 0
    already_right: int = 0
    unclear: dict[str, str]
    refused: dict[str, str] = {}


@tool.read(attempts=1)
def exported_rows(file: FileName) -> list[Row]:
    """The variants in a product export."""
    return sheets.read_export(FOLDER / file)


@tool.read(attempts=1)
def supplier_offers(file: FileName) -> dict[str, list[Offer]]:
    """Whatever the supplier's list says of each SKU."""
    return sheets.read_supplier(FOLDER / file)


@tool.read
def live_products() -> dict[str, Product]:
    """The shop's catalog as it is now."""
    return TypeAdapter(dict[str, Product]).validate_json(shop.get("/products").raise_for_status().content)


@tool.write(
    target="product/{handle}",
    summary="Correct the {column} of {handle} ({variant})",
    group=lambda column: KINDS[column],
    retry=Idempotent(),
)
def correct_product(handle: str, variant: str, column: Column, before: str, after: str, staff_edits: int) -> int:
    """Change one value of one product in the shop."""
    return send(handle, variant, column, before, after, staff_edits)


# A tool of its own, so that a standing rule for corrections never grants a model's suggestion.
@tool.write(
    target="product/{handle}",
    summary="Change the {column} of {handle} ({variant}), as a model suggests",
    group="Suggested by a model",
    retry=Idempotent(),
)
def apply_suggestion(handle: str, variant: str, column: Column, before: str, after: str, staff_edits: int) -> int:
    """Change one value of one product in the shop, where the rules could not tell what is right."""
    return send(handle, variant, column, before, after, staff_edits)


def send(handle: str, variant: str, column: Column, before: str, after: str, staff_edits: int) -> int:
    change = {"handle": handle, "variant": variant, "column": column, "after": after}
    answer = shop.post(
        "/corrections",
        # The shop compares these two as it writes, which closes the gap after our own last look.
        json={**change, "before": before, "staff_edits": staff_edits},
        headers={"Idempotency-Key": current_call().key},
    )
    if answer.status_code == 409:
        raise NotApplied(answer.json()["error"])
    return int(answer.raise_for_status().json()["number"])


@correct_product.preview
@apply_suggestion.preview
def what_changes(column: str, before: str, after: str) -> Preview:
    return Preview(before={column: before}, after={column: after})


# Asking again would not do: the right correction may now be another, or none.
@correct_product.watch(on_change="raise")
@apply_suggestion.watch(on_change="raise")
def standing(handle: str, variant: str, column: str) -> dict[str, object]:
    answer = shop.get(f"/products/{quote(handle, safe='')}")
    if answer.status_code == 404:
        return {column: None}
    product = answer.raise_for_status().json()
    return {column: product["rows"].get(variant, {}).get(column), "staff edits": product["staff_edits"]}


@correct_product.lookup
@apply_suggestion.lookup
def by_key() -> int | None:
    answer = shop.get(f"/corrections/{current_call().key}")
    return None if answer.status_code == 404 else int(answer.raise_for_status().json()["number"])


@correct_product.read_back
@apply_suggestion.read_back
def is_in_the_shop(handle: str, variant: str, column: str, after: str) -> bool:
    return standing(handle, variant, column)[column] == after


@job(tools=[exported_rows, supplier_offers, live_products, correct_product, apply_suggestion], owner="merchandising")
def catalog_review(products: FileName = "products.csv", supplier: FileName = "supplier.csv") -> Report:
    """Check a product export against the supplier's list, and correct the shop."""
    rows, offers = exported_rows(products), supplier_offers(supplier)
    exported = review(rows, offers)
    report, todo = Report(unclear=exported.unmatched), list(exported.findings.values())
    why = f"These values in {products} break a rule, or differ from {supplier}."
    while True:
        # The export may be old, and an earlier run may have done part of this. What counts is in the shop now.
        live = live_products()
        clear, unclear = still_wrong(todo, live, offers, report)
        suggested, dropped = suggest(unclear)
        report.unclear |= dropped
        for finding in suggested:
            del report.unclear[finding.name]
        coverage(in_scope=len(rows), investigated=len(rows) - len(exported.unmatched), left=report.unclear)
        fixes = [fix(correct_product, f, live) for f in clear] + [fix(apply_suggestion, f, live) for f in suggested]
        outcomes = batch(fixes, because=why, evidence=[])

        changed = []
        for finding, outcome in zip(clear + suggested, outcomes, strict=True):
            if isinstance(outcome, Applied) and finding in suggested:
                report.suggestions_applied += 1
            elif isinstance(outcome, Applied):
                report.applied += 1
            elif isinstance(outcome, Stale | NotApplied):
                changed.append(finding)
            else:
                report.refused[finding.name] = outcome.reason
        if not changed:
            return report
        todo, why = changed, "These products were edited after the last request was made, and are checked afresh."


@catalog_review.done_when
def nothing_clear_is_left(products: str, supplier: str) -> bool:
    """Every fault in the export that has a clear correction is gone from the shop."""
    rows, offers = exported_rows(products), supplier_offers(supplier)
    exported, now = review(rows, offers), review(rows_of(live_products()), offers).findings
    if len(exported.unmatched) == len(rows):
        raise NotDone(f"No row of {products} could be compared with {supplier}.")
    if left := [name for name in exported.findings if name in now and now[name].after]:
        raise NotDone(f"Corrections not in the shop: {len(left)}, such as {left[0]}.")
    return True


def still_wrong(
    faults: list[Finding], live: dict[str, Product], offers: dict[str, list[Offer]], report: Report
) -> tuple[list[Finding], list[Finding]]:
    """The clear and the unclear, worked out from the shop's own values. All but the clear go in the report."""
    rows = rows_of(live)
    now, in_the_shop, clear, unclear = review(rows, offers), {row.name for row in rows}, [], []
    for fault in faults:
        finding, row = now.findings.get(fault.name), fault.row.name
        if finding and finding.after:
            clear.append(finding)
        elif finding:
            unclear.append(finding)
            report.unclear[fault.name] = finding.why
        elif row not in in_the_shop:
            report.unclear[row] = "It is not in the shop."
        elif row in now.unmatched:
            report.unclear[row] = now.unmatched[row]
        else:
            report.already_right += 1
    return clear, unclear


def fix(write: WriteTool[..., int], finding: Finding, live: dict[str, Product]) -> Prepared[int]:
    row, column = finding.row, finding.column
    before, edits = getattr(row, column), live[row.handle].staff_edits
    evidence: dict[str, object] = {f"The supplier's {row.sku}": finding.offer}
    if finding.offer is None:
        evidence = {"With its spaces shown": re.sub(r"\s", "·", before)}
    explained = write.because(finding.why, evidence=evidence)
    return explained.prepare(row.handle, row.variant, column, before, finding.after or "", edits)


def rows_of(live: dict[str, Product]) -> list[Row]:
    return [row for product in live.values() for row in product.rows.values()]
