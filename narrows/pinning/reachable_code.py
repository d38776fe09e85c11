"""Finds all of the user's own code and values that a tool can reach, as named parts.

The walk follows each name in a function's source to the statements that bind it, across the user's modules, and then
follows the names in those. That gives the `code`, which is the same in every process that has the same files. The walk
also looks at what each name holds once the files are imported. That finds the code that no name leads to, such as a
closure or an entry in a table, and gives the `values`, which may come from the environment or a file.
"""

import ast
import inspect
import os
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType

from pydantic import BaseModel

from narrows.pinning import (
    name_assignments,
    name_uses,
    running_state,
    syntax_as_data,
    unpinned_values,
    value_origins,
    values,
)
from narrows.pinning.name_assignments import Binding
from narrows.pinning.name_lookup import Alias, Name, Project, Scope
from narrows.pinning.name_uses import Uses
from narrows.pinning.value_origins import Origin

Parts = dict[str, list[object]]
"""What was reached, by the words that name each part to a person, such as "the helper to_cents"."""

_CONTAINERS = (dict, list, set, deque, bytearray)
_SCALARS = (str, bytes, int, float, type(None))


@dataclass
class Reached:
    code: Parts = field(default_factory=lambda: defaultdict(list))
    values: Parts = field(default_factory=lambda: defaultdict(list))


@dataclass(frozen=True)
class _Held:
    """A value whose data is read at the end, when it is known what the code changes as it runs."""

    label: str
    name: str
    value: object
    origins: Collection[Origin] = ()
    module: Scope | None = None


def walk(
    project: Project,
    functions: Mapping[str, Callable[..., object]],
    types: tuple[object, ...],
    unpinned: Collection[str],
    *,
    has_been_running: bool = False,
) -> Reached:
    """Return what these functions, each under its label, and these types can reach.

    The values of `unpinned` names are left out. So is the state of a process that `has_been_running` since the import.
    """
    return _Walk(project, unpinned, has_been_running).run(functions, types)


