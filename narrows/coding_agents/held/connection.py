"""The hook's connection to the caller protocol."""

from dataclasses import replace
from typing import TypeVar

import httpx

from narrows.client.operations import Plan
from narrows.client.transport import Address
from narrows.coding_agents.server import Server

T = TypeVar("T")


def connect(server: Server, timeout: float) -> httpx.Client:
    options = Address.of(server.url, server.token).options()
    options["timeout"] = timeout
    return httpx.Client(**options)


def without_retries(plan: Plan[T]) -> Plan[T]:
    """Return the plan with each request sent only once, so that a server that is down holds nobody up."""
    answer = None
    while True:
        try:
            request = plan.send(answer)
        except StopIteration as done:
            result: T = done.value
            return result
        answer = yield replace(request, can_repeat=False)
