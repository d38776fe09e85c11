"""Starts the server's `narrows` command, whose imports a coding agent's hook must not wait for."""

from narrows.cli.entry_point import run_hook_if_asked


def main() -> None:
    run_hook_if_asked()
    from narrows_server.console import cli

    cli.main()
