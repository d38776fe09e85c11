"""Expands words as the shell would: braces, `~`, variables, substitutions and splitting. Globs stay as written."""

import re
from collections.abc import Callable

from narrows.shell.budget import Budget
from narrows.shell.state import State
from narrows.shell.tokens import Part, Token, Word, plain_text
from narrows.shell.words import MOST_CHARACTERS, SOME_NAME, UNKNOWN, Unreadable, fits

MOST_FROM_BRACES = 256
_LONGEST_COUNTED = 8
_NUMBERS = frozenset({"$", "?", "!", "#", "RANDOM", "SECONDS", "PPID", "BASHPID", "UID"})
_ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)(\[.*\]|\+|)=")
_BRACES = r"\{([^{},]*,[^{}]*|-?\d{1,9}\.\.-?\d{1,9}(?:\.\.-?\d+)?|[A-Za-z]\.\.[A-Za-z](?:\.\.-?\d+)?)\}"


class Expander:
    """Expands words in one state. `run` reads a substitution's script, and returns what that would print."""

    def __init__(self, state: State, run: Callable[[tuple[Token, ...]], str], budget: Budget) -> None:
        self.state = state
        self.budget = budget
        self.run = run

    def fields(self, word: Word) -> list[str]:
        """Return the arguments that the word becomes."""
        fields: list[str] = []
        for variant in _brace_variants(word):
            is_open = False
            for part in self._with_home(variant):
                for number, piece in enumerate(self._pieces(part)):
                    is_open = is_open and number == 0
                    if is_open:
                        fields[-1] += piece if len(fields[-1]) <= MOST_CHARACTERS else UNKNOWN
                    elif piece or part.is_quoted:
                        fields.append(piece)
                        is_open = True
                        self.budget.spend(1)
        return fields

    def text(self, word: Word) -> str:
        """Return the word as one value, as in an assignment or a here-document."""
        text = "".join(" ".join(self._values(part)) for part in self._with_home(word))
        return text if len(text) <= MOST_CHARACTERS else UNKNOWN

    def assignment(self, word: Word) -> tuple[str, tuple[str, ...]] | None:
        """Return the variable that the word assigns and its new elements, or None if it is no assignment."""
        start = plain_text(word[:1])
        match = _ASSIGNMENT.match(start) if "=" in start else None
        if match is None:
            return None
        value = (Part("text", start[match.end() :]), *word[1:])
        if word[-1].kind == "array":
            values = tuple(field for element in word[-1].inner for field in self.fields(element))
        else:
            values = (self.text(value),)
        refuse_hidden_substitution(*values)
        return match[1], (UNKNOWN,) if match[2] else values

    def _pieces(self, part: Part) -> list[str]:
        values = self._values(part)
        if part.is_quoted or part.kind == "text":
            return values
        separators = self._variable("IFS")[0]
        if UNKNOWN in separators:
            return [UNKNOWN]
        pattern = f"[{re.escape(separators)}]" if separators else "(?!)"
        return [piece for value in values for piece in re.split(pattern, value)]

    def _values(self, part: Part) -> list[str]:
        if part.kind == "text":
            return [part.text]
        self.budget.spend()
        if part.kind == "output":
            return [self.run(part.script).rstrip("\n")]
        if part.kind == "process":
            self.run(part.script)
            return ["/dev/fd/63"]
        inner = [self.text(word) for word in part.inner]
        if part.kind != "variable":
            return [SOME_NAME if part.kind == "arithmetic" else UNKNOWN]
        values = self._variable(part.text)
        if part.modifier or inner:
            return [_modified(" ".join(values), part.modifier, "".join(inner))]
        return [" ".join(values)] if part.text.endswith(("*", "[*]")) else values

    def _variable(self, name: str) -> list[str]:
        variables = self.state.variables
        if name in ("@", "*") or name.endswith("]"):
            return list(variables.get("@" if len(name) == 1 else name[:-3], (UNKNOWN,)))
        if name.isdecimal() and len(name) < 4 and int(name) and UNKNOWN not in variables.get("@", (UNKNOWN,)):
            return ["".join(variables["@"][int(name) - 1 : int(name)])]
        if name in _NUMBERS or name.startswith("#"):
            return [SOME_NAME]
        if name not in variables and name in ("PWD", "IFS"):
            return [self.state.cwd if name == "PWD" else " \t\n"]
        return [self.state.value(name)]

    def _with_home(self, word: Word) -> Word:
        start = plain_text(word[:1])
        match = re.match(r"([A-Za-z_]+=|)~([^/]*)", start) if "~" in start else None
        if match is None:
            return word
        name = {"": "HOME", "+": "PWD", "-": "OLDPWD"}.get(match[2])
        folder = self._variable(name)[0] if name else UNKNOWN
        return (Part("text", match[1] + folder + start[match.end() :], True), *word[1:])


def refuse_hidden_substitution(*values: str) -> None:
    """Refuse text such as `a[$(…)]`, whose substitution bash runs if the text is ever used as a number or a name."""
    for value in values:
        if "[" in value and re.search(r"\w\[[^\]\[]{0,200}(\$\(|`)", value):
            raise Unreadable("It holds an array subscript that could run a command later.")


def _modified(value: str, modifier: str, operand: str) -> str:
    """Return the value of an expansion such as `${name:-operand}` or `${name%operand}`."""
    if UNKNOWN in value or not modifier or len(value) > 1000:
        return UNKNOWN
    if modifier[-1] in "-=?":
        if not value and modifier[-1] == "=":
            raise Unreadable("It assigns a variable in the middle of an expansion.")
        return value or (operand if modifier == ":-" else UNKNOWN)
    if modifier[-1] == "+" or UNKNOWN in operand:
        return UNKNOWN
    cuts = range(len(value) + 1)
    for cut in cuts if modifier in ("#", "%%") else reversed(cuts):
        removed, kept = (value[:cut], value[cut:]) if modifier[0] == "#" else (value[cut:], value[:cut])
        if fits(removed, operand):
            return kept
    return value


def _brace_variants(word: Word) -> list[Word]:
    if not any("{" in plain_text((part,)) for part in word):
        return [word]
    # Quoted text and expansions take no part in brace expansion, so a number stands in for each.
    waiting = ["".join(plain_text((part,)) or f"\0{number}\0" for number, part in enumerate(word))]
    variants: list[str] = []
    while waiting:
        text = waiting.pop()
        if match := re.search(_BRACES, text):
            waiting += [text[: match.start()] + each + text[match.end() :] for each in reversed(_choices(match[1]))]
        elif re.search(r"\{[^{}]*,", text) and text.count("}") > 1:
            raise Unreadable("Its braces are nested in a way that Narrows cannot read.")
        else:
            variants.append(text)
        if len(waiting) + len(variants) > MOST_FROM_BRACES:
            raise Unreadable(f"Its braces make more than {MOST_FROM_BRACES} words.")
    return [
        tuple(word[int(piece)] if place % 2 else Part("text", piece) for place, piece in enumerate(text.split("\0")))
        for text in dict.fromkeys(variants)
    ]


def _choices(inside: str) -> list[str]:
    if "," in inside:
        return inside.split(",")
    first, last = inside.split("..")[:2]
    if first.isalpha():
        return [chr(code) for code in range(ord(min(first, last)), ord(max(first, last)) + 1)]
    low, high = sorted((int(first), int(last)))
    return [SOME_NAME] if high - low >= _LONGEST_COUNTED else [str(number) for number in range(low, high + 1)]
