"""Changes an app's hook rules."""

from narrows.hook_rules import rulebook
from narrows.problems import Conflict, Invalid
from narrows.secret_masking import known_secrets
from narrows_server.approvals.hook_rules import queries
from narrows_server.approvals.hook_rules.choices import Choices
from narrows_server.approvals.hook_rules.models import HookRulesVersion
from narrows_server.audit.actions import changing_system
from narrows_server.principals.models import Account
from narrows_server.principals.queries import rights_of
from narrows_server.principals.roles import Right
from narrows_server.runs.queries import require


def save(account: Account, app: str, choices: Choices, *, based_on: int) -> HookRulesVersion:
    """Put new hook rules in force. `based_on` is the version that was edited, or 0 for the defaults."""
    with changing_system(account.actor) as chain:
        rights = rights_of(account)
        queries.require_visible_app(rights, app)
        require(rights, Right.CHANGE_RULES, app)
        current = queries.in_force(app)
        if based_on != current.version:
            detail = f"Version {current.version} was saved while you were editing, so yours was not saved."
            raise Conflict("rules_changed", detail)
        changes = choices.changes_since(current.choices)
        if not changes:
            raise Invalid("invalid_rules", "These are the rules that are already in force.")
        if known_secrets.holds_secret(choices.model_dump(mode="json")):
            raise Invalid("invalid_rules", "These rules hold a secret, which would be shown and kept. Take it out.")
        try:
            rulebook.read(choices.rules())
        except ValueError as error:
            raise Invalid("invalid_rules", str(error)) from None
        saved = HookRulesVersion.objects.create(
            app_id=app,
            version=current.version + 1,
            text=choices.model_dump_json(),
            saved_by=account,
            saved_at=chain.now,
        )
        chain.record("hook_rules.changed", app, version=saved.version, changes=changes)
    return saved
