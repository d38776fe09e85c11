"""Turns a live value into JSON data that is the same in every process, and finds the user's code in that value."""

import dataclasses
import functools
import inspect
import os
import re
import sys
from collections import ChainMap, deque
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    UnionType,
)
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic.fields import FieldInfo

from narrows.values import codec

Code = FunctionType | type
Parts = list[tuple[object, object]]

_DEEPEST = 24
_PRINTABLE = (bool, float, complex, Decimal, Fraction, date, time, timedelta, UUID, ZoneInfo, range)
_ADDRESSES = (
    "base_url",
    "api_base",
    "url",
    "endpoint",
    "endpoint_url",
    "host",
    "region",
    "region_name",
    "database",
    "api_key",
)
"""The attributes in which libraries' clients say what they are connected to, and as whom."""
_WRAPPED = ("__wrapped__", "func", "__func__", "fget", "fset", "default_factory")

_first_seen: dict[int, tuple[object, Parts]] = {}
"""What each container and object held when it was first pinned. What it gains later is state, and no deploy."""


class Pinned:
    """An object of Narrows' own, such as a tool, that says what to pin in its place."""

    is_only_a_name: ClassVar[bool] = False
    """Whether the statement that makes the object is left out too."""

    def pinned_as(self) -> object:
        raise NotImplementedError


