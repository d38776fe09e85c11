"""Narrows runs jobs that stop at every write until a person has seen it and granted it.

`App` gates a function in your own code. Declare tools with `tool` and jobs with `job`.
`Client` calls a server, and `narrows.testing` tests jobs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from narrows.apps.app import App
    from narrows.apps.gated import AppWrite, AsyncAppWrite
    from narrows.arguments.from_token import FromToken
    from narrows.arguments.narrowing import Higher, Lower, Ordered, Subset, Superset, Toward
    from narrows.client import AsyncClient, Client
    from narrows.definitions.batches import batch, coverage
    from narrows.definitions.budgets import Budget
    from narrows.definitions.calls import Applied, CurrentCall, Evidence, Preview, Withheld
    from narrows.definitions.context import current_call
    from narrows.definitions.jobs import Job, PreparedJob, job
    from narrows.definitions.limited import Limited
    from narrows.definitions.schedules import Cron
    from narrows.definitions.steps import Signal, now, phase, remaining, sleep, spent, step
    from narrows.definitions.think import Priced, configured_models, think
    from narrows.definitions.tools import Prepared, ReadTool, WriteTool, tool
    from narrows.definitions.toolsets import Toolset, toolset
    from narrows.definitions.write_options import Idempotent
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
        OutcomeUnknown,
        Pending,
        RanAndFailed,
        Refused,
        Returned,
        Revoked,
        Stale,
    )
    from narrows.mcp_servers import mcp_tool, mcp_tools
    from narrows.pinning.dependencies import Env, File, Setting

__all__ = [
    "App",
    "AppWrite",
    "Applied",
    "AsyncAppWrite",
    "AsyncClient",
    "Budget",
    "Client",
    "Cron",
    "CurrentCall",
    "DefinitionError",
    "Denied",
    "Duplicate",
    "Env",
    "Evidence",
    "Expired",
    "Failed",
    "File",
    "FromToken",
    "Higher",
    "Idempotent",
    "InvalidArguments",
    "Job",
    "Limited",
    "Lower",
    "NarrowsError",
    "NotAllowed",
    "NotApplied",
    "NotDone",
    "Ordered",
    "OutcomeUnknown",
    "Pending",
    "Prepared",
    "PreparedJob",
    "Preview",
    "Priced",
    "RanAndFailed",
    "ReadTool",
    "Refused",
    "Returned",
    "Revoked",
    "Setting",
    "Signal",
    "Stale",
    "Subset",
    "Superset",
    "Toolset",
    "Toward",
    "Withheld",
    "WriteTool",
    "batch",
    "configured_models",
    "coverage",
    "current_call",
    "job",
    "mcp_tool",
    "mcp_tools",
    "now",
    "phase",
    "remaining",
    "sleep",
    "spent",
    "step",
    "think",
    "tool",
    "toolset",
]

# Each name is imported when it is first used. A coding agent's hook runs before every command, and needs none of them.
_NAMES_BY_MODULE = {
    "apps.app": ("App",),
    "apps.gated": ("AppWrite", "AsyncAppWrite"),
    "arguments.from_token": ("FromToken",),
    "arguments.narrowing": ("Higher", "Lower", "Ordered", "Subset", "Superset", "Toward"),
    "client": ("AsyncClient", "Client"),
    "definitions.batches": ("batch", "coverage"),
    "definitions.budgets": ("Budget",),
    "definitions.calls": ("Applied", "CurrentCall", "Evidence", "Preview", "Withheld"),
    "definitions.context": ("current_call",),
    "definitions.jobs": ("Job", "PreparedJob", "job"),
    "definitions.limited": ("Limited",),
    "definitions.schedules": ("Cron",),
    "definitions.steps": ("Signal", "now", "phase", "remaining", "sleep", "spent", "step"),
    "definitions.think": ("Priced", "configured_models", "think"),
    "definitions.tools": ("Prepared", "ReadTool", "WriteTool", "tool"),
    "definitions.toolsets": ("Toolset", "toolset"),
    "definitions.write_options": ("Idempotent",),
    "errors": (
        "DefinitionError",
        "Denied",
        "Duplicate",
        "Expired",
        "Failed",
        "InvalidArguments",
        "NarrowsError",
        "NotAllowed",
        "NotApplied",
        "NotDone",
        "OutcomeUnknown",
        "Pending",
        "RanAndFailed",
        "Refused",
        "Returned",
        "Revoked",
        "Stale",
    ),
    "mcp_servers": ("mcp_tool", "mcp_tools"),
    "pinning.dependencies": ("Env", "File", "Setting"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                globals()[name] = getattr(import_module(f"narrows.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'narrows' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
