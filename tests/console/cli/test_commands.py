"""The `narrows` command, as a process."""

import socket
import stat

import pytest

from tests.support.install import PASSWORD

JOBS = '''
from narrows import job, tool

@tool.write(target="door/{door}")
def unlock(door: str) -> str:
    """Unlock a door."""
    return door

@job(tools=[unlock], owner="facilities")
def let_in(door: str):
    unlock(door)
'''


@pytest.fixture
def jobs(install):
    (install.folder / "doors.py").write_text(JOBS)
    return "doors.py"


def refusal(install, *arguments, **options):
    done = install.narrows(*arguments, check=False, **options)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    return done.stderr


def test_accounts_are_managed_with_no_terminal(install):
    install.narrows(
        "user", "add", "desk", "--role=operator", "--job=let_in", "--password-stdin", stdin=f"{PASSWORD}\r\n"
    )
    assert "no password" in install.narrows("user", "add", "lead", "--role=owner", "--group=facilities").stdout
    install.narrows("user", "grant", "desk", "--role=auditor")
    assert install.narrows("user", "list").stdout == "desk: auditor, operator on let_in\nlead: owner, in facilities\n"
    (token,) = install.narrows("token", "add", "desk").stdout.splitlines()
    assert token.startswith("narrows_")
    assert "no account named 'nobody'" in refusal(install, "token", "add", "nobody")
    assert "already an account" in refusal(install, "user", "add", "Desk", "--role=owner")


@pytest.mark.embedded
def test_the_embedded_store_makes_itself_in_a_private_folder(install):
    assert install.narrows("user", "list").stdout == ""
    home = install.folder / "home"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (home, home / "secret.key")] == [0o700, 0o600]


@pytest.mark.production
def test_postgresql_is_migrated_only_when_told(install, postgres):
    empty = {"NARROWS_DATABASE_URL": postgres.url(postgres.new_database())}
    assert "Run: narrows migrate" in refusal(install, "user", "list", **empty)
    assert "Applied" in install.narrows("migrate", **empty).stdout
    assert "up to date" in install.narrows("migrate", **empty).stdout


@pytest.mark.embedded
def test_check_shows_each_writes_contract_with_its_gaps_and_a_missing_owner(install, jobs):
    shown = " ".join(install.narrows("check", "--jobs", jobs).stdout.split())
    assert "unlock (write)" in shown
    assert "GAP: Every interruption needs a person" in shown
    assert "owner='facilities' names no person or group" in shown
    assert install.narrows("check", "--strict", "--jobs", "doors", check=False).returncode == 1


@pytest.mark.embedded
@pytest.mark.parametrize(
    ("setting", "value", "complaint"),
    [
        ("NARROWS_ALLOW_WRITES", "false", "must be 1 for on or 0 for off"),
        ("NARROWS_LEASE_SECONDS", "nan", "must be a number from"),
        ("NARROWS_LIMIT_NESTING", "deep", "must be a whole number"),
        ("NARROWS_DATABASE_URL", "mysql://desk:hunter2@localhost/x", "must begin with postgresql://"),
        ("NARROWS_DATABASE_URL", "postgresql://desk:hunter2@localhost:port/x", "NARROWS_DATABASE_URL"),
        ("NARROWS_URL", "http://[oops", "NARROWS_URL"),
        ("NARROWS_HOME", "doors.py", "Set NARROWS_HOME"),
    ],
)
def test_a_bad_setting_is_named_and_its_password_is_not_printed(install, jobs, setting, value, complaint):
    told = refusal(install, "check", "--jobs", jobs, **{setting: value})
    assert (complaint in told, setting in told, "hunter2" in told) == (True, True, False), told


@pytest.mark.embedded
def test_serve_says_what_stops_it(install, jobs):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in refusal(install, "serve", "--jobs", jobs, "--port", taken.getsockname()[1])


def test_a_body_past_the_limit_is_refused_by_the_real_server(install, jobs):
    agent = install.account("agent", "agent")
    install.serve(jobs, "--no-worker", NARROWS_LIMIT_BODY_BYTES="1000")
    answer = agent.post("/runs", json={"job": "let_in", "input": {"door": "x" * 2000}})
    assert (answer.status_code, answer.json()["code"]) == (413, "limit_exceeded")
    assert "NARROWS_LIMIT_BODY_BYTES" in answer.json()["detail"]


def test_a_job_cannot_be_served_under_an_apps_name(install, jobs):
    install.narrows("app", "add", "let_in")
    assert "let_in is the name of an app" in refusal(install, "serve", "--jobs", jobs, "--port", 0)
