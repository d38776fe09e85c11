"""Finds where each word of a script stands in its text."""

from contextlib import suppress
from typing import NamedTuple

from narrows.shell.scanner import Scanner
from narrows.shell.tokens import Part, Token, Word
from narrows.shell.words import Unreadable


class PlacedWord(NamedTuple):
    start: int
    end: int
    parts: Word


class Spans(NamedTuple):
    commands: list[list[PlacedWord]]
    """The words of each simple command, including those inside `$(…)`."""
    passages: list[tuple[int, int]]
    """Where the here-documents and the scripts between backticks are. Their words are not listed."""


def of(script: str) -> Spans:
    """Return the script's spans. If it cannot be scanned to its end, the words before the fault are one command."""
    scanner = _PlacingScanner(script)
    with suppress(Unreadable, RecursionError):
        scanner.script()
        commands = [
            [scanner.words[id(word)] for word in each.words if id(word) in scanner.words] for each in scanner.tokens
        ]
        return Spans(commands, scanner.passages)
    return Spans([list(scanner.words.values())], scanner.passages)


class _PlacingScanner(Scanner):
    def __init__(self, source: str) -> None:
        super().__init__(source)
        self.words: dict[int, PlacedWord] = {}
        """By the identity of the word, since equal words stand in different places."""
        self.tokens: list[Token] = []
        self.passages: list[tuple[int, int]] = []

    def script(self, *, is_nested: bool = False) -> tuple[Token, ...]:
        tokens = super().script(is_nested=is_nested)
        self.tokens += tokens
        return tokens

    def _word(self) -> Word:
        start = self.place
        word = super()._word()
        self.words[id(word)] = PlacedWord(start, self.place, word)
        return word

    def _here_documents(self) -> None:
        start = self.place
        super()._here_documents()
        if self.place > start:
            self.passages.append((start, self.place))

    def _text_or_expansion(self, *, is_quoted: bool) -> Part:
        start = self.place
        part = super()._text_or_expansion(is_quoted=is_quoted)
        if self.source[start] == "`":
            self.passages.append((start + 1, self.place - 1))
        return part
