"""The `narrows rules` commands."""

from typing import IO, TYPE_CHECKING

import click

from narrows_server.console import startup
from narrows_server.console.cli import options, shell_user
from narrows_server.console.cli.shell_user import say

if TYPE_CHECKING:
    from narrows_server.approvals.rule_versions.backtest import Preview
    from narrows_server.approvals.rules.rule_files import RulesFile
    from narrows_server.approvals.rules.sentences import Entry
    from narrows_server.principals.models import Account

_SIGNS = {"added": "+", "changed": "~", "removed": "-"}

_reason = click.option("--reason", required=True, help="It is kept in the history.")
_version = click.argument("version", type=click.IntRange(min=1))


@click.group()
def rules() -> None:
    """Read and change a job's approval rules, as the account whose token is in NARROWS_TOKEN."""


@rules.command()
@click.argument("job")
@click.option("--version", type=click.IntRange(min=1), help="That version's rules, as a change to those in force.")
def show(job: str, version: int | None) -> None:
    """Print the rules in force, as a file that `propose` takes back."""
    account = shell_user.account()
    from narrows_server.approvals.rule_versions import versions
    from narrows_server.approvals.rules import rule_files
    from narrows_server.principals.queries import rights_of

    rights = rights_of(account)
    current_rules = versions.current_of_job(rights, job)
    content = versions.version(rights, job, version).content if version else current_rules.content
    # Bytes, because TOML is UTF-8 whatever the terminal's encoding is.
    click.echo(_escaped(rule_files.to_toml(job, current_rules.version, content)).encode(), nl=False)
    if current_rules.waiting:
        click.echo(f"Version {current_rules.waiting.version} is waiting: narrows rules preview --job {job}", err=True)


@rules.command()
@click.argument("file", type=click.File("rb"), required=False)
@click.option("--job", help="In place of a file: the change that waits for this job.")
@options.jobs
def preview(file: IO[bytes] | None, job: str | None) -> None:
    """Show what a change would have done to the job's past writes. Stores nothing."""
    if (file is None) == (job is None):
        raise click.UsageError("Give either a FILE or --job.")
    account = shell_user.account()
    _print_backtest(_preview_of(account, _read(file)) if file else _preview_waiting(account, job or ""))


@rules.command()
@click.argument("file", type=click.File("rb"))
@_reason
@options.jobs
def propose(file: IO[bytes], reason: str) -> None:
    """Propose a file's rules in place of all those in force."""
    account = shell_user.account()
    from narrows_server.approvals.rule_versions import versions
    from narrows_server.engine.actions import rule_changes
    from narrows_server.principals.queries import rights_of, self_approval

    saved = _read(file)
    backtest = _preview_of(account, saved)
    replaced = versions.current_of_job(rights_of(account), saved.job).waiting
    rulebook = rule_changes.propose(account, saved.job, saved.content, reason, based_on=saved.based_on)
    _print_backtest(backtest)
    say()
    if replaced:
        say(f"It replaces version {replaced.version}, which {replaced.proposed_by.username} proposed.")
    who = "An owner" if self_approval() else "Another owner"
    command = f"narrows rules confirm {saved.job} {rulebook.version}"
    say(f"Proposed version {rulebook.version}. {who} puts it in force: {command}")


@rules.command()
@click.argument("job")
@_version
def confirm(job: str, version: int) -> None:
    """Put in force a version that another owner proposed."""
    account = shell_user.account()
    from narrows_server.approvals.rule_versions import versions
    from narrows_server.approvals.rules import sentences
    from narrows_server.engine.actions import rule_changes
    from narrows_server.principals.queries import rights_of

    rule_changes.confirm(account, job, version)
    rulebook = versions.version(rights_of(account), job, version)
    _print_difference(sentences.difference(versions.in_force_when_proposed(rulebook).content, rulebook.content))
    say(f"Version {version} of the rules of {job} is in force{', self-approved' if rulebook.self_approved else ''}.")


@rules.command()
@click.argument("job")
@_version
@_reason
def reject(job: str, version: int, reason: str) -> None:
    """Turn down a proposed version, or withdraw your own."""
    account = shell_user.account()
    from narrows_server.engine.actions import rule_changes

    rule_changes.reject(account, job, version, reason)
    say(f"Version {version} is rejected. The rules of {job} stay as they are.")


