"""The tables of requests, votes, grants, rulebooks, freezes and escalations."""

import uuid
from datetime import datetime
from functools import cached_property, lru_cache

from django.db import models
from django.db.models import Q

from narrows.values import codec
from narrows_server.approvals.differences import Difference
from narrows_server.approvals.proposal_schema import Proposal, Stored
from narrows_server.approvals.rules.definitions import Rules
from narrows_server.approvals.rules.requirement import Requirement
from narrows_server.approvals.states import EscalationState, RequestState, RulebookState
from narrows_server.approvals.vote_limits import Limits
from narrows_server.database.quick_loading import QuicklyLoaded
from narrows_server.principals.models import Account
from narrows_server.runs.budgets import Measure
from narrows_server.runs.models import Call, Job, Run


class Request(QuicklyLoaded):
    """A call put to people for a decision. Its proposal is frozen, so any change to that is a new request.

    A batch's request has no call: people vote on it, and its items are claimed. An item is a request with a `place`.
    """

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    run = models.ForeignKey(Run, models.PROTECT, related_name="requests")
    call = models.ForeignKey(Call, models.PROTECT, null=True, related_name="requests", db_index=False)
    number = models.PositiveSmallIntegerField()
    """Its position among its call's requests, or among its run's batch requests, from 1."""
    follows = models.ForeignKey("self", models.PROTECT, null=True, related_name="sequels")
    """The batch request whose stale or expired items this one asks about again."""
    batch = models.ForeignKey("self", models.PROTECT, null=True, related_name="items", db_index=False)
    """The batch request that this item is part of. None while the item is a draft."""
    place = models.PositiveIntegerField(null=True)
    """An item's position in its batch. None for any other request."""
    group = models.TextField(blank=True)
    requires = models.TextField()
    """What the rules require of the request, as a stored `Requirement`. It only ever tightens."""
    kept_limits = models.TextField(default="{}")
    """What void approvals had narrowed or shortened, here or on the call's earlier requests. It still binds."""
    is_copy = models.BooleanField(default=False)
    """True if it repeats a voided request's proposal, so that its facts and its dry run were read for that one."""
    judged_under = models.CharField(max_length=32, blank=True)
    """The `Policy.stamp` of the rules that the request was last held to."""
    state = models.CharField(max_length=16, default=RequestState.PENDING)
    reason = models.TextField(blank=True)
    """Why the request is in this state."""
    text = models.TextField()
    digest = models.CharField(max_length=64)
    summary = models.TextField()
    created_at = models.DateTimeField()
    decide_by = models.DateTimeField()
    changed_at = models.DateTimeField()
    changed_by = models.CharField(max_length=200)

    # Every page counts the requests that need its viewer. With these, that reads no other table.
    root_job = models.CharField(max_length=100)
    voteless = models.TextField()
    """A copy of its run's `voteless`."""
    has_approvals = models.BooleanField(default=False)

    class Meta:
        indexes = [
            models.Index(fields=["created_at", "id"], condition=Q(place=None), name="request_newest"),
            models.Index(fields=["state", "created_at"], condition=Q(place=None), name="request_by_state"),
            models.Index(fields=["decide_by"], condition=Q(state="pending", place=None), name="request_soonest"),
            models.Index(
                fields=["root_job", "decide_by"], condition=Q(state="pending", place=None), name="request_by_job"
            ),
            models.Index(fields=["batch", "place"], name="request_items"),
            models.Index(fields=["created_at"], condition=Q(state="pending", is_copy=True), name="request_copies"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["call", "number"], name="requests_have_one_order"),
            models.UniqueConstraint(
                fields=["call"], condition=Q(state__in=["pending", "granted"]), name="one_live_request_a_call"
            ),
        ]

    @cached_property
    def proposal(self) -> Proposal:
        return Proposal.parse(self.text)

    @property
    def requirement(self) -> Requirement:
        return Requirement.parse(self.requires)

    @property
    def limits(self) -> Limits:
        return Limits.parse(self.kept_limits)

    @property
    def longest_validity(self) -> float:
        """The most seconds that a grant may last, under the tool, the rules and any kept limits."""
        return min(filter(None, [self.proposal.start_within, self.requirement.start_within, self.limits.valid_for]))

    @property
    def is_batch(self) -> bool:
        return self.call_id is None

    @property
    def is_item(self) -> bool:
        return self.place is not None

    def is_overdue(self, now: datetime) -> bool:
        """Return whether the deadline to decide or to start has passed, even if nothing has recorded that yet."""
        if self.state == RequestState.PENDING:
            return now >= self.decide_by
        return self.state == RequestState.GRANTED and now >= self.grant.start_by

    def state_at(self, now: datetime) -> RequestState:
        return RequestState.EXPIRED if self.is_overdue(now) else RequestState(self.state)


class Vote(QuicklyLoaded):
    """One person's answer to a request."""

    request = models.ForeignKey(Request, models.PROTECT, related_name="votes")
    voter = models.ForeignKey(Account, models.PROTECT, related_name="+")
    standing = models.PositiveIntegerField()
    """The voter's `Account.standing` when they voted. The approval lapses if that changes."""
    digest = models.CharField(max_length=64)
    decision = models.CharField(max_length=16)
    narrow = models.TextField()
    narrow_as_sent = models.TextField(default="{}")
    """The narrowing without what earlier votes had narrowed. It tells a resent vote from a different one."""
    narrowed = models.BooleanField(default=False)
    """False if `narrow` only restates what was proposed. It outlasts an erasure."""
    valid_for = models.PositiveIntegerField(null=True)
    reason = models.TextField(blank=True)
    self_approved = models.BooleanField()
    at = models.DateTimeField()
    void_reason = models.TextField(blank=True, default="")
    """Why the approval stopped counting, from when that was recorded. It never counts again."""

    class Meta:
        indexes = [models.Index(fields=["request"], condition=Q(self_approved=True), name="vote_self_approved")]
        constraints = [
            models.UniqueConstraint(
                fields=["request", "voter", "standing", "decision"],
                condition=Q(void_reason=""),
                name="one_person_one_seat",
            )
        ]

    @property
    def limits(self) -> Limits:
        return Limits(narrow=codec.loads(self.narrow), valid_for=self.valid_for)


