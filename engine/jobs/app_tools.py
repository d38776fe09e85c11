"""Builds an app's tools from what its callers have declared, so that the gateway treats them like any other.

Such a tool has no code on the server. Its hooks are questions to the caller, and its body is a claim that the caller
is handed. Whenever the caller is needed and is not there, `CallerNeeded` is raised.
"""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from string import Formatter
from typing import Any, NoReturn, Protocol

from narrows import Idempotent, InvalidArguments, Job, Toolset, WriteTool
from narrows.apps.protocol import Answer, Claim, DeclaredNarrowing, DeclaredTool
from narrows.arguments.narrowing import Narrowing, Toward
from narrows.arguments.parameters import Parameter, Parameters
from narrows.arguments.scope import Scope
from narrows.definitions.hooks import Hook, Template
from narrows.definitions.tools import Declaration, HookName
from narrows.definitions.write_options import WriteOptions
from narrows.pinning.fingerprints import Fingerprint
from narrows.values import codec, round_trip
from narrows.values.codec import Arguments
from narrows_server.approvals.proposal_schema import EvidenceItem, Stored
from narrows_server.engine.jobs.catalog import Catalog
from narrows_server.runs import app_queries
from narrows_server.runs.models import OutsideCall, Run
from narrows_server.runs.states import Extent

CALLER = "caller"
"""The need of a run that waits for its caller. No worker offers it."""


class CallerNeeded(Exception):
    """The call cannot go on until its caller comes, or answers a question."""


class Caller(Protocol):
    """A caller that is waiting on an API request while its run is executed."""

    declared: DeclaredTool
    claim: Claim | None
    """Set if the caller is ready to run the body."""

    def answer(self, hook: HookName, arguments: Arguments) -> Answer:
        """Return what the caller's hook gave. Raise CallerNeeded, having noted the question, if it has yet to run."""

    def lookup_asked_at(self) -> datetime | None:
        """Return a time before the lookup that the caller has answered began, if it has answered one."""


class Described(Stored, frozen=True):
    """What a caller says of one call, where a worker would have asked the tool's code."""

    key: str = ""
    """The caller's own name for the write, by which its owner can find it in the application."""
    target: str = ""
    once: str = ""
    summary: str = ""
    decimals: list[str] = []
    evidence: list[EvidenceItem] = []


class CallerTool(WriteTool[Any, Any]):
    """A write that its caller runs, as it is for one call."""

    def __init__(
        self, declared: DeclaredTool, external_call: OutsideCall | None = None, caller: Caller | None = None
    ) -> None:
        """With no `external_call`, the tool only describes itself, as on its app's page."""
        # A call keeps the name that it was made under, and rules on either name apply to it.
        name = external_call.tool if external_call else declared.name
        parameters = _DeclaredParameters(name, declared)
        super().__init__(
            Declaration(_runs_in_the_caller, name, "", declared.description, parameters, round_trip.ANYTHING, {}, ""),
            declared.kind,
            _options(declared, name),
        )
        self.caller = caller
        self.is_a_python_function = f"the tool {declared.name}" in declared.pinned
        self.described = Described.parse(external_call.described if external_call and external_call.described else "{}")
        self.on_change, self.settles = declared.on_change, declared.settles
        # A read-back needs the receipt, so that it is never asked for only as a hint.
        self.hooks = {hook: Hook(_runs_in_the_caller, ["receipt"], stands_for="") for hook in declared.hooks}
        self.terms.narrowings = {name: _Narrowing(each) for name, each in declared.narrow.items()}
        self.terms.target = _Stated(self.described.target)
        self.terms.once = _Stated(self.described.once) if self.described.once else None
        asked = codec.loads(external_call.arguments) if external_call else {}
        self.terms.summary = _Summary(declared, self.described, asked)
        own = declared.model_dump(mode="json", exclude={"pinned", "formerly"}, exclude_defaults=True)
        self._pinned = Fingerprint.of({**declared.pinned, f"the declaration of {declared.name}": own}, {})

    def require_caller(self) -> Caller:
        if self.caller is None:
            raise CallerNeeded
        return self.caller

    def require_claim(self) -> Claim:
        """Return the claim of a caller that is ready to run the body."""
        claim = self.require_caller().claim
        if claim is None:
            raise CallerNeeded
        return claim


class AppToolset(Toolset):
    """An app, as a job. Unlike other toolsets, it may have no tool yet."""

    def __init__(self, name: str, owner: str, tools: list[CallerTool]) -> None:
        Job.__init__(self, _no_input, tools, owner or None, name, None, None, None, ())
        self.place, self.description = "", "An app. Its callers declare its tools, and run them once they are granted."


def catalog_for(run: Run, loaded: Catalog, caller: Caller | None = None) -> Catalog:
    """Return the catalog that has the run's job: the loaded one, or for an app's run one with just that call's tool."""
    if run.extent != Extent.CALLER:
        return loaded
    external_call = OutsideCall.objects.select_related("tool_version").get(run=run.id)
    assert external_call.tool_version
    declared = caller.declared if caller else DeclaredTool.model_validate_json(external_call.tool_version.text)
    return Catalog([AppToolset(run.job_id, "", [CallerTool(declared, external_call, caller)])])


