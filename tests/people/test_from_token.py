"""Arguments that come from the token."""

from typing import Annotated

import pytest
from pydantic import BaseModel

from narrows import DefinitionError, FromToken, Ordered, job, think, tool, toolset
from narrows.testing import Harness
from narrows_server.approvals.models import Request
from tests.external_agents.conftest import config, upstream
from tests.people.conftest import TiedAgent
from tests.support.mcp_peers import Mcp, text_of
from tests.support.providers import call

__all__ = ["config", "upstream"]

Requester = Annotated[str, FromToken("person")]


@pytest.fixture
def leave(world, ana):
    """The tools, which the toolset `payments` offers, and the list of what was booked."""
    booked = []

    @tool.read
    def balance(requester: Requester) -> str:
        return f"{requester} has 20 days"

    @tool.write(target="leave/{requester}")
    def book(days: int, requester: Requester = "root") -> None:
        booked.append((requester, days))

    world.deploy(toolset("payments", tools=[balance, book]))
    return balance, book, booked


def test_the_server_fills_it_in_and_the_approver_sees_it(world, ana, leave):
    offered = ana.api.get("/api/v1/toolsets/payments").json()["tools"]
    assert [(list(each["input_schema"]["properties"]), each["input_schema"]["required"]) for each in offered] == [
        ([], []),
        (["days"], ["days"]),
    ]
    assert ana.call("balance", {})["result"] == "ana has 20 days"
    asked = ana.call("book", {"days": 2})
    shown = Request.objects.get(pk=asked["request"]).proposal
    assert (shown.arguments, shown.target) == ({"days": 2, "requester": "ana"}, "leave/ana")
    ana.decide(asked)
    assert leave[2] == [("ana", 2)]


@pytest.mark.parametrize("name", ["ana", "ben"])
def test_it_is_refused_if_it_is_sent(ana, leave, name):
    for refused in (ana.send("book", {"days": 2, "requester": name}), ana.send("balance", {"requester": name})):
        assert (refused.status_code, refused.json()["field"]) == (422, "requester")


def test_a_token_with_no_person_is_told_how_to_get_one_whoever_it_names(untied, leave):
    for refused in (untied.send("book", {"days": 2}), untied.send("book", {"days": 2}, on_behalf_of="ana")):
        assert (refused.status_code, "narrows login" in refused.json()["detail"]) == (422, True)


def test_job_code_gets_it_filled_in_and_cannot_pass_another_name(world, leave):
    _, book, booked = leave

    @job(tools=[book])
    def holiday(given: dict) -> None:
        book(days=1, **given)

    world.approve(world.start(holiday, by=world.second, given={}))
    forged, unproved = world.start(holiday, by=world.second, given={"requester": "ben"}), world.start(holiday, given={})
    assert (booked, forged.state, unproved.state) == ([("second", 1)], "failed", "failed")
    assert "can only be second" in forged.reason


def test_a_jobs_own_model_is_not_offered_it_and_cannot_set_it(world, llm, leave):
    balance, book, booked = leave
    forged = [call("balance", requester="ben"), call("book", days=1, requester="ben")]
    forged.append(call("run_python", code="book(1, 'ben')"))
    model = llm.model(*forged, call("book", days=3), "Done.")

    @job(tools=[balance, book])
    def assistant() -> str:
        return think(str, "Book leave.", models=[model], tools=[balance, book], code=True)

    world.approve(world.start(assistant, by=world.second))
    assert booked == [("second", 3)]
    assert ["cannot be sent" in str(each) for each in llm.last.results] == [True, True, True, False]
    assert "requester" not in str(vars(llm.requests[0]))


def test_an_mcp_servers_tools_take_it_from_narrows_toml(site, world, ana, config, upstream):
    filled = 'from_token = { payment_id = "person" }'
    tools = (
        f'payment = {{ kind = "read", {filled} }}\nrefund = {{ kind = "write", target = "{{payment_id}}", {filled} }}'
    )
    world.deploy(*config.toolsets(tools))
    client = Mcp(f"{site.url}/mcp", TiedAgent(world, world.operator).token)
    schemas = {name: each.input_schema for name, each in client.tools().items()}
    assert [(name in str(schemas["payment"]), name in str(schemas["refund"])) for name in ("payment_id", "cents")] == [
        (False, False),
        (False, True),
    ]
    assert "cannot be sent" in text_of(client.call("refund", payment_id="ben", cents=5))
    client.call("refund", cents=5)
    client.call("refund", cents=5)
    world.settle()
    world.vote(Request.objects.get(), by=world.second)
    world.settle()
    assert upstream.calls == [("refund", {"payment_id": "operator", "cents": 5})]


class Form(BaseModel):
    requester: Requester


@pytest.mark.parametrize(
    "annotation",
    [
        Requester | None,
        list[Requester],
        Form,
        Annotated[int, FromToken("person")],
        Annotated[str, FromToken],
        Annotated[str, FromToken("person"), Ordered("ana", "root")],
    ],
    ids=["optional", "in a list", "in a model", "a number", "no parentheses", "narrowed"],
)
def test_a_mark_that_would_protect_nothing_is_a_definition_error(annotation):
    def look(who: annotation) -> None: ...

    with pytest.raises(DefinitionError, match="Write parameter who as"):
        tool.read(look)


def test_a_jobs_input_cannot_have_the_mark():
    def holiday(requester: Requester) -> None: ...

    with pytest.raises(DefinitionError, match="not a job's"):
        job(holiday)


def test_in_a_harness_the_person_is_the_requester(django_db_blocker):
    @tool.read
    def whoami(requester: Requester) -> str:
        return requester

    @job(tools=[whoami])
    def greet() -> str:
        return whoami()

    with django_db_blocker.unblock(), Harness() as harness:
        assert harness.start(greet).result == "requester"
