"""One `narrows serve` with no jobs file, on SQLite or on a PostgreSQL of its own, and the app that it serves."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.callers.caller import APP
from benchmarks.deployment import Api
from benchmarks.programs import ROOT, GaveUp, Process, free_port
from benchmarks.servers import Postgres

OWNER = "owner"


@dataclass(frozen=True)
class Server:
    url: str
    app_token: str
    owner: Api
    """The API as the app's owner sees it, who also decides its requests."""


@contextmanager
def serving(folder: Path, database: str, lease_seconds: float) -> Iterator[Server]:
    env = {name: value for name, value in os.environ.items() if not name.startswith(("NARROWS_", "DJANGO_"))}
    env |= {
        "NARROWS_HOME": str(folder / "home"),
        "NARROWS_WITNESS_FOLDER": str(folder / "witnesses"),
        "NARROWS_LEASE_SECONDS": str(lease_seconds),
        "PYTHONUNBUFFERED": "1",
    }
    program, port = [sys.executable, str(ROOT / "manage.py")], free_port()

    def narrows(*arguments: str, stdin: str = "") -> str:
        done = subprocess.run([*program, *arguments], env=env, cwd=folder, input=stdin, text=True, capture_output=True)
        if done.returncode:
            raise GaveUp(f"narrows {' '.join(arguments)} failed: {done.stderr}")
        return done.stdout.strip()

    with ExitStack() as stack:
        if database == "postgresql":
            env["NARROWS_DATABASE_URL"] = stack.enter_context(closing(Postgres())).url()
            narrows("migrate")
        narrows("user", "add", OWNER, "--role=owner", "--role=operator", "--password-stdin", stdin=os.urandom(16).hex())
        process = Process([*program, "serve", "--port", str(port)], env, folder, folder / "serve.log")
        stack.callback(process.kill)
        url, headers = f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {narrows('token', 'add', OWNER)}"}
        app_token = narrows("app", "add", APP, "--owner", OWNER)
        process.says("Narrows is at")
        owner = stack.enter_context(Api(base_url=f"{url}/api/v1", headers=headers, timeout=120, trust_env=False))
        yield Server(url, app_token, owner)
