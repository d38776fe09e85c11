"""Reading again what a request relies on."""

from approvals import differences
from approvals.differences import Difference
from approvals.proposal import Basis
from engine.catalog import AnyJob
from engine.hooks import Hooks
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
