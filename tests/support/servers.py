"""A PostgreSQL and a Redis of the tests' own, on loopback, with their default durability."""

import os
import shutil
import signal
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import psycopg
import redis

from tests.support.programs import find, free_port, is_listening, until


class Postgres:
    def __init__(self):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._bin = Path(find("initdb", package="postgresql", folders=debian)).resolve().parent
        self._folder = Path(tempfile.mkdtemp(prefix="narrows-postgres-"))
        self._numbers = count()
        self.port = free_port()
        self._as = {"cwd": self._folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(self._folder, "nobody")
            self._as["user"] = "nobody"
        initdb = [
            self._bin / "initdb",
            "-D",
            "data",
            "-U",
            "narrows",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
        ]
        subprocess.run([*initdb, "--no-sync"], check=True, capture_output=True, **self._as)
        self.start()

    def url(self, database="postgres"):
        return f"postgresql://narrows@127.0.0.1:{self.port}/{database}"

    def new_database(self, template="template1"):
        name = f"install_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return name

    def start(self):
        command = [self._bin / "postgres", "-D", "data", "-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._as)
        until(self._answers, "PostgreSQL")

    def stop(self, *, abruptly=False):
        self._process.send_signal(signal.SIGQUIT if abruptly else signal.SIGINT)
        self._process.wait()

    def close(self):
        self.stop(abruptly=True)
        shutil.rmtree(self._folder)

    def _answers(self):
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            assert self._process.poll() is None, (self._folder / "log").read_text()
            return False
        return True


class Redis:
    def __init__(self):
        self._program = find("redis-server", package="redis-server")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        command = [self._program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        until(lambda: is_listening(self.port), "Redis")

    def flush(self):
        with redis.Redis(port=self.port) as client:
            client.flushall()

    def stop(self):
        self._process.kill()
        self._process.wait()

    close = stop
