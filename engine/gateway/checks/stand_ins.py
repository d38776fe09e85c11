"""Refuse an argument that passes a stand-in, such as the mask of a secret, on as if it were the value.

Job code is never given a stand-in in a read's or a step's result. A model or an external agent is, and anyone can be
given one in a receipt or an error. The same text can also be genuine, as `[credential]` is in a Git configuration, so
it is refused only where this work has been shown it in place of something.
"""

from datetime import timedelta

from django.db.models import Q

from narrows import InvalidArguments
from narrows.definitions.relaying import ORIGINAL
from narrows.values import codec, stand_ins
from narrows.values.codec import Arguments
from narrows_server.runs.models import Call, Run, Step
from narrows_server.runs.queries import started_as
from narrows_server.runs.states import StepKind

_AGENT_MEMORY = timedelta(days=7)


def require_none(run: Run, tool: str, arguments: Arguments) -> None:
    """Raise InvalidArguments if an argument holds a stand-in that the run has been shown."""
    if not stand_ins.found_in(codec.dumps(arguments)):
        return
    for name, data in arguments.items():
        for stand_in in stand_ins.found_in(codec.dumps(data)):
            if _was_shown(run, stand_in):
                raise InvalidArguments(
                    f"{tool}: {name}: it holds {stand_in}, which was shown in place of a secret or of something that "
                    "could not be stored. That is not the value, so it cannot be passed on."
                )


def _was_shown(run: Run, stand_in: str) -> bool:
    """Return whether the run's tree, or an external agent's recent runs, were given this text in place of a value."""
    if run.extent:
        own = started_as(run.started_by_id, run.tied_to)
        runs = Run.objects.filter(own, updated_at__gte=run.created_at - _AGENT_MEMORY)
    else:
        runs = Run.objects.filter(root=run.root_id)
    given_out = [StepKind.READ, StepKind.STEP, StepKind.PHASE, StepKind.CONTEXT]
    steps = Step.objects.filter(run__in=runs, kind__in=given_out, payload__text__contains=stand_in)
    for text in steps.values_list("payload__text", flat=True).iterator():
        facts = codec.loads(text)
        told = codec.dumps([facts.get(name) for name in ("result", "reason", "items", ORIGINAL)])
        if stand_in in told and stand_in not in facts.get("verbatim", ()):
            return True
    in_reason = Q(reason__contains=stand_in)
    in_receipt = Q(receipt__contains=stand_in) | Q(receipt_notes__contains=stand_in)
    calls = Call.objects.filter(in_receipt | in_reason, run__in=runs).exclude(arguments__contains=stand_in)
    for notes in calls.values_list("receipt_notes", flat=True).iterator():
        if stand_in not in codec.loads(notes or "{}").get("verbatim", ()):
            return True
    children = runs.filter(Q(result__contains=stand_in) | in_reason, depth__gt=0)
    return children.exclude(result_notes__contains=stand_in).exists()
