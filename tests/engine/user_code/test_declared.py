"""What a declared type says of a result or a parameter: how to write it, and what to leave out."""

from dataclasses import dataclass, field
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, SecretStr, TypeAdapter, field_serializer
from typing_extensions import TypedDict

from narrows import InvalidArguments, job, tool
from narrows.definitions import results
from narrows.values import codec
from tests.support.ids import JsonId, Oid


def storable_as(declared, value):
    return results.of(declared, value).shown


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

    with pytest.raises(InvalidArguments, match=r"takes: logins: 0\.token"):
        declare(takes).parameters.normalise({"logins": [kind(user=Oid("a"), token="secret")]})


@pytest.mark.parametrize("kind", KINDS)
def test_a_result_has_its_id_and_no_excluded_field(kind):
    assert storable_as(TypeAdapter(list[kind]), [kind(user=Oid("a"), token="secret")]) == [{"user": "a"}]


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

    stored = results.of(TypeAdapter(User), User(id="a", password="hunter2"))
    assert stored.shown == {"id": "a", "password": "**********"}
    assert "hunter2" not in codec.dumps(stored.facts())


def test_the_members_of_a_set_keep_their_own_ids():
    @dataclass(frozen=True)
    class Line:
        id: JsonId
        number: int

    lines = frozenset(Line(Oid(str(number)), number) for number in range(20))
    stored = storable_as(TypeAdapter(frozenset[Line]), lines)
    assert {line["id"]: line["number"] for line in stored} == {str(number): number for number in range(20)}


def test_an_exclusion_holds_where_its_annotation_names_a_nested_class():
    @dataclass
    class Login:
        class Token(str): ...

        token: "Annotated[Token, Field(exclude=True)]"

    assert codec.storable(Login("secret")) == {}


def test_a_typed_dict_loses_only_what_it_excludes():
    result = ({"user": Oid("a"), "token": "secret", "refund": "re_1"}, {"token": "another's"})
    stored = storable_as(TypeAdapter(tuple[Typed, dict]), result)
    assert stored == [{"user": "a", "refund": "re_1"}, {"token": "another's"}]


@pytest.mark.parametrize("content", [b"abcd", b"\xff\x00"])
def test_bytes_come_back_in_the_encoding_that_their_model_chose(content):
    class File(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
        content: bytes

    declared = TypeAdapter(list[File])
    assert results.value(declared, results.of(declared, [File(content=content)]).facts()) == [File(content=content)]
