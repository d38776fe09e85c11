"""Removes from rules the secrets that were typed into them. Pure.

A mark in a secret's place would change what a pattern or a condition matches, so each change here can only tighten.
"""

from narrows.secret_masking import known_secrets
from narrows_server.approvals.rules.definitions import Rule, Rules

_MATCHES_ALL: dict[str, object] = {"tool": "*", "target": "*", "when": "", "people": []}


def removed_from(rules: Rules) -> Rules:
    """Drop each standing rule that holds a secret, and make each other such rule apply at least as widely."""
    standing = [rule for rule in rules.standing if not known_secrets.holds_secret(rule.model_dump(mode="json"))]
    taken, kept = set(rules.by_name()), []
    for rule in rules.rules:
        kept.append(_tightened(rule, taken))
        taken.add(kept[-1].name)
    return Rules(rules=kept, standing=standing, own_approval=rules.own_approval)


def _tightened(rule: Rule, taken: set[str]) -> Rule:
    data = rule.model_dump(mode="json")
    data |= {key: everything for key, everything in _MATCHES_ALL.items() if known_secrets.holds_secret(data[key])}
    if known_secrets.holds_secret([rule.approvers, rule.groups]):
        data |= {"forbid": True, "approvers": [], "groups": []}
    if known_secrets.holds_secret(rule.name):
        names = (f"{known_secrets.MARK} {number}" for number in range(1, len(taken) + 2))
        data["name"] = next(name for name in names if name not in taken)
    return Rule.model_validate(data)
