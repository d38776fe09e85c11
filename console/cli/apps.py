"""The `narrows app` commands."""

import click

from narrows_server.console.cli import shell_user


@click.group()
def app() -> None:
    """Manage apps: toolsets whose callers declare and run their own tools."""


@app.command()
@click.argument("name")
@click.option("--owner", metavar="WHO", default="", help="The person or group who settles what is unclear.")
def add(name: str, owner: str) -> None:
    """Add an app with an agent account of the same name, and print its token. The token cannot be shown again."""
    actor = shell_user.shell()
    from narrows_server.engine.actions import apps

    click.echo(apps.add(actor, name, owner))


@app.command("owner")
@click.argument("name")
@click.argument("who")
def set_owner(name: str, who: str) -> None:
    """Send the app's new escalations to this person or group, who must have the owner role on it."""
    actor = shell_user.shell()
    from narrows_server.engine.actions import apps

    apps.set_owner(actor, name, who)
    shell_user.say(f"The owner of {name} is now {who}.")


@app.command("list")
def list_apps() -> None:
    """Show each app, its owner and the tools that its callers have declared."""
    shell_user.shell()
    from narrows_server.runs import app_queries

    for each in app_queries.all_apps():
        tools = ", ".join(version.name for version in app_queries.latest_versions().filter(app=each)) or "none yet"
        shell_user.say(f"{each.job_id}  owner: {each.job.owner or 'every owner'}  tools: {tools}")
