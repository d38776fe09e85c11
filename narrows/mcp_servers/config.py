"""Reads and checks the `[servers]` of `narrows.toml`."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator
from pydantic_core import ErrorDetails

from narrows.arguments import narrowing
from narrows.definitions import declaration
from narrows.definitions.write_options import Kind, OnChange
from narrows.errors import DefinitionError
from narrows.text import toml_files
from narrows.values.redaction import Redactor

Name = Annotated[str, AfterValidator(declaration.checked_name)]
Seconds = Annotated[float, Field(strict=True)]
Patterns = list[Annotated[str, Field(min_length=1)]]
"""Texts in which `*` stands for any characters."""

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_WAYS = '"subset", "superset", { lower = 1 }, { higher = 10 }, { toward = "FACT" } or { ordered = ["a", "b"] }'
_ONLY_FOR_WRITES = (
    *("target", "narrow", "summary", "once", "watch", "on_change"),
    *("risk", "identity", "decide_within", "start_within", "depends_on", "not_applied"),
)


def _narrowing(written: object) -> narrowing.Narrowing:
    match list(written.items()) if isinstance(written, dict) else written:
        case "subset":
            return narrowing.Subset()
        case "superset":
            return narrowing.Superset()
        case [("lower", int() | float() as bound)]:
            return narrowing.Lower(to=bound)
        case [("higher", int() | float() as bound)]:
            return narrowing.Higher(to=bound)
        case [("toward", str(fact))]:
            return narrowing.Toward(fact)
        case [("ordered", list(members))]:
            return narrowing.Ordered(*members)
    raise ValueError(f"it must be {_WAYS}")


class DependencyEntry(BaseModel, frozen=True, extra="forbid"):
    """One item of a tool's `depends_on`."""

    env: str = ""
    file: str = ""

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if bool(self.env) == bool(self.file):
            raise ValueError('it must be { env = "NAME" } or { file = "PATH" }')
        return self


class ToolEntry(BaseModel, frozen=True, extra="forbid", arbitrary_types_allowed=True):
    """One tool under `[servers.NAME.tools]`."""

    kind: Kind
    name: Name | None = None
    formerly: Name | list[Name] = []
    description: str | None = None
    timeout: Seconds = 30
    from_token: dict[str, Literal["person"]] = {}
    target: str | None = None
    narrow: dict[str, Annotated[narrowing.Narrowing, BeforeValidator(_narrowing)]] = {}
    summary: str | None = None
    once: str | None = None
    watch: str | None = None
    on_change: OnChange = "ask"
    risk: str | None = None
    identity: str | None = None
    decide_within: Seconds | None = None
    start_within: Seconds | None = None
    depends_on: list[DependencyEntry] = []
    not_applied: Patterns = []

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        write_keys = [key for key in _ONLY_FOR_WRITES if key in self.model_fields_set]
        if self.kind == "read" and write_keys:
            raise ValueError(f'a read has no {write_keys[0]}. If it changes something, give it kind = "write"')
        if self.kind != "read" and self.target is None:
            raise ValueError('a write must say what it changes. Add target, as in target = "repo/{repo_path}"')
        if "on_change" in self.model_fields_set and self.watch is None:
            raise ValueError("on_change needs watch, which names the read whose answer may change")
        return self


class Address(BaseModel, frozen=True, extra="forbid"):
    """How a worker reaches a server. `${NAME}` in `env` and `headers` is read from the worker's environment."""

    command: list[str] = []
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}

    @model_validator(mode="after")
    def _is_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command, for a program, or url, for streamable HTTP")
        if (self.command and self.headers) or (self.url and self.env):
            raise ValueError("env goes with command, and headers with url")
        if any("${" in part for part in (*self.command, self.url)):
            raise ValueError("${NAME} is filled in only in env and headers")
        if self.url and (urlsplit(self.url).scheme not in ("http", "https") or "@" in urlsplit(self.url).netloc):
            raise ValueError("url must begin with http:// or https://, and have no password. Put secrets in headers")
        return self

    def variables(self) -> list[str]:
        """Return the names of the worker's environment variables that the server is given."""
        return [name for text in (*self.env.values(), *self.headers.values()) for name in _VARIABLE.findall(text)]

    def redactor(self) -> Redactor:
        """Return a mask for the values of those variables."""
        return _redactor(tuple(os.environ.get(name, "") for name in self.variables()))

    @staticmethod
    def filled(written: dict[str, str]) -> dict[str, str]:
        """Return `env` or `headers` with each variable's value. Raise ValueError if one is not set."""

        def read(match: re.Match[str]) -> str:
            if not os.environ.get(match[1]):
                raise ValueError(f"{match[1]} is not set in this process's environment")
            return os.environ[match[1]]

        return {name: _VARIABLE.sub(read, text) for name, text in written.items()}


@cache
def _redactor(secrets: tuple[str, ...]) -> Redactor:
    return Redactor(secrets, {})


class Server(Address, frozen=True):
    """One `[servers.NAME]` table."""

    formerly: Name | list[Name] = []
    owner: str | None = None
    description: str = ""
    toolset: Annotated[bool, Field(strict=True)] = True
    tools: dict[str, ToolEntry] = {}
    resources: Patterns = []
    prompts: Patterns = []

    @model_validator(mode="after")
    def _has_clients_for_what_it_offers(self) -> Self:
        if (self.resources or self.prompts) and not self.toolset:
            raise ValueError("resources and prompts are offered only to MCP clients, so they need toolset = true")
        return self

    @property
    def address(self) -> Address:
        return Address(**{name: getattr(self, name) for name in Address.model_fields})


class _File(BaseModel):
    servers: dict[Name, Server] = {}


def path() -> Path | None:
    """Return the file that NARROWS_CONFIG names, or else `narrows.toml` if it exists, or else None."""
    named = os.environ.get("NARROWS_CONFIG", "").strip()
    found = Path(named or "narrows.toml").expanduser().resolve()
    return found if named or found.exists() else None


def read(file: Path) -> dict[str, Server]:
    """Return the file's servers by name. Raise DefinitionError if the file is missing or wrong."""
    try:
        return toml_files.read(file.read_bytes(), _File, _advice).servers
    except OSError as error:
        raise DefinitionError(f"{file} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise DefinitionError(f"{file}: {error}") from None


def _advice(fault: ErrorDetails) -> str:
    place: tuple[Any, ...] = fault["loc"]
    if fault["type"] == "extra_forbidden":
        tables: dict[int, type[BaseModel]] = {3: Server, 5: ToolEntry}
        return toml_files.nearest_key(place[-1], tables.get(len(place), DependencyEntry).model_fields)
    if fault["type"] == "missing" and place[-1] == "kind":
        return 'Give kind = "read", "write" or "destructive".'
    if fault["type"] == "list_type" and place[-1] in ("resources", "prompts", "not_applied"):
        return 'Write it as a list of patterns, in which * stands for any text. ["*"] matches everything.'
    if fault["type"] == "list_type":
        return 'Write it as ["program", "argument"].'
    if fault["type"] == "model_type" and len(place) == 4:
        return 'Write it as { kind = "read" }.'
    return ""
