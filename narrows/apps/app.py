"""`App`, which gates functions where they are: each call waits for a grant, and then runs in the calling process."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, overload
from uuid import UUID

from narrows.apps import conversation, performing
from narrows.apps.connection import Connection
from narrows.apps.conversation import CallOptions
from narrows.apps.declaring import AppTool
from narrows.apps.gated import AppWrite, AsyncAppWrite, checked_wait
from narrows.client.responses import CallStatus
from narrows.definitions import declaration
from narrows.definitions.write_options import Kind, WriteOptions
from narrows.errors import DefinitionError
from narrows.pinning.values import Pinned
from narrows.text.durations import Duration

P = ParamSpec("P")
R = TypeVar("R")


class _Decorator(Protocol):
    @overload
    def __call__(self, body: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncAppWrite[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, body: Callable[P, R], /) -> AppWrite[P, R]: ...


class App(Pinned):
    """An application whose own functions wait for a grant before they run. `narrows app add NAME` makes its token.

    `url` and `token` default to NARROWS_URL and NARROWS_TOKEN, which are read at the first call. `wait` is how long a
    call waits for a decision before it raises `Pending`. By default it waits until there is one.

    Example:
        app = App("billing")

        @app.write(target="payment/{payment_id}", local=["db"])
        def refund(db: Session, payment_id: str, cents: Annotated[int, Lower(to=1)]) -> dict: ...
    """

    # Its address, its token and its patience say nothing of what a body does, and may differ between processes.
    is_only_a_name = True

    def __init__(
        self, name: str, *, url: str | None = None, token: str | None = None, wait: Duration | None = None
    ) -> None:
        try:
            self.name = declaration.checked_name(name)
            self._options = CallOptions(wait=checked_wait(wait))
        except ValueError as error:
            raise DefinitionError(f"App: {error}") from None
        self.connection = Connection(self.name, url, token)
        self.writes: dict[str, AppWrite[..., Any] | AsyncAppWrite[..., Any]] = {}
        """The functions that it gates, by name."""

    def __repr__(self) -> str:
        return f"<app {self.name}>"

    def pinned_as(self) -> object:
        return self.name

    def write(self, body: None = None, /, *, local: Sequence[str] = (), **options: Unpack[WriteOptions]) -> _Decorator:
        """Gate a function that changes something. It takes the options and hooks of `tool.write`.

        `local` names the parameters that are passed through, such as a database session. They are never shown, stored
        or offered to a model.
        """
        return self._decorator("write", body, local, options)

    def destructive(
        self, body: None = None, /, *, local: Sequence[str] = (), **options: Unpack[WriteOptions]
    ) -> _Decorator:
        """Gate a function whose change cannot be undone, and is shown as such. It takes the options of `write`."""
        return self._decorator("destructive", body, local, options)

    def look_up(self, **local: object) -> list[CallStatus]:
        """Run the `lookup` of each of this app's writes whose outcome is unknown, and return what each has become.

        This runs no body. Call it when the application starts, to settle what a crash has left. `local` gives the
        values that the lookups take.
        """
        return performing.blocking(self.connection, conversation.look_up_all(self.connection, local))

    async def alook_up(self, **local: object) -> list[CallStatus]:
        """Do the same as `look_up`, with asyncio."""
        return await performing.awaiting(self.connection, conversation.look_up_all(self.connection, local))

    def wait_for_decision(self, call: UUID | str, timeout: Duration | None = None) -> bool:
        """Wait until the call with this id needs no person, and return False if the timeout comes first.

        This runs nothing. Use it to learn when to resume an agent that has paused.
        """
        script = conversation.wait_for_decision(self.connection, call, checked_wait(timeout))
        return performing.blocking(self.connection, script)

    async def await_decision(self, call: UUID | str, timeout: Duration | None = None) -> bool:
        """Do the same as `wait_for_decision`, with asyncio."""
        script = conversation.wait_for_decision(self.connection, call, checked_wait(timeout))
        return await performing.awaiting(self.connection, script)

    def _decorator(self, kind: Kind, body: Any, local: Sequence[str], options: WriteOptions) -> _Decorator:
        def declare(body: Any, /) -> Any:
            with declaration.declaring("tool", body):
                tool = AppTool(body, kind, local, options)
                self.connection.add(tool)
            gated = AsyncAppWrite if tool.is_async else AppWrite
            self.writes[tool.name] = gated(self.connection, tool, self._options)
            return self.writes[tool.name]

        if body is not None:
            # Used without parentheses: declaring it raises the error that asks for a target.
            declare(body)
        return declare
