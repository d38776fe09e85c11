"""A small CRM: deals, the calls made on them, and the follow-ups sent."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from examples.sample import Refusal, Request, Response, Service, as_json, found, key_of

Stage = Literal["discovery", "proposal", "negotiation", "won", "lost"]
Team = Literal["east-team", "west-team"]

CALLS = {
    "warehouse scanners": [
        "Seller: What would have to be true for the pilot to go ahead?",
        "Buyer: We need 40 scanners that keep working offline.",
        "Buyer: We need a security review before anything joins our network.",
        "Seller: I will send a quote for 40 units.",
        "Buyer: Could you take 30% off?",
        "Seller: I cannot promise that.",
        "Seller: I will share our security questionnaire.",
    ],
    "support plan renewal": [
        "Buyer: Last quarter two urgent tickets waited over a weekend.",
        "Buyer: We need cover on Saturdays and Sundays.",
        "Seller: I will price the plan with weekend cover.",
        "Seller: I will send the response times for both tickets.",
    ],
}


class Call(BaseModel):
    id: str
    deal_id: str
    topic: str
    transcript: list[str]


class FollowUp(BaseModel):
    message_version: int
    recipient: str
    transcript: str
    approved_by: list[str]
    sent_at: datetime
    send_key: str


class Deal(BaseModel, extra="forbid"):
    contact: str
    owner: Team = "east-team"
    stage: Stage = "proposal"


class State(BaseModel):
    deals: dict[str, Deal] = {}
    calls: dict[str, Call] = {}
    follow_ups: dict[str, dict[str, FollowUp]] = {}


class Crm(Service[State]):
    def __init__(self, file: Path | None = None) -> None:
        super().__init__(State(), file)

    def new_call(self) -> Call:
        with self.changing() as state:
            number = len(state.calls) + 1
            topic = list(CALLS)[(number - 1) % len(CALLS)]
            call = Call(id=f"call-{number}", deal_id=f"deal-{number}", topic=topic, transcript=CALLS[topic])
            state.deals[call.deal_id] = Deal(contact=f"purchasing@customer-{number}.test")
            state.calls[call.id], state.follow_ups[call.deal_id] = call, {}
            return call

    def change_deal(self, deal_id: str, fields: Mapping[str, object]) -> None:
        with self.changing() as state:
            state.deals[deal_id] = Deal.model_validate({**dict(found(state.deals, deal_id, "deal")), **fields})

    def answer(self, request: Request) -> Response:
        match request.method, request.path:
            case "GET", ["calls", call_id]:
                return as_json(found(self.state.calls, call_id, "call"))
            case "GET", ["deals", deal_id]:
                return as_json(found(self.state.deals, deal_id, "deal"))
            case "GET", ["deals", deal_id, "follow-ups"]:
                return as_json(found(self.state.follow_ups, deal_id, "deal"))
            case "POST", ["deals", deal_id, "follow-ups"]:
                with self.changing() as state:
                    records = found(state.follow_ups, deal_id, "deal")
                    return as_json(records.setdefault(key_of(request), FollowUp.model_validate_json(request.body)))
        raise Refusal(404, f"There is nothing at /{'/'.join(request.path)}. Try /deals/deal-1.")
