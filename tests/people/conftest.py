import pytest
from django.test import Client

from narrows import toolset
from narrows_server.approvals.authority import policy
from narrows_server.approvals.rules.definitions import Rules
from narrows_server.engine.actions import rule_changes
from narrows_server.principals import tokens
from narrows_server.principals.roles import Role
from narrows_server.runs.actions.lifecycle import job_named
from tests.external_agents.conftest import site
from tests.external_agents.test_calls import Agent
from tests.support.payments import refund_tools

__all__ = ["site"]


class TiedAgent(Agent):
    """The world's agent account, with a token that is tied to a person."""

    def __init__(self, world, person, **tie):
        self.world, self.person = world, person
        self.token = tokens.add_tied(world.agent, person, **tie)
        self.api = Client(headers={"Authorization": f"Bearer {self.token}"})

    def works(self):
        return self.api.get("/api/v1/toolsets").status_code == 200


def put_in_force(world, job="payments", **content):
    if not hasattr(world, "co_owner"):
        world.co_owner = world.account("co-owner", Role.OWNER)
    book = policy.in_force(job_named(job).name).book
    proposed = rule_changes.propose(
        world.owner, job, Rules(**content), "Why not.", based_on=book.version if book else 0
    )
    rule_changes.confirm(world.co_owner, job, proposed.version)


@pytest.fixture
def payments(world, psp):
    made = toolset("payments", tools=refund_tools(psp))
    world.deploy(made)
    return made


@pytest.fixture
def ana(world, payments):
    return TiedAgent(world, world.account("ana", Role.REQUESTER, jobs=["payments"], groups=["staff"]))


@pytest.fixture
def ben(world, payments):
    return TiedAgent(world, world.account("ben", Role.REQUESTER, jobs=["payments"], groups=["contractors"]))


@pytest.fixture
def untied(world, payments):
    return Agent(world)
