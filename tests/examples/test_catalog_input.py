"""The catalog example's CSV files, as people save them, and its rules."""

import pytest

from examples.catalog import stock
from examples.catalog.rules import Offer, Row, review
from examples.catalog.sheets import read_export, read_supplier
from narrows import Failed

HEADER = "SKU,Retail Price,Grams,Barcode\n"
EXPORT = (
    "Handle,Title,Body (HTML),Option1 Value,Option2 Value,Variant SKU,Variant Grams,Variant Price,Variant Barcode\n"
)
CODE, OTHER_CODE = "4006381333931", "036000291452"
OFFER = Offer(price="1234.50", grams="1150", barcode=CODE)
ROW = Row(handle="cap", variant="Small", title="Cap", sku="A", **dict(OFFER))


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (file := tmp_path / "list.csv").write_bytes(text.encode(encoding))
        return file

    return save


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{HEADER}A,1234.5,1150,'{CODE}".replace("\n", "\r\n"),
        f"sep=;\nPrices, winter;;;\n\nsku; retail_price ;GRAMS;Barcode\nA ;1.234,50;1\xa0150;{CODE},0\n;;;\n",
        "Barcode\tNote\tGrams\tSKU\tRetail Price\n4 006381 333931\t\t1150.0\tA\t1,234.50\n",
        f"{HEADER}A,1234.50,1150,{CODE}\n{HEADER}A,1234.5,1150,{CODE}\nTotal,2469,2300,\n",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(saved, text):
    assert read_supplier(saved(text)) == {"A": [OFFER]}


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("A,1.234,5,", "The price '1.234' is unclear"),
        ("A,$5,5,", r"The price '\$5' is unclear"),
        ("A,5,1.5,", "The weight '1.5' may be in kilograms"),
        ("A,5,5,4.00638E+12", "The barcode .* has lost digits"),
        ("A,12,50,5,", "It has 5 cells, and the header has 4"),
        ('A,"5,5,\nB,5,5,', ".* stray quotation mark"),
        (",5,5,", "The SKU is blank"),
        ("É,5,5,", "This is not UTF-8"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line_and_cause(saved, line, says):
    with pytest.raises(Failed, match=f"list.csv, line 4: {says}"):
        read_supplier(saved(f"Winter\n{HEADER}Z,1,1,\n{line}\n", "cp1252"))


def test_a_missing_column_is_named(saved):
    with pytest.raises(Failed, match=r"needs each of these once: Grams\."):
        read_supplier(saved("SKU,Retail Price,Weight,Barcode\n"))


def test_an_export_has_a_row_for_each_variant_and_none_for_an_image(saved):
    text = f'{EXPORT}cap,Cap,"<p>Warm,\nand dry</p>",Small,Red,A,90,20,\ncap,,,Large,Red,B,95,21,\ncap,,,,,,,,\n'

    rows = read_export(saved(text))

    assert [(row.name, row.title, row.price) for row in rows] == [
        ("cap (Small / Red)", "Cap", "20.00"),
        ("cap (Large / Red)", "", "21.00"),
    ]
    with pytest.raises(Failed, match=r"line 6: cap \(Large / Red\) is listed twice"):
        read_export(saved(f"{text}cap,,,Large,Red,C,95,21,\n"))


@pytest.mark.parametrize(
    ("ours", "theirs", "corrections"),
    [
        ({}, {"price": "", "grams": "0", "barcode": ""}, {}),
        ({"title": "Wool  Cap", "price": "1200.00"}, {}, {"title": "Wool Cap", "price": "1234.50"}),
        ({"grams": "0", "barcode": "4006381333932"}, {}, {"grams": "1150", "barcode": CODE}),
        ({"price": "12.34", "barcode": OTHER_CODE}, {}, {"price": None, "barcode": None}),
        ({"price": "", "barcode": ""}, {"price": "0.00", "barcode": "none"}, {"price": None, "barcode": None}),
        ({"barcode": OTHER_CODE}, {"barcode": f"0{OTHER_CODE}"}, {}),
    ],
)
def test_a_rule_corrects_only_what_is_clear(ours, theirs, corrections):
    found = review([ROW.model_copy(update=ours)], {"A": [OFFER.model_copy(update=theirs)]}).findings

    assert {finding.column: finding.after for finding in found.values()} == corrections


def test_variants_that_share_a_sku_are_not_compared():
    found = review([ROW, ROW.model_copy(update={"variant": "Large", "grams": "0"})], {"A": [OFFER]})

    assert (found.findings, set(found.unmatched.values())) == ({}, {"2 variants have the SKU A."})


@pytest.mark.parametrize("corrections", [1, 400, 1_000])
def test_the_generated_files_hold_the_faults_that_were_asked_for(tmp_path, corrections):
    rows = stock.generate(tmp_path, corrections)

    found = review(read_export(tmp_path / "products.csv"), read_supplier(tmp_path / "supplier.csv"))

    clear = [finding for finding in found.findings.values() if finding.after]
    assert (len(clear), len(found.findings) - len(clear), len(found.unmatched)) == (corrections, 2, 3)
    assert all(finding.row in rows for finding in clear[:20])
