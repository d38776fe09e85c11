"""Works out what a draft of the rules would have done to the writes that a job has already asked for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from functools import cache
from uuid import UUID

from narrows import InvalidArguments
from narrows.arguments import numerals
from narrows.text.durations import spell
from narrows.values import codec
from narrows.values.codec import Arguments
from narrows_server.approvals.authority import policy
from narrows_server.approvals.models import Allowance
from narrows_server.approvals.rule_versions import rule_lint
from narrows_server.approvals.rule_versions.rule_lint import Definition, LintWarning
from narrows_server.approvals.rule_versions.versions import CurrentVersions
from narrows_server.approvals.rules import invariants, sentences
from narrows_server.approvals.rules.definitions import CannotJudge, Rule, Rules, StandingRule, Subject
from narrows_server.approvals.rules.requirement import Requirement
from narrows_server.approvals.rules.sentences import Entry
from narrows_server.principals.queries import groups_of
from narrows_server.runs import former_names
from narrows_server.runs.models import Call
from narrows_server.runs.states import CallState

MOST_WRITES = 500
MOST_EVALUATIONS = 10_000
"""The most evaluations of conditions in a preview.

With more than 20 conditions fewer writes are examined, so that a preview stays within seconds.
"""
MOST_EXAMPLES = 3


class Effect(StrEnum):
    """Those that an owner most needs to see come first."""

    UNJUDGED = "could_not_be_judged"
    UNATTENDED = "granted_unattended"
    OWN_APPROVAL = "own_approval_allowed"
    ALLOWED = "no_longer_refused"
    FORBIDDEN = "forbidden"
    FEWER_APPROVALS = "fewer_approvals"
    MORE_APPROVALS = "more_approvals"
    OTHER_APPROVERS = "other_approvers"
    ATTENDED = "no_longer_unattended"
    NO_OWN_APPROVAL = "own_approval_ended"
    LONGER_TIMES = "longer_times"
    SHORTER_TIMES = "shorter_times"

    @property
    def words(self) -> str:
        return self.replace("_", " ").capitalize()


@dataclass(frozen=True)
class Outcome:
    """What becomes of one write under one version."""

    required: Requirement
    is_unjudged: bool = False
    standing: str = ""
    times: tuple[float, float] = (float("inf"), float("inf"))
    """The seconds to decide and to start, taking the tool's own limits into account."""
    own_approval: bool = False
    """Whether the person whose agent asked could approve it."""

    def words(self, *, with_times: bool) -> str:
        if self.required.forbidden:
            return self.required.forbidden
        if self.standing:
            return f"The standing rule {self.standing!r} grants it, with no approval."
        limits = zip(self.times, ("decide", "start"), strict=True)
        times = [f"{spell(length)} to {verb}" for length, verb in limits if with_times and length < float("inf")]
        own = " The person whose agent asked may give it." if self.own_approval else ""
        return self.required.sentence + own + (f" It has {' and '.join(times)}." if times else "")


@dataclass(frozen=True)
class PastWrite:
    """A write that the job has already asked for."""

    run: UUID
    subject: Subject
    at: datetime
    is_waiting: bool
    is_by_own_agent: bool

    @property
    def arguments(self) -> str:
        given = (f"{name} {codec.dumps(value)}" for name, value in self.subject.arguments.items())
        return codec.shorten(", ".join(given), 160)


@dataclass
class Shift:
    """The writes that would have gone from one outcome to another."""

    effects: tuple[Effect, ...]
    before: str
    after: str
    count: int = 0
    waiting: int = 0
    examples: list[PastWrite] = field(default_factory=list)
    """The newest of these writes, newest first."""


@dataclass(frozen=True)
class Preview:
    """The result of a backtest: how the draft differs, which outcomes it changes, and its lint warnings."""

    based_on: int
    difference: list[Entry]
    examined: int
    limit: int
    shifts: list[Shift]
    lint_warnings: list[LintWarning]
    tools_checked: bool

    @property
    def changed(self) -> int:
        return sum(shift.count for shift in self.shifts)

    @property
    def summary(self) -> str:
        if not self.examined:
            return "This job has asked for no writes yet, so there is nothing to try the change on."
        which = f"the newest {self.examined:,}" if self.examined == self.limit else f"the job's {self.examined:,}"
        changed = f"{self.changed:,}" if self.changed else "none"
        writes = "writes" if self.examined > 1 else "write"
        return f"It would have changed {changed} of {which} {writes}."


