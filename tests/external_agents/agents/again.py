"""Runs an agent's program afresh for each mode on standard input, with a new App. Only its framework stays loaded."""

import runpy
import sys

_, program, folder = sys.argv
for line in sys.stdin:
    for name in ("common", "own_functions"):
        sys.modules.pop(name, None)
    sys.argv = [program, line.strip(), folder]
    runpy.run_path(program)
    sys.stdout.flush()
