"""Rules that say whom a call is for, and approving one's own agent."""

import tomllib
from datetime import timedelta

import pytest

from narrows.problems import Forbidden
from narrows_server.approvals.actions.votes_and_grants import Ballot
from narrows_server.approvals.authority import policy
from narrows_server.approvals.models import Request, Rulebook
from narrows_server.approvals.queries.waiting import Waiting
from narrows_server.approvals.rules import rule_files, sentences
from narrows_server.approvals.rules.definitions import Rule, Rules
from narrows_server.approvals.states import Decision, RulebookState
from narrows_server.audit.models import Event
from narrows_server.database import clock
from narrows_server.engine.actions import accounts, rule_changes, voting
from narrows_server.principals.queries import rights_of
from narrows_server.principals.roles import Role
from tests.approvals.notices.conftest import hook, mail, mail_server, office, receiver
from tests.audit.conftest import narrows
from tests.people.conftest import TiedAgent, put_in_force
from tests.support.manual import samples

__all__ = ["hook", "mail", "mail_server", "narrows", "office", "receiver"]


def standing(*people):
    return {"tool": "refund", "target": "*", "count": 9, "expires": clock.now() + timedelta(days=1), "people": people}


def request_of(call):
    return Request.objects.get(pk=call["request"])


def needs_me(world, person):
    return Waiting(rights_of(person), clock.now()).for_me(9)


def test_a_rule_for_some_people_also_binds_every_call_whose_person_is_not_proved(world, ana, ben, untied):
    world.rules("payments", {"people": ["Contractors"], "forbid": True})
    calls = [ana.call(), ben.call(), untied.call(), untied.call(on_behalf_of="ana")]
    assert [each["state"] for each in calls] == ["waiting", "refused", "refused", "refused"]


def test_a_standing_rule_for_some_people_grants_only_what_is_proved_to_be_theirs(world, ana, ben, untied):
    world.rules("payments", standing=[standing("staff")])
    calls = [ben.call(), untied.call(on_behalf_of="ana"), ana.call()]
    assert [each["state"] for each in calls] == ["waiting", "waiting", "applied"]


def test_a_grant_is_held_to_the_groups_that_its_person_has_when_it_is_spent(world, psp, ana):
    world.rules("payments", {"people": ["contractors"], "approvals": 2})
    call = ana.call()
    world.vote(request_of(call))
    accounts.grant("command:test", ana.person, [], groups=["contractors"])
    assert (request_of(ana.look(call)).requirement.seats, psp.refunds) == (2, [])


def test_the_backtest_and_the_sentences_say_whom_a_change_bears_on(world, ana, ben, untied):
    for each in (ana, ben, untied):
        each.call()
    draft = Rules(rules=[Rule(name="r", people=["contractors", "stafff"], approvals=2)], own_approval=True)
    preview = rule_changes.preview(world.owner, world.catalog, "payments", draft)
    assert [(shift.effects, shift.count) for shift in preview.shifts] == [
        (("own_approval_allowed",), 1),
        (("more_approvals",), 2),
    ]
    assert "Did you mean 'staff'?" in preview.lint_warnings[0].text
    assert sentences.text(draft.rules[0]) == (
        "All writes for `contractors` or `stafff` (or for no proved person) need 2 approvals."
    )


def test_the_editor_the_file_and_the_api_keep_the_people_and_the_setting(world, payments):
    owner, api = world.browser(world.owner), world.api(world.owner)
    owner.post("/rules/payments/draft/", {"action": "own_approval:on"})
    form = {"name": "r", "tool": "*", "people": " ana, , on call ", "does": "forbid"}
    owner.post("/rules/payments/draft/rule/", form | {"decide_within_unit": 60, "start_within_unit": 60})
    assert 'value="ana, on call"' in owner.get("/rules/payments/draft/rule/?name=r").text
    shown = owner.get("/rules/payments/draft/").context["shown"]
    owner.post("/rules/payments/draft/", {"action": "propose", "shown": shown, "reason": "Why not."})
    content = Rulebook.objects.get().content
    assert content == Rules(rules=[Rule(name="r", people=["ana", "on call"], forbid=True)], own_approval=True)
    assert "may approve their own agent" in owner.get("/rules/payments/versions/1/").text

    written = rule_files.to_toml("payments", 0, content)
    assert rule_files.read(written.encode(), rule_files.RulesFile).content == content
    body = {"standing": [], "reason": "Again."} | {k: v for k, v in tomllib.loads(written).items() if k != "job"}
    answer = api.post("/api/v1/jobs/payments/rules/versions", body, "application/json").json()
    assert (answer["own_approval"], answer["rules"][0]["people"]) == (True, ["ana", "on call"])


def test_the_page_the_inbox_and_the_api_say_for_whom_and_whether_that_is_proved(world, ana, untied):
    proved, named = ana.call(), untied.call(on_behalf_of="ana")
    browser, api = world.browser(world.operator), world.api(world.operator)
    for call, person in ((proved, "ana"), (named, None)):
        told = api.get(f"/api/v1/requests/{call['request']}").json()
        page = browser.get(f"/requests/{call['request']}/").text
        assert (told["on_behalf_of"], told["proved_for"]) == ("ana", person)
        assert ("for <b>ana</b>" in page, "(named, not proved)" in page) == (True, person is None)
    inbox = browser.get("/").text
    assert (inbox.count("for <b>ana</b>"), inbox.count("(named, not proved)")) == (2, 1)


def test_by_default_nobody_approves_their_own_agent(world, ana):
    for agent in (ana, TiedAgent(world, world.operator)):
        before = needs_me(world, agent.person)
        request = request_of(agent.call())
        with pytest.raises(Forbidden, match="another operator must decide"):
            world.vote(request, by=agent.person)
        assert needs_me(world, agent.person) == before


