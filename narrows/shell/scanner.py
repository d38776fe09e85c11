"""Divides a script into operators, reserved words and simple commands, by bash's rules for quoting.

tree-sitter's own tokens are not safe to judge. Without reporting an error, it splits a word at an escaped newline,
joins a line that starts with a backslash to the line before, and overlooks substitutions in here-documents and `${…}`.
"""

import re

from narrows.shell import escapes
from narrows.shell.tokens import Part, Redirect, Token, Word, plain_text
from narrows.shell.words import MOST_CHARACTERS, UNKNOWN, Unreadable

SYNTAX_ERROR = "It is not valid shell, or uses syntax that Narrows cannot read."

_OPENERS = frozenset({"if", "then", "elif", "else", "while", "until", "do", "{", "!", "for", "case", "function"})
_CLOSERS = frozenset({"fi", "done", "esac", "}"})
_CASE_ENDS = (";;", ";&", ";;&")
_WORD_ENDS = " \t\n;&|()<>"
_BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_OPERATOR = re.compile(r";;&|;;|;&|&&|\|\||\|&|[;&|()\n]")
_REDIRECT = re.compile(r"(\d*)(<<<|<<-|<<|<>|<&|>>|>&|>\||&>>|&>|<(?!\()|>(?!\())")
_ORDINARY = re.compile(r"[^ \t\n;&|()<>\\'\"$`}]+")
_QUOTED_TEXT = re.compile(r'[^\\"$`]+')
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-]")
_PARAMETER = re.compile(r"([#!]?(?:[A-Za-z0-9_]+|[@*#?$!-])(?:\[[@*]\])?)(:?[-=+?]|##?|%%?|)")


def scan(source: str) -> tuple[Token, ...]:
    if len(source) > MOST_CHARACTERS:
        raise Unreadable(f"It is longer than {MOST_CHARACTERS:,} characters.")
    if UNKNOWN in source:
        raise Unreadable("It runs text that is not known until it runs.")
    return Scanner(source).script()


