"""The `narrows` command. Django is imported only by a command that needs it, so that help is instant."""

import atexit
import gc
from typing import Any

import click

from narrows.cli import group as sdk
from narrows_server.console.cli import (
    accounts,
    apps,
    audit,
    backups,
    check,
    continuations,
    demo,
    failures,
    freeze,
    mcp,
    requests,
    rules,
    runs,
    serve,
    shell_user,
    tokens,
)
from narrows_server.console.environment import BadSetting
from narrows_server.console.startup import NotReady, configure, open_store

# The rest of Django's commands would change accounts or data behind the history's back.
_FROM_DJANGO = ("dbshell", "makemigrations", "shell", "showmigrations", "sqlmigrate")


class _Narrows(click.Group):
    """The root command group, which prints an expected error as a message with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BadSetting, NotReady) as error:
            raise click.ClickException(str(error)) from None
        except Exception as error:
            from narrows import DefinitionError
            from narrows.problems import Problem

            if isinstance(error, Problem):
                raise click.ClickException(shell_user.inert(error.detail)) from None
            if isinstance(error, DefinitionError):
                raise click.ClickException(str(error)) from None
            if explained := failures.explain(error):
                raise explained from None
            raise


@click.group(cls=_Narrows, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="narrows")
def main() -> None:
    """Let AI agents change production, one approved write at a time."""
    # A third of a short command's time would go to collecting garbage among its imports, and again as it exits.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


@main.command()
@click.option("--noinput", "--no-input", is_flag=True, hidden=True, expose_value=False)
def migrate() -> None:
    """Bring the database up to date. The embedded store does so by itself."""
    configure()
    count = open_store(migrate=True)
    click.echo(f"Applied {count} migrations." if count else "The database is up to date.")


def _from_django(name: str) -> click.Command:
    """Return a hidden command that runs the Django management command of this name."""

    @click.command(name, hidden=True, add_help_option=False, context_settings={"ignore_unknown_options": True})
    @click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
    def command(arguments: tuple[str, ...]) -> None:
        from django.core.management import execute_from_command_line

        configure()
        if name in ("dbshell", "shell"):
            open_store()
        execute_from_command_line(["narrows", name, *arguments])

    return command


for _command in (
    demo.demo,
    serve.serve,
    serve.worker,
    check.check,
    runs.runs,
    requests.requests,
    mcp.mcp,
    apps.app,
    rules.rules,
    continuations.continuation,
    freeze.freeze,
    freeze.unfreeze,
    audit.audit,
    backups.backup,
    backups.restore,
    backups.rekey,
    accounts.user,
    tokens.token,
    accounts.self_approval,
    *sdk.COMMANDS,
    *map(_from_django, _FROM_DJANGO),
):
    main.add_command(_command)
