"""Holds the jobs that this process has loaded, and names what a worker offers and a waiting run needs.

An offer and a need are strings. A run that is parked with a need goes to a worker that offers the same string.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from django.conf import settings

from narrows import DefinitionError, Job, WriteTool
from narrows.definitions.jobs import Member
from narrows.pinning import fingerprints
from narrows.values import codec
from narrows_server.engine.jobs import job_code

AnyJob: TypeAlias = Job[Any, Any]
AnyWrite: TypeAlias = WriteTool[Any, Any]

WRITES = "writes"
"""Offered by a worker that is allowed to write."""


def job_need(job: str, *, is_toolset: bool = False) -> str:
    return f"{'toolset' if is_toolset else 'job'}:{job}"


def tool_need(job: str, tool: str) -> str:
    return f"tool:{job}/{tool}"


def version_need(job: str, fingerprint: str) -> str:
    """Return the offer of a worker that has this version of a write, and is allowed to write."""
    return f"write:{job}/{fingerprint}"


def version_offer(job: str, fingerprint: str) -> str:
    """Return the offer of a worker that has this version of a write, whether or not it is allowed to write."""
    return f"version:{job}/{fingerprint}"


def job_version_offer(job: str, fingerprint: str) -> str:
    """Return the offer of a worker that has this version of a job's own code."""
    return f"code:{job}/{fingerprint}"


def job_version_need(job: str, fingerprint: str) -> str:
    """Return the offer of a worker that has this version of a job's own code, and is allowed to write."""
    return f"writing-code:{job}/{fingerprint}"


def schedule_offer(job: AnyJob) -> str:
    return f"schedule:{job.name}/{codec.digest(schedule_terms(job))[:32]}"


def schedule_terms(job: AnyJob) -> str:
    return job.schedule.text() if job.schedule else ""


class Catalog(Mapping[str, AnyJob]):
    """The loaded jobs and all their descendants, by name."""

    def __init__(self, jobs: Iterable[AnyJob] = ()) -> None:
        self._jobs: dict[str, AnyJob] = {}
        for job in dict.fromkeys(each for listed in jobs for each in (listed, *listed.descendants())):
            job.check_definition()
            other = self._jobs.setdefault(job.name, job)
            if other is not job:
                raise DefinitionError(f"{job.place}: job {job.name}: {other.place} has the same name. Rename one.")
        _check_former_names(self._jobs)
        for job in self._jobs.values():
            _check_former_names(job.tools)
        fingerprints.use_key(settings.SECRET_KEY)
        # Fingerprints are taken now, when every file has been imported and no run has changed anything.
        self.refresh()

    def __getitem__(self, name: str) -> AnyJob:
        return self._jobs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._jobs))

    def __len__(self) -> int:
        return len(self._jobs)

    def including(self, jobs: Iterable[AnyJob]) -> "Catalog":
        """Return a catalog that has these jobs too, wherever their names are free."""
        both = Catalog()
        both._jobs = {job.name: job for job in jobs} | self._jobs
        return both

    def write(self, job: str, tool: str) -> AnyWrite | None:
        """Return the job's write tool of this name, or None."""
        return self[job].writes.get(tool) if job in self else None

    def refresh(self) -> list[str]:
        """Read again what the writes depend on, and return their fingerprints."""
        return [tool.refresh() for job in self.values() for tool in job.writes.values()]

    def owners(self) -> dict[str, str]:
        return {name: job.owner for name, job in self.items()}

    def offers(self, *, writes: bool) -> frozenset[str]:
        """Return everything that a run may need and that a worker with these jobs has."""
        offered = {WRITES} if writes else set()
        for name, job in self.items():
            offered |= {job_need(name, is_toolset=job.is_toolset), schedule_offer(job)}
            offered |= {tool_need(name, tool) for tool in job.tools}
            offered |= {version_offer(name, tool.fingerprint) for tool in job.writes.values()}
            if writes:
                offered |= {version_need(name, tool.fingerprint) for tool in job.writes.values()}
            if not job.is_toolset:
                version = (name, job_code.of(job).fingerprint)
                offered.add(job_version_offer(*version))
                if writes:
                    offered.add(job_version_need(*version))
        return frozenset(offered)


def _check_former_names(members: Mapping[str, Member]) -> None:
    """Raise DefinitionError if a name, present or former, would belong to two of these jobs or tools."""
    holders = dict(members)
    for member in members.values():
        for name in member.formerly:
            other = holders.setdefault(name, member)
            if other is not member:
                raise DefinitionError(
                    f"{member.place}: {member.name} was formerly {name}, and {other.place} uses that name too. "
                    "Rules go on matching a former name, so give the other one a name that has not been used."
                )
