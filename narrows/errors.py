"""The exceptions that job code raises and catches."""


class NarrowsError(Exception):
    """The base of every error below."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason


class DefinitionError(NarrowsError):
    """A tool, job or jobs file is declared wrongly."""


class Failed(NarrowsError):
    """A read, a step or a proposal failed. The same failure is raised again on every replay."""

    def __init__(self, reason: str = "", *, error: str = "") -> None:
        super().__init__(reason)
        self.error = error
        """The name of the exception class behind the failure, if there was one."""


class InvalidArguments(Failed):
    """The arguments do not fit the parameters, cannot be stored exactly, or pass a limit."""


class NotAllowed(Failed):
    """A tool was called where it cannot be: outside a run, from a hook, or by a job that does not list it."""


class Refused(NarrowsError):
    """A write did not get its grant, and did not run. Uncaught, the run ends `declined`."""


class Denied(Refused):
    """An approver, or the owner, said no."""


class Returned(Refused):
    """An approver asked for changes; `reason` says which."""


class Revoked(Refused):
    """The grant was withdrawn before it was used."""


class Stale(Refused):
    """Something that the request relied on has changed."""


class Duplicate(Refused):
    """Another call already has this write's `once=` name."""


class Expired(Refused):
    """Nobody decided in time, and the owner chose not to ask again."""


class NotApplied(NarrowsError):
    """Raised by a write's body when it knows that nothing happened. It reaches the job."""


class NotDone(NarrowsError):
    """Raised by a `done_when` check to say why the job is not done."""
