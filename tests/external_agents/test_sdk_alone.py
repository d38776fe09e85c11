"""`narrows-sdk`, built and installed where there is no server."""

import subprocess
import sys
import tomllib
import venv
from importlib.metadata import distribution

from packaging.requirements import Requirement

from tests.support.programs import ROOT
from tests.support.serving import working

USE = """
import importlib.util, narrows
assert not any(map(importlib.util.find_spec, ["django", "celery", "narrows_server", "mcp"]))
print(narrows.Client().call("payments", "payment", {"payment_id": "p1"}).result()["cents"])
"""


def with_their_own(requirements):
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            yield (found := distribution(requirement.name))
            yield from with_their_own(found.requires or ())


def test_it_builds_and_calls_a_toolset_with_only_the_libraries_that_it_declares(site, world, deploy, tmp_path):
    ours, theirs = (
        tomllib.loads((ROOT / path).read_text())["project"] for path in ("pyproject.toml", "sdk/pyproject.toml")
    )
    assert theirs["version"] == ours["version"]
    assert {*theirs["dependencies"], *theirs["optional-dependencies"]["mcp"]} <= {*ours["dependencies"]}

    venv.create(environment := tmp_path / "environment")
    packages = next(environment.glob("lib/*/site-packages"))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", packages, ROOT / "sdk"], check=True)
    # Linked from this environment, so that nothing is downloaded.
    tops = {each.locate_file(file.parts[0]) for each in with_their_own(theirs["dependencies"]) for file in each.files}
    for top in (top for top in tops if top.name not in ("..", "__pycache__")):
        (packages / top.name).symlink_to(top)

    deploy()
    env = {"NARROWS_URL": site.url, "NARROWS_TOKEN": site.token(world.agent)}
    with working(world):
        used = subprocess.run(
            [environment / "bin/python", "-c", USE], env=env, cwd=tmp_path, capture_output=True, text=True
        )
    assert (used.stderr, used.stdout) == ("", "1000\n")
    assert (packages / "narrows/py.typed").is_file()

    # Its `narrows` command installs a hook that runs, and with no rules to go by denies.
    command = [environment / "bin/python", packages / "bin/narrows"]
    options = {"env": {"HOME": str(tmp_path)}, "cwd": tmp_path, "capture_output": True, "text": True}
    assert "login" in subprocess.run([*command, "--help"], **options).stdout
    subprocess.run([*command, "hook", "install", "claude"], check=True, **options)
    assert "The hook has no token" in subprocess.run([*command, "hook", "check", "claude"], **options).stdout