def preview(current: CurrentVersions, draft: Rules, definition: Definition, now: datetime) -> Preview:
    """Backtest a draft against the rules in force.

    Both versions judge the same writes, oldest first, with every standing rule starting unused.
    """
    job_invariants = invariants.bearing_on(current.job)
    old = _SimulatedRules(
        [*job_invariants, *current.content.rules], current.content.standing if current.is_signed() else [], now
    )
    new = _SimulatedRules([*job_invariants, *draft.rules], draft.standing, now)
    conditions = {rule.model_dump_json() for rule in (*old.rules, *new.rules) if rule.when}
    evaluations = len(conditions) + sum(bool(rule.when) for rule in (*old.standing, *new.standing))
    limit = max(1, min(MOST_WRITES, MOST_EVALUATIONS // max(evaluations, 1)))
    names_people = any(rule.people for rule in (*old.rules, *old.standing, *new.rules, *new.standing))
    writes = _newest_writes(current.job, definition, limit, names_people=names_people)

    shifts: dict[tuple[str, str], Shift] = {}
    needed: dict[str, Requirement] = {}
    for past in reversed(writes):
        verdicts: dict[str, Outcome] = {}
        before, after = (version.outcome(past.subject, definition, verdicts) for version in (old, new))
        if past.is_by_own_agent:
            before, after = _with_own_approval(before, current.content), _with_own_approval(after, draft)
        needed[after.required.text()] = after.required
        effects = tuple(sorted(set(_effects(before, after)), key=list(Effect).index))
        if effects:
            with_times = before.times != after.times
            was, becomes = before.words(with_times=with_times), after.words(with_times=with_times)
            shift = shifts.setdefault((was, becomes), Shift(effects, was, becomes))
            shift.count += 1
            shift.waiting += past.is_waiting
            shift.examples = [past, *shift.examples][:MOST_EXAMPLES]

    observed = rule_lint.Observed(list(needed.values()), new.overridden)
    warnings = rule_lint.of(current.job, draft, definition, now, replacing=current.content, observed=observed)
    ordered = sorted(shifts.values(), key=lambda shift: (list(Effect).index(shift.effects[0]), -shift.count))
    entries = sentences.difference(current.content, draft)
    return Preview(
        current.version, entries, len(writes), limit, ordered, warnings, tools_checked=definition is not None
    )


def _with_own_approval(outcome: Outcome, content: Rules) -> Outcome:
    is_put_to_anyone = not (outcome.required.needs_people or outcome.required.forbidden or outcome.standing)
    return replace(outcome, own_approval=content.own_approval and is_put_to_anyone)


def _newest_writes(job: str, definition: Definition, limit: int, *, names_people: bool) -> list[PastWrite]:
    """Return the job's newest writes.

    These are calls and not requests, since a call that was asked about twice counts once, and a forbidden call has no
    request.
    """
    kept = Call.objects.filter(run__root_job=job, run__erased_at=None)
    asked = kept.exclude(state=CallState.FAILED).order_by("-created_at", "-position")
    of_run = ("run", "run__job", "run__proved_for", "run__on_behalf_of", "run__started_by")
    rows = asked.values_list(*of_run, "tool", "kind", "target", "arguments", "created_at", "state")[:limit]
    groups = cache(groups_of)
    writes, former = [], former_names.load()
    former_jobs = tuple(former.of_jobs([job]))
    for run, run_job, person, behalf, starter, tool, kind, target, text, at, state in rows:
        arguments = codec.loads(text)
        plain = policy.arguments_for_conditions(arguments)
        subject = Subject(
            job,
            tool,
            kind,
            target,
            plain,
            decimals=_decimals(definition, tool, arguments),
            former_tools=tuple(former.of_tool(run_job, tool)),
            former_jobs=former_jobs,
            proved_for=person,
            groups=groups(person) if names_people else frozenset(),
        )
        writes.append(
            PastWrite(run, subject, at, state == CallState.WAITING, bool(person) and behalf not in (None, starter))
        )
    return writes


def _decimals(definition: Definition, tool: str, arguments: Arguments) -> tuple[str, ...]:
    """Name the parameters that hold decimals, as a request for this call would today."""
    if definition is None or tool not in definition.writes:
        return ()
    try:
        return tuple(numerals.decimal_parameters(definition.writes[tool].parameters.decode(arguments)))
    except InvalidArguments:
        return ()


class _SimulatedRules:
    """One version of the rules, which judges writes in order and counts what its standing rules would have granted."""

    def __init__(self, rules: Sequence[Rule], standing: Sequence[StandingRule], now: datetime) -> None:
        self.rules = rules
        self.standing = [rule for rule in standing if now < rule.expires]
        self.overridden: Counter[tuple[str, str]] = Counter()
        self._texts = [rule.model_dump_json() for rule in rules]
        self._used = {rule.name: Allowance() for rule in self.standing}

    def outcome(self, subject: Subject, definition: Definition, verdicts: dict[str, Outcome]) -> Outcome:
        """Judge one write. `verdicts` is shared with the other version, so that a rule in both is evaluated once."""
        required = Requirement()
        is_unjudged = False
        overriding = []
        for text, rule in zip(self._texts, self.rules, strict=True):
            verdict = verdicts[text] = verdicts.get(text) or _verdict(rule, subject)
            if verdict.required.rules:
                if not required.forbidden:
                    is_unjudged = verdict.is_unjudged
                required = required.both(verdict.required)
                if verdict.required.needs_people or verdict.required.forbidden:
                    overriding.append(rule.name)
        candidates = [rule for rule in self.standing if rule.matches(subject)]
        self.overridden.update((rule.name, name) for rule in candidates for name in overriding)
        standing = "" if overriding else self._use_allowance(candidates, subject)
        return Outcome(required, is_unjudged, standing, _times(required, subject, definition))

    def _use_allowance(self, candidates: list[StandingRule], subject: Subject) -> str:
        for rule in candidates:
            used = self._used[rule.name]
            if policy.allowance_covers(used, rule, subject):
                used.count += 1
                used.total = str(Decimal(used.total) + (rule.amount(subject) or 0))
                return rule.name
        return ""


_NO_MATCH = Outcome(Requirement())


def _verdict(rule: Rule, subject: Subject) -> Outcome:
    try:
        if not rule.matches(subject):
            return _NO_MATCH
    except CannotJudge:
        return Outcome(Requirement.of([rule], subject), is_unjudged=True)
    return Outcome(Requirement.of([rule.model_copy(update={"when": ""})], subject))


def _times(required: Requirement, subject: Subject, definition: Definition) -> tuple[float, float]:
    tool = definition.writes.get(subject.tool) if definition else None
    decide, start = (tool.terms.decide_within, tool.terms.start_within) if tool else _NO_MATCH.times
    return min(decide, required.decide_within or decide), min(start, required.start_within or start)


def _effects(before: Outcome, after: Outcome) -> Iterator[Effect]:
    was, becomes = before.required, after.required
    if becomes.forbidden:
        if not was.forbidden or before.is_unjudged != after.is_unjudged:
            yield Effect.UNJUDGED if after.is_unjudged else Effect.FORBIDDEN
        return
    if was.forbidden:
        yield Effect.ALLOWED
    if bool(before.standing) != bool(after.standing):
        yield Effect.UNATTENDED if after.standing else Effect.ATTENDED
    if was.forbidden or before.standing or after.standing:
        return
    if before.own_approval != after.own_approval:
        yield Effect.OWN_APPROVAL if after.own_approval else Effect.NO_OWN_APPROVAL
    if was.seats != becomes.seats:
        yield Effect.MORE_APPROVALS if becomes.seats > was.seats else Effect.FEWER_APPROVALS
    if (was.pools, was.groups) != (becomes.pools, becomes.groups):
        yield Effect.OTHER_APPROVERS
    for old, new in zip(before.times, after.times, strict=True):
        if old != new:
            yield Effect.SHORTER_TIMES if new < old else Effect.LONGER_TIMES