@dataclasses.dataclass
class Reader:
    """A walk over a live value, which returns its data and reports the user's code that it holds."""

    owns: Callable[[str | None], bool]
    """A function that says whether a file is the user's own."""
    found: Callable[[Code], None] = lambda code: None
    """A function that is called with each of the user's functions and classes."""
    keeps_data: bool = True
    keeps_paths: bool = True
    skipped: Collection[str] = ()
    """The attributes whose data is left out."""
    remembers: bool = True
    """Whether a container or an object is read as it was when this process first pinned it."""
    enters_state: bool = True
    """Whether code is also looked for in the other objects that an object has come to hold since it was made."""
    _open: set[int] = dataclasses.field(default_factory=set)
    _done: dict[tuple[int, bool], tuple[object, object]] = dataclasses.field(default_factory=dict)
    """Each value that has been read, with its data. Without this, shared objects would be read over and over."""

    def read(self, value: Any) -> object:
        """Return the value as data. None stands for whatever is left out."""
        if id(value) in self._open or len(self._open) > _DEEPEST:
            return None
        key = (id(value), self.keeps_data)
        if key not in self._done:
            self._open.add(id(value))
            try:
                data = self._read(value)
            except Exception:
                data = None  # An object may refuse to be looked at. The statement that made it is still pinned.
            self._open.remove(id(value))
            # A digest, since the data of an object that many others hold would be written out once for each.
            self._done[key] = (value, codec.digest(ascii(data)) if isinstance(data, list) else data)
        return self._done[key][1]

    def _read(self, value: Any) -> object:
        # By its real type: isinstance would wake a lazy proxy.
        kind = type(value)
        if issubclass(kind, Enum):
            data = [self.read(kind), value.name]
            return data if self.keeps_data else None
        if value is None or issubclass(kind, (str, bytes, int, PurePath, re.Pattern, *_PRINTABLE)):
            self._follow([] if kind in (str, int, float) else [kind])
            return self._scalar(value) if self.keeps_data else None
        if issubclass(kind, Pinned):
            return self.read(value.pinned_as())
        if kind is FunctionType or issubclass(kind, type | ModuleType | BuiltinFunctionType):
            return self._code(value)
        if kind is MethodType:
            return [self.read(value.__func__), self.read(value.__self__)]
        if issubclass(kind, functools.partial | functools.partialmethod):
            return [self.read(part) for part in (value.func, value.args, value.keywords)]
        if issubclass(kind, dict | MappingProxyType | ChainMap):
            self._follow([kind, getattr(value, "default_factory", None)])
            if "PATH" in value and value["PATH"] == os.environ.get("PATH"):
                return None  # A copy of the whole environment. The variables that the code names are pinned.
            return self._entries(self._remembered(value, lambda: list(value.items())))
        if issubclass(kind, list | tuple | deque | set | frozenset):
            return self._items(value)
        if self._is_own(kind) or kind is SimpleNamespace:
            return self._instance(value)
        return self._library_object(value)

    def _scalar(self, value: Any) -> object:
        if isinstance(value, re.Pattern):
            return [self._scalar(value.pattern), int(value.flags)]
        if isinstance(value, int):
            return hex(value)
        if not isinstance(value, str | bytes | PurePath):
            return [type(value).__name__, str(value)]
        text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
        return ascii(text) if self.keeps_paths or not PurePath(text).is_absolute() else None

    def _code(self, value: Any) -> object:
        if isinstance(value, ModuleType):
            is_own = self.owns(vars(value).get("__file__"))
        elif isinstance(value, FunctionType):
            is_own = self.owns(value.__code__.co_filename)
            self._follow(vars(value).get(name) for name in ("__wrapped__", "registry"))
            if not is_own and "__wrapped__" not in vars(value):
                self._follow(_cells(value))
        else:
            is_own = isinstance(value, type) and self._is_own(value)
        if is_own and not isinstance(value, ModuleType):
            self.found(value)
        # Lambdas and closures share their names. The order in which they are found tells them apart.
        return None if is_own and isinstance(value, ModuleType) else value.__name__

    def _items(self, value: Any) -> object:
        self._follow([type(value)])
        if hasattr(value, "_fields"):
            return self._entries(list(zip(value._fields, value, strict=False)))
        members = [item for _, item in self._remembered(value, lambda: list(enumerate(value)))]
        if isinstance(value, set | frozenset):
            silent = dataclasses.replace(self, found=lambda code: None, _done={})
            members.sort(key=lambda member: repr(silent.read(member)))
        read = [self.read(member) for member in members]
        return [each for each in read if each is not None] or None

    def _entries(self, entries: Parts) -> object:
        read = []
        for key, value in entries:
            data = self.read(value)
            self._follow([key])
            if data is not None:
                read.append([Reader(self.owns).read(key), data])
        # A dict that was filled from a set has another order in each process.
        return sorted(read, key=repr) or None

    def _instance(self, value: Any) -> object:
        """Read the fields of a model, or the constructor's arguments that an object keeps. The rest is its state."""
        kind = type(value)
        attributes = self._remembered(value, lambda: _attributes(value))
        is_record = issubclass(kind, BaseModel | SimpleNamespace)
        given = {str(name) for name, _ in attributes} if is_record else _constructor_arguments(kind)
        kept: Parts = []
        for name, part in attributes:
            if str(name).lstrip("_") in given and name not in self.skipped:
                kept.append((name, part))
            else:
                self._follow([part if self.enters_state else code_in(part)])
        data = [self.read(kind), self._entries(kept)]
        return data if self.keeps_data else None

    def _library_object(self, value: Any) -> object:
        if get_origin(value) is not None:
            self._follow([get_origin(value), *get_args(value)])
            return None
        if issubclass(type(value), Secret | SecretStr | SecretBytes):
            return self.read(value.get_secret_value())
        if type(value) is FieldInfo:
            self._follow([value.annotation, value.default, value.default_factory, *value.metadata])
            return None
        if type(value).__name__ == "TypeAliasType":
            self._follow([_attribute(value, "__value__")])
            return None
        self._follow(_attribute(value, name) for name in _WRAPPED)
        addresses: Parts = []
        for name in _ADDRESSES:
            address = _attribute(value, name)
            if type(address) is str or type(address).__name__ == "URL":
                addresses.append((name, str(address)))
        if type(value).__name__.endswith(("Url", "URL", "Dsn")):
            addresses = [("url", str(value))]
        return self._entries(addresses)

    def _follow(self, values: Iterable[object]) -> None:
        """Look for the user's code in these values, and keep none of their data."""
        for value in values:
            if value is not None:
                dataclasses.replace(self, keeps_data=False).read(value)

    def _remembered(self, value: object, parts: Callable[[], Parts]) -> Parts:
        if not self.remembers or type(value) in (tuple, frozenset):
            return parts()
        if id(value) not in _first_seen:
            _first_seen[id(value)] = (value, parts())
        return _first_seen[id(value)][1]

    def _is_own(self, kind: type) -> bool:
        return self.owns(file_of(kind))