class Exclusion(models.Model):
    """An item of a batch that a vote leaves out."""

    vote = models.ForeignKey(Vote, models.PROTECT, related_name="exclusions")
    item = models.ForeignKey(Request, models.PROTECT, related_name="exclusions")


class Rulebook(models.Model):
    """One version of one job's rules."""

    job = models.ForeignKey(Job, models.PROTECT, related_name="rulebooks", db_index=False)
    version = models.PositiveIntegerField()
    state = models.CharField(max_length=16, default=RulebookState.PROPOSED)
    text = models.TextField()
    reason = models.TextField()
    proposed_by = models.ForeignKey(Account, models.PROTECT, related_name="+", db_index=False)
    """The proposer, who signs its standing rules. They grant nothing once this person is no longer an owner."""
    proposed_at = models.DateTimeField()
    decided_by = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+", db_index=False)
    decided_at = models.DateTimeField(null=True)
    answer = models.TextField(blank=True)
    """Why the version was rejected."""

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["job", "version"], name="rules_have_one_order"),
            models.UniqueConstraint(
                fields=["job", "state"], condition=Q(state__in=["active", "proposed"]), name="one_rulebook_in_force"
            ),
        ]

    @property
    def content(self) -> Rules:
        return _rules_in(self.text)

    @property
    def self_approved(self) -> bool:
        return self.state != RulebookState.REJECTED and self.decided_by_id == self.proposed_by_id


_rules_in = lru_cache(maxsize=256)(Rules.parse)


class Allowance(models.Model):
    """How much of a standing rule has been used."""

    job = models.ForeignKey(Job, models.PROTECT, related_name="+", db_index=False)
    rule_key = models.CharField(max_length=64)
    count = models.PositiveIntegerField(default=0)
    total = models.TextField(default="0")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["job", "rule_key"], name="a_rule_is_counted_once")]


class Freeze(models.Model):
    """A stop on writes. A blank job or tool means all of them."""

    job = models.CharField(max_length=100, blank=True)
    tool = models.CharField(max_length=100, blank=True)
    reason = models.TextField()
    frozen_by = models.ForeignKey(Account, models.PROTECT, related_name="+", db_index=False)
    frozen_at = models.DateTimeField()
    in_flight = models.TextField()
    """The ids of the calls that had been claimed, and had no outcome, when it began."""
    lifted_by = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+", db_index=False)
    lifted_at = models.DateTimeField(null=True)


class Grant(QuicklyLoaded):
    """The authority to make one write with exact arguments. Its request's state says whether it can still be spent."""

    request = models.OneToOneField(Request, models.PROTECT, primary_key=True, related_name="grant")
    arguments = models.TextField()
    summary = models.TextField()
    preview = models.TextField(blank=True)
    approvers = models.TextField(default="[]")
    """The names of those whose approvals counted. An item's are its batch's."""
    granted_at = models.DateTimeField()
    start_by = models.DateTimeField()
    last_freeze = models.PositiveBigIntegerField()
    """The number of the newest freeze when it was granted. Any later one voids it."""
    rule = models.CharField(max_length=150, blank=True)
    """The standing rule that granted it, if no person did."""
    rule_key = models.CharField(max_length=64, blank=True)
    rulebook = models.ForeignKey(Rulebook, models.PROTECT, null=True, related_name="+", db_index=False)

    class Meta:
        indexes = [models.Index(fields=["request"], condition=Q(rule__gt=""), name="grant_by_rule")]


class Findings(Stored, frozen=True):
    """What was known when an escalation was opened."""

    known: list[str] = []
    changes: list[Difference] = []
    has_lookup: bool = False
    awaits_caller: bool = False
    """It was raised only because an app's caller had gone, and may be closed when one comes back."""
    extension: dict[Measure, int] = {}
    """For a spent budget: the new amounts, unless the owner chooses others."""


class Escalation(models.Model):
    """A question that a run puts to its owner."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    run = models.ForeignKey(Run, models.PROTECT, related_name="escalations")
    call = models.ForeignKey(Call, models.PROTECT, null=True, related_name="escalations")
    kind = models.CharField(max_length=24)
    state = models.CharField(max_length=16, default=EscalationState.OPEN)
    owner = models.CharField(max_length=150, blank=True)
    """The person or group that it is addressed to. Blank for every holder of the owner role."""
    summary = models.TextField()
    text = models.TextField()
    created_at = models.DateTimeField()
    choice = models.CharField(max_length=16, blank=True)
    """Blank if events answered the question before the owner did."""
    reason = models.TextField(blank=True)
    resolved_by = models.CharField(max_length=200, blank=True)
    resolved_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["created_at", "id"], name="escalation_newest"),
            models.Index(fields=["state", "created_at"], name="escalation_by_state"),
        ]

    @cached_property
    def findings(self) -> Findings:
        return Findings.parse(self.text)
