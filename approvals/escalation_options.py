"""Holds what an owner is told about each kind of escalation: what is not known, how to check, and the options."""

from dataclasses import dataclass

from django.db.models import Q

from narrows_server.approvals.models import Escalation
from narrows_server.approvals.states import Choice, EscalationKind, EscalationState
from narrows_server.database import clock
from narrows_server.runs import live_workers
from narrows_server.runs.models import Attempt, Target


@dataclass(frozen=True)
class Option:
    """One answer that an owner can give, with its label and its consequence in words."""

    choice: Choice
    label: str
    consequence: str


@dataclass(frozen=True)
class Guidance:
    """What an owner is told about one kind of escalation."""

    title: str
    not_known: str
    how_to_check: str
    options: tuple[Option, ...]


_STOP = Option(Choice.STOP, "Stop the run", "The run is cancelled and starts nothing more. Nothing is undone.")
_ASK_AGAIN = Option(Choice.ASK_AGAIN, "Ask again", "Operators get a new request, with the facts as they are now.")
_REFUSE = Option(
    Choice.REFUSE, "Refuse the write", "The write does not run. The job is told, and may go on without it."
)
_CONTINUE = Option(Choice.CONTINUE, "Carry on", "The write stays recorded as applied, and the job goes on.")
_RETRY = Option(Choice.RETRY, "Try again", "A worker replays the job from its record. No recorded write runs again.")
_RELEASE = Option(
    Choice.RELEASE,
    "Release the target",
    "Other writes may change this target again. The outcome stays unknown, and this question stays open.",
)
_LOOK_AGAIN = Option(
    Choice.LOOK_AGAIN,
    "Look it up again",
    "A worker asks the target for the key. It sends the write again only if the tool's contract makes that safe.",
)
_APPLIED = Option(
    Choice.APPLIED,
    "It happened",
    "The write is recorded as applied with your receipt, and is not sent again.",
)

