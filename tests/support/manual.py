"""The samples and tables in the docs."""

import re

from tests.support.programs import ROOT


def samples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def table(page, heading, *, backticks=False):
    """The rows of the first table under a heading, by their first cell, with no backticks unless asked for."""
    section = (ROOT / page).read_text().split(f"# {heading}\n")[1]
    lines = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].replace("`", "`" * backticks).splitlines()[2:]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    return {row[0]: row[1:] for row in rows}
