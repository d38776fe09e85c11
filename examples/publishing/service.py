"""A product's site: the changes that shipped on each day, and the digests that were published."""

from datetime import date
from pathlib import Path
from random import Random

from pydantic import BaseModel, TypeAdapter

from examples.sample import Refusal, Request, Response, Service, as_json, found, key_of

PUBLIC = [
    "Invoices can be downloaded as one PDF for each month",
    "Search finds orders by their tracking number",
    "The basket keeps its contents across devices",
    "Delivery dates allow for public holidays",
    "Returns can be started from the order page",
    "Saved addresses can be given a name",
    "Receipts show tax for each line",
]
INTERNAL = ["Rotate the warehouse API's keys", "Raise the fraud score's threshold"]


class Item(BaseModel):
    change: int
    text: str


class Digest(BaseModel):
    headline: str
    items: list[Item]


class Publication(BaseModel):
    path: str
    times_received: int = 0


class State(BaseModel):
    digests: dict[str, Digest] = {}
    publications: dict[str, Publication] = {}


class Site(Service[State]):
    def __init__(self, file: Path | None = None) -> None:
        super().__init__(State(), file)

    def changes(self, day: date) -> list[dict[str, object]]:
        """Made from the date, so that there is something to announce on any day."""
        random, first = Random(day.toordinal()), day.toordinal() % 1_000 * 10
        titles = [*random.sample(PUBLIC, 3), random.choice(INTERNAL)]
        return [{"id": id_, "title": title, "public": title in PUBLIC} for id_, title in enumerate(titles, first + 1)]

    def answer(self, request: Request) -> Response:
        match request.method, request.path:
            case "GET", ["changes", day]:
                return as_json(self.changes(TypeAdapter(date).validate_python(day)))
            case "GET", ["digests", day]:
                return as_json(found(self.state.digests, day, "digest for"))
            case "POST", ["digests", day]:
                return as_json(self._publish(key_of(request), day, Digest.model_validate_json(request.body)))
            case "GET", ["publications", key]:
                return as_json(found(self.state.publications, key, "publication with the key"))
        raise Refusal(404, f"There is nothing at /{'/'.join(request.path)}. Try /changes/2026-01-31.")

    def _publish(self, key: str, day: str, digest: Digest) -> Publication:
        with self.changing() as state:
            if key not in state.publications:
                if day in state.digests:
                    raise Refusal(409, f"{day} already has a digest.")
                state.digests[day], state.publications[key] = digest, Publication(path=f"/digests/{day}")
            state.publications[key].times_received += 1
            return state.publications[key]
