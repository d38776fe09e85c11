"""Over generated types and values: each value is refused, or reaches the body as it was passed and as it was shown."""

import dataclasses
from collections import OrderedDict, defaultdict
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from typing import Annotated, Any, NamedTuple
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, PrivateAttr, RootModel, SecretStr, TypeAdapter, create_model, field_serializer

from narrows import InvalidArguments
from narrows.arguments.parameters import Parameters
from narrows.definitions import results
from narrows.values import codec, labels
from tests.support.ids import Id, Oid

Colour = Enum("Colour", {"RED": "red", "ONE": 1})
Size = StrEnum("Size", ["red", "large"])
Level = IntEnum("Level", ["LOW", "HIGH"])

ZONES = [None, UTC, timezone(timedelta(hours=5, minutes=30)), *map(ZoneInfo, ["Europe/Berlin", "America/Sao_Paulo"])]
# Each type has text that another could take for its own.
TEXT = st.text(max_size=4) | st.sampled_from(["red", "1.10", "2027-03-27", str(UUID(int=1)), "(type)", "\0"])
CLOCK_CHANGES = st.sampled_from([datetime(2027, 10, 31, 2, 30, tzinfo=ZONES[3], fold=fold) for fold in (0, 1)])
STANDARD = {
    int: st.integers(),
    float: st.floats(allow_nan=False, allow_infinity=False),
    bool: st.booleans(),
    str: TEXT,
    bytes: st.binary(max_size=4),
    Decimal: st.decimals(allow_nan=False, allow_infinity=False),
    UUID: st.uuids(),
    date: st.dates(),
    datetime: st.datetimes(timezones=st.sampled_from(ZONES)) | CLOCK_CHANGES,
}
_single = st.one_of(st.none(), *STANDARD.values())
UNTYPED = st.recursive(
    _single,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.tuples(inner, inner)
        | st.sets(_single, max_size=2)
        | st.dictionaries(_single, inner, max_size=2)
    ),
    max_leaves=4,
)
SINGLE = {**STANDARD, **{kind: st.sampled_from(kind) for kind in (Colour, Size, Level)}}


@st.composite
def kinds(draw, names, depth=3):
    """A type, a strategy for its values, and whether a subclass is among them."""
    shape = draw(
        st.sampled_from(
            ["single", "any", *["list", "tuple", "set", "dict", "union", "model", "dataclass"] * bool(depth)]
        )
    )
    single = draw(st.sampled_from(list(SINGLE)))
    if shape in ("single", "any", "set"):
        choices = {"single": (single, SINGLE[single]), "any": (Any, UNTYPED)}
        return *choices.get(shape, (frozenset[single], st.frozensets(SINGLE[single], max_size=3))), False
    (one, ones, sub), (two, twos, other_sub) = draw(kinds(names, depth - 1)), draw(kinds(names, depth - 1))
    if shape == "list":
        return list[one], st.lists(ones, max_size=2), sub
    if shape == "dict":
        return dict[single, one], st.dictionaries(SINGLE[single], ones, max_size=2), sub
    if shape == "tuple":
        return tuple[one, two], st.tuples(ones, twos), sub or other_sub
    if shape == "union":
        return one | two, ones | twos, sub or other_sub
    if shape == "model":
        fields = {"a": (one, ...), "b": (two | None, None), "c": (int, 3), "d": (UUID, Field(default_factory=uuid4))}
        made = [create_model(f"Model{next(names)}", **fields) for _ in range(2)]
        child = create_model(f"Child{next(names)}", __base__=made[0], extra_field=(bool, True))
        arguments = st.fixed_dictionaries({"a": ones}, optional={"b": st.none() | twos, "c": st.sampled_from([3, 4])})
    else:
        made = [dataclasses.make_dataclass(f"Data{next(names)}", [("a", one), ("b", two)]) for _ in range(2)]
        child = dataclasses.make_dataclass(f"Child{next(names)}", [("extra_field", bool, True)], bases=(made[0],))
        arguments = st.fixed_dictionaries({"a": ones, "b": twos})
    declared = made[: draw(st.integers(1, 2))]
    passed = [*declared, child] if draw(st.integers(0, 5)) == 5 else declared
    built = st.builds(lambda kind, given: kind(**given), st.sampled_from(passed), arguments)
    return declared[0] | declared[-1], built, sub or other_sub or child in passed


