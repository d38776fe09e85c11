"""Security's rules, from `narrows.toml`. A process reads them once, so a change needs a restart."""

import tomllib
from functools import cache
from pathlib import Path

from django.conf import settings
from pydantic import BaseModel

from approvals.rules import Invariant
from narrows import DefinitionError
from narrows.parameters import explain


class _File(BaseModel, extra="forbid"):
    invariants: list[Invariant] = []


def in_force() -> list[Invariant]:
    return _read(settings.NARROWS_CONFIG) if settings.NARROWS_CONFIG else []


@cache
def _read(path: Path) -> list[Invariant]:
    try:
        return _File.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig"))).invariants
    except OSError as error:
        raise DefinitionError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise DefinitionError(f"{path}: {explain(error)}") from None
