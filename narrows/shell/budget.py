"""Limits the work of reading one command. Loops and expansions can make a short one arbitrarily large."""

from time import thread_time

MOST_STEPS = 10_000
"""Commands, words and structures, counted each time that a loop or a branch reaches them."""
MOST_DEPTH = 16
"""Programs that start programs, and functions that call functions."""
MOST_SECONDS = 2
"""Processor time, which a busy machine does not use up."""
EXHAUSTED = "It has too many steps or layers to follow."


class Exhausted(Exception):
    """Ends the reading of the whole command, where `Unreadable` ends only that of one part."""


class Budget:
    def __init__(self) -> None:
        self.steps = 0
        self.deadline = thread_time() + MOST_SECONDS

    def spend(self, steps: int = 0, depth: int = 0) -> None:
        self.steps += steps
        if self.steps > MOST_STEPS or depth > MOST_DEPTH or thread_time() > self.deadline:
            raise Exhausted
