"""The rules of an app whose owners have changed nothing."""

from typing import Any

RULES: dict[str, Any] = {"format": 1, "main_branches": ["main"], "holds": [], "exceptions": {}}