class Scanner:
    def __init__(self, source: str) -> None:
        self.source = source
        self.place = 0
        self.awaited: list[tuple[Redirect, str, bool]] = []
        """The here-documents that begin on the next line, each with its delimiter and whether that was quoted."""

    def script(self, *, is_nested: bool = False) -> tuple[Token, ...]:
        """Scan to the end of the source or, in a substitution, to its closing parenthesis."""
        tokens: list[Token] = []
        command: Token | None = None
        depth, command_start, in_pattern = 0, 0, False
        while True:
            self._match(_BLANKS)
            start = self.place
            if start >= len(self.source):
                if is_nested or self.awaited:
                    raise Unreadable(SYNTAX_ERROR)
                return tuple(tokens)
            previous = tokens[-1] if tokens else Token(";", ends_command=False)
            redirect = self._redirect()
            word: Word = ()
            if redirect and previous.syntax and previous.ends_command:
                previous.redirects.append(redirect)
                previous.text = f"{previous.text} {self.source[start : self.place]}".strip()
                continue
            if not redirect and command is None and self._take("(("):
                word = (Part("text", "(("), self._arithmetic())
            elif not redirect and (match := self._match(_OPERATOR)):
                operator, command = match[0], None
                if operator == "\n":
                    self._here_documents()
                if operator == ")" and not in_pattern and depth == 0 and is_nested:
                    return tuple(tokens)
                depth += 0 if in_pattern else {"(": 1, ")": -1}.get(operator, 0)
                closes_subshell = operator == ")" and not in_pattern and previous.syntax != "("
                tokens.append(Token(operator, ends_command=closes_subshell))
                in_pattern = operator in _CASE_ENDS or (in_pattern and operator != ")")
                continue
            elif not redirect:
                word = self._word()
            text = plain_text(word)
            if command and text == "in" and len(tokens) > 1 and tokens[-2].syntax == "case" and command.words:
                tokens.append(Token("in", ends_command=False))
                command, in_pattern = None, True
                continue
            may_be_reserved = command is None and previous.syntax not in ("for", "case", "function")
            if may_be_reserved and (text == "esac" or (not in_pattern and text in _OPENERS | _CLOSERS)):
                tokens.append(Token(text, ends_command=text in _CLOSERS))
                in_pattern = False
                continue
            if may_be_reserved and text == "time" and re.match(r"\s+[({!]", self.source[self.place : self.place + 20]):
                continue
            if command is None:
                command, command_start = Token(), start
                tokens.append(command)
            if redirect:
                command.redirects.append(redirect)
            else:
                is_test = text == "[[" and not command.words
                command.words += [word, *self._words_until("]]")] if is_test else [word]
            command.text = self.source[command_start : self.place]
            if previous.syntax == "function":
                command.ends_command, command = False, None

    def _redirect(self) -> Redirect | None:
        match = self._match(_REDIRECT)
        if match is None:
            return None
        self._match(_BLANKS)
        redirect = Redirect(match[1], match[2], self._word())
        if redirect.operator in ("<<", "<<-"):
            if any(part.kind != "text" for part in redirect.target):
                raise Unreadable(SYNTAX_ERROR)
            delimiter = "".join(part.text for part in redirect.target)
            self.awaited.append((redirect, delimiter, any(part.is_quoted for part in redirect.target)))
        return redirect

    def _here_documents(self) -> None:
        awaited, self.awaited = self.awaited, []
        for redirect, delimiter, is_quoted in awaited:
            lines: list[str] = []
            while True:
                line = self._line()
                while not is_quoted and (len(line) - len(line.rstrip("\\"))) % 2:
                    line = line[:-1] + self._line()
                line = line.lstrip("\t") if redirect.operator == "<<-" else line
                if line == delimiter:
                    break
                # Inside a substitution, bash also ends the document at a line such as `EOF)`.
                if line.startswith(delimiter) and line[len(delimiter) :].lstrip().startswith(")"):
                    raise Unreadable(SYNTAX_ERROR)
                lines.append(line + "\n")
            body = "".join(lines)
            redirect.target = (Part("text", body, True),) if is_quoted else tuple(Scanner(body)._quoted(""))

    def _line(self) -> str:
        if self.place >= len(self.source):
            raise Unreadable("One of its here-documents has no end.")
        end = self.source.find("\n", self.place)
        end = len(self.source) if end < 0 else end
        line, self.place = self.source[self.place : end], end + 1
        return line

    def _words_until(self, closer: str) -> list[Word]:
        """Scan the inside of `[[ … ]]` or of an array, where operators start no command."""
        words: list[Word] = []
        while True:
            self._match(_BLANKS)
            if self._take(closer):
                return words
            if self._next() in _WORD_ENDS and not self.source.startswith(("<(", ">("), self.place):
                self.place += 1
            else:
                words.append(self._word())

    def _word(self) -> Word:
        parts: list[Part] = []
        while self.place < len(self.source):
            if self._take("<(") or self._take(">("):
                parts.append(Part("process", script=self._nested()))
            elif self._next() == "(" and plain_text(tuple(parts)).endswith("="):
                self.place += 1
                parts.append(Part("array", inner=tuple(self._words_until(")"))))
            elif self._next() in _WORD_ENDS:
                break
            else:
                for part in self._unquoted():
                    if parts and plain_text((part,)) and plain_text((parts[-1],)):
                        part = Part("text", parts.pop().text + part.text)
                    parts.append(part)
        if not parts:
            raise Unreadable(SYNTAX_ERROR)
        return tuple(parts)

    def _unquoted(self) -> list[Part]:
        """Scan one stretch of text, one quotation or one expansion."""
        if self._take("\\\n"):
            return []
        if self._take("\\"):
            self.place += 1
            return [Part("text", self.source[self.place - 1 : self.place] or "\\", True)]
        if self._take("'"):
            return [Part("text", self._until("'", has_escapes=False), True)]
        if self._take("$'"):
            return [Part("text", escapes.decode(self._until("'", has_escapes=True)).partition("\0")[0], True)]
        if self._take('"') or self._take('$"'):
            return self._quoted('"')
        return [self._text_or_expansion(is_quoted=False)]

    def _quoted(self, closer: str) -> list[Part]:
        """Scan the inside of double quotes or, with no closer, of a here-document."""
        parts = []
        while not (self._take(closer) if closer else self.place >= len(self.source)):
            following = self.source[self.place + 1 : self.place + 2]
            if self._next() == "\\" and following and following in "$`\\\n" + closer:
                self.place += 2
                parts.append(Part("text", following.strip("\n"), True))
            elif text := self._match(_QUOTED_TEXT):
                parts.append(Part("text", text[0], True))
            else:
                parts.append(self._text_or_expansion(is_quoted=True))
        return parts or [Part("text", "", True)]

    def _text_or_expansion(self, *, is_quoted: bool) -> Part:
        if self._take("`"):
            escaped = r'\\([$`\\"])' if is_quoted else r"\\([$`\\])"
            return Part(
                "output", "", is_quoted, script=scan(re.sub(escaped, r"\1", self._until("`", has_escapes=True)))
            )
        if self.source.startswith(("$\\\n", "$["), self.place):
            raise Unreadable(SYNTAX_ERROR)
        if self._take("$(("):
            return self._arithmetic()
        if self._take("$("):
            return Part("output", "", is_quoted, script=self._nested())
        if self._take("${"):
            return self._parameter(is_quoted)
        if self._take("$"):
            name = self._match(_NAME)
            return Part("variable", name[0], is_quoted) if name else Part("text", "$", is_quoted)
        if ordinary := self._match(_ORDINARY):
            return Part("text", ordinary[0], is_quoted)
        character = self._next()
        self.place += 1
        return Part("text", character, is_quoted)

    def _nested(self) -> tuple[Token, ...]:
        outer, self.awaited = self.awaited, []
        tokens = self.script(is_nested=True)
        if self.awaited:
            raise Unreadable(SYNTAX_ERROR)
        self.awaited = outer
        return tokens

    def _parameter(self, is_quoted: bool) -> Part:
        match = self._match(_PARAMETER)
        # `@P` runs the substitutions in a variable's value.
        if match is None or self._take("@P"):
            raise Unreadable(SYNTAX_ERROR)
        parts: list[Part] = []
        while not self._take("}"):
            is_apostrophe = self._next() == "'"
            parts += self._unquoted()
            # Between double quotes, single quotes here do not stop a substitution.
            if is_quoted and is_apostrophe and ("$(" in parts[-1].text or "`" in parts[-1].text):
                raise Unreadable(SYNTAX_ERROR)
        return Part("variable", match[1], is_quoted, match[2], (tuple(parts),) if parts else ())

    def _arithmetic(self) -> Part:
        parts, depth = [], 0
        while depth or not self._take("))"):
            depth += {"(": 1, ")": -1}.get(self._next(), 0)
            if depth < 0:
                raise Unreadable(SYNTAX_ERROR)
            parts.append(self._text_or_expansion(is_quoted=True))
        return Part("arithmetic", inner=(tuple(parts),))

    def _until(self, closer: str, *, has_escapes: bool) -> str:
        start = self.place
        while self._next() != closer:
            self.place += 2 if has_escapes and self._next() == "\\" else 1
        self.place += 1
        return self.source[start : self.place - 1]

    def _next(self) -> str:
        if self.place >= len(self.source):
            raise Unreadable(SYNTAX_ERROR)
        return self.source[self.place]

    def _take(self, text: str) -> bool:
        is_next = self.source.startswith(text, self.place)
        self.place += len(text) if is_next else 0
        return is_next

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.source, self.place)
        self.place = max(self.place, match.end()) if match else self.place
        return match
