"""Works out which branches a `git push` would reach, and whether it may rewrite them."""

from collections.abc import Sequence
from typing import NamedTuple

from narrows.shell import git, options
from narrows.shell.machine import Machine, Repository
from narrows.shell.state import Command
from narrows.shell.words import UNKNOWN, could_be, names

_VALUED = "-o --push-option --repo --receive-pack --exec"
# git accepts any clear abbreviation, such as `--forc`, so an option that is not listed counts as forcing.
_GENTLE = names(
    "-u --set-upstream -v --verbose -q --quiet --progress --no-progress --porcelain --tags --follow-tags --atomic "
    "--no-follow-tags --verify --no-verify --signed --no-signed --thin --no-thin -4 -6 --recurse-submodules --all "
    f"--branches -n --dry-run --no-dry-run --no-force --no-force-with-lease --force-if-includes {_VALUED}"
)


class Push(NamedTuple):
    rewrites: bool
    branches: list[str]
    """The remote's branches that it may change. One may be a glob, or UNKNOWN."""
    default_branches: Sequence[str] = ()
    remote: str = UNKNOWN
    """The remote's name or URL as the command gives it, which is empty if git's settings choose it."""
    refspecs: Sequence[str] = ()

    def main_branch(self, main_branches: Sequence[str]) -> str | None:
        """Return the first branch reached that may be a main one."""
        mains = [*main_branches, *self.default_branches]
        return next((branch for branch in self.branches if any(could_be(branch, main) for main in mains)), None)


def read(command: Command, machine: Machine) -> Push | None:
    """Return what the command pushes, or None if it pushes nothing."""
    if command.program != "git":
        return None
    invocation = git.read(command)
    arguments = invocation.arguments
    if invocation.verb in ("send-pack", "http-push"):
        return Push(True, [UNKNOWN])
    if invocation.verb == "subtree" and "push" in arguments:
        operands = options.parse(arguments, "-P --prefix").operands
        return Push(operands[-1].startswith("+"), [_branch(operands[-1].rpartition(":")[2])])
    parsed = options.parse(arguments, _VALUED)
    is_dry = parsed.has("-n --dry-run") and not any(name.startswith("--no-d") for name, _ in parsed.options)
    if invocation.verb != "push" or is_dry or parsed.has("-h --help"):
        return None

    repository = git.repository(invocation, command.state, machine)
    rewrites = any(name not in _GENTLE for name, _ in parsed.options)
    remote, refspecs = "".join(parsed.operands[:1] or parsed.values("--repo")[-1:]), parsed.operands[1:]
    if UNKNOWN in remote or any(UNKNOWN in key or key.startswith("include") for key, _ in invocation.config):
        return Push(rewrites, [UNKNOWN])
    mirrors = [value for value in _of_remote(repository, remote, "mirror") if value != "false"]
    if parsed.has("--all --branches --mirror") or mirrors:
        return Push(rewrites or bool(mirrors), ["*"], remote=remote)
    configured = _of_remote(repository, remote, "push")
    if refspecs[:1] == ["tag"] or (parsed.has("--tags") and not refspecs):
        refspecs = refspecs[2:]
    elif not refspecs:
        refspecs = configured or [":" if dict(repository.config).get("push.default") == "matching" else "HEAD"]
    else:
        refspecs = [*refspecs, *(mapped for each in refspecs for mapped in _mapped(each, configured, repository))]
    rewrites = rewrites or any(refspec.startswith(("+", ":")) and refspec != ":" for refspec in refspecs)
    branches = [branch for refspec in refspecs for branch in _reached(refspec.removeprefix("+"), repository)]
    return Push(rewrites, branches, repository.default_branches, remote, refspecs)


def _of_remote(repository: Repository, remote: str, setting: str) -> list[str]:
    """Return a setting of the remote. With none named, or a URL, any remote's may apply."""
    start = f"remote.{remote.lower()}." if remote.isalnum() else "remote."
    return [value for key, value in repository.config if key.startswith(start) and key.endswith(f".{setting}")]


def _mapped(refspec: str, configured: list[str], repository: Repository) -> list[str]:
    """Return the configured refspecs that give a destination to one that has none."""
    if ":" in refspec:
        return []
    name = repository.branch if refspec in ("HEAD", "@") else _branch(refspec)
    found = []
    for each in configured:
        source, _, destination = each.partition(":")
        if could_be(name, _branch(source.removeprefix("+"))):
            found.append(f"{source}:{destination.replace('*', name)}")
    return found


def _reached(refspec: str, repository: Repository) -> list[str]:
    if refspec == ":":
        return ["*"]
    source, _, destination = refspec.partition(":")
    name = destination or source
    if name.startswith("refs/tags/"):
        return []
    branch = repository.branch if name in ("HEAD", "@") else _branch(name)
    config = dict(repository.config)
    follows_upstream = config.get("push.default", "simple") not in ("simple", "current", "nothing", "matching")
    upstream = config.get(f"branch.{branch.lower()}.merge")
    return [branch, _branch(upstream)] if upstream and follows_upstream and not destination else [branch]


def _branch(ref: str) -> str:
    return ref.removeprefix("refs/").removeprefix("heads/")
