"""Words a message. Pure. An agent's words appear only as `summary`, made inert, and never in a title."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from uuid import UUID

from narrows.values import codec
from narrows.values.codec import Json
from narrows_server.approvals.notices.escaping import inert, quoted
from narrows_server.approvals.notices.states import Rung

MOST_LISTED = 20
TEST_RINGS_FOR = timedelta(minutes=5)
"""How long a test's incident stays open in a pager."""

_MOST_NAMED = 5
_NEEDS = {
    "request": "A request of {} needs a decision",
    "escalation": "An escalation of {} needs its owner",
    "acceptance": "The work of {} needs accepting",
    "freeze": "All writes are frozen because the store went back in time",
}
_PREFIXES = {Rung.FIRST: "", Rung.REMINDER: "Reminder: ", Rung.OWNER: "Unanswered: ", Rung.DEPUTY: "Still unanswered: "}
_WHOM = {
    Rung.FIRST: ("For {}.", "Nobody has the role to answer it."),
    Rung.REMINDER: ("A reminder for {}.", "Nobody has the role to answer it."),
    Rung.OWNER: ("Nobody has answered, so it goes to the owner: {}.", "Nobody has answered, and it has no owner."),
    Rung.DEPUTY: ("Nobody has answered, so it goes to the deputy: {}.", "Nobody has answered, and there is no deputy."),
}
_FOOTER = "Quoted words may be an agent's. Opening a link decides nothing, and nor does a reply."
_TEST = "This is a test from Narrows. The channel works, and nothing needs an answer."


@dataclass(frozen=True)
class Item:
    """One notice, as a message lists it."""

    kind: str
    id: UUID | str
    run: UUID | None
    """None for a freeze, whose job is blank."""
    job: str
    summary: str
    """The summary as it is stored, which is not yet inert."""
    rung: Rung
    people: Sequence[str]
    opened_at: datetime
    deadline: datetime | None
    incident_key: str = ""
    on_behalf_of: str = ""
    proved_for: str = ""

    @property
    def path(self) -> str:
        if self.kind == "freeze":
            return "/freezes/"
        return f"/{'run' if self.kind == 'acceptance' else self.kind}s/{self.id}/"

    @property
    def need(self) -> str:
        return _NEEDS[self.kind].format(inert(self.job))

    @property
    def for_whom(self) -> str:
        if not self.on_behalf_of:
            return ""
        return f"On behalf of {inert(self.on_behalf_of)}{'' if self.proved_for else ' (named, not proved)'}."


@dataclass(frozen=True)
class Page:
    """What a pager is told of one incident."""

    key: str
    headline: str
    text: str
    job: str = ""
    url: str | None = None


@dataclass(frozen=True)
class MessageContent:
    """A message's content. A message with no items is a test."""

    id: UUID
    written_at: datetime
    items: Sequence[Item]
    console: str
    """The console's address, or blank if it is not known."""

    @property
    def title(self) -> str:
        if not self.items:
            return "[Narrows] A test"
        about = self.items[0].need if len(self.items) == 1 else f"{len(self.items)} things need an answer"
        return f"[Narrows] {_PREFIXES[max(item.rung for item in self.items)]}{about}"

    def url(self, path: str) -> str | None:
        return self.console + path if self.console else None

    def text(self, *, within: int, markdown: bool = False) -> str:
        """Return the body, with as many items as fit whole in `within` characters, so that no service cuts a link."""
        if not self.items:
            return _TEST
        paragraphs = [self._paragraph(item, markdown) for item in self.items[:MOST_LISTED]]
        while True:
            rest = len(self.items) - len(paragraphs)
            more = [f"{rest} more in the inbox. {self._link('/', markdown)}"] if rest else []
            text = "\n\n".join([*paragraphs, *more, _FOOTER])
            if len(text) <= within or len(paragraphs) == 1:
                return text
            paragraphs.pop()

    def pages(self) -> list[Page]:
        """Return a page for each item, or the one page of a test."""
        if not self.items:
            ending = f"Narrows resolves this incident in {TEST_RINGS_FOR.seconds // 60} minutes."
            return [Page(str(self.id), self.title, f"{_TEST} {ending}")]
        pages = []
        for item in self.items:
            # The run tells apart the incidents of one job in a pager's list.
            title = replace(self, items=[item]).title + (f" (run {item.run.hex[:6]})" if item.run else "")
            text = f"{self._paragraph(item, markdown=False)}\n\n{_FOOTER}"
            pages.append(Page(item.incident_key, title, text, inert(item.job), self.url(item.path)))
        return pages

    def payload(self) -> Json:
        """Return the body of a webhook."""
        notices: list[Json] = [
            {
                "kind": item.kind,
                "id": str(item.id),
                "run": str(item.run or ""),
                "job": item.job,
                "summary": inert(item.summary),
                "on_behalf_of": item.on_behalf_of or None,
                "proved_for": item.proved_for or None,
                "rung": item.rung.word,
                "people": list(item.people),
                "opened_at": item.opened_at.isoformat(),
                "decide_by": item.deadline.isoformat() if item.deadline else None,
                "url_path": item.path,
                "url": self.url(item.path),
            }
            for item in self.items
        ]
        kind = "notice.raised" if notices else "channel.tested"
        return {"type": kind, "timestamp": self.written_at.isoformat(), "data": {"notices": notices}}

    def _paragraph(self, item: Item, markdown: bool) -> str:
        by = f" by {item.deadline.astimezone(UTC):%d %b %H:%M} UTC" if item.deadline else ""
        names = codec.shorten(", ".join(map(inert, item.people[:_MOST_NAMED])), 120)
        others = f" and {len(item.people) - _MOST_NAMED} more" if len(item.people) > _MOST_NAMED else ""
        somebody, nobody = _WHOM[item.rung]
        lines = [
            f"{item.need}{by} (run {item.run.hex[:6]})." if item.run else f"{item.need}.",
            quoted(inert(item.summary)) if item.summary else "",
            item.for_whom,
            somebody.format(names + others) if names else nobody,
            self._link(item.path, markdown),
        ]
        return ("\n\n" if markdown else "\n").join(filter(None, lines))

    def _link(self, path: str, markdown: bool) -> str:
        if (url := self.url(path)) is None:
            return f"Open {path} in the Narrows console."
        return f"[Open it in Narrows]({url})" if markdown else url
