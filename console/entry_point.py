"""Starts the server's `narrows` command, whose imports a coding agent's hook must not wait for."""

from typing import Any

from narrows.cli.entry_point import run_hook_if_asked


def main(*arguments: Any, **options: Any) -> None:
    """Run the hook, or else the click command, which gets any arguments."""
    run_hook_if_asked()
    from narrows_server.console import cli

    cli.main(*arguments, **options)
