"""Works out what a run may call: the tools that its job lists, within what every job and task above it allows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from narrows import InvalidArguments, Job, NotAllowed
from narrows.definitions import limited
from narrows.definitions.jobs import Member
from narrows.definitions.limited import Only
from narrows.values import codec
from narrows.values.codec import Arguments
from narrows_server.approvals.proposal_schema import Stored
from narrows_server.engine.jobs.catalog import AnyJob, Catalog
from narrows_server.runs.models import Run


class Bound(Stored, frozen=True):
    """The limits that one job or task, named in `by`, puts on the calls made under it."""

    by: str
    tools: list[str] | None = None
    """The tools that may be called, or None for no limit. Jobs are not listed, since they act only through tools."""
    only: Only = {}

    @classmethod
    def of(cls, job: AnyJob) -> "Bound":
        return cls(by=f"the job {job.name}", tools=sorted(job.tools), only=job.toolbox.only)


@dataclass(frozen=True)
class AllowedTools:
    """What a run may call: its job's tools and children, within every bound."""

    job: AnyJob
    bounds: Sequence[Bound]
    person: str
    """The run's `proved_for`, which every argument that comes from the token must equal."""

    @classmethod
    def of(cls, run: Run, job: AnyJob, catalog: Catalog) -> "AllowedTools":
        """Return what the run's ancestors both allowed when it started and allow now, so a deploy cannot widen it."""
        at_start = map(Bound.model_validate, codec.loads(run.bounds))
        now = (Bound.of(catalog[name]) for name in run.path if name in catalog)
        return cls(job, (), run.proved_for).within(*at_start, *now)

    def within(self, *more: Bound) -> "AllowedTools":
        """Return a copy that is held to these bounds as well."""
        return replace(self, bounds=list({bound.text(): bound for bound in (*self.bounds, *more)}.values()))

    def text(self) -> str:
        """Return the bounds as a child run stores them."""
        return codec.dumps([bound.data() for bound in self.bounds])

    def lists(self, member: Member) -> bool:
        return self.job.toolbox.members.get(member.name) is member

    def withheld_by(self, member: Member) -> str | None:
        """Return the name of the first bound that leaves the tool out, or None."""
        leaving_out = (b.by for b in self.bounds if b.tools is not None and member.name not in b.tools)
        return None if isinstance(member, Job) else next(leaving_out, None)

    def choices(self, member: Member) -> Iterable[list[Arguments]]:
        """Return the arguments that the tool is limited to, for each bound that limits it."""
        return (bound.only[member.name] for bound in self.bounds if member.name in bound.only)

    def require_listed(self, member: Member) -> None:
        if not self.lists(member):
            raise NotAllowed(f"The job {self.job.name} called {member.name}, which it does not list. Add it to tools=.")

    def require(self, member: Member, arguments: Arguments) -> None:
        """Raise NotAllowed unless the run may make this call with these arguments."""
        name = member.name
        self.require_listed(member)
        if by := self.withheld_by(member):
            raise NotAllowed(f"{self.job.name} called {name}, and is a child of {by}, which does not list that tool.")
        try:
            member.parameters.require_for(arguments, self.person)
        except InvalidArguments as error:
            raise NotAllowed(error.reason) from None
        for bound in self.bounds:
            if name in bound.only and not limited.fits(member.parameters, arguments, bound.only[name]):
                allowed = limited.sentence(member.parameters, bound.only[name])
                raise NotAllowed(f"{name} is limited by {bound.by} to {allowed}.")
