"""Keeps the secrets in a shell command out of its request, whatever characters they have.

Only literal text is masked, and only if the masked command still reads as running all that the real one does.
"""

import re
from collections.abc import Iterator

from narrows.coding_agents.held.secrets import masking, passwords
from narrows.coding_agents.held.secrets.passwords import Span
from narrows.secret_masking.known_secrets import MARK
from narrows.shell import reader, spans
from narrows.shell.budget import Budget
from narrows.shell.machine import Machine
from narrows.shell.spans import PlacedWord
from narrows.shell.state import State

# It stands for an expansion in a word's text, and is an ordinary character to the scanner.
_EXPANSION = "\ue000"
_VARIABLE = r"\$\w+|\$\{\w+\}|\$[$#!?@*-]"
_SUBSTITUTION = re.compile(r"[$<>]\(.*\)|`.*`", re.DOTALL)
_QUOTING = r"""['"\\]{0,4}"""
_DEEPEST = 3
_MOST_TRIED_ALONE = 10
_LONGEST_WORD = 10_000


def masked(command: str) -> str:
    """Return the command with a mark in place of each secret that can be recognised."""
    found = sorted(set(_secrets(command, _DEEPEST)))
    if found:
        outline = _outline(command)
        if _outline(_replaced(command, found, "x")) != outline:
            alone = found[:_MOST_TRIED_ALONE]
            found = [span for span in alone if _outline(_replaced(command, [span], "x")) == outline]
    return masking.masked_text(_replaced(command, found, MARK))


def _outline(script: str) -> list[object]:
    """Return the programs that the script runs, how many words each has, and the files that they write."""
    commands = reader.read(script, State("/", {}), "/", Machine(), lambda _: False, Budget())
    return [(each.words[:1], len(each.words), each.writes, each.unreadable) for each in commands]


def _replaced(text: str, found: list[Span], mark: str) -> str:
    """Return the text with the mark in place of each span. Spans that overlap get one mark."""
    pieces, done = [], 0
    for start, end in found:
        if start >= done:
            pieces += [text[done:start], mark]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _secrets(script: str, depth: int) -> Iterator[Span]:
    """Yield where the secrets are in the script, and in the scripts that it quotes."""
    if depth < 0:
        return
    scanned = spans.of(script)
    for start, end in scanned.passages:
        yield from ((start + first, start + last) for first, last in _secrets(script[start:end], depth - 1))
    for words in scanned.commands:
        texts = [_text(word)[:_LONGEST_WORD] for word in words]
        found = list(passwords.among(texts))
        for place, (word, text) in enumerate(zip(words, texts, strict=True)):
            found += [(place, span) for span in _inside(script, word, text, depth)]
        for place, span in found:
            yield from _in_source(script, words[place], texts[place], span)


def _inside(script: str, word: PlacedWord, text: str, depth: int) -> Iterator[Span]:
    """Yield where the secrets are in a word that may be a setting, a script, or code in another language."""
    if script.startswith("(", word.end):
        return
    if re.match(r"[\w.-]+=", script[word.start : word.end]):
        yield from passwords.in_settings(text)
    elif re.search(r"\s", text):
        yield from _secrets(text, depth - 1)
    else:
        yield from (span for span in passwords.in_settings(text) if not re.search("[;(]", text[slice(*span)]))


def _text(word: PlacedWord) -> str:
    return "".join(part.text if part.kind == "text" else _EXPANSION for part in word.parts)


def _in_source(script: str, word: PlacedWord, text: str, span: Span) -> Iterator[Span]:
    """Yield where the literal pieces of a span of the word's text are written, among its quotes and variables."""
    start, end = span
    secret = text[start:end]
    if not secret.strip(_EXPANSION) or _SUBSTITUTION.search(secret):
        return
    # What comes before is matched too, so that the same text elsewhere in the word is not taken for the secret.
    before = text[:start].rpartition(_EXPANSION)[2][-20:]
    pieces = [f"({_spellings(piece)})" for piece in secret.split(_EXPANSION)]
    variable = f"{_QUOTING}(?:{_VARIABLE}){_QUOTING}"
    pattern = rf"""{_spellings(before)}(?:\$(?=')|['"])*{variable.join(pieces)}"""
    written = script[word.start : word.end]
    matches = list(re.finditer(pattern, written))
    is_rest_of_word = end == len(text) and _EXPANSION not in text and written.startswith(text[:start])
    if is_rest_of_word and (not matches or re.search("['\"]", matches[0][1])):
        # It has escapes, or quotation marks that would not pair up around a mark, so they go with it.
        yield word.start + start, word.end
        return
    for match in matches:
        found = (match.span(group) for group in range(1, len(pieces) + 1) if match[group])
        yield from ((word.start + first, word.start + last) for first, last in found)


def _spellings(text: str) -> str:
    """Return a pattern for the text with any quotation marks and backslashes between its characters."""
    return r"\\?" + f"{_QUOTING}?".join(map(re.escape, text)) if text else ""