_GUIDANCE = {
    EscalationKind.UNKNOWN_OUTCOME: Guidance(
        "Did this write happen?",
        "Whether the target received the write and acted on it.",
        "Look in the target's own records for the write's key, or for its arguments at the time of the attempt.",
        (
            _APPLIED,
            Option(
                Choice.NOT_APPLIED,
                "It did not happen",
                "Operators get a fresh request with the same key. If you are wrong, the write may happen twice.",
            ),
            _LOOK_AGAIN,
            Option(
                Choice.STOP,
                "Stop the run",
                "The run is cancelled. This question stays open, and the target stays held until you answer it.",
            ),
        ),
    ),
    EscalationKind.LATE_RECEIPT: Guidance(
        "A receipt arrived late",
        "Whether the effect happened more than once, or was also made by hand.",
        "Count the effects with the write's key at the target, and undo any extra one there.",
        (_CONTINUE, _STOP),
    ),
    EscalationKind.DRIFT: Guidance(
        "The facts changed before the write",
        "Whether the write is still right, given what changed.",
        "Find out who or what made the change, and whether it is finished.",
        (_ASK_AGAIN, _REFUSE, _STOP),
    ),
    EscalationKind.EXPIRY: Guidance(
        "A request keeps expiring",
        "Whether the write is still wanted.",
        "See that an operator other than the run's starter is on duty, and that a worker is allowed to write.",
        (_ASK_AGAIN, _REFUSE, _STOP),
    ),
    EscalationKind.QUORUM: Guidance(
        "Nobody could approve this request",
        "Whether more people should have a vote, or the write should not happen.",
        "Compare what the request needs with who is an operator of the job. It can still be decided meanwhile.",
        (
            Option(
                Choice.CHECK_AGAIN,
                "Count the approvers again",
                "If enough people have a vote now, the run goes back to waiting for them.",
            ),
            _REFUSE,
            _STOP,
        ),
    ),
    EscalationKind.REPEATED: Guidance(
        "The run keeps proposing what was refused",
        "Why the job does not accept the refusal.",
        "Read the earlier requests and their reasons on the run's page.",
        (_ASK_AGAIN, _STOP),
    ),
    EscalationKind.READ_BACK: Guidance(
        "The write did not read back",
        "Whether the target is slow to show the write, or is not in the state that the receipt claims.",
        "Look at the target itself, and compare it with the receipt.",
        (
            Option(
                Choice.CHECK_AGAIN,
                "Read it back again",
                "A worker looks at the target again. Nothing is written.",
            ),
            _CONTINUE,
            _STOP,
        ),
    ),
    EscalationKind.CHECK: Guidance(
        "The job ended, and is not done",
        "Whether the goal needs more time, or more work than was granted.",
        "Compare what was applied with what was asked, and look at what the check reads.",
        (
            Option(
                Choice.CHECK_AGAIN,
                "Check again",
                "The check starts afresh, with its whole time. Nothing is written.",
            ),
            Option(
                Choice.CLOSE,
                "Close as unverified",
                "The run ends unverified. What was applied stays applied.",
            ),
            _STOP,
        ),
    ),
    EscalationKind.CHANGED_CODE: Guidance(
        "The code no longer fits this run",
        "Whether the change was meant to apply to runs that had already started.",
        "Compare the deployed jobs file with the one that the run started on. Deploy that again to let it finish.",
        (_RETRY, _STOP),
    ),
    EscalationKind.CRASH: Guidance(
        "This run keeps losing its worker",
        "Whether the run itself kills the worker, for example by running out of memory.",
        "Read the logs of the workers named here, and of their hosts, from just after the last recorded step.",
        (_RETRY, _STOP),
    ),
    EscalationKind.STALL: Guidance(
        "This run makes no progress",
        "Whether the job's code is in a loop, or waiting on something with no timeout.",
        "Read the code after the last recorded step. Restart the worker too: the stuck thread runs on.",
        (_RETRY, _STOP),
    ),
    EscalationKind.BUDGET: Guidance(
        "This run has spent its budget",
        "Whether it is close to its end, or going round in circles.",
        "Read its latest steps, and what it says remains, on the run's page.",
        (
            Option(
                Choice.EXTEND, "Extend the budget", "This run goes on from where it stopped. Other runs get no more."
            ),
            _STOP,
        ),
    ),
    EscalationKind.MODEL: Guidance(
        "No model gives a usable reply",
        "Whether the providers will recover, or the models are set up wrongly.",
        "Read why each model failed. Check its name, its price, its key on the workers and its provider's status.",
        (Option(Choice.RETRY, "Try again", "The models are asked again, in order. No reply is bought twice."), _STOP),
    ),
    EscalationKind.RESTORED: Guidance(
        "This write ran after the backup was made",
        "Who approved it, and whether they narrowed it. That part of the history was lost in the restore.",
        "Compare the receipt with the arguments. If less was done, stop the run: the job is told that all of it was.",
        (_CONTINUE, _STOP),
    ),
}


def guidance(kind: str) -> Guidance:
    return _GUIDANCE[EscalationKind(kind)]


def still_running(escalation: Escalation) -> Attempt | None:
    """Return an attempt at the write in question whose body a live worker still runs, and which could still send it."""
    if escalation.kind != EscalationKind.UNKNOWN_OUTCOME:
        return None
    marked = Attempt.objects.filter(call=escalation.call_id, may_be_running=True)
    alive = live_workers.live_workers().values("name")
    return marked.filter(Q(worker__in=alive) | Q(still_on__in=alive) | Q(held_until__gt=clock.now())).first()


def available_options(escalation: Escalation) -> list[Option]:
    """Return the options that the owner may choose from now."""
    if escalation.state != EscalationState.OPEN:
        return []
    offered = guidance(escalation.kind).options
    options = [option for option in offered if option is not _LOOK_AGAIN or escalation.findings.has_lookup]
    if still_running(escalation):
        options = [option for option in options if option.choice is not Choice.NOT_APPLIED]
    if not escalation.run.is_final:
        return options
    options = [_FOR_AN_ENDED_RUN.get(option.choice, option) for option in options if option.choice is not Choice.STOP]
    holds_target = Target.objects.filter(holder__isnull=False, holder=escalation.call_id).exists()
    return [*options, _RELEASE] if escalation.kind == EscalationKind.UNKNOWN_OUTCOME and holds_target else options


_FOR_AN_ENDED_RUN = {
    Choice.NOT_APPLIED: Option(
        Choice.NOT_APPLIED,
        "It did not happen",
        "The write is recorded as not applied, and its target is released.",
    ),
    Choice.CONTINUE: Option(Choice.CONTINUE, "Acknowledge", "The write stays recorded as applied. The run has ended."),
}
