"""How long a coding agent waits for the hook on a command that passes: python -m benchmarks.hook"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import cycle, islice
from pathlib import Path

import click

from narrows.coding_agents.setup.settings import LAYOUTS
from narrows.hook_rules.defaults import RULES

PROMISED_MILLISECONDS = 150
_COMMANDS = (
    "ls -la",
    "git status --short && git diff --stat | tail -5",
    "cd web && npm test -- --watch=false 2>&1 | tee /tmp/test.log",
    'for file in $(git ls-files "*.py"); do wc -l "$file"; done | sort -n | head',
    "rm -rf build && python -m pytest -q tests",
    "kubectl get pods --namespace staging",
)


class _RulesHandler(BaseHTTPRequestHandler):
    """Stands for the server, and counts what it is asked."""

    request_count = 0

    def do_GET(self) -> None:
        _RulesHandler.request_count += 1
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"app": "agents", "version": 0, "rules": RULES}).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def _milliseconds(event: str, command: str, home: Path, url: str) -> float:
    """Return how long the installed command takes, from the start of its shell to the exit."""
    project = home / "project"
    payload = {"hook_event_name": event, "cwd": str(project), "tool_name": "Bash", "tool_input": {"command": command}}
    installed = LAYOUTS["claude"].handlers(sys.executable)[event]["command"]
    env = {"HOME": str(home), "PATH": os.defpath, "NARROWS_URL": url, "NARROWS_TOKEN": "benchmark"}
    began = time.perf_counter()
    subprocess.run(["/bin/sh", "-c", installed], input=json.dumps(payload).encode(), env=env, cwd=project, check=True)
    return (time.perf_counter() - began) * 1_000


@click.command()
@click.option("--runs", default=300, show_default=True, help="How many processes to time for each figure.")
def main(runs: int) -> None:
    """Time whole hook processes. Exits 1 if a passing command misses the promise or makes a request."""
    with tempfile.TemporaryDirectory() as folder, HTTPServer(("127.0.0.1", 0), _RulesHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        home, url = Path(folder), f"http://127.0.0.1:{server.server_port}"
        (home / "project").mkdir()
        _milliseconds("PreToolUse", "ls", home, url)
        [copy] = home.glob(".config/narrows/hook/*/rules.json")

        def measure(title: str, event: str, prepare: Callable[[], None]) -> tuple[float, int]:
            _RulesHandler.request_count, times = 0, []
            for command in islice(cycle(_COMMANDS), runs):
                prepare()
                times.append(_milliseconds(event, command, home, url))
            p95, requests = statistics.quantiles(times, n=20)[-1], _RulesHandler.request_count
            click.echo(f"{title}: p50 {statistics.median(times):.0f} ms, p95 {p95:.0f} ms, {requests} requests")
            return p95, requests

        p95, requests = measure("Before a command", "PreToolUse", copy.touch)
        measure("After a command", "PostToolUse", copy.touch)
        measure("Before a command, with rules over a minute old", "PreToolUse", lambda: os.utime(copy, (0, 0)))
        server.shutdown()
    sys.exit(p95 >= PROMISED_MILLISECONDS or requests > 0)


if __name__ == "__main__":
    main()
