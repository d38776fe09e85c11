"""NARROWS_TEST_MODEL_EXAMPLES and NARROWS_TEST_MODEL_SEED make a longer search, or another one."""

import os

from engine.faults import Point
from tests.model import bank

EXAMPLES = int(os.environ.get("NARROWS_TEST_MODEL_EXAMPLES", "30"))
SEED = int(os.environ.get("NARROWS_TEST_MODEL_SEED", "1"))

MUST_BE_REACHED = {
    *(f"crash {point}" for point in Point),
    *(f"freeze {point}" for point in ("before_claim", "before_effect", "after_effect")),
    *(f"bank {reply}" for reply in bank.REPLIES),
    *(f"effect {contract}" for contract in bank.CONTRACTS),
    *(f"request.{state}" for state in ("denied", "expired", "revoked", "stale", "cancelled")),
    *(f"escalation {kind}" for kind in ("unknown_outcome", "drift", "expiry")),
    *(f"chose {choice}" for choice in ("applied", "not_applied", "stop")),
    *(f"refused {code}" for code in ("not_narrower", "expired", "already_started")),
    "run.resumed",
}


def test_the_promises_hold_after_every_step_of_any_interleaving(search):
    seen = search(seed=SEED, examples=EXAMPLES)
    assert MUST_BE_REACHED - seen.keys() == set(), "The search was too short to get everywhere."
