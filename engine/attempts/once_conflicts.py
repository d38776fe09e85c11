"""Refuse or question a call when another holds its `once` name, or a name that looks like it."""

from narrows import Duplicate
from narrows_server.approvals.models import Request
from narrows_server.approvals.queries.compiled_reads import votes_on
from narrows_server.engine.execution.interruptions import Objection
from narrows_server.runs.models import Call, Once, Run
from narrows_server.runs.states import CallState


def duplicate_of(call: Call, holder: Call) -> Duplicate:
    """Return the refusal for a call whose name is taken. It uses the call's own spelling, not the holder's."""
    did = "has already been applied" if holder.state == CallState.APPLIED else "may already have been applied"
    return Duplicate(f"{call.once} {did}, by {run_of(holder, told_to=call)}.")


def run_of(holder: Call, *, told_to: Call) -> str:
    """Name the holder's run, but only if everyone who can see the other call's run can see that one too.

    The sentence is stored, and is read later by people and agents whose rights are not known here.
    """
    runs = Run.objects.filter(pk__in=[holder.run_id, told_to.run_id])
    audiences = runs.values_list("root_job", "started_by", "proved_for")
    return f"run {holder.run_id}" if len(set(audiences)) == 1 else "another run"


def require_warned(request: Request, near: list[Once]) -> None:
    """Raise Objection unless everyone who approved the request was warned of each of these near names."""
    if not near:
        return
    if request.grant.rule:
        raise Objection(f"A name that looks like {request.proposal.once} has been taken, so a person must decide.")
    first_vote_at = min(vote.at for vote in votes_on(request.batch_id or request.id))
    taken_since = {held.call_id for held in near if held.taken_at >= first_vote_at}
    if request.batch_id:
        # A batch warns of the near names among its own items, and its approvers chose to keep them.
        together = Request.objects.filter(batch=request.batch_id, call__in=taken_since)
        taken_since -= set(together.values_list("call", flat=True))
    if taken_since:
        raise Objection(f"A name that looks like {request.proposal.once} was taken after this was approved.")
