"""Narrows: jobs that stop at every write until a person has seen it and granted it."""

from narrows.batches import batch, coverage
from narrows.calls import Applied, CurrentCall, Evidence, Prepared, Preview, Withheld
from narrows.errors import (
    DefinitionError,
    Denied,
    Duplicate,
    Expired,
    Failed,
    InvalidArguments,
    NarrowsError,
    NotAllowed,
    NotApplied,
    NotDone,
    Refused,
    Returned,
    Revoked,
    Stale,
)
from narrows.jobs import Job, job
from narrows.narrowing import Higher, Lower, Ordered, Subset, Superset, Toward
from narrows.runtime import current_call
from narrows.steps import Signal, now, phase, remaining, sleep, spent, step
from narrows.tools import Idempotent, ReadTool, WriteTool, tool

__all__ = [
    "Applied",
    "CurrentCall",
    "DefinitionError",
    "Denied",
    "Duplicate",
    "Evidence",
    "Expired",
    "Failed",
    "Higher",
    "Idempotent",
    "InvalidArguments",
    "Job",
    "Lower",
    "NarrowsError",
    "NotAllowed",
    "NotApplied",
    "NotDone",
    "Ordered",
    "Prepared",
    "Preview",
    "ReadTool",
    "Refused",
    "Returned",
    "Revoked",
    "Signal",
    "Stale",
    "Subset",
    "Superset",
    "Toward",
    "Withheld",
    "WriteTool",
    "batch",
    "coverage",
    "current_call",
    "job",
    "now",
    "phase",
    "remaining",
    "sleep",
    "spent",
    "step",
    "tool",
]
