"""Tells a constant from state, in a process that has been running since its files were imported.

A worker pins its tools before it runs any. An app pins a function at its first call, when caches, counters and clients
that are made on first use hold whatever the requests so far have left there.
"""

import ast
from collections.abc import Iterator

from narrows.pinning import name_uses
from narrows.pinning.name_lookup import Name

_CONTAINER_WORDS = frozenset(
    {
        *("dict", "list", "set", "tuple", "collections", "defaultdict", "deque", "Counter", "OrderedDict"),
        *("int", "float", "str", "bool"),
    }
)


def is_state(name: Name) -> bool:
    """Return whether what the name holds now may not be what it held after the import.

    That is so if a function of its module changes it. It is also assumed of a name that is set once to a literal, since
    that statement says all that it held.
    """
    found = name.scope.bindings(name.name)
    if len(found) == 1 and not found[0].conditions and _sets_a_literal(found[0].statement):
        return True
    return name.scope.outer is None and name.name in name_uses.of(name.scope.node).changed_names


def setters(name: Name) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef]:
    """Yield the functions that declare a module's name global. Their code stands for the value that they give it."""
    for node in name.scope.source.enclosing if name.scope.outer is None else ():
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            declared = (each for each in ast.walk(node) if isinstance(each, ast.Global))
            if any(name.name in each.names for each in declared):
                yield node


def _sets_a_literal(statement: ast.AST) -> bool:
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return False
    references = name_uses.of(statement.value).references if statement.value else []
    return all({each.name, *each.attributes} <= _CONTAINER_WORDS for each in references)
