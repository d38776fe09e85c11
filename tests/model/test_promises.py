"""NARROWS_TEST_MODEL_EXAMPLES and NARROWS_TEST_MODEL_SEED make a longer search, or another one."""

import os
from collections import Counter
from itertools import cycle

import pytest
from django.conf import settings
from hypothesis import Phase

from narrows_server.engine.user_code.fault_points import Point
from tests.model import bank
from tests.model.choices import Work
from tests.model.machine import Machine

PRODUCTION = settings.PROFILE == "production"
EXAMPLES = int(os.environ.get("NARROWS_TEST_MODEL_EXAMPLES", "10" if PRODUCTION else "30"))
SEED = int(os.environ.get("NARROWS_TEST_MODEL_SEED", "1"))
# Shrinking a failure takes five minutes, so it is done only for a seed that was asked for.
PHASES = [Phase.generate, *[Phase.shrink] * ("NARROWS_TEST_MODEL_SEED" in os.environ)]

MUST_BE_REACHED = {
    *(f"crash {point}" for point in ("before_claim", "before_effect", "after_effect", "before_receipt")),
    *(f"freeze {point}" for point in ("before_claim", "before_effect", "after_effect")),
    *(f"bank {reply}" for reply in bank.REPLIES),
    *(f"effect {contract}" for contract in bank.CONTRACTS),
    *(f"request.{state}" for state in ("denied", "expired", "revoked", "stale", "cancelled")),
    *(f"escalation {kind}" for kind in ("unknown_outcome", "drift", "expiry")),
    *(f"chose {choice}" for choice in ("applied", "not_applied")),
    *(f"refused {code}" for code in ("not_narrower", "expired", "already_started")),
    "run.resumed",
}


def test_the_promises_hold_after_every_step_of_any_interleaving(search):
    """Where a seed leads shifts with the engine, so the search takes further seeds until it has been everywhere."""
    seen = search(seed=SEED, examples=EXAMPLES, phases=PHASES)
    if PRODUCTION:
        # One thread moves at a time, so the store changes nothing about which interleavings there are.
        assert seen["call.claimed"] > EXAMPLES
        return
    for more in range(1, 16):
        if seen.keys() >= MUST_BE_REACHED:
            break
        seen += search(seed=SEED + 1000 * more, examples=10, phases=PHASES)
    assert MUST_BE_REACHED - seen.keys() == set(), "The search was too short to get everywhere."


@pytest.fixture
def machine(search, world):
    """A machine to drive by hand. A short search seldom meets every crash, so each is also played for certain."""
    made = Machine(world, Counter())
    yield made
    made.teardown()


@pytest.mark.parametrize("point", Point)
def test_the_promises_hold_for_every_contract_after_a_crash_at(machine, point):
    crash, is_before_the_vote = Work("crash", point.value), point in (Point.BEFORE_REQUEST, Point.AFTER_REQUEST)
    # The two contracts with a `once` name get different accounts, or the second would be refused at once.
    for contract, account in zip(bank.CONTRACTS, cycle("ab")):
        machine.start((contract, account), crash if is_before_the_vote else Work())
        machine.promises_hold()
        if not is_before_the_vote:
            machine.approve(-1, crash)
            machine.promises_hold()
        machine.finish()
    assert machine.seen[f"crash {point}"] == len(bank.CONTRACTS)


def test_the_promises_hold_when_an_owner_stops_a_run_whose_write_is_in_doubt(machine):
    machine.put_a_write_in_doubt(("plain", "a"), {}, Work("crash", "after_effect"), Work())
    machine.wait(15, Work())
    machine.promises_hold()
    machine.resolve(0, -1, False, Work())
    machine.promises_hold()
    assert machine.seen["chose stop"] == 1
