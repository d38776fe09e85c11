"""The payment service that the writes go to, as a process of its own. It is never interrupted."""

import json
import os
import random
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from benchmarks.chaos.ledger import Ledger, Order, Send
from benchmarks.programs import ROOT, Process, free_port

PORT_VARIABLE = "CHAOS_TARGET_PORT"
LEDGER = "ledger.db"
_SLOWEST_SECONDS = 0.15


class Target:
    """The service as its callers see it."""

    def __init__(self, port: int) -> None:
        self.port = port

    def ask(self, action: str, body: object = None) -> Any:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("POST", f"/{action}", json.dumps(body))
            return json.load(connection.getresponse())

    def writers(self) -> list[int]:
        """The process ids that have a write in flight."""
        pids: list[int] = self.ask("writers")
        return pids


@contextmanager
def running(folder: Path) -> Iterator[Target]:
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.chaos.target", str(port), str(folder / LEDGER)]
    process = Process(command, os.environ, ROOT, folder / "target.log")
    try:
        process.says("Listening")
        yield Target(port)
    finally:
        process.kill()


class _Service(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port: int, ledger: Ledger) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self._ledger = ledger
        self._in_flight: list[int] = []

    def answer(self, action: str, body: Any) -> object:
        match action:
            case "pay":
                return self._pay(body)
            case "approve":
                self._ledger.approve(body)
                return None
            case "by_key":
                return self._ledger.find("key", body)
            case "by_number":
                return self._ledger.find("number", body)
            case "account":
                return {"account": body, "status": "open"}
            case "writers":
                return list(self._in_flight)
        raise ValueError(f"There is no action {action}.")

    def _pay(self, order: Order) -> int | None:
        """Slow on both sides of the effect, so that kills land on both. It goes on though its caller has died."""
        arrived, number = time.time(), order["payment"]["number"]
        self._in_flight.append(order["pid"])
        try:
            pauses = random.Random(number)
            time.sleep(pauses.uniform(0, _SLOWEST_SECONDS))
            outcome, effect = self._ledger.take(order)
            effect_at = time.time()
            time.sleep(pauses.uniform(0, _SLOWEST_SECONDS))
            self._ledger.note(Send(number, order["pid"], arrived, time.time(), outcome, effect_at))
        finally:
            self._in_flight.remove(order["pid"])
        return effect


class _Handler(BaseHTTPRequestHandler):
    server: _Service

    def do_POST(self) -> None:
        # A caller can be killed between its headers and its body, or before it reads the answer.
        with suppress(ConnectionError, json.JSONDecodeError):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            answer = json.dumps(self.server.answer(self.path[1:], body)).encode()
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(answer), answer))


if __name__ == "__main__":
    with _Service(int(sys.argv[1]), Ledger(Path(sys.argv[2]))) as service:
        print("Listening.", flush=True)
        service.serve_forever()
