"""Erases the data that a finished run, its steps and its calls hold. The rows that say what happened stay."""

from django.db.models import CharField, Exists, F, OuterRef, Q
from django.db.models.functions import Cast

from narrows.values import codec
from narrows_server.runs import external_call_queries
from narrows_server.runs.changes import Change
from narrows_server.runs.models import Attempt, Call, Run, StartKey, Step, Target

MARK = "[erased]"
STORED_MARK = codec.dumps(MARK)


def erase(change: Change) -> None:
    run = change.run
    Run.objects.filter(pk=run.id).update(input="{}", given_digest="")
    Run.objects.filter(pk=run.id).exclude(result="").update(result=STORED_MARK)
    run.result_notes = run.reason = run.phase = run.remaining = run.join_key = run.seed = ""
    run.bounds, run.erased_at = "[]", change.now
    Step.objects.filter(run=run.id).delete()
    run.signals.all().delete()
    run.batches.update(grounds="{}")
    # A key stays spent: with its body's digest gone, it is refused if it is sent again.
    StartKey.objects.filter(run=run.id).update(body_digest="")
    run.outside_calls.update(
        arguments="{}",
        reason="",
        described="",
        body_digest="",
        given_digest="",
        progress="",
        failure="Its run has been erased.",
    )
    # A key that was made from the arguments would confirm a guess at them, and refuse the same call for ever.
    run.outside_calls.filter(key__startswith=external_call_queries.DERIVED).update(key=Cast("id", CharField()))
    Attempt.objects.filter(call__run=run.id).update(arguments="{}", comment="", detail="")

    wanted = Call.objects.filter(target_key=OuterRef("key")).exclude(run=run.id)
    awaited = Run.objects.filter(blocked_on=OuterRef("name"))
    own = Target.objects.filter(~Exists(awaited), key__in=run.calls.values("target_key"), holder=None)
    # A row from before an upgrade has its target's text, and no later claim needs it.
    own.filter(~Exists(wanted) | ~Q(name=F("key"))).delete()
    run.calls.exclude(receipt="").update(receipt=STORED_MARK, receipt_notes="")
    run.calls.exclude(observed="").update(observed=STORED_MARK)
    run.calls.update(target=MARK, arguments="{}", once="", given_digest="", grounds="", reason="", phase="")
    run.calls.update(target_key="", once_likeness="")
