"""The public packages. A class has only the members that the reference gives it and its bases."""

import dataclasses
import importlib
import inspect
import re
from operator import attrgetter
from typing import Unpack, get_args, get_origin, get_type_hints, is_typeddict

import pytest

import narrows.adapters
import narrows.client
import narrows.testing
from tests.support.manual import table

PACKAGES = [narrows, narrows.client, narrows.testing, narrows.adapters]

_ADAPTERS = ["google_adk", "langchain", "openai_agents", "pydantic_ai", "strands"]
_FIXTURE = type(pytest.fixture(lambda: None))


def packages():
    supported = documented()
    for module in PACKAGES:
        for name in module.__all__:
            yield from thing(f"{module.__name__}.{name}", getattr(module, name), supported)
    for module in (importlib.import_module(f"narrows.adapters.{each}") for each in _ADAPTERS):
        for name in {"tools", "ready"} & vars(module).keys():
            yield from thing(f"{module.__name__}.{name}", getattr(module, name), supported)
    in_plugins = [
        each for name in narrows.testing.pytest_plugins for each in vars(importlib.import_module(name)).values()
    ]
    yield "Fixtures", [each.name for each in in_plugins if isinstance(each, _FIXTURE)], []


def documented():
    """The public members by class, with "()" if users may construct it."""
    return {
        class_of(attrgetter(name)(narrows)): set(members.split(", ")) - {"none"}
        for names, [members] in table("docs/reference.md", "Python").items()
        for name in names.split(", ")
    }


def class_of(value):
    """None for a function, a TypedDict or a Literal, which are public as a whole."""
    if inspect.isfunction(value) or is_typeddict(value) or get_origin(value):
        return None
    return value if inspect.isclass(value) else type(value)


def thing(name, value, supported):
    if kind := class_of(value):
        public = set(members(kind)) & {each for base in kind.__mro__ for each in supported.get(base, ())}
        bases = [f"is a {base.__name__}" for base in kind.__mro__[1:] if issubclass(base, Exception)]
        yield name, [*public, *bases], []
        for member in public:
            method = getattr(kind, "__init__" if member == "()" else member, None)
            if inspect.isfunction(method):
                yield f"{name}.{member}".replace(".()", "()"), *_signature(method, skip=1)
    elif inspect.isfunction(value):
        yield name, *_signature(value)
    elif is_typeddict(value):
        yield name, value.__annotations__, value.__required_keys__
    else:
        yield name, map(repr, get_args(value)), []


def members(kind):
    for ours in (base for base in kind.__mro__ if base.__module__.startswith(("narrows", "tests"))):
        names = {*vars(ours), *ours.__annotations__}
        if inspect.isfunction(vars(ours).get("__init__")) and not dataclasses.is_dataclass(ours):
            for assigned in re.findall(r"(?m)^ +(self\.[^=\n]+)=", inspect.getsource(ours.__init__)):
                names.update(re.findall(r"self\.(\w+)", assigned))
        yield from ("()" if name == "__init__" else name for name in names)


def _signature(function, skip=0):
    offers, requires = ["await"] * inspect.iscoroutinefunction(function), []
    offers += ["a plain call"] * (not offers)
    for place, each in enumerate([*inspect.signature(function).parameters.values()][skip:]):
        if each.kind is each.VAR_KEYWORD and (
            get_origin(each.annotation) is Unpack or "Unpack" in str(each.annotation)
        ):
            [options] = get_args(get_type_hints(function)[each.name])
            offers += [f"{name}=" for name in options.__annotations__]
            requires += options.__required_keys__
        elif each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            offers.append("*" if each.kind is each.VAR_POSITIONAL else "**")
        else:
            offers += [f"{each.name} at {place}"] * (each.kind is not each.KEYWORD_ONLY)
            offers += [f"{each.name}="] * (each.kind is not each.POSITIONAL_ONLY)
            if each.default is each.empty:
                requires.append(each.name)
            elif isinstance(each.default, int | float | str):
                offers.append(f"{each.name}={each.default!r} by default")
    return offers, requires
