"""An owner's unproposed changes to a job's rules. They live in the owner's session, and bind nobody."""

from dataclasses import dataclass, replace
from typing import Self

from pydantic import ValidationError

from narrows.problems import Invalid
from narrows.text import toml_files
from narrows_server.approvals.rule_versions import versions
from narrows_server.approvals.rule_versions.versions import CurrentVersions
from narrows_server.approvals.rules import sentences
from narrows_server.approvals.rules.definitions import AnyRule, Rules
from narrows_server.console.pages.layout.visits import Visit
from narrows_server.principals.roles import Right
from narrows_server.runs.queries import require


@dataclass(frozen=True)
class Draft:
    based_on: int
    content: Rules
    reason: str = ""

    def with_rule(self, rule: AnyRule | None, *, in_place_of: str) -> Self:
        """Return the draft with a rule added, replaced or, given None, removed."""
        rules: dict[str, AnyRule | None] = {**self.content.by_name(), in_place_of: rule}
        kept = [each for each in rules.values() if each]
        try:
            return replace(self, content=Rules.of(kept, own_approval=self.content.own_approval))
        except ValidationError as error:
            raise Invalid("invalid_rules", f"It does not fit: {toml_files.complaint(error.errors()[0])}.") from None

    def with_own_approval(self, allowed: bool) -> Self:
        return replace(self, content=self.content.model_copy(update={"own_approval": allowed}))

    def carried_over(self, base: Rules, current: CurrentVersions) -> Self:
        """Return the draft's additions, edits and removals, applied to rules that have changed since it began."""
        draft = replace(self, based_on=current.version, content=current.content)
        for entry in sentences.difference(base, self.content):
            if entry.is_setting:
                draft = draft.with_own_approval(self.content.own_approval)
            else:
                draft = draft.with_rule(self.content.by_name().get(entry.rule.name), in_place_of=entry.rule.name)
        return draft


def rules_to_change(visit: Visit, job: str) -> CurrentVersions:
    """Return the job's current rules, or raise if the viewer may not change them."""
    current_rules = versions.current_of_job(visit.rights, job)
    require(visit.rights, Right.CHANGE_RULES, job)
    return current_rules


def kept(visit: Visit, job: str) -> Draft | None:
    """Return the draft in the viewer's session, if there is one."""
    if (stored := visit.http.session.get(_key(job))) is None:
        return None
    return Draft(stored["based_on"], Rules.parse(stored["text"]), stored["reason"])


def kept_or_new(visit: Visit, current_rules: CurrentVersions) -> Draft:
    return kept(visit, current_rules.job) or Draft(current_rules.version, current_rules.content)


def keep(visit: Visit, current_rules: CurrentVersions, draft: Draft) -> None:
    """Store the draft in the session, or discard it if it equals the rules in force."""
    if (draft.based_on, draft.content) == (current_rules.version, current_rules.content):
        discard(visit, current_rules.job)
    else:
        stored = {"based_on": draft.based_on, "text": draft.content.text(), "reason": draft.reason}
        visit.http.session[_key(current_rules.job)] = stored


def discard(visit: Visit, job: str) -> None:
    visit.http.session.pop(_key(job), None)


def _key(job: str) -> str:
    return f"rules-draft:{job}"
