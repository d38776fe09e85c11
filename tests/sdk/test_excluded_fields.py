"""What pydantic is told to leave out is never stored, and never dropped from an argument without a word."""

from dataclasses import dataclass, field
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, SecretStr, TypeAdapter, field_serializer
from typing_extensions import TypedDict

from narrows import DefinitionError, codec, job, tool
from tests.support.ids import JsonId, Oid


class Model(BaseModel):
    user: JsonId
    token: str = Field("", exclude=True)


class Typed(TypedDict):
    user: JsonId
    token: Annotated[str, Field(exclude=True)]


@dataclass
class ByMetadata:
    user: JsonId
    token: str = field(metadata={"exclude": True})


@dataclass
class Sometimes:
    user: JsonId
    token: Annotated[str, Field(exclude_if=bool)]


KINDS = [Model, Typed, ByMetadata, Sometimes]


@pytest.mark.parametrize("declare", [tool.read, tool.write(target="db"), job()])
@pytest.mark.parametrize("kind", KINDS)
def test_a_parameter_that_would_lose_a_field_is_refused(kind, declare):
    def takes(logins: list[kind] | None) -> None: ...

    with pytest.raises(DefinitionError, match="Parameter logins excludes its field token"):
        declare(takes)


@pytest.mark.parametrize("kind", KINDS)
def test_a_result_has_its_id_and_no_excluded_field(kind):
    assert codec.storable_as(TypeAdapter(list[kind]), [kind(user=Oid("a"), token="secret")]) == [{"user": "a"}]


def test_an_exclusion_holds_beside_an_annotation_that_cannot_be_read():
    @dataclass
    class Login:
        token: "Annotated[str, Field(exclude=True)]"
        fee: "Unimported | None" = None  # noqa: F821

    assert codec.storable(Login("secret")) == {"fee": None}


def test_writing_a_results_id_does_not_show_the_secret_beside_it():
    class User(BaseModel):
        id: JsonId
        password: SecretStr

        @field_serializer("password", when_used="json")
        def _for_the_wire(self, password):
            return password.get_secret_value()

    stored = codec.storable_as(TypeAdapter(User), User(id="a", password="secret"))
    assert stored == {"id": "a", "password": "**********"}


def test_the_members_of_a_set_keep_their_own_ids():
    @dataclass(frozen=True)
    class Line:
        id: JsonId
        number: int

    lines = frozenset(Line(Oid(str(number)), number) for number in range(20))
    stored = codec.storable_as(TypeAdapter(frozenset[Line]), lines)
    assert {line["id"]: line["number"] for line in stored} == {str(number): number for number in range(20)}
