"""Defines the tables for jobs, runs and what runs contain.

JSON is stored as text throughout: digests are taken over it, and `jsonb` would rewrite it.
"""

import uuid

from django.db import models
from django.db.models import Q

from narrows.arguments import scope
from narrows.errors import RanAndFailed
from narrows.values import codec
from narrows_server.audit.models import Payload
from narrows_server.database.quick_loading import QuicklyLoaded
from narrows_server.principals.models import RESTORE, Account
from narrows_server.principals.roles import JOB_ROLES
from narrows_server.runs import name_keys
from narrows_server.runs.states import FINAL, ONE_CALL, CallState, RunState


class Job(models.Model):
    """A job's name, to which roles and runs refer. The job's definition is code."""

    name = models.CharField(primary_key=True, max_length=100)
    owner = models.CharField(max_length=150, blank=True)

    class Meta:
        default_permissions = ()
        permissions = [(role.value, f"Is {role.value} of this job") for role in JOB_ROLES]


class App(models.Model):
    """A toolset whose tools its callers declare and run. It has no code on the server."""

    job = models.OneToOneField(Job, models.PROTECT, primary_key=True, related_name="app")
    account = models.OneToOneField(Account, models.PROTECT, related_name="app")
    """The agent account that was made with it, and has its name."""


class ToolVersion(models.Model):
    """One version of an app's tool, as a caller declared it. Its text never changes."""

    digest = models.CharField(primary_key=True, max_length=64)
    app = models.ForeignKey(App, models.PROTECT, related_name="tool_versions", db_index=False)
    name = models.CharField(max_length=100)
    text = models.TextField()
    is_latest = models.BooleanField(default=False)
    """Whether the tool's newest call was made with this version."""

    class Meta:
        indexes = [models.Index(fields=["app", "name"], condition=Q(is_latest=True), name="tool_version_latest")]


