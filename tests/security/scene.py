"""One of everything that a route can name. All of it is of two jobs and an app, and has the word SECRET in it."""

from narrows import Cron, Signal, batch, job, toolset
from narrows_server.approvals.models import Request
from narrows_server.approvals.rules.definitions import Rules
from narrows_server.audit import checkpoints
from narrows_server.engine.actions import apps, external_agents, freeze_control, rule_changes, run_export
from narrows_server.engine.worker import scheduler
from narrows_server.principals.roles import Role
from tests.support.payments import Provider, refund_tools

SECRET = "c0nfidential"
JOBS = ["billing", "desk", "shop"]
TOOL = {"name": "ship", "parameters": {"order": {"type": "string"}}}
ASK = {"tool": TOOL, "arguments": {"order": SECRET}, "target": "order/1"}
CALLER = "caller-number-1"


def build(world):
    """The values of the routes' parameters, and of their bodies."""
    psp = Provider()
    payment, refund = refund_tools(psp)

    @job(tools=[payment, refund], schedule=Cron("0 6 1 1 *"))
    def billing(does: str = "batch", payment_id: str = SECRET):
        if does == "batch":
            return batch([refund.prepare(payment_id=payment_id, cents=5)])
        return refund(payment_id=payment_id, cents=5) if does == "one" else Signal("reply", str).wait()

    apps.add("command:test", "shop")
    world.deploy(billing, toolset("desk", tools=[payment, refund]))
    scheduler.look(world.worker.context)
    psp.after = [OSError(SECRET)]
    escalation = world.escalation(world.approve(world.start(billing, does="one"), by=world.second))
    request = world.pending(world.start(billing))
    outside = external_agents.call(
        world.agent,
        world.catalog,
        external_agents.SubmittedCall("desk", "refund", {"payment_id": SECRET, "cents": 5}),
        key="k",
    )
    world.settle()
    proposer = world.account("proposer", Role.OWNER)
    rule_changes.propose(proposer, "billing", Rules(rules=[{"name": SECRET, "approvals": 1}]), SECRET, based_on=0)
    claimed = _claimed_app_call(world)
    checkpoints.make("command:test")
    return {
        "run_id": request.run_id,
        "request_id": request.id,
        "digest": request.digest,
        "escalation_id": escalation.id,
        "call_id": outside.id,
        "app": "shop",
        "app_call_id": claimed,
        "below": "mcp",
        "job": "billing",
        "number": 1,
        "version": 1,
        "freeze_id": freeze_control.freeze(world.second, world.catalog, "An incident.", job="billing").pk,
        "secret": "guess",
        "continuation": run_export.export(
            world.owner, request.run_id, hand_over=False, format=run_export.Format.NARROWS
        ),
    }


def _claimed_app_call(world):
    def post(path, body):
        return world.api(world.agent).post(f"/api/v1/apps/shop/calls{path}", body, "application/json").json()

    call = post("", ASK)
    world.vote(Request.objects.get(pk=call["request"]))
    assert post(f"/{call['id']}/claim", {"tool": TOOL, "caller": CALLER})["step"] == "run"
    return call["id"]
