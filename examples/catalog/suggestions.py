"""A model's view of the cases that the rules leave unclear. The rules still bound what it may suggest."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel, Field

from examples.catalog.rules import Finding, could_be_right
from narrows import configured_models, step, think

MOST_CASES = 50

INSTRUCTIONS = """\
In each case the shop and its supplier disagree, and fixed rules could not tell which is right.
Suggest a new value for the shop where there is a good reason, such as a price that the supplier gave in cents.
Leave out any case in which you would be guessing."""


class Suggestion(BaseModel):
    case: str
    value: str = Field(max_length=20, description="A price with two decimals, or a barcode.")
    reason: str = Field(min_length=1, max_length=300)


class Suggestions(BaseModel):
    suggestions: list[Suggestion] = Field(max_length=MOST_CASES)


@step
def has_a_model() -> bool:
    """Recorded, so that a run which waits keeps to its route if the setting changes."""
    return bool(configured_models())


def suggest(unclear: Sequence[Finding]) -> tuple[list[Finding], dict[str, str]]:
    """The suggestions that the rules allow, as corrections, and a note on each case whose suggestion they do not."""
    cases = {finding.name: finding for finding in unclear[:MOST_CASES]}
    if not cases or not has_a_model():
        return [], {}
    shown = [{"case": name, "problem": f.why, "shop": f.row, "supplier": f.offer} for name, f in cases.items()]
    allowed, dropped = [], {}
    for each in think(Suggestions, INSTRUCTIONS, name="suggest", evidence={"The cases": shown}).suggestions:
        if (finding := cases.pop(each.case, None)) is None:
            continue
        if could_be_right(finding, each.value):
            why = f"Suggested by a model: {each.reason} The rules could not tell: {finding.why}"
            allowed.append(replace(finding, after=each.value, why=why))
        else:
            dropped[each.case] = f"{finding.why} A model suggested {each.value!r}, which the rules do not allow."
    return allowed, dropped
