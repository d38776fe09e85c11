"""What the scripted models say. Each move is worked out from the conversation so far, and claims nothing more."""

import re
from dataclasses import dataclass, field
from typing import Any

ANSWER = "final_answer"
CHECK = "the job's own check"
FAILING_PERCENT = 1


@dataclass(frozen=True)
class Move:
    tool: str
    arguments: dict[str, object]
    saying: str = ""


@dataclass
class Heard:
    tools: set[str]
    instructions: str = ""
    known: dict[str, Any] = field(default_factory=dict)
    """The latest value from each source, and under each title."""
    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The latest result of each tool."""
    service: str = ""

    def add(self, tool: str | None, told: dict[str, Any]) -> None:
        if tool:
            self.results[tool] = told
        for evidence in (told, *told.get("now", [])):
            if "value" in evidence:
                self.known[evidence["source"]] = self.known[evidence.get("title", "")] = evidence["value"]
                self.service = evidence.get("arguments", {}).get("service", self.service)

    @property
    def failing(self) -> list[str]:
        return [region for region, percent in self.known["error_percent"].items() if percent >= FAILING_PERCENT]


def respond(heard: Heard) -> Move:
    """It knows its layer by the tools that it is offered."""
    if "rollback" in heard.tools:
        return _remediate(heard)
    return _investigate(heard) if "incident_remediator" in heard.tools else _command(heard)


def write(heard: Heard) -> Move:
    items = [{"change": change["id"], "text": f"{change['title']}."} for change in heard.known["The changes"]]
    return Move(ANSWER, {"headline": f"What is new: {len(items)} change{'s' * (len(items) != 1)}", "items": items})


def _command(heard: Heard) -> Move:
    result = heard.results.get("incident_investigator")
    if heard.failing and not result:
        saying = f"Requests are failing in {', '.join(heard.failing)}."
        return Move("incident_investigator", {"service": heard.service}, saying)
    if not result:
        resolved, summary = True, "No region is seen to fail."
    elif findings := result.get("value"):
        remedy = findings["remedy"] or {"rolled_back": [], "account": "Nothing was changed."}
        resolved, summary = set(heard.failing) <= set(remedy["rolled_back"]), f"{findings['cause']} {remedy['account']}"
    else:
        resolved, summary = False, f"The investigation stopped: {result['reason']}"
    if CHECK in heard.known:
        resolved, summary = False, f"The check does not hold, and I ask for nothing more. {summary}"
    return Move(ANSWER, {"resolved": resolved, "summary": summary[:2_000]})


def _investigate(heard: Heard) -> Move:
    service = re.findall(r"why (\S+) is failing", heard.instructions)[0]
    for read in ("error_log", "releases"):
        if read not in heard.results:
            return Move(read, {"service": service})
        if "value" not in heard.results[read]:
            return Move(ANSWER, {"cause": f"It is not known, since {read} could not be read.", "remedy": None})
    newest = heard.known["releases"][0]
    lines = [line for line in heard.known["error_log"] if line["message"].startswith(f"{newest['name']} ")]
    if not lines:
        return Move(
            ANSWER, {"cause": f"The log has no error from the newest release, {newest['name']}.", "remedy": None}
        )
    commonest = max(lines, key=lambda line: line["times"])["message"]
    cause = f"The errors come from {newest['name']} ({newest['change']}). The commonest is: {commonest}."
    if not (result := heard.results.get("incident_remediator")):
        return Move("incident_remediator", {"service": service, "diagnosis": cause}, "A release is the cause.")
    remedy = result.get("value") or {
        "rolled_back": [],
        "account": f"The remediator stopped: {result['reason']}"[:2_000],
    }
    return Move(ANSWER, {"cause": cause, "remedy": remedy})


def _remediate(heard: Heard) -> Move:
    newest, *earlier = [release["name"] for release in heard.known["releases"]]
    result = heard.results.get("rollback", {})
    if result.get("outcome") == "applied":
        ran = result["arguments"]
        account = f"Rolled back to {ran['to_release']} in {', '.join(ran['regions'])}."
        if withheld := result["withheld"].get("regions"):
            left = [region for region in withheld["requested"] if region not in ran["regions"]]
            account += f" The approver withheld {', '.join(left)}. {result['approver_said']}"
        return _remedy(ran["regions"], account)
    if (
        result.get("error") == "Returned"
        and len(named := set(earlier) & set(re.findall(r"\w+", result["reason"]))) == 1
    ):
        earlier = list(named)
    elif result and result["outcome"] != "not_proposed":
        return _remedy([], f"The rollback was not applied: {result['reason']}")

    regions = [region for region in heard.failing if heard.known["live_regions"][region]["release"] == newest]
    if not (regions and earlier):
        return _remedy([], "No failing region runs a release that can be rolled back.")
    regions = [region for region in heard.known["live_regions"] if region in regions]
    worst = max(heard.known["error_percent"][region] for region in regions)
    asked = {"service": heard.service, "from_release": newest, "to_release": earlier[0], "regions": regions}
    return Move("rollback", dict(asked), f"Up to {worst:g}% of requests fail where {newest} is live.")


def _remedy(regions: list[str], account: str) -> Move:
    return Move(ANSWER, {"rolled_back": regions, "account": account.strip()[:2_000]})