class Run(QuicklyLoaded):
    """One use of a job, from its input to its end.

    The counters have no check against negative values: PostgreSQL would parse each check again for every step.
    """

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    job = models.ForeignKey(Job, models.PROTECT, db_index=False)
    state = models.CharField(max_length=16, default=RunState.QUEUED)
    reason = models.TextField(blank=True)
    """Why it is in this state."""
    extent = models.CharField(max_length=8, blank=True)
    """Blank unless its job is a toolset."""
    input = models.TextField()
    result = models.TextField(blank=True)
    result_notes = models.TextField(blank=True, default="")
    """What is needed, besides `result`, to give a child's result back to its parent exactly."""
    error = models.CharField(max_length=32, blank=True)
    """The exception that the parent gets in place of a result, if any."""

    # Its place in a tree. A run with no parent is its own root.
    root = models.ForeignKey("self", models.PROTECT, related_name="+")
    root_job = models.ForeignKey(Job, models.PROTECT, related_name="+", db_index=False)
    """The root's job. Roles on it say who may see, decide and settle anything in the tree."""
    parent = models.ForeignKey("self", models.PROTECT, null=True, related_name="children", db_index=False)
    position = models.IntegerField(null=True)
    """Its place among its parent's writes and children, from 0."""
    given_digest = models.CharField(max_length=64, blank=True)
    """The digest of a child's input as its parent gave it, before defaults and validators."""
    depth = models.SmallIntegerField(default=0)
    above = models.TextField(blank=True)
    """The names of its ancestors' jobs, from the root down, with slashes between."""
    bounds = models.TextField(default="[]")
    """What its ancestors allowed when it was started."""
    children_started = models.IntegerField(default=0)
    job_fingerprint = models.CharField(max_length=64, blank=True, default="")
    """The fingerprint of the job's code that made the latest write or child, or has since made the same in a replay."""

    started_by = models.ForeignKey(Account, models.PROTECT, related_name="+", db_index=False)
    on_behalf_of = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+", db_index=False)
    proved_for = models.CharField(max_length=150, blank=True, default="")
    """The person whom it is proved to be for: they started it for themselves, or a token that is tied to them did."""
    join_key = models.CharField(max_length=64, blank=True)
    """While this run is unfinished, a start with the same key joins it."""
    origin = models.CharField(max_length=64, blank=True)
    """If it was imported: its lineage, of which an install has one run."""
    barred = models.TextField(blank=True)
    """More accounts that have no vote, since they had none where it came from. Each id is in angle brackets."""
    started_again_from = models.UUIDField(null=True)
    """The run that someone started again to make this one."""
    series = models.UUIDField(null=True)
    """Shared by the roots that were started again from one another. It is the id of the first of them."""
    unconfirmed = models.BooleanField(default=False)
    """True for an imported child, which is held until its parent's code has asked for it here."""
    created_at = models.DateTimeField()
    updated_at = models.DateTimeField()
    returned_at = models.DateTimeField(null=True)
    """When the job's function returned. From then on only the check is left."""
    holding_since = models.DateTimeField(null=True)
    checked_at = models.DateTimeField(null=True)
    acceptor = models.CharField(max_length=150, blank=True)
    """The person or group who is asked to accept its work, from when that is ready."""
    finished_at = models.DateTimeField(null=True)
    corrections = models.SmallIntegerField(default=0)
    """How often its check has sent a model back to work."""

    # What it may use, and what it and its children have used.
    budget = models.TextField(default="{}")
    steps_used = models.BigIntegerField(default=0)
    calls_used = models.BigIntegerField(default=0)
    turns_used = models.BigIntegerField(default=0)
    active_ms = models.BigIntegerField(default=0)
    input_tokens = models.BigIntegerField(default=0)
    output_tokens = models.BigIntegerField(default=0)
    cost_micro_usd = models.BigIntegerField(null=True)
    """None if the run has reported no cost, which is not the same as being free."""
    unpriced_turns = models.BigIntegerField(default=0)
    """The number of replies whose price is not known. With any, the cost is only a part of the whole."""

    # Where it stopped.
    phase = models.TextField(blank=True)
    remaining = models.TextField(blank=True)
    waiting_for = models.CharField(max_length=16, blank=True)
    blocked_on = models.ForeignKey("Target", models.PROTECT, null=True, related_name="+", db_index=False)
    needs = models.CharField(max_length=250, blank=True)
    """Something that the last worker lacked. A worker that offers it takes the run before it is due."""
    needs_since = models.DateTimeField(null=True)

    # Its lease, and when it is due.
    due_at = models.DateTimeField(null=True)
    """When a worker should next look. While one holds the run, this is the end of its lease."""
    has_grant = models.BooleanField(default=False)
    """A vote has granted a write, and no worker has looked since. It goes before the runs that are merely due."""
    wakes = models.IntegerField(default=0)
    lease = models.IntegerField(default=0)
    leased_by = models.CharField(max_length=100, blank=True)
    lost_leases = models.SmallIntegerField(default=0)
    """How many leases have lapsed since the run last made progress."""
    interrupted = models.BooleanField(default=False)
    """Whether the run has ever lost a worker, or had a write with an unknown outcome."""

    seed = models.CharField(max_length=32, blank=True)
    """Set on a root. Its tree's write keys are made from it, so a write that a restore has lost keeps its key."""
    restored_at = models.DateTimeField(null=True)
    """Set if the run was unfinished in a restored backup, and so may have gone further than this store knows."""
    erased_at = models.DateTimeField(null=True)

    # The end of its chain of events.
    events = models.IntegerField(default=0)
    head = models.CharField(max_length=64, blank=True)

    class Meta:
        indexes = [
            models.Index(fields=["due_at"], condition=Q(due_at__isnull=False), name="run_due"),
            models.Index(fields=["root_job", "due_at"], condition=Q(due_at__isnull=False), name="run_due_by_job"),
            models.Index(fields=["due_at"], condition=Q(has_grant=True), name="run_granted"),
            models.Index(fields=["needs"], condition=Q(needs_since__isnull=False), name="run_needs"),
            models.Index(fields=["blocked_on"], condition=Q(blocked_on__isnull=False), name="run_blocked"),
            models.Index(fields=["created_at", "id"], name="run_newest"),
            models.Index(fields=["finished_at"], condition=Q(finished_at__isnull=False), name="run_ended"),
            models.Index(fields=["root_job"], condition=Q(finished_at=None), name="run_open"),
            models.Index(
                fields=["finished_at"], condition=Q(erased_at=None, depth=0, finished_at__isnull=False), name="run_kept"
            ),
            models.Index(fields=["returned_at"], condition=Q(finished_at=None, acceptor__gt=""), name="run_to_accept"),
            models.Index(fields=["erased_at"], condition=Q(erased_at__isnull=False), name="run_erased"),
            models.Index(fields=["job", "created_at"], name="run_by_job"),
            models.Index(fields=["root_job", "created_at"], name="run_by_root_job"),
            models.Index(fields=["state", "created_at"], name="run_by_state"),
            models.Index(fields=["started_by", "created_at"], name="run_by_starter"),
            models.Index(fields=["series"], condition=Q(series__isnull=False), name="run_by_series"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["job", "join_key"],
                condition=Q(finished_at__isnull=True) & ~Q(join_key=""),
                name="one_open_run_a_join_key",
            ),
            models.UniqueConstraint(fields=["parent", "position"], name="children_have_one_order"),
            models.UniqueConstraint(fields=["origin"], condition=~Q(origin=""), name="a_continuation_is_one_run"),
            models.CheckConstraint(
                condition=Q(state__in=sorted(map(str, FINAL)), finished_at__isnull=False)
                | (~Q(state__in=sorted(map(str, FINAL))) & Q(finished_at__isnull=True)),
                name="a_final_run_has_an_end",
            ),
        ]

    @property
    def short_id(self) -> str:
        return self.id.hex[:6]

    @property
    def path(self) -> list[str]:
        """The names of the jobs from the root's down to this run's."""
        return [*filter(None, self.above.split("/")), self.job_id]

    @property
    def is_final(self) -> bool:
        return self.state in FINAL

    @property
    def is_one_call(self) -> bool:
        """Whether the run exists only for a single call by an external agent."""
        return self.extent in ONE_CALL

    @property
    def tied_to(self) -> int | None:
        """The id of the person whose agent started the run, with a token that is tied to them."""
        return self.on_behalf_of_id if self.proved_for and self.on_behalf_of_id != self.started_by_id else None

    @property
    def voteless(self) -> str:
        """The accounts that have no vote on this run, each id in angle brackets."""
        return "".join(f"<{each}>" for each in (self.started_by_id, self.on_behalf_of_id) if each) + self.barred

    def was_begun_by(self, account_id: int) -> bool:
        """Return whether the account started the run, had it started on its behalf, or is barred from voting."""
        return f"<{account_id}>" in self.voteless


