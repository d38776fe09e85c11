"""Works out where a held `git push` goes, and which commits it would send."""

from collections.abc import Sequence
from typing import NamedTuple

from narrows.coding_agents.held.context.commands import NOT_KNOWN, Part
from narrows.coding_agents.held.context.repositories import Repository, plain_address
from narrows.hook_rules import pushes
from narrows.hook_rules.pushes import Push
from narrows.shell import git, machine
from narrows.shell.words import UNKNOWN, is_literal

_MOST_COMMITS = 20
_CHANGE_REMOTES = ("add", "set-url", "rename", "remove", "rm")


class Destination(NamedTuple):
    shown: str
    target: str
    """The remote's address and one branch: a main one if the push may reach any, and `*` for several others."""
    reaches_main: bool
    commits: dict[str, list[str]]
    """The subjects of the commits, under a title that says which they are. It is empty if there are none to list."""


def of(part: Part, main_branches: Sequence[str]) -> Destination | None:
    """Return where the part pushes to, or None if it is no push."""
    here = machine.ThisMachine()
    push = pushes.read(part.command, here)
    if push is None:
        return None
    repository = Repository.around(part.directory) if part.directory else None
    future = git.repository(git.read(part.command), part.command.state, here)
    remote = push.remote or _default_remote(future)
    is_known = repository and is_literal(remote) and not _may_change_remotes(part)
    address = _address(repository, remote, future) if repository and is_known else NOT_KNOWN
    branches = [NOT_KNOWN if UNKNOWN in branch else branch for branch in dict.fromkeys(push.branches)] or ["tags"]
    main = push.main_branch(main_branches)
    branch = main if main and is_literal(main) else branches[0] if len(branches) == 1 else "*"
    commits = _commits(repository, push, remote if is_known else UNKNOWN, future.branch) if repository else {}
    return Destination(f"{address}: {', '.join(branches)}", f"{address}/{branch}", main is not None, commits)


def tracked_by(part: Part) -> tuple[str, str] | None:
    """Return what a push of one branch sends, and the remote-tracking branch that would follow it. Otherwise None."""
    here = machine.ThisMachine()
    push = pushes.read(part.command, here)
    if push is None or len(push.refspecs) != 1 or len(set(push.branches)) != 1 or _may_change_remotes(part):
        return None
    invocation = git.read(part.command)
    future = git.repository(invocation, part.command.state, here)
    source = push.refspecs[0].removeprefix("+").partition(":")[0]
    if {"-d", "--delete"} & set(invocation.arguments):
        source = ""
    elif source in ("HEAD", "@"):
        source = future.branch
    tracking = f"refs/remotes/{push.remote or _default_remote(future)}/{push.branches[0]}"
    return (source, tracking) if is_literal(source + tracking) else None


def _default_remote(repository: machine.Repository) -> str:
    if UNKNOWN in repository.branch:
        return UNKNOWN
    config, branch = dict(repository.config), f"branch.{repository.branch.lower()}"
    chosen = config.get(f"{branch}.pushremote") or config.get("remote.pushdefault") or config.get(f"{branch}.remote")
    remotes = {key[len("remote.") : -len(".url")] for key in config if key.startswith("remote.") and key[-4:] == ".url"}
    return chosen or (remotes.pop() if len(remotes) == 1 else "origin")


def _may_change_remotes(part: Part) -> bool:
    """Return whether the command itself may give a remote another URL before it pushes."""
    if any(key.startswith(("remote.", "url.", UNKNOWN)) for key, _ in git.read(part.command).config):
        return True
    earlier = [git.read(each.command) for each in part.earlier if each.program == "git"]
    return any(each.verb == "remote" and set(each.arguments) & set(_CHANGE_REMOTES) for each in earlier)


def _address(repository: Repository, remote: str, future: machine.Repository) -> str:
    urls = repository.push_urls(remote)
    if urls:
        return ", ".join(map(plain_address, urls))
    is_rewritten = any(key.endswith("insteadof") and remote.startswith(start) for key, start in future.config)
    return NOT_KNOWN if is_rewritten or not {"/", ":"} & set(remote) else plain_address(remote)


def _commits(repository: Repository, push: Push, remote: str, branch: str) -> dict[str, list[str]]:
    sources = [refspec.removeprefix("+").partition(":")[0] for refspec in push.refspecs]
    sources = [branch if source in ("HEAD", "@") else source for source in sources if source]
    if not sources or not all(map(is_literal, [*sources, *push.branches])):
        return {}
    tracked = f"{remote}/{push.branches[0]}" if len(set(push.branches)) == 1 else ""
    if not (is_literal(remote) and repository.push_urls(remote)):
        title, without = "The latest commits so far, which the remote may already have", ""
    elif tracked and repository.commit_of(f"refs/remotes/{tracked}"):
        title, without = f"Commits so far that {tracked} did not have when last fetched", f"refs/remotes/{tracked}"
    else:
        title, without = f"Commits so far that {remote} did not have when last fetched", f"--remotes={remote}"
    subjects = repository.subjects(sources, without, _MOST_COMMITS + 1)
    if len(subjects) > _MOST_COMMITS:
        subjects[-1] = "… and earlier commits"
    return {title: subjects} if subjects else {}
