"""Source files: which are the user's own, and where each function and class is in them."""

import ast
import linecache
import os
import sysconfig
import time
import tokenize
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from types import CodeType

from narrows.pinning.name_assignments import Definition

OUR_PACKAGES = ("narrows", "narrows_server")

_OUR_HOME = Path(__file__).resolve().parents[2]
# In a checkout, the parts of the server are links to folders beside it.
_OUR_FOLDERS = [_OUR_HOME / package for package in OUR_PACKAGES] + [
    part.resolve() for part in _OUR_HOME.glob("narrows_server/*") if part.is_symlink()
]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_INSTALLED = {"site-packages", "dist-packages"}

_imported_at: dict[str, float] = {}


class Source:
    """One parsed file."""

    def __init__(self, text: str) -> None:
        self.tree = ast.parse(text)
        self.enclosing: dict[ast.AST, tuple[ast.AST, ...]] = {}
        """For each function and class, the functions that it is inside, outermost first."""
        self._functions: dict[tuple[int, str], list[ast.AST]] = defaultdict(list)
        self._classes: dict[str, list[ast.AST]] = defaultdict(list)
        self._index(self.tree, "", ())

    def functions(self, code: CodeType) -> list[ast.AST]:
        """Return the definition of this code. Lambdas that share a line cannot be told apart, so all are returned."""
        return self._functions.get((code.co_firstlineno, code.co_name), [])

    def classes(self, qualified_name: str) -> list[ast.AST]:
        return self._classes.get(qualified_name, [])

    def _index(self, parent: ast.AST, prefix: str, around: tuple[ast.AST, ...]) -> None:
        for node in ast.iter_child_nodes(parent):
            if not isinstance(node, Definition | ast.Lambda):
                self._index(node, prefix, around)
                continue
            name = "<lambda>" if isinstance(node, ast.Lambda) else node.name
            self.enclosing[node] = around
            if isinstance(node, ast.ClassDef):
                self._classes[prefix + name].append(node)
                self._index(node, f"{prefix}{name}.", around)
            else:
                first_line = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
                self._functions[first_line, name].append(node)
                self._index(node, f"{prefix}{name}.<locals>.", (*around, node))


def read(filename: str) -> Source | None:
    """Return the file as it is now, or None if it is not Python source that can be read."""
    try:
        with tokenize.open(filename) as file:
            text = file.read()
    except (OSError, SyntaxError, ValueError):
        text = "".join(linecache.getlines(filename))  # A notebook or a doctest keeps its source here.
    try:
        return _parsed(text) if text else None
    except (SyntaxError, ValueError):
        return None


@lru_cache(maxsize=256)
def _parsed(text: str) -> Source:
    return Source(text)


def note_import(filename: str) -> None:
    """Note that the file is being imported now."""
    _imported_at[filename] = time.time()


def is_changed_since_import(filename: str, of: str) -> bool:
    """Return whether the file has been written since the import of another, which `note_import` noted."""
    try:
        return Path(filename).stat().st_mtime > _imported_at[of]
    except (OSError, KeyError):
        return False


def is_ours(path: Path) -> bool:
    """Return whether a resolved path is a file of Narrows itself."""
    return any(path.is_relative_to(folder) for folder in _OUR_FOLDERS)


def is_users(filename: str | None) -> bool:
    return filename is not None and library_of(filename) is None


@lru_cache(maxsize=4_096)
def library_of(filename: str) -> str | None:
    """Return the library that a file belongs to, or None if the file is the user's own.

    A library is the standard library, a package in a site-packages folder, or Narrows.
    """
    if filename.startswith("<frozen") or filename in ("built-in", "frozen"):
        return "python"
    path = Path(os.path.realpath(filename))
    for place, part in enumerate(path.parts[:-1]):
        if part in _INSTALLED and path.parts[place + 1] not in OUR_PACKAGES:
            return path.parts[place + 1]
    if is_ours(path):
        return str(path.parent)  # By folder, so that the demo's tools reach their neighbours and not the engine.
    return "python" if path.is_relative_to(_STANDARD_LIBRARY) else None
