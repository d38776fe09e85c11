import os
import resource

import httpx
import pytest
import schemathesis
from django.core.handlers.wsgi import WSGIHandler
from django.core.signals import request_finished, request_started
from django.db import close_old_connections, transaction
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error

from narrows_server.console.api.routes import api
from narrows_server.principals import tokens
from narrows_server.principals.roles import Role
from tests.security import scene
from tests.support import ledger_jobs

EXAMPLES = int(os.environ.get("NARROWS_TEST_EXAMPLES", 8))


@pytest.fixture
def real(world):
    return scene.build(world) | {"name": "desk"}


@pytest.fixture
def one_connection(real):
    """As Django's own test client does, so that requests see the test's transaction. That client would undo this."""
    for signal in (request_started, request_finished):
        signal.disconnect(close_old_connections)
    yield
    for signal in (request_started, request_finished):
        signal.connect(close_old_connections)


@pytest.mark.filterwarnings("ignore:The recursion limit will not be reset")
def test_schemathesis_finds_no_server_error(world, real, one_connection):
    """Most ids are real ones, or nothing would get past the first look-up."""
    token = tokens.add("command:test", world.account("all", Role.OPERATOR, Role.OWNER, Role.AUDITOR))
    schema, statuses = schemathesis.openapi.from_wsgi("/api/v1/openapi.json", WSGIHandler()), set()
    operations = [each.ok() for each in schema.get_all_operations()]
    assert len(operations) == sum(map(len, api.get_openapi_schema()["paths"].values()))

    def send(case, is_real):
        for place in (case.path_parameters, case.body) if is_real else ():
            if isinstance(place, dict):
                place.update({name: str(real[name]) for name in place.keys() & real.keys()})
        (case.query or {}).pop("wait", None)
        with transaction.atomic():
            response = case.call(headers={"Authorization": f"Bearer {token}"})
            transaction.set_rollback(True)
        case.validate_response(response, checks=[not_a_server_error])
        statuses.add(response.status_code)

    for operation in operations:
        cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode])
        thorough = settings(max_examples=EXAMPLES, phases=[Phase.generate])
        thorough(given(cases, st.sampled_from([True, True, True, False]))(send))()
    assert {200, 201, 404, 409, 422} <= statuses


@pytest.mark.embedded
def test_oversized_and_deeply_nested_input_is_refused_under_a_memory_cap(install):
    agent = install.account("agent", "agent")
    server = install.serve(ledger_jobs.__file__, "--no-worker", MALLOC_ARENA_MAX="2")
    resource.prlimit(server.pid, resource.RLIMIT_DATA, (400 * 2**20,) * 2)

    def run(text):
        return b'{"job":"payout","input":{"account":' + text + b"}}"

    bodies = [
        run(b'"' + b"x" * 9_000_000 + b'"'),
        run(b'"' + b"x" * 8_000_000 + b'"'),
        run(b"[" * 4_000_000 + b"]" * 4_000_000),
        run(b'{"a":' * 900 + b"1" + b"}" * 900),
        run(b"[" * 150 + b"]" * 150),
        run(b"[" + b"[]," * 2_700_000 + b"0]"),
        run(b"[" + b"{}," * 2_700_000 + b"0]"),
        run(b"[" + b"[]," * 240_000 + b"0]"),
        run(b"9" * 8_000_000),
    ]
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    for body in bodies:
        answer = agent.post("/runs", content=body, headers=headers)
        assert (answer.status_code in (400, 413, 422), len(answer.text) < 1_000) == (True, True), answer.text[:500]
        message = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"x","arguments":' + body + b"}}"
        answer = agent.post(f"{install.url}/mcp", content=message, headers=headers)
        assert answer.status_code in (400, 413) or "error" in answer.text.lower(), answer.text[:500]
        assert answer.status_code < 500
    assert httpx.post(
        f"{install.url}/accounts/login/",
        content=b"a=1&" * 2_000_000,
        headers={"Content-Type": "application/x-www-form-urlencoded"},
    ).status_code in (400, 403, 413)
    assert (agent.items("runs"), "MemoryError" in server.output) == ([], False)
