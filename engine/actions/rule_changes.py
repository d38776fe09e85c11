"""Change a job's rules. One owner proposes a version, and another puts it in force."""

import secrets
from datetime import timedelta
from typing import Any

from django.db.models import Max

from narrows.problems import Conflict, Forbidden, Invalid
from narrows.secret_masking import known_secrets
from narrows_server.approvals.models import Request, Rulebook
from narrows_server.approvals.rule_versions import backtest, versions
from narrows_server.approvals.rule_versions.backtest import Preview
from narrows_server.approvals.rules.definitions import Rules
from narrows_server.approvals.states import LIVE, RulebookState
from narrows_server.audit.actions import Chain, changing_system
from narrows_server.audit.offline import rule_seals
from narrows_server.database import clock
from narrows_server.engine.actions import inputs, recheck
from narrows_server.engine.jobs.catalog import Catalog
from narrows_server.principals.models import Account
from narrows_server.principals.queries import all_hold, rights_of
from narrows_server.principals.roles import Right, Role
from narrows_server.runs import queries

LONGEST_STANDING_RULE = timedelta(days=366)
_SAME_OWNER = "An owner and their deputies count as one, and one of them proposed this change"


def preview(account: Account, catalog: Catalog, job: str, draft: Rules) -> Preview:
    """Return what the draft would have changed, against the rules in force. Nothing is stored."""
    _require_owner(account, job)
    return backtest.preview(versions.current_of_job(rights_of(account), job), draft, catalog.get(job), clock.now())


def preview_waiting(account: Account, catalog: Catalog, job: str, version: int) -> Preview:
    """Return what a proposed version would have changed. Anyone who may see the job may ask."""
    rights = rights_of(account)
    book = _require_undecided(versions.version(rights, job, version))
    return backtest.preview(versions.current_of_job(rights, job), book.content, catalog.get(job), clock.now())


def require_current(based_on: int, current: int) -> None:
    """Refuse a change that was made to another version than the one in force."""
    if based_on != current:
        raise Conflict("rules_changed", f"The rules are now at version {current}. Make your change to that one.")


def propose(account: Account, job: str, rules: Rules, reason: str, *, based_on: int) -> Rulebook:
    """Propose new rules, in place of any proposal that waits. `based_on` is the edited version, or 0 for none."""
    reason = inputs.reason(reason, required=True)
    with changing_system(account.actor) as chain:
        _require_owner(account, job)
        if known_secrets.holds_secret(rules.data()):
            raise Invalid("invalid_rules", "These rules hold a secret, which would be shown and kept. Take it out.")
        books = Rulebook.objects.filter(job=job)
        active = books.filter(state=RulebookState.ACTIVE).first()
        require_current(based_on, active.version if active else 0)
        before = active.content if active else Rules()
        if rules == before and (not active or all_hold(Role.OWNER, job, [active.proposed_by_id])):
            raise Invalid("invalid_rules", "These are the rules that are already in force.")
        for rule in rules.standing:
            if rule not in before.standing and not chain.now < rule.expires <= chain.now + LONGEST_STANDING_RULE:
                raise Invalid("invalid_rules", f"{rule.name}: it must expire within the next year.", field="expires")
        for waiting in books.filter(state=RulebookState.PROPOSED):
            _close(chain, waiting, account, RulebookState.REJECTED, "Replaced by a newer proposal.")
        book = Rulebook.objects.create(
            job_id=job,
            version=books.aggregate(last=Max("version", default=0))["last"] + 1,
            text=rules.text(),
            reason=reason,
            proposed_by=account,
            proposed_at=chain.now,
        )
        _record_proposal(chain, book)
    return book


def confirm(account: Account, job: str, version: int) -> None:
    """Put a proposed version in force. Tighter rules bind from this commit, on waiting requests and grants too."""
    with changing_system(account.actor) as chain:
        book = _load_proposal(account, job, version)
        if account not in versions.confirmers(book):
            why = "You proposed this change" if book.proposed_by == account else _SAME_OWNER
            raise Forbidden("own_change", f"{why}, so another owner must confirm it.")
        if not all_hold(Role.OWNER, job, [book.proposed_by_id]):
            raise Conflict("rules_changed", "Whoever proposed this is no longer an owner. Propose it again.")
        Rulebook.objects.filter(job=job, state=RulebookState.ACTIVE).update(state=RulebookState.REPLACED)
        _close(chain, book, account, RulebookState.ACTIVE, "")
    bound = Request.objects.filter(queries.involving(job, "run__"), state__in=LIVE, place=None)
    recheck.recheck_runs(account.actor, bound.values_list("run", flat=True))


def reject(account: Account, job: str, version: int, reason: str) -> None:
    """Reject a proposed version. This is also how its proposer withdraws it."""
    reason = inputs.reason(reason, required=True)
    with changing_system(account.actor) as chain:
        _close(chain, _load_proposal(account, job, version), account, RulebookState.REJECTED, reason)


def _record_proposal(chain: Chain, book: Rulebook) -> None:
    rules: dict[str, Any] = book.content.model_dump(mode="json", include={"rules", "standing"})
    if book.content.own_approval:
        rules["settings"] = [{"own_approval": True}]  # In a list, so that it is sealed as a rule is.
    salts = {kind: [secrets.token_hex(16) for _ in listed] for kind, listed in rules.items()}
    facts: dict[str, Any] = {"version": book.version, "rules": rules, "reason": book.reason, "salts": salts}
    chain.record("rules.proposed", book.job_id, **facts)
    chain.record("rules.sealed", book.job_id, **rule_seals.seal_of(facts))


def _require_owner(account: Account, job: str) -> None:
    rights = rights_of(account)
    queries.visible_job(rights, job)
    queries.require(rights, Right.CHANGE_RULES, job)


def _load_proposal(account: Account, job: str, version: int) -> Rulebook:
    _require_owner(account, job)
    return _require_undecided(versions.version(rights_of(account), job, version))


def _require_undecided(book: Rulebook) -> Rulebook:
    if book.decided_by:
        did = "rejected" if book.state == RulebookState.REJECTED else "confirmed"
        told = f"Version {book.version} was already {did} by {book.decided_by.username}. {book.answer}"
        raise Conflict("already_decided", told.strip())
    return book


def _close(chain: Chain, book: Rulebook, account: Account, state: RulebookState, answer: str) -> None:
    book.state, book.answer, book.decided_by, book.decided_at = state, answer, account, chain.now
    book.save(update_fields=["state", "answer", "decided_by", "decided_at"])
    kind = "rules.confirmed" if state is RulebookState.ACTIVE else "rules.rejected"
    chain.record(kind, book.job_id, version=book.version, reason=answer, self_approved=book.self_approved)
