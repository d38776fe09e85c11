"""Sends a command back to the model if it could be written so that its exit code says what became of it."""

from narrows.coding_agents.calls import Denial, ToolCall
from narrows.coding_agents.held.context import commands
from narrows.hook_rules.judge import Hold
from narrows.shell.exit_codes import Cover

_LONGEST_PART = 200
_ADVICE = {
    Cover.PIPE: "Run it without the pipe, or begin the script that has the pipe with `set -o pipefail;`.",
    Cover.LATER_COMMAND: (
        "Run it by itself, or join what follows it with `&&` in place of `;` or a new line. "
        "If it is piped, also begin with `set -o pipefail;`."
    ),
    Cover.CONDITION: (
        "Run it by itself, or joined only with `&&`: without `||`, `!`, `if`, `case` or an earlier `exit 0`. "
        "Make any test in a call of its own."
    ),
    Cover.SUBSTITUTION: "Run it by itself, outside `$(…)`, backticks or `<(…)`, and use its output in a later call.",
}


def require_knowable(call: ToolCall, holds: list[Hold]) -> Cover:
    """Return what would keep a held part's failure out of the exit code. Raise `Denial` if the model can avoid it."""
    if call.kind != "shell":
        return Cover.NOTHING
    parts = commands.parts(call, holds)
    if any(part.cover == Cover.BACKGROUND for part in parts if part.is_held):
        return Cover.BACKGROUND
    held = [part for part in parts if part.is_held]
    is_each_found = {part.command.text for part in held} == {hold.part for hold in holds}
    if not is_each_found or any(hold.rule == "unreadable" for hold in holds):
        return Cover.UNAVOIDABLE
    worst = max(held, key=lambda part: part.cover)
    if worst.cover in _ADVICE:
        raise Denial(
            f"`{worst.command.text[:_LONGEST_PART]}` needs a person's approval, and nobody has been asked yet: "
            f"as the command is written, it could exit 0 without that part having succeeded. {_ADVICE[worst.cover]}"
        )
    return worst.cover
