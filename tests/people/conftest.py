import pytest
from django.test import Client

from narrows import toolset
from narrows_server.principals import tokens
from narrows_server.principals.roles import Role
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