class Ending(models.Model):
    """A tree that has ended, or has changed since, and that the dashboard has yet to count."""

    root = models.ForeignKey(Run, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")


class StartKey(models.Model):
    """An idempotency key, and the run that it started or joined."""

    account = models.ForeignKey(Account, models.PROTECT, related_name="+", db_index=False)
    key = models.CharField(max_length=64)
    body_digest = models.CharField(max_length=64)
    run = models.ForeignKey(Run, models.PROTECT, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["account", "key"], name="a_key_starts_one_run")]


class Step(QuicklyLoaded):
    """A recorded result that replays return. The result itself is its event's payload, stored once."""

    run = models.ForeignKey(Run, models.PROTECT, related_name="steps", db_index=False)
    frame = models.CharField(max_length=32, blank=True)
    """The key of the phase, task, model's call or external call that it is in. Blank at the top of the job."""
    kind = models.CharField(max_length=8)
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=32)
    writes_before = models.PositiveIntegerField(default=0)
    """Set for a read or the time. If a deploy moves the step past a write, the older result must not be replayed."""
    occurrence = models.PositiveIntegerField()
    call_site = models.TextField(blank=True, default="")
    """Where the job's code used it. It tells apart the uses that differ only in `occurrence`."""
    state = models.CharField(max_length=8)
    tries = models.PositiveSmallIntegerField(default=0)
    due_at = models.DateTimeField(null=True)
    at = models.DateTimeField()
    payload = models.ForeignKey(Payload, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["run", "frame", "kind", "name", "digest", "writes_before", "occurrence"],
                name="a_step_is_recorded_once",
            )
        ]
        indexes = [models.Index(fields=["run", "id"], condition=Q(kind="read"), name="step_recent_reads")]


