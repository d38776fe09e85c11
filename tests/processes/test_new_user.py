"""The README's path, installed from a git URL and followed outside the checkout."""

import re
import shutil
import subprocess
import sysconfig
import venv

import pytest
from playwright.sync_api import expect

from tests.support.install import PASSWORD
from tests.support.manual import samples
from tests.support.programs import ROOT, find

pytestmark = pytest.mark.embedded


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `narrows` command of a new environment. It borrows this one's libraries, so that nothing is downloaded."""
    git, folder = find("git", package="git"), tmp_path_factory.mktemp("new-user")
    clone, environment = folder / "clone", folder / "environment"
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".*", "__pycache__", "node_modules"), symlinks=True)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.run([git, *author, *command], cwd=clone, check=True)

    venv.create(environment)
    (next(environment.glob("lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--disable-pip-version-check"]
    pip = [environment / "bin/python", "-m", "pip", "install", "--quiet", *offline]
    subprocess.run([*pip, f"git+{clone.as_uri()}"], cwd=folder, check=True)
    shutil.rmtree(clone)
    return str(environment / "bin/narrows")


@pytest.fixture
def readme(install, installed):
    install.program = [installed]
    _, jobs = samples("README.md", "python")
    (install.folder / "jobs.py").write_text(jobs)
    return jobs


def test_the_readmes_jobs_file_reaches_an_approved_verified_write(install, readme, browser):
    assert len([line for line in readme.splitlines() if line]) <= 20
    server = install.serve("jobs.py", "--allow-writes")
    server.says("/setup/")
    page, missing = browser.new_page(), []
    page.on("response", lambda response: response.status == 404 and missing.append(response.url))

    page.goto(re.search(r"http\S+/setup/\S+", server.output)[0])
    page.get_by_label("Name").fill("me")
    page.get_by_label("Password", exact=True).fill(PASSWORD)
    page.get_by_label("Password again").fill(PASSWORD)
    page.get_by_label("I work alone").check()
    page.get_by_role("button", name="Create account").click()
    page.get_by_role("link", name="Jobs", exact=True).first.click()
    page.get_by_role("link", name="double_limit").first.click()
    page.get_by_role("button", name=re.compile("^Start")).click()
    page.get_by_role("link", name="Set the API's rate limit to 200").first.click()
    assert not (install.folder / "limit.txt").exists()
    page.get_by_role("button", name=re.compile("^Approve")).click()

    progress = page.get_by_role("list", name="Progress")
    expect(progress.get_by_text("Verified", exact=True)).to_be_visible()
    assert ((install.folder / "limit.txt").read_text(), missing) == ("200", [])


def test_a_mistake_in_that_file_is_named(install, readme):
    (install.folder / "jobs.py").write_text(readme.replace("{to}", "{too}", 1))
    done = install.narrows("serve", "--jobs", "jobs.py", "--port", 0, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "jobs.py:14: tool set_rate_limit: summary=: It names 'too', which is not a parameter" in done.stderr


def test_the_installed_package_has_the_demo(install, readme):
    demo = install.spawn("demo", "--port", install.port)
    demo.says(install.url)
    assert demo.terminate() == 0
