"""The target: a file that gains a line for each effect, and never ignores a repeat. Approvals are noted in it too."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Entry:
    kind: Literal["approval", "effect"]
    payment: str
    cents: int
    key: str = ""


@dataclass(frozen=True)
class Ledger:
    path: Path

    def add(self, entry: Entry) -> None:
        """Append the entry in one write, so that the order of lines is the order of events in all processes."""
        with self.path.open("ab", buffering=0) as file:
            file.write(json.dumps(asdict(entry)).encode() + b"\n")

    def entries(self) -> list[Entry]:
        *whole_lines, _ = self.path.read_text().split("\n")
        return [Entry(**json.loads(line)) for line in whole_lines]
