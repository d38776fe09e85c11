"""The `narrows token` commands."""

import click

from narrows_server.console.cli import shell_user


@click.group()
def token() -> None:
    """Manage API tokens."""


@token.command()
@click.argument("name")
@click.option("--days", type=int, help="How long it lasts, up to 730.  [default: 90]")
@click.option("--label", default="", help="What it is for.")
def add(name: str, days: int | None, label: str) -> None:
    """Print a new token for an account. It cannot be shown again."""
    actor = shell_user.shell()
    from narrows_server.principals import queries, tokens

    click.echo(tokens.add(actor, queries.named(name), label=label, days=tokens.DEFAULT_DAYS if days is None else days))


@token.command("list")
@click.argument("name", required=False)
def list_tokens(name: str | None) -> None:
    """Show an account's tokens, or everyone's, with the soonest to expire first."""
    shell_user.shell()
    from narrows_server.database import clock
    from narrows_server.principals import queries, tokens
    from narrows_server.principals.models import Token

    found = tokens.held_by(queries.named(name)) if name else Token.objects.all()
    for each in found.select_related("account", "person").order_by("expires_at"):
        ends = "expires" if each.expires_at > clock.local() else "expired"
        holder = f"{each.account.username} for {each.person.username}" if each.person else each.account.username
        shell_user.say(f"{each.pk}  {holder}  {ends} {shell_user.moment(each.expires_at)}  {each.label}".rstrip())


@token.command()
@click.argument("name")
@click.argument("number", type=int, required=False)
def revoke(name: str, number: int | None) -> None:
    """Revoke the token with this NUMBER in the list, or else all of the account's and its agents'."""
    actor = shell_user.shell()
    from narrows_server.principals import queries, tokens

    click.echo(f"Revoked {tokens.revoke(actor, queries.named(name), number)} of {name}'s tokens.")
