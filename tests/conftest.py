import gc
import os
import shutil
import subprocess
import threading
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from django.conf import settings
from django.db import connection
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings
from hypothesis.internal.conjecture import providers

from narrows import limits
from narrows.secret_masking import known_secrets
from narrows_server.audit import triggers
from narrows_server.audit.models import InUse
from narrows_server.audit.witnesses import witness
from narrows_server.console import startup
from narrows_server.console.shared import rate_limits
from tests import quick
from tests.support import chromium
from tests.support.install import Install
from tests.support.payments import Provider
from tests.support.programs import ROOT
from tests.support.providers import Scripted
from tests.support.servers import PooledPostgres, Postgres, Redis
from tests.support.timeouts import Stopwatch
from tests.support.world import World

PRODUCTION = settings.PROFILE == "production"
RELEASE = "3667ba1"
_STORES = {"db", "transactional_db", "install"}
# What these add to other tests is a sample service, a browser or more inputs, none of which depends on the store.
_ONE_PROFILE_IS_ENOUGH = (
    *("tests/examples", "tests/console/pages/test_in_chromium.py", "tests/approvals/notices/test_in_chromium.py"),
    "tests/external_agents/test_other_servers.py",
    "tests/external_agents/test_commands.py",
    # These are about another program's protocol, or about reading code. Their neighbours make the same queries.
    *(f"tests/engine/agent/test_{name}.py" for name in ("providers", "prompt_cache", "token_caps", "portable_tools")),
    *(f"tests/approvals/notices/test_{name}.py" for name in ("pagers", "wording", "replies", "manual")),
    *(f"tests/external_agents/test_{name}.py" for name in ("real_servers", "relayed_answers", "adapters", "sdk_alone")),
    *("tests/engine/continuations/test_snaplogic.py", "tests/engine/replay/test_call_sites.py"),
    *("tests/security/test_google.py", "tests/promises/test_pinned_code.py", "tests/docs"),
    "tests/console/api/test_votes.py::test_no_body_widens_a_scope",
    "tests/console/pages/test_narrowing.py::test_no_form_input_widens_a_scope",
)
_SLOW = (
    *(
        "tests/model",
        "tests/packaging",
        "tests/processes",
        "tests/examples",
        "tests/external_agents",
        "tests/narrows/testing",
        "tests/console/cli",
        "tests/hooks/test_real_clients.py",
        "tests/hooks/test_run_held.py",
        "tests/apps/test_in_processes.py",
    ),
    *("tests/console/pages/test_in_chromium.py", "tests/approvals/notices/test_with_a_worker.py"),
)
_unguarded = []

hypothesis_settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")
# Hypothesis also draws constants from whichever of our modules are imported, so a seed alone would not fix a test.
providers._get_local_constants = lambda: providers._local_constants


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Unless tests are named, run the slice in tests/quick.py.")
    parser.addoption("--all", action="store_false", dest="quick", default=False, help="Cancel an earlier --quick.")


def pytest_configure(config):
    gc.set_threshold(50_000)
    config.addinivalue_line("markers", "production: runs only on PostgreSQL and Redis")
    config.addinivalue_line("markers", "embedded: runs only on SQLite")


def _quick_slice(config):
    """Returns this profile's entries in tests/quick.py, or None if the run is not limited to them."""
    options = config.option
    names_tests = options.file_or_dir or options.keyword or options.markexpr or getattr(options, "lf", False)
    return quick.SLICES[settings.PROFILE] if options.quick and not names_tests else None


def pytest_ignore_collect(collection_path, config):
    """A quick run does not import the test modules that it takes nothing from."""
    entries = _quick_slice(config)
    if entries and collection_path.match("test_*.py"):
        file = collection_path.relative_to(config.rootpath).as_posix()
        if not quick.has_tests_from(entries, file):
            return True
    return None


def pytest_collection_modifyitems(config, items):
    """The production pass repeats only the tests that have a store, and adds those marked for it."""
    entries = _quick_slice(config)

    def wanted(item):
        if entries and not quick.includes(entries, item.nodeid, item.fixturenames):
            return False
        if item.get_closest_marker("production"):
            return PRODUCTION
        has_store = _STORES & set(item.fixturenames) or item.get_closest_marker("django_db")
        repeats = has_store and not item.get_closest_marker("embedded")
        return not PRODUCTION or (repeats and not item.nodeid.startswith(_ONE_PROFILE_IS_ENOUGH))

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = _mixed(list(filter(wanted, items)))


def _mixed(items):
    """Many slow files mostly wait, so the others run between them. None is left for one worker at the end."""
    files, place = list(dict.fromkeys(item.nodeid.partition("::")[0] for item in items)), {}
    for is_slow, share in ((True, 0.6), (False, 1)):
        alike = [file for file in files if file.startswith(_SLOW) == is_slow]
        place |= {file: share * index / len(alike) for index, file in enumerate(alike)}
    return sorted(items, key=lambda item: place[item.nodeid.partition("::")[0]])