class Batch(models.Model):
    """Calls that a job proposed together."""

    run = models.ForeignKey(Run, models.PROTECT, related_name="batches", db_index=False)
    first = models.PositiveIntegerField()
    """The position of its first call."""
    size = models.PositiveIntegerField()
    grounds = models.TextField()
    """The evidence for the batch."""

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "first"], name="batches_have_one_order")]


class Call(QuicklyLoaded):
    """One use of a write tool. Reads are steps."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    run = models.ForeignKey(Run, models.PROTECT, related_name="calls", db_index=False)
    position = models.PositiveIntegerField()
    """Its place among the run's writes and children, from 0."""
    carried_key = models.CharField(max_length=36, blank=True)
    """The key that it had on the install that it was imported from."""
    unconfirmed = models.BooleanField(default=False)
    """True if imported while it waited. Nobody is asked about it until the job's code has made it here."""
    batch = models.ForeignKey(Batch, models.PROTECT, null=True, related_name="calls", db_index=False)
    phase = models.TextField(blank=True)
    tool = models.CharField(max_length=100)
    kind = models.CharField(max_length=16)
    state = models.CharField(max_length=16, default=CallState.WAITING)
    target = models.TextField(blank=True, db_index=True)
    target_key = models.CharField(max_length=64, blank=True)
    """The same for every spelling of its target. Only `set_names` sets it and `once_likeness`."""
    once = models.TextField(blank=True)
    once_likeness = models.CharField(max_length=64, blank=True)
    given_digest = models.CharField(max_length=64)
    """The digest of the arguments as the job gave them, before defaults and validators."""
    arguments = models.TextField()
    grounds = models.TextField(blank=True)
    """The evidence for the call."""
    created_at = models.DateTimeField()

    # Counted so that nothing loops for ever.
    expiries = models.PositiveSmallIntegerField(default=0)
    reasks = models.PositiveSmallIntegerField(default=0)
    tries = models.PositiveSmallIntegerField(default=0)
    """Failures in a row of the hook that the call is at."""
    retry_at = models.DateTimeField(null=True)

    ruled_out = models.BooleanField(default=False)
    """True if only an owner's word says that an attempt did not happen. A last lookup is made before it is cleared."""

    # How it ended.
    error = models.CharField(max_length=32, blank=True)
    """The exception that the job gets, if it does not get a receipt."""
    reason = models.TextField(blank=True)
    applied_attempt = models.ForeignKey("Attempt", models.PROTECT, null=True, related_name="+", db_index=False)
    receipt = models.TextField(blank=True)
    receipt_notes = models.TextField(blank=True, default="")
    """What is needed, besides `receipt`, to give the receipt back to the job exactly."""
    receipt_from = models.CharField(max_length=8, blank=True)
    """The source of the receipt: "tool", "lookup", "owner" or "import", or "caller" for an app's own report."""
    read_back = models.CharField(max_length=16, blank=True)
    observed = models.TextField(blank=True)
    settled_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["state", "run"], name="call_by_state"),
            models.Index(fields=["created_at", "id"], name="call_newest"),
            models.Index(fields=["run"], condition=Q(ruled_out=True), name="call_ruled_out"),
            models.Index(fields=["target_key"], name="call_by_target_key"),
            models.Index(fields=["once_likeness"], condition=Q(once_likeness__gt=""), name="call_by_once_likeness"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["run", "position"], name="writes_have_one_order"),
            models.CheckConstraint(
                condition=~Q(state="applied") | (Q(applied_attempt__isnull=False) & ~Q(receipt="")),
                name="an_applied_call_has_a_receipt",
            ),
        ]

    @property
    def key(self) -> str:
        """The idempotency key that the target is given, on every attempt."""
        return self.carried_key or str(self.id)

    @property
    def ran_and_failed(self) -> bool:
        """Whether its caller ran it to an error. Unlike any other failed call, it may have changed something."""
        return self.error == RanAndFailed.__name__

    @property
    def withheld(self) -> dict[str, tuple[codec.Json, codec.Json]]:
        """Each argument that ran with another value than the job asked for, as (asked, ran)."""
        if self.applied_attempt is None:
            return {}
        asked, ran = codec.loads(self.arguments), codec.loads(self.applied_attempt.arguments)
        return {name: (asked[name], ran[name]) for name in scope.changed(asked, ran) if name in asked}

    def set_names(self, target: str, once: str) -> None:
        """Set the call's target and its `once` name, with the keys that their other spellings share."""
        self.target, self.target_key = target, name_keys.of_target(target)
        self.once, self.once_likeness = once, name_keys.likeness(once)


