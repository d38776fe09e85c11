"""Checks a bundle in one pass. It keeps in memory one run, and one digest for each checkpoint."""

import codecs
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeVar

from narrows_server.audit.hash_chain import SYSTEM_CHAIN
from narrows_server.audit.offline import lines, signatures
from narrows_server.audit.offline.anchors import Anchors, TrustAnchors
from narrows_server.audit.offline.chains import Chain, Event
from narrows_server.audit.offline.lines import Fault, Line, Manifest, Period, Seal, SignedCheckpoint
from narrows_server.audit.offline.writes import GrantCoverage, Write

L = TypeVar("L", bound=Line)

LONGEST_LINE = 256 * 1024 * 1024
RESTORED = "store.restored"

_EVENT, _HEAD, _CHECKPOINT, _SEAL = (f'{{"type":"{kind}",' for kind in ("event", "head", "checkpoint", "seal"))


@dataclass
class Report:
    """What the verifier found in a sound bundle."""

    manifest: Manifest
    anchors: Anchors
    trusted: TrustAnchors
    runs: int = 0
    events: int = 0
    erased_runs: int = 0
    writes: int = 0
    unknown: int = 0
    self_approved: int = 0
    applied: Counter[str] = field(default_factory=Counter)
    """The number of applied writes, by what the history shows of their grants."""
    restores: list[str] = field(default_factory=list)
    rewritten_runs: list[str] = field(default_factory=list)
    """The runs with a payload that was rewritten to remove a secret."""


def verify(read: Iterable[bytes], trusted: TrustAnchors, on_write: Callable[[Write], object] = id) -> Report:
    """Verify a bundle's lines and return the report, or raise Fault.

    `on_write` is given each write of the period, before the bundle as a whole is known to be sound.
    """
    reader = _Reader(read)
    with reader.naming_the_line():
        manifest = _manifest(reader.next())
        report = Report(manifest, Anchors(manifest, trusted), trusted)
        while (line := reader.next()).startswith(_CHECKPOINT):
            report.anchors.add(_parse_exactly(SignedCheckpoint, line))
    last = report.anchors.end_checkpoints()
    body = _Body(report, on_write)
    with reader.naming_the_line():
        while not line.startswith(_SEAL):
            body.add(line, reader.line_number)
            line = reader.next()
        body.end_chain()
        seal = _parse_exactly(Seal, line)
    report.anchors.end_heads()
    whole = manifest.since is None and manifest.until is None
    if (report.runs, report.events) != (manifest.counts.runs, manifest.counts.events):
        raise Fault(f"It has {report.runs:,} runs and {report.events:,} events, which is not what its manifest counts.")
    if whole and report.events != last.events:
        raise Fault(f"It has {report.events:,} events, and its last checkpoint counts {last.events:,}.")
    if seal.sha256 != reader.digest or not signatures.is_signed(seal.message, seal.signature, last.next_key):
        raise Fault("The seal does not match the lines before it.")
    reader.require_end()
    return report


