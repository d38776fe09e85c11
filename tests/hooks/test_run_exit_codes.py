"""Which held commands have an exit code that says what became of them. None of them is run."""

import pytest

from narrows.coding_agents.calls import Denial, ToolCall
from narrows.coding_agents.held import outcomes
from narrows.shell.exit_codes import Cover
from tests.hooks.judging import PROJECT, judged
from tests.hooks.machines import PUSH


def cover(command):
    command = command.replace("PUSH", PUSH)
    return outcomes.require_knowable(ToolCall("shell", "Bash", {"command": command}, PROJECT), judged(command))


@pytest.mark.parametrize(
    "command",
    [
        "PUSH",
        "PUSH 2>&1;\n",
        "cd x && PUSH",
        "git add . && git commit -m 'a & b' && PUSH &> log",
        "echo x; PUSH",
        "cat f | kubectl apply -f -",
        "PUSH && git log | head",
        "make || true && PUSH",
        "cd x || exit 1; PUSH",
        "set -o pipefail; PUSH 2>&1 | tail -5",
        "cd x && set -euo pipefail && PUSH | tail",
        "bash -o pipefail -c 'PUSH | tail'",
        "(cd x; sudo PUSH) && echo done",
        "kubectl delete pod $(kubectl get pods -o name | head -1)",
        "psql <<EOF\nselect 1;\nEOF",
        "{ echo a; echo b; } > /etc/hosts",
    ],
)
def test_a_command_whose_exit_code_shows_that_its_held_parts_succeeded_is_asked_about(command):
    assert cover(command) == Cover.NOTHING


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("PUSH | tail -5", "set -o pipefail;"),
        ("(set -o pipefail); PUSH | tail", "set -o pipefail;"),
        ("false && set -o pipefail; PUSH | tail", "set -o pipefail;"),
        ("set -o pipefail; set +o pipefail; PUSH | tail", "set -o pipefail;"),
        ("set -o pipefail; bash -c 'PUSH | tail'", "set -o pipefail;"),
        ("ssh host 'PUSH' | tail", "set -o pipefail;"),
        ("PUSH; echo done", "`&&` in place of `;`"),
        ("set -e\nPUSH\necho done", "`&&` in place of `;`"),
        ("PUSH && kubectl delete ns a; PUSH", "`&&` in place of `;`"),
        ("PUSH && echo yes || echo no", "without `||`"),
        ("test -f done || PUSH", "without `||`"),
        ("! PUSH", "without `||`"),
        ("if PUSH; then echo yes; fi", "without `||`"),
        ("if test -f a; then PUSH; fi", "without `||`"),
        ("test -f a || exit 0; PUSH", "without `||`"),
        ('echo "$(PUSH)"', "outside `$(…)`"),
        ("cat <(bash -c 'PUSH')", "outside `$(…)`"),
    ],
)
def test_a_command_that_could_hide_a_failure_is_denied_with_a_way_to_write_it(command, advice):
    with pytest.raises(Denial, match="nobody has been asked") as denied:
        cover(command)

    assert advice in str(denied.value)


@pytest.mark.parametrize(
    "command",
    [
        "for a in b c; do kubectl delete ns $a; done",
        "until PUSH; do sleep 1; done",
        "ship() { PUSH; }; ship",
        "find . -name '*.yaml' -exec kubectl apply -f {} \\;",
        'eval "$text" | tail',
        "PUSH | tail; echo 'not closed",
    ],
)
def test_a_command_that_has_no_better_form_is_asked_about_and_known_to_be_doubtful(command):
    assert cover(command) == Cover.UNAVOIDABLE


@pytest.mark.parametrize("command", ["nohup terraform apply > log 2>&1 &", "bash -c 'PUSH & sleep 1'"])
def test_a_held_part_in_the_background_is_asked_about_and_known_not_to_have_ended(command):
    assert cover(command) == Cover.BACKGROUND