class OutsideCall(models.Model):
    """A call that an external agent made to a toolset. A worker turns it into a step, or a call with the same id."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    run = models.ForeignKey(Run, models.PROTECT, related_name="outside_calls", db_index=False)
    number = models.PositiveIntegerField()
    account = models.ForeignKey(Account, models.PROTECT, related_name="+", db_index=False)
    key = models.CharField(max_length=64)
    body_digest = models.CharField(max_length=64)
    given_digest = models.CharField(max_length=64)
    """The digest of the arguments as they were sent, before defaults and validators."""
    tool = models.CharField(max_length=100)
    arguments = models.TextField()
    reason = models.TextField(blank=True)
    """The agent's own explanation."""
    created_at = models.DateTimeField()
    is_taken = models.BooleanField(default=False)
    failure = models.TextField(blank=True)
    """Why it never reached the gateway."""
    delivered_at = models.DateTimeField(null=True)
    """When an MCP client was first given its result."""
    progress = models.TextField(blank=True, default="")
    """The latest reports of progress from its tool's server, as a JSON list. They are no part of the history."""
    tool_version = models.ForeignKey(ToolVersion, models.PROTECT, null=True, related_name="+", db_index=False)
    """Set if the caller runs the write itself."""
    app_key = models.CharField(max_length=64, blank=True, default="")
    """With a `tool_version`: a digest of the app and the caller's key, which no other account may then use."""
    described = models.TextField(blank=True, default="")
    """With a `tool_version`: the target, the summary and the evidence that the caller gave, as JSON."""

    class Meta:
        indexes = [
            models.Index(fields=["run", "number"], condition=Q(is_taken=False), name="outside_call_untaken"),
            models.Index(fields=["account", "body_digest", "created_at"], name="outside_call_alike"),
            models.Index(fields=["account", "given_digest", "created_at"], name="outside_call_as_sent"),
            models.Index(fields=["created_at", "id"], name="outside_call_newest"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["account", "key"], name="a_key_makes_one_call"),
            models.UniqueConstraint(fields=["app_key"], condition=~Q(app_key=""), name="a_key_is_one_write_of_an_app"),
            models.UniqueConstraint(fields=["run", "number"], name="outside_calls_have_one_order"),
        ]


class Attempt(QuicklyLoaded):
    """One claim of a write, committed before the body may run."""

    call = models.ForeignKey(Call, models.PROTECT, related_name="attempts", db_index=False)
    number = models.PositiveSmallIntegerField()
    state = models.CharField(max_length=16)
    request_id = models.UUIDField(null=True)
    """None if it was made on another install, and imported."""
    arguments = models.TextField()
    approvers = models.TextField()
    comment = models.TextField(blank=True)
    idempotent = models.BooleanField()
    reads_back = models.BooleanField()
    worker = models.CharField(max_length=100)
    started_at = models.DateTimeField()
    deadline = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)
    detail = models.TextField(blank=True)
    may_be_running = models.BooleanField(default=False)
    """Its outcome became unknown by a timeout or a lost lease, and its worker has not said that the body has ended."""
    still_on = models.CharField(max_length=100, blank=True, default="")
    """For a suspected attempt: the worker that still runs the body of a claim which the store has lost."""
    held_until = models.DateTimeField(null=True)
    """Set if a caller runs the body: the end of the caller's lease. `worker` is then the caller's id."""

    class Meta:
        indexes = [models.Index(fields=["worker"], condition=Q(may_be_running=True), name="attempt_running")]
        constraints = [models.UniqueConstraint(fields=["call", "number"], name="an_attempt_is_claimed_once")]

    @property
    def runner(self) -> str:
        """The worker that runs, or ran, the body."""
        return self.still_on or self.worker

    @property
    def is_suspected(self) -> bool:
        """Whether the attempt stands for whatever may have been sent between a backup and its restore."""
        return self.worker == RESTORE