def anatomy(value):
    """All that can be told of a value, worked out apart from the code under test."""
    if isinstance(value, BaseModel):
        return type(value), sorted(value.model_fields_set), anatomy(vars(value))
    if dataclasses.is_dataclass(value):
        return type(value), anatomy(vars(value))
    if isinstance(value, dict):
        return type(value), [(anatomy(key), anatomy(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(anatomy(item)) for item in value)
    if isinstance(value, list | tuple):
        return type(value), [anatomy(item) for item in value]
    if isinstance(value, datetime):
        return datetime, value.isoformat(), getattr(value.tzinfo, "key", None)
    return type(value), repr(vars(value) if isinstance(value, Oid) else value)


def parameters_of(kind):
    def tool(value: kind): ...

    return Parameters(tool)


def through_text(data):
    return codec.loads(codec.dumps(data).encode().decode())


@settings(max_examples=150)
@given(st.data())
def test_an_argument_is_refused_or_reaches_the_body_as_it_was_passed_and_shown(data):
    kind, values, has_subclasses = data.draw(kinds(iter(range(1_000))))
    parameters, shown_for = parameters_of(kind), {}
    for value in (data.draw(values), data.draw(values), data.draw(values)):
        try:
            shown = through_text(parameters.normalise({"value": value}))
        except InvalidArguments as refusal:
            event("refused")
            if not has_subclasses:
                raise AssertionError("A value of exactly its declared type must survive.") from refusal
            continue
        event("labelled" if labels.plain(shown) != shown else "plain")
        received = parameters.decode(shown)["value"]
        assert anatomy(received) == anatomy(value)
        assert parameters.normalise({"value": received}) == parameters.normalise(shown, stored=True) == shown
        assert shown_for.setdefault(codec.dumps(shown), anatomy(value)) == anatomy(value)


@settings(max_examples=60)
@given(st.data())
def test_a_result_is_refused_or_comes_back_as_it_was_returned(data):
    kind, values, _ = data.draw(kinds(iter(range(1_000))))
    declared, value = TypeAdapter(kind), data.draw(values)
    result = results.of(declared, value)
    event("refused" if result.lossy else "recorded")
    assert result.lossy or anatomy(results.value(declared, through_text(result.facts()))) == anatomy(value)


class Point(NamedTuple):
    x: int
    y: int


class Tag(BaseModel, frozen=True):
    name: str
    colour: str = "grey"


class Strict(BaseModel, strict=True):
    on: date
    content: bytes


class Document(BaseModel):
    id: Id
    at: datetime


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Decimal | str, "1.10"),
        (Decimal | str, Decimal("1.10")),
        (Size | Colour | str, Colour.RED),
        (list[int] | Point, Point(1, 2)),
        (frozenset[Tag], frozenset({Tag(name="a"), Tag(name="b", colour="grey"), Tag(name="c", colour="red")})),
        (dict[int, Tag] | dict[str, Tag], {1: Tag(name="a")}),
        (RootModel[list[Tag]], RootModel[list[Tag]]([Tag(name="a")])),
        (Strict, Strict(on=date(2027, 1, 1), content=b"\xff")),
        (Document, Document(id="a", at=datetime(2027, 1, 1, tzinfo=ZONES[3]))),
        (dict, {"$unset": {"a": 1}, "(type)": "mine", "(unset)": ["$unset"]}),
        (Any, OrderedDict(b=(1, {2}), a={(1, "x"): b"\xff"})),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_json_alone_would_change_survives(kind, value):
    parameters = parameters_of(kind)
    assert anatomy(parameters.decode(through_text(parameters.normalise({"value": value})))["value"]) == anatomy(value)


class Session(BaseModel):
    cookie: str = Field("", exclude=True)
    _dry_run: bool = PrivateAttr(False)

    def rehearsing(self):
        self._dry_run = True
        return self


class Card(BaseModel):
    number: str

    @field_serializer("number")
    def _last_four(self, number):
        return number[-4:]


@pytest.mark.parametrize(
    ("kind", "value", "complaint"),
    [
        (Session, Session(cookie="4242424242"), "cookie is excluded by its class"),
        (Session, Session().rehearsing(), "_dry_run is a private attribute"),
        (list[Card], [Card(number="4242424242")], "0.number changes"),
        (Any, {"price": Decimal(1), "tag": Tag(name="a")}, "tag is of the type Tag, and would come back as dict"),
        (Any, {"by": defaultdict(list)}, "by is of the type defaultdict"),
        (Any, [SecretStr("4242424242")], "0 holds a secret"),
        (Annotated[Any, Field()], {"rows": [[[[iter([1])]]]]}, "rows.0.0.0.0 is an iterator"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_would_not_come_back_is_refused_naming_the_parameter_and_the_field(kind, value, complaint):
    with pytest.raises(InvalidArguments, match=f"tool: value: {complaint}") as refusal:
        parameters_of(kind).normalise({"value": value})
    assert "4242424242" not in refusal.value.reason


@pytest.mark.parametrize("name", ["Popen", "os.system", "BaseModel", ["Tag"]])
def test_a_label_from_outside_can_name_only_a_class_of_the_declared_type(name):
    with pytest.raises(InvalidArguments, match="its declared type does not name"):
        parameters_of(Tag | dict).receive({"value": {"(type)": name, "(value)": "x"}})
