"""Looks a name up as Python would: in the functions around it, in its module, and through imports."""

import ast
import importlib
import importlib.machinery
import importlib.util
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

from narrows.pinning import name_assignments, sources
from narrows.pinning.name_assignments import Binding, Function, Import
from narrows.pinning.name_uses import Reference
from narrows.pinning.sources import Source

log = logging.getLogger(__name__)

_NO_SOURCE = Source("")


@dataclass(frozen=True, eq=False)
class Scope:
    """A module, or a function or class in one, with those of its values that exist in this process."""

    source: Source
    node: ast.AST
    values: Mapping[str, Any]
    outer: "Scope | None" = None

    @property
    def module(self) -> "Scope":
        return self.outer.module if self.outer else self

    def bindings(self, name: str) -> list[Binding]:
        return name_assignments.of(self.node).get(name, [])

    def owner_of(self, name: str) -> "Scope":
        """Return the innermost function in which the name is local, or else the module."""
        is_local = isinstance(self.node, Function) and name in name_assignments.local_names(self.node)
        return self if is_local or self.outer is None else self.outer.owner_of(name)


@dataclass(frozen=True)
class Name:
    """A name in the user's own code."""

    scope: Scope
    name: str


@dataclass(frozen=True)
class Alias:
    """A name that an import binds, with the dotted name that it stands for."""

    name: str
    meaning: str
    is_library: bool


class Project:
    """The user's own modules, as one tool sees them."""

    def __init__(self, home: str, known: Mapping[str, Source]) -> None:
        """Start from `home`, the tool's file. If that is in an installed package, the package is the user's own."""
        self._home, self._known = home, known
        self._own_library = sources.library_of(home)
        self._sources: dict[str, Source | None] = dict(known)
        self._modules: dict[int, Scope] = {}
        self._imported: dict[str, Scope | None] = {}

    def owns(self, filename: str | None) -> bool:
        """Return whether a file is the user's own, and not a library's."""
        return filename is not None and sources.library_of(filename) in (None, self._own_library)

    def source(self, filename: str) -> Source | None:
        if filename not in self._sources:
            self._sources[filename] = sources.read(filename)
        return self._sources[filename]

    def replaced_files(self) -> list[str]:
        """Return the files that have been read so far and are newer than the import of the tool."""
        read_late = (filename for filename in self._sources if filename not in self._known)
        return [filename for filename in read_late if sources.is_changed_since_import(filename, of=self._home)]

    def module(self, values: Mapping[str, Any], filename: str | None = None) -> Scope:
        """Return the scope of the module that has these globals."""
        if id(values) not in self._modules:
            source = self.source(filename or values.get("__file__") or "") or _NO_SOURCE
            self._modules[id(values)] = Scope(source, source.tree, values)
        return self._modules[id(values)]

    def around(self, module: Scope, node: ast.AST, function: FunctionType | None = None) -> Scope:
        """Return the scope in which a definition stands. A function brings the values of its closure."""
        cells = {}
        if function:
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                with suppress(ValueError):  # The variable has not been assigned yet.
                    cells[name] = cell.cell_contents
        scope = module
        for enclosing in module.source.enclosing.get(node, ()):
            scope = Scope(module.source, enclosing, cells, scope)
        return scope

    def resolve(self, scope: Scope, reference: Reference) -> Iterator[Name | Alias]:
        """Yield every name that a reference leads to, and each import on the way."""
        if reference.imported:
            return self._through(scope, reference.name, reference.imported, reference.attributes, set())
        if reference.name == "globals":
            return self._in_module(scope.module, (), set())
        return self._in_scope(scope.owner_of(reference.name), reference.name, reference.attributes, set())

    def _in_scope(
        self, scope: Scope, name: str, attributes: tuple[str, ...], seen: set[object]
    ) -> Iterator[Name | Alias]:
        if (scope, name, attributes) in seen:
            return
        seen.add((scope, name, attributes))
        found = scope.bindings(name)
        value = scope.values.get(name)
        if found or (name in scope.values and not name.startswith("__")):
            yield Name(scope, name)
        if type(value) is ModuleType and self.owns(_location(value)):
            yield from self._in_module(self.module(vars(value)), attributes, seen)
        for binding in found:
            if binding.imported:
                yield from self._through(scope, name, binding.imported, attributes, seen)
        for star in scope.bindings("*") if not found else ():
            if star.imported and (module := self._import(scope, star.imported.module)):
                yield from self._in_scope(module, name, attributes, seen)

    def _through(
        self, scope: Scope, name: str, imported: Import, attributes: tuple[str, ...], seen: set[object]
    ) -> Iterator[Name | Alias]:
        module = self._import(scope, imported.module)
        if module is None:
            yield Alias(name, f"{imported.module}.{imported.attribute}".rstrip("."), is_library=True)
            return
        if imported.attribute not in ("", name):
            yield Alias(name, imported.attribute, is_library=False)
        path = (imported.attribute, *attributes) if imported.attribute else attributes
        yield from self._in_module(module, path, seen)

    def _in_module(self, module: Scope, attributes: tuple[str, ...], seen: set[object]) -> Iterator[Name | Alias]:
        if not attributes:
            # The module is used whole, as in getattr(helpers, name), so any name in it may be meant.
            for name in sorted(name_assignments.of(module.node).keys() - {"*", ""}):
                yield from self._in_scope(module, name, (), seen)
            return
        name, rest = attributes[0], attributes[1:]
        may_be_submodule = "__path__" in module.values and all(each.imported for each in module.bindings(name))
        if may_be_submodule and (submodule := self._import(module, f"{module.values['__name__']}.{name}")):
            yield from self._in_module(submodule, rest, seen)
        yield from self._in_scope(module, name, rest, seen)

    def _import(self, scope: Scope, name: str) -> Scope | None:
        """Return one of the user's modules, or None for a library. A library is never imported for this."""
        try:
            name = importlib.util.resolve_name(name, scope.module.values.get("__package__"))
        except ImportError:
            return None
        if name not in self._imported:
            self._imported[name] = self._load(name)
        return self._imported[name]

    def _load(self, name: str) -> Scope | None:
        loaded = sys.modules.get(name)
        if loaded is not None:
            return self.module(vars(loaded)) if self.owns(_location(loaded)) else None
        spec = _find(name)
        if spec is None or not self.owns(spec.origin or next(iter(spec.submodule_search_locations or ()), None)):
            return None
        try:
            # Imported now, so that what runs later is what was pinned, even if a deploy replaces the file meanwhile.
            return self.module(vars(importlib.import_module(name)))
        except (Exception, SystemExit) as error:
            # It may need what only workers have. Its source is pinned all the same.
            log.info("%s cannot be imported in this process: %s", name, type(error).__name__)
            return self.module(vars(importlib.util.module_from_spec(spec)))


def _find(name: str) -> importlib.machinery.ModuleSpec | None:
    """Find a module without importing the packages above it."""
    package = name.rpartition(".")[0]
    try:
        if not package or package in sys.modules:
            return importlib.util.find_spec(name)
        above = _find(package)
        folders = above.submodule_search_locations if above else None
        return importlib.machinery.PathFinder.find_spec(name, list(folders)) if folders else None
    except (ImportError, ValueError, KeyError):
        return None


def _location(module: object) -> str | None:
    names = getattr(module, "__dict__", {})
    location: str | None = names.get("__file__") or next(iter(names.get("__path__") or ()), None)
    return location
