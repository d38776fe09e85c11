"""Reading the shop's export and the supplier's list, as people save them. What is ambiguous is never guessed."""

import csv
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from examples.catalog.rules import Offer, Row
from narrows import Failed

EXPORT = ["Handle", "Title", "Option1 Value", "Variant SKU", "Variant Price", "Variant Grams", "Variant Barcode"]
SUPPLIER = ["SKU", "Retail Price", "Grams", "Barcode"]

_TOTAL = re.compile(r"\s*(grand )?totals?:?[\d\s.,]*", re.IGNORECASE)


def read_export(file: Path) -> list[Row]:
    """Shopify's layout: a row for each variant, and more for further images."""
    rows: dict[str, Row] = {}
    for where, cells in _table(file, EXPORT):
        variant = " / ".join(filter(None, (cells.get(f"option{n} value") for n in (1, 2, 3))))
        handle, sku = cells["handle"], cells["variant sku"]
        figures = _figures(where, cells["variant price"], cells["variant grams"], cells["variant barcode"])
        if not handle:
            raise Failed(f"{where}: The Handle is blank. Fill it in, or delete the line.")
        if variant or sku or figures.price:
            row = Row(handle=handle, variant=variant or "Default Title", title=cells["title"], sku=sku, **dict(figures))
            if rows.setdefault(row.name, row) is not row:
                raise Failed(f"{where}: {row.name} is listed twice. Keep one.")
    return list(rows.values())


def read_supplier(file: Path) -> dict[str, list[Offer]]:
    offers: dict[str, list[Offer]] = {}
    for where, cells in _table(file, SUPPLIER):
        offer = _figures(where, cells["retail price"], cells["grams"], cells["barcode"])
        if not cells["sku"]:
            raise Failed(f"{where}: The SKU is blank. Fill it in, or delete the line.")
        if offer not in offers.setdefault(cells["sku"], []):
            offers[cells["sku"]].append(offer)
    return offers


def _table(file: Path, columns: list[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """The rows below the header: where each is, and its cells by lower-case heading."""
    try:
        lines = file.read_text(encoding="utf-8-sig").replace("\N{NO-BREAK SPACE}", " ").split("\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Failed(f"{file.name}, line {line}: This is not UTF-8. Save the file as CSV UTF-8.") from None
    line, delimiter, header = _header(file, lines, columns)
    below = (f"{text}\n" for text in lines[line:])
    reader, top = csv.reader(below, delimiter=delimiter, strict=True, skipinitialspace=True), line
    try:
        for cells in reader:
            where, line = f"{file.name}, line {line + 1}", top + reader.line_num
            if not "".join(cells).strip() or _headings(cells) == header or _TOTAL.fullmatch(" ".join(cells)):
                continue
            if len(cells) != len(header):
                raise Failed(f"{where}: It has {len(cells)} cells, and the header has {len(header)}.")
            yield where, {heading: cell.strip() for heading, cell in zip(header, cells, strict=True)}
    except csv.Error as error:
        raise Failed(f"{file.name}, line {line + 1}: {error}. Look for a stray quotation mark.") from None


def _header(file: Path, lines: list[str], columns: list[str]) -> tuple[int, str, list[str]]:
    """Its line, delimiter and headings. A title or a note may stand above it."""
    missing = columns
    for line, text in enumerate(lines[:20], 1):
        for delimiter in ",;\t|":
            header = _headings(next(csv.reader([text], delimiter=delimiter, skipinitialspace=True)))
            lacking = [column for column in columns if header.count(column.lower()) != 1]
            if not lacking:
                return line, delimiter, header
            missing = min(missing, lacking, key=len)
    raise Failed(f"{file.name}: Its header, in lines 1 to 20, needs each of these once: {', '.join(missing)}.")


def _headings(cells: list[str]) -> list[str]:
    return [" ".join(cell.replace("_", " ").split()).lower() for cell in cells]


def _figures(where: str, price: str, grams: str, barcode: str) -> Offer:
    if re.fullmatch(r"[\d.,]+E\+?\d+", barcode, re.IGNORECASE):
        raise Failed(f"{where}: The barcode {barcode!r} has lost digits. Save that column as text.")
    if grams and _number(where, "weight", grams) % 1:
        raise Failed(f"{where}: The weight {grams!r} may be in kilograms. Write it in whole grams.")
    return Offer(
        price=price and f"{_number(where, 'price', price):.2f}",
        grams=grams and f"{_number(where, 'weight', grams):.0f}",
        barcode=re.sub(r"[.,]00?$|[\s.,']", "", barcode),  # What spreadsheets add, and Shopify's leading apostrophe.
    )


def _number(where: str, what: str, text: str) -> Decimal:
    """1234.5, 1234,5, 1,234.50 and 1.234,50 are one number. 1,234 and 1.234 could each be two."""
    plain = re.fullmatch(r"(\d+)(?:[.,](\d\d?))?", text)
    grouped = re.fullmatch(r"(\d{1,3}(?:,\d{3})+(?=\.)|\d{1,3}(?:\.\d{3})+(?=,))[.,](\d\d?)", text)
    spaced = re.fullmatch(r"(\d{1,3}(?:[\s']\d{3})+)(?:[.,](\d\d?))?", text)
    if match := plain or grouped or spaced:
        return Decimal(f"{re.sub(r'[^0-9]', '', match[1])}.{match[2] or 0}")
    raise Failed(f"{where}: The {what} {text!r} is unclear. Write it as 1234 or 1234.50, with no unit or currency.")
