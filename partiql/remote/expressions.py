"""Translates conditions, updates and key ranges into DynamoDB's expression strings, wherever
DynamoDB accepts them and means the same by them.

Every name and value travels as a placeholder, so no text of a user is ever in an expression.
"""

import re
import sys
from collections.abc import Iterable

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
from partiql.engine.values.plain import MISSING, dump, load
from partiql.engine.values.validation import check_value
from partiql.grammar import nodes
from partiql.grammar.nodes import Action, Expr, Path

_BEFORE_SURROGATES, _AFTER_SURROGATES = 0xD7FF, 0xE000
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

    def members(self, **expressions: str) -> Json:
        """The request's members: the expressions that say something, and what those use."""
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

    def path(self, path: Path) -> str:
        steps = (f"[{s}]" if isinstance(s, int) else f".{self.name(s)}" for s in path.steps)
        return self.name(path.name) + "".join(steps)

    def condition(self, expr: Expr) -> str:
        """A condition that may stand beside AND, OR or NOT as it is."""
        if isinstance(expr, bound.SQL_TESTS):
            raise Inexpressible
        match expr:
            case nodes.And(terms) | nodes.Or(terms):
                word = " AND " if isinstance(expr, nodes.And) else " OR "
                text = word.join(map(self.condition, terms))
                return f"({text})" if len(terms) > 1 else text  # DynamoDB refuses `((a))`.
            case nodes.Not(operand, times):
                return f"(NOT {self.condition(operand)})" if times % 2 else self.condition(operand)
            case nodes.Compare("<>", left, right):
                return self.condition(nodes.Not(nodes.Compare("=", left, right)))
            case nodes.Compare(symbol, left, Path() as right) if is_fixed(left):
                return self.condition(nodes.Compare(MIRRORED[symbol], right, left))
            case nodes.Compare(symbol, left, right):
                value = self._compared(right, _EQUATABLE if symbol == "=" else KEY_TYPES)
                return f"{self._tested(left)} {symbol} {self._sent(value)}"
            case nodes.Between(operand, low, high):
                return self._between(operand, low, high)
            case nodes.In(operand, choices):
                return self._in(operand, choices)
            case bound.IsNull(operand):
                tests = nodes.Is(operand, "MISSING"), nodes.Is(operand, "NULL")
                return self.condition(nodes.Or(tests))
            case nodes.Is(operand, "MISSING"):
                return f"attribute_not_exists({self._tested(operand)})"
            case nodes.Is(operand, name):
                return self._has_type(operand, TYPE_NAMES[name])
            case nodes.Like(operand, pattern, None, False):
                if prefix := _LIKE_PREFIX.fullmatch(self._compared(pattern, ("S",))["S"]):
                    return f"begins_with({self._tested(operand)}, {self._sent({'S': prefix[1]})})"
            case nodes.Call("attribute_exists" | "attribute_not_exists" as name, (operand,)):
                return f"{name}({self._tested(operand)})"
            case nodes.Call("attribute_type", (operand, tag)):
                return self._has_type(operand, self._compared(tag, ("S",))["S"])
            case nodes.Call("begins_with" | "contains" as name, (operand, part)):
                value = self._compared(part, ("S", "N") if name == "contains" else ("S",))
                return f"{name}({self._tested(operand)}, {self._sent(value)})"
            case Path():
                return f"{self._tested(expr)} = {self.value(TRUE)}"
        raise Inexpressible

    def update(self, actions: Iterable[tuple[Action, str]]) -> str:
        """An update expression, from each action and the text of its value."""
        sections: dict[str, list[str]] = {}
        for action, value in actions:
            words = [self.path(target_of(action)), "=" * (action.verb == "SET"), value]
            sections.setdefault(action.verb, []).append(" ".join(filter(None, words)))
        return " ".join(f"{verb} {', '.join(parts)}" for verb, parts in sections.items())

    def assigned(self, action: Action) -> str:
        """The value of an action, for the endpoint to compute from the item that it holds."""
        match action.value:
            case None:
                return ""
            case nodes.Arithmetic("+" | "-" as symbol, left, right) if not is_fixed(action.value):
                return f"{self._term(left, ('N',))} {symbol} {self._term(right, ('N',))}"
        return self._term(action.value, TYPES)

    def _term(self, expr: Expr, types: tuple[str, ...]) -> str:
        if is_fixed(expr):
            try:
                return self._sent(_of_type(compile_operand(expr)({}, self._args), types))
            except ValidationException:
                raise Inexpressible from None
        match expr:
            case nodes.Call("if_not_exists", (path, default)):
                return f"if_not_exists({self._tested(path)}, {self._term(default, types)})"
            case nodes.Call("list_append", (first, second)) if "L" in types:
                return f"list_append({self._term(first, ('L',))}, {self._term(second, ('L',))})"
        return self._tested(expr)

    def _between(self, operand: Expr, low: Expr, high: Expr) -> str:
        first = self._compared(low, KEY_TYPES)
        tag = type_of(first)
        last = self._compared(high, (tag,))
        if comparable(first, tag) > comparable(last, tag):
            raise Inexpressible
        return f"{self._tested(operand)} BETWEEN {self._sent(first)} AND {self._sent(last)}"

    def _in(self, operand: Expr, choices: Expr) -> str:
        if isinstance(choices, nodes.ListExpr | nodes.BagExpr):
            values = [self._compared(member, TYPES) for member in choices.members]
        else:
            members = load(self._compared(choices, ("L", "SS", "NS", "BS")))
            values = list(map(dump, members_in(choices, members).values))
        if not 1 <= len(values) <= MAX_IN_OPERANDS or not all(map(_is_comparable, values)):
            raise Inexpressible
        tag = type_of(_of_type(values[0], _EQUATABLE))
        listed = ", ".join(self._sent(_of_type(value, (tag,))) for value in values)
        return f"{self._tested(operand)} IN ({listed})"

    def _has_type(self, operand: Expr, tag: str) -> str:
        if tag not in TYPES:
            raise Inexpressible
        return f"attribute_type({self._tested(operand)}, {self.value({'S': tag})})"

    def _tested(self, expr: Expr) -> str:
        """The text of a path. `size(a)` is not sent, as endpoints differ on a string's size."""
        if (
            not isinstance(expr, Path)
            or "" in expr.parts
            or len(expr.steps) > MAX_DEPTH
            or (expr.steps and expr.name in self._keys)
            or any(isinstance(step, int) and step > _MAX_INDEX for step in expr.steps)
        ):
            raise Inexpressible
        return self.path(expr)

    def _compared(self, expr: Expr, types: tuple[str, ...]) -> Value:
        """The value of an operand that is the same for every item. A time cannot be sent, since
        we compare it as an instant with both text and numbers, and DynamoDB would not."""
        if not is_fixed(expr) or may_be_time(expr):
            raise Inexpressible
        try:
            plain = compile_fixed(expr)(self._args)
        except ValidationException:
            raise Inexpressible from None
        if plain is MISSING or not _is_comparable(value := dump(plain)):
            raise Inexpressible
        return _of_type(value, types)

    def _sent(self, value: Value) -> str:
        """A placeholder for a value, unless it has more digits, levels or bytes than allowed."""
        try:
            size = check_value(value)[1]
        except ValidationException:
            raise Inexpressible from None
        if size > self._room:
            raise Inexpressible
        self._room -= size
        return self.value(value)


def _of_type(value: Value, types: tuple[str, ...]) -> Value:
    if type_of(value) not in types:
        raise Inexpressible
    return value


def _is_comparable(value: Value) -> bool:
    """DynamoDB refuses to compare a key with an empty value."""
    return value not in ({"S": ""}, {"B": b""})


def key_condition(index: Index, key_range: KeyRange, writer: ExpressionWriter) -> tuple[str, bool]:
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
