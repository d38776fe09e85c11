"""Defines rules as owners and security write them, and which calls each applies to. Pure."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, ClassVar, Literal, Self, TypeAlias

from pydantic import AwareDatetime, BaseModel, Field, StringConstraints, field_validator, model_validator

from narrows.text import lookalikes, names
from narrows.values import codec
from narrows.values.codec import Arguments
from narrows_server.approvals.proposal_schema import Stored
from narrows_server.approvals.rules import text_matching

# The two joiners are part of ordinary writing in Persian and in emoji.
_VISIBLE = r"^(?:[^\p{C}]|[\u200c\u200d])*$"

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=150, pattern=_VISIBLE)]
Pattern = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
Seconds = Annotated[int, Field(strict=True, ge=1, le=7 * 86_400)]

MOST_RULES = 200


class CannotJudge(ValueError):
    """Raised when a condition gives an error, or something other than true or false."""


@dataclass(frozen=True)
class Subject:
    """What a rule can know about a call."""

    job: str
    tool: str
    kind: str
    target: str
    arguments: Arguments
    children: tuple[str, ...] = ()
    """The jobs below `job` that the call came through."""
    decimals: tuple[str, ...] = ()
    """The parameters that are known to hold decimals."""
    former_tools: tuple[str, ...] = ()
    """The names that the tool had before a rename."""
    former_jobs: tuple[str, ...] = ()
    proved_for: str = ""
    """The person whom the call is proved to be for. A name that an agent only gave is never here."""
    groups: frozenset[str] = frozenset()
    """That person's groups. They are read only if a rule names people."""

    def under_each_name(self) -> list[Self]:
        """Return the call under its tool's present name, and under each former one."""
        return [self, *(replace(self, tool=name) for name in self.former_tools)]


class _Matcher(BaseModel, frozen=True, extra="forbid"):
    name: Name
    tool: Pattern = "*"
    kind: Literal["write", "destructive"] | None = None
    target: Pattern = "*"
    when: Annotated[str, StringConstraints(strip_whitespace=True, max_length=2_000)] = ""
    """A CEL condition on `args`, `tool` and `target`."""
    people: Annotated[list[Name], Field(max_length=100)] = []
    """The people or groups whom the call must be for. Without it, anyone."""

    loosens: ClassVar[bool] = False
    """Whether a match grants the call. If so, a condition that is in doubt does not match."""

    @field_validator("when")
    @classmethod
    def _compiles(cls, condition: str) -> str:
        if condition:
            try:
                _compiled(condition, cls.loosens)(Subject("", "", "write", "", {}))
            except CannotJudge as error:
                if "undeclared reference" in str(error):
                    raise ValueError(f"{error}. A condition can name args.PARAMETER, tool and target") from None
        return condition

    def names_tool(self, tool: str, kind: str) -> bool:
        return self.kind in (None, kind) and self.fits(tool, self.tool)

    def fits(self, name: str, pattern: str) -> bool:
        return fnmatchcase(name, pattern)

    def _holds(self, subject: Subject) -> bool:
        if self.kind not in (None, subject.kind) or not self._is_for_its_people(subject):
            return False
        return not self.when or _compiled(self.when, self.loosens)(subject)

    def _is_for_its_people(self, subject: Subject) -> bool:
        """Return whether the call is for one of `people`.

        An agent can name anyone, or nobody. So without proof a rule applies, and a standing rule does not.
        """
        if not self.people:
            return True
        if not subject.proved_for:
            return not self.loosens
        known_as = {name.casefold() for name in (subject.proved_for, *subject.groups)}
        return any(name.casefold() in known_as for name in self.people)


class Rule(_Matcher, frozen=True):
    """Every rule that matches a call applies to it, so a rule can only make things stricter."""

    forbid: Annotated[bool, Field(strict=True)] = False
    approvals: Annotated[int, Field(strict=True, ge=1, le=10)] | None = None
    approvers: list[Name] = []
    """The people or groups who may approve. Without it, any operator may."""
    groups: Annotated[list[Name], Field(max_length=10)] = []
    """Each needs an approval from a different person."""
    decide_within: Seconds | None = None
    start_within: Seconds | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.forbid or self.names_people or self.decide_within or self.start_within):
            raise ValueError("it does nothing. Give it forbid, approvals, approvers, groups or a time")
        return self

    @property
    def names_people(self) -> bool:
        return bool(self.approvals or self.approvers or self.groups)

    def fits(self, name: str, pattern: str) -> bool:
        """Match the name as written, its plain form or a lookalike, so that no other spelling escapes the rule."""
        return text_matching.could_fit(name, pattern)

    def matches(self, subject: Subject) -> bool:
        """Return whether the rule applies to the call under any name that its tool has had."""
        named = [each for each in subject.under_each_name() if self.fits(each.tool, self.tool)]
        return bool(named) and self.fits(subject.target, self.target) and any(map(self._holds, named))


