"""The `narrows hook` commands."""

import sys
from collections.abc import Callable
from pathlib import Path

import click

from narrows.coding_agents import run as running
from narrows.coding_agents.clients import CLIENTS
from narrows.coding_agents.setup import checking, identity, installing
from narrows.coding_agents.setup.settings import LAYOUTS, Layout, SetupError

_client = click.argument("client", type=click.Choice(list(CLIENTS)))
_project = click.option("--project", is_flag=True, help="Use the settings in this directory, and not your own.")


@click.group()
def hook() -> None:
    """Hold a coding agent's dangerous commands for approval."""


@hook.command()
@_client
@_project
def install(client: str, project: bool) -> None:
    """Add the hook to the client's settings, keeping what is there."""
    has_changed, path = _change(installing.install, client, project)
    click.echo(f"Installed the hook in {path}." if has_changed else f"The hook is already in {path}.")
    obstacles = checking.obstacles(LAYOUTS[client])
    for obstacle in obstacles:
        click.echo(f"Warning: {obstacle}", err=True)
    if obstacles:
        click.echo(f"Then run `narrows hook check {client}`.", err=True)
    else:
        click.echo(f"New sessions of {CLIENTS[client].title} will hold dangerous commands for approval.")


@hook.command()
@_client
@_project
def uninstall(client: str, project: bool) -> None:
    """Remove the hook from the client's settings, keeping the rest."""
    has_changed, path = _change(installing.uninstall, client, project)
    click.echo(f"Removed the hook from {path}." if has_changed else f"The hook is not in {path}.")


@hook.command()
@_client
def check(client: str) -> None:
    """Say whether a dangerous command would be held now, in this directory. Exits 1 if it would not."""
    obstacles = checking.obstacles(LAYOUTS[client])
    verdict = "would not be held" if obstacles else "would be held"
    click.echo(f"In {CLIENTS[client].title}, `{checking.DANGEROUS_COMMAND}` {verdict} for approval.")
    for obstacle in obstacles:
        click.echo(obstacle)
    for name, value in identity.describe().items():
        click.echo(f"{name}: {value}")
    sys.exit(1 if obstacles else 0)


@hook.command()
@_client
def run(client: str) -> None:
    """Be the hook: read one event on standard input. Exit 0 lets the call go on, and exit 2 denies it."""
    sys.exit(running.main(client))


def _change(change: Callable[[Layout, Path | None], bool], client: str, in_project: bool) -> tuple[bool, Path]:
    """Make the change, and return whether it changed the settings file, and that file."""
    layout, project = LAYOUTS[client], Path.cwd() if in_project else None
    try:
        return change(layout, project), layout.path(project)
    except SetupError as error:
        raise click.ClickException(str(error)) from None
