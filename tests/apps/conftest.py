import threading
from datetime import timedelta

import httpx
import pytest
from django.test import Client

from narrows import App, Pending
from narrows.client import transport
from narrows_server.approvals.models import Escalation, Request
from narrows_server.audit.offline.writes import KINDS, Ledger
from narrows_server.audit.queries import events
from narrows_server.database import clock
from narrows_server.engine.actions import apps
from narrows_server.runs.models import Call, Run


class Killed(GeneratorExit):
    """Stands for SIGKILL in a caller: nothing catches it, and nothing more is sent."""


class Billing:
    """The app `billing`. Its callers reach the real API on the test's thread, and a long poll moves the clock."""

    def __init__(self, world):
        self.world, self.token = world, apps.add("command:test", "billing", "owner")
        self.api = Client(headers={"Authorization": f"Bearer {self.token}"})
        self.while_waiting, self.sent = [], []
        self.before = self.after = lambda request: None

    def app(self, token=None, **options):
        """Returns the app as a new process would have it."""
        app = App("billing", url="http://testserver", token=token or self.token, **options)
        settings = app.connection.address.options() | {"transport": httpx.MockTransport(self._handle)}
        app.connection.client = lambda: httpx.Client(**settings)
        return app

    def _handle(self, request):
        if threading.current_thread() is not threading.main_thread():
            raise httpx.ConnectError("The test's transaction is on another thread.")
        self.sent.append(request)
        assert len(self.sent) < 300, "The caller is going round in circles."
        self.before(request)
        url = request.url
        if float(url.params.get("wait", 0)):
            self.while_waiting.pop(0)() if self.while_waiting else self.world.skip(float(url.params["wait"]))
            self.world.work()
            url = url.copy_remove_param("wait")
        headers = {name: request.headers.get(name) for name in ("Authorization", "Idempotency-Key")}
        answer = Client(headers={name: value for name, value in headers.items() if value}).generic(
            request.method, url.raw_path.decode(), request.content, "application/json"
        )
        self.after(request)
        return httpx.Response(answer.status_code, content=answer.content, headers=dict(answer.headers))

    def asked(self, function, *arguments, **keywords):
        """Makes the call without waiting, and returns the request that it leaves."""
        with pytest.raises(Pending) as pending:
            function.using(wait=0)(*arguments, **keywords)
        assert pending.type is Pending
        return Request.objects.get(state="pending", pk=pending.value.url.split("/")[-2])

    def approved(self, function, *arguments, **ballot):
        return self.world.vote(self.asked(function, *arguments), **ballot)

    def kill(self, when, ending, function, *arguments):
        """Makes the call, and kills its caller `when` ("before" or "after") it sends a request to such a path."""

        def die(request):
            if request.url.path.endswith(ending):
                raise Killed

        setattr(self, when, die)
        with pytest.raises(Killed):
            function(*arguments)
        setattr(self, when, lambda request: None)

    def pass_time(self, seconds):
        self.world.work_until(clock.now() + timedelta(seconds=seconds))

    @staticmethod
    def call():
        return Call.objects.latest("created_at")

    @staticmethod
    def escalations():
        return list(Escalation.objects.filter(state="open"))


@pytest.fixture
def billing(world, monkeypatch):
    monkeypatch.setattr(transport, "_PAUSES", (0, 0))
    yield Billing(world)
    for run in Run.objects.all():
        ledger = Ledger(str(run.id))
        for event in events(run.id).filter(kind__in=KINDS | {"call.claimed", "call.applied"}):
            text = event.payload.text if not run.erased_at or event.kind == "run.erased" else None
            assert not ledger.add(event.at.isoformat(), event.kind, event.actor, event.subject, text)
