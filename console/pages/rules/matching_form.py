"""The half of the form that both kinds of rule share: its name, and which writes it applies to."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar

from django import forms
from django.http import QueryDict
from pydantic import ValidationError

from narrows.text import toml_files
from narrows_server.approvals.rule_versions.rule_lint import Write
from narrows_server.approvals.rules.comparisons import OPERATORS, Comparison, argument_type
from narrows_server.approvals.rules.definitions import AnyRule
from narrows_server.console.pages.display import marked_text

VERBATIM = {"autocapitalize": "none", "autocomplete": "off", "spellcheck": "false"}


@dataclass(frozen=True)
class Setting:
    """What a rule's form needs to know: the job, its writes, and the rule being edited."""

    job: str
    writes: Sequence[Write]
    edited: AnyRule | None
    taken: Collection[str]
    """The names of the other rules."""
    now: datetime


def options(names: Iterable[str]) -> list[tuple[str, str]]:
    """Return form choices for these names, without blanks or repeats."""
    return [(name, marked_text.plain(name)) for name in dict.fromkeys(names) if name]


class MatchingForm(forms.Form):
    """The base of both rule forms. Once it is valid, `rule` holds the rule that it describes."""

    name = forms.CharField(label="Name", help_text="A few words that say what it is for.")
    tool = forms.ChoiceField(label="Tool")
    target = forms.CharField(label="Target", required=False, widget=forms.TextInput(VERBATIM))
    people = forms.CharField(label="For whom", required=False, widget=forms.TextInput(VERBATIM))
    parameter = forms.ChoiceField(label="Argument", required=False)
    operator = forms.ChoiceField(label="Comparison", required=False, choices=list(OPERATORS.items()))
    value = forms.CharField(label="Value", required=False, widget=forms.TextInput(VERBATIM))
    when = forms.CharField(
        label="Condition in CEL",
        required=False,
        widget=forms.Textarea({**VERBATIM, "rows": 2, "class": "json"}),
        help_text='For more than one comparison: args.count > 100 && args.region != "eu".',
    )

    shape: ClassVar[type[AnyRule]]
    field_of: ClassVar[Mapping[str, str]] = {}
    """Where the error of a rule's key is shown, if no field has its name."""

    def __init__(self, posted: QueryDict | None, setting: Setting) -> None:
        super().__init__(posted, label_suffix="", use_required_attribute=False)
        self.setting = setting
        edited = setting.edited
        self.rule: AnyRule | None = None
        tools = options(name for name in (*(tool.name for tool in setting.writes), edited and edited.tool) if name)
        self.offer("tool", [("*", "Any tool"), *(option for option in tools if option[0] != "*")])
        self.offer("parameter", [("", "Always"), *options(name for tool in setting.writes for name in tool.parameters)])
        unproved = "is never granted" if self.shape.loosens else "always matches"
        how = "People or groups, with commas between. Leave it empty for anyone."
        self.fields["people"].help_text = f"{how} If you name some, a call with no proved person {unproved}."
        if edited:
            self.initial = {"name": edited.name, "tool": edited.tool, "target": edited.target, **self._split(edited)}
            self.initial["people"] = ", ".join(edited.people)
        elif len(setting.writes) == 1:
            self.initial = {"tool": setting.writes[0].name}

    def offer(self, name: str, choices: list[tuple[str, str]]) -> None:
        """Set the choices of a field."""
        if isinstance(field := self.fields[name], forms.ChoiceField):
            field.choices = choices

    def described_writes(self) -> list[tuple[str, str, str, list[tuple[str, str]]]]:
        """Return the job's writes as plain data. A tool is callable, and a template would call it."""
        return [
            (
                tool.name,
                tool.kind,
                tool.terms.target.pattern,
                [(n, argument_type(p)) for n, p in tool.parameters.items()],
            )
            for tool in self.setting.writes
        ]

    @abstractmethod
    def effect(self) -> dict[str, object]:
        """Return the rest of the rule's keys, from the rest of the fields."""

    def clean(self) -> dict[str, Any]:
        given = self.cleaned_data
        if given.get("name") in self.setting.taken:
            self.add_error("name", "Another rule has this name.")
        keys = {"name": given.get("name"), "tool": given.get("tool"), "target": given.get("target") or "*"}
        people = [name for name in map(str.strip, given.get("people", "").split(",")) if name]
        keys |= {"people": people, "when": self._condition(), **self.effect()}
        had_errors = set(self.errors)
        try:
            self.rule = self.shape.model_validate(keys)
        except ValidationError as error:
            for fault in error.errors():
                key = str(next(iter(fault["loc"]), ""))
                message = toml_files.complaint(fault)
                field = self.field_of.get(key, key)
                if field not in had_errors and (key or not had_errors):
                    self.add_error(field, f"{message[0].upper()}{message[1:]}.")
        return given

    def _condition(self) -> str:
        """Return the rule's condition in CEL, from either the simple comparison or the CEL field."""
        given = self.cleaned_data
        name = given.get("parameter")
        value = given.get("value", "")
        written = str(given.get("when", ""))
        if not name:
            if value:
                self.add_error("parameter", "Choose the argument to compare, or empty the value.")
            return written.replace("\r\n", "\n")
        if written:
            self.add_error("when", "Use either the comparison above or CEL. To use CEL, set the argument to “Always”.")
        elif not value:
            self.add_error("value", "Give the value to compare it with.")
        else:
            comparison = Comparison(name, given.get("operator", ""), value)
            try:
                return self._compiled(comparison, given.get("tool", "*"), given.get("kind") or None)
            except LookupError as error:
                self.add_error("parameter", str(error))
            except ValueError as error:
                self.add_error("value", str(error))
        return ""

    def _compiled(self, comparison: Comparison, chosen: str, kind: str | None) -> str:
        scope: dict[str, Any] = {"tool": chosen, "kind": kind} if kind else {"tool": chosen}
        name = comparison.parameter
        probe = self.shape.model_construct(**scope)
        tools = [tool for tool in self.setting.writes if probe.names_tool(tool.name, tool.kind)]
        if not tools or any(name not in tool.parameters for tool in tools):
            having = " or ".join(tool.name for tool in self.setting.writes if name in tool.parameters)
            raise LookupError(f"Not every write that you chose has {name}. Choose the tool {having}.")
        conditions = {comparison.cel(tool.parameters[name]) for tool in tools}
        if len(conditions) > 1:
            raise LookupError(f"{name} is of another type in each tool. Choose one tool.")
        return conditions.pop()

    def _split(self, rule: AnyRule) -> dict[str, str]:
        """Return the initial values of the condition's fields.

        A condition fills the three simple fields only if saving them would give it back unchanged.
        """
        if (simple := Comparison.found_in(rule.when)) and simple.value == simple.value.strip() != "":
            with suppress(LookupError, ValueError):
                if self._compiled(simple, rule.tool, rule.kind) == rule.when:
                    return {"parameter": simple.parameter, "operator": simple.operator, "value": simple.value}
        return {"when": rule.when}