class _Walk:
    def __init__(self, project: Project, unpinned: Collection[str], has_been_running: bool) -> None:
        self._project, self._unpinned, self._has_been_running = project, unpinned, has_been_running
        self._reached = Reached()
        self._to_do: deque[Callable[[], None]] = deque()
        self._seen: set[object] = set()
        self._held: list[_Held] = []
        self._uses: list[Uses] = []
        self._changed: set[tuple[Scope, str]] = set()
        self._changing_attributes: set[str] = set(unpinned)

    def run(self, functions: Mapping[str, Callable[..., object]], types: tuple[object, ...]) -> Reached:
        for label, function in functions.items():
            # Each keeps its label through its decorators, whose wrappers are then found as helpers.
            self._function(inspect.unwrap(function), label)
        self._find_code_in((*functions.values(), *types))
        while self._to_do:
            self._to_do.popleft()()
        for held in self._held:
            self._read(held)
        self._read_environment()
        if self._has_been_running:
            # This process may still run the old code, and must not spend an approval that was given for the new.
            for filename in self._project.replaced_files():
                self._reached.values[f"the file {Path(filename).name}"].append("It is newer than this process.")
        return self._reached

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _syntax(self, label: str, scope: Scope, node: ast.AST) -> None:
        """Pin a piece of syntax, and go on to the names in it."""
        # A definition is pinned once, under the first label. Another statement may bind several names.
        is_definition = isinstance(node, name_assignments.Definition | ast.Lambda)
        if self._is_new(node if is_definition else (label, node)):
            self._reached.code[label].append(syntax_as_data.shape(node))
        if not self._is_new((scope, node)):
            return
        used = name_uses.of(node)
        self._uses.append(used)
        self._changed |= {(scope.module, name) for name in used.changed_names}
        self._changing_attributes |= used.changed_attributes
        for reference in dict.fromkeys(used.references):
            for found in self._project.resolve(scope, reference):
                if self._is_new(found):
                    visit = partial(self._alias, found) if isinstance(found, Alias) else partial(self._name, found)
                    self._to_do.append(visit)

    def _alias(self, alias: Alias) -> None:
        self._reached.code[f"the import of {alias.name}"].append(alias.meaning)

    def _name(self, name: Name) -> None:
        scope, found = name.scope, name.scope.bindings(name.name)
        label, value = _label(name, found), scope.values.get(name.name)
        if values.is_only_a_name(value):
            self._hold(_Held(label, name.name, value))
            return
        for binding in found:
            for condition in binding.conditions:
                self._syntax(label, scope, condition)
            if not binding.imported:
                self._syntax(label, scope, binding.statement)
        if name.name not in scope.values:
            return
        is_defined = len(found) == 1 and isinstance(found[0].statement, name_assignments.Definition)
        if any(binding.imported for binding in found):
            # An import's data is read where it is defined, unless that is in a library.
            self._find_code_in(values.code_in(value) if self._has_been_running else value)
        elif is_defined:
            self._find_code_in(value)
        elif self._has_been_running and running_state.is_state(name):
            self._state(name, value)
        else:
            self._hold(_Held(label, name.name, value, value_origins.of(self._project, name), scope.module))

    def _state(self, name: Name, value: object) -> None:
        """Pin the functions that set the name, and those that it holds if it is a table, in place of its value."""
        for setter in running_state.setters(name):
            self._syntax(f"the helper {setter.name}", self._project.around(name.scope, setter), setter)
        if issubclass(type(value), _CONTAINERS):
            self._find_code_in(values.code_in(value))

    def _hold(self, held: _Held) -> None:
        if self._has_been_running and held.module:
            self._changing_attributes |= name_uses.of(held.module.node).changed_attributes
        self._held.append(held)
        self._find_code_in(held.value)

    def _find_code_in(self, value: object) -> None:
        def found(code: values.Code) -> None:
            if isinstance(code, FunctionType):
                self._to_do.append(partial(self._function, code))
            else:
                self._to_do.append(partial(self._class, code))

        values.Reader(self._project.owns, found, keeps_data=False, enters_state=not self._has_been_running).read(value)

    def _function(self, function: FunctionType, label: str = "") -> None:
        code = function.__code__
        if not self._is_new(function):
            return
        label = label or _label_of_code(code)
        if self._project.source(code.co_filename) is None:
            return  # It was generated, as a dataclass's methods are. The code that generated it is pinned.
        module = self._project.module(function.__globals__, code.co_filename)
        for node in module.source.functions(code):
            self._syntax(label, self._project.around(module, node, function), node)
        if "<locals>" in code.co_qualname or code.co_name == "<lambda>":
            self._defaults(label, function, module)

    def _defaults(self, label: str, function: FunctionType, module: Scope) -> None:
        """Pin defaults by value, since the variable that one came from may be gone, as in `lambda to=account: …`."""
        code = function.__code__
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        for node in module.source.functions(code):
            came_from = value_origins.of_syntax(self._project, self._project.around(module, node), vars(node)["args"])
            for parameter, default in (defaults | (function.__kwdefaults__ or {})).items():
                self._hold(_Held(label, parameter, default, came_from, module))

    def _class(self, kind: type) -> None:
        if not self._is_new(kind):
            return
        label = f"the class {kind.__name__}"
        module = self._project.module(values.namespace_of(kind) or {})
        members = dict(vars(kind))
        if issubclass(kind, BaseModel):
            self._find_code_in(tuple(kind.model_fields.values()))
            members |= {name: each.default for name, each in kind.model_fields.items()}
        if issubclass(kind, Enum):
            members |= {name: member.value for name, member in kind.__members__.items()}
        for node in module.source.classes(kind.__qualname__):
            scope = self._project.around(module, node)
            self._syntax(label, scope, node)
            self._class_attributes(label, Scope(module.source, node, members, scope))
        self._find_code_in((*kind.__bases__, type(kind), *members.get("__annotations__", {}).values()))

    def _class_attributes(self, label: str, scope: Scope) -> None:
        for name, found in name_assignments.of(scope.node).items():
            value = scope.values.get(name)
            if any(isinstance(binding.statement, name_assignments.Definition) for binding in found):
                # The class's source has them all. One that is inside a function may also have a closure.
                self._seen.update(binding.statement for binding in found)
                self._find_code_in(value)
                continue
            if name == "model_config":
                continue  # pydantic adds its own defaults to this, and they differ between its versions.
            if self._has_been_running and running_state.is_state(Name(scope, name)):
                self._state(Name(scope, name), value)
                continue
            came_from = value_origins.of(self._project, Name(scope, name))
            if came_from - {Origin.PLACE}:
                self._changing_attributes.add(name)
            self._hold(_Held(label, name, value, came_from))

    def _read(self, held: _Held) -> None:
        kind = type(held.value)
        is_changed = (held.module, held.name) in self._changed or held.name in self._changing_attributes
        is_state = is_changed and (issubclass(kind, _CONTAINERS + _SCALARS) or held.module is None)
        is_left_out = is_state or Origin.PROCESS in held.origins or held.name in self._unpinned
        reader = values.Reader(
            self._project.owns,
            keeps_data=not is_left_out,
            keeps_paths=Origin.PLACE not in held.origins,
            skipped=self._changing_attributes,
        )
        if is_left_out and not issubclass(kind, _CONTAINERS):
            return
        # A table that is state still says which function each key leads to.
        data = reader.read(held.value)
        if data is not None:
            self._reached.values[held.label].append([held.name, data])

    def _read_environment(self) -> None:
        names = _union(used.variables for used in self._uses)
        if any(used.other_uses_of_environment > 0 for used in self._uses):
            names |= _union(used.possible_variables for used in self._uses)
        for name in sorted((names - set(self._unpinned)) & os.environ.keys()):
            if not unpinned_values.is_per_process_variable(name):
                self._reached.values[f"the environment variable {name}"].append(os.environ[name])


def _label(name: Name, found: list[Binding]) -> str:
    statements = [binding.statement for binding in found]
    if any(isinstance(each, ast.ClassDef) and each.name == name.name for each in statements):
        return f"the class {name.name}"
    if any(isinstance(each, name_assignments.Definition) and each.name == name.name for each in statements):
        return f"the helper {name.name}"
    if any(binding.imported for binding in found):
        return f"the import of {name.name}"
    return f"the {'variable' if name.scope.outer else 'constant'} {name.name}"


def _label_of_code(code: CodeType) -> str:
    return "a lambda" if code.co_name == "<lambda>" else f"the helper {code.co_name}"


def _union(sets: Iterable[set[str]]) -> set[str]:
    return set().union(*sets)
