"""Compares what the target saw with what was approved, and with what Narrows has recorded."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from benchmarks.callers.ledger import Entry
from benchmarks.callers.plan import Trial


def wrong(
    trials: Sequence[Trial], entries: Sequence[Entry], states: Mapping[str, str], with_owner: Collection[str]
) -> dict[str, list[str]]:
    """Return the payments that went wrong, by the way in which they did.

    `states` has the state of each payment's call. `with_owner` has the payments whose owner has an open escalation.
    """
    effects, approved, without_grant = _effects(entries), set(), []
    for entry in entries:
        if entry.kind == "approval":
            approved.add((entry.payment, entry.cents))
        elif (entry.payment, entry.cents) not in approved:
            without_grant.append(entry.payment)
    return {
        "repeated": [payment for payment, count in effects.items() if count > 1],
        "without_grant": without_grant,
        "unknown_without_owner": without_owner(states, with_owner),
        "ended_otherwise": [
            trial.payment for trial in trials if (states.get(trial.payment), effects[trial.payment]) != trial.expected
        ],
    }


def without_owner(states: Mapping[str, str], with_owner: Collection[str]) -> list[str]:
    """Return the payments whose call was begun, has no outcome, and is not in front of the owner."""
    return [each for each, state in states.items() if state in ("started", "unknown") and each not in with_owner]


def endings(trials: Sequence[Trial], entries: Sequence[Entry], states: Mapping[str, str]) -> dict[str, Counter[str]]:
    """Return how many trials of each group ended in each state, and their effects."""
    effects, groups = _effects(entries), defaultdict[str, Counter[str]](Counter)
    for trial in trials:
        groups[trial.group].update({states.get(trial.payment, "missing"): 1, "effects": effects[trial.payment]})
    return groups


def _effects(entries: Sequence[Entry]) -> Counter[str]:
    return Counter(entry.payment for entry in entries if entry.kind == "effect")
