"""An app pins a function at its first call, when the process may have served other requests."""

import os
import sys
import textwrap
from itertools import count

import pytest

HEAD = "import collections, os\nfrom dataclasses import dataclass\nfrom narrows import App\napp = App('billing')\n"
PAY = "\n@app.write(target='a')\ndef pay():\n    return X\nclass Visit: ...\n"


@pytest.fixture
def pinned(tmp_path, monkeypatch):
    """Imports the code, lets `serve` run in its namespace, and returns what `pay` then pins."""
    numbers = count()

    def of(code, serve="", value="1"):
        file = tmp_path / f"release_{next(numbers)}.py"
        file.write_text((HEAD + textwrap.dedent(code) + PAY).replace("VALUE", value))
        (tmp_path / "data").write_text(value)
        monkeypatch.setenv("ACCOUNT", value)
        monkeypatch.chdir(tmp_path)
        names = {"__name__": file.stem, "__file__": str(file)}
        exec(compile(file.read_text(), file, "exec"), names)
        exec(serve, names)
        return names["pay"].tool.declared().pinned

    return of


LAZY = "X = None\ndef connect():\n    global X\n    X = [os.environ['ACCOUNT'], Visit()]"
CLIENT = "class Client:\n    def __init__(self, url): self.url, self.seen = url, []\n"
STATE = {
    "a cache": ("X = {}", "X['a'] = Visit()"),
    "a counter": ("X = collections.Counter()", "X['a'] += 1"),
    "a literal that another module sets": ("X = 0", "X = 7"),
    "a client that is made on first use": (LAZY, "connect()"),
    "a table that is loaded again": ("X = sorted('ab')\ndef reload(): X.append(2)", "reload()"),
    "what an object has gathered": (CLIENT + "X = Client('a')", "X.seen.append(Visit())"),
    "a field that is counted up": ("@dataclass\nclass S:\n    n: int = 0\nX = S()\ndef hit(): X.n += 1", "hit()"),
    "a class's cache": ("class X:\n    seen = {}\n    def m(self): ...", "X.seen['a'] = 1"),
}


@pytest.mark.parametrize(("code", "serve"), STATE.values(), ids=STATE)
def test_what_other_requests_have_left_is_not_pinned(pinned, code, serve):
    assert pinned(code, serve) == pinned(code)


CONSTANTS = {
    "a literal": "X = {'limit': VALUE}",
    "a value from a file": "import pathlib\nX = {'limit': pathlib.Path('data').read_text()}",
    "a literal that is chosen": "import pathlib\nX = 'a'\nif pathlib.Path('data').read_text() == '1':\n    X = 'b'",
    "a constructor's argument": CLIENT + "import pathlib\nX = Client(pathlib.Path('data').read_text())",
    "the variable behind a client that is made on first use": LAZY,
    "a function in a table": "X = {}\ndef enter(f): X[f.__name__] = f\n@enter\ndef f(): return VALUE",
}


@pytest.mark.parametrize("code", CONSTANTS.values(), ids=CONSTANTS)
def test_a_constant_is_still_pinned(pinned, code):
    assert pinned(code) == pinned(code) != pinned(code, value="2")


def test_the_apps_own_token_and_patience_are_not_pinned(pinned):
    code = "X = 1\napp = App('billing', token=os.environ['ACCOUNT'], wait=VALUE)"
    assert pinned(code) == pinned(code, value="2")


def test_a_process_that_outlives_a_deploy_does_not_pass_for_the_new_code(pinned, tmp_path, monkeypatch):
    helper, code = tmp_path / "deployed_helper.py", "from deployed_helper import X"
    helper.write_text("def X(): return 'old'")
    monkeypatch.syspath_prepend(tmp_path)
    deploy = f"import pathlib; pathlib.Path({str(helper)!r}).write_text('def X(): return 1')"
    # A file's clock is coarser than the process's.
    with_old_code = pinned(code, f"{deploy}; os.utime({str(helper)!r}, (2**32, 2**32))")
    del sys.modules["deployed_helper"]
    os.utime(helper, (0, 0))
    with_new_code = pinned(code)
    del sys.modules["deployed_helper"]

    assert with_old_code.items() ^ with_new_code.items() == {
        ("the file deployed_helper.py", with_old_code["the file deployed_helper.py"])
    }
