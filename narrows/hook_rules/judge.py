"""Decides whether a coding agent's call is held."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from narrows.hook_rules import command_patterns, pushes, rulebook
from narrows.hook_rules.places import Places
from narrows.hook_rules.rulebook import Rule, Rulebook
from narrows.shell import files, reader
from narrows.shell.budget import EXHAUSTED, Budget, Exhausted
from narrows.shell.files import Change
from narrows.shell.machine import Machine, ThisMachine
from narrows.shell.state import Command, State
from narrows.shell.words import UNKNOWN, absolute, fits, is_literal

# The hook's environment is not the shell's, so only the variables that name a person's folders are taken from it.
_INHERITED = ("TMPDIR", "XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "NARROWS_HOME")


class Action(NamedTuple):
    kind: Literal["shell", "edit", "mcp"]
    cwd: Path
    project: Path
    home: Path
    command: str = ""
    paths: tuple[Path, ...] = ()
    tool: str = ""
    """The client's own name for an MCP tool, such as `mcp__github__merge_pr` or `mcp_github_merge_pr`."""


class Hold(NamedTuple):
    rule: str
    reason: str
    part: str
    """The piece of the command, the path or the tool that caused the hold."""
    program: str
    is_destructive: bool


def holds(rules: object, action: Action, machine: Machine | None = None) -> list[Hold]:
    """Return why the action must wait for a person. An empty list lets it pass.

    Raises ValueError if the rules cannot be read. Files and branches are this machine's, unless another is given.
    """
    judge = _Judge(rulebook.read(rules), action, machine or ThisMachine())
    found = {"shell": judge.shell, "edit": judge.edit, "mcp": judge.mcp}[action.kind]()
    return list({(hold.rule, hold.part): hold for hold in found}.values())


