"""The forms that send a signal to a run."""

from dataclasses import dataclass

from django.http import QueryDict

from console.pages import fields
from console.pages.fields import Field
from engine.catalog import AnyJob
from narrows.codec import Json
from runs import queries
from runs.models import Run


@dataclass(frozen=True)
class SignalForm:
    name: str
    awaited: bool
    fields: list[Field]
    is_record: bool
    """Each field is one key of the value. Otherwise the one field is the value."""

    def value(self) -> Json:
        given = fields.read(self.fields)
        return given if self.is_record else given.get("value")


def forms(job: AnyJob | None, run: Run, posted: QueryDict | None) -> list[SignalForm]:
    """One for each signal that the run waits for or that is declared beside its job."""
    declared, awaited = job.signals if job else {}, queries.awaited_signals(run.id)
    made = []
    for name in dict.fromkeys([*awaited, *declared]):
        schema = fields.schema_of(declared[name].adapter if name in declared else None)
        parts = [
            fields.of_schema(key, f"{name}.{key}", part, required=key in schema.get("required", ()), within=schema)
            for key, part in schema.get("properties", {}).items()
        ]
        whole = [fields.of_schema("value", f"{name}.value", schema, required=False)]
        made.append(SignalForm(name, name in awaited, fields.filled(parts or whole, posted), bool(parts)))
    return made
