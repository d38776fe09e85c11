"""An app in real processes and on real event loops, against one `narrows serve` that has no jobs file."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated
from uuid import uuid4

import anyio
import httpx
import pytest
from celery import Celery
from sqlalchemy.orm import sessionmaker

from benchmarks.programs import Process
from narrows import App, Lower, OutcomeUnknown, Pending, current_call
from narrows.apps import conversation, operations
from narrows.client import Unavailable, transport
from tests.support.install import Install
from tests.support.manual import samples
from tests.support.programs import ROOT, free_port, is_listening, until

pytestmark = pytest.mark.embedded

LEASE_SECONDS = 3
PYTHON = [sys.executable, "-m"]


class Site(Install):
    """The server, with the app `billing`, and the programs of the application in `shop`."""

    def __init__(self, folder):
        super().__init__(folder, NARROWS_LEASE_SECONDS=str(LEASE_SECONDS))
        self.owner = self.account("owner", "owner", "operator")
        self.start()
        self.token = self.narrows("app", "add", "billing", "--owner", "owner").stdout.strip()
        self.shop_env = self.env | {
            "NARROWS_URL": self.url,
            "NARROWS_TOKEN": self.token,
            "DJANGO_SETTINGS_MODULE": "shop.settings",
            "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), str(ROOT)]),
        }

    def start(self):
        self.server = self.serve(None)

    def app(self, **options):
        return App("billing", url=self.url, token=self.token, **options)

    def launch(self, *command, **env):
        process = Process([*PYTHON, *command], self.shop_env | env, self.folder, self.folder / f"{command[0]}.log")
        self.processes.append(process)
        return process

    def script(self, *arguments, **env):
        command = [*PYTHON, "shop.script", *arguments]
        return subprocess.check_output(command, env=self.shop_env | env, cwd=self.folder, text=True)

    def requests(self, payment, **filters):
        return [each for each in self.owner.items("requests", **filters) if each["target"] == f"payment/{payment}"]

    def pending(self, payment):
        return until(lambda: self.requests(payment, state="pending"), f"a request for {payment}")[0]

    def approve(self, payment, **fields):
        return self.owner.vote(self.pending(payment), **fields)

    def call(self, request):
        return self.owner.json("GET", f"/calls/{request['call']}")

    def until_call(self, request, state):
        until(lambda: self.call(request)["state"] == state, lambda: f"{state} in {self.call(request)}")

    def escalations(self, request):
        return [each["kind"] for each in self.owner.items("escalations", run=request["run"], state="open")]

    def approved(self, function, payment):
        """Asks for the write under the payment's name as its key, and returns its request once it is approved."""
        with pytest.raises(Pending):
            asyncio.run(function.using(key=payment, wait=0)(payment))  # A plain function raises before it is run.
        return self.approve(payment)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("site"))) as made:
        yield made


@pytest.fixture
def waiting(monkeypatch):
    """An event that is set once a call waits at the server."""
    event, look = threading.Event(), operations.look
    monkeypatch.setattr(operations, "look", lambda *arguments: event.set() or look(*arguments))
    return event


def test_django_fastapi_celery_and_a_script_share_one_request_and_each_runs_its_own_write(site, broker):
    django_port, api_port = free_port(), free_port()
    site.script("tables")
    django = site.launch("django", "runserver", f"127.0.0.1:{django_port}", "--noreload")
    api = site.launch("uvicorn", "shop.api:api", "--port", str(api_port))
    prefork = ["--pool", "prefork", "--concurrency", "1", "--without-mingle", "--without-gossip"]
    worker = site.launch("celery", "--app", "shop.tasks", "worker", *prefork, SHOP_REDIS=broker.url)
    other_token = site.narrows("token", "add", "billing").stdout.strip()
    until(lambda: is_listening(django_port) and is_listening(api_port), lambda: django.output + api.output)

    def post(port, path):
        return httpx.post(f"http://127.0.0.1:{port}/{path}", timeout=60).raise_for_status().json()

    def in_celery(payment):
        task = str(uuid4())
        celery.send_task("refund", [payment], task_id=task)
        stored = until(lambda: results.get(f"celery-task-meta-{task}"), lambda: worker.output)
        return json.loads(stored)["result"]

    hosts = {
        "django": lambda payment: post(django_port, f"refund/{payment}"),
        "fastapi": lambda payment: post(api_port, f"refund/{payment}"),
        "celery": in_celery,
        "script": lambda payment: json.loads(site.script(payment, NARROWS_TOKEN=other_token))[0],
    }
    with Celery(broker=broker.url, set_as_current=False, fixups=[]) as celery, broker.client() as results:
        # Django alone has served other requests, and filled its caches, before it pins the function.
        post(django_port, "browse")
        asked = {name: hosts["django"](name) for name in hosts}
        for name in hosts:
            site.approve(name, narrow={"cents": 400})
        receipts = {name: host(name) for name, host in hosts.items()}
        assert {name: hosts["celery"](name) for name in hosts} == receipts

    assert {name: [{"waiting_at": each["url"]} for each in site.requests(name)] for name in hosts} == {
        name: [answer] for name, answer in asked.items()
    }
    assert [receipt["cents"] for receipt in receipts.values()] == [400] * 4
    assert (receipts["django"]["pid"], receipts["fastapi"]["pid"]) == (django.pid, api.pid)
    assert receipts["celery"]["pid"] not in (worker.pid, django.pid, api.pid, receipts["script"]["pid"])

    assert post(api_port, "credit/async") == {"waiting_at": site.approve("async", narrow={"cents": 5})["url"]}
    assert [post(api_port, "credit/async") for _ in range(2)] == [{"payment": "async", "cents": 5, "pid": api.pid}] * 2
    assert site.escalations(site.requests("async")[0]) == []
    for process in (django, api, worker):
        process.kill()


