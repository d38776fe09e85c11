"""The form in which an owner edits an app's hook rules. Each list is text, with a pattern on each line."""

from typing import Any

from django import forms
from django.http import QueryDict

from narrows.hook_rules import command_patterns, defaults
from narrows_server.approvals.hook_rules.choices import KINDS, Choices, Line, Lines

MOST_LINES = 100
LONGEST_LINE = 300
DEFAULT_NAMES = [rule["name"] for rule in defaults.RULES["holds"]]
_LABELS = {"commands": "Commands", "paths": "Files", "tools": "MCP tools"}
_EXAMPLES = {
    "holds_commands": "git reset --hard # It discards work.",
    "holds_paths": "migrations/**",
    "holds_tools": "github/merge_*",
    "exceptions_commands": "kubectl --context dev **",
    "exceptions_paths": "~/.cache/**",
    "exceptions_tools": "github/get_*",
}
_OPERATORS = frozenset({"|", "||", "&", "&&", ";", ">", ">>", "<"})


class LinesField(forms.Field):
    def __init__(self, group: str, kind: str) -> None:
        example = _EXAMPLES[f"{group}_{kind}"]
        widget = forms.Textarea({"rows": 2, "class": "json text", "spellcheck": "false", "autocapitalize": "off"})
        super().__init__(required=False, label=_LABELS[kind], widget=widget, help_text=example)
        self.group, self.kind = group, kind

    def clean(self, value: str | None) -> tuple[Line, ...]:
        lines: dict[str, Line] = {}
        for number, typed in enumerate((value or "").replace("\t", " ").split("\n"), start=1):
            if not typed.strip():
                continue
            pattern, _, note = f" {typed.strip()}".partition(" #")
            line = Line(pattern=pattern.strip(), note=note.strip())
            fault = "repeats an earlier pattern." if line.pattern in lines else self._fault(line)
            if fault:
                raise forms.ValidationError(f"Line {number} {fault}")
            lines[line.pattern] = line
        if len(lines) > MOST_LINES:
            raise forms.ValidationError(f"This list has {len(lines)} lines, and can have at most {MOST_LINES}.")
        return tuple(lines.values())

    def _fault(self, line: Line) -> str:
        if len(str(line)) > LONGEST_LINE:
            return f"is longer than {LONGEST_LINE} characters."
        if not str(line).isprintable():
            return "has an invisible character. Type it again."
        if not line.pattern:
            return "has a note, but no pattern before the #."
        if self.kind == "tools":
            return "has a space. Write the server and the tool as github/merge_pr." if " " in line.pattern else ""
        if self.kind == "paths":
            if line.pattern.endswith("/"):
                return "ends with a slash. To cover all that is in a folder, end it with /**."
            return ""
        try:
            words = command_patterns.split(line.pattern)
        except ValueError:
            return "has a quotation that is not closed."
        if _OPERATORS & set(words):
            return "joins or redirects commands. Each command is judged alone, so give each a line of its own."
        if not words[0] or words[0].startswith("-") or "=" in words[0]:
            return "must start with a program's name."
        if self.group == "exceptions" and any(not name.strip("*?") for name in command_patterns.programs(line.pattern)):
            return "would let every program pass. Start it with a program's name."
        return ""


class HookRulesForm(forms.Form):
    based_on = forms.IntegerField(min_value=0, max_value=10**9, widget=forms.HiddenInput)
    on = forms.MultipleChoiceField(required=False, choices=[(name, name) for name in DEFAULT_NAMES])
    main_branches = forms.CharField(
        label="Main branches",
        max_length=1000,
        widget=forms.Textarea({"rows": 1, "class": "json text", "spellcheck": "false", "autocapitalize": "off"}),
        help_text="Separate them with spaces. A remote's default branch always counts.",
        error_messages={"required": "Name at least one branch. To let every push pass, turn off the default."},
    )

    def __init__(self, posted: QueryDict | None = None, initial: dict[str, Any] | None = None) -> None:
        super().__init__(posted, initial=initial, use_required_attribute=False)
        for group in ("holds", "exceptions"):
            for kind in KINDS:
                self.fields[f"{group}_{kind}"] = LinesField(group, kind)

    @classmethod
    def showing(cls, choices: Choices, version: int) -> "HookRulesForm":
        initial = {
            "based_on": version,
            "on": [name for name in DEFAULT_NAMES if name not in choices.off],
            "main_branches": " ".join(choices.main_branches),
        }
        for group, lines in (("holds", choices.holds), ("exceptions", choices.exceptions)):
            initial |= {f"{group}_{kind}": "\n".join(map(str, lines.of(kind))) for kind in KINDS}
        return cls(initial=initial)

    def clean_main_branches(self) -> tuple[str, ...]:
        branches = self.cleaned_data["main_branches"].replace(",", " ").split()
        if not branches or not "".join(branches).isprintable():
            raise forms.ValidationError("Name at least one branch, with no invisible characters.")
        return tuple(dict.fromkeys(branch.removeprefix("refs/heads/") or branch for branch in branches))

    def group(self, name: str) -> list[forms.BoundField]:
        return [self[f"{name}_{kind}"] for kind in KINDS]

    def choices(self) -> Choices:
        """Return the rules that a valid form describes."""
        typed = self.cleaned_data
        return Choices(
            off=tuple(name for name in DEFAULT_NAMES if name not in typed["on"]),
            main_branches=typed["main_branches"],
            holds=Lines(**{kind: typed[f"holds_{kind}"] for kind in KINDS}),
            exceptions=Lines(**{kind: typed[f"exceptions_{kind}"] for kind in KINDS}),
        )
