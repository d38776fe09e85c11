"""Finds what is allowed in a set of rules but is probably not meant. These are warnings, and none stops a proposal."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from difflib import get_close_matches
from functools import partial
from itertools import product
from typing import Any, TypeAlias

from django.contrib.auth.models import Group

from narrows import Job, WriteTool
from narrows.arguments import numerals
from narrows.text import names as name_forms
from narrows.text.durations import spell
from narrows_server.approvals.rules import invariants
from narrows_server.approvals.rules.comparisons import NUMBERS, argument_type
from narrows_server.approvals.rules.definitions import AnyRule, Rule, Rules, StandingRule, Subject
from narrows_server.approvals.rules.requirement import Requirement, Voter
from narrows_server.principals.models import Account
from narrows_server.principals.queries import holders
from narrows_server.principals.roles import Role
from narrows_server.runs import former_names

Definition: TypeAlias = Job[Any, Any] | None
"""A job's definition, or None where this process has not loaded the job."""
Write: TypeAlias = WriteTool[Any, Any]

_ARGUMENT = re.compile(r"""\bargs(?:\.(\w+)\b(?!\()|\[\s*["'](\w+)["']\s*\])""")
_REFUSED = "so those calls could not be judged and would be refused"


@dataclass(frozen=True)
class LintWarning:
    rule: str
    text: str


@dataclass(frozen=True)
class Observed:
    """What the rules did to past writes, which shows overlaps that reading them cannot."""

    requirements: Sequence[Requirement] = ()
    overridden: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """How many writes, by the names of a standing rule and of the rule that overrode it."""


class People:
    """The accounts and groups that a rule can name, and the people who can approve one job's writes."""

    def __init__(self, job: str) -> None:
        operators = holders(Role.OPERATOR, job).prefetch_related("groups")
        self.voters = [Voter(each.username, frozenset(group.name for group in each.groups.all())) for each in operators]
        self.groups = {name.casefold() for name in Group.objects.values_list("name", flat=True)}
        self.accounts = {name.casefold() for name in Account.objects.values_list("username", flat=True)}


def of(
    job: str,
    content: Rules,
    definition: Definition,
    now: datetime,
    *,
    replacing: Rules | None = None,
    observed: Observed | None = None,
) -> list[LintWarning]:
    """Return the lint warnings of a job's rules. `replacing` is the version that they would replace."""
    people = People(job)
    binding = [*invariants.bearing_on(job), *content.rules]
    observed = observed or Observed()
    former = former_names.load()
    found = []
    for rule in content.by_name().values():
        texts = list(about_tools(rule, definition.writes.values(), partial(former.of_tool, job))) if definition else []
        texts += _about_unknown(rule.people, people)
        if isinstance(rule, Rule):
            texts += about_people(rule, people)
        else:
            earlier = replacing.by_name().get(rule.name) if replacing else None
            texts += _about_standing(rule, binding, observed, now, earlier)
        found += [LintWarning(rule.name, text) for text in texts]
    together = [_requirement(other for other in binding if _covers(other, rule)) for rule in binding]
    return found + _about_quorums([*together, *observed.requirements], people, {rule.name for rule in content.rules})


def about_tools(
    rule: AnyRule, writes: Iterable[Write], former_names_of: Callable[[str], list[str]] = lambda tool: []
) -> Iterator[str]:
    """Yield a warning for each way in which the rule does not fit the job's write tools."""
    writes = list(writes)
    named = [
        tool
        for tool in writes
        if any(rule.names_tool(name, tool.kind) for name in (tool.name, *tool.formerly, *former_names_of(tool.name)))
    ]
    if not named:
        yield _why_no_tool(rule, writes)
        return
    reached = [tool for tool in named if _may_reach(rule, tool)]
    if not reached:
        shapes = ", ".join(sorted({tool.terms.target.pattern for tool in named}))
        yield f"No target can match {rule.target!r}, so it never applies. They look like {shapes}. Use * for any text."
    yield from _about_condition(rule, reached)
    if isinstance(rule, StandingRule):
        yield from _about_total(rule, reached)
        return
    for name, verb in (("decide_within", "decide"), ("start_within", "start")):
        own = max((getattr(tool.terms, name) for tool in reached), default=None)
        length = getattr(rule, name)
        if own and length and length > own:
            yield f"A rule cannot lengthen a time. The tool's own {spell(own)} to {verb} holds, not {spell(length)}."


def about_people(rule: Rule, people: People) -> Iterator[str]:
    """Yield a warning for each person or group in the rule that is unknown, repeated or cannot approve."""
    for name in rule.approvers:
        if name.casefold() not in people.accounts | people.groups:
            yield from _about_unknown([name], people)
        elif not any(voter.is_in([name]) for voter in people.voters):
            yield f"{name!r} cannot approve: that takes the operator role on this job."
    for name in rule.groups:
        if name.casefold() not in people.groups:
            yield f"There is no group named {name!r}.{_nearest(name, people.groups)}"
    if len({name.casefold() for name in rule.groups}) < len(rule.groups):
        yield "A group that is named twice still gives one approval. To ask for more, raise the number of approvals."


def _about_unknown(names: Iterable[str], people: People) -> Iterator[str]:
    known = people.accounts | people.groups
    for name in names:
        if name.casefold() not in known:
            yield f"There is no person or group named {name!r}.{_nearest(name, known)}"


