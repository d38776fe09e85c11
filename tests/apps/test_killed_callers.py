"""A slice of `python -m benchmarks.callers`, and proof that its tally can fail."""

import json
import subprocess
import sys

import pytest

from benchmarks.callers import tally
from benchmarks.callers.ledger import Entry
from benchmarks.callers.plan import Fault, Trial
from tests.support.programs import ROOT

APPROVAL, EFFECT = Entry("approval", "p", 400), Entry("effect", "p", 400)


@pytest.mark.embedded
def test_killed_and_racing_callers_repeat_nothing_and_hide_nothing():
    command = [sys.executable, "-m", "benchmarks.callers", "--database", "sqlite", "--times", "1", "--lease", "2"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=400)

    assert done.returncode == 0, done.stdout + done.stderr
    figures = json.loads(done.stdout)
    assert (figures["kills"], figures["with_owner_at_end"]) == (6, 2)


@pytest.mark.parametrize(
    ("entries", "state", "with_owner", "found"),
    [
        ([APPROVAL, EFFECT], "unknown", ["p"], set()),
        ([APPROVAL, EFFECT, EFFECT], "unknown", ["p"], {"repeated", "ended_otherwise"}),
        ([EFFECT, APPROVAL], "unknown", ["p"], {"without_grant"}),
        ([APPROVAL, Entry("effect", "p", 900)], "unknown", ["p"], {"without_grant"}),
        ([APPROVAL, EFFECT], "unknown", [], {"unknown_without_owner"}),
        ([APPROVAL, EFFECT], "started", [], {"unknown_without_owner", "ended_otherwise"}),
        ([APPROVAL, EFFECT], "waiting", [], {"ended_otherwise"}),
    ],
)
def test_the_tally_names_each_kind_of_wrong(entries, state, with_owner, found):
    wrong = tally.wrong([Trial("p", Fault.AFTER_EFFECT, False, 400)], entries, {"p": state}, with_owner)
    assert {name for name, payments in wrong.items() if payments} == found
