"""The text of a word after expansion, in which some parts may not be known until the command runs."""

import posixpath
from fnmatch import fnmatchcase

UNKNOWN = "\0"
"""Stands for any text. No real argument can hold this character."""
SOME_NAME = "[!.]*"
"""Stands for text such as a date or a process id, which cannot lead to another folder."""
MOST_CHARACTERS = 200_000
_LONGEST_GLOB = 500


class Unreadable(Exception):
    """Raised when there is no telling what a command would run. Its message is a sentence that says why."""


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def is_glob(word: str) -> bool:
    return "*" in word or "?" in word or "]" in word.partition("[")[2]


def is_literal(word: str) -> bool:
    return UNKNOWN not in word and not is_glob(word)


def fits(text: str, glob: str) -> bool:
    """Return whether the text matches the glob. Most globs are plain words, for which this compiles nothing."""
    return text == glob or (is_glob(glob) and fnmatchcase(text, glob))


def could_be(word: str, glob: str) -> bool:
    """Return whether the word may turn out to match the glob when the command runs."""
    if is_literal(word):
        return fits(word, glob)
    if len(word) > _LONGEST_GLOB:
        return True
    word = word.replace(UNKNOWN, "*")
    if not is_glob(glob):
        return fits(glob, word)
    (start, end), (other_start, other_end) = _literal_ends(word), _literal_ends(glob)
    starts_agree = start.startswith(other_start) or other_start.startswith(start)
    return starts_agree and (end.endswith(other_end) or other_end.endswith(end))


def program_name(word: str) -> str:
    """Return the name of the program that a word starts. Case is dropped, as macOS and Windows ignore it."""
    return word.rpartition("/")[2].lower().removesuffix(".exe")


def absolute(path: str, folder: str) -> str:
    """Return the path from the root, without `.` or `..`. It keeps any unknown part."""
    joined = posixpath.join(folder, path)
    if UNKNOWN in path[:1]:
        return path
    return joined if UNKNOWN in joined else "/" + posixpath.normpath(joined).lstrip("/")


def _literal_ends(glob: str) -> tuple[str, str]:
    marks = [place for place, character in enumerate(glob) if character in "*?[]"]
    return glob[: marks[0]], glob[marks[-1] + 1 :]
