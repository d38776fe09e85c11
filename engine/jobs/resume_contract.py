"""Builds each write's resume contract: seven questions that are answered from its definition, with the gaps found."""

import dis
import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from narrows.definitions.jobs import Job
from narrows.definitions.steps import RECORDED_AS
from narrows.definitions.tools import ReadTool, Tool, WriteTool
from narrows.text.durations import spell
from narrows_server.engine.jobs.app_tools import AppToolset


@dataclass(frozen=True)
class Answer:
    """One question of the contract, its answer, and what the tool's author should add."""

    question: str
    text: str
    gaps: tuple[str, ...] = ()


def of(job: Job[Any, Any], tool: WriteTool[Any, Any], among: Iterable[Job[Any, Any]] = ()) -> list[Answer]:
    """Return the contract of one of the job's writes. A child of a checked job `among` these needs no check itself."""
    is_checked = bool(job.done_means) or isinstance(job, AppToolset)  # An app can have no check, so that is no gap.
    is_checked = is_checked or any(other.done_means and job in other.descendants() for other in among)
    return [
        _answer("Last checkpoint before it", *_checkpoint(job, tool)),
        _answer("Side effect", *_effect(tool)),
        _answer("Receipt", *_receipt(tool)),
        _answer("Retry, and its key", if_interrupted(tool), *_retry_gaps(tool)),
        _answer("What a person approves", *_approval(tool)),
        _answer("Refreshed after a delay", *_refresh(tool)),
        _answer("What goes to which owner", *_escalations(job, tool, is_checked)),
    ]


def unlisted(job: Job[Any, Any]) -> list[str]:
    """Return the tools that the job's source names and its `tools=` does not. A call of such a tool would fail."""
    named = (used for _, used in _uses(job.body, "", set()) if isinstance(used, Tool))
    return sorted({used.name for used in named if job.tools.get(used.name) is not used})


def withheld(job: Job[Any, Any]) -> list[tuple[str, str]]:
    """Return the name of each child with each tool that it lists, but cannot use under this job."""
    return [(child.name, name) for child in job.children.values() for name in child.tools if name not in job.tools]


def pinned(tool: WriteTool[Any, Any]) -> str:
    """Return what the tool's fingerprint covers, so that an author can see what is missing."""
    own = ("the tool ", "the option ", "the parameter ", "the import of ")
    parts = [part for part in {**tool.pinned.code, **tool.pinned.values} if not part.startswith(own)]
    return f"Its own definition{''.join(f', {part}' for part in parts)}. Name anything else in depends_on=."


def if_interrupted(tool: WriteTool[Any, Any]) -> str:
    """Return a sentence that says what happens to the write if it is interrupted."""
    window = tool.terms.idempotent_for
    ways = ["looked up by its key"] if "lookup" in tool.hooks else []
    if window is not None:
        ways.append("sent again with the same key" + ("" if window == math.inf else f" within {spell(window)}"))
    elif tool.settles is not None:
        ways.append(f"sent again if it is still absent {spell(tool.settles)} after its deadline")
    if window is None and tool.settles is None:
        ways.append("never sent again: the owner says whether it happened")
    return f"It is {', then '.join(ways)}."


def _answer(question: str, text: str, *gaps: str | None) -> Answer:
    return Answer(question, text, tuple(gap for gap in gaps if gap))


def _checkpoint(job: Job[Any, Any], tool: WriteTool[Any, Any]) -> tuple[str, str | None]:
    stored = "The call itself is stored before anyone is asked, and runs from that record."
    if isinstance(job, AppToolset):
        return "The caller's call, with the evidence that it gives. The same key finds it from any process.", None
    if job.is_toolset:
        return f"The agent's call, with its latest reads as evidence. {stored}", None
    last = None
    for phase, used in _uses(job.body, "", set()):
        if used is tool:
            where = f", in the phase {phase}" if phase else ""
            if last is None:
                gap = "Nothing is recorded before it, so approvers see no evidence. Read what the decision rests on."
                return f"The run's input{where}. {stored}", gap
            return f"{last}{where}. {stored}", None
        if isinstance(used, Tool):
            last = f"The {'read' if isinstance(used, ReadTool) else 'write'} {used.name}"
        else:
            last = f"The {getattr(used, RECORDED_AS)} {used.__name__}"
    return (
        f"The last read, step or phase before the call, which the job's source does not name. {stored}",
        None,
    )


def _uses(function: Callable[..., Any], phase: str, seen: set[object]) -> Iterator[tuple[str, Any]]:
    """Yield the tools, steps and phases that a function names, in the order of its source, each with its phase."""
    function = inspect.unwrap(function)
    seen.add(function)
    visible = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    for name in _names(function.__code__):
        used: Any = visible.get(name)
        kind = getattr(used, RECORDED_AS, None) if inspect.isfunction(used) else None
        own_function = inspect.isfunction(used) and not kind and used.__module__ == function.__module__
        if (kind == "phase" or own_function) and inspect.unwrap(used) not in seen:
            yield from _uses(used, used.__name__ if kind else phase, seen)
        if isinstance(used, Tool) or kind:
            yield phase, used


