"""Rules as TOML: the file that an owner edits, and the reading that `narrows.toml` shares with it."""

import tomllib
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

import tomli_w
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import ErrorDetails

from approvals.rules import Invariant, Rule, Rules, StandingRule, Total
from narrows import codec

Shape = TypeVar("Shape", bound=BaseModel)

_MOST_FAULTS = 5
_TABLES: dict[str, type[BaseModel]] = {"rules": Rule, "standing": StandingRule, "invariants": Invariant, "total": Total}
_PREFACE = "# Edit this file, then run `narrows rules preview` and `narrows rules propose` on it.\n"


class RulesFile(Rules, frozen=True):
    """It names its job and the version that it was made from, so that it cannot replace rules that nobody saw."""

    job: str
    based_on: Annotated[int, Field(strict=True, ge=0)]

    @property
    def content(self) -> Rules:
        return Rules(rules=self.rules, standing=self.standing)


def written(job: str, based_on: int, content: Rules) -> str:
    """Each rule gets a table of its own. tomli-w would put short ones on one line, where none can be added below."""
    parts = [_PREFACE + tomli_w.dumps({"job": job, "based_on": based_on})]
    for rule in content.by_name().values():
        table, fields = "rules" if isinstance(rule, Rule) else "standing", rule.model_dump(exclude_defaults=True)
        total = fields.pop("total", None)
        parts.append(f"[[{table}]]\n{tomli_w.dumps(fields)}")
        if total:
            parts[-1] += f"[standing.total]\n{tomli_w.dumps(total | {'most': format(total['most'], 'f')})}"
    return "\n".join(parts)


def read(saved: bytes, shape: type[Shape]) -> Shape:
    """Raises ValueError, which says where the fault is."""
    try:
        data = tomllib.loads(saved.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8, which TOML requires. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"it is not TOML: {error}.") from None
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        raise ValueError(" ".join(_told(fault, data, shape) for fault in error.errors()[:_MOST_FAULTS])) from None


def complaint(fault: ErrorDetails) -> str:
    if fault["type"] == "string_pattern_mismatch":
        return "it holds an invisible character. Type it again"
    return fault["msg"].removeprefix("Value error, ").removesuffix(".")


def _told(fault: ErrorDetails, data: dict[str, Any], shape: type[BaseModel]) -> str:
    place, keys = [str(part) for part in fault["loc"]], [part for part in fault["loc"] if isinstance(part, str)]
    match fault["loc"]:
        case (str(table), int(index), *_):
            entry = data[table][index]
            named = f" ({entry['name']!r})" if isinstance(entry, dict) and "name" in entry else ""
            place[:2] = [f"[[{table}]] number {index + 1}{named}"]
    told = ": ".join(codec.shorten(part, 200) for part in [*place, complaint(fault)])
    return f"{told}.{_advice(fault['type'], keys, shape)}"


def _advice(kind: str, keys: list[str], shape: type[BaseModel]) -> str:
    if kind == "extra_forbidden":
        known = list((_TABLES[keys[-2]] if len(keys) > 1 else shape).model_fields)
        near = get_close_matches(keys[-1].lower(), known, n=1)
        return f" Did you mean {near[0]}?" if near else f" The keys here are {', '.join(known)}."
    if kind == "list_type":
        return f" Begin each with [[{keys[0]}]]." if len(keys) == 1 else ' Write it as ["first", "second"].'
    if kind == "missing" and len(keys) == 1:
        start = "Start from the file that `narrows rules show` prints."
        return f" {start if shape is RulesFile else 'If none are meant, write `invariants = []`.'}"
    if kind == "int_type" and keys[-1].endswith("_within"):
        return " It is a number of seconds."
    return ""
