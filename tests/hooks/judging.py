"""Judges text as the hook would, on a machine with no files. No command that is given to these is ever run."""

from pathlib import Path

from narrows.hook_rules.defaults import RULES
from narrows.hook_rules.judge import Action, holds
from narrows.shell.machine import Machine

HOME = Path("/home/dev")
PROJECT = HOME / "shop"


def judged(command, rules=RULES, branch="feature/login"):
    return holds(rules, Action("shell", PROJECT, PROJECT, HOME, command), Machine(branch))


def held_by(command, rules=RULES, branch="feature/login"):
    return {hold.rule for hold in judged(command, rules, branch)}
