"""Lists a request's warnings. The pages, the API, the commands and the record of a vote all use this one list."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Literal
from uuid import UUID

from narrows.values import codec
from narrows_server.approvals.models import Request
from narrows_server.approvals.proposal_schema import Proposal
from narrows_server.approvals.queries import items, related_requests, request_queries, series_precedents
from narrows_server.approvals.states import LIVE, RequestState
from narrows_server.approvals.warnings import hidden_characters, name_warnings, series_warnings
from narrows_server.principals.roles import Rights
from narrows_server.runs.history import latest_events
from narrows_server.runs.models import Call, Run
from narrows_server.runs.states import CallState

_MOST_CODE_POINTS = 12
_LONGEST_VALUE = 200
_IDENTICAL_CALL: dict[str, tuple[str, str]] = {
    CallState.WAITING: ("is also waiting", "Approving both does it twice."),
    CallState.APPLIED: ("was applied while this waited", "Approving this does it again."),
}
_IDENTICAL_CALL_IN_DOUBT = ("has been sent, and may have happened", "Approving this could do it twice.")


@dataclass(frozen=True)
class Link:
    """The page that a warning points to."""

    page: Literal["request", "run", "escalation"]
    id: UUID


@dataclass(frozen=True)
class RequestWarning:
    """One warning. Its words do not change with the time, so that a vote can say which ones its voter saw."""

    lead: str
    rest: str
    link: Link | None = None
    at: datetime | None = None
    quotes: UUID | None = None
    """The run whose people or arguments `rest` quotes."""

    @property
    def sentence(self) -> str:
        return f"{self.lead} {self.rest}" if self.lead else self.rest

    def as_recorded_in(self, run_id: UUID) -> str:
        """Return the text to record in this run's history.

        Another run's words are left out, so that erasing that run erases them.
        """
        if self.quotes in (None, run_id):
            return self.sentence
        return f"{self.lead} The warning quoted run {self.quotes}."

    @property
    def key(self) -> str:
        return key_of(self.sentence)


def key_of(sentence: str) -> str:
    """Return the short digest by which a vote says that its voter saw this warning."""
    return codec.digest(codec.clean(sentence))[:16]


def unseen(warnings: Iterable[RequestWarning], seen: frozenset[str] | None) -> list[RequestWarning]:
    """Return the warnings whose keys are not among those seen. None means that the voter did not say."""
    return [] if seen is None else [warning for warning in warnings if warning.key not in seen]


def of(rights: Rights, request: Request, *, has_precedents: bool = True) -> list[RequestWarning]:
    """Return all of a request's warnings.

    `has_precedents` is what `might_have_any` found. If that was nothing, a job's request costs no query,
    unless it has a `once` name.
    """
    run = request.run
    root = run if run.parent_id is None else run.root
    found = [*_about_text(request.proposal), *_about_origin(root)]
    for lead, rest, other in series_warnings.of(rights, root, request):
        found.append(RequestWarning(lead, rest, Link("run", other)))
    found += (RequestWarning("", sentence) for sentence in name_warnings.sentences(request))
    if request.is_batch:
        return [*found, *_about_items(rights, request)]
    if has_precedents or run.extent or request.number > 1:
        found += map(_about_effect, related_requests.earlier_effects(request))
        found += map(_about_identical_call, related_requests.identical_calls(rights, request))
        found += _about_refusals(request)
    if request.proposal.sent_before:
        lead = "It may have been sent already, and the owner said that it did not happen."
        found.append(RequestWarning(lead, "If it did, approving this could do it twice."))
    return found


def repeated_items(rights: Rights, batch: Request) -> set[UUID]:
    """Return the open items whose write this run or another has made, or is also asking for."""
    if batch.state not in LIVE:
        return set()
    again = series_precedents.repeated_items(batch.run if batch.run.parent_id is None else batch.run.root, batch)
    return items.repeated(batch) | related_requests.items_with_identical_calls(rights, batch) | again


def _about_text(proposal: Proposal) -> Iterator[RequestWarning]:
    points = sorted(hidden_characters.in_request(proposal))
    if points:
        listed = " ".join(points[:_MOST_CODE_POINTS])
        if len(points) > _MOST_CODE_POINTS:
            listed += " and more"
        rest = f"They can conceal text or change its order, so the page shows each as its code point: {listed}."
        yield RequestWarning("This request contains hidden characters.", rest)


def _about_origin(root: Run) -> Iterator[RequestWarning]:
    if root.origin and not root.erased_at:
        (event,) = latest_events(root.id, 1, only="run.imported")
        importer = event.actor.partition(":")[2]
        rest = "What it did before is the file's word, and no approval came with it."
        yield RequestWarning(f"This run was imported by {importer}.", rest)
        if not (event.text and codec.loads(event.text)["source"]["handed_over"]):
            yield RequestWarning("Its source may still be running,", "and could make the same writes.")
    if root.restored_at:
        rest = "It may have done more than this store knows. Look at the target before you approve."
        yield RequestWarning("This run was restored from a backup.", rest)


def _about_effect(call: Call) -> RequestWarning:
    if call.ran_and_failed:
        rest = "It may have done part of its work, which approving this would do again."
        return RequestWarning("The same call has run and failed.", rest, Link("run", call.run_id), call.settled_at)
    lead = f"{call.tool} has already been applied to this target"
    attempt = call.applied_attempt
    link = Link("request", attempt.request_id) if attempt and attempt.request_id else None
    if request_queries.may_have_been_narrowed(call):
        return RequestWarning(f"{lead},", "and a restore has lost whether it was narrowed.", link, call.settled_at)
    if call.withheld:
        parts = ["It was narrowed, and this may ask again for what was withheld."]
        for name, (asked, ran) in call.withheld.items():
            parts.append(f"{name}: asked for {_brief(asked)}, ran with {_brief(ran)}.")
    else:
        parts = ["The same call, with the same arguments. Approving this does it again."]
    if attempt and attempt.comment:
        parts.append(f"Its approver said: {attempt.comment}")
    quotes = call.run_id if call.withheld or (attempt and attempt.comment) else None
    return RequestWarning(f"{lead}.", " ".join(parts), link, call.settled_at, quotes)


def _about_identical_call(call: Call) -> RequestWarning:
    how, consequence = _IDENTICAL_CALL.get(call.state, _IDENTICAL_CALL_IN_DOUBT)
    return RequestWarning(f"The same write {how},", f"in run {call.run_id}. {consequence}", Link("run", call.run_id))


def _about_refusals(request: Request) -> Iterator[RequestWarning]:
    lead = f"Refused earlier {'to this agent' if request.run.is_one_call else 'in this run'}."
    for refused in related_requests.earlier_refusals(request):
        did = "Changes requested" if refused.state == RequestState.RETURNED else refused.state.capitalize()
        rest = f"{did} by {refused.changed_by.partition(':')[2]}: {refused.reason}"
        yield RequestWarning(lead, rest, Link("request", refused.id), refused.changed_at, refused.run_id)
    for answer in related_requests.owners_refusals(request):
        rest = f"Refused by {answer.resolved_by.partition(':')[2]}: {answer.reason}"
        yield RequestWarning(lead, rest, Link("escalation", answer.id), answer.resolved_at, answer.run_id)


def _about_items(rights: Rights, batch: Request) -> Iterator[RequestWarning]:
    if batch.state not in LIVE:
        return
    repeats = repeated_items(rights, batch)
    counts = {
        "Items that repeat a write which this run or another has made, or is also asking for": len(repeats),
        "Items that may have been sent already, which the owner said did not happen": items.sent_before(batch),
        "Items that someone refused earlier in this run": len(items.refused_before(batch)),
        "Items with a warning about their text": _items_with_odd_text(batch.id, batch.digest),
    }
    for what, count in counts.items():
        if count:
            yield RequestWarning(f"{what}: {count:,}.", "Each is marked in the list.")


@lru_cache(maxsize=256)
def _items_with_odd_text(batch_id: UUID, _digest: str) -> int:
    """Count the items for which `_about_text` warns. The answer is kept, since a sealed batch never changes."""
    texts = Request.objects.filter(batch=batch_id).values_list("text", flat=True).iterator()
    # JSON escapes control characters with a backslash, so text that has none and is printable ASCII is ordinary.
    unusual = (text for text in texts if "\\" in text or not (text.isascii() and text.isprintable()))
    return sum(any(_about_text(Proposal.parse(text))) for text in unusual)


def _brief(value: codec.Json) -> str:
    return codec.shorten(value if isinstance(value, str) else codec.dumps(value), _LONGEST_VALUE)
