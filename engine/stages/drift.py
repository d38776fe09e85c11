"""Reading again what a request relies on."""

from approvals import differences
from approvals.differences import Difference
from approvals.models import Escalation, Request
from approvals.proposal import Basis, Proposal
from approvals.states import EscalationKind
from engine.catalog import AnyJob
from engine.hooks import Hooks
from narrows.codec import Arguments
from narrows.terms import OnChange


class Objection(Exception):
    """A reason not to use a grant. `reaction` applies only if it is still unspent."""

    def __init__(self, why: str, reaction: OnChange = "ask", changes: list[Difference] | None = None) -> None:
        super().__init__(why)
        self.why, self.reaction, self.changes = why, reaction, changes or []


def check_pins(hooks: Hooks, job: AnyJob, basis: Basis) -> None:
    changes = []
    for pin in basis.unchanged:
        changes += differences.between(pin.value, hooks.reread(job, pin.tool, pin.arguments), pin.tool)
    if changes:
        raise Objection(f"What the job read has changed: {differences.sentence(changes)}.", "raise", changes)


def check_facts(pinned: Arguments, facts: Arguments, reaction: OnChange) -> None:
    if changes := differences.between(pinned, facts):
        raise Objection(f"A watched fact changed: {differences.sentence(changes)}.", reaction, changes)


def check_since(previous: Request, proposal: Proposal) -> None:
    """Asking again, say after an expiry, must not slip a change past a tool that wants more than a new vote."""
    about_it = Escalation.objects.filter(call=previous.call_id, kind=EscalationKind.DRIFT)
    questions = about_it.filter(created_at__gte=previous.changed_at)
    if proposal.on_change != "ask" and not any(question.findings.changes for question in questions):
        check_facts(previous.proposal.facts, proposal.facts, proposal.on_change)
