"""Translates conditions, updates and key ranges into DynamoDB's expression strings.

A translation has two steps. `sendable` and `_sendable_value` rewrite a tree into the few forms that
DynamoDB accepts and means the same by, with a constant for each fixed part. `text` then prints that
tree. Every name and value travels as a placeholder, so no text of a user is ever in an expression.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.expressions import bound
from partiql.engine.expressions.analysis import is_fixed, may_be_time
from partiql.engine.expressions.compiler import members_in
from partiql.engine.expressions.evaluate import compile_fixed
from partiql.engine.expressions.operators import MIRRORED, TYPE_NAMES
from partiql.engine.expressions.updates import compile_operand, target_of
from partiql.engine.limits import (
    MAX_DEPTH,
    MAX_EXPRESSION_BYTES,
    MAX_IN_OPERANDS,
    MAX_ITEM_BYTES,
    MAX_OPERATORS,
)
from partiql.engine.storage.keys import KeyRange, KeyTest, after_all
from partiql.engine.tables.schema import Index, Table
from partiql.engine.values.model import KEY_TYPES, TRUE, TYPES, Args, Json, Value, type_of
from partiql.engine.values.order import comparable
from partiql.engine.values.plain import MISSING, dump
from partiql.engine.values.validation import check_value
from partiql.grammar import nodes
from partiql.grammar.nodes import Action, Call, Constant, Expr, Path

_BEFORE_SURROGATES, _AFTER_SURROGATES = 0xD7FF, 0xE000
_NULLS = "MISSING", "NULL"
_MAX_INDEX = 2**31 - 1
_PLACEHOLDER = re.compile(r"[#:][nv][0-9]+")
_OPERATOR = re.compile(r"[<=>+-]+|[A-Za-z_]{2,}")
_LIKE_PREFIX = re.compile(r"([^%_]+)%")
_EQUATABLE = tuple(tag for tag in TYPES if tag not in ("L", "M"))
"""Not every compatible endpoint can compare lists and maps."""


class Inexpressible(Exception):
    """DynamoDB has no such form, would refuse it, or would mean something else by it."""


def fits(expression: str) -> bool:
    """Whether it keeps to DynamoDB's limits on the length and operators of one expression."""
    return (
        len(expression) <= MAX_EXPRESSION_BYTES
        and len(_OPERATOR.findall(expression)) <= MAX_OPERATORS
    )


def checked(expression: str) -> str:
    """The expression, if it `fits`."""
    if not fits(expression):
        raise Inexpressible
    return expression


