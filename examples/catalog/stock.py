"""A generated catalog with a chosen number of faults, and its supplier's list. The same number gives the same files."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, product
from pathlib import Path
from random import Random

from examples.catalog.rules import Row, check_digit
from examples.catalog.sheets import EXPORT, SUPPLIER

COLOURS = ["Amber", "Chalk", "Clay", "Fern", "Indigo", "Moss", "Oat", "Plum", "Rust", "Slate", "Teal", "Umber"]
CLOTHS = ["Canvas", "Cord", "Denim", "Flannel", "Hemp", "Linen", "Merino", "Poplin", "Tweed", "Twill"]
GARMENTS = {"Apron": 220, "Cap": 90, "Coat": 1150, "Scarf": 120, "Shirt": 240, "Shorts": 280, "Smock": 430}
"""With the weight of a small one."""
ONE_SIZE = ("Apron", "Cap", "Scarf")


def generate(folder: Path, corrections: int) -> list[Row]:
    """Writes products.csv and supplier.csv, and returns what the shop holds. Five of its rows are unclear."""
    random, rows, listed = Random(7), [], []
    sound = _sound_rows(random)
    while corrections:
        rows.append(row := next(sound))
        listed.append(row.model_copy())
        corrections -= _spoil(row, random, corrections)

    unclear = [next(sound) for _ in range(5)]
    no_sku, _unlisted, listed_twice, far_off, other_barcode = unclear
    no_sku.sku = ""
    listed += [
        listed_twice,
        listed_twice.model_copy(update={"grams": str(int(listed_twice.grams) + 40)}),
        far_off.model_copy(update={"price": f"{(float(far_off.price) + 2) * 100:.2f}"}),  # In cents.
        other_barcode.model_copy(update={"barcode": _barcode(random)}),
    ]
    rows += unclear

    folder.mkdir(exist_ok=True)
    exported = ([row.handle, row.title, row.variant, row.sku, row.price, row.grams, row.barcode] for row in rows)
    _write(folder / "products.csv", EXPORT, exported)
    _write(folder / "supplier.csv", SUPPLIER, ([row.sku, row.price, row.grams, row.barcode] for row in listed))
    return rows


def _sound_rows(random: Random) -> Iterator[Row]:
    names, skus = list(product(COLOURS, CLOTHS, GARMENTS)), count(10_001)
    for colour, cloth, garment in random.sample(names, len(names)):
        title, price = f"{colour} {cloth} {garment}", 18 + GARMENTS[garment] // 8 + random.randrange(20)
        for place, size in enumerate(["One size"] if garment in ONE_SIZE else ["Small", "Medium", "Large"]):
            yield Row(
                handle=title.lower().replace(" ", "-"),
                variant=size,
                title="" if place else title,
                sku=f"{garment[:3].upper()}-{next(skus)}",
                price=f"{price}.00",
                grams=str(GARMENTS[garment] * (10 + place) // 10),
                barcode=_barcode(random),
            )


def _spoil(row: Row, random: Random, most: int) -> int:
    mistyped = row.barcode[:-1] + str((int(row.barcode[-1]) + 1) % 10)
    faults = [
        (0.35, "price", f"{int(float(row.price)) - random.randint(1, 6)}.00"),
        (0.25, "grams", random.choice(["0", str(int(row.grams) // 10)])),
        (0.2, "barcode", random.choice(["", mistyped])),
        (0.2 if row.title else 0, "title", row.title.replace(" ", "  ", 1)),
    ]
    chosen = [(column, value) for chance, column, value in faults if random.random() < chance][:most]
    for column, value in chosen:
        setattr(row, column, value)
    return len(chosen)


def _barcode(random: Random) -> str:
    digits = f"20{random.randrange(10**10):010}"  # No real product has this prefix: it is for use within a shop.
    return digits + check_digit(digits)


def _write(file: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with file.open("w", encoding="utf-8", newline="") as opened:
        csv.writer(opened).writerows([header, *rows])
