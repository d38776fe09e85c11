"""Finds what a held command refers to, for its request. Whether it is held is decided in `narrows.hook_rules`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_SHELLS = ("sh", "bash", "zsh", "dash")
_OWN_DIRECTORY = ("subshell", "command_substitution", "process_substitution")
_DEEPEST_SHELL = 3


class Invocation(NamedTuple):
    words: list[str]
    directory: Path | None
    """Where it works, after each `cd` and git's `-C`. None if that depends on a variable."""


def invocations(command: str, directory: Path) -> list[Invocation]:
    """Return the command's simple commands in order, with those that it gives to `bash -c`."""
    return list(_Walk(directory).visit(_parsed(command)))


def starts_background_work(command: str) -> bool:
    """Return whether the command has an `&`, after which its exit code does not cover all that it does."""
    nodes = [_parsed(command)]
    while nodes:
        node = nodes.pop()
        if node.type == "&" and not (node.parent and node.parent.type == "binary_expression"):
            return True
        nodes += node.children
    return False


class _Walk:
    def __init__(self, directory: Path | None, depth: int = 0) -> None:
        self._directory, self._depth = directory, depth

    def visit(self, node: Node) -> Iterator[Invocation]:
        walk = _Walk(self._directory, self._depth) if node.type in _OWN_DIRECTORY else self
        for child in node.named_children:
            yield from walk.visit(child)
        if node.type == "file_redirect" and node.children[0].type == "<":
            yield Invocation([_word(child) for child in node.children], self._directory)
        if node.type == "command":
            yield from self._command(
                [_word(each) for each in node.named_children if each.type != "variable_assignment"]
            )

    def _command(self, words: list[str]) -> Iterator[Invocation]:
        if words and words[0] in ("cd", "pushd", "popd"):
            places = [word for word in words[1:] if word == "-" or not word.startswith("-")]
            self._directory = _moved(self._directory, places[0] if places else "~" if words[0] == "cd" else "-")
            return
        directory, programs = self._directory, {Path(word).name for word in words}
        for option, value in zip(words, [*words[1:], ""], strict=True):
            name, _, attached = option.partition("=")
            if name in ("-chdir", "--chdir", "--git-dir") or (option == "-C" and programs & {"git", "env"}):
                directory = _moved(directory, attached or value)
            is_script = option.startswith("-") and option.endswith("c") and not programs.isdisjoint(_SHELLS)
            if is_script and self._depth < _DEEPEST_SHELL:
                yield from _Walk(directory, self._depth + 1).visit(_parsed(value))
        yield Invocation(words, directory)


def _parsed(command: str) -> Node:
    return Parser(Language(tree_sitter_bash.language())).parse(command.encode(errors="replace")).root_node


def _word(node: Node) -> str:
    """Return the node's text without its quotes."""
    if node.type in ("concatenation", "command_name"):
        return "".join(map(_word, node.children))
    text = (node.text or b"").decode(errors="replace")
    return text[1:-1] if node.type in ("string", "raw_string") else text.replace("\\ ", " ")


def _moved(directory: Path | None, place: str) -> Path | None:
    if place == "-" or any(character in place for character in "$`*?"):
        return None
    path = Path(os.path.expanduser(place))  # noqa: PTH111 - Path's own raises for a user that does not exist
    if path.is_absolute():
        return path
    return None if directory is None else Path(os.path.normpath(directory / path))
