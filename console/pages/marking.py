"""Making visible the characters that hide text or change its order, and leaving ordinary writing alone."""

from collections.abc import Iterator

import regex
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString

from approvals.proposal import Proposal
from narrows.codec import Json

_JOINING = (
    r"[[\p{L}\p{M}]&&[\p{scx=Arab}\p{scx=Syrc}\p{Deva}\p{Beng}\p{Guru}\p{Gujr}\p{Orya}\p{Taml}\p{Telu}"
    r"\p{Knda}\p{Mlym}\p{Sinh}]]"
)
# Only the three flags that exist: any other run of tag characters can spell a hidden message.
_FLAGS = "|".join(
    "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in name) + "\U000e007f"
    for name in ("gbeng", "gbsct", "gbwls")
)
_ORDINARY = "|".join(
    [
        _FLAGS,
        r"(?<=\p{Extended_Pictographic}[\ufe0f\p{Emoji_Modifier}]?)\u200d(?=\p{Extended_Pictographic})",
        r"(?<=\p{Extended_Pictographic})[\ufe0e\ufe0f]",
        r"(?<=[0-9#*])\ufe0f(?=\u20e3)",
        rf"(?<={_JOINING})[\u200c\u200d](?={_JOINING})",
        r"(?<=\p{Han})[\ufe00-\ufe02\U000e0100-\U000e011f]",
        r"\p{Prepended_Concatenation_Mark}",
        r"[ \u3000]",
    ]
)
_HIDDEN = r"(?P<hidden>[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc])"
_IN_A_NAME = regex.compile(rf"{_ORDINARY}|{_HIDDEN}", regex.V1)
# Prose has lines, and some languages put a no-break space among their ordinary ones.
_IN_PROSE = regex.compile(rf"\r?\n|\t|{_ORDINARY}|{_HIDDEN}", regex.V1)
_NO_BREAK_SPACES = "\u00a0\u202f"


def places(text: str, *, prose: bool) -> list[int]:
    """Where the characters are that a reader could not see, or that would reorder what they see."""
    if text.isascii() and text.isprintable():
        return []
    allowed = _NO_BREAK_SPACES if prose and " " in text else ""
    found = (_IN_PROSE if prose else _IN_A_NAME).finditer(text)
    return [match.start() for match in found if match["hidden"] and match["hidden"] not in allowed]


def code_point(character: str) -> str:
    return f"U+{ord(character):04X}"


def marked(text: str, *, prose: bool = False) -> SafeString:
    """The text as HTML, isolated so that its direction cannot affect what is around it."""
    return format_html("<bdi>{}</bdi>", escaped(text, places(text, prose=prose)))


def escaped(text: str, hidden: list[int]) -> SafeString:
    parts = (
        escape(run) + (format_html('<mark class="point" dir="ltr">{}</mark>', code_point(mark)) if mark else "")
        for run, mark in _runs(text, hidden)
    )
    return SafeString("".join(parts))


def plain(text: str, *, prose: bool = False) -> str:
    """For places that take no markup, such as a page's title."""
    runs = _runs(text, places(text, prose=prose))
    return "".join(run + (f"<{code_point(mark)}>" if mark else "") for run, mark in runs)


def hidden_in(value: Json, *, prose: bool = True) -> set[str]:
    """The code points that are marked anywhere in a value."""
    if isinstance(value, str):
        return {code_point(value[at]) for at in places(value, prose=prose)}
    if isinstance(value, dict):
        return hidden_in(list(value), prose=False) | hidden_in(list(value.values()), prose=prose)
    if isinstance(value, list):
        return {point for item in value for point in hidden_in(item, prose=prose)}
    return set()


def hidden_in_request(proposal: Proposal) -> set[str]:
    names: Json = [proposal.summary, proposal.target, proposal.once, proposal.identity, proposal.risk, proposal.group]
    return hidden_in(proposal.data()) | hidden_in(names, prose=False)


def _runs(text: str, hidden: list[int]) -> Iterator[tuple[str, str]]:
    start = 0
    for at in hidden:
        yield text[start:at], text[at]
        start = at + 1
    yield text[start:], ""
