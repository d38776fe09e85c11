"""The worker process: a Celery worker on the threads pool, with a sweeper and a lease keeper beside it."""

import logging
import os
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any
from uuid import UUID

from celery import bootsteps, signals
from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection

from engine.catalog import Catalog
from engine.nudging import IN_PROCESS_BROKER, TASK, celery_app
from engine.sweeper import Sweeper
from engine.turn import Site
from engine.worker import RENEWALS_A_LEASE, Worker
from runs.actions import lifecycle, workers

log = logging.getLogger(__name__)

# With no broker, the sweep is the only way that a vote reaches a worker.
_SWEEP_SECONDS_WITHOUT_BROKER = 0.05
_SWEEP_SECONDS = 0.5

_asked_to_stop = threading.Event()


def run_worker(catalog: Catalog, *, writes: bool) -> int:
    """Returns an exit status after SIGTERM or Ctrl-C, once the writes in flight have stored their receipts."""
    name = f"{socket.gethostname()[:60]}-{os.getpid()}-{secrets.token_hex(2)}"
    site = Site(name, catalog, writes, timedelta(seconds=settings.NARROWS_LEASE_SECONDS))
    worker = Worker(site, timedelta(seconds=settings.NARROWS_STALL_SECONDS))
    sweeper = Sweeper(worker, settings.NARROWS_CONCURRENCY)
    ended = threading.Event()
    lifecycle.register_jobs(catalog.owners())
    worker.keep_up()
    connection.close()

    def keep_up() -> None:
        worker.keep_up()
        _leave_if_stuck(worker, sweeper)

    celery = _celery_worker(site, sweeper)
    keeper = _repeat("keep leases", keep_up, settings.NARROWS_LEASE_SECONDS / RENEWALS_A_LEASE, ended, ended)
    try:
        celery.start()
    finally:
        ended.set()
        keeper.join()
        _retire(name)
    # Celery reports Ctrl-C as a failure, and returns quietly from a real one.
    return 0 if _asked_to_stop.is_set() else 1


def _celery_worker(site: Site, sweeper: Sweeper) -> Any:
    app = celery_app()

    @app.task(name=TASK, shared=False)
    def advance(run_id: str) -> None:
        sweeper.serve(UUID(run_id))

    class Sweeping(bootsteps.StartStopStep):
        requires = ("celery.worker.components:Pool",)

        def start(self, parent: Any) -> None:
            def submit(run_id: UUID) -> None:
                parent.pool.apply_async(sweeper.serve, (run_id,), {"counted": True}, callback=lambda _: None)

            # Not sooner: from here on, a signal stops the worker cleanly.
            jobs, writes = ", ".join(site.catalog), "on" if site.writes else "off"
            log.info("Worker %s has %s. Writes are %s.", site.name, jobs, writes)
            brokerless = settings.NARROWS_BROKER_URL == IN_PROCESS_BROKER
            every = _SWEEP_SECONDS_WITHOUT_BROKER if brokerless else _SWEEP_SECONDS
            _repeat("sweep", lambda: sweeper.sweep(submit), every, site.closing, sweeper.kicked)

        def stop(self, parent: Any) -> None:
            site.closing.set()

    def on_signal(**_: object) -> None:
        _asked_to_stop.set()
        site.closing.set()

    signals.worker_shutting_down.connect(on_signal, weak=False)
    app.steps["worker"].add(Sweeping)
    return app.Worker(
        hostname=f"narrows@{site.name}",
        pool_cls="threads",
        concurrency=settings.NARROWS_CONCURRENCY,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
        quiet=True,
        loglevel="WARNING",
    )


def _leave_if_stuck(worker: Worker, sweeper: Sweeper) -> None:
    """A thread that never comes back cannot be stopped or joined. Only a new process gets its place back."""
    stuck, closing = worker.stuck_threads, worker.site.closing.is_set()
    if stuck and stuck >= (sweeper.busy_threads if closing else settings.NARROWS_CONCURRENCY):
        if not closing:
            log.error("Every thread of this worker is stuck in a job's code, so it ends. Start another.")
        _retire(worker.site.name)
        os._exit(0 if closing else 1)


def _retire(name: str) -> None:
    with suppress(DatabaseError):  # Its row lapses by itself within a lease.
        workers.retire(name)


def _repeat(
    what: str, work: Callable[[], None], seconds: float, until: threading.Event, sooner: threading.Event
) -> threading.Thread:
    def loop() -> None:
        while not until.is_set():
            pause = seconds
            try:
                work()
            except Exception as error:
                log.warning("Could not %s: %s", what, error)
                connection.close()
                pause = min(0.5, max(seconds, 0.1))
            if sooner.wait(pause) and sooner is not until:
                sooner.clear()

    thread = threading.Thread(target=loop, name=f"narrows: {what}", daemon=True)
    thread.start()
    return thread
