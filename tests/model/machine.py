"""People, workers, the clock and the bank, taking turns in any order."""

import sys

from django.db import transaction
from django.db.models import Min
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from narrows_server.approvals.actions.votes_and_grants import Ballot
from narrows_server.approvals.escalation_options import available_options
from narrows_server.approvals.models import Escalation, Freeze, Request
from narrows_server.approvals.states import Decision
from narrows_server.audit.hash_chain import SYSTEM_CHAIN
from narrows_server.audit.models import Event
from narrows_server.database import clock
from narrows_server.engine.actions import freeze_control, run_control, run_start, voting
from narrows_server.runs.models import Call, Run, Target
from tests.model import bank
from tests.model.choices import NARROWER, WIDER, Work, doubts, errands, picks, thens, works
from tests.model.machine_base import MachineBase
from tests.support.history import first_fault

_MOST_OPEN_RUNS = 4
_MOST_ROUNDS = 200
_RIVALS = ["expiry", "expiry", "revoke", "pause", "cancel", "write", "freeze"]


class Machine(MachineBase):
    @initialize(first=st.lists(errands, min_size=2, max_size=3))
    def begin(self, first):
        for errand in first:
            self.start(errand, Work())

    @precondition(lambda self: len(self.open_runs) < _MOST_OPEN_RUNS)
    @rule(errand=errands, then=thens)
    def start(self, errand, then):
        job, accounts = errand
        self.runs.append(run_start.start(self.world.agent, self.world.catalog, job, {"accounts": [*accounts]}).run.id)
        self._sweep(then)

    @precondition(lambda self: self._in_state("pending"))
    @rule(pick=picks, then=works)
    def approve(self, pick, then):
        """After first trying for more than was asked."""
        request = _pick(self._in_state("pending"), pick)
        self._vote(request, Ballot(request.digest, Decision.APPROVE, _pick(WIDER, pick)))
        self.oracle.check(self.bank)
        self.narrow(pick, {}, None, False, then)

    @precondition(lambda self: self._in_state("pending"))
    @rule(
        pick=picks,
        to=st.sampled_from(NARROWER),
        valid_for=st.sampled_from([None, 4, 4, 40]),
        twice=st.booleans(),
        then=thens,
    )
    def narrow(self, pick, to, valid_for, twice, then):
        request = _pick(self._in_state("pending"), pick)
        ballot = Ballot(request.digest, Decision.APPROVE, to, valid_for)
        if self._vote(request, ballot) and twice:
            voting.vote(self.world.operator, self.world.catalog, request.id, ballot, None)
        self._sweep(then)

    # The next three are several steps in one, so that examples spend their length at the hard places.

    @rule(errand=errands, what=st.sampled_from(["a", "b", "deploy"]), then=works)
    def approve_after_a_change(self, errand, what, then):
        if self._has_asked(errand):
            self.change(what, None)
            self.approve(-1, then)

    @rule(errand=errands, to=st.sampled_from(NARROWER), doubt=doubts, then=thens)
    def put_a_write_in_doubt(self, errand, to, doubt, then):
        if self._has_asked(errand):
            self.narrow(-1, to, None, False, doubt)
            self.promises_hold()
            self.wait(15, then)

    @rule(errand=errands, rival=st.sampled_from(_RIVALS), work=works)
    def race_a_claim(self, errand, rival, work):
        """The rival lands after the worker's last look at the grant and the facts, and before its claim."""
        others = len(self.frozen)
        if self._has_asked(errand):
            self.narrow(-1, {}, 4, False, Work("freeze", "before_claim"))
            self.promises_hold()
        if len(self.frozen) == others:
            return
        if rival == "revoke":
            self.revoke(-1, None)
        elif rival in ("pause", "cancel"):
            self.steer(others, rival, None)
        elif rival == "write" and self._has_asked(errand):
            self.approve(-1, Work())
        elif rival == "freeze":
            self._freeze_writes()
        self.thaw(others, 5 if rival == "expiry" else 0, work)

    def _freeze_writes(self):
        freeze_control.freeze(self.world.operator, self.world.catalog, "An incident.")
        self.oracle.froze_writes()

    @precondition(lambda self: self.oracle.writes_frozen)
    @rule(then=thens)
    def lift_freezes(self, then):
        for freeze in Freeze.objects.filter(lifted_at=None):
            freeze_control.lift(self.world.operator, freeze.pk)
        self.oracle.writes_frozen = False
        self._sweep(then)

    @precondition(lambda self: self.requests)
    @rule(pick=picks, how=st.sampled_from([*WIDER, "longer", "approve", "deny", "request_changes"]), then=thens)
    def vote_on_anything(self, pick, how, then):
        request = _pick(self.requests[::-1], pick)
        if isinstance(how, dict):
            ballot = Ballot(request.digest, Decision.APPROVE, how)
        elif how == "longer":
            ballot = Ballot(request.digest, Decision.APPROVE, {}, bank.START_WITHIN + 1)
        else:
            ballot = Ballot(request.digest, Decision(how), reason=f"At step {self.seen['steps']}.")
        self._vote(request, ballot)
        self._sweep(then)

    @precondition(lambda self: self._in_state("granted", "used"))
    @rule(pick=picks, then=thens)
    def revoke(self, pick, then):
        request = _pick(self._in_state("granted") or self._in_state("used"), pick)
        if self._allowed(voting.revoke, self.world.operator, request.id, "No."):
            self.oracle.revoked(request)
        self._sweep(then)

    @precondition(lambda self: self.open_runs)
    @rule(pick=picks, how=st.sampled_from(["pause", "pause", "cancel"]), then=thens)
    def steer(self, pick, how, then):
        run_id = _pick([stepped.run_id for stepped in self.frozen] + self.open_runs, pick)
        if self._allowed(getattr(run_control, how), self.world.operator, run_id):
            (self.oracle.paused if how == "pause" else self.oracle.cancelled).add(run_id)
        self._sweep(then)

    @precondition(lambda self: self.oracle.paused - self.oracle.cancelled)
    @rule(pick=picks, then=thens)
    def resume(self, pick, then):
        run_id = _pick([run for run in self.runs if run in self.oracle.paused - self.oracle.cancelled], pick)
        run_control.resume(self.world.operator, run_id)
        self.oracle.paused.remove(run_id)
        self._sweep(then)

    @rule(seconds=st.sampled_from([1, 5, 5, 15, 15, 15, 50, 130, bank.DECIDE_WITHIN]), then=thens)
    def wait(self, seconds, then):
        self.world.skip(seconds)
        self.bank.deliver()
        self._sweep(then)

    @precondition(lambda self: self.frozen or self._in_state("used"))
    @rule(then=works)
    def outlast_a_lease(self, then):
        self.wait(15, then)

    @rule(what=st.sampled_from(["a", "a", "a", "b", "deploy", "deploy", "outage"]), then=thens)
    def change(self, what, then):
        if what == "deploy":
            self.code, self.old_worker = self.code + 1, self.world.worker
            self.world.deploy(*bank.jobs(self.bank, self.code))
        elif what == "outage":
            self.bank.readable = not self.bank.readable
        else:
            self.bank.status[what] += 1
        self._sweep(then)

    @rule(pick=picks, to_old_worker=st.booleans(), work=works)
    def deliver_a_message_twice(self, pick, to_old_worker, work):
        """Whether or not the run has anything due, and even if another worker holds it."""
        self._plan(work)
        for _ in range(2):
            self._advance(_pick(self.runs[::-1], pick), self.old_worker if to_old_worker else self.world.worker)

    @precondition(lambda self: self.frozen)
    @rule(pick=picks, after=st.sampled_from([0, 0, 5]), work=works)
    def thaw(self, pick, after, work):
        self.wait(after, None)
        self._plan(work)
        self.frozen.remove(stepped := _pick(self.frozen, pick))
        self.stepped = stepped
        stepped.thaw()
        self.frozen += [stepped] if stepped.frozen else []

    @precondition(lambda self: self.escalations)
    @rule(pick=picks, way=picks, mistaken=st.sampled_from([False, False, True]), then=thens)
    def resolve(self, pick, way, mistaken, then):
        escalation = _pick(self.escalations, pick)
        self._resolve(
            escalation, _pick([each.choice for each in available_options(escalation)], way), mistaken=mistaken
        )
        self._sweep(then)

    @invariant()
    def promises_hold(self):
        self.seen["steps"] += 1
        self.oracle.check(self.bank)
        place = self.runs.index
        requests = Request.objects.select_related("call")
        self.requests = sorted(requests, key=lambda row: (place(row.run_id), row.call.position, row.number))
        escalations = Escalation.objects.filter(state="open").select_related("run", "call")
        self.escalations = sorted(escalations, key=lambda row: (place(row.run_id), row.kind, row.created_at))
        self.open_runs = sorted(Run.objects.filter(finished_at=None).values_list("id", flat=True), key=place)

    def teardown(self):
        try:
            if sys.exception() is None:
                self.finish()
        finally:
            for stepped in self.frozen:
                stepped.thaw(kill=True)
            transaction.set_rollback(True)
            self._example.__exit__(None, None, None)

    def _has_asked(self, errand):
        """Whether a request is pending, after starting a run if none was."""
        if not self._in_state("pending") and len(self.open_runs) < 2 * _MOST_OPEN_RUNS:
            self.start(errand, Work())
            self.promises_hold()
        return bool(self._in_state("pending"))

    def finish(self):
        """With no more faults, every run ends or reaches its owner; and once the owner has answered, it ends."""
        self.bank.readable = True
        self.lift_freezes(None)
        while self.frozen:
            self.thaw(0, 0, Work())
        while self.oracle.paused - self.oracle.cancelled:
            self.resume(0, None)
        for _ in range(_MOST_ROUNDS):
            self._sweep(Work())
            self.promises_hold()
            if self._in_state("pending"):
                self.approve(0, Work())
            elif self.escalations:
                self._resolve(self.escalations[0], available_options(self.escalations[0])[0].choice, mistaken=False)
            elif due := Run.objects.aggregate(due=Min("due_at"))["due"]:
                self.wait(due - clock.now(), None)
            else:
                break
        assert not self.open_runs, "Runs never ended"
        assert not Call.objects.filter(state__in=["waiting", "started", "unknown"]), "P3: calls were never settled"
        assert not Target.objects.exclude(holder=None), "A target is still held"
        for run in Run.objects.all():
            last = Event.objects.filter(chain=str(run.id)).latest("number")
            assert (first_fault(run.id), last.number, last.hash) == (None, run.events, run.head)
        assert first_fault(SYSTEM_CHAIN) is None
        self.seen.update(Event.objects.values_list("kind", flat=True))
        self.seen.update(f"escalation {kind}" for kind in Escalation.objects.values_list("kind", flat=True))
        self.seen.update(f"effect {effect.contract.name}" for effect in self.bank.effects)


def _pick(items, number):
    return items[number % len(items)]
