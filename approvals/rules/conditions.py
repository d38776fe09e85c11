"""Evaluates a rule's `when`: CEL in which decimals are numbers, and text may be another spelling of a name. Pure.

A comparison is true, false or *in doubt*: `args.account == "house"` is in doubt for `"house "`. A doubt is a CEL error
value, which CEL carries through `!`, `&&`, `||` and its macros unless the rest decides the answer. A condition that
ends in doubt makes a rule apply, and a standing rule grant nothing.
"""

import operator
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from functools import partial
from typing import Any, Self

import celpy
from celpy import celtypes
from celpy.evaluation import CELEvalError, base_functions, celstr
from lark import Token, Tree

from narrows.arguments import numerals
from narrows.values import codec
from narrows.values.codec import Arguments, Json
from narrows_server.approvals.rules import text_matching
from narrows_server.approvals.rules.text_matching import TextMatch

_ARITHMETIC = Context(prec=1_000, Emin=MIN_EMIN, Emax=MAX_EMAX)
_CEL_INTEGERS = range(-(2**63), 2**63)
_ORDERINGS = {"_<_": operator.lt, "_<=_": operator.le, "_>_": operator.gt, "_>=_": operator.ge}
_CALCULATIONS = {
    "_+_": _ARITHMETIC.add,
    "_-_": _ARITHMETIC.subtract,
    "_*_": _ARITHMETIC.multiply,
    "_/_": _ARITHMETIC.divide,
    "-_": _ARITHMETIC.minus,
}
_BUILT_IN: dict[str, Any] = base_functions


class Condition:
    """A compiled condition. Raises ValueError if the text is not CEL."""

    def __init__(self, text: str, *, loosens: bool) -> None:
        environment = celpy.Environment()
        try:
            tree = environment.compile(text)
        except (celpy.CELParseError, RecursionError) as error:
            column = getattr(error, "column", None)
            where = f", from character {column}" if column else ""
            raise ValueError(f"it is not CEL{where}") from None
        operators = _Operators(_quoted_in(tree), wants_plain=loosens)
        _keep_literals_exact(tree)
        self._doubting = environment.program(tree, operators.by_name())
        self._as_written = environment.program(tree, replace(operators, doubts=False).by_name())

    def judge(self, tool: str, target: str, arguments: Arguments, decimals: Collection[str]) -> bool | None:
        """Return whether it holds, or None if that is in doubt. Raises ValueError if it cannot be judged."""
        args = {
            celtypes.StringType(name): _to_cel(value, has_decimals=name in decimals)
            for name, value in arguments.items()
        }
        variables = {"args": celtypes.MapType(args), "tool": _to_cel(tool), "target": _to_cel(target)}
        try:
            return _evaluate(self._doubting, variables)
        except ValueError:
            # An error that is still there when nothing is doubted is a real one.
            _evaluate(self._as_written, variables)
            return None


def _to_cel(value: Json, *, has_decimals: bool = False) -> Any:
    if isinstance(value, list):
        return celtypes.ListType(_to_cel(item, has_decimals=has_decimals) for item in value)
    if isinstance(value, dict):
        return celtypes.MapType({_to_cel(key): _to_cel(item, has_decimals=has_decimals) for key, item in value.items()})
    if has_decimals and isinstance(value, str) and numerals.could_be_a_decimal(value):
        return _Numeral.of(value, Decimal(value))
    if isinstance(value, int) and value not in _CEL_INTEGERS:
        return _Exact.of(Decimal(value))
    return celpy.json_to_cel(value)


def _evaluate(program: celpy.Runner, variables: dict[str, Any]) -> bool:
    try:
        result = program.evaluate(variables)
    except Exception as error:
        cause = str(error.args[0] if error.args else type(error).__name__).partition(" (in activation")[0]
        if "no matching overload" in cause:
            cause = "it compares values of different types, such as a number and text that is no number"
        raise ValueError(codec.shorten(codec.clean(cause), 200)) from None
    if not isinstance(result, bool | celtypes.BoolType):
        raise ValueError("it gave neither true nor false")
    return bool(result)


def _quoted_in(tree: Tree[Token]) -> frozenset[str]:
    """Return the texts that the condition's author wrote in quotes."""
    texts = set()
    for literal in tree.find_data("literal"):
        token = literal.children[0]
        if isinstance(token, Token) and token.type in ("STRING_LIT", "MLSTRING_LIT"):
            with suppress(ValueError, OverflowError):  # The evaluator reports a bad escape.
                texts.add(str(celstr(token)))
    return frozenset(texts)


def _keep_literals_exact(tree: Tree[Token]) -> None:
    """Rewrite each literal such as `0.1` to `double("0.1")`, before the evaluator can round it."""
    for primary in list(tree.find_data("primary")):
        match primary.children:
            case [Tree(data="literal", children=[Token(type="FLOAT_LIT", value=digits)])]:
                quoted = Tree("literal", [Token("STRING_LIT", f'"{digits}"')])
                primary.children = [Tree("ident_arg", [Token("IDENT", "double"), Tree("exprlist", [quoted])])]


class _Exact(celtypes.DoubleType):
    """A CEL double that remembers every digit."""

    number: Decimal

    @classmethod
    def of(cls, number: Decimal) -> "_Exact":
        made = float.__new__(cls, number)
        made.number = number
        return made


class _Numeral(celtypes.StringType):
    """Text that is known to stand for a number: a decimal, or two numerals that `+` has both joined and added."""

    number: Decimal

    @classmethod
    def of(cls, text: str, number: Decimal) -> Self:
        made = str.__new__(cls, text)
        made.number = number
        return made


