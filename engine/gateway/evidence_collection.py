"""Turn what a job gave to `because` into evidence and pins, from the run's recorded reads."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from narrows import Evidence, InvalidArguments, Prepared, limits
from narrows.definitions.calls import MOST_EVIDENCE_ITEMS
from narrows.definitions.tools import GivenEvidence
from narrows.secret_masking import known_secrets
from narrows.values import codec
from narrows_server.approvals.proposal_schema import EvidenceItem, Pin, RequestEvidence
from narrows_server.database.compiled_queries import compiled
from narrows_server.engine.jobs import call_arguments
from narrows_server.engine.jobs.allowed_tools import AllowedTools
from narrows_server.engine.replay_records import frames
from narrows_server.runs import queries
from narrows_server.runs.models import Step

_DEFAULT_EVIDENCE_ITEMS = 8
_RECENT_READS = 50
_STEPS_PER_QUERY = 5


@dataclass(frozen=True, kw_only=True)
class ResolvedEvidence(GivenEvidence):
    """Evidence that the engine has already taken from the run's reads, for a model or an external agent."""

    basis: RequestEvidence


class EvidenceCollector:
    """A source of evidence from the run's reads so far. One instance serves every item of a batch."""

    def __init__(self, run_id: UUID, allowed_tools: AllowedTools) -> None:
        self.run_id, self.allowed_tools = run_id, allowed_tools
        self._unread: dict[str, list[int]] = {}
        self._seen: dict[tuple[str, str], int] = {}

    def resolve(self, given: GivenEvidence, *, recent_by_default: bool = True) -> RequestEvidence:
        """Return the evidence for a request. If the job named none, `recent_by_default` shows its latest reads."""
        if isinstance(given, ResolvedEvidence):
            return given.basis
        explanation = codec.clean(known_secrets.mask_text(given.explanation))
        try:
            limits.enforce("reason_characters", len(explanation), "The length of the explanation")
        except limits.LimitExceeded as error:
            raise InvalidArguments(str(error)) from None
        if given.evidence is None:
            evidence = self.latest() if recent_by_default else []
        elif len(given.evidence) > MOST_EVIDENCE_ITEMS:
            raise InvalidArguments(f"evidence= has {len(given.evidence)} items, and the most is {MOST_EVIDENCE_ITEMS}.")
        else:
            evidence = [self.evidence_item(item) for item in given.evidence]
        return RequestEvidence(
            explanation=explanation, evidence=evidence, unchanged=[self._pin(read) for read in given.unchanged]
        )

    def latest(self) -> list[EvidenceItem]:
        """Return the run's latest reads as evidence."""
        return distinct(_latest_reads(self.run_id))

    def evidence_item(self, item: object) -> EvidenceItem:
        """Return a value as an item of evidence, with the read that it came from if there is one."""
        title, value = (str(item.title), item.value) if isinstance(item, Evidence) else ("", item)
        title = codec.shorten(codec.clean(title), 200)
        if isinstance(value, Prepared):
            return of_read(self._step_of(value), title)
        stored = codec.storable(value)
        # A bare number or word can equal a read's result by chance, which would give it a false source.
        if isinstance(stored, dict | list) and stored:
            step = self._by_result.get(codec.canonical(stored))
            if step:
                return of_read(step, title)
        return EvidenceItem(title=title, value=codec.excerpt(stored, limits.limits().evidence_bytes))

    def _pin(self, prepared: Prepared[Any]) -> Pin:
        facts = codec.loads(self._step_of(prepared).payload.text)
        return Pin(tool=prepared.tool.name, arguments=facts["arguments"], value=facts["result"])

    @cached_property
    def _reads(self) -> QuerySet[Step]:
        return queries.answered_reads(self.run_id)

    @cached_property
    def _by_result(self) -> dict[str, Step]:
        oldest_first = reversed(list(self._reads[:_RECENT_READS]))
        return {codec.canonical(codec.loads(step.payload.text)["result"]): step for step in oldest_first}

    @cached_property
    def _newest(self) -> dict[tuple[str, str], int]:
        return {(name, digest): pk for pk, name, digest in self._reads.reverse().values_list("id", "name", "digest")}

    def _by_arguments(self, name: str, arguments: str) -> int | None:
        """Return the id of a read whose arguments were spelt otherwise. Each read is loaded once, newest first."""
        if name not in self._unread:
            self._unread[name] = sorted(pk for (step_name, _), pk in self._newest.items() if step_name == name)
        unread, seen = self._unread[name], self._seen
        while (name, arguments) not in seen and unread:
            step_ids = [unread.pop() for _ in unread[-_STEPS_PER_QUERY:]]
            for pk, text in self._reads.filter(pk__in=step_ids).values_list("id", "payload__text"):
                seen.setdefault((name, codec.canonical(codec.loads(text)["arguments"])), pk)
        return seen.get((name, arguments))

    def _step_of(self, prepared: Prepared[Any]) -> Step:
        """Return the step that recorded this read. Raise InvalidArguments if the run has not made it."""
        name = prepared.tool.name
        self.allowed_tools.require_listed(prepared.tool)
        step_id = self._newest.get((name, frames.short(call_arguments.given_digest(prepared))))
        person = self.allowed_tools.person
        step_id = step_id or self._by_arguments(name, codec.canonical(call_arguments.validate(prepared, person)))
        if step_id is None:
            raise InvalidArguments(
                f"because() names a read of {name} that this run has not made. "
                f"Call {name} with the same arguments first, outside any step."
            )
        return self._reads.get(pk=step_id)


@compiled
def _latest_reads(run_id: UUID) -> QuerySet[Step]:
    return queries.answered_reads(run_id)[:_DEFAULT_EVIDENCE_ITEMS]


def distinct(newest_first: QuerySet[Step] | list[Step], title: str = "") -> list[EvidenceItem]:
    """Return the latest reads as evidence, oldest first. A read replaces an older one with the same arguments."""
    newest: dict[tuple[str, str], Step] = {}
    for step in newest_first[:_DEFAULT_EVIDENCE_ITEMS]:
        newest.setdefault((step.name, step.digest), step)
    return [of_read(step, title) for step in reversed(newest.values())]


def of_read(step: Step, title: str = "") -> EvidenceItem:
    """Return a recorded read as an item of evidence."""
    facts = codec.loads(step.payload.text)
    return EvidenceItem(
        title=title,
        value=codec.excerpt(facts["result"], limits.limits().evidence_bytes),
        tool=step.name,
        arguments=facts["arguments"],
        read_at=step.at,
        imported=facts.get("imported", False),
    )
