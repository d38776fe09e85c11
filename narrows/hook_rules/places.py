"""Says where a path is: inside the project or not, and under which of a rule's path patterns."""

from collections.abc import Sequence

from narrows.shell.machine import Machine
from narrows.shell.words import UNKNOWN, absolute, could_be, fits, is_glob, is_literal

ANY_FOLDERS = "**"
_MOST_FOLDERS = 200
_TEMPORARY = ("/tmp", "/var/tmp", "/private/tmp", "/private/var/tmp", "/dev/shm")
_STREAMS = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty", "/dev/zero")


class Places:
    def __init__(self, project: str, home: str, machine: Machine) -> None:
        self.project, self.home, self.machine = project, home, machine
        self._anchored: dict[str, list[str]] = {}

    def resolve(self, path: str, cwd: str, *, follows_link: bool = True) -> str:
        """Return where a path leads. To delete a link removes the link, and not what it points to."""
        whole = path if path.startswith(("/", UNKNOWN)) else f"{cwd}/{path}"
        if UNKNOWN in whole or whole.count("/") > _MOST_FOLDERS:
            return UNKNOWN
        folder, _, name = whole.rpartition("/")
        if follows_link or name in ("", ".", ".."):
            return absolute(self.machine.real_path(whole), "/")
        return absolute(name, self.machine.real_path(folder or "/"))

    def is_stream(self, path: str) -> bool:
        return path in _STREAMS or path.startswith("/dev/fd/")

    def is_inside(self, path: str) -> bool:
        """Return whether a resolved path is surely under the project, or under a temporary folder."""
        if UNKNOWN in path:
            return False
        project, home = self.machine.real_path(self.project), self.machine.real_path(self.home)
        # An agent that was started in the home folder, or above it, has no project to call its own.
        if _is_under(path, project) and project != home and not _is_under(home, project):
            return True
        temporary = self.machine.environment().get("TMPDIR")
        for folder in [*_TEMPORARY, *([self.machine.real_path(temporary)] if temporary else [])]:
            if _is_under(path, folder) and folder != "/":
                first = path[len(folder) + 1 :].partition("/")[0]
                own = [each[len(folder) + 1 :].partition("/")[0] for each in (project, home) if _is_under(each, folder)]
                if first.strip("*") and not any(fits(each, first) for each in own):
                    return True
        return False

    def is_project(self, path: str) -> bool:
        return path == self.machine.real_path(self.project)

    def is_temporary_folder(self, path: str) -> bool:
        return path in _TEMPORARY

    def takes_history(self, path: str) -> bool:
        """Return whether to delete the path would delete the project's `.git`."""
        return _overlap(_parts(path), _parts(self.machine.real_path(self.project) + "/.git"), is_tree=True)

    def may_match(self, pattern: str, path: str, *, is_tree: bool) -> bool:
        """Return whether the path may match the pattern or, if all under it changes, hold something that does."""
        if is_literal(path):
            path = path.lower()
            # Most paths are far from every pattern, which their first characters show.
            starts = [each.lower().partition("*")[0] for each in self._anchor(pattern)]
            is_near = any(not is_literal(each) or path.startswith(each) or each.startswith(path) for each in starts)
            if not is_near and not (pattern.startswith("**/") and _may_end_alike(path, pattern)):
                return False
        parts = _parts(path.replace(UNKNOWN, "*"))
        if ANY_FOLDERS in parts and is_glob(parts[-1]):
            # A search of the whole project reaches only what is there. One that starts further in is aimed.
            root = path.partition("/**/")[0]
            is_aimed = root != self.project and not _is_under(self.project, root)
            found = [each for each in self._anchor(pattern) if is_aimed or self.machine.exists(each.partition("*")[0])]
            return any(_overlap(parts, _parts(each), is_tree) for each in found)
        if pattern.startswith("**/") and not is_glob(path) and _overlap(parts, _parts(pattern), is_tree=False):
            return True
        return any(_overlap(parts, _parts(each), is_tree) for each in self._anchor(pattern))

    def must_match(self, pattern: str, path: str) -> bool:
        if UNKNOWN in path:
            return False
        globs = [pattern] if pattern.startswith("**/") else self._anchor(pattern)
        return any(_covers(glob.strip("/").split("/"), path.strip("/").split("/")) for glob in globs)

    def _anchor(self, pattern: str) -> list[str]:
        """Return the pattern from the root. `**/` starts at the project and at home, and an unset `$NAME/` nowhere."""
        if pattern not in self._anchored:
            first, _, rest = pattern.partition("/")
            if first == ANY_FOLDERS:
                starts = [self.project, self.home]
            elif first.startswith("$"):
                folder = self.machine.environment().get(first[1:], "")
                folder = self.home + folder[1:] if folder.startswith("~/") else folder
                starts = [absolute(folder, self.project)] if folder else []
            else:
                starts, rest = ([self.home], rest) if first == "~" else ([self.project], pattern)
            written = [absolute(rest, start) for start in starts if start]
            self._anchored[pattern] = list(dict.fromkeys([*written, *map(self.machine.real_path, written)]))
        return self._anchored[pattern]


def _is_under(path: str, folder: str) -> bool:
    return path.startswith(folder.rstrip("/") + "/")


def _may_end_alike(path: str, pattern: str) -> bool:
    return fits(path.rpartition("/")[2], pattern.lower().rpartition("/")[2])


def _parts(path: str) -> list[str]:
    """Return the names in a path. Case is dropped, as macOS ignores it."""
    return [part for part in path.lower().split("/") if part]


def _overlap(path: Sequence[str], pattern: Sequence[str], is_tree: bool) -> bool:
    """Return whether some file matches both, or with `is_tree` whether the path may be a folder above a match."""
    first_search = path.index(ANY_FOLDERS) if ANY_FOLDERS in path else len(path)
    waiting, seen = [(0, 0)], set()
    while waiting:
        here, there = place = waiting.pop()
        if place in seen:
            continue
        seen.add(place)
        if here == len(path) and (is_tree or there == len(pattern)):
            return True
        name, glob = "".join(path[here : here + 1]), "".join(pattern[there : there + 1])
        if ANY_FOLDERS in (name, glob):
            waiting += [(here + 1, there)] if name else []
            waiting += [(here, there + 1)] if glob else []
        elif name and glob:
            # The shell's `*` skips hidden files, and a search does not.
            skips = glob.startswith(".") and not name.startswith(".") and here <= first_search
            if not skips and could_be(name, glob):
                waiting.append((here + 1, there + 1))
    return False


def _covers(pattern: Sequence[str], path: Sequence[str]) -> bool:
    """Return whether everything that the path may be matches the pattern."""
    places = {0}
    for glob in pattern:
        if glob == ANY_FOLDERS:
            places = set(range(min(places), len(path) + 1)) if places else places
        else:
            usable = [place for place in places if place < len(path) and path[place] != ANY_FOLDERS]
            places = {place + 1 for place in usable if fits(path[place], glob)}
    return len(path) in places
