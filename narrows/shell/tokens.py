"""The pieces into which the scanner divides a script."""

from typing import Literal, NamedTuple


class Part(NamedTuple):
    """A stretch of a word: plain text, or one expansion."""

    kind: Literal["text", "variable", "arithmetic", "output", "process", "array"]
    text: str = ""
    """The text itself, or a variable's name."""
    is_quoted: bool = False
    modifier: str = ""
    """The operator after a variable's name, such as `:-`."""
    inner: "tuple[Word, ...]" = ()
    script: "tuple[Token, ...]" = ()


Word = tuple[Part, ...]


class Redirect:
    """A redirection. A here-document's text becomes its target once the scanner reaches the next line."""

    def __init__(self, descriptor: str, operator: str, target: Word) -> None:
        self.descriptor = descriptor
        self.operator = operator
        self.target = target


class Token:
    """An operator, a reserved word, or a whole simple command, whose `syntax` is empty."""

    def __init__(self, syntax: str = "", *, ends_command: bool = True) -> None:
        self.syntax = syntax
        self.ends_command = ends_command
        self.text = ""
        self.words: list[Word] = []
        self.redirects: list[Redirect] = []
        """On a token such as `done` or `)`, those of the compound command that it closes."""


def plain_text(word: Word) -> str:
    """Return the word's text if it has no quoting and no expansion, and otherwise nothing."""
    return word[0].text if len(word) == 1 and word[0].kind == "text" and not word[0].is_quoted else ""
