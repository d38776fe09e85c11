"""The error for a test that asks for something that is not there."""


class HarnessError(Exception):
    """The test cannot go on as it is written. The message says why."""
