"""The `narrows serve` and `narrows worker` commands."""

import importlib
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from types import ModuleType

import click

from narrows_server.console import startup
from narrows_server.console.cli import check, options


def _bind_metrics_port(ctx: click.Context, parameter: click.Parameter, address: str | None) -> socket.socket | None:
    from narrows_server.console.cli import processes

    if address is None:
        return None
    host, _, port = address.rpartition(":")
    if not (port.isascii() and port.isdecimal() and len(port) < 6 and 0 < int(port) < 65_536):
        raise click.BadParameter("Give a port, or a host and a port, such as 9464 or 0.0.0.0:9464.")
    return processes.bind(host.strip("[]") or "127.0.0.1", int(port), "--metrics")


_metrics = click.option(
    "--metrics",
    metavar="[HOST:]PORT",
    callback=_bind_metrics_port,
    help="Serve /metrics, /healthz and /readyz there, with no token. On loopback unless a host is given.",
)


@click.command()
@options.jobs
@options.allow_writes
@_metrics
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--no-worker", is_flag=True, help="Serve the console and the API alone.")
@click.option(
    "--reload", "reloads", is_flag=True, help="For development: restart when the jobs or narrows.toml change."
)
def serve(host: str, port: int, no_worker: bool, reloads: bool, metrics: socket.socket | None) -> None:
    """Serve the console and the API, with a worker."""
    from narrows_server.console.cli import processes

    with processes.listen(host, port) as listener:
        if reloads:
            from narrows_server.console.reloading.supervisor import Supervisor

            child = processes.python_command("from narrows_server.console.cli.supervised import main; main()")
            Supervisor(child, listener, metrics, has_worker=not no_worker).run()
            return
        prepare()
        announce(listener, metrics, has_worker=not no_worker)
        with nullcontext() if no_worker else processes.worker_child():
            processes.serve_web(listener)


def announce(
    listener: socket.socket, metrics: socket.socket | None, *, has_worker: bool, setup_secret: str | None = None
) -> str | None:
    """Start serving metrics, print the start-up messages, and return the secret of the first account's link, if any.

    `setup_secret` is that of a link which was printed before a reload. It is kept for as long as it works.
    """
    from django.conf import settings

    from narrows_server.approvals.rules import invariants
    from narrows_server.console.cli import processes
    from narrows_server.principals.actions import offer_setup
    from narrows_server.principals.queries import is_setup_secret

    say = _announcer()
    address = settings.NARROWS_URL or processes.address_of(listener)
    if metrics:
        _serve_install_metrics(metrics)
    served = ", ".join(startup.catalog_with_apps())
    say(f"Narrows is at {address}, with {served or 'no job or app yet'}.")
    if not served:
        say("Add an app with `narrows app add NAME`, or start Narrows with --jobs FILE_OR_MODULE.")
    if any(job.is_toolset for job in startup.catalog().values()):
        say(f"MCP clients reach its toolsets at {address}/mcp, with an agent's token.")
    say(invariants.source())
    check.warn_of_idle_invariants(list(startup.catalog().values()))
    if has_worker and startup.catalog() and not settings.NARROWS_ALLOW_WRITES:
        say("Writes are off: approved calls will wait. Add --allow-writes to run them.")
    secret = setup_secret if setup_secret and is_setup_secret(setup_secret) else offer_setup("command:serve")
    if secret:
        say(f"Make the first account at this link. It works once:\n\n  {address}/setup/{secret}/\n")
    return secret


@click.command()
@options.jobs
@options.allow_writes
@_metrics
@click.option("--with-parent", is_flag=True, hidden=True)
def worker(with_parent: bool, metrics: socket.socket | None) -> None:
    """Run a worker alone."""
    prepare()
    from django.conf import settings

    from narrows_server.approvals.rules import invariants

    if with_parent:
        threading.Thread(target=_exit_with_parent, daemon=True).start()
    elif settings.NARROWS_CONFIG:
        _announcer()(invariants.source())
    sys.exit(work(metrics))


def work(metrics: socket.socket | None) -> int:
    """Be a worker until SIGTERM or Ctrl-C, and return the exit status."""
    from django.conf import settings

    from narrows_server.console import monitoring
    from narrows_server.engine.worker.process import run_worker

    def watch(*checks: Callable[[], list[str]]) -> None:
        if metrics:
            monitoring.serve(metrics, *checks)

    if settings.NARROWS_TRACING:
        _import_tracing().start()
    return run_worker(startup.catalog(), writes=settings.NARROWS_ALLOW_WRITES, watch=watch)


def prepare() -> None:
    """Load the jobs and open the store, or raise if this process must not serve it."""
    startup.configure()
    catalog = startup.catalog()
    startup.open_store()
    from django.conf import settings

    if settings.NARROWS_TRACING:
        _import_tracing()
    from narrows_server.audit.models import InUse
    from narrows_server.runs import app_queries
    from narrows_server.runs.actions.lifecycle import register_jobs

    if not InUse.objects.exists():
        raise startup.NotReady(
            "This store is a backup, whose spent grants look unspent. If it is a rehearsal's copy, drop it. "
            "To put it in service, first run: narrows restore"
        )
    for taken in app_queries.all_apps().filter(job__in=list(catalog)):
        # The app's token could start that job, and they would share their roles and rules.
        raise startup.NotReady(f"{catalog[taken.job_id].place}: {taken.job_id} is the name of an app. Rename the job.")
    startup.keep_witnessing()
    register_jobs(catalog.owners())
    check.warn_of_wrong_secret_key()
    check.warn_of_database_faults()


def _import_tracing() -> ModuleType:
    try:
        return importlib.import_module("narrows_server.console.tracing")
    except ModuleNotFoundError:
        raise startup.NotReady("NARROWS_TRACING needs Narrows installed with its tracing extra.") from None


def _serve_install_metrics(listener: socket.socket) -> None:
    from prometheus_client import REGISTRY

    from narrows_server.console import monitoring
    from narrows_server.engine.monitoring import degradation, install_metrics, readiness

    REGISTRY.register(install_metrics.InstallCollector())
    monitoring.serve(listener, readiness.troubles, degradation.warnings)


def _announcer() -> Callable[[str], None]:
    """Return the function that prints start-up messages.

    With JSON logs they are logged, since a collector of JSON lines should get nothing else.
    """
    from django.conf import settings

    log = logging.getLogger(__name__)
    log.setLevel(logging.INFO)  # At any level: one line has the first account's link.
    return log.info if settings.NARROWS_LOG_FORMAT == "json" else click.echo


def _exit_with_parent() -> None:
    """Stop this process when its parent ends.

    The pipe on standard input closes when the parent ends, however it ends.
    """
    while os.read(sys.stdin.fileno(), 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
