"""A secret that only workers know is typed into rules, or into the reason for a change to them."""

from datetime import timedelta

import pytest

from narrows.problems import Invalid
from narrows.secret_masking import known_secrets
from narrows.values import codec
from narrows_server.approvals.authority import policy
from narrows_server.approvals.models import Rulebook
from narrows_server.approvals.rules.definitions import Rules, Subject
from narrows_server.audit import payload_rewriting
from narrows_server.audit.actions import changing_system
from narrows_server.audit.hash_chain import SYSTEM_CHAIN
from narrows_server.audit.queries import events
from narrows_server.database import clock
from narrows_server.engine.actions import rule_changes
from tests.audit.test_scrubbing import KEY, OTHER, scan
from tests.console.pages.reading import everything_stored
from tests.support.history import exported, first_fault, verified
from tests.support.payments import refund_job

JOB = "refund_order"
TWO = {"name": "two", "approvals": 2}


@pytest.fixture(autouse=True)
def deployed(world, psp):
    world.deploy(refund_job(psp))


def require_gone(secret):
    scan(STRIPE_KEY=secret)
    assert secret not in str([everything_stored(), exported()])
    assert list(verified().rewritten_runs) == [SYSTEM_CHAIN]


def test_it_is_removed_from_the_reasons_and_the_rules_stay_as_they_were(world):
    rules = Rules(rules=[TWO])
    rule_changes.propose(world.owner, JOB, rules, f"For {KEY}.", based_on=0)
    rule_changes.reject(world.owner, JOB, 1, f"Not {KEY}.")
    require_gone(KEY)
    book, proposed = Rulebook.objects.get(), events(SYSTEM_CHAIN).get(kind="rules.proposed")
    assert (book.reason, book.answer, book.content) == ("For [secret].", "Not [secret].", rules)
    assert codec.loads(proposed.payload.text)["rules"] | {"own_approval": False} == rules.data()


@pytest.mark.parametrize(
    "part", [{"name": KEY}, {"tool": KEY}, {"target": f"*{KEY}"}, {"when": f"target != '{KEY}'"}, {"approvers": [KEY]}]
)
def test_a_rule_that_held_it_applies_to_no_fewer_calls_and_its_owner_is_told(world, part):
    world.rules(JOB, {"approvals": 3} | part, {"name": OTHER, "approvals": 2})
    require_gone(KEY)
    require_gone(OTHER)
    rules = policy.in_force(JOB)
    required = rules.require(Subject(JOB, "refund", "write", "payment/p1", {}))
    assert (required.approvals, bool(required.forbidden)) == (3, "approvers" in part)
    assert "Narrows removed a secret from these rules" in rules.book.reason


def test_a_standing_rule_that_held_it_grants_nothing_more(world, psp):
    standing = {"tool": "refund", "target": "*", "count": 5, "expires": clock.now() + timedelta(days=1)}
    world.rules(JOB, standing=[standing | {"when": f"target != '{KEY}'"}])
    known_secrets.learn({"STRIPE_KEY": KEY})
    assert world.start(world.catalog[JOB], payment_id="p1").state == "verified"
    require_gone(KEY)
    assert (world.start(world.catalog[JOB], payment_id="p2").state, len(psp.sends)) == ("waiting", 1)


def test_a_server_that_knows_it_refuses_the_rules(world):
    known_secrets.learn({"STRIPE_KEY": KEY})
    with pytest.raises(Invalid, match="hold a secret"):
        world.rules(JOB, TWO | {"target": KEY})


@pytest.mark.parametrize(
    "forge",
    [
        lambda facts: facts["rules"]["rules"][0].update(approvals=1),
        lambda facts: facts.update(version=2),
        lambda facts: facts.pop("salts"),
        lambda facts: (facts["rules"]["rules"].clear(), facts["salts"]["rules"].clear()),
    ],
)
def test_no_removal_excuses_a_change_to_a_rule(world, forge):
    world.rules(JOB, TWO)
    event = events(SYSTEM_CHAIN).get(kind="rules.proposed")
    forge(facts := codec.loads(event.payload.text))
    with changing_system("worker:forging") as chain:
        payload_rewriting.rewrite(chain, {event: codec.dumps(facts)})
    assert f"Event {event.number} of the system's chain has another payload" in first_fault(SYSTEM_CHAIN)