def test_where_it_is_allowed_a_person_approves_their_own_agent_and_nobody_elses(world, psp, ana, ben, untied):
    put_in_force(world, own_approval=True)
    call, others = ana.call(), [ben.call(), untied.call(on_behalf_of="ana")]
    browser, request = world.browser(ana.person), request_of(call)
    assert [browser.get(f"/requests/{each['request']}/").status_code for each in (call, *others)] == [200, 404, 404]
    assert needs_me(world, ana.person) == 1
    assert ana.decide(call, by=ana.person)["state"] == "applied"
    assert "Self-approved" in world.browser(world.auditor).get(f"/requests/{request.id}/").text
    listed = world.api(world.auditor).get("/api/v1/audit/writes").json()["items"]
    assert [each["self_approved"] for each in listed if each["run"] == call["run"]] == [True]


def test_an_operator_who_is_only_named_gains_no_vote(world, untied):
    put_in_force(world, own_approval=True)
    with pytest.raises(Forbidden):
        world.vote(request_of(untied.call(on_behalf_of="operator")))
    assert needs_me(world, world.operator) == 0


def test_neither_the_agents_token_nor_the_persons_can_give_that_approval(world, payments):
    put_in_force(world, own_approval=True)
    agent = TiedAgent(world, world.operator)
    request = request_of(agent.call())
    vote = {"digest": request.digest, "decision": "approve"}
    assert agent.post(f"/requests/{request.id}/votes", vote).json()["code"] == "no_right"
    with pytest.raises(Forbidden, match="A token cannot"):
        voting.vote(world.operator, world.catalog, request.id, Ballot(request.digest, Decision.APPROVE), None)


def test_a_rule_that_asks_for_people_asks_for_others(world, ana):
    put_in_force(world, own_approval=True, rules=[{"name": "large", "when": "args.cents > 100", "approvals": 1}])
    large, small = ana.call(), ana.call(arguments={"payment_id": "p2", "cents": 5})
    assert needs_me(world, ana.person) == 1
    with pytest.raises(Forbidden, match="do not let you"):
        world.vote(request_of(large), by=ana.person)
    assert ana.decide(small, by=ana.person)["state"] == "applied"


@pytest.mark.parametrize("change", ["turned off", "a rule asks for people", "only the claim sees it"])
def test_an_unspent_own_approval_is_void_once_the_rules_no_longer_allow_it(world, psp, ana, change):
    put_in_force(world, own_approval=True)
    call = ana.call()
    granted = world.vote(request_of(call), by=ana.person)
    if change == "only the claim sees it":
        Rulebook.objects.update(state=RulebookState.REPLACED)
    elif change == "turned off":
        put_in_force(world)
    else:
        put_in_force(world, own_approval=True, rules=[{"name": "r", "approvals": 1}])
    assert (granted.state, ana.look(call)["state"], psp.refunds) == ("granted", "waiting", [])
    why = (
        "The rules have changed" if change == "a rule asks for people" else "no longer let ana approve their own agent"
    )
    assert why in granted.votes.get().void_reason


def test_a_rules_name_cannot_turn_it_on(world, ana):
    put_in_force(world, rules=[{"name": ',"own_approval":true', "decide_within": 600}])
    ana.call()
    assert (policy.in_force("payments").book.version, needs_me(world, ana.person)) == (1, 0)


def test_a_person_who_may_approve_their_own_agent_is_a_quorum_with_no_operator(world, ana):
    for operator in (world.operator, world.second):
        accounts.withdraw("command:test", operator, [Role.OPERATOR])
    put_in_force(world, own_approval=True)
    request = request_of(ana.call())
    assert world.state(request.run) == "waiting"
    put_in_force(world)
    world.settle()
    assert world.escalation(request.run).kind == "quorum"


def test_the_verifier_counts_an_own_approval_as_self_approved(world, ana, narrows):
    put_in_force(world, own_approval=True)
    ana.decide(ana.call(), by=ana.person)
    ana.decide(ana.call(arguments={"payment_id": "p2", "cents": 5}))
    narrows("audit", "export", "--out", "bundle")
    verified = narrows("audit", "verify", "bundle")
    assert (verified.exit_code, "Applied: 2, of which 2" in verified.output) == (0, True)
    assert "Self-approved: 1," in verified.output
    assert '"settings":[{"own_approval":true}]' in Event.objects.get(kind="rules.proposed").payload.text


@pytest.mark.parametrize("is_allowed", [False, True])
def test_a_person_is_told_of_their_own_agents_request_only_if_they_may_answer(
    world, office, mail, hook, ana, is_allowed
):
    office.give_address(ana.person)
    if is_allowed:
        put_in_force(world, own_approval=True)
    ana.call()
    office.deliver()
    assert "On behalf of ana." in mail.to("operator")[0].get_body(["plain"]).get_content()
    assert mail.take() == ["ana"] * is_allowed + ["operator", "second"]
    [notice] = hook.payloads()[0]["data"]["notices"]
    assert (notice["on_behalf_of"], notice["proved_for"]) == ("ana", "ana")


def test_the_manuals_rules_let_staff_and_not_contractors_approve_their_own_agent(world, ana, ben):
    [sample] = samples("docs/acting-for-people.md", "toml")
    put_in_force(world, **dict(rule_files.read(sample.encode(), rule_files.RulesFile).content))
    ana.call(), ben.call()
    assert [needs_me(world, each.person) for each in (ana, ben)] == [1, 0]