def test_async_calls_wait_together_and_run_their_bodies_and_hooks_on_the_callers_loop(site):
    seen = []

    @site.app().write(target="payment/{payment}", local=["loop"])
    async def pay(loop, payment: str, cents: Annotated[int, Lower(to=1)]) -> int:
        await asyncio.sleep(0)
        seen.append((asyncio.get_running_loop() is loop, current_call().credentials))
        return cents

    @pay.watch
    async def _(loop) -> dict:
        return {"on_the_loop": asyncio.get_running_loop() is loop}

    @pay.credentials
    def _(payment: str) -> str:
        return f"{payment}, on the loop's thread: {threading.current_thread() is threading.main_thread()}"

    async def main():
        calls = [asyncio.create_task(pay(asyncio.get_running_loop(), name, 900)) for name in ("a1", "a2")]
        request = await asyncio.to_thread(site.approve, "a2", narrow={"cents": 2})
        second = await calls[1]
        await asyncio.to_thread(site.approve, "a1")
        return request["facts"], second.receipt, (await calls[0]).receipt

    assert asyncio.run(main()) == ({"on_the_loop": True}, 2, 900)
    assert seen == [(True, f"{name}, on the loop's thread: False") for name in ("a2", "a1")]


def test_a_plain_function_runs_its_async_hook_although_its_thread_has_a_loop(site):
    @site.app(wait=0).write(target="payment/{payment}")
    def pay(payment: str) -> None: ...

    @pay.watch
    async def _() -> dict:
        return {"key_is_known": bool(current_call().key)}

    async def notebook_cell():
        pay("notebook")

    with pytest.raises(Pending):
        asyncio.run(notebook_cell())
    assert site.approve("notebook")["facts"] == {"key_is_known": True}


def test_langgraph_awaits_an_async_function_on_the_graphs_own_loop(site):
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command

    from narrows.adapters.langchain import tools

    app, thread = site.app(), {"configurable": {"thread_id": "one"}}

    @app.write(target="payment/{payment}", local=["loop"])
    async def pay(loop, payment: str) -> bool:
        return asyncio.get_running_loop() is loop

    async def main():
        node = ToolNode(tools([pay], local={"loop": asyncio.get_running_loop()}))
        graph = StateGraph(MessagesState).add_node("tools", node).set_entry_point("tools").compile(InMemorySaver())
        asking = AIMessage("", tool_calls=[{"id": "0", "name": "pay", "args": {"payment": "graph"}}])
        [pause] = (await graph.ainvoke({"messages": [asking]}, thread))["__interrupt__"]
        await asyncio.gather(app.await_decision(pause.value["call"]), asyncio.to_thread(site.approve, "graph"))
        return (await graph.ainvoke(Command(resume=True), thread))["messages"][-1].content

    assert asyncio.run(main()).endswith("The tool returned: true")


def test_the_toolset_pages_sample_offers_an_apps_functions(site):
    app = site.app()

    @app.write(target="x", local=["db"])
    def refund(db, cents: int) -> None: ...

    @app.write(target="x", local=["psp"])
    def void(psp) -> None: ...

    names = {"app": app, "refund": refund, "Session": sessionmaker(), "psp": object()}
    exec(samples("docs/toolsets.md", "py")[0], names)

    assert [[tool.name for tool in names[each]] for each in ("everything", "only_refunds")] == [
        ["refund", "void"],
        ["refund"],
    ]


