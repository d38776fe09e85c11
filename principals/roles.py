"""Defines the six roles, and what each may do."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum


class Role(StrEnum):
    OPERATOR = "operator"
    OWNER = "owner"
    AUDITOR = "auditor"
    ADMIN = "admin"
    AGENT = "agent"
    REQUESTER = "requester"


JOB_ROLES = tuple(role for role in Role if role is not Role.ADMIN)
"""The roles that can be held on a single job."""


class Right(Enum):
    """Something that a role lets an account do to a job. Each value is the wording for an error message."""

    SEE = "see"
    START = "start or signal runs of"
    VOTE = "decide requests of"
    CONTROL = "stop, pause or resume work of"
    RESOLVE = "resolve escalations of"
    CHANGE_RULES = "change the rules of"


ROLES_WITH_RIGHT: Mapping[Right, frozenset[Role]] = {
    Right.SEE: frozenset({Role.OPERATOR, Role.OWNER, Role.AUDITOR}),
    Right.START: frozenset({Role.OPERATOR, Role.OWNER, Role.AGENT, Role.REQUESTER}),
    Right.VOTE: frozenset({Role.OPERATOR}),
    Right.CONTROL: frozenset({Role.OPERATOR, Role.OWNER}),
    Right.RESOLVE: frozenset({Role.OWNER}),
    Right.CHANGE_RULES: frozenset({Role.OWNER}),
}


@dataclass(frozen=True)
class Rights:
    """One account's roles, as they were when read."""

    account_id: int
    name: str
    everywhere: frozenset[Role]
    by_job: Mapping[str, frozenset[Role]]
    by_assignee: Mapping[int, frozenset[Role]]
    """The roles in `by_job`, by the account that they were assigned to: this one, or an owner whose deputy it is."""
    acts_for: int | None = None
    """The id of the person to whom the caller's token is tied. The roles are then only on jobs that they may start."""

    def on(self, job: str) -> frozenset[Role]:
        """Return the account's roles on this job, including those that it has on every job."""
        return self.everywhere | self.by_job.get(job, frozenset())

    def may(self, right: Right, job: str) -> bool:
        return bool(ROLES_WITH_RIGHT[right] & self.on(job))

    def jobs(self, right: Right) -> frozenset[str] | None:
        """Return the jobs on which the account has this right, or None if it has the right on every job."""
        if ROLES_WITH_RIGHT[right] & self.everywhere:
            return None
        return frozenset(job for job, roles in self.by_job.items() if ROLES_WITH_RIGHT[right] & roles)

    def assignees(self, right: Right) -> dict[int, frozenset[Role]]:
        """Return the part of `by_assignee` that gives this right."""
        return {
            each: roles & ROLES_WITH_RIGHT[right]
            for each, roles in self.by_assignee.items()
            if roles & ROLES_WITH_RIGHT[right]
        }

    @property
    def roles(self) -> frozenset[Role]:
        """Every role that the account has on any job."""
        return self.everywhere.union(*self.by_job.values())
