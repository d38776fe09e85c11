"""The commands that need no server on this machine. The server's `narrows` has them too."""

import click

from narrows.cli.hook import hook
from narrows.cli.login import login

COMMANDS = (hook, login)


@click.group(commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
def narrows() -> None:
    """Gate a coding agent with Narrows. The `narrows` package has the server's commands as well."""