class Target(QuicklyLoaded):
    """Something that writes change, one at a time."""

    name = models.TextField(primary_key=True)
    """The target's key. A target that was held when the store was upgraded from format 1 has that spelling's text."""
    key = models.CharField(max_length=64, blank=True)
    """From `name_keys.of_target`. The target is free only if every row with this key is."""
    holder = models.OneToOneField(Call, models.PROTECT, null=True, related_name="+")
    claims = models.PositiveBigIntegerField(default=0)
    """The number of claims. If it is the same at a claim as when the watched facts were read, no write came between."""

    class Meta:
        indexes = [models.Index(fields=["key"], name="target_by_key")]


class Once(models.Model):
    """A business effect that a call had, or may have had."""

    digest = models.CharField(max_length=64)
    """The digest of the name's plain form. A digest goes on barring a repeat after the run is erased."""
    likeness = models.CharField(max_length=64, blank=True)
    """Shared with the names that look like it. Blank if format 1 had kept only the digest of the name as written."""
    taken_at = models.DateTimeField()
    call = models.ForeignKey(Call, models.PROTECT, related_name="+")
    """A call has two rows if a deploy renamed its effect between its attempts."""
    is_first = models.BooleanField()
    """Rival claims conflict on this field. A restore, import, upgrade or late receipt can add a second holder."""

    class Meta:
        indexes = [models.Index(fields=["likeness"], name="once_by_likeness")]
        constraints = [
            models.UniqueConstraint(fields=["digest", "call"], name="a_call_holds_a_name_once"),
            models.UniqueConstraint(fields=["digest"], condition=Q(is_first=True), name="one_claim_takes_a_name"),
        ]


class Signal(models.Model):
    """A named value that was sent to a run, kept until the job reads it."""

    run = models.ForeignKey(Run, models.PROTECT, related_name="signals")
    name = models.CharField(max_length=100)
    key = models.CharField(max_length=64, blank=True)
    payload = models.ForeignKey(Payload, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")
    sent_at = models.DateTimeField()
    read_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["run", "key"], condition=~Q(key=""), name="a_key_sends_one_signal")
        ]


class Schedule(models.Model):
    """A job's `schedule=`, as the newest worker has it. Its row is locked while its slots are dealt with."""

    job = models.OneToOneField(Job, models.PROTECT, primary_key=True, related_name="schedule")
    terms = models.TextField(blank=True)
    """Blank once the job has none."""
    next_at = models.DateTimeField(null=True)
    """The first slot that has not been dealt with. None while it is paused."""
    paused_by = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+", db_index=False)
    reason = models.TextField(blank=True)
    """Why it is paused."""


class Slot(models.Model):
    """One moment that a schedule named, and what came of it."""

    schedule = models.ForeignKey(Schedule, models.PROTECT, related_name="slots", db_index=False)
    at = models.DateTimeField()
    state = models.CharField(max_length=16)
    reason = models.TextField(blank=True)
    run = models.ForeignKey(Run, models.PROTECT, null=True, related_name="+", db_index=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["schedule", "at"], name="a_slot_comes_once")]


class Worker(models.Model):
    """A worker process, which counts as alive for as long as it keeps renewing `alive_until`."""

    name = models.CharField(primary_key=True, max_length=100)
    offers = models.TextField()
    writes = models.BooleanField()
    invariants = models.CharField(max_length=64)
    """A digest of the invariants that the worker obeys."""
    broker_fault = models.CharField(max_length=20, default="")
    """Why the worker cannot use Redis, if it cannot."""
    stuck = models.TextField(default="{}")
    """The number of the worker's stuck threads, by the name of the code that each is in, as JSON."""
    started_at = models.DateTimeField()
    alive_until = models.DateTimeField()


class Rename(models.Model):
    """One change of a job's name, or of a tool's name within a job. Rules and freezes go on matching the old name."""

    job = models.CharField(max_length=100, blank=True)
    """Blank for a job's rename. For a tool's, the name that its job had at the time."""
    old = models.CharField(max_length=100)
    new = models.CharField(max_length=100)