class Invariant(Rule, frozen=True):
    """A rule in `narrows.toml`, which the console cannot change."""

    job: Pattern = "*"

    def matches(self, subject: Subject) -> bool:
        jobs = (subject.job, *subject.children, *subject.former_jobs)
        return any(self.fits(job, self.job) for job in jobs) and super().matches(subject)


class Total(BaseModel, frozen=True, extra="forbid"):
    parameter: Name
    most: Annotated[Decimal, Field(gt=0, max_digits=40)]

    @field_validator("most")
    @classmethod
    def _spelt_one_way(cls, most: Decimal) -> Decimal:
        """Drop trailing zeros.

        Otherwise 500.0 for 500 would change the rule's key, and so start its count again with no visible change.
        """
        digits = f"{most:f}"
        return Decimal(digits.rstrip("0").rstrip(".") if "." in digits else digits)


class StandingRule(_Matcher, frozen=True):
    """Grants a bounded number of routine writes with no person."""

    tool: Pattern
    target: Pattern
    kind: Literal["write"] = "write"
    count: Annotated[int, Field(strict=True, ge=1, le=10**9)]
    total: Total | None = None
    expires: AwareDatetime

    loosens: ClassVar[bool] = True

    @field_validator("expires", mode="before")
    @classmethod
    def _is_a_moment(cls, given: object) -> object:
        """Require a date, a time and a zone, and return them in UTC and whole seconds.

        Left to itself, pydantic would read 20270131 as seconds since 1970. Whole seconds in UTC keep the rule's key the
        same through any format.
        """
        if isinstance(given, str):
            with suppress(ValueError):
                given = datetime.fromisoformat(given)
        if not isinstance(given, datetime) or given.tzinfo is None:
            raise ValueError("give a date, a time and a zone, as in 2027-01-31T18:00:00Z")
        try:
            return given.astimezone(UTC).replace(microsecond=0)
        except OverflowError:
            raise ValueError("the year is out of range") from None

    @property
    def key(self) -> str:
        """The digest that the rule's use is counted under.

        It is the same in every version that leaves the rule unchanged, whatever fields rules gain.
        """
        return codec.digest_of(self.model_dump(mode="json", exclude_defaults=True))

    def matches(self, subject: Subject) -> bool:
        """Return whether the rule covers this call.

        It never covers a target that is not plain, a call with a word that mixes scripts, or a call that cannot be
        judged. Its condition must hold under every name that the tool has had, so that no rename widens the rule.
        """
        named = subject.under_each_name()
        if not (any(self.fits(each.tool, self.tool) for each in named) and self.fits(subject.target, self.target)):
            return False
        if not names.is_plain(subject.target) or lookalikes.mixed_words_in([subject.target, subject.arguments]):
            return False
        try:
            return all(map(self._holds, named)) and self.amount(subject) is not None
        except CannotJudge:
            return False

    def amount(self, subject: Subject) -> Decimal | None:
        """Return what the call takes of the total.

        Return None if that is not a number, or is negative and so would give some back.
        """
        try:
            amount = Decimal(str(subject.arguments.get(self.total.parameter))) if self.total else Decimal()
        except ArithmeticError:
            return None
        return amount if amount.is_finite() and amount >= 0 else None


AnyRule: TypeAlias = Rule | StandingRule


class Rules(Stored, frozen=True, extra="forbid"):
    """One version of one job's rules."""

    rules: Annotated[list[Rule], Field(max_length=MOST_RULES)] = []
    standing: Annotated[list[StandingRule], Field(max_length=MOST_RULES)] = []
    own_approval: Annotated[bool, Field(strict=True)] = False
    """Whether a person may approve their own agent's request, where no rule asks for people."""

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        given = [rule.name for rule in (*self.rules, *self.standing)]
        if twice := [name for name in given if given.count(name) > 1]:
            raise ValueError(f"two rules are named {twice[0]!r}")
        return self

    @classmethod
    def of(cls, mixed: Collection[AnyRule], *, own_approval: bool = False) -> Self:
        standing = [rule for rule in mixed if isinstance(rule, StandingRule)]
        rules = [rule for rule in mixed if isinstance(rule, Rule)]
        return cls(rules=rules, standing=standing, own_approval=own_approval)

    def by_name(self) -> dict[str, AnyRule]:
        every: list[AnyRule] = [*self.rules, *self.standing]
        return {rule.name: rule for rule in every}


@lru_cache(maxsize=2_000)
def _compiled(text: str, loosens: bool) -> Callable[[Subject], bool]:
    # CEL takes half a second to import, which an install with no conditions need not pay.
    from narrows_server.approvals.rules.conditions import Condition

    condition = Condition(text, loosens=loosens)

    def holds(subject: Subject) -> bool:
        try:
            answer = condition.judge(subject.tool, subject.target, subject.arguments, subject.decimals)
        except ValueError as error:
            raise CannotJudge(str(error)) from None
        # A doubt goes against the call: a rule applies, and a standing rule does not.
        return not loosens if answer is None else answer

    return holds