class ExpressionWriter:
    """Writes the expressions of one request, and keeps their placeholders."""

    def __init__(self, table: Table, args: Args = ()) -> None:
        self._args = args
        self._keys = {name for i in (table.primary, *table.all_indexes) for name in i.key_names}
        self._names: dict[str, str] = {}
        self._values: dict[str, Value] = {}
        self._room = MAX_ITEM_BYTES
        """How many more bytes of the statement's values the request may carry."""

    def members(self, **expressions: str) -> Json:
        """The request's members: the expressions that are not empty, and their placeholders."""
        used = set(_PLACEHOLDER.findall(" ".join(expressions.values())))
        members = expressions | {
            "ExpressionAttributeNames": {p: name for name, p in self._names.items() if p in used},
            "ExpressionAttributeValues": {p: v for p, v in self._values.items() if p in used},
        }
        return {member: content for member, content in members.items() if content}

    def name(self, name: str) -> str:
        return self._names.setdefault(name, f"#n{len(self._names)}")

    def value(self, value: Value) -> str:
        placeholder = f":v{len(self._values)}"
        self._values[placeholder] = value
        return placeholder

    def text(self, expr: Expr) -> str:
        """The text of a sendable tree. A condition may stand beside AND, OR or NOT as it is."""
        match expr:
            case Path(name, steps):
                rest = (f"[{s}]" if isinstance(s, int) else f".{self.name(s)}" for s in steps)
                return self.name(name) + "".join(rest)
            case Constant(value):
                return self.value(value)
            case nodes.And(terms) | nodes.Or(terms):
                word = " AND " if isinstance(expr, nodes.And) else " OR "
                text = word.join(map(self.text, terms))
                return f"({text})" if len(terms) > 1 else text  # DynamoDB refuses `((a))`.
            case nodes.Not(operand):
                return f"(NOT {self.text(operand)})"
            case nodes.Compare(symbol, left, right) | nodes.Arithmetic(symbol, left, right):
                return f"{self.text(left)} {symbol} {self.text(right)}"
            case nodes.Between(operand, low, high):
                return f"{self.text(operand)} BETWEEN {self.text(low)} AND {self.text(high)}"
            case nodes.In(operand, nodes.ListExpr(members)):
                return f"{self.text(operand)} IN ({', '.join(map(self.text, members))})"
        assert isinstance(expr, Call)
        return f"{expr.name}({', '.join(map(self.text, expr.arguments))})"

    def update(self, actions: Iterable[Action]) -> str:
        """An update expression, whose values the endpoint computes from the item that it holds."""
        sections: dict[str, list[str]] = {}
        for action in actions:
            text = self.text(target_of(action))
            if action.value:
                separator = " = " if action.verb == "SET" else " "
                text += separator + self.text(self._sendable_value(action.value))
            sections.setdefault(action.verb, []).append(text)
        return " ".join(f"{verb} {', '.join(parts)}" for verb, parts in sections.items())

    def sendable(self, test: Expr, may_widen: bool = False) -> Expr:
        """A condition in DynamoDB's forms that is true of the same items. Raises Inexpressible.

        With `may_widen` it may be true of more, as suits a filter that we apply again. For
        `total > 5` it then also passes an item whose `total` is text, so a warning can count it.
        """
        # Where a test of SQL's is unknown, DynamoDB takes it for false, and a NOT makes that true.
        if isinstance(test, bound.SQL_TESTS) and not may_widen:
            raise Inexpressible
        match test:
            case nodes.And(terms) | nodes.Or(terms):
                return type(test)(tuple([self.sendable(term, may_widen) for term in terms]))
            case nodes.Not(operand, times) if times % 2:
                return nodes.Not(self.sendable(operand))
            case nodes.Not(operand):
                return self.sendable(operand, may_widen)
            case nodes.Compare(symbol, left, Path() as right) if is_fixed(left):
                return self.sendable(type(test)(MIRRORED[symbol], right, left), may_widen)
            case bound.SqlCompare("<>"):
                raise Inexpressible
            case nodes.Compare("=" | "<>" as symbol, left, right):
                equal = nodes.Compare("=", self._path(left), self._compared(right, _EQUATABLE))
                return equal if symbol == "=" else nodes.Not(equal)
            case nodes.In(operand, choices):
                return nodes.In(self._path(operand), nodes.ListExpr(self._choices(choices)))
            case bound.IsNull(operand):
                return self.sendable(nodes.Or(tuple(nodes.Is(operand, name) for name in _NULLS)))
            case nodes.Is(operand, "MISSING"):
                return Call("attribute_not_exists", (self._path(operand),))
            case nodes.Is(operand, name):
                return _has_type(self._path(operand), TYPE_NAMES[name])
            case Call("attribute_type", (operand, tag)):
                return _has_type(self._path(operand), self._compared(tag, ("S",)).value["S"])
            case Call("attribute_exists" | "attribute_not_exists" as name, (operand,)):
                return Call(name, (self._path(operand),))
            case Call("contains", (operand, part)):
                return Call("contains", (self._path(operand), self._compared(part, ("S", "N"))))
        exact, path, value = self._typed_test(test)
        if not may_widen:
            return exact
        is_mistyped = Call("attribute_exists", (path,)), nodes.Not(_has_type(path, type_of(value)))
        return nodes.Or((exact, nodes.And(is_mistyped)))

    def _typed_test(self, test: Expr) -> tuple[Expr, Path, Value]:
        """A test that suits only one type, with its path and a value of that type."""
        match test:
            case nodes.Compare(symbol, left, right):
                path, limit = self._path(left), self._compared(right, KEY_TYPES)
                return nodes.Compare(symbol, path, limit), path, limit.value
            case nodes.Between(operand, low, high):
                path, first = self._path(operand), self._compared(low, KEY_TYPES)
                last = self._compared(high, (tag := type_of(first.value),))
                if comparable(first.value, tag) <= comparable(last.value, tag):
                    return nodes.Between(path, first, last), path, first.value
            case nodes.Like(operand, pattern, None, False):
                if like := _LIKE_PREFIX.fullmatch(self._compared(pattern, ("S",)).value["S"]):
                    return self._typed_test(
                        Call("begins_with", (operand, Constant({"S": like[1]})))
                    )
            case Call("begins_with", (operand, part)):
                path, prefix = self._path(operand), self._compared(part, ("S",))
                return Call("begins_with", (path, prefix)), path, prefix.value
            case Path():
                return nodes.Compare("=", self._path(test), Constant(TRUE)), test, TRUE
        raise Inexpressible

    def _sendable_value(self, expr: Expr) -> Expr:
        """The value of an action. DynamoDB allows `+` and `-` only as its outermost operator."""
        match expr:
            case nodes.Arithmetic("+" | "-" as symbol, left, right) if not is_fixed(expr):
                left, right = (self._operand(side, ("N",)) for side in (left, right))
                return nodes.Arithmetic(symbol, left, right)
        return self._operand(expr, TYPES)

    def _operand(self, expr: Expr, types: tuple[str, ...]) -> Expr:
        if is_fixed(expr):
            with _unless_invalid():
                return self._constant(compile_operand(expr)({}, self._args), types)
        match expr:
            case Call("if_not_exists", (path, default)):
                return Call(expr.name, (self._path(path), self._operand(default, types)))
            case Call("list_append", lists) if "L" in types:
                return Call(expr.name, tuple([self._operand(each, ("L",)) for each in lists]))
        return self._path(expr)

    def _path(self, expr: Expr) -> Path:
        """Only a path is sent. `size(a)` is not, as endpoints differ on the size of a text."""
        if (
            not isinstance(expr, Path)
            or "" in expr.parts
            or len(expr.steps) > MAX_DEPTH
            or (expr.steps and expr.name in self._keys)
            or any(isinstance(step, int) and step > _MAX_INDEX for step in expr.steps)
        ):
            raise Inexpressible
        return expr

    def _choices(self, choices: Expr) -> tuple[Constant, ...]:
        """The right side of IN, which must be 1 to 100 values of one type."""
        with _unless_invalid():
            values = members_in(choices, self._fixed(choices)).values
        if not 1 <= len(values) <= MAX_IN_OPERANDS:
            raise Inexpressible
        constants = tuple([self._comparand(value, _EQUATABLE) for value in values])
        if len({type_of(constant.value) for constant in constants}) > 1:
            raise Inexpressible
        return constants

    def _compared(self, expr: Expr, types: tuple[str, ...]) -> Constant:
        return self._comparand(self._fixed(expr), types)

    def _fixed(self, expr: Expr) -> Any:
        """The plain value of an operand that is the same for every item. A time cannot be sent,
        since we compare it as an instant with both text and numbers, and DynamoDB would not."""
        if not is_fixed(expr) or may_be_time(expr):
            raise Inexpressible
        with _unless_invalid():
            return compile_fixed(expr)(self._args)

    def _comparand(self, plain: Any, types: tuple[str, ...]) -> Constant:
        if plain is MISSING or plain in ("", b""):  # DynamoDB refuses to compare a key with these.
            raise Inexpressible
        with _unless_invalid():
            return self._constant(dump(plain), types)

    def _constant(self, value: Value, types: tuple[str, ...]) -> Constant:
        """`check_value` refuses a value with more digits or levels than DynamoDB allows."""
        size = check_value(value)[1]
        if type_of(value) not in types or size > self._room:
            raise Inexpressible
        self._room -= size
        return Constant(value)


