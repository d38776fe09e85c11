"""Reads and writes the TOML file of rules that an owner edits. `narrows.toml` is read with the same code."""

from typing import Annotated

import tomli_w
from pydantic import BaseModel, Field
from pydantic_core import ErrorDetails

from narrows.text import toml_files
from narrows.text.toml_files import Shape
from narrows_server.approvals.rules.definitions import Invariant, Rule, Rules, StandingRule, Total
from narrows_server.principals.sso import Mapping, Provider

_TABLES: dict[str, type[BaseModel]] = {
    "rules": Rule,
    "standing": StandingRule,
    "invariants": Invariant,
    "total": Total,
    "oidc": Provider,
    "groups": Mapping,
}
_PREFACE = "# Edit this file, then run `narrows rules preview` and `narrows rules propose` on it.\n"


class RulesFile(Rules, frozen=True):
    """A file of rules.

    It names its job and the version that it was made from, so that it cannot replace rules that nobody saw.
    """

    job: str
    based_on: Annotated[int, Field(strict=True, ge=0)]

    @property
    def content(self) -> Rules:
        return Rules(rules=self.rules, standing=self.standing, own_approval=self.own_approval)


def to_toml(job: str, based_on: int, content: Rules) -> str:
    """Return the rules as TOML, with a table for each rule.

    Left to itself, tomli-w would put short rules on one line, where none can be added below.
    """
    parts = [_PREFACE + tomli_w.dumps({"job": job, "based_on": based_on})]
    if content.own_approval:
        parts[0] += tomli_w.dumps({"own_approval": True})
    for rule in content.by_name().values():
        table = "rules" if isinstance(rule, Rule) else "standing"
        fields = rule.model_dump(exclude_defaults=True)
        total = fields.pop("total", None)
        parts.append(f"[[{table}]]\n{tomli_w.dumps(fields)}")
        if total:
            parts[-1] += f"[standing.total]\n{tomli_w.dumps(total | {'most': format(total['most'], 'f')})}"
    return "\n".join(parts)


def read(saved: bytes, shape: type[Shape]) -> Shape:
    """Parse a TOML file into this model, or raise a ValueError that says where the fault is."""
    return toml_files.read(saved, shape, lambda fault: _advice(fault, shape))


def _advice(fault: ErrorDetails, shape: type[BaseModel]) -> str:
    kind = fault["type"]
    keys = [part for part in fault["loc"] if isinstance(part, str)]
    if kind == "extra_forbidden":
        return toml_files.nearest_key(keys[-1], (_TABLES[keys[-2]] if len(keys) > 1 else shape).model_fields)
    if kind == "list_type":
        return f"Begin each with [[{keys[0]}]]." if len(keys) == 1 else 'Write it as ["first", "second"].'
    if kind == "missing" and len(keys) == 1:
        start = "Start from the file that `narrows rules show` prints."
        return start if shape is RulesFile else "If none are meant, write `invariants = []`."
    if kind == "int_type" and keys[-1].endswith("_within"):
        return "It is a number of seconds."
    return ""
