"""What is known about common programs. One that is not listed here is treated with more suspicion, never less."""

from narrows.shell.state import Command
from narrows.shell.words import absolute, names

READ_ONLY = names(
    ": [ [[ test true false echo printf cat bat less more head tail wc grep egrep fgrep rg ag ls tree stat file du df "
    "diff cmp comm cut tr nl od strings jq basename dirname realpath readlink which whereis type man tldr whatis "
    "md5sum sha1sum sha256sum shasum cd pushd pwd pgrep ps sleep date printenv column export local declare read "
    "unset set shellcheck find mkdir"
)
"""Programs that change none of the files which their arguments name."""

START_NOTHING = READ_ONLY | names(
    "rm rmdir cp mv ln touch chmod chown tee sed sort uniq tar zip unzip curl wget rsync scp make just cmake go "
    "pytest unittest tox nox ruff mypy black eslint prettier jest vitest tsc pip pip3 apt apt-get apt-cache dpkg dnf "
    "yum apk brew snap pacman asdf conda uv npm pnpm yarn cargo gem gh journalctl systemctl service pkill killall "
    "yq helm aws gcloud az terraform tofu narrows help"
)
"""Programs whose arguments may name another program without starting it."""

_PACKAGE_PROGRAMS = {
    "@changesets/cli": "changeset",
    "aws-cdk": "cdk",
    "firebase-tools": "firebase",
    "netlify-cli": "netlify",
    "awscli": "aws",
}


def of_package(package: str) -> str:
    """Return the program that a runner such as `npx` starts for a package such as `vercel@latest`."""
    name = package[:1] + package[1:].partition("@")[0].partition("==")[0]
    return _PACKAGE_PROGRAMS.get(name, name)


def path_of(command: Command) -> str:
    return absolute(command.words[0], command.state.cwd)