async def cancel_task(call, event):
    task = asyncio.create_task(call())
    await asyncio.to_thread(event.wait, 60)
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task
    assert task.cancelled()


async def cancel_scope(call, event):
    """Cancels as Starlette does: each await in the scope is cancelled, and not only the first."""
    async with anyio.create_task_group() as group:
        group.start_soon(call)
        await asyncio.to_thread(event.wait, 60)
        group.cancel_scope.cancel()


@pytest.mark.parametrize("cancel", [cancel_task, cancel_scope])
def test_a_cancelled_wait_takes_its_request_back_unless_a_key_can_find_it_again(site, waiting, cancel):
    @site.app().write(target="payment/{payment}")
    async def pay(payment: str) -> None:
        raise AssertionError

    keyless, keyed = f"{cancel.__name__}-keyless", f"{cancel.__name__}-keyed"
    asyncio.run(cancel(lambda: pay(keyless), waiting))
    waiting.clear()
    asyncio.run(cancel(lambda: pay.using(key=keyed)(keyed), waiting))

    assert [site.requests(name)[0]["state"] for name in (keyless, keyed)] == ["cancelled", "pending"]


@pytest.mark.parametrize("cancel", [cancel_task, cancel_scope])
def test_a_cancelled_body_is_an_unknown_outcome_that_its_key_does_not_repeat(site, cancel):
    begun, name, runs = threading.Event(), f"{cancel.__name__}-body", []

    @site.app().write(target="payment/{payment}")
    async def pay(payment: str) -> None:
        runs.append(payment)
        begun.set()
        await asyncio.Event().wait()

    request = site.approved(pay, name)
    asyncio.run(cancel(lambda: pay.using(key=name)(name), begun))

    assert (site.call(request)["state"], site.escalations(request)) == ("unknown", ["unknown_outcome"])
    with pytest.raises(OutcomeUnknown):
        asyncio.run(pay.using(key=name)(name))
    assert runs == [name]


def test_a_body_that_blocks_its_loop_past_the_lease_keeps_it(site, monkeypatch):
    renewals, renew = threading.Semaphore(0), operations.renew
    monkeypatch.setattr(operations, "renew", lambda *arguments: renewals.release() or renew(*arguments))

    @site.app().write(target="payment/{payment}", timeout=600)
    async def pay(payment: str) -> str:
        # Four are sent in the time of one lease.
        assert all(renewals.acquire(timeout=60) for _ in range(7))
        return site.call(site.requests(payment)[0])["state"]

    site.approved(pay, "long")

    assert asyncio.run(pay.using(key="long")("long")).receipt == "started"


def test_a_wait_and_an_undelivered_outcome_both_outlast_a_restart_of_the_server(site, waiting, monkeypatch):
    monkeypatch.setattr(transport, "_PAUSES", ())
    monkeypatch.setattr(conversation, "_OUTAGE_SECONDS", 600)
    runs = []

    @site.app().write(target="payment/{payment}", local=["then"])
    def pay(payment: str, then=lambda: None) -> str:
        runs.append(payment)
        then()
        return f"receipt of {payment}"

    reported_late = site.approved(pay, "late")
    site.approved(pay, "unreached")
    with ThreadPoolExecutor() as pool:
        patient = pool.submit(pay.using(wait=180), "patient")
        assert waiting.wait(60)
        assert pay.using(key="late")("late", then=site.server.kill).receipt == "receipt of late"
        with pytest.raises(Unavailable):
            pay.using(key="unreached")("unreached")

        site.start()
        site.approve("patient")
        assert patient.result().receipt == "receipt of patient"

    site.until_call(reported_late, "applied")
    assert (site.call(reported_late)["result"], runs) == ("receipt of late", ["late", "patient"])
    until(lambda: not site.escalations(reported_late), "the owner's question to close")


def test_importing_app_and_gating_a_function_load_no_server_and_no_http_client(tmp_path):
    (tmp_path / "gate.py").write_text(
        "import sys\nfrom narrows import App\n"
        "@App('billing').write(target='x')\ndef pay(cents: int): ...\n"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = subprocess.check_output([sys.executable, tmp_path / "gate.py"], env={"PYTHONPATH": str(ROOT)}, text=True)
    assert "narrows" in loaded.split()
    assert not {"django", "celery", "narrows_server", "httpx", "mcp"} & set(loaded.split())
