"""Starts the `narrows` command. A hook runs around every call of a coding agent, so it does not wait for click."""

import sys


def main() -> None:
    run_hook_if_asked()
    from narrows.cli.group import narrows

    narrows(prog_name="narrows")


def run_hook_if_asked() -> None:
    """If the command line is `hook run CLIENT`, run the hook and exit."""
    arguments = sys.argv[1:]
    if len(arguments) == 3 and arguments[:2] == ["hook", "run"]:
        from narrows.coding_agents import clients, run

        if arguments[2] in clients.CLIENTS:
            sys.exit(run.main(arguments[2]))
