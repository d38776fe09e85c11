"""Reads the state of a git repository, for a request."""

import os
import re
import subprocess
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

_OPTIONS_FOR_MANY_REFS = {"--all", "--branches", "--mirror", "--tags", "--follow-tags", ":"}


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def around(cls, directory: Path) -> "Repository | None":
        """Return the repository that holds the directory, if there is one and git is installed."""
        root = _git(directory, "rev-parse", "--show-toplevel") or _git(directory, "rev-parse", "--absolute-git-dir")
        return cls(Path(root)) if root else None

    @property
    def branch(self) -> str:
        return _git(self.root, "symbolic-ref", "--quiet", "--short", "HEAD")

    @property
    def commit(self) -> str:
        return _git(self.root, "rev-parse", "--quiet", "--verify", "HEAD")

    def name(self) -> str:
        """Return the address of the remote that the current branch is pushed to, or else of any remote.

        The address has no scheme, user or password. With no remote, the name is the repository's own path.
        """
        urls = dict(re.findall(r"(?m)^(\S+)\t(.*) \(push\)$", _git(self.root, "remote", "--verbose")))
        default = _git(self.root, "for-each-ref", "--format=%(push:remotename)", f"refs/heads/{self.branch}")
        remote = next((name for name in (default, "origin", *urls) if name in urls), None)
        return str(self.root) if remote is None else plain_address(urls[remote])

    def push_urls(self, remote: str) -> list[str]:
        """Return the URLs that a push to this remote goes to, or nothing if no remote has the name."""
        return _git(self.root, "remote", "get-url", "--push", "--all", "--", remote).splitlines()

    def subjects(self, sources: Collection[str], without: str, most: int) -> list[str]:
        """Return the short ids and subjects of the newest commits in `sources`, apart from those in `without`."""
        left_out = ["--not", without, "--not"] if without else []
        options = ["--no-show-signature", f"--max-count={most}", "--format=%h %<(120,trunc)%s", *left_out]
        listed = _git(self.root, "log", *options, "--end-of-options", *sources, "--")
        return [line.rstrip() for line in listed.splitlines()]

    def commit_of(self, ref: str) -> str:
        """Return what the name points to, or "" if there is no such name."""
        return _git(self.root, "rev-parse", "--quiet", "--verify", "--end-of-options", ref)

    def refs(self, words: Collection[str]) -> dict[str, str]:
        """Return what each branch or tag that the words name points to, or all of them for a word such as `--all`."""
        listed = _git(self.root, "for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/tags")
        refs = dict(line.split(" ") for line in listed.splitlines())
        if any(word in _OPTIONS_FOR_MANY_REFS or "*" in word for word in words):
            return refs
        names = {re.split(r"[:~^]", word.removeprefix("+"))[0] for word in words}
        named = {ref: at for ref, at in refs.items() if names & {ref, *ref.split("/", 1), ref.split("/", 2)[2]}}
        # As in `git push origin upstream/main:main`.
        for name in sorted(name for name in names if "/" in name and any(f"{name}:" in word for word in words)):
            named[name] = self.commit_of(name)
        return named

    def push_settings(self) -> list[str]:
        """Return the settings that decide where a push goes and what it sends. They may hold a password."""
        pattern = rf"^(remote\.|url\.|push\.|alias\.|branch\.{re.escape(self.branch)}\.)"
        return _git(self.root, "config", "--get-regexp", pattern).splitlines()

    def changed_files(self) -> list[str]:
        """Return the tracked files that differ from the commit."""
        return _git(self.root, "diff", "--name-only", "--no-renames", "-z", "HEAD", "--").split("\0")[:-1]

    def untracked_files(self) -> list[str]:
        return _git(self.root, "ls-files", "--others", "--exclude-standard", "-z").split("\0")[:-1]


def _git(directory: Path, *arguments: str) -> str:
    """Return git's output, which is empty if it fails."""
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", str(directory), *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except FileNotFoundError:
        return ""
    return "" if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


def plain_address(url: str) -> str:
    """Return a remote's host and path, so that its SSH and HTTPS addresses give the same name."""
    if url.startswith(("/", ".", "file://")):
        return url.removeprefix("file://")
    address = re.split(r"[?#]", url.rpartition("://")[2].rpartition("@")[2])[0]
    if "://" not in url:
        address = address.replace(":", "/", 1)
    return address.rstrip("/").removesuffix(".git")
