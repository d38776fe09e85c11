"""Digests the files that a held command depends on."""

import hashlib
import re
from pathlib import Path

from narrows.coding_agents.held.context.commands import Part

# Files that tell a program what to do. A log or a database changes by itself, and its approval could never be used.
_INSTRUCTIONS = re.compile(r".*\.(sql|ya?ml|json|toml|tfvars|env|sh|py|js|tgz|whl|gz|zip)|.*tfplan|plan(\.out)?")
_CHANGES_BY_ITSELF = re.compile(r".*\.(log|pid|swp|db|sqlite3?)(-wal|-shm|-journal)?|(.*/)?nohup\.out")
_MOST_FILES_READ = 2_000
_MOST_BYTES_READ = 32 * 2**20


def of(path: Path) -> str:
    """Return a digest of the file's content, which is empty if it is not a file that can be read."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def named_by(part: Part) -> list[str]:
    """Return the digests of the scripts, manifests and SQL files among the part's words, and of what it sources."""
    names = [word.rpartition("=")[2].removeprefix("file://").removeprefix("@") for word in part.words]
    wanted = [name for name in names if _INSTRUCTIONS.fullmatch(name) or part.program in ("source", ".")]
    return [of(part.directory / name) for name in wanted if part.directory]


def of_untracked(root: Path, names: list[str]) -> dict[str, str]:
    """Return a digest for each file. Once too much has been read, a file's size and time of change stand in for it."""
    digests, bytes_left = dict.fromkeys(names, ""), _MOST_BYTES_READ
    for number, name in enumerate(name for name in names if not _CHANGES_BY_ITSELF.fullmatch(name)):
        try:
            status = (root / name).stat()
        except OSError:
            continue
        if number < _MOST_FILES_READ and status.st_size <= bytes_left:
            digests[name], bytes_left = of(root / name), bytes_left - status.st_size
        else:
            digests[name] = f"{status.st_size} {status.st_mtime_ns}"
    return digests
