"""The box in which a person tries a call against hook rules. The call is only read, on a machine that has no files."""

from pathlib import Path
from typing import Any

from django import forms
from django.http import QueryDict

from narrows.hook_rules.judge import Action, Hold, holds
from narrows.shell.machine import Machine
from narrows_server.approvals.hook_rules.choices import Choices

HOME = Path("/home/you")
PROJECT = HOME / "project"
_AS_TYPED = {"spellcheck": "false", "autocapitalize": "off"}


class TrialForm(forms.Form):
    text = forms.CharField(
        label="Command, file or tool",
        max_length=5000,
        widget=forms.Textarea({"rows": 2, "class": "json", "placeholder": "git push --force", **_AS_TYPED}),
        error_messages={"required": "Type something to try."},
    )
    kind = forms.ChoiceField(
        label="It is", choices=[("shell", "A command"), ("edit", "A file edit"), ("mcp", "An MCP call")]
    )
    branch = forms.CharField(
        label="On the branch", max_length=200, initial="feature", widget=forms.TextInput(_AS_TYPED)
    )

    def __init__(self, posted: QueryDict | None, initial: dict[str, Any]) -> None:
        super().__init__(posted, initial=initial, prefix="try", use_required_attribute=False)

    def holds_under(self, choices: Choices) -> list[Hold]:
        """Return why the call in a valid form would be held."""
        typed = self.cleaned_data
        text = typed["text"].replace("\r\n", "\n")
        path = HOME / text[2:] if text.startswith("~/") else PROJECT / text
        action = Action(typed["kind"], PROJECT, PROJECT, HOME, command=text, paths=(path,), tool=text)
        return holds(choices.rules(), action, Machine(typed["branch"]))