@contextmanager
def _unless_invalid() -> Iterator[None]:
    """A part that fails, such as `1 / 0`, stays with us and fails only if an item gets that far."""
    try:
        yield
    except ValidationException:
        raise Inexpressible from None


def _has_type(path: Path, tag: str) -> Expr:
    if tag not in TYPES:
        raise Inexpressible
    return Call("attribute_type", (path, Constant({"S": tag})))


def key_expression(index: Index, key_range: KeyRange, writer: ExpressionWriter) -> tuple[str, bool]:
    """The tightest key condition for a range that DynamoDB can express, and whether it is exact.

    For `sk > 1 AND sk < 9` it is a BETWEEN, so the reader must drop the keys 1 and 9.
    """
    tests = [
        f"{writer.name(name)} = {writer.value(value)}"
        for name, value in zip(index.key_names, key_range.equal, strict=False)
    ]
    ends = _ends(key_range)
    if not ends:
        return " AND ".join(tests), True
    attribute = index.key[len(key_range.equal)]
    sendable = [end for end in ends if index.can_hold(attribute, end[1])]
    name, values = writer.name(attribute.name), [writer.value(v) for _, v in sendable]
    is_exact = sendable == ends
    match [operator for operator, _ in sendable]:
        case ["begins_with"]:
            tests.append(f"begins_with({name}, {values[0]})")
        case [operator]:
            tests.append(f"{name} {operator} {values[0]}")
        case [lower, upper]:
            tests.append(f"{name} BETWEEN {values[0]} AND {values[1]}")
            is_exact = (lower, upper) == (">=", "<=")
    return " AND ".join(tests), is_exact


def _ends(key_range: KeyRange) -> list[KeyTest]:
    """The one test that is the whole range, or else its ends as plain comparisons."""
    lower, upper = key_range.lower, key_range.upper
    if lower and lower == upper:
        return [lower]
    ends = []
    if lower:
        ends.append((">" if lower[0] == ">" else ">=", lower[1]))
    if upper and upper[0] != "begins_with":
        ends.append(("<" if upper[0] == "<" else "<=", upper[1]))
    elif upper and (past := _past_prefix(upper[1])):
        ends.append(("<", past))
    return ends


def _past_prefix(prefix: Value) -> Value | None:
    """The least value after all that begin with the prefix; None if there is none."""
    if "B" in prefix:
        past = after_all(prefix["B"])
        return {"B": past} if past else None
    stem = prefix["S"].rstrip(chr(sys.maxunicode))
    if not stem:
        return None
    last = ord(stem[-1])
    return {"S": stem[:-1] + chr(_AFTER_SURROGATES if last == _BEFORE_SURROGATES else last + 1)}