def _number(value: object) -> Decimal | None:
    """Return the value as an exact number, if it is a number or a numeral. A stored decimal is a numeral."""
    if isinstance(value, _Exact | _Numeral):
        return value.number
    if isinstance(value, bool | celtypes.BoolType):
        return None
    if isinstance(value, int):
        return Decimal(int(value))
    if isinstance(value, float):
        # Its shortest digits are those that were written, and that the request shows.
        number = Decimal(repr(float(value)))
        return None if number.is_nan() else number
    return numerals.number(value) if isinstance(value, str) else None


def _double(value: object) -> object:
    number = _number(value)
    return celtypes.DoubleType(value) if number is None else _Exact.of(number)


def _calculate(name: str, *operands: Any) -> object:
    for operand in operands:
        if isinstance(operand, CELEvalError):
            return operand
    numbers = [number for number in map(_number, operands) if number is not None]
    texts = [operand for operand in operands if isinstance(operand, str)]
    if len(numbers) < len(operands) or all(isinstance(operand, int) for operand in operands):
        if texts and name == "_*_":
            raise TypeError("Python would repeat the text.")
        return _BUILT_IN[name](*operands)
    calculation: Callable[..., Decimal] = _CALCULATIONS[name]  # type: ignore[assignment]
    try:
        result = calculation(*numbers)
    except ArithmeticError:
        return CELEvalError("it divides by zero, or makes a number that is too large")
    return _Numeral.of("".join(texts), result) if name == "_+_" and len(texts) == 2 else _Exact.of(result)


@dataclass(frozen=True)
class _Operators:
    """The comparisons and the arithmetic that replace CEL's own."""

    literals: frozenset[str]
    wants_plain: bool
    """If true, any comparison of a name that is not plain is in doubt, unless the condition spells that name out."""
    doubts: bool = True

    def by_name(self) -> dict[str, Any]:
        functions: dict[str, Any] = {
            "double": _double,
            "_==_": self._equal,
            "_!=_": lambda left, right: celtypes.logical_not(self._equal(left, right)),
            "_in_": self._among,
            **{name: partial(self._order, name) for name in _ORDERINGS},
            **{name: partial(_calculate, name) for name in _CALCULATIONS},
            **{name: partial(self._search, name) for name in ("startsWith", "endsWith", "contains", "matches")},
        }
        return {name: _named(partial(function), name) for name, function in functions.items()}

    def _answer(self, result: TextMatch, *texts: str) -> Any:
        chosen = [str(text) for text in texts if text not in self.literals]
        is_unsafe = self.wants_plain and not all(map(text_matching.is_safe_to_compare, chosen))
        if self.doubts and (result.is_in_doubt or is_unsafe):
            return CELEvalError("in doubt")
        return celtypes.BoolType(result.as_written)

    def _equal(self, left: Any, right: Any) -> Any:
        numbers = _number(left), _number(right)
        if isinstance(left, str) and isinstance(right, str):
            if None not in numbers and numbers[0] == numbers[1]:
                is_known = isinstance(left, _Numeral) or isinstance(right, _Numeral)
                return self._answer(
                    TextMatch(True) if is_known else text_matching.equal_numerals(str(left), str(right))
                )
            # A test for emptiness compares no names.
            names = (left, right) if left and right else ()
            return self._answer(text_matching.equal(str(left), str(right), literals=self.literals), *names)
        if None not in numbers:
            return celtypes.BoolType(numbers[0] == numbers[1])
        if isinstance(left, list) and isinstance(right, list) and len(left) == len(right):
            return _combine(map(self._equal, left, right), by=False)
        if isinstance(left, dict) and isinstance(right, dict) and left.keys() == right.keys():
            return _combine((self._equal(left[key], right[key]) for key in left), by=False)
        return _BUILT_IN["_==_"](left, right)

    def _among(self, item: Any, container: Any) -> Any:
        if isinstance(item, CELEvalError) or not isinstance(container, list | dict):
            return _BUILT_IN["_in_"](item, container)
        return _combine((self._equal_or_error(item, member) for member in container), by=True)

    def _equal_or_error(self, left: Any, right: Any) -> Any:
        try:
            return self._equal(left, right)
        except TypeError:
            return CELEvalError("no matching overload")

    def _order(self, name: str, left: Any, right: Any) -> Any:
        compare = _ORDERINGS[name]
        numbers = _number(left), _number(right)
        if numbers[0] is not None and numbers[1] is not None:
            return celtypes.BoolType(compare(numbers[0], numbers[1]))
        if not (isinstance(left, str) and isinstance(right, str)):
            return _BUILT_IN[name](left, right)
        if numbers != (None, None):
            raise TypeError("By letters, 1,000 would be less than 20.")
        return self._answer(text_matching.ordered(compare, str(left), str(right)))

    def _search(self, name: str, subject: Any, part: Any) -> Any:
        if name == "contains" and isinstance(subject, list | dict):
            return self._among(part, subject)
        if not (isinstance(subject, str) and isinstance(part, str)):
            return _BUILT_IN[name](subject, part)
        if name != "matches":
            return self._answer(text_matching.has_part(name, str(subject), str(part)), subject)
        as_written = _BUILT_IN[name](subject, part)
        if isinstance(as_written, CELEvalError):
            return as_written
        return self._answer(text_matching.passes(str(subject), lambda text: bool(_BUILT_IN[name](text, part))), subject)


def _named(function: Any, name: str) -> Any:
    """Give the function a name, which the evaluator logs when the function raises."""
    function.__name__ = name
    return function


def _combine(results: Iterable[Any], *, by: bool) -> Any:
    """Combine results as `||` does if `by` is true, and otherwise as `&&` does."""
    outcome: Any = celtypes.BoolType(not by)
    for result in results:
        if isinstance(result, CELEvalError):
            outcome = result
        elif bool(result) is by:
            return result
    return outcome