@rules.command()
@click.argument("job")
@click.option("--limit", type=click.IntRange(1, 100_000), default=20, show_default=True)
def history(job: str, limit: int) -> None:
    """List the versions, newest first."""
    account = shell_user.account()
    from narrows_server.approvals.rule_versions import versions
    from narrows_server.approvals.states import RulebookState
    from narrows_server.principals.queries import rights_of

    rulebooks, more = versions.history(rights_of(account), job, limit)
    for rulebook in rulebooks:
        say(f"Version {rulebook.version}: {rulebook.state}{', self-approved' if rulebook.self_approved else ''}")
        proposed_at = shell_user.moment(rulebook.proposed_at)
        say(f"  Proposed by {rulebook.proposed_by.username}, {proposed_at}: {rulebook.reason}")
        if rulebook.decided_by and rulebook.decided_at:
            did = "Rejected" if rulebook.state == RulebookState.REJECTED else "Confirmed"
            answer = f": {rulebook.answer}" if rulebook.answer else ""
            say(f"  {did} by {rulebook.decided_by.username}, {shell_user.moment(rulebook.decided_at)}{answer}")
    if more or not rulebooks:
        say("There are older versions. Raise --limit." if more else f"No rules have been proposed for {job}.")


def _read(file: IO[bytes]) -> "RulesFile":
    from narrows_server.approvals.rules import rule_files

    try:
        return rule_files.read(file.read(), rule_files.RulesFile)
    except ValueError as error:
        raise click.ClickException(shell_user.inert(f"{file.name}: {error}")) from None


def _escaped(toml: str) -> str:
    """Replace invisible characters with TOML's escapes, which read back the same. They can only be inside strings."""
    from narrows_server.console.pages.display import marked_text

    hidden = set(marked_text.places(toml, prose=False))
    return "".join(f"\\U{ord(each):08X}" if at in hidden and each != "\n" else each for at, each in enumerate(toml))


def _preview_of(account: "Account", saved: "RulesFile") -> "Preview":
    from narrows_server.engine.actions import rule_changes

    backtest = rule_changes.preview(account, startup.catalog_with_apps(), saved.job, saved.content)
    rule_changes.require_current(saved.based_on, backtest.based_on)
    return backtest


def _preview_waiting(account: "Account", job: str) -> "Preview":
    from narrows_server.approvals.rule_versions import versions
    from narrows_server.engine.actions import rule_changes
    from narrows_server.principals.queries import rights_of

    if (rulebook := versions.current_of_job(rights_of(account), job).waiting) is None:
        raise click.ClickException(f"No change to the rules of {job} is waiting.")
    say(f"Version {rulebook.version}, proposed by {rulebook.proposed_by.username}: {rulebook.reason}")
    return rule_changes.preview_waiting(account, startup.catalog_with_apps(), job, rulebook.version)


def _print_difference(entries: "list[Entry]") -> None:
    from narrows_server.approvals.rules import sentences

    for entry in entries:
        say(f"{_SIGNS[entry.change]} {entry.rule.name} ({entry.change}): {sentences.text(entry.rule)}")
        for edit in entry.edits:
            say(f"    {edit.label}: {edit.before} -> {edit.after}")
    if not entries:
        say("No rule is added, changed or removed.")


def _print_backtest(backtest: "Preview") -> None:
    from narrows_server.approvals.rules import invariants

    _print_difference(backtest.difference)
    say()
    say(backtest.summary)
    for shift in backtest.shifts:
        waiting = f" ({shift.waiting:,} still waiting)" if shift.waiting else ""
        say(f"  {', '.join(effect.words for effect in shift.effects)}: {shift.count:,}{waiting}")
        say(f"    From: {shift.before}")
        say(f"    To:   {shift.after}")
        for past in shift.examples:
            say(f"    - {past.subject.tool} on {past.subject.target} in run {past.run.hex[:6]}: {past.arguments}")
    say()
    for warning in backtest.lint_warnings:
        say(f"Warning: {warning.rule}: {warning.text}", colour="yellow")
    if not backtest.tools_checked:
        say(
            "Warning: tools and parameters were not checked. Load the job with --jobs or NARROWS_JOBS.", colour="yellow"
        )
    say(invariants.source())
