"""One write, from what was shown to what was verified. Roles and rules are as its events recorded them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Q
from django.http import HttpResponse
from pydantic import ValidationError

from approvals import oversight, sentences
from approvals.actions.grants import FinalCall
from approvals.models import Request
from approvals.requirement import Requirement
from approvals.rules import AnyRule, Invariant, Rule, StandingRule
from approvals.sentences import Given, Sentence
from audit import queries
from console.pages import frame, proofs, timeline, tones
from console.pages.audit import search
from console.pages.request import Operation
from console.pages.visits import Visit, page
from narrows import codec
from principals.presence import Method
from runs.history import event_facts, latest_events
from runs.models import Call
from runs.queries import ancestors

_MOST_EVENTS = 200
_DECISIONS = {"approve": "Approved", "deny": "Denied", "request_changes": "Changes requested"}
_METHODS = {Method.CODE: "password and code", Method.SSO: "single sign-on"}


@dataclass(frozen=True)
class Cast:
    decision: str
    voter: str
    at: datetime
    facts: dict[str, Any]


@dataclass(frozen=True)
class Told:
    name: str
    sort: str
    sentence: Sentence


@dataclass(frozen=True)
class InForce:
    required: Requirement
    rules: list[Told]
    versions: list[tuple[str, int]]


@page()
def write_page(visit: Visit, call_id: UUID) -> HttpResponse:
    call = oversight.visible_write(visit.rights, call_id)
    run = call.run

    def context() -> dict[str, object]:
        requests = list(
            call.requests.exclude(place__isnull=False, batch=None).select_related("batch").order_by("number")
        )
        sent = call.applied_attempt or call.attempts.order_by("number").last()
        card = next(
            (each for each in requests if sent and each.id == sent.request_id), requests[-1] if requests else None
        )
        return {
            "call": call,
            "run": run,
            "ancestors": ancestors(run),
            "status": tones.of_call(call, run, visit.now),
            "flags": search.flags_of([call])[call.id],
            "others": [(each, tones.REQUESTS[each.state_at(visit.now)]) for each in requests if each != card],
            "attempts": list(call.attempts.order_by("number")),
            "escalations": list(call.escalations.order_by("created_at")),
            "in_force": _in_force(call),
            "proofs": proofs.of_write(call, card, visit.now),
            "entries": _entries(call, requests),
            **(_request(card, visit) if card else {}),
        }

    return frame.show(visit, "audit/write.html", "audit", context, watched=None)


def _request(card: Request, visit: Visit) -> dict[str, object]:
    proposal, decided = card.proposal, card.batch or card
    cast = queries.events(card.run_id).filter(kind="vote.cast", subject=str(decided.id)).select_related("payload")
    votes = []
    for event in cast:
        facts = codec.loads(event.payload.text)
        facts["left_out"] = str(card.id) in facts.get("exclude", [])
        facts["signed_in_with"] = _METHODS.get(method := facts.get("signed_in_with"), method)
        facts["signed_in_at"] = facts.get("signed_in_at") and datetime.fromisoformat(facts["signed_in_at"])
        votes.append(Cast(_DECISIONS.get(facts.get("decision", ""), "Voted on"), event.actor, event.at, facts))
    return {
        "card": card,
        "proposal": proposal,
        "request_status": tones.REQUESTS[card.state_at(visit.now)],
        "operation": Operation.of(proposal, FinalCall.as_proposed(proposal)),
        "grant": getattr(card, "grant", None),
        "votes": votes,
    }


def _in_force(call: Call) -> InForce | None:
    if not (facts := event_facts(call.run_id, "call.claimed", str(call.id))):
        return None
    told = [_told("Invariant", Invariant, each) for each in facts["invariants"]]
    told += [_told("Rule", Rule, each) for each in facts["rules"]]
    if facts["standing_rule"]:
        told.append(_told("Standing rule", StandingRule, facts["standing_rule"]))
    return InForce(Requirement(**facts["requirement"]), told, sorted(facts["rules_versions"].items()))


def _told(sort: str, shape: type[AnyRule], recorded: dict[str, Any]) -> Told:
    """One that could not be written today is shown as it was recorded."""
    try:
        return Told(recorded["name"], sort, sentences.of(shape(**recorded)))
    except ValidationError:
        return Told(recorded["name"], sort, [Given(codec.dumps(recorded))])


def _entries(call: Call, requests: list[Request]) -> list[timeline.Entry]:
    about = {call.id, *call.escalations.values_list("id", flat=True)}
    about |= {each for request in requests for each in (request.id, request.batch_id) if each}
    logged = latest_events(call.run_id, _MOST_EVENTS, without=~Q(subject__in=list(map(str, about))))
    return timeline.entries_of(call.run_id, logged)
