"""The small language of features, conditions and changes. It reads like Python, and is parsed but never executed."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache, reduce
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import polars as pl

from ..errors import InputError, listing
from ..kernels.jit import Array
from .labels import Ids, encode, find, union

LONGEST, DEEPEST = 2000, 60
_QUOTED = re.compile(rb"""'[^']*'|"[^"]*"|`[^`]+`""")
_NAMED = re.compile(r"\s*([^\W\d]\w*|`[^`]+`)\s*=(?!=)(.*)", re.DOTALL)
_ARITHMETIC = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}
_ORDER = {ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal}
_OF_ONE = {"log": np.log, "exp": np.exp, "sqrt": np.sqrt, "abs": np.abs}
_OF_MANY = {"min": np.minimum, "max": np.maximum}
_GRAMMAR = "+ - * / **, comparisons, and, or, not, in, a if c else b, log, exp, sqrt, abs, min and max"


class Levels(NamedTuple):
    """A category, perhaps times a number. Code −1 is a row that has no such thing."""

    ids: Ids  # the labels are text
    factor: "Array | None" = None


Value: TypeAlias = "Array | str | Levels"  # numbers are floats, with NaN where they are missing


class Names(Protocol):
    """What an expression may mention."""

    @property
    def strict(self) -> bool:
        """Whether text that matches no label is a mistake."""

    def known(self) -> Sequence[str]: ...

    def value(self, name: str) -> "Value | None": ...


def nearest(name: str, known: Iterable[str]) -> str:
    """Advice for a name that is not among the known ones."""
    spelled = {option.lower(): option for option in known}
    close = [spelled[option] for option in get_close_matches(name.lower(), spelled, 3)]
    guess = f"Did you mean {listing(close)}? " if close else ""
    return f"{guess}Those available are {listing(spelled.values(), 30) or 'none'}."


def split_name(item: str) -> tuple[str | None, str]:
    """The two sides of NAME=EXPRESSION, or None and the whole item."""
    match = _NAMED.fullmatch(item)
    return (None, item.strip()) if match is None else (match[1].strip("`"), match[2].strip())


def part_name(text: str) -> str:
    """The name under which a piece of an expression may be given, already worked out."""
    return f"[{text}]"


class Expression:
    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f"An expression is text, not {text!r}.")
        if len(text) > LONGEST:
            raise InputError(f"An expression has {len(text):,} characters, and the limit is {LONGEST:,}.")
        self.text = re.sub(r"\s", " ", text).strip()
        self._bytes = self.text.encode(errors="replace")
        # A name in backticks becomes one that Python accepts, of the same length, so that places stay right.
        masked = _QUOTED.sub(lambda m: b"_" * len(m[0]) if m[0][:1] == b"`" else m[0].replace(b"\\", b"/"), self._bytes)
        if b"#" in _QUOTED.sub(b"", masked):
            raise InputError(f"In {self.text!r}: '#' has no meaning here. Put an awkward name in backticks.")
        try:
            self.tree = ast.parse(masked.decode(), mode="eval").body
        except SyntaxError as error:
            place = min(error.offset or len(self.text), len(self.text))
            advice = "Write == to compare, and put an awkward name in backticks."
            raise InputError(f"In {self.text[:200]!r}, at character {place}: {error.msg}. {advice}") from None
        except (ValueError, RecursionError, MemoryError):
            raise InputError(f"{self.text[:200]!r} cannot be read as an expression.") from None
        self.names = self.names_in(self.tree)

    def source(self, node: ast.expr) -> str:
        return self._bytes[node.col_offset : node.end_col_offset].decode()

    def error(self, node: ast.expr, problem: str) -> InputError:
        place = len(self._bytes[: node.col_offset].decode()) + 1
        return InputError(f"In {self.text[:200]!r}, at character {place}: {problem}")

    def operands(self, node: ast.expr) -> list[ast.expr]:
        """A node's own, after checking that the language has such a node."""
        match node:
            case ast.Name():
                return []
            case ast.Constant(value) if isinstance(value, int | float | str):
                return []
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                return [left, right]
            case ast.UnaryOp(ast.USub() | ast.UAdd() | ast.Not(), operand):
                return [operand]
            case ast.BoolOp(_, values):
                return values
            case ast.IfExp(test, body, orelse):
                return [test, body, orelse]
            case ast.Compare(left, [ast.In() | ast.NotIn()], [ast.Tuple(items) | ast.List(items) | ast.Set(items)]):
                return [left, *items]
            case ast.Compare(left, [ast.In() | ast.NotIn()], [ast.Constant() as item]):
                return [left, item]
            case ast.Compare(left, operators, rest) if {*map(type, operators)} <= {*_ORDER, ast.Eq, ast.NotEq}:
                return [left, *rest]
            case ast.Call(ast.Name(name), arguments, []) if name in _OF_ONE or name in _OF_MANY:
                if len(arguments) < 1 or (len(arguments) == 1) != (name in _OF_ONE):
                    raise self.error(node, f"{name} takes {'one number' if name in _OF_ONE else 'several numbers'}.")
                return arguments
        raise self.error(node, f"{self.source(node)[:60]!r} is not part of the language, which has {_GRAMMAR}.")

    def names_in(self, node: ast.expr, depth: int = 0) -> tuple[str, ...]:
        if depth > DEEPEST:
            raise self.error(node, f"it is nested more than {DEEPEST} deep.")
        if isinstance(node, ast.Name):
            return (self.source(node).strip("`"),)
        return tuple(dict.fromkeys(name for part in self.operands(node) for name in self.names_in(part, depth + 1)))

    def parts(self, is_wanted: Callable[["Expression"], bool], node: ast.expr | None = None) -> Iterator["Expression"]:
        """The largest pieces that mention some name and are wanted."""
        node = node or self.tree
        if self.names_in(node):
            piece = parse(self.source(node))
            if is_wanted(piece):
                yield piece
            else:
                yield from (part for operand in self.operands(node) for part in self.parts(is_wanted, operand))

    @property
    def is_name(self) -> bool:
        return isinstance(self.tree, ast.Name)

    def __call__(self, names: Names) -> Value:
        with np.errstate(all="ignore"):  # The caller reports what is not finite, with its row.
            return _Reckoner(self, names).value(self.tree)


