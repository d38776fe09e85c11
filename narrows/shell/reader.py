"""Follows a script down every path that it could take, and lists the simple commands on them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from narrows.shell import builtins, effects, git, interpreters, options, output, scanner, syntax, wrappers
from narrows.shell.budget import EXHAUSTED, Budget, Exhausted
from narrows.shell.expansion import Expander
from narrows.shell.launch import Launch
from narrows.shell.machine import Machine
from narrows.shell.state import Command, State, distinct, merged
from narrows.shell.syntax import Node
from narrows.shell.tokens import Token, plain_text
from narrows.shell.words import UNKNOWN, Unreadable, absolute, is_literal

_ROUNDS_BEFORE_MERGING = 3
_PUNCTUATION = frozenset({";", "&", "{", "}", "(", ")", "do", "done", "then", "else", "fi", ";;", ";&", ";;&"})


class Outcome(NamedTuple):
    """The states in which a piece of script may end."""

    succeeded: list[State]
    failed: list[State]
    printed: str = UNKNOWN

    @property
    def states(self) -> list[State]:
        return distinct(self.succeeded + self.failed)


class Context(NamedTuple):
    input: str | None = None
    started_by: tuple[tuple[str, ...], ...] = ()
    depth: int = 0


def read(
    script: str, start: State, project: str, machine: Machine, is_watched: Callable[[str], bool], budget: Budget
) -> list[Command]:
    """Return every simple command that the script may run. What cannot be read is a command marked `unreadable`.

    `is_watched` says whether a program is worth looking for among the arguments of a program that is not known.
    """
    return Reader(project, machine, is_watched, budget).read(script, start)


class Reader:
    """Reads one script. A subclass can learn more of it by extending `_script` and `_node`."""

    def __init__(self, project: str, machine: Machine, is_watched: Callable[[str], bool], budget: Budget) -> None:
        self.project, self.machine, self.is_watched = project, machine, is_watched
        self.commands: list[Command] = []
        self.budget = budget
        self.jumps: list[State] = []
        """The states at each `break`, `continue` or `return` whose loop or function has not ended."""
        self.uncalled: list[tuple[Node, State]] = []

    def read(self, script: str, start: State) -> list[Command]:
        try:
            self._whole(script, start)
        except Unreadable as error:
            self.commands.append(Command((), script, start, unreadable=str(error)))
        except (Exhausted, RecursionError):
            self.commands.insert(0, Command((), script, start, unreadable=EXHAUSTED))
        return self.commands

    def _whole(self, script: str, start: State) -> None:
        self._script(script, start, Context())
        # A client may keep its shell, and call the function later.
        while self.uncalled:
            body, state = self.uncalled.pop()
            self._node(body, [state.assign("@", UNKNOWN)], Context())

    def _script(self, script: str, state: State, context: Context) -> Outcome:
        return self._node(syntax.parse(scanner.scan(script)), [state], context)

    def _node(self, node: Node, states: list[State], context: Context) -> Outcome:
        self.budget.spend(1, context.depth)
        if node.kind == "command":
            return _either([self._simple(node.last, state, context) for state in states])
        if node.kind not in _STRUCTURES:
            raise Unreadable(scanner.SYNTAX_ERROR)
        if node.last.redirects and node.children[-1].kind in ("}", ")", "fi", "esac", "do_group"):
            redirected = [self._redirected(node.last, (), state, context) for state in states]
            self.commands += redirected
            inputs = {command.input for command in redirected}
            context = context._replace(input=inputs.pop() if len(inputs) == 1 else UNKNOWN)
            states = [effects.of_redirections(command, command.state, UNKNOWN) for command in redirected]
        return _STRUCTURES[node.kind](self, node.children, states, context)

    def _sequence(self, nodes: Sequence[Node], states: list[State], context: Context) -> Outcome:
        outcome, count = Outcome(states, []), 0
        for place, node in enumerate(nodes):
            if node.kind not in _PUNCTUATION:
                # What follows an `exit` is read too.
                states = outcome.states or states
                outcome, count = self._node(node, states, context), count + 1
                if place + 1 < len(nodes) and nodes[place + 1].kind == "&":
                    outcome = Outcome(distinct(states + outcome.states), [])
        return outcome if count == 1 else outcome._replace(printed=UNKNOWN)

    def _subshell(self, nodes: Sequence[Node], states: list[State], context: Context) -> Outcome:
        return _either([_outside(state, self._sequence(nodes, [state], context)) for state in states])

    def _list(self, nodes: Sequence[Node], states: list[State], context: Context) -> Outcome:
        # tree-sitter nests a long list to the left, one level for each operator.
        while nodes[0].kind == "list":
            nodes = [*nodes[0].children, *nodes[1:]]
        outcome = self._node(nodes[0], states, context)
        for operator, node in zip(nodes[1::2], nodes[2::2], strict=True):
            if operator.kind == "&&":
                following = self._node(node, outcome.succeeded or outcome.failed or states, context)
                outcome = Outcome(following.succeeded, distinct(outcome.failed + following.failed))
            else:
                following = self._node(node, outcome.failed or outcome.succeeded or states, context)
                outcome = Outcome(distinct(outcome.succeeded + following.succeeded), following.failed)
        return outcome

    def _pipeline(self, nodes: Sequence[Node], states: list[State], context: Context) -> Outcome:
        last = Outcome(states, states)
        for node in nodes[::2]:
            results = [(state, self._node(node, [state], context)) for state in states]
            last = _either([outcome for _, outcome in results])
            states = _either([_outside(state, outcome) for state, outcome in results]).states
            context = context._replace(input=last.printed)
        # zsh runs the last command in the shell itself.
        states = distinct(states + last.states)
        return Outcome(states, states, last.printed)

    def _negated(self, nodes: Sequence[Node], states: list[State], context: Context) -> Outcome:
        outcome = self._sequence(nodes[1:], states, context)
        return Outcome(outcome.failed, outcome.succeeded)

    def _if(self, nodes: Sequence[Node], states: list[State], context: Context) -> Outcome:
        clauses = [node for node in nodes if node.kind in ("elif_clause", "else_clause")]
        first = [node for node in nodes if node.kind not in ("elif_clause", "else_clause")]
        ends: list[State] = []
        for clause in [first, *(list(node.children) for node in clauses)]:
            if clause[0].kind == "else":
                ends, states = ends + self._sequence(clause, states, context).states, []
                break
            then = [node.kind for node in clause].index("then")
            test = self._sequence(clause[1:then], states, context)
            ends += self._sequence(clause[then:], test.succeeded or states, context).states
            states = test.failed or states
        ends = distinct(ends + states)
        return Outcome(ends, ends)

    def _case(self, nodes: Sequence[Node], states: list[State], context: Context) -> Outcome:
        self._fields(nodes[1].last, states[0], context)
        ends = states
        for item in [node.children for node in nodes if node.kind == "case_item"]:
            body = [node.kind for node in item].index(")")
            for pattern in item[:body]:
                self._fields(pattern.last, states[0], context)
            ends = distinct(ends + self._sequence(item[body:], states, context).states)
            states = ends if item[-1].kind in (";&", ";;&") else states
        return Outcome(ends, ends)

    def _while(self, nodes: Sequence[Node], states: list[State], context: Context) -> Outcome:
        for number in range(_ROUNDS_BEFORE_MERGING + 2):
            reached = distinct(states + self._round([*nodes[1:-1], *nodes[-1].children], states, context))
            if reached == states:
                break
            states = reached if number < _ROUNDS_BEFORE_MERGING else [merged(reached)]
        return Outcome(states, states)

    def _for(self, nodes: Sequence[Node], states: list[State], context: Context) -> Outcome:
        header, body = nodes[1].last, nodes[-1]
        name = plain_text(header.words[0]) if header.words else ""
        ends: list[State] = []
        for state in states:
            fields = self._fields(header, state, context)
            values = fields[2:] if fields[1:2] == ["in"] else [UNKNOWN]
            reached = [state]
            for value in values or [UNKNOWN]:
                assigned = distinct(each.assign(name, value) for each in reached)
                if is_literal(value):
                    reached = self._round(body.children, assigned, context) or assigned
                else:
                    reached = self._while([nodes[0], body], assigned, context).states
            ends += reached
        return Outcome(distinct(ends), distinct(ends))

    def _round(self, nodes: Sequence[Node], states: list[State], context: Context) -> list[State]:
        """Return the states after one pass through a loop's or a function's body, wherever it is left."""
        before = len(self.jumps)
        ends = self._sequence(nodes, states, context).states
        return distinct(ends + self.jumps[before:])

    def _function(self, nodes: Sequence[Node], states: list[State], context: Context) -> Outcome:
        header = next(node.last for node in nodes if node.kind == "command")
        if len(header.words) != 1 or not plain_text(header.words[0]):
            raise Unreadable(scanner.SYNTAX_ERROR)
        self.uncalled.append((nodes[-1], states[0]))
        name = plain_text(header.words[0])
        return Outcome([state._replace(functions={**state.functions, name: nodes[-1]}) for state in states], [])

    def _expander(self, state: State, context: Context) -> Expander:
        def run(tokens: tuple[Token, ...]) -> str:
            return self._node(syntax.parse(tokens), [state], context._replace(input=UNKNOWN)).printed

        return Expander(state, run, self.budget)

    def _fields(self, token: Token, state: State, context: Context) -> list[str]:
        expander = self._expander(state, context)
        return [field for word in token.words for field in expander.fields(word)]

    def _redirected(self, token: Token, words: Sequence[str], state: State, context: Context) -> Command:
        """Return the command with its input, and the files that it writes."""
        expander = self._expander(state, context)
        given, writes = context.input, []
        for redirect in token.redirects:
            if redirect.operator.startswith("<<"):
                targets = [expander.text(redirect.target)]
            else:
                targets = expander.fields(redirect.target)
            if redirect.operator.startswith("<") and redirect.descriptor in ("", "0"):
                given = targets[0] if redirect.operator.startswith("<<") else UNKNOWN
                given = "" if targets == ["/dev/null"] else given
            is_descriptor = redirect.operator == ">&" and all(not each.strip("0123456789-") for each in targets)
            if ">" in redirect.operator and not is_descriptor:
                writes += targets
        return Command(tuple(words), token.text, state, given, tuple(writes), context.started_by)

    def _simple(self, token: Token, state: State, context: Context) -> Outcome:
        try:
            during, count = state, 0
            names = []
            for word in token.words:
                assignment = self._expander(during, context).assignment(word)
                if assignment is None:
                    break
                during, count = during.assign(assignment[0], *assignment[1]), count + 1
                names.append(assignment[0])
            words = self._arguments(token, count, state, context)
            command = self._redirected(token, words, state, context)
            if words:
                command = command._replace(state=during._replace(exported=during.exported | {*names}))
            outcome = self._run(command, state if words else during, context)
        except Unreadable as error:
            self.commands.append(Command((), token.text, state, started_by=context.started_by, unreadable=str(error)))
            return Outcome([state], [state])
        if not command.writes:
            return outcome
        succeeded = [effects.of_redirections(command, each, outcome.printed) for each in outcome.succeeded]
        failed = [effects.of_redirections(command, each, outcome.printed) for each in outcome.failed]
        return Outcome(succeeded, failed)

    def _arguments(self, token: Token, skipped: int, state: State, context: Context) -> list[str]:
        expander = self._expander(state, context)
        words: list[str] = []
        for word in token.words[skipped:]:
            # The value in `export NAME=$value` is not split.
            assignment = expander.assignment(word) if words and words[0] in builtins.DECLARATIONS else None
            if assignment:
                words.append(f"{assignment[0]}={assignment[1][0] if len(assignment[1]) == 1 else UNKNOWN}")
            elif word[-1].kind == "arithmetic" and plain_text(word[:1]) == "((":
                expander.text(word)
                words.append(":")
            else:
                words += expander.fields(word)
        return words

    def _run(self, command: Command, state: State, context: Context, *, finds_functions: bool = True) -> Outcome:
        """List the command and whatever it starts. `state` is the shell's, without the command's own variables."""
        self.budget.spend(1, context.depth)
        place = len(self.commands)
        self.commands.append(command)
        if not command.words:
            return Outcome([state], [state], "")
        inner = Context(command.input, (*command.started_by, command.words), context.depth + 1)
        try:
            if not is_literal(command.program):
                raise Unreadable("Its program is not known until it runs.")
            outcome = self._in_shell(command, state, inner, finds_functions)
            return outcome or self._program(command, state, inner)
        except Unreadable as error:
            self.commands[place] = command._replace(unreadable=str(error))
            return Outcome([state], [state])

    def _in_shell(self, command: Command, state: State, inner: Context, finds_functions: bool) -> Outcome | None:
        """Follow a command that runs more script in this same shell, or return None for any other."""
        name, arguments = command.words[0], command.arguments
        if finds_functions and name in state.aliases:
            aliases = {alias: text for alias, text in state.aliases.items() if alias != name}
            self._script(f'{state.aliases[name]} "$@"', state._replace(aliases=aliases).assign("@", *arguments), inner)
        if finds_functions and name in state.functions:
            body = state.functions[name]
            self.uncalled = [each for each in self.uncalled if each[0] is not body]
            ends = self._round([body], [command.state.assign("@", *arguments)], inner)
            ends = [end.assign("@", *state.variables.get("@", (UNKNOWN,))) for end in ends]
            # Its variables may have been local, so they may be as they were.
            ends = distinct(ends + [end._replace(variables=state.variables) for end in ends])
            return Outcome(ends, ends)
        if name in ("break", "continue", "return", "exit"):
            self.jumps += [state] if name != "exit" else []
            return Outcome([], [])
        parsed = options.parse(arguments, stops=True)
        if name in ("command", "builtin", "time") and not parsed.has("-v -V -f -o"):
            wrapped = command._replace(words=tuple(parsed.operands), writes=(), started_by=inner.started_by)
            if "=" not in "".join(parsed.operands[:1]):
                return self._run(wrapped, state, inner, finds_functions=name == "time")
        if name == "eval":
            return self._script(" ".join(arguments[arguments[:1] == ("--",) :]), command.state, inner)
        if name == "trap" and len(parsed.operands) > 1 and parsed.operands[0] != "-":
            self._script(parsed.operands[0], state, inner)
        if name == "alias":
            for definition in parsed.operands:
                self._script(definition.partition("=")[2], state, inner)
        if name in ("source", ".") and arguments:
            text = interpreters.script_text(command, arguments[0])
            if text is not None:
                return self._script(text, state.assign("@", *arguments[1:]), inner._replace(input=UNKNOWN))
            path = absolute(arguments[0], state.cwd)
            return self._run(command._replace(words=(path, *arguments[1:]), writes=()), state, inner)
        return None

    def _program(self, command: Command, state: State, inner: Context) -> Outcome:
        printed = output.printed(command, self.project, self.machine)
        state = effects.of_program(command, state, printed)
        succeeded, failed = builtins.outcomes(command, state, self.machine)
        if command.program == "git":
            succeeded = git.after(command, succeeded, self.machine)
        is_builtin = command.words[0] in ("command", "eval", "trap", "alias", *builtins.DECLARATIONS)
        launches = [] if is_builtin else wrappers.launches(command, self.machine, self.is_watched)
        for launch in wrappers.from_variables(command):
            self._launch(launch._replace(keeps_input=False), command, inner)
        if not launches:
            return Outcome([succeeded], [failed] if failed else [], printed)
        ends = [_outside(succeeded, self._launch(launch, command, inner)) for launch in launches]
        return _either(ends)._replace(printed=printed)

    def _launch(self, launch: Launch, command: Command, inner: Context) -> Outcome:
        inner = inner if launch.keeps_input else inner._replace(input=UNKNOWN)
        if launch.script is not None:
            return self._script(launch.script, launch.state, inner)
        self.budget.spend(len(launch.words))
        started = Command(tuple(launch.words), command.text, launch.state, inner.input, (), inner.started_by)
        return self._run(started, launch.state, inner, finds_functions=False)


def _either(outcomes: list[Outcome]) -> Outcome:
    printed = {outcome.printed for outcome in outcomes}
    return Outcome(
        distinct(state for outcome in outcomes for state in outcome.succeeded),
        distinct(state for outcome in outcomes for state in outcome.failed),
        printed.pop() if len(printed) == 1 else UNKNOWN,
    )


def _outside(state: State, inner: Outcome) -> Outcome:
    """Return the outcome of a child process as its parent sees it. Only what it did to the disk lasts."""
    succeeded = [state._replace(effects=end.effects) for end in inner.succeeded] or [state]
    failed = [state._replace(effects=end.effects) for end in inner.failed] or succeeded
    return Outcome(distinct(succeeded), distinct(failed), inner.printed)


_STRUCTURES: dict[str, Callable[[Reader, Sequence[Node], list[State], Context], Outcome]] = {
    "program": Reader._sequence,
    "compound_statement": Reader._sequence,
    "subshell": Reader._subshell,
    "list": Reader._list,
    "pipeline": Reader._pipeline,
    "negated_command": Reader._negated,
    "if_statement": Reader._if,
    "case_statement": Reader._case,
    "while_statement": Reader._while,
    "for_statement": Reader._for,
    "function_definition": Reader._function,
}
