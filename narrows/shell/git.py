"""Reads a git command: its folder, its settings, its verb behind any alias, and the branch that it checks out."""

from typing import NamedTuple

from narrows.shell import options
from narrows.shell.launch import Launch, shell
from narrows.shell.machine import Machine, Repository
from narrows.shell.state import Command, State
from narrows.shell.words import UNKNOWN, Unreadable, absolute, is_literal, names

READING_VERBS = names(
    "add blame cat-file check-ignore commit describe diff grep log ls-files ls-remote ls-tree rev-list rev-parse "
    "shortlog show status"
)
# An alias cannot replace a built-in verb, so these need no look at git's settings.
_BUILT_IN = READING_VERBS | names(
    "am apply bisect branch checkout cherry-pick clean clone config fetch init merge merge-base mv pull push rebase "
    "reflog remote reset restore revert rm stash submodule switch tag worktree"
)
_VALUED = "-C -c --git-dir --work-tree --namespace --config-env --attr-source"
_RUN_AS_COMMANDS = (
    "core.pager",
    "core.editor",
    "core.sshcommand",
    "core.fsmonitor",
    "sequence.editor",
    "diff.external",
)
_ANY_BRANCH = ("branch", UNKNOWN)


class Invocation(NamedTuple):
    folder: str
    """Where its repository is, or UNKNOWN."""
    config: list[tuple[str, str]]
    """The settings that this command and earlier ones give, which are not on the disk yet."""
    verb: str
    arguments: list[str]


def read(command: Command) -> Invocation:
    state = command.state
    parsed = options.parse(command.arguments, _VALUED, stops=True)
    folder = state.cwd
    for path in parsed.values("-C"):
        folder = absolute(path, folder)
    redirected = any(name.startswith(("GIT_DIR", "GIT_CONFIG", "GIT_NAMESPACE")) for name in state.exported)
    if redirected or parsed.has("--git-dir --namespace"):
        folder = UNKNOWN
    config = [(key, value) for (kind, key), value in state.effects.items() if kind == "config"]
    config += [(setting.partition("=")[0].lower(), setting.partition("=")[2]) for setting in parsed.values("-c")]
    config += [(setting.partition("=")[0].lower(), UNKNOWN) for setting in parsed.values("--config-env")]
    return Invocation(folder, config, "".join(parsed.operands[:1]), parsed.operands[1:])


def repository(git: Invocation, state: State, machine: Machine) -> Repository:
    """Return the repository as it will be when the command runs."""
    found = machine.repository(git.folder) if is_literal(git.folder) else Repository(UNKNOWN)
    branch = found.branch
    for (kind, folder), name in state.effects.items():
        if kind == "branch":
            # Two folders can be in one repository, so a checkout in another folder leaves the branch in doubt.
            branch = name if folder == git.folder and _ANY_BRANCH not in state.effects else UNKNOWN
            if branch == UNKNOWN:
                break
    return found._replace(branch=branch, config=(*found.config, *git.config))


def launches(command: Command, machine: Machine) -> list[Launch]:
    """Return what git would start: the expansion of an alias, or a command that it was given."""
    git = read(command)
    if not is_literal(git.verb):
        raise Unreadable("Its git command is not known until it runs.")
    inside = command.state._replace(cwd=git.folder)
    found = [shell(inside, value) for key, value in git.config if key in _RUN_AS_COMMANDS]
    given = options.parse(git.arguments, "-x --exec --receive-pack --upload-pack --extcmd")
    if git.verb in ("rebase", "difftool", "push", "fetch", "pull", "clone"):
        found += [shell(inside, script) for script in given.values("-x --exec --receive-pack --upload-pack --extcmd")]
    if git.verb == "bisect" and git.arguments[:1] == ["run"]:
        found.append(Launch(inside, git.arguments[1:]))
    if git.verb == "submodule" and "foreach" in git.arguments:
        script = options.parse(git.arguments[git.arguments.index("foreach") + 1 :], stops=True).operands
        found.append(shell(inside.move("submodule").note(*_ANY_BRANCH, UNKNOWN), " ".join(script)))
    if git.verb and git.verb not in _BUILT_IN:
        found += _alias(command, git, machine)
    return found


def after(command: Command, state: State, machine: Machine) -> State:
    """Return the state after the git command succeeds, noting a change of branch or of settings."""
    git = read(command)
    if git.verb in ("checkout", "switch"):
        return _after_checkout(git, state, machine)
    if git.verb == "config":
        parsed = options.parse(git.arguments, "-f --file --type")
        operands = parsed.operands[1:] if parsed.operands[:1] == ["set"] else parsed.operands
        return state.note("config", operands[0].lower(), operands[1]) if len(operands) > 1 else state
    flags = options.parse(git.arguments)
    if git.verb == "branch" and flags.has("-m -M --move") and len(flags.operands) == 1:
        return state.note("branch", git.folder, flags.operands[0])
    if git.verb == "remote" and flags.has("--mirror"):
        return state.note("config", UNKNOWN, UNKNOWN)
    if (
        (git.verb == "branch" and flags.has("-m -M --move -u --set-upstream-to"))
        or (git.verb == "symbolic-ref" and len(flags.operands) > 1)
        or (git.verb == "rebase" and len(options.parse(git.arguments, "--onto -x --exec -X -s").operands) > 1)
    ):
        return state.note(*_ANY_BRANCH, UNKNOWN)
    return state


def _after_checkout(git: Invocation, state: State, machine: Machine) -> State:
    naming = "-b -B -c -C --orphan --create --force-create"
    parsed = options.parse(git.arguments, naming)
    if created := parsed.values(naming):
        state = state.note("branch", git.folder, created[-1])
        # A branch that starts from a remote's branch takes that as its upstream.
        start = "".join(parsed.operands[:1]).partition("/")[2]
        return state.note("config", f"branch.{created[-1]}.merge".lower(), start) if start else state
    if "--" in git.arguments[:-1] or len(parsed.operands) != 1 or parsed.operands == ["."]:
        return state
    name = parsed.operands[0]
    may_be_file = git.verb == "checkout" and (not is_literal(name) or machine.exists(absolute(name, git.folder)))
    is_in_doubt = may_be_file or name in ("-", "HEAD") or "@" in name or parsed.has("-t --track")
    return state.note("branch", git.folder, UNKNOWN if is_in_doubt else name)


def _alias(command: Command, git: Invocation, machine: Machine) -> list[Launch]:
    config = dict(repository(git, command.state, machine).config)
    alias = config.get(f"alias.{git.verb.lower()}")
    if alias is None:
        if git.folder == UNKNOWN or any(UNKNOWN in key or key.startswith("include") for key, _ in git.config):
            raise Unreadable(f"git {git.verb} may be an alias, and its settings are not known until it runs.")
        return []
    if alias.startswith("!"):
        return [shell(command.state._replace(cwd=git.folder), f'{alias[1:]} "$@"', git.arguments)]
    import shlex

    try:
        expansion = shlex.split(alias)
    except ValueError:
        raise Unreadable(f"The git alias {git.verb} cannot be read.") from None
    before_verb = command.words[: len(command.words) - len(git.arguments) - 1]
    return [Launch(command.state, [*before_verb, *expansion, *git.arguments])]
