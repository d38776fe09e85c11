"""Finds the rules in force for a job: security's invariants, and its owners' active rulebook."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from functools import cached_property

from django.db.models import QuerySet

from narrows.secret_masking import known_secrets
from narrows.values import codec, labels
from narrows.values.codec import Arguments
from narrows_server.approvals.models import Allowance, Rulebook
from narrows_server.approvals.proposal_schema import Proposal
from narrows_server.approvals.rules import invariants
from narrows_server.approvals.rules.definitions import AnyRule, Invariant, Rule, StandingRule, Subject
from narrows_server.approvals.rules.requirement import Requirement
from narrows_server.approvals.states import RulebookState
from narrows_server.database.compiled_queries import compiled
from narrows_server.principals.queries import all_hold, groups_of
from narrows_server.principals.roles import Role


def arguments_for_conditions(arguments: Arguments) -> Arguments:
    """Return stored arguments without their labels, except those that name the member of a union."""
    return {name: labels.plain(data, keep_classes=True) for name, data in arguments.items()}


def subject_of(proposal: Proposal, arguments: Arguments | None = None) -> Subject:
    """Return the proposed call as rules see it, with `arguments` in place of the proposal's if they are given."""
    plain = arguments_for_conditions(proposal.arguments if arguments is None else arguments)
    root, *children = proposal.path
    return Subject(
        root,
        proposal.tool,
        proposal.kind,
        proposal.target,
        plain,
        tuple(children),
        tuple(proposal.decimals),
        tuple(proposal.former_tools),
        tuple(proposal.former_jobs),
        proposal.proved_for,
    )


@dataclass(frozen=True)
class Policy:
    """All the rules in force for the calls of one run."""

    rules: Sequence[Rule]
    book: Rulebook | None
    """The active rulebook of the root's job. Only its standing rules can grant a call."""
    versions: Mapping[str, int]
    """The version of each rulebook that bears on the call, by its job."""
    _groups: dict[str, frozenset[str]] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def stamp(self) -> str:
        """A digest of the rules, so that a request already judged under equal rules is not judged again."""
        return codec.digest(codec.dumps([rule.model_dump(mode="json") for rule in self.rules]))[:32]

    def require(self, subject: Subject) -> Requirement:
        return Requirement.of(self.rules, self._with_groups(subject, self.rules))

    def _with_groups(self, subject: Subject, rules: Sequence[AnyRule]) -> Subject:
        """Add the groups of the call's person, if one of these rules names people. A batch reads them only once."""
        person = subject.proved_for
        if not (person and any(rule.people for rule in rules)):
            return subject
        if person not in self._groups:
            self._groups[person] = groups_of(person)
        return replace(subject, groups=self._groups[person])

    def as_recorded(self, required: Requirement, standing: StandingRule | None = None) -> Arguments:
        """Return the requirement and the rules behind it, as facts for an event.

        Each rule's whole text is included, because an invariant is in no history and its file changes.
        """
        applied = [rule for rule in self.rules if rule.name in required.rules]
        texts = {
            "invariants": [rule.model_dump(mode="json") for rule in applied if isinstance(rule, Invariant)],
            "rules": [rule.model_dump(mode="json") for rule in applied if not isinstance(rule, Invariant)],
            "standing_rule": standing.model_dump(mode="json") if standing else None,
        }
        # A claim can never be rewritten, so a secret that is still to be removed from a rule must not enter one.
        concealed = known_secrets.mask_data(texts)
        return {"requirement": required.data(), **concealed, "rules_versions": dict(self.versions)}

    def standing_for(self, subject: Subject, now: datetime) -> list[StandingRule]:
        """Return the standing rules that could grant this call, without looking at their allowances."""
        if self.book is None:
            return []
        subject = self._with_groups(subject, self.book.content.standing)
        live = [rule for rule in self.book.content.standing if now < rule.expires and rule.matches(subject)]
        if not live:
            return []
        required = self.require(subject)
        if required.needs_people or required.forbidden:
            return []
        return live if all_hold(Role.OWNER, subject.job, [self.book.proposed_by_id]) else []


def in_force(job: str, *children: str) -> Policy:
    """Return the rules for a call that comes through these jobs.

    Every job on the path can make the call stricter. Only the root's standing rules can grant it.
    """
    books = _active_books([job, *children])
    rules = [*invariants.in_force(), *(rule for book in books for rule in book.content.rules)]
    root_book = next((book for book in books if book.job_id == job), None)
    return Policy(rules, root_book, {book.job_id: book.version for book in books})


@compiled
def _active_books(jobs: list[str]) -> QuerySet[Rulebook]:
    return Rulebook.objects.filter(job__name__in=jobs, state=RulebookState.ACTIVE).order_by("job")


def granting_rule(rules: Policy, subject: Subject, now: datetime) -> StandingRule | None:
    """Return a standing rule whose allowance covers this call now, if any. Only the claim uses up the allowance."""
    candidates = rules.standing_for(subject, now)
    return next((rule for rule in candidates if allowance_covers(allowance_of(subject.job, rule), rule, subject)), None)


def allowance_of(job: str, rule: StandingRule) -> Allowance:
    return Allowance.objects.filter(job=job, rule_key=rule.key).first() or Allowance(job_id=job, rule_key=rule.key)


def allowance_covers(allowance: Allowance, rule: StandingRule, subject: Subject) -> bool:
    """Return whether the rule's count and total have enough left for this call."""
    amount = rule.amount(subject)
    within_total = amount is not None and (not rule.total or amount <= rule.total.most - Decimal(allowance.total))
    return allowance.count < rule.count and within_total
