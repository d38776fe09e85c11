"""The `narrows freeze` and `narrows unfreeze` commands."""

from typing import TYPE_CHECKING

import click

from narrows_server.console import startup
from narrows_server.console.cli import options, shell_user
from narrows_server.console.cli.shell_user import say

if TYPE_CHECKING:
    from narrows_server.approvals.models import Freeze
    from narrows_server.principals.models import Account


def _not_blank(ctx: click.Context, parameter: click.Parameter, name: str | None) -> str:
    """Refuse an empty --job or --tool. An unset shell variable must not turn one job's freeze into everyone's."""
    if name is not None and not name.strip():
        raise click.BadParameter("It is empty. Leave the option out to mean all.")
    return name or ""


@click.command()
@click.option("--job", callback=_not_blank, help="Only this job's writes.")
@click.option("--tool", callback=_not_blank, help="Only this tool's writes. Its name is checked against --jobs.")
@click.option("--reason", required=True, help="It is shown to everyone, and kept in the history.")
@options.jobs
def freeze(job: str, tool: str, reason: str) -> None:
    """Stop writes from starting, as the account whose token is in NARROWS_TOKEN."""
    account = shell_user.account()
    from narrows_server.engine.actions import freeze_control
    from narrows_server.engine.jobs.catalog import Catalog

    # Without a tool's name to check, a jobs file that no longer imports must not stand in the way of a freeze.
    catalog = startup.catalog_with_apps() if tool else Catalog()
    if tool and not catalog:
        raise click.UsageError(
            "Nothing is frozen. --tool needs --jobs or NARROWS_JOBS, so that a misspelling is caught."
        )
    made = freeze_control.freeze(account, catalog, reason, job=job, tool=tool)
    say(f"Freeze {made.pk} is on: {_describe_scope(made)}. To lift it: narrows unfreeze {made.pk}")
    _print_in_flight(account, made)


@click.command()
@click.argument("number", type=click.IntRange(min=1), required=False)
@click.option("--reason", default="", help="It is kept in the history.")
def unfreeze(number: int | None, reason: str) -> None:
    """Lift a freeze, as the account whose token is in NARROWS_TOKEN. NUMBER is needed if several are on."""
    account = shell_user.account()
    from narrows_server.approvals.authority import freeze_queries
    from narrows_server.engine.actions import freeze_control
    from narrows_server.principals.queries import rights_of

    if number is None:
        active = list(freeze_queries.active(rights_of(account)))
        if len(active) != 1:
            _print_active(account)
            raise click.ClickException("Give the number of the one to lift." if active else "No freeze is on.")
        number = active[0].pk
    lifted = freeze_control.lift(account, number, reason)
    scope = _describe_scope(lifted)
    say(f"Freeze {lifted.pk} is lifted: {scope}. Grants from before it are void, and are asked for again.")
    _print_in_flight(account, lifted)
    _print_active(account)


def _describe_scope(made: "Freeze") -> str:
    what = f"calls of {made.tool}" if made.tool else "all writes"
    return f"{what} in {made.job or 'every job'}"


def _print_in_flight(account: "Account", made: "Freeze") -> None:
    from narrows.values import codec
    from narrows_server.approvals.authority import freeze_queries
    from narrows_server.principals.queries import rights_of

    count = len(codec.loads(made.in_flight))
    if not count:
        say("No write was in flight when it began.")
        return
    noun = "write" if count == 1 else "writes"
    say(f"{count:,} {noun} had already started when it began, and could not be stopped. Now:")
    calls = list(freeze_queries.in_flight(rights_of(account), made))
    for call in calls:
        say(f"  {call.state.replace('_', ' ')}: {call.tool} on {call.target}, in run {call.run_id}")
    if count > len(calls):
        say(f"  {count - len(calls):,} in jobs that you may not see")


def _print_active(account: "Account") -> None:
    from narrows_server.approvals.authority import freeze_queries
    from narrows_server.principals.queries import rights_of

    for each in freeze_queries.active(rights_of(account)):
        began = f"{each.frozen_by.username}, {shell_user.moment(each.frozen_at)}"
        say(f"Freeze {each.pk} is on: {_describe_scope(each)} ({began}): {each.reason}")
