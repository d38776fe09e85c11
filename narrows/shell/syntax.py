"""Parses a script's structure with tree-sitter: its lists, pipelines, groups, branches, loops and functions.

tree-sitter is given an outline, in which each simple command is one plain word.
"""

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from narrows.shell.scanner import SYNTAX_ERROR
from narrows.shell.tokens import Token
from narrows.shell.words import Unreadable

if TYPE_CHECKING:
    import tree_sitter

_COMMANDS = frozenset({"command", "word", "variable_name"})


class Node(NamedTuple):
    kind: str
    """tree-sitter's name for it, such as `pipeline` or `&&`. Every simple command is a `command`."""
    children: "tuple[Node, ...]"
    last: Token
    """Its last token, which has its redirections."""


@cache
def _parser() -> "tree_sitter.Parser":
    # Imported here because most calls are one simple command, which has no structure to parse.
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


def parse(tokens: tuple[Token, ...]) -> Node:
    if len(tokens) == 1 and not tokens[0].syntax:
        return Node("command", (), tokens[0])
    outline, by_end = "", {}
    for token in _without_newlines(tokens):
        outline += " " + (token.syntax or "c")
        by_end[len(outline)] = token
    if not outline:
        return Node("program", (), Token())
    root = _parser().parse(outline.encode()).root_node
    if root.has_error:
        raise Unreadable(SYNTAX_ERROR)
    return Node("program", tuple(_node(child, by_end) for child in root.children), Token())


def _without_newlines(tokens: tuple[Token, ...]) -> list[Token]:
    """Return the tokens with `;` for each newline that ends a command."""
    kept: list[Token] = []
    for token in tokens:
        if token.syntax == "\n":
            if kept and kept[-1].ends_command:
                kept.append(Token(";", ends_command=False))
            continue
        if token.syntax in (";;", ";&", ";;&") and kept and kept[-1].syntax == ";":
            kept.pop()
        kept.append(token)
    return kept


def _node(parsed: "tree_sitter.Node", by_end: dict[int, Token]) -> Node:
    last = by_end.get(parsed.end_byte)
    is_command = parsed.type in _COMMANDS
    if last is None or (is_command and parsed.text != b"c"):
        raise Unreadable(SYNTAX_ERROR)
    if is_command:
        return Node("command", (), last)
    return Node(parsed.type, tuple(_node(child, by_end) for child in parsed.children), last)
