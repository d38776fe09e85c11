"""What every route's bodies and lists have in common."""

from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, Field

from console.api.errors import ProblemDocument
from narrows import codec

Item = TypeVar("Item")

Text = Annotated[str, AfterValidator(codec.clean)]
Limit = Annotated[int, Field(ge=1, le=500)]


class Body(BaseModel, extra="forbid"):
    """An unknown field is refused: a misspelt `narrow` must not approve the whole request."""


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None


def answers(shape: object, status: int = 200) -> dict[Any, Any]:
    return {status: shape, frozenset({400, 401, 403, 404, 409, 413, 422, 503}): ProblemDocument}


def stored(text: str) -> Any:
    return codec.loads(text) if text else None
