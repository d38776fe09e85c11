"""The `narrows` command as the SDK has it: `hook` and `login`."""