class _Reader:
    """A reader of a bundle's lines, which keeps their digest.

    Line ends, blank lines and a byte-order mark mean nothing, so a bundle survives an editor or a mail program.
    """

    def __init__(self, read: Iterable[bytes]) -> None:
        self._read = iter(read)
        self.line_number = 0
        self._so_far = hashlib.sha256()

    @property
    def digest(self) -> str:
        return self._so_far.hexdigest()

    def next(self) -> str:
        for saved in self._read:
            self.line_number += 1
            line = saved.removeprefix(codecs.BOM_UTF8) if self.line_number == 1 else saved
            line = line.strip()
            if line:
                text = line.decode() + "\n"
                if not text.startswith(_SEAL):
                    self._so_far.update(line + b"\n")
                return text
        raise Fault("The file ends here, with no seal." if self.line_number else "The file is empty.")

    def require_end(self) -> None:
        if any(line.strip() for line in self._read):
            raise Fault(f"Something follows the seal, which is on line {self.line_number:,}.")

    @contextmanager
    def naming_the_line(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            line = fault.line or self.line_number
            raise Fault(f"Line {line:,}: {fault}" if line else str(fault)) from None
        except UnicodeError:
            raise Fault(f"Line {self.line_number:,}: It is not UTF-8, as a bundle is.") from None
        except (ValueError, LookupError, TypeError, RecursionError):
            raise Fault(f"Line {self.line_number:,}: It is not a line of a bundle, as that was exported.") from None


class _Body:
    """The check of the lines between the checkpoints and the seal, one chain at a time."""

    def __init__(self, report: Report, on_write: Callable[[Write], object]) -> None:
        self._report, self._on_write = report, on_write
        self._period = Period(report.manifest.since, report.manifest.until)
        self._chain: Chain | None = None

    def add(self, line: str, line_number: int) -> None:
        if line.startswith(_EVENT):
            self._add_event(line, line_number)
        elif line.startswith(_HEAD):
            self._add_head(line)
        else:
            raise ValueError(line)

    def end_chain(self) -> None:
        if (chain := self._chain) is None:
            return
        chain.end()
        report = self._report
        report.runs += bool(chain.length) and chain.name != SYSTEM_CHAIN
        report.events += chain.length
        report.erased_runs += chain.is_erased
        if chain.rewrites.vouched_for:
            report.rewritten_runs.append(chain.name)
        for write in chain.ledger.writes(datetime.fromisoformat(report.manifest.sealed_at)):
            if write.grant == GrantCoverage.UNCOVERED:
                raise Fault(f"The erased run {chain.name} had a write with no grant that covers it: {write.call}.")
            if self._period.touches(write.proposed_at, write.settled_at):
                report.writes += 1
                report.unknown += write.outcome in ("started", "unknown")
                report.self_approved += write.self_approved
                report.applied[write.grant] += write.outcome == "applied"
                self._on_write(write)

    def _add_head(self, line: str) -> None:
        _, run, *rest = json.loads(line).values()
        checkpoint, length, digest, earliest, latest = rest
        if line != lines.head(run or SYSTEM_CHAIN, *rest):
            raise ValueError(line)
        self._report.anchors.add_head(checkpoint, line)
        self._chain_of(run).add_head(checkpoint, length, digest, in_period=self._period.touches(earliest, latest))

    def _add_event(self, line: str, line_number: int) -> None:
        start, between, payload = line.partition(lines.BEFORE_PAYLOAD)
        _, run, *rest = json.loads(start + "}").values()
        if start + between != lines.event_start(run or SYSTEM_CHAIN, *rest) or not payload.endswith("}\n"):
            raise ValueError(line)
        chain = self._chain_of(run)
        event = Event(*rest, payload=payload[:-2], line=line_number)  # type: ignore[misc]
        chain.add(event)
        if event.kind == RESTORED:
            self._report.restores.append(event.at)

    def _chain_of(self, run: str | None) -> Chain:
        name = run or SYSTEM_CHAIN
        if self._chain is None or self._chain.name != name:
            if self._chain and name < self._chain.name:
                raise Fault(f"The chain {name} is out of order.")
            self.end_chain()
            self._chain = Chain(name)
        return self._chain


def _manifest(line: str) -> Manifest:
    if not line.startswith('{"type":"manifest",'):
        raise Fault("It is not the manifest that a bundle begins with.")
    version = json.loads(line)["format"]
    if version not in range(1, lines.FORMAT + 1):
        raise Fault(f"This verifier reads up to format {lines.FORMAT}, and the bundle says {version!r:.20}.")
    return _parse_exactly(Manifest, line)


def _parse_exactly(shape: type[L], line: str) -> L:
    """Parse a line, and raise ValueError unless it is spelt exactly as an export would spell it."""
    parsed = shape.model_validate_json(line)
    if parsed.line() != line:
        raise ValueError(line)
    return parsed