@lru_cache(1024)
def parse(text: str) -> Expression:
    return Expression(text)


def mentioned(items: Iterable[str]) -> list[str]:
    """Every name that some items of `use` could stand for, before it is known which of them are columns."""
    names = []
    for item in items:
        names.append(item)
        with suppress(InputError):
            names += parse(split_name(item)[1]).names
    return names


def _truth(test: Array, *operands: Array) -> Array:
    """0 or 1, and missing where an operand is."""
    return np.where(reduce(np.logical_or, map(np.isnan, operands)), np.nan, test)


def _as_levels(value: "str | Levels") -> Ids:
    return Ids(pl.Series([value]), np.zeros((), np.int32)) if isinstance(value, str) else value.ids


def _recoded(ids: Ids, labels: pl.Series) -> Array:
    return np.append(find(ids.labels, labels), -1)[ids.codes]


def _crossed(left: Ids, right: Ids) -> Ids:
    size = len(right.labels)
    both = encode(pl.Series(np.where((left.codes < 0) | (right.codes < 0), np.nan, left.codes * size + right.codes)))
    return Ids(left.labels[both.labels // size] + ":" + right.labels[both.labels % size], both.codes)


class _Reckoner(NamedTuple):
    expression: Expression
    names: Names

    def value(self, node: ast.expr) -> Value:
        text, operands = self.expression.source(node), self.expression.operands(node)
        given = self.names.value(text.strip("`") if isinstance(node, ast.Name) else part_name(text))
        if given is not None:
            return given
        match node:
            case ast.Constant(str()):
                return text[1:-1]
            case ast.Constant(int() | float() as constant):
                return np.array(float(constant) if abs(constant) < 1e308 else np.inf)
            case ast.BinOp(_, operator):
                return self._arithmetic(operator, *operands)
            case ast.UnaryOp(operator, operand):
                number = self.number(operand)
                if isinstance(operator, ast.Not):
                    return _truth(number == 0, number)
                return -number if isinstance(operator, ast.USub) else number
            case ast.BoolOp(operator):
                return self._logic(isinstance(operator, ast.Or), operands)
            case ast.IfExp():
                return self._choose(*operands)
            case ast.Compare(_, operators):
                return self._compare(operators, operands)
            case ast.Call(ast.Name(name)):
                numbers = list(map(self.number, operands))
                return _OF_ONE[name](*numbers) if name in _OF_ONE else reduce(_OF_MANY[name], numbers)
        name = text.strip("`")
        raise self.expression.error(node, f"there is no column {name!r}. {nearest(name, self.names.known())}")

    def number(self, node: ast.expr) -> Array:
        return self._numeric(node, self.value(node))

    def _numeric(self, node: ast.expr, value: Value) -> Array:
        if isinstance(value, str | Levels):
            text = self.expression.source(node)
            raise self.expression.error(node, f"{text} is not a number. A category can only be compared or multiplied.")
        return value

    def _arithmetic(self, operator: ast.operator, first: ast.expr, second: ast.expr) -> Value:
        left, right, apply = self.value(first), self.value(second), _ARITHMETIC[type(operator)]
        if isinstance(operator, ast.Mult) and isinstance(right, Levels):
            if isinstance(left, Levels):
                factors = [factor for factor in (left.factor, right.factor) if factor is not None]
                return Levels(_crossed(left.ids, right.ids), reduce(np.multiply, factors) if factors else None)
            left, right, first, second = right, left, second, first
        if isinstance(operator, ast.Mult | ast.Div) and isinstance(left, Levels):
            return Levels(left.ids, apply(1.0 if left.factor is None else left.factor, self._numeric(second, right)))
        return apply(self._numeric(first, left), self._numeric(second, right))

    def _logic(self, deciding: bool, operands: list[ast.expr]) -> Array:
        """One operand whose truth is `deciding` settles it, even where another is missing."""
        numbers = list(map(self.number, operands))
        settled = reduce(np.logical_or, (((number != 0) == deciding) & ~np.isnan(number) for number in numbers))
        return np.where(settled, float(deciding), _truth(np.array(not deciding), *numbers))

    def _choose(self, test: ast.expr, body: ast.expr, orelse: ast.expr) -> Value:
        condition, first, second = self.number(test), self.value(body), self.value(orelse)
        if isinstance(first, str | Levels) and isinstance(second, str | Levels):
            sides = self._plain(body, first), self._plain(orelse, second)
            labels = union(*(side.labels for side in sides)).cast(pl.String)
            codes = np.where(condition != 0, *(_recoded(side, labels) for side in sides))
            return Levels(Ids(labels, codes), _truth(np.ones(()), condition) if np.isnan(condition).any() else None)
        return _truth(np.where(condition != 0, self._numeric(body, first), self._numeric(orelse, second)), condition)

    def _plain(self, node: ast.expr, value: "str | Levels") -> Ids:
        if isinstance(value, Levels) and value.factor is not None:
            raise self.expression.error(node, "a category times a number can only be a whole feature.")
        return _as_levels(value)

    def _compare(self, operators: list[ast.cmpop], operands: list[ast.expr]) -> Array:
        left, *rest = operands
        if isinstance(operators[0], ast.In | ast.NotIn):
            found = reduce(np.maximum, (self._equal(left, item) for item in rest), np.zeros(()))
            return found if isinstance(operators[0], ast.In) else 1 - found
        tests = []
        for first, operator, second in zip(operands, operators, rest, strict=False):
            if type(operator) in _ORDER:
                numbers = self.number(first), self.number(second)
                tests.append(_truth(_ORDER[type(operator)](*numbers), *numbers))
            else:
                equal = self._equal(first, second)
                tests.append(equal if isinstance(operator, ast.Eq) else 1 - equal)
        return reduce(np.multiply, tests)

    def _equal(self, first: ast.expr, second: ast.expr) -> Array:
        left, right = self.value(first), self.value(second)
        if isinstance(right, Levels) or (isinstance(left, str) and not isinstance(right, str)):
            left, right, first, second = right, left, second, first
        if not isinstance(left, str | Levels):
            if isinstance(right, str):  # Labels such as '007' are read as numbers.
                with suppress(ValueError):
                    right = np.array(float(right))
            number = self._numeric(second, right)
            return _truth(left == number, left, number)
        ids = self._plain(first, left)
        if not isinstance(right, str | Levels):
            numbers = np.append(ids.labels.cast(pl.Float64, strict=False).to_numpy(), np.nan)
            if np.isnan(numbers).all():
                raise self.expression.error(first, f"it holds text, such as {listing(ids.labels, 3)}. Use quotes.")
            return _truth(numbers[ids.codes] == right, right)
        if self.names.strict and isinstance(right, str) and isinstance(left, Levels) and right not in ids.labels:
            name = self.expression.source(first)
            raise self.expression.error(second, f"{name} is never {right!r}. {nearest(right, ids.labels)}")
        return ((ids.codes == _recoded(self._plain(second, right), ids.labels)) & (ids.codes >= 0)).astype(float)