def is_only_a_name(value: Any) -> bool:
    return issubclass(type(value), Pinned) and bool(value.is_only_a_name)


def code_in(value: object) -> tuple[object, ...]:
    """Return the functions and classes that a value is, or holds in plain containers. No other object is entered."""
    found, seen, to_do = [], set(), deque([value])
    while to_do:
        each: Any = to_do.popleft()
        if _is_code(each):
            found.append(each)
        elif issubclass(type(each), dict | list | tuple | deque | set | frozenset) and id(each) not in seen:
            seen.add(id(each))
            members = list(each.values() if isinstance(each, dict) else each)
            is_unordered = isinstance(each, set | frozenset)
            to_do += sorted(filter(_is_code, members), key=_qualified_name) if is_unordered else members
    return tuple(found)


def type_names(annotation: object) -> list[str]:
    """Return the classes and literals in an annotation, sorted, since Python may reorder a union."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return sorted(map(ascii, parts))
    if origin is Annotated:
        return type_names(parts[0])
    named = origin or annotation
    is_class = isinstance(named, type) and origin not in (Union, UnionType)
    own = [getattr(named, "__name__", "")] if is_class else []
    return sorted([*own, *(name for part in parts for name in type_names(part))])


def file_of(kind: type) -> str | None:
    """Return the file that defines a class, even if its module was loaded without a place in `sys.modules`."""
    namespace = namespace_of(kind)
    return namespace.get("__file__") if namespace else None


def namespace_of(kind: type) -> dict[str, Any] | None:
    """Return the globals of the module that defines a class, or None if they cannot be found."""
    for member in vars(kind).values():
        if type(member) is FunctionType and member.__globals__.get("__name__") == kind.__module__:
            return member.__globals__
    return getattr(sys.modules.get(kind.__module__), "__dict__", None)


def _is_code(value: object) -> bool:
    return issubclass(type(value), FunctionType | type | functools.partial)


def _qualified_name(code: object) -> tuple[str, str]:
    return getattr(code, "__module__", ""), getattr(code, "__qualname__", "")


def _attributes(value: object) -> Parts:
    names = [*(_attribute(value, "__dict__") or ()), *(_attribute(value, "__pydantic_extra__") or ())]
    for base in type(value).__mro__:
        names += [name for name, member in vars(base).items() if inspect.ismemberdescriptor(member)]
    found: Parts = []
    for name in dict.fromkeys(names):
        with suppress(Exception):
            if not name.startswith("__"):
                found.append((name, getattr(value, name)))
    return found


def _constructor_arguments(kind: type) -> set[str]:
    if dataclasses.is_dataclass(kind):
        return {field.name.lstrip("_") for field in dataclasses.fields(kind) if field.init}
    constructors = [vars(base).get("__init__") for base in kind.__mro__]
    codes = [each.__code__ for each in constructors if type(each) is FunctionType]
    return {name for code in codes for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}


def _attribute(value: object, name: str) -> Any:
    """Return an attribute that really exists, or None. A proxy or a mock would make one up."""
    try:
        inspect.getattr_static(value, name)
        return getattr(value, name)
    except Exception:
        return None


def _cells(function: FunctionType) -> list[object]:
    """Return the functions that a library's wrapper has closed over."""
    held = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            held.append(cell.cell_contents)
    return [each for each in held if _is_code(each)]
