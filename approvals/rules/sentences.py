"""Describes rules, and the difference between two versions of them, in plain words. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from narrows.text.durations import spell
from narrows_server.approvals.rules.comparisons import OPERATORS, Comparison
from narrows_server.approvals.rules.definitions import AnyRule, Rule, Rules, StandingRule


class Given(str):
    """Words that the rule's author wrote. They are set apart, so that they cannot pass for ours."""

    is_given = True


Sentence: TypeAlias = Sequence[str]

_CLASSES = {None: "writes", "write": "non-destructive writes", "destructive": "destructive writes"}
_LABELS = {
    "tool": "Tool",
    "kind": "Class",
    "target": "Target",
    "when": "Condition",
    "people": "For",
    "forbid": "Forbidden",
    "approvals": "Approvals",
    "approvers": "Approvers",
    "groups": "One from each of",
    "decide_within": "Time to decide",
    "start_within": "Time to start",
    "count": "Most calls",
    "total": "Total",
    "expires": "Expires",
}


@dataclass(frozen=True)
class Edit:
    """One setting of a rule, before and after a change."""

    label: str
    before: str
    after: str


@dataclass(frozen=True)
class OwnApproval:
    """The setting `own_approval`, which is listed like a rule wherever it is on."""

    name: str = "Approving one's own agent"


@dataclass(frozen=True)
class Entry:
    """One rule, and what a change does to it."""

    rule: AnyRule | OwnApproval
    change: Literal["added", "changed", "removed", "kept"] = "kept"
    edits: Sequence[Edit] = ()

    @property
    def sentence(self) -> Sentence:
        return of(self.rule)

    @property
    def is_standing(self) -> bool:
        return isinstance(self.rule, StandingRule)

    @property
    def is_setting(self) -> bool:
        return isinstance(self.rule, OwnApproval)


def of(rule: AnyRule | OwnApproval) -> Sentence:
    """Describe a rule in one sentence, as parts that set its author's words apart."""
    if isinstance(rule, OwnApproval):
        return [
            "A person may approve their own agent's request, even one that is already waiting, "
            "unless a rule says who or how many must approve it."
        ]
    return [*_subject(rule), *(_demand(rule) if isinstance(rule, Rule) else _allowance(rule))]


def text(rule: AnyRule | OwnApproval) -> str:
    """Describe a rule in one string, with its author's words in backticks."""
    return "".join(f"`{part}`" if isinstance(part, Given) else part for part in of(rule))


def compared(before: Rules, after: Rules) -> list[Entry]:
    """Return every rule of either version, each with what the change does to it."""
    old, new = before.by_name(), after.by_name()
    entries = []
    if after.own_approval:
        entries.append(Entry(OwnApproval(), "kept" if before.own_approval else "added"))
    elif before.own_approval:
        entries.append(Entry(OwnApproval(), "removed"))
    for name, rule in new.items():
        was = old.get(name)
        if was and type(was) is type(rule):
            entries.append(Entry(rule, "kept" if was == rule else "changed", _edits(was, rule)))
        else:
            entries.append(Entry(rule, "added"))
    return entries + [Entry(rule, "removed") for name, rule in old.items() if type(new.get(name)) is not type(rule)]


def difference(before: Rules, after: Rules) -> list[Entry]:
    return [entry for entry in compared(before, after) if entry.change != "kept"]


def _subject(rule: AnyRule) -> Iterator[str]:
    kind = rule.kind if isinstance(rule, Rule) or rule.tool == "*" else None
    if rule.tool == "*":
        yield f"All {_CLASSES[kind]}"
    else:
        yield from (f"{_CLASSES[kind].capitalize()} by " if kind else "Calls of ", Given(rule.tool))
    if rule.target != "*":
        yield from (" on ", Given(rule.target))
    yield from _listed(" for ", rule.people, " or ")
    if rule.people and not rule.loosens:
        yield " (or for no proved person)"
    if rule.when:
        yield from (" where ", *_condition(rule.when))


def _condition(when: str) -> Sentence:
    if (simple := Comparison.found_in(when)) is None:
        return [Given(when)]
    value = f'"{simple.value}"' if simple.is_text else simple.value
    return [Given(simple.parameter), f" {OPERATORS[simple.operator]} ", Given(value)]


def _demand(rule: Rule) -> Iterator[str]:
    if rule.forbid:
        yield " are forbidden."
        return
    if rule.names_people:
        groups = list({group.casefold(): group for group in rule.groups}.values())
        seats = max(rule.approvals or 1, len(groups))
        yield f" need {seats} approvals" if seats > 1 else " need 1 approval"
        yield from _listed(", only by ", rule.approvers, " or ")
        yield from _listed(", with one from ", groups, " and another from ")
        yield "."
    times = [f"decided within {spell(rule.decide_within)}"] if rule.decide_within else []
    times += [f"started within {spell(rule.start_within)} of the grant"] if rule.start_within else []
    if times:
        opening = " They" if rule.names_people else ""
        yield f"{opening} must be {' and '.join(times)}."


def _allowance(rule: StandingRule) -> Iterator[str]:
    times = "times" if rule.count > 1 else "time"
    yield f" run with no approval, at most {rule.count:,} {times}"
    if rule.total:
        yield from (f" and up to {rule.total.most:,f} of ", Given(rule.total.parameter), " in all")
    yield f", until {_setting(rule, 'expires')}."


def _listed(opening: str, names: Sequence[str], between: str) -> Iterator[str]:
    for index, name in enumerate(names):
        yield from (between if index else opening, Given(name))


def _edits(before: AnyRule, after: AnyRule) -> list[Edit]:
    differing = [field for field in _LABELS if getattr(before, field, None) != getattr(after, field, None)]
    edits = []
    for field in differing:
        was, becomes = _setting(before, field), _setting(after, field)
        # Two values can read alike, such as one comparison with and without double().
        if was == becomes:
            was, becomes = str(getattr(before, field)), str(getattr(after, field))
        edits.append(Edit(_LABELS[field], was, becomes))
    return edits


def _setting(rule: AnyRule, field: str) -> str:
    value = getattr(rule, field)
    if field == "forbid":
        return "yes" if value else "no"
    if not value:
        return "not set"
    if field == "expires":
        seconds = f":{value:%S}" if value.second else ""
        return f"{value.day} {value:%b %Y %H:%M}{seconds} UTC"
    if field == "when":
        return "".join(_condition(value))
    if field == "total":
        return f"{value.most:,f} of {value.parameter}"
    if field.endswith("_within"):
        return spell(value)
    return ", ".join(value) if isinstance(value, list) else str(value)