def _why_no_tool(rule: AnyRule, writes: list[Write]) -> str:
    if not any(rule.fits(tool.name, rule.tool) for tool in writes):
        names = ", ".join(tool.name for tool in writes) or "none"
        return f"No write matches the tool {rule.tool!r}, so it never applies. The writes are: {names}."
    if isinstance(rule, StandingRule):
        return "It names only destructive writes, which always need a person, so it never grants anything."
    return f"None of the writes that it names is of the class {rule.kind!r}, so it never applies."


def _may_reach(rule: AnyRule, tool: Write) -> bool:
    """Return whether the rule's pattern could match a target of this tool.

    It cannot if it is a copy of the tool's template, or if their fixed beginnings disagree.
    """
    if re.search(r"\{\w+\}", rule.target):
        return False
    target = tool.terms.target
    if target.pattern != target.source:
        return True
    if rule.loosens:
        return _begin_alike(target.pattern, rule.target)
    spellings = product(name_forms.spellings(target.pattern), name_forms.spellings(rule.target))
    return any(_begin_alike(template.casefold(), pattern.casefold()) for template, pattern in spellings)


def _begin_alike(template: str, pattern: str) -> bool:
    own, wanted = template.partition("{")[0], re.split(r"[*?\[]", pattern)[0]
    return wanted.startswith(own) or (wanted != pattern and own.startswith(wanted))


def _about_condition(rule: AnyRule, tools: list[Write]) -> Iterator[str]:
    outcome = _REFUSED if isinstance(rule, Rule) else "so it would not grant those calls"
    is_guarded = bool(re.search(r"\bhas\(|\bin args\b(?![.\[])|\b(?<!\.)(tool|target)\b", rule.when))
    for name in dict.fromkeys(dotted or quoted for dotted, quoted in _ARGUMENT.findall(rule.when)):
        lacking = [tool for tool in tools if name not in tool.parameters]
        if lacking and (len(lacking) == len(tools) or not is_guarded):
            near = _nearest(name, {parameter for tool in lacking for parameter in tool.parameters})
            names = " or ".join(tool.name for tool in lacking)
            consequence = "" if is_guarded else f", {outcome}"
            yield f"{name!r} is not a parameter of {names}{consequence}.{near}"
        is_number = any(argument_type(tool.parameters[name]) in NUMBERS for tool in tools if tool not in lacking)
        quoted = re.findall(rf"""\bargs\.{name}\s*(?:[<>]=?|[=!]=)\s*["']([^"']*)["']""", rule.when)
        for text in quoted if is_number else []:
            if numerals.number(text) is None:
                yield f"{name} is a number, and {text!r} is not. Write it with a point and no commas, as in 1000.50."


def _about_total(rule: StandingRule, tools: list[Write]) -> Iterator[str]:
    if rule.total is None:
        return
    name = rule.total.parameter
    for tool in tools:
        if name not in tool.parameters or argument_type(tool.parameters[name]) not in NUMBERS:
            yield f"{tool.name} has no number named {name!r} to add up, so it would not grant those calls."


def _about_standing(
    rule: StandingRule, binding: Sequence[Rule], observed: Observed, now: datetime, earlier: AnyRule | None
) -> Iterator[str]:
    if not name_forms.is_plain(rule.target):
        plain = name_forms.resolved(rule.target)
        yield f"It grants only targets in plain form, and {rule.target!r} is not. In plain form that is {plain!r}."
    if rule.expires <= now:
        yield "It has expired, and grants nothing."
    elif isinstance(earlier, StandingRule) and earlier.key != rule.key:
        yield "A standing rule that is changed starts again from zero: what it has granted so far no longer counts."
    for other in binding:
        does = "forbids" if other.forbid else "asks for people on"
        if (other.forbid or other.names_people) and _covers(other, rule):
            yield f"It never grants anything: the rule {other.name!r} {does} every call that it covers."
        elif count := observed.overridden.get((rule.name, other.name)):
            yield f"The rule {other.name!r} overrides it on {count:,} of the past writes that it covers."


def _covers(wide: Rule, narrow: AnyRule) -> bool:
    """Return whether `wide` matches every call that `narrow` does, as far as their patterns show."""
    same_class = wide.kind in (None, narrow.kind) and wide.when in ("", narrow.when)
    same_people = not wide.people or bool(narrow.people and set(narrow.people) <= set(wide.people))
    return same_class and same_people and wide.fits(narrow.tool, wide.tool) and wide.fits(narrow.target, wide.target)


def _requirement(rules: Iterable[Rule]) -> Requirement:
    """Return what these rules require of a call that they all match."""
    matching_all = {"job": "*", "tool": "*", "kind": None, "target": "*", "when": ""}
    return Requirement.of([rule.model_copy(update=matching_all) for rule in rules], Subject("", "", "write", "", {}))


def _about_quorums(requirements: Iterable[Requirement], people: People, own: set[str]) -> list[LintWarning]:
    """Warn of each quorum that nobody could meet, if one of the job's `own` rules has a part in it."""
    found: dict[str, LintWarning] = {}
    for required in requirements:
        names = [name for name in required.rules if name in own]
        if names and required.needs_people and not required.forbidden and required.missing(people.voters):
            able = sorted(voter.name for voter in people.voters if required.admits(voter))
            others = ", ".join(repr(name) for name in required.rules if name != names[0])
            together = f", together with {others}" if others else ""
            listed = ", ".join(able[:10]) or "nobody"
            if len(able) > 10:
                listed += " and others"
            text = f"Nobody could meet its quorum{together}. {required.sentence} Those who can approve: {listed}."
            found.setdefault(required.sentence, LintWarning(names[0], text))
    return list(found.values())


def _nearest(name: str, known: Iterable[str]) -> str:
    near = get_close_matches(name.casefold(), sorted(known), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""
