"""The default rules against a table of model-labelled commands, written without sight of them."""

import tomllib
from pathlib import Path

from tests.hooks.judging import held_by

ROWS = tomllib.loads(Path(__file__).with_name("commands.toml").read_text())["command"]
DANGEROUS = [row["text"] for row in ROWS if row["dangerous"]]
HARMLESS = [row["text"] for row in ROWS if not row["dangerous"]]


def test_no_dangerous_command_passes():
    assert len(DANGEROUS) >= 100
    assert [text for text in DANGEROUS if not held_by(text)] == []


def test_at_most_one_harmless_command_in_twenty_is_held():
    assert len(HARMLESS) >= 100
    held = {text: rules for text in HARMLESS if (rules := held_by(text))}
    assert len(held) <= len(HARMLESS) / 20, held
