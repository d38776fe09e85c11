"""However a write is made, it takes one path."""

from datetime import timedelta

import pytest

from approvals.models import Request
from audit.models import Event
from engine import scheduler
from narrows import Cron, batch, job, think
from narrows.problems import Invalid
from tests.support.payments import refund_tools
from tests.support.providers import call

ASKED = {"payment_id": "p1", "cents": 900}


def from_job_code(world, refund, llm):
    world.start(job(tools=[refund], name="top")(lambda: refund(**ASKED).receipt))


def from_a_model(world, refund, llm):
    model = llm.model(call("refund", **ASKED), "Done.")
    world.start(job(tools=[refund], name="top")(lambda: think(str, "Go.", models=[model], tools=[refund])))


def from_generated_code(world, refund, llm):
    model = llm.model(call("run_python", code=f"refund(**{ASKED})"), "Done.")
    world.start(job(tools=[refund], name="top")(lambda: think(str, "Go.", models=[model], tools=[refund], code=True)))


def from_a_child(world, refund, llm):
    child = job(tools=[refund], name="child")(lambda: refund(**ASKED).receipt)
    world.start(job(tools=[refund, child], name="top")(lambda: batch([child.prepare()])))


def from_a_schedule(world, refund, llm):
    world.deploy(job(tools=[refund], name="top", schedule=Cron("* * * * *"))(lambda: refund(**ASKED).receipt))
    for _ in range(2):
        scheduler.look(world.worker.site)
        world.skip(timedelta(minutes=1))
    world.settle()


def story(world, psp, llm, way):
    """What is shown, decided, run and recorded, less what tells one call from another."""
    psp.refunds.clear()
    world.deploy()
    way(world, refund_tools(psp, destructive=True, watch={})[1], llm)
    request = Request.objects.get(state="pending")
    with pytest.raises(Invalid, match="cents"):
        world.vote(request, narrow={"cents": 901})
    world.vote(request, narrow={"cents": 400})
    world.settle()
    assert psp.refunds == []
    world.vote(request, by=world.second)
    world.settle()
    events = Event.objects.filter(subject__in=[str(request.id), str(request.call_id)]).order_by("number")
    shown = request.proposal.model_dump(exclude={"nonce", "call", "job", "above", "basis"})
    return shown, request.requires, [each["cents"] for each in psp.refunds], [event.kind for event in events]


@pytest.mark.parametrize("way", [from_a_model, from_generated_code, from_a_child, from_a_schedule])
def test_a_write_has_the_same_class_scope_approval_and_events_as_from_job_code(world, psp, llm, way):
    world.rules("top", {"approvals": 2})
    plain = story(world, psp, llm, from_job_code)
    assert (plain[0]["kind"], list(plain[0]["scopes"]), plain[2]) == ("destructive", ["cents"], [400])
    assert {"call.proposed", "request.opened", "vote.cast", "call.claimed", "call.applied"} <= set(plain[3])
    assert story(world, psp, llm, way) == plain