class _Judge:
    def __init__(self, book: Rulebook, action: Action, machine: Machine) -> None:
        self.book, self.action, self.machine = book, action, machine
        self.places = Places(str(action.project), str(action.home), machine)
        self.budget = Budget()
        self._naming: dict[str, list[Rule]] = {}

    def mcp(self) -> Iterator[Hold]:
        tool = _tool_name(self.action.tool)
        is_excepted = any(fits(tool, _tool_name(pattern)) for pattern in self.book.exceptions.tools)
        for rule in self.book.holds:
            is_named = any(fits(tool, _tool_name(pattern)) for pattern in rule.tools)
            if is_named and not (is_excepted and rule.allows_exceptions):
                yield Hold(rule.name, rule.reason, self.action.tool, "", rule.is_destructive)

    def edit(self) -> Iterator[Hold]:
        for path in self.action.paths:
            for rule in self.book.holds:
                if self._protects(rule, Change("writes", str(path)), str(self.action.cwd)):
                    yield Hold(rule.name, rule.reason, str(path), "", rule.is_destructive)

    def shell(self) -> Iterator[Hold]:
        environment = self.machine.environment()
        inherited = {name: environment[name] for name in _INHERITED if environment.get(name)}
        start = State(str(self.action.cwd), {}).export({"TMPDIR": "/tmp", **inherited, "HOME": str(self.action.home)})
        project = str(self.action.project)
        script = self.action.command
        commands = reader.read(script, start, project, self.machine, lambda name: bool(self._rules(name)), self.budget)
        self.budget = Budget()
        try:
            for command in commands:
                yield from self._holds_of(command)
        except Exhausted:
            yield from self._holds_of(Command((), script, start, unreadable=EXHAUSTED))

    def _holds_of(self, command: Command) -> Iterator[Hold]:
        if command.words:
            self.budget.spend()
        changes = list(dict.fromkeys(files.changes(command)))
        redirections = [Change("writes", path) for path in command.writes]
        is_excepted = self._is_excepted(command)
        for rule in self.book.holds:
            if is_excepted and rule.allows_exceptions:
                # An exception names a command's words, which do not include its redirections.
                reason = self._file_reason(rule, command, redirections)
            else:
                reason = self._command_reason(rule, command) or self._file_reason(rule, command, changes)
            if reason:
                program = command.program if is_literal(command.program) else ""
                yield Hold(rule.name, reason, command.text, program, rule.is_destructive)

    def _rules(self, program: str) -> list[Rule]:
        """Return the rules that name the program."""
        if program not in self._naming:
            self._naming[program] = [
                rule
                for rule in self.book.holds
                if any(command_patterns.names_program(pattern, program) for pattern in rule.commands + rule.verbs)
                or (program == "git" and rule.check in ("rewrites_history", "reaches_main"))
            ]
        return self._naming[program]

    def _is_excepted(self, command: Command) -> bool:
        return any(
            (command.unreadable and pattern == command.text)
            or any(command_patterns.is_exactly(pattern, words) for words in (command.words, *command.started_by))
            for pattern in self.book.exceptions.commands
        )

    def _command_reason(self, rule: Rule, command: Command) -> str:
        if rule.check == "unreadable":
            return command.unreadable
        program, arguments = command.program, command.arguments
        if not program or rule not in self._rules(program):
            return ""
        push = pushes.read(command, self.machine) if rule.check else None
        if push and rule.check == "rewrites_history" and push.rewrites:
            return rule.reason
        branch = push.main_branch(self.book.main_branches) if push and rule.check == "reaches_main" else None
        if branch is not None:
            return f"It pushes to {branch}, a main branch." if is_literal(branch) else "It may push to a main branch."
        if rule.verbs and command_patterns.only_asks_for_help(program, arguments):
            return ""
        commands, verbs, unless = (
            [pattern for pattern in patterns if command_patterns.names_program(pattern, program)]
            for patterns in (rule.commands, rule.verbs, rule.unless)
        )
        is_held = any(command_patterns.may_contain(pattern, arguments) for pattern in commands) or (
            any(command_patterns.may_start_with(pattern, arguments) for pattern in verbs)
            and not command_patterns.must_start_with(unless, program, arguments)
        )
        return rule.reason if is_held else ""

    def _file_reason(self, rule: Rule, command: Command, changes: list[Change]) -> str:
        state = command.state
        for change in changes if rule.paths or rule.check else []:
            self.budget.spend()
            if self._protects(rule, change, state.cwd):
                return rule.reason
            is_deletion = change.how == "deletes"
            if change.how == "names" or rule.check != ("deletes_outside" if is_deletion else "writes_outside"):
                continue
            if self.places.is_stream(absolute(change.path, state.cwd)) and not is_deletion:
                continue
            path = self.places.resolve(change.path, state.cwd, follows_link=not is_deletion)
            if self._is_excepted_path(path):
                continue
            if UNKNOWN in path:
                return f"It {'deletes' if is_deletion else 'writes'} a path that is not known to be in the project."
            if is_deletion and not state.is_remote and self.places.takes_history(path):
                return "It deletes the project itself, or its git history."
            is_folder = self.places.is_project(path) or self.places.is_temporary_folder(path)
            if state.is_remote or not (self.places.is_inside(path) or (is_folder and not is_deletion)):
                return rule.reason
        return ""

    def _protects(self, rule: Rule, change: Change, cwd: str) -> bool:
        """Return whether the change may reach one of the rule's paths, as it is written or through a link."""
        if not rule.paths or (change.how == "names" and rule.allows_exceptions):
            return False
        written = absolute(change.path, cwd)
        if UNKNOWN in written.rpartition("/")[2] or (change.how == "names" and not is_literal(written)):
            return False
        real = written if change.how == "names" else self.places.resolve(change.path, cwd)
        if rule.allows_exceptions and self._is_excepted_path(real):
            return False
        is_tree = change.how in ("deletes", "replaces") or (change.how == "names" and files.is_hidden(change.path))
        paths = {written, real} - {UNKNOWN}
        return any(self.places.may_match(pattern, path, is_tree=is_tree) for pattern in rule.paths for path in paths)

    def _is_excepted_path(self, path: str) -> bool:
        return any(self.places.must_match(pattern, path) for pattern in self.book.exceptions.paths)


def _tool_name(name: str) -> str:
    """Return an MCP tool's name, or a pattern such as `github/merge_*`, in the form that all clients can give."""
    return name.lower().removeprefix("mcp_").lstrip("_").replace("__", "_").translate(str.maketrans("/-:.", "____"))
