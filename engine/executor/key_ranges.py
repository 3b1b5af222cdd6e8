"""What a condition implies about an index's key: a cover of branches, then ranges or keys.

Every item that passes the condition lies in some branch. A branch may hold others too, which is
why the terms that it does not answer stay as a filter. Attributes are `Path` nodes here.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import product
from math import prod
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.analysis import is_fixed, may_be_time
from partiql.engine.expressions.bound import IsNull
from partiql.engine.expressions.compiler import members_in
from partiql.engine.expressions.evaluate import compile_fixed
from partiql.engine.expressions.key_predicates import KeyCondition, key_condition, split
from partiql.engine.expressions.operators import as_stored, subscript
from partiql.engine.storage.keys import KeyTest, encode_key, key_range
from partiql.engine.tables.schema import Index, KeyAttribute
from partiql.engine.values.model import Args, Value
from partiql.engine.values.order import OWN_KEYS
from partiql.engine.values.plain import dump
from partiql.engine.values.times import LAST_SECOND, Interval, Time, to_utc
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Path

Branch = tuple[KeyCondition, ...]
"""Conditions that all hold. Beyond DynamoDB's tests they have `in`, `like` and `exists`; `after`
and `before`, for a value that may be a time; and `row`, for one part of `(pk, sk) IN ...`."""

_MAX_PRODUCT = 256
_MAX_COMBINATIONS = 250_000
_LISTING = {"=", "in", "row"}
_AROUND_A_TIME = {">": ["after"], ">=": ["after"], "<": ["before"], "<=": ["before"]}
_AROUND_A_TIME["="] = ["after", "before"]
_NEVER = {("begins_with", "N"), ("like", "N"), ("like", "B")}


def cover(condition: Expr | None, names: tuple[str, ...]) -> list[Branch]:
    """Branches of conditions on the key attributes `names`. One without any holds every item."""

    def on_key(term: Expr) -> list[KeyCondition]:
        return [found for found in _conditions(term) if found.name in names]

    def narrows(term: Expr) -> bool:
        if isinstance(term, nodes.And | nodes.Or):
            return (any if isinstance(term, nodes.And) else all)(map(narrows, term.terms))
        return bool(on_key(term))

    def alternatives(term: Expr) -> Sequence[Expr] | None:
        """An OR is worth splitting only if each of its sides says something about the key."""
        return term.terms if isinstance(term, nodes.Or) and narrows(term) else None

    return [b.conditions for b in split(condition, on_key, alternatives, most=_MAX_PRODUCT)]


def _conditions(term: Expr) -> Iterator[KeyCondition]:
    match term:
        case nodes.In(operand, choices) if is_fixed(choices) and not may_be_time(choices):
            if isinstance(operand, Path) and not operand.steps:
                yield KeyCondition(operand.name, (("in", choices),))
            for place, part in enumerate(getattr(operand, "members", ())):
                if isinstance(part, Path) and not part.steps:
                    index = nodes.Constant({"N": str(place)})
                    yield KeyCondition(part.name, (("row", nodes.Subscript(choices, index)),))
        case nodes.Like(Path(name, ()), pattern, None, False) if is_fixed(pattern):
            yield KeyCondition(name, (("like", pattern),))
        case nodes.Call("attribute_exists", (Path(name, ()),)) | nodes.Not(
            nodes.Is(Path(name, ()), "MISSING") | IsNull(Path(name, ())), 1
        ):
            yield KeyCondition(name, (("exists", term),))
        case _ if found := key_condition(term, is_fixed):
            tests = [
                (own, value)
                for symbol, value in found.tests
                for own in (
                    _AROUND_A_TIME.get(symbol, [symbol]) if may_be_time(value) else [symbol]
                )
            ]
            yield KeyCondition(found.name, tuple(tests))


def _operators(branch: Branch, name: str) -> list[str]:
    return [test[0] for found in branch if found.name == name for test in found.tests]


def narrowed_by(branch: Branch, index: Index) -> tuple[int, bool]:
    """How many leading key attributes are given as values, and whether the next has a range."""
    for count, name in enumerate(index.key_names):
        operators = set(_operators(branch, name)) - {"exists"}
        if not operators & _LISTING:
            return count, bool(operators)
    return len(index.key), False


def has_one_value(branches: Sequence[Branch], name: str) -> bool:
    return len(branches) == 1 and "=" in _operators(branches[0], name)


def is_answered(term: Expr, used: tuple[str, ...]) -> bool:
    """Whether ranges on the `used` attributes hold only items that pass this conjunct."""
    found = next(_conditions(term), None)
    is_loose = not found or {"like", "row", "after", "before"} & {test[0] for test in found.tests}
    return not is_loose and found is not None and found.name in used


class KeyFinder:
    """Works out, for the arguments of a run, which keys of an index some branches hold."""

    def __init__(self, branches: Sequence[Branch], index: Index) -> None:
        self._branches = branches
        self._index = index
        self._getters: dict[int, Callable[[Args], Any]] = {}
        self.equated = _equated(branches, index)
        """The value of each leading key attribute, if the cover is just one `=` on each."""

    def value(self, expr: Expr, args: Args) -> Any:
        if (get := self._getters.get(id(expr))) is None:
            get = self._getters[id(expr)] = compile_fixed(expr)
        return get(args)

    def keys(self, args: Args) -> Iterator[tuple[tuple[Value, ...], list[KeyTest]]]:
        """Each run of leading key values, with the tests on the attribute after them."""
        if self.equated:
            values = [
                self._equated_value(attribute, expr, args) for attribute, expr in self.equated
            ]
            yield from [(tuple(values), [])] if all(values) else ()  # type: ignore[misc]
            return
        for branch in self._branches:
            parts = (e for found in branch for operator, e in found.tests if operator == "row")
            rows = next((part.base for part in parts if isinstance(part, nodes.Subscript)), None)
            for row in self._members(rows, args) if rows else [None]:
                yield from self._branch_keys(branch, args, rows, row)

    def _equated_value(self, attribute: KeyAttribute, expr: Expr, args: Args) -> Value | None:
        if type(expr) is nodes.Parameter or type(expr) is nodes.Literal:
            value: Value | None = args[expr.slot]
        else:
            value = next(_of_type([self.value(expr, args)], attribute), None)
        return value if value and self._index.can_hold(attribute, value) else None

    def _members(self, choices: Expr, args: Args) -> Iterable[Any]:
        if isinstance(choices, nodes.BagExpr):
            return [self.value(member, args) for member in choices.members]
        members: Iterable[Any] = members_in(choices, self.value(choices, args)).values
        return members

    def _branch_keys(
        self, branch: Branch, args: Args, rows: Expr | None, row: Any
    ) -> Iterator[tuple[tuple[Value, ...], list[KeyTest]]]:
        """`row` is the member of `rows` that `(pk, sk) IN rows` stands at."""

        def operands(operator: str, expr: Any) -> Iterable[Any]:
            if operator == "row":
                lists = [row] if expr.base is rows else self._members(expr.base, args)
                return [subscript(one, self.value(expr.index, args)) for one in lists]
            return self._members(expr, args) if operator == "in" else [self.value(expr, args)]

        fixed: list[list[Value]] = []
        alternatives: list[list[KeyTest]] = [[]]
        for attribute in self._index.key:
            own = (test for found in branch if found.name == attribute.name for test in found.tests)
            given = [(op, operands(op, expr)) for op, expr in own if op != "exists"]
            values, alternatives = self._resolve(attribute, given)
            if values is None:
                break
            fixed.append(values)
        if prod(map(len, fixed)) > max(_MAX_COMBINATIONS, 0, *map(len, fixed)):
            raise ValidationException(
                f"The IN lists on the key combine into over {_MAX_COMBINATIONS:,} keys"
            ).with_hint("To make the second list a filter, write coalesce(sk) IN (...).")
        return ((equal, tests) for equal in product(*fixed) for tests in alternatives)

    def _resolve(
        self, attribute: KeyAttribute, given: list[tuple[str, Iterable[Any]]]
    ) -> tuple[list[Value] | None, list[list[KeyTest]]]:
        """The values that an attribute may have or, if they are not listed, the ranges of them."""
        choices: dict[bytes, Value] | None = None
        tests: list[KeyTest] = []
        milliseconds: list[list[KeyTest]] = []
        for operator, operands in given:
            if operator in ("after", "before"):
                (operand,) = operands
                if type(operand) is Time and attribute.type == "N":
                    # A key in milliseconds must be read, or nothing could refuse it.
                    milliseconds = [[(">", {"N": str(LAST_SECOND)})]]
                operands = [_widened(operand, attribute, operator == "after")]
                operator = ">=" if operator == "after" else "<="
            values = list(_of_type(operands, attribute))
            if operator in _LISTING:
                own = {encode_key(v): v for v in values if self._index.can_hold(attribute, v)}
                choices = own if choices is None else {k: v for k, v in own.items() if k in choices}
            elif not values or (operator, attribute.type) in _NEVER:
                return [], [[]]
            elif operator == "like":
                tests.append(
                    ("begins_with", {"S": re.split("[%_]", values[0]["S"], maxsplit=1)[0]})
                )
            else:
                tests.append((operator, values[0]))
        if choices is None:
            exact = [test for (op, _), test in zip(given, tests, strict=True) if op == test[0]]
            return None, [tests, *(exact + above for above in milliseconds)]
        stem: Value = {"S": "any"}
        allowed = key_range([stem], tests)
        return [v for key, v in choices.items() if encode_key(stem) + key in allowed], [[]]


def _equated(branches: Sequence[Branch], index: Index) -> list[tuple[KeyAttribute, Expr]]:
    values = {}
    for found in branches[0] if len(branches) == 1 else ():
        if found.name in values or not found.is_equality:
            return []
        values[found.name] = found.tests[0][1]
    leading = index.key[: len(values)]
    return [(a, values[a.name]) for a in leading] if all(a.name in values for a in leading) else []


def _of_type(operands: Iterable[Any], attribute: KeyAttribute) -> Iterator[Value]:
    scalars = (dump(value) for value in map(as_stored, operands) if type(value) in OWN_KEYS)
    return (value for value in scalars if attribute.type in value)


def _widened(bound: Any, attribute: KeyAttribute, is_lower: bool) -> Any:
    """A key that lies beyond every spelling of a time. An offset can move its date by a day."""
    if type(bound) is Interval:
        # `24 hours` equals `1 day`, but every spelling starts with a character before the colon.
        return "\0" if is_lower else ":"
    if type(bound) is not Time:
        return bound
    if attribute.type == "N":
        return bound.seconds()
    try:
        day = to_utc(bound.moment).date() + timedelta(-1 if is_lower else 2)
    except OverflowError:
        return "0" if is_lower else ":"
    return day.isoformat()