def key_of(run: Run) -> str:
    """Return the key that an app's caller gave its write, or "" if it gave none or the run is not an app's."""
    described = run.outside_calls.values_list("described", flat=True).first() if run.extent == Extent.CALLER else ""
    return Described.parse(described or "{}").key


def with_apps(loaded: Catalog) -> Catalog:
    """Return the loaded jobs and every app, each with the latest version of its tools. This is for pages and checks."""
    tools: dict[str, list[CallerTool]] = {}
    for version in app_queries.latest_versions():
        tools.setdefault(version.app_id, []).append(CallerTool(DeclaredTool.model_validate_json(version.text)))
    apps = app_queries.all_apps()
    return loaded.including(AppToolset(app.job_id, app.job.owner, tools.get(app.job_id, [])) for app in apps)


def check_narrowings(declared: DeclaredTool, arguments: Arguments) -> None:
    """Raise ValueError unless each argument can narrow in the way that is declared for it."""
    for name, narrowing in declared.narrow.items():
        given = arguments.get(name)
        if name not in declared.parameters:
            raise ValueError(f"narrow names {name!r}, which is not a parameter.")
        if narrowing.rule in ("subset", "superset") and not isinstance(given, list | None):
            raise ValueError(f"{name} must be a list to narrow by {narrowing.rule}.")
        if narrowing.rule == "toward" and not (narrowing.bound and "watch" in declared.hooks):
            raise ValueError(f"{name} narrows toward a fact, so it needs the fact's name as bound, and a watch hook.")
        if narrowing.rule in ("lower", "higher") and not _is_number(narrowing.bound):
            raise ValueError(f"{name} needs a number as its bound.")
        is_numeric = narrowing.number and (given is None or _is_number(given))
        if narrowing.rule in ("lower", "higher", "toward") and not is_numeric:
            raise ValueError(f"{name} must be a number, with its type in number, to narrow by {narrowing.rule}.")


def _is_number(value: object) -> bool:
    try:
        return Decimal(str(value)).is_finite()
    except ArithmeticError:
        return False


def _runs_in_the_caller(receipt: object = None) -> NoReturn:
    raise CallerNeeded


def _no_input() -> None:
    """Stand in for the body of an app, whose runs take no input."""


def _options(declared: DeclaredTool, name: str) -> WriteOptions:
    return WriteOptions(
        target=name,
        retry=Idempotent(declared.retry.window) if declared.retry else None,
        timeout=declared.timeout,
        version=declared.version,
        risk=declared.risk,
        identity=declared.identity,
        decide_within=declared.decide_within,
        start_within=declared.start_within,
        formerly=[each for each in (*declared.formerly, declared.name) if each != name],
    )


class _DeclaredParameters(Parameters):
    """Parameters of which only the names are checked here. The caller has their types, and checks what it runs."""

    def __init__(self, owner: str, declared: DeclaredTool) -> None:
        self._owner = owner
        self._parameters = {
            name: Parameter(name, Any, round_trip.ANYTHING, schema, None)
            for name, schema in declared.parameters.items()
        }

    def normalise(self, given: Mapping[str, Any], *, stored: bool = False) -> Arguments:
        if given.keys() != self.keys():
            known = codec.shorten(", ".join(self) or "none", 500)
            raise InvalidArguments(f"{self._owner} needs one argument for each of its parameters: {known}.")
        return self._within_limit(dict(given))

    def receive(self, sent: Mapping[str, Any]) -> Arguments:
        return self.normalise(sent)

    def decode(self, arguments: Arguments) -> dict[str, object]:
        return dict(self.normalise(arguments))


class _Narrowing(Narrowing):
    def __init__(self, declared: DeclaredNarrowing) -> None:
        self._declared = declared

    def __repr__(self) -> str:
        return self._declared.rule

    def scope(self, annotation: Any, facts: Arguments) -> Scope:
        declared = self._declared
        bound = Toward(str(declared.bound)).scope(Decimal, facts).bound if declared.rule == "toward" else declared.bound
        return Scope(rule=declared.rule, number=declared.number, bound=bound, members=declared.members)


class _Stated(Template):
    """A target or a `once` name that the caller has worked out."""

    def __init__(self, text: str) -> None:
        self._template, self.needs, self.source, self.pattern = text, (), "", "what its caller names"

    def render(self, values: Mapping[str, object]) -> str:
        return str(self._template)


class _Summary(_Stated):
    """The caller's headline for the call as it was asked, and the declared one for a narrowed call."""

    def __init__(self, declared: DeclaredTool, described: Described, asked: Arguments) -> None:
        super().__init__(described.summary)
        self._declared, self._asked = declared, asked
        self._plain = f"{declared.name.replace('_', ' ').strip().capitalize()}: {described.target}"

    def render(self, values: Mapping[str, object]) -> str:
        if self._template and values == self._asked:
            return super().render(values)
        if self._declared.summary is None:
            return self._plain
        return summary_template(self._declared).render(values)


def summary_template(declared: DeclaredTool) -> Template:
    """Return the declared summary. Raise ValueError if it does more than name parameters, as it runs on the server."""
    pattern = declared.summary or ""
    for _, field, spec, conversion in Formatter().parse(pattern):
        if field is not None and (field not in declared.parameters or not field.isidentifier() or spec or conversion):
            raise ValueError("summary can only name parameters, as in {cents}.")
    return Template("summary", pattern, declared.parameters)
