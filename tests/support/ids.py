"""An id that only its annotation can write, like bson.ObjectId."""

from typing import Annotated

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema


class Oid:
    def __init__(self, text):
        self.text = text


_Read = Annotated[
    Oid, PlainValidator(lambda v: v if isinstance(v, Oid) else Oid(v)), WithJsonSchema({"type": "string"})
]
Id = Annotated[_Read, PlainSerializer(lambda v: v.text, return_type=str)]
JsonId = Annotated[_Read, PlainSerializer(lambda v: v.text, return_type=str, when_used="json")]
