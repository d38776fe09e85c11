"""The core that the adapters share."""

from typing import TypedDict

import httpx
import pytest

from narrows import Client
from narrows.adapters.core import is_rejection
from narrows.adapters.sources import offered_tools
from narrows.client import transport
from narrows_server.approvals.models import Request
from narrows_server.principals import tokens
from narrows_server.runs.models import OutsideCall
from tests.support.programs import free_port

REFUND = {"payment_id": "p1", "cents": 900}


@pytest.fixture
def agent(site, world, deploy):
    deploy()
    return site.client(world.agent)


def refund(client, **options):
    return offered_tools(client, "payments", {"wait": 0, **options})[1]


def test_a_resume_under_another_run_finds_the_call_that_was_made(world, agent):
    first, second = (refund(agent, run=agent.start("payments").id).use(REFUND, "here") for _ in range(2))
    assert first.pause["call"] == second.pause["call"] == str(OutsideCall.objects.get().id)


def test_a_denial_and_a_mistake_are_told_to_the_model_and_do_not_pause(world, agent):
    tool = refund(agent)
    tool.use(REFUND, "here")
    world.settle()
    world.vote(Request.objects.get(), "deny", reason="Not ours.")
    world.settle()
    for arguments, words in [
        (REFUND, "Not ours."),
        ({}, "payment_id"),
        ({"cents": float("nan")}, "finite"),
        ([], "object"),
    ]:
        reply = tool.use(arguments, "here")
        assert (reply.pause, reply.is_error, words in reply.text) == (None, True, True)


@pytest.mark.parametrize("fault", ["away", "token", 200, 302, 400, 408])
def test_a_write_whose_fate_cannot_be_learnt_pauses_and_a_read_fails(world, agent, monkeypatch, fault):
    monkeypatch.setattr(transport, "_PAUSES", ())
    read, write = offered_tools(agent, "payments", {"wait": 0})
    write.use(REFUND, "here")
    if fault == "token":
        tokens.revoke("command:test", world.agent)
    elif isinstance(fault, int):
        page = httpx.Response(fault, html="Sign in to the proxy.")
        monkeypatch.setattr(agent._http._transport, "handle_request", lambda request: page)
    else:
        agent._http.base_url = f"http://127.0.0.1:{free_port()}"
    assert "do not repeat it" in write.use(REFUND, "here").pause["message"]
    reply = read.use({"payment_id": "p1"})
    assert (reply.pause, reply.is_error) == (None, True)


@pytest.mark.parametrize("in_a_run", [True, False])
@pytest.mark.parametrize("stage", ["received", "asked", "granted"])
def test_a_rejection_cancels_a_call_that_has_not_started_and_no_other(world, psp, agent, stage, in_a_run):
    tool = refund(agent, **{"run": agent.start("payments").id} if in_a_run else {})
    call, other = tool.use(REFUND, "here").pause["call"], tool.use({**REFUND, "payment_id": "p2"}, "here").pause["call"]
    if stage != "received":
        world.settle()
    if stage == "granted":
        world.vote(Request.objects.get(call=call))
    reply = tool.use(REFUND, "here", rejected=True)
    assert (reply.pause, reply.is_error, "The user rejected it" in reply.text) == (None, True, True)
    world.settle()
    world.vote(Request.objects.get(state="pending", call=other))
    world.settle()
    assert ([each["payment"] for each in psp.refunds], Request.objects.filter(state="pending").count()) == (["p2"], 0)
    assert tool.use(REFUND, "here") == reply


def test_a_rejected_call_that_never_arrived_is_not_made(agent):
    assert refund(agent).use(REFUND, "here", rejected=True).text.startswith("Nothing was done.")
    assert not OutsideCall.objects.exists()


def test_only_a_no_is_a_rejection():
    noes = [False, "No, thanks.", "n", "reject", {"approved": False}, {"decisions": [{"type": "reject"}]}]
    others = [True, None, "yes", "now", "ok", {"type": "approve"}, {"approved": True, "notify": False}]
    assert [answer for answer in noes + others if is_rejection(answer)] == noes


def test_a_misspelt_option_is_refused():
    with Client("http://127.0.0.1:1", "unused") as client, pytest.raises(TypeError, match="no option on_behalf="):
        offered_tools(client, "payments", {"on_behalf": "someone"})


@pytest.mark.embedded
@pytest.mark.parametrize("has_ids", [True, False])
def test_langgraph_tells_two_turns_apart_wherever_its_messages_are_kept(agent, has_ids):
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import StateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command

    from narrows.adapters.langchain import tools

    class State(TypedDict):
        history: list

    node = ToolNode(tools(agent, "payments", wait=0), messages_key="history")
    graph = StateGraph(State).add_node("tools", node).set_entry_point("tools").compile(InMemorySaver())
    thread, calls = {"configurable": {"thread_id": "one"}}, []
    for turn in ("first", "second"):
        asking = AIMessage("", id=turn if has_ids else None, tool_calls=[{"id": "0", "name": "refund", "args": REFUND}])
        for given in ({"history": [asking]}, Command(resume=True)):
            calls.append(graph.invoke(given, thread)["__interrupt__"][0].value["call"])
    assert calls[0] == calls[1] != calls[2] == calls[3]


@pytest.mark.embedded
def test_a_no_to_a_plain_tool_node_cancels_all_of_its_open_writes(world, agent):
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command

    from narrows.adapters.langchain import tools

    node, thread = ToolNode(tools(agent, "payments", wait=0)), {"configurable": {"thread_id": "one"}}
    graph = StateGraph(MessagesState).add_node("tools", node).set_entry_point("tools").compile(InMemorySaver())
    calls = [{"id": each, "name": "refund", "args": {**REFUND, "payment_id": each}} for each in ("p1", "p2")]
    [pause] = graph.invoke({"messages": [AIMessage("", tool_calls=calls)]}, thread)["__interrupt__"]
    world.settle()
    result = graph.invoke(Command(resume={pause.id: False}), thread)
    assert [message.status for message in result["messages"][1:]] == ["error", "error"]
    assert [request.state for request in Request.objects.all()] == ["cancelled", "cancelled"]