def _names(code: CodeType) -> Iterator[str]:
    """Yield the names that the code loads.

    A called name comes where its call ends, so `write(read())` has the read first.
    """
    instructions = list(dis.get_instructions(code))
    call_ends = {_start(each): each.offset for each in instructions if each.opname.startswith("CALL")}
    for instruction in sorted(instructions, key=lambda each: call_ends.get(_start(each), each.offset)):
        if isinstance(instruction.argval, CodeType):
            yield from _names(instruction.argval)
        elif instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            yield instruction.argval


def _start(instruction: dis.Instruction) -> object:
    return instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)


def _effect(tool: WriteTool[Any, Any]) -> tuple[str, str | None]:
    terms = tool.terms
    text = f"A {tool.kind.replace('destructive', 'destructive write')} to {terms.target.pattern}"
    text += f", as {terms.identity}." if terms.identity else "."
    text += f" {tool.description}" if tool.description else ""
    text += f" No run may repeat {terms.once.pattern}." if terms.once else ""
    return text, None if tool.description else "It has no docstring, so approvers are not told what it does."


def _receipt(tool: WriteTool[Any, Any]) -> tuple[str, str | None, str | None]:
    empty = tool.result.core_schema["type"] == "none"
    reads_back = "read_back" in tool.hooks
    text = "Only that its body returned." if empty else "What its body returns, stored before the job goes on."
    return (
        f"{text} The target is then read back." if reads_back else text,
        "It returns nothing. Return the target's own id or version as proof." if empty else None,
        None if reads_back else f"Nothing looks at the target afterwards. Add @{tool.name}.read_back.",
    )


def _retry_gaps(tool: WriteTool[Any, Any]) -> Iterator[str]:
    window, has_lookup = tool.terms.idempotent_for, "lookup" in tool.hooks
    if window is None and not has_lookup:
        yield f"Every interruption needs a person. Add retry=Idempotent(…) or @{tool.name}.lookup."
    elif window is None and tool.settles is None:
        yield "A write that the lookup does not find needs a person. Give the lookup settles=."
    if window is not None and window <= tool.timeout:
        yield "Its key's window is no longer than its timeout, so it can never be sent again."
    if window is not None and "watch" in tool.hooks and not has_lookup:
        yield f"If the write changes a watched fact, an interruption needs a person. Add @{tool.name}.lookup."


def _approval(tool: WriteTool[Any, Any]) -> tuple[str, str | None]:
    terms = tool.terms
    parts = [
        f"{name} (can narrow: {terms.narrowings[name]!r})" if name in terms.narrowings else f"{name} (pinned)"
        for name in tool.parameters
    ]
    text = (
        f"Version {terms.version} of this code, once, with {', '.join(parts) or 'no arguments'}. "
        f"They have {spell(terms.decide_within)} to decide, and it must start within {spell(terms.start_within)}."
    )
    return text, None if "preview" in tool.hooks else f"Approvers see no dry run. Add @{tool.name}.preview."


def _refresh(tool: WriteTool[Any, Any]) -> tuple[str, str | None]:
    always = "The tool's code, the approvers' standing and any read pinned with because(unchanged=…)."
    if "watch" not in tool.hooks:
        return (
            always,
            f"The tool watches no fact, so a change at the target can go unseen. Add @{tool.name}.watch.",
        )
    reaction = {
        "ask": "asks again and shows the change",
        "escalate": "goes to the owner",
        "raise": "raises Stale in the job",
    }[tool.on_change]
    return f"Its watched facts: if one has changed, it {reaction}. Also t{always[1:]}", None


def _escalations(job: Job[Any, Any], tool: WriteTool[Any, Any], is_checked: bool) -> tuple[str, str | None, str | None]:
    causes = ["an outcome that stays unknown", "a second expiry", "a missing tool"]
    if "watch" in tool.hooks and tool.on_change != "raise":
        causes.append("a changed fact" if tool.on_change == "escalate" else "facts that keep changing")
    causes += ["a failed read-back"] if "read_back" in tool.hooks else []
    causes += ["a check that does not hold"] if job.check else []
    naming = f"Run: narrows app owner {job.name} WHO" if isinstance(job, AppToolset) else "Give it owner=."
    return (
        f"To {job.owner or 'every holder of the owner role'}: {', '.join(causes)}.",
        None if job.owner else f"The job names no owner. {naming}",
        None if is_checked else f"Its runs can only end unverified. Add @{job.name}.done_when.",
    )
