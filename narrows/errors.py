"""The exceptions that job code raises and catches."""


class NarrowsError(Exception):
    """The base of every error that job code raises or catches. `reason` says what happened."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason


class DefinitionError(NarrowsError):
    """A tool, job or jobs file is declared wrongly."""


class Failed(NarrowsError):
    """A read, a step or a hook failed, or a write could not be proposed.

    The same failure is raised again on every replay. If the job does not catch it, the run ends `failed`.
    """

    def __init__(self, reason: str = "", *, error: str = "") -> None:
        super().__init__(reason)
        self.error = error
        """The name of the exception class behind the failure, if there was one."""


class InvalidArguments(Failed):
    """The arguments do not fit the parameters, cannot be stored exactly, or exceed a limit."""


class NotAllowed(Failed):
    """A tool was called where it must not be: outside a run, from a hook, or by a job that does not list it."""


class RanAndFailed(Failed):
    """A caller ran the write, and it ended with an error, as a shell command can. It may have done part of its work."""


class Refused(NarrowsError):
    """A write did not get its grant, and did not run. If the job does not catch this, the run ends `declined`.

    The subclass says why: `Denied`, `Returned`, `Revoked`, `Stale`, `Duplicate` or `Expired`.
    """


class Denied(Refused):
    """An approver or the owner said no, or a rule forbids the write."""


class Returned(Refused):
    """An approver asked for changes, which `reason` describes. The job may propose a different write."""


class Revoked(Refused):
    """The grant was withdrawn before it was used."""


class Stale(Refused):
    """A pinned read or a watched fact changed before the write. The job may read it again and propose again."""


class Duplicate(Refused):
    """Another call already has this write's `once=` name."""


class Expired(Refused):
    """Nobody decided in time, and the owner chose not to ask again."""


class NotApplied(NarrowsError):
    """A write had no effect. Raise this from a write's body only when you know that nothing happened.

    It reaches the job. Any other exception from a body is an unknown outcome, which the job never sees.

    Example:
        except psp.Declined as declined:
            raise NotApplied(str(declined)) from None
    """


class NotDone(NarrowsError):
    """The job is not done. Raise this from a `done_when` check, to say why.

    Example:
        raise NotDone(f"{left} cents are left.")
    """


class Pending(NarrowsError):
    """An app's write has no outcome yet. Call it again with the same `key` to go on.

    Example:
        except Pending as pending:
            return JsonResponse({"waiting_at": pending.url}, status=202)
    """

    def __init__(self, reason: str = "", url: str = "", key: str = "") -> None:
        super().__init__(reason)
        self.url = url
        """The page where a person decides."""
        self.key = key
        """The key that was given to `using`, or else the one that was made for this call."""


class OutcomeUnknown(Pending):
    """An app's write was begun, and may or may not have happened. Its lookup or its owner will settle that."""
