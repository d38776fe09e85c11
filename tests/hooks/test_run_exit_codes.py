"""Which held commands have an exit code that says what became of them. Only pushes to a local repository are run."""

import subprocess

import pytest

from narrows.coding_agents.calls import ToolCall, exited
from narrows.coding_agents.held import outcomes
from tests.hooks.judging import PROJECT, judged
from tests.hooks.machines import PUSH, Machine


def doubts(command):
    command = command.replace("PUSH", PUSH)
    return outcomes.doubts_of(ToolCall("shell", "Bash", {"command": command}, PROJECT), judged(command))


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
def test_a_command_whose_exit_code_shows_that_its_held_parts_succeeded_leaves_no_doubt(command):
    assert doubts(command) == outcomes.Doubts()


@pytest.mark.parametrize(
    "command",
    [
        "PUSH | tail -5",
        "(set -o pipefail); PUSH | tail",
        "false && set -o pipefail; PUSH | tail",
        "set -o pipefail; set +o pipefail; PUSH | tail",
        "set -o pipefail; bash -c 'PUSH | tail'",
        "ssh host 'PUSH' | tail",
        "PUSH; echo done",
        "set -e\nPUSH\necho done",
        "PUSH && kubectl delete ns a; PUSH",
        "PUSH && echo yes || echo no",
        "test -f done || PUSH",
        "! PUSH",
        "if PUSH; then echo yes; fi",
        "if test -f a; then PUSH; fi",
        "test -f a || exit 0; PUSH",
        'echo "$(PUSH)"',
        "cat <(bash -c 'PUSH')",
        "for a in b c; do kubectl delete ns $a; done",
        "until PUSH; do sleep 1; done",
        "ship() { PUSH; }; ship",
        "find . -name '*.yaml' -exec kubectl apply -f {} \\;",
        'eval "$text" | tail',
        "PUSH | tail; echo 'not closed",
    ],
)
def test_a_command_that_could_hide_a_failure_is_known_to_be_doubtful(command):
    found = doubts(command)
    assert found.pushes or found.may_hide_failure


@pytest.mark.parametrize("command", ["nohup terraform apply > log 2>&1 &", "bash -c 'PUSH & sleep 1'"])
def test_a_held_part_in_the_background_is_known_not_to_have_ended(command):
    assert doubts(command).starts_background_work


@pytest.mark.parametrize(
    ("command", "is_refused", "state"),
    [
        ("git push origin main 2>&1 | tail -5", False, "applied"),
        ("git push origin main 2>&1 | tail -5", True, "failed"),
        ("git commit -q --allow-empty -m more && git push origin HEAD:main; echo done", False, "applied"),
        ("git push -u origin HEAD || true", True, "failed"),
        ("git push origin --delete old | cat", False, "applied"),
        ("git push origin :old | cat", True, "failed"),
        ("git push origin main; git commit -q --allow-empty -m later", False, "unknown"),
        ("git push ../remote.git main | cat", True, "unknown"),
        ("git push origin main old | cat", True, "unknown"),
    ],
)
def test_a_push_that_the_exit_code_says_nothing_of_is_read_from_the_repository(tmp_path, command, is_refused, state):
    machine = Machine(tmp_path).with_repository()
    machine.git("branch", "old")
    machine.git("push", "origin", "old")
    if is_refused:
        hook = machine.remote / "hooks/pre-receive"
        hook.write_text("#!/bin/sh\nexit 1\n")
        hook.chmod(0o755)
    holds = judged(command, branch="main")
    before = outcomes.doubts_of(ToolCall("shell", "Bash", {"command": command}, machine.project), holds)

    done = subprocess.run(["bash", "-c", command], cwd=machine.project, env=machine.env, capture_output=True)

    assert (done.returncode, before.may_hide_failure) == (0, False)
    assert outcomes.after_pushes(before.pushes, exited(0)).state == state
