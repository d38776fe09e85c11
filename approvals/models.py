import uuid
from datetime import datetime
from functools import cached_property

from django.db import models
from django.db.models import Q

from approvals.differences import Difference
from approvals.proposal import Proposal, Stored
from approvals.states import EscalationState, RequestState
from principals.models import Account
from runs.models import Call, Run


class Request(models.Model):
    """A frozen proposal. Only its state ever changes: any other change is a new request."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    run = models.ForeignKey(Run, models.PROTECT, related_name="requests")
    call = models.ForeignKey(Call, models.PROTECT, related_name="requests", db_index=False)
    number = models.PositiveSmallIntegerField()
    """Its place among its call's requests, from 1."""
    state = models.CharField(max_length=16, default=RequestState.PENDING)
    reason = models.TextField(blank=True)
    """Why it is in this state."""
    text = models.TextField()
    digest = models.CharField(max_length=64)
    summary = models.TextField()
    created_at = models.DateTimeField()
    decide_by = models.DateTimeField()
    changed_at = models.DateTimeField()
    changed_by = models.CharField(max_length=200)

    class Meta:
        indexes = [
            models.Index(fields=["created_at", "id"], name="request_newest"),
            models.Index(fields=["state", "created_at"], name="request_by_state"),
            models.Index(fields=["decide_by"], condition=Q(state="pending"), name="request_soonest"),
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

    def is_overdue(self, now: datetime) -> bool:
        """Past its deadline, whether or not anything has recorded that yet."""
        if self.state == RequestState.PENDING:
            return now >= self.decide_by
        return self.state == RequestState.GRANTED and now >= self.grant.start_by

    def state_at(self, now: datetime) -> RequestState:
        return RequestState.EXPIRED if self.is_overdue(now) else RequestState(self.state)


class Vote(models.Model):
    request = models.ForeignKey(Request, models.PROTECT, related_name="votes", db_index=False)
    voter = models.ForeignKey(Account, models.PROTECT, related_name="+")
    digest = models.CharField(max_length=64)
    decision = models.CharField(max_length=16)
    narrow = models.TextField()
    valid_for = models.PositiveIntegerField(null=True)
    reason = models.TextField(blank=True)
    self_approved = models.BooleanField()
    at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["request", "voter"], name="one_person_one_seat")]


class Grant(models.Model):
    """The authority that the votes add up to. Its request's state says whether it can still be spent."""

    request = models.OneToOneField(Request, models.PROTECT, primary_key=True, related_name="grant")
    arguments = models.TextField()
    summary = models.TextField()
    preview = models.TextField(blank=True)
    granted_at = models.DateTimeField()
    start_by = models.DateTimeField()


class Findings(Stored, frozen=True):
    """What was known when an escalation was opened."""

    known: list[str] = []
    changes: list[Difference] = []
    has_lookup: bool = False


class Escalation(models.Model):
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
