"""The table of the versions of each app's hook rules."""

from django.db import models

from narrows_server.approvals.hook_rules.choices import Choices
from narrows_server.principals.models import Account
from narrows_server.runs.models import App


class HookRulesVersion(models.Model):
    """One version of an app's hook rules. It never changes, and the newest is in force."""

    app = models.ForeignKey(App, models.PROTECT, related_name="hook_rules", db_index=False)
    version = models.PositiveIntegerField()
    text = models.TextField()
    saved_by = models.ForeignKey(Account, models.PROTECT, related_name="+", db_index=False)
    saved_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["app", "version"], name="hook_rules_have_one_order")]

    @property
    def choices(self) -> Choices:
        return Choices.model_validate_json(self.text)
