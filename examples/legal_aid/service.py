"""A legal-aid office's case files and rule book. Every place, act and rule in it is fictional."""

from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from examples.sample import Refusal, Request, Response, Service, as_json, found, key_of

Jurisdiction = Literal["North Exampleland", "South Exampleland"]


class Rule(BaseModel):
    source: str
    text: str
    days_to_object: int


RULES = {
    "North Exampleland": Rule(
        source="Fictional Tenancy Act (North), section 12",
        text="A notice to leave must be in writing. The tenant may object within 21 days of receiving it.",
        days_to_object=21,
    ),
    "South Exampleland": Rule(
        source="Fictional Housing Code (South), article 7",
        text="A notice to leave must be in writing. The tenant may object within 10 days of receiving it.",
        days_to_object=10,
    ),
}


class Facts(BaseModel, extra="forbid"):
    jurisdiction: Jurisdiction
    notice_received_on: date | None
    notice_in_writing: bool


class Advice(BaseModel):
    facts: Facts
    as_of: date
    source_rule: str
    boundary: str
    letter: str


class Issued(Advice):
    id: str


class Case(BaseModel):
    facts: Facts
    status: Literal["open", "withdrawn"] = "open"
    note: str = "The client prefers calls in the morning."
    advice: dict[str, Issued] = {}


class State(BaseModel):
    rules: dict[str, Rule] = RULES
    cases: dict[str, Case] = {}


class Office(Service[State]):
    def __init__(self, file: Path | None = None) -> None:
        super().__init__(State(), file)

    def today(self) -> date:
        return datetime.now(UTC).date()

    def new_case(self) -> str:
        received = self.today() - timedelta(days=4)
        facts = Facts(jurisdiction="North Exampleland", notice_received_on=received, notice_in_writing=True)
        with self.changing() as state:
            case_id = f"case-{len(state.cases) + 1}"
            state.cases[case_id] = Case(facts=facts)
            return case_id

    def change_facts(self, case_id: str, facts: Mapping[str, object]) -> None:
        with self.changing() as state:
            case = found(state.cases, case_id, "case")
            case.facts = Facts.model_validate({**dict(case.facts), **facts})

    def answer(self, request: Request) -> Response:
        match request.method, request.path:
            case "GET", ["rules", jurisdiction]:
                return as_json({"as_of": self.today(), **dict(found(self.state.rules, jurisdiction, "jurisdiction"))})
            case "GET", ["cases", case_id]:
                return as_json(found(self.state.cases, case_id, "case"))
            case "POST", ["cases", case_id, "advice"]:
                return as_json(self._issue(case_id, key_of(request), Advice.model_validate_json(request.body)))
        raise Refusal(404, f"There is nothing at /{'/'.join(request.path)}. Try /cases/case-1.")

    def _issue(self, case_id: str, key: str, advice: Advice) -> Issued:
        with self.changing() as state:
            case = found(state.cases, case_id, "case")
            if key not in case.advice:
                if advice.facts != case.facts:
                    raise Refusal(409, f"The facts of {case_id} are no longer those that the advice rests on.")
                case.advice[key] = Issued(id=f"{case_id}/letter-{len(case.advice) + 1}", **dict(advice))
            return case.advice[key]
