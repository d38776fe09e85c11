"""Tokens of one agent account that are tied to different people."""

import pytest

from narrows import job
from narrows.problems import Forbidden
from narrows_server.approvals.models import Request
from narrows_server.approvals.warnings import request_warnings
from narrows_server.engine.actions import accounts, external_agents, run_start
from narrows_server.principals import passwords, queries, sso, tokens
from narrows_server.principals.roles import Role
from narrows_server.runs.actions.lifecycle import job_named
from narrows_server.runs.models import Run
from tests.external_agents.test_calls import REFUND
from tests.people.conftest import TiedAgent

ACTOR = "command:test"


def test_all_that_a_tied_token_makes_is_for_its_person_and_it_can_name_nobody_else(ana, ben):
    for made in (ana.call()["run"], ana.call(on_behalf_of="Ana")["run"], ana.start()):
        run = Run.objects.get(pk=made)
        assert (run.started_by.username, run.on_behalf_of, run.proved_for) == ("agent", ana.person, "ana")
    for name in ("ben", "nobody"):
        for refused in (ana.send(on_behalf_of=name), ana.post("/runs", {"job": "payments", "on_behalf_of": name})):
            assert (refused.status_code, refused.json()["field"]) == (403, "on_behalf_of")


def test_a_name_that_an_untied_token_gives_is_not_proved(ana, untied):
    call = untied.call(on_behalf_of="ana")
    assert Run.objects.get(pk=call["run"]).proved_for == ""
    assert ana.api.get(f"/api/v1/calls/{call['id']}").status_code == 404


@pytest.mark.parametrize("other", ["ben", "untied"])
def test_nobody_else_on_the_account_sees_cancels_or_drives_a_persons_work(ana, other, request):
    other = request.getfixturevalue(other)
    run = ana.start()
    call = ana.call(run=run)
    for path in (f"/runs/{run}", f"/calls/{call['id']}", f"/requests/{call['request']}"):
        assert [each.api.get(f"/api/v1{path}").status_code for each in (ana, other)] == [200, 404]
    for path in ("/runs", "/calls", "/requests"):
        assert [len(each.api.get(f"/api/v1{path}").json()["items"]) for each in (ana, other)] == [1, 0]
    for path in (f"/runs/{run}/cancel", f"/calls/{call['id']}/cancel", f"/runs/{run}/finish"):
        assert other.post(path).status_code == 404
    assert other.send(run=run).status_code == 404
    assert ana.post(f"/calls/{call['id']}/cancel").json()["state"] == "refused"


def test_keys_and_joins_hold_for_one_person_and_never_between_people(world, ana, ben, untied):
    assert len({each.call(key="same")["id"] for each in (ana, ben, untied, ana)}) == 3
    callers = [*(queries.by_token(each.token) for each in (ana, ben, ana)), world.agent]
    submitted = external_agents.SubmittedCall("payments", "refund", REFUND)
    assert len({external_agents.call_or_join(each, world.catalog, submitted).id for each in callers}) == 3
    for how in ({"key": "same"}, {"join": True}):
        assert len({run_start.start(each, world.catalog, "payments", {}, **how).run.id for each in callers}) == 3


def test_one_persons_refusals_and_reads_are_not_anothers_warnings_or_evidence(world, ana, ben):
    ana.decide(ana.call(), "deny", reason="Not this one.")
    ana.call("payment")
    rights = queries.rights_of(world.operator)
    bens, anas = (Request.objects.get(pk=each.call()["request"]) for each in (ben, ana))
    assert (request_warnings.of(rights, bens), bens.proposal.basis.evidence) == ([], [])
    assert request_warnings.of(rights, anas)
    assert anas.proposal.basis.evidence


def test_a_tied_token_has_only_what_both_the_agent_and_the_person_have(world, payments, ana):
    @job
    def other() -> None: ...

    world.deploy(payments, other)
    assert ana.post("/runs", {"job": "other"}).status_code == 404
    assert TiedAgent(world, world.operator, job="payments").post("/runs", {"job": "other"}).status_code == 404
    assert TiedAgent(world, world.operator).post("/runs", {"job": "other"}).status_code == 201
    for person in (world.auditor, world.admin, world.outsider, world.agent):
        with pytest.raises(Forbidden):
            tokens.add_tied(world.agent, person, job="payments")


def test_disabling_a_person_ends_their_tokens_for_good_and_cancels_their_calls(world, ana, ben):
    call = ana.call()
    accounts.set_active(ACTOR, ana.person, False)
    accounts.set_active(ACTOR, ana.person, True)
    assert (ana.works(), ben.works(), Run.objects.get(pk=call["run"]).state) == (False, True, "cancelled")


def test_losing_the_role_ends_the_tokens_for_good_and_cancels_their_calls(world, ana, ben):
    call = ana.call()
    accounts.withdraw(ACTOR, ana.person, [Role.REQUESTER])
    accounts.grant(ACTOR, ana.person, [Role.REQUESTER], jobs=[job_named("payments")])
    assert (ana.works(), ben.works(), Run.objects.get(pk=call["run"]).state) == (False, True, "cancelled")


def test_resetting_a_sign_in_ends_the_persons_agents_tokens(ana):
    passwords.invite(ACTOR, ana.person)
    assert not ana.works()


def test_a_token_waits_while_single_sign_on_is_overdue_and_ends_when_the_provider_says_no(world, payments):
    groups = [{"name": "dev", "roles": ["requester"]}, {"name": "ops", "roles": ["operator"]}]
    provider = sso.Provider(issuer="https://id.example", client_id="narrows", groups=groups)

    def sign_in(*groups):
        return accounts.sign_in_from_provider(provider, sso.Person("1", "cy", "", list(groups)))

    agent = TiedAgent(world, sign_in("ops"))
    world.skip(13 * 3600)
    assert "cy has not signed in" in agent.api.get("/api/v1/toolsets").json()["detail"]
    sign_in("dev")
    assert agent.works()
    with pytest.raises(Forbidden):
        sign_in()
    sign_in("dev")
    assert not agent.works()