def pytest_collection_finish():
    """Every test module and its libraries are now loaded, and each full collection would walk through them again."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("NARROWS_TEST_NO_SKIPS") == "1":
        report.outcome, report.longrepr = "failed", f"Skipped where no skip is allowed: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def postgres():
    with closing(PooledPostgres(settings.POOL_MODE) if settings.POOL_MODE else Postgres()) as server:
        # It would count rolled-back rows as none, and a test with a thousand would then get plans that take minutes.
        server.configure(autovacuum="off")
        yield server


@pytest.fixture(scope="session")
def django_db_modify_db_settings(request, tmp_path_factory):
    database = settings.DATABASES["default"]
    if PRODUCTION:
        database["PORT"] = urlsplit(request.getfixturevalue("postgres").url()).port
    else:
        # A file, as in use: threads and locks behave otherwise in memory.
        database["TEST"]["NAME"] = str(tmp_path_factory.mktemp("store") / "narrows.db")


@pytest.fixture(scope="session")
def django_db_keepdb():
    """The server is thrown away with its databases. A drop would fail while a test's stuck thread has a connection."""
    return PRODUCTION


@pytest.fixture(autouse=True)
def _history_can_be_flushed(request):
    """Django empties every table after a test that commits, which the triggers would refuse."""
    commits = "transactional_db" in request.fixturenames
    if _unguarded and (commits or "db" in request.fixturenames):
        with request.getfixturevalue("django_db_blocker").unblock():
            triggers.install(_unguarded.pop())
    if commits:
        request.getfixturevalue("transactional_db")
    yield
    if commits:
        triggers.remove(connection)
        _unguarded.append(connection)


@pytest.fixture(scope="session", autouse=True)
def _witness_files_stay_out_of_the_real_home(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def _process_is_fresh():
    yield
    witness.current = None
    rate_limits.counts.reset()
    known_secrets.forget()
    # Such a thread never ends, and would reconcile the store of a later test behind its back.
    assert "narrows: witness" not in [thread.name for thread in threading.enumerate()]


@pytest.fixture
def world(db, monkeypatch):
    """Ask for `transactional_db` as well if other threads must see the test's rows."""
    if PRODUCTION and connection.in_atomic_block:
        # This transaction is the test's own, and lies idle through anything slow, such as importing a provider's SDK.
        with connection.cursor() as cursor:
            cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
    InUse.objects.get_or_create()  # Its migration made this row, and a test that commits has flushed it.
    with closing(World()) as made:
        monkeypatch.setattr(startup, "catalog", lambda: made.catalog)
        yield made


@pytest.fixture
def stopwatch(monkeypatch):
    return Stopwatch(monkeypatch)


@pytest.fixture
def psp():
    return Provider()


@pytest.fixture(scope="session")
def migrated_database(postgres, tmp_path_factory):
    name = postgres.new_database()
    Install(tmp_path_factory.mktemp("template"), NARROWS_DATABASE_URL=postgres.url(name)).narrows("migrate")
    return name


@pytest.fixture
def broker():
    with closing(Redis()) as server:
        yield server


@pytest.fixture
def install(request, tmp_path):
    """An empty install in the profile under test, with the default settings."""
    profile = {}
    if PRODUCTION:
        postgres = request.getfixturevalue("postgres")
        database = postgres.new_database(request.getfixturevalue("migrated_database"))
        profile = {
            "NARROWS_DATABASE_URL": postgres.url(database),
            "NARROWS_BROKER_URL": request.getfixturevalue("broker").url,
        }
    with closing(Install(tmp_path, **profile)) as made:
        yield made


@pytest.fixture
def release(tmp_path):
    """The release's files, from the history."""
    archive, folder = tmp_path / "release.tar", tmp_path / "release"
    command = ["git", "-C", ROOT, "archive", "--output", archive, RELEASE]
    if not shutil.which("git") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip(f"This checkout's history does not have {RELEASE}.")
    folder.mkdir()
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    return folder


@pytest.fixture
def browser(monkeypatch):
    # Playwright keeps an event loop on this thread, which Django would take for async code.
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
    with chromium.launched() as launched:
        yield launched


@pytest.fixture
def llm():
    with closing(Scripted()) as server:
        yield server


@pytest.fixture(params=["openai", "anthropic"])
def either(request):
    with closing(Scripted(request.param)) as server:
        yield server


@pytest.fixture
def limit(monkeypatch):
    def set_limit(name, amount):
        monkeypatch.setenv(limits.setting_for(name), str(amount))
        limits.limits.cache_clear()

    yield set_limit
    limits.limits.cache_clear()
