"""The hooks that hold a coding agent's dangerous calls. `run.py` is the way in.

The hook runs before and after every call, so the modules in this folder and in `clients` import only the standard
library. `held` is imported once a call must wait for a person, and `setup` by the commands that install and check.
"""
