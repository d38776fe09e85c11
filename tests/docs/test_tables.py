"""The docs' tables and links say what the code does."""

import re
from dataclasses import asdict
from http import HTTPStatus

import pytest
from django.utils.text import slugify
from prometheus_client.metrics import MetricWrapperBase

from narrows import client, problems
from narrows.definitions.write_options import WriteOptions
from narrows.limits import Limits, setting_for
from narrows.mcp_servers import config
from narrows_server.approvals import escalation_options
from narrows_server.approvals.queries.items import ItemState
from narrows_server.approvals.states import REQUEST_MOVES, EscalationKind, RequestState
from narrows_server.console.api.routes import api
from narrows_server.console.cli import main
from narrows_server.engine.monitoring import metrics
from narrows_server.engine.monitoring.install_metrics import InstallCollector
from narrows_server.principals.roles import ROLES_WITH_RIGHT, Right, Role
from narrows_server.runs.states import RUN_MOVES, CallState, RunState, Wait
from tests.support.manual import samples, table
from tests.support.programs import ROOT

REFERENCE = "docs/reference.md"


def in_source(pattern, *globs):
    return {found for glob in globs for path in ROOT.glob(glob) for found in re.findall(pattern, path.read_text())}


@pytest.mark.parametrize(
    ("page", "heading", "names"),
    [
        (REFERENCE, "States of a run", RunState),
        (REFERENCE, "What a run waits for", Wait),
        (REFERENCE, "States of a request", RequestState),
        (REFERENCE, "States of a batch's item", ItemState),
        (REFERENCE, "States of a call", CallState),
        (REFERENCE, "Commands", [name for name, command in main.commands.items() if not command.hidden]),
        ("docs/jobs.md", "Declare tools", WriteOptions.__annotations__),
        ("docs/mcp.md", "Configure a server", config.Server.model_fields),
        ("docs/mcp.md", "Configure a tool", config.ToolEntry.model_fields),
    ],
)
def test_a_table_lists_every_name_and_no_other(page, heading, names):
    assert table(page, heading).keys() == set(names)


def test_the_clients_methods():
    for name, [listed] in table("docs/toolsets.md", "Call a tool from Python").items():
        assert set(listed.split(", ")) == {each for each in vars(getattr(client, name)) if not each.startswith("_")}


def test_settings_and_their_defaults():
    rows = table(REFERENCE, "Settings")
    read = in_source(r'environment\.\w+\("([A-Z_]+)"', "console/settings.py")
    read_elsewhere = {"HOME", "CONFIG", "TOKEN", "MODELS", "SECRET_NAMES", "HOOK_WAIT_SECONDS"}
    assert rows.keys() == {f"NARROWS_{name}" for name in read | read_elsewhere}
    for name, default in in_source(r'environment\.number\("([A-Z_]+)", (\d+)', "console/settings.py"):
        assert rows[f"NARROWS_{name}"][0] == default
    for name, default in in_source(r'(?:choice|text)\("([A-Z_]+)", "([^"]+)"', "console/*.py"):
        assert rows[f"NARROWS_{name}"][0] == default


def test_limits_and_their_defaults():
    documented = {name: row[0] for name, row in table(REFERENCE, "Limits").items()}
    assert documented == {setting_for(name): f"{value:,}" for name, value in asdict(Limits()).items()}


def test_metrics_and_their_labels(world):
    own = [each for each in vars(metrics).values() if isinstance(each, MetricWrapperBase)]
    served = {each._name: each._labelnames for each in own}
    served |= {
        each.name + "_total" * (each.type == "counter"): each._labelnames for each in InstallCollector().collect()
    }
    documented = table("docs/monitoring.md", "Metrics")
    assert {name: tuple(re.findall(r"\w+", row[1])) for name, row in documented.items()} == served


def test_escalations_and_their_choices():
    documented = {kind: row[1].split(", ") for kind, row in table("docs/escalations.md", "Escalations").items()}
    assert documented == {
        kind: [way.choice for way in escalation_options.guidance(kind).options] for kind in EscalationKind
    }


def test_roles_and_their_rights():
    yes = {
        role: [cell in ("Yes", "The job's runs") for cell in row]
        for role, row in table("docs/operating.md", "Accounts").items()
    }
    assert yes == {role: [role in ROLES_WITH_RIGHT[right] for right in Right] for role in Role}


def test_routes():
    paths = api.get_openapi_schema(path_prefix="")["paths"]
    served = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert table("docs/api.md", "Routes").keys() == served


def test_error_codes():
    sources = (
        "engine/actions/*.py",
        "engine/callers/*.py",
        "engine/continuations/*.py",
        "*/queries.py",
        "console/api/*.py",
        "console/shared/paging.py",
    )
    raised = in_source(r'(?:(?:Invalid|Conflict|NotFound|Forbidden|TooLarge)\(|respond\([\w.]+,)\s*"(\w+)"', *sources)
    documented = {code for row in table("docs/api.md", "Errors").values() for code in re.findall(r"\w+", row[0])}
    assert len(raised) > 20
    only_from_a_command = {"invalid_name", "name_taken"}
    assert raised - documented == only_from_a_command


def test_each_documented_error_code_is_raised_with_its_status():
    sources = [f"{package}/**/*.py" for package in ("approvals", "audit", "console", "engine", "principals", "runs")]
    statuses = {kind.__name__: kind.status for kind in problems.Problem.__subclasses__()}
    raised = in_source(rf'({"|".join(statuses)})\(\s*"(\w+)"', *sources)
    raised.add(("Invalid", "no_such_account"))  # A start passes on the code of a NotFound.
    spelt = in_source(r'"([a-z_]+)"', *sources) | {status.name.lower() for status in HTTPStatus}
    for status, [codes] in table("docs/api.md", "Errors", backticks=True).items():
        for code in re.findall(r"`([a-z_]+)`", codes):
            found = {statuses[kind] for kind, each in raised if each == code}
            assert int(status) in found if found else code in spelt, code


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    text = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in map(slugify, re.findall(r"(?m)^#+ (.*)", target.read_text()))
    for path in re.findall(r"`((?:tests|engine|narrows|runs|examples|scripts)/[\w/.]+)`", text):
        assert (ROOT / path).exists()


@pytest.mark.parametrize(("number", "moves", "is_whole"), [(1, REQUEST_MOVES, True), (2, RUN_MOVES, False)])
def test_a_diagram_has_only_moves_that_the_code_allows(number, moves, is_whole):
    drawn = set(re.findall(r"(\w+) --> (\w+)", samples("docs/architecture.md", "mermaid")[number]))
    allowed = {(start, end) for start, ends in moves.items() for end in ends}
    assert drawn == allowed if is_whole else set() < drawn < allowed
