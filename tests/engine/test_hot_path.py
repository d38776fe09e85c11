"""Every write takes one path, and that path is short."""

import ast

import pytest
from django.db import connection, connections

from engine.actions.starting import start
from engine.faults import Point
from engine.loading import OUR_PACKAGES
from narrows import job
from tests.support.payments import refund_tools
from tests.support.programs import ROOT


def modules_naming(attribute):
    return {
        str(path.relative_to(ROOT))
        for package in OUR_PACKAGES
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if getattr(node, "attr", getattr(node, "value", None)) == attribute
        or (isinstance(node, ast.alias) and node.name == attribute)
    }


def test_nothing_but_the_gateway_runs_a_writes_body():
    assert modules_naming("_body") == {"narrows/tools.py", "engine/bodies.py"}
    assert modules_naming("run_write") == {"engine/stages/sending.py"}
    assert modules_naming("sending") == {"engine/gateway.py"}


@pytest.mark.usefixtures("transactional_db")
def test_a_read_costs_one_commit_and_a_write_two_all_in_one_stint(world, psp, monkeypatch):
    payment, refund = refund_tools(psp)
    commits, marks, commit = [], [], connection.commit
    monkeypatch.setattr(connection, "commit", lambda: (commits.append(True), commit()))

    def commits_alone(execute, sql, *rest):
        if not connection.in_atomic_block and not sql.startswith(("SELECT", "(SELECT", "BEGIN")):
            commits.append(True)
        return execute(sql, *rest)

    monkeypatch.setattr(connections["default"], "execute_wrappers", [commits_alone])

    def mark():
        marks.append(len(commits))

    @job(tools=[payment, refund])
    def busy():
        mark()
        for number in range(25):
            payment(f"p{number}")
        mark()
        refund("p1", 5)

    world.deploy(busy)
    run = start(world.agent, world.catalog, "busy", {}).run
    world.work()
    assert (marks[1] - marks[0], world.events(run).count("lease.taken")) == (25, 1)

    marks.clear()
    world.at(Point.AFTER_APPROVAL, mark)
    world.at(Point.AFTER_READ_BACK, mark)
    world.approve(run)
    assert (marks[1] - marks[0], marks[3] - marks[2]) == (2, 0)
