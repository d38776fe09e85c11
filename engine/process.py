"""The worker process: a Celery worker on the threads pool, with a sweeper and a lease keeper beside it."""

import logging
import os
import secrets
import socket
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any
from uuid import UUID

from celery import bootsteps, signals
from django.conf import settings
from django.db import connection

from engine.catalog import Catalog
from engine.nudging import IN_PROCESS_BROKER, TASK, celery_app
from engine.sweeper import Sweeper
from engine.turn import Site
from engine.worker import Worker
from runs.actions import lifecycle, workers

log = logging.getLogger(__name__)

# With no broker, the sweep is the only way that a vote reaches a worker.
_SWEEP_SECONDS_WITHOUT_BROKER = 0.05
_SWEEP_SECONDS = 0.5


def run_worker(catalog: Catalog, *, writes: bool) -> None:
    """Returns after SIGTERM or Ctrl-C, once the writes in flight have stored their receipts."""
    name = f"{socket.gethostname()[:60]}-{os.getpid()}-{secrets.token_hex(2)}"
    site = Site(name, catalog, writes, timedelta(seconds=settings.NARROWS_LEASE_SECONDS))
    worker = Worker(site, timedelta(seconds=settings.NARROWS_STALL_SECONDS))
    sweeper = Sweeper(worker, settings.NARROWS_CONCURRENCY)
    app, ended = celery_app(), threading.Event()
    lifecycle.register_jobs(catalog.owners())
    worker.keep_up()
    connection.close()

    @app.task(name=TASK, shared=False)
    def advance(run_id: str, counted: bool = False) -> None:
        sweeper.serve(UUID(run_id), counted=counted)

    class Sweeping(bootsteps.StartStopStep):
        requires = ("celery.worker.components:Pool",)

        def start(self, parent: Any) -> None:
            def submit(run_id: UUID) -> None:
                parent.pool.apply_async(advance, args=(str(run_id), True), callback=lambda _: None)

            brokerless = settings.NARROWS_BROKER_URL == IN_PROCESS_BROKER
            every = _SWEEP_SECONDS_WITHOUT_BROKER if brokerless else _SWEEP_SECONDS
            _repeat("sweep", lambda: sweeper.sweep(submit), every, site.closing, sweeper.kicked)

        def stop(self, parent: Any) -> None:
            site.closing.set()

    def on_shutdown(**_: object) -> None:
        site.closing.set()

    signals.worker_shutting_down.connect(on_shutdown)
    app.steps["worker"].add(Sweeping)
    keeper = _repeat("keep leases", worker.keep_up, settings.NARROWS_LEASE_SECONDS / 3, ended, ended)
    log.info("Worker %s has %s. Writes are %s.", name, ", ".join(catalog), "on" if writes else "off")
    try:
        app.Worker(
            hostname=f"narrows@{name}",
            pool_cls="threads",
            concurrency=settings.NARROWS_CONCURRENCY,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
            quiet=True,
            loglevel="WARNING",
        ).start()
    finally:
        ended.set()
        keeper.join()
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
                pause = 0.5
            if sooner.wait(pause) and sooner is not until:
                sooner.clear()

    thread = threading.Thread(target=loop, name=f"narrows: {what}", daemon=True)
    thread.start()
    return thread
