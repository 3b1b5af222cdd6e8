"""What a condition implies about an index's key: a cover of branches, then ranges or keys.

Every item that passes the condition lies in some branch. A branch may hold others too, which is
why the terms that it does not answer stay as a filter.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.bound import IsNull, NotNull
from partiql.engine.expressions.evaluate import choices_of, is_fixed, value_of
from partiql.engine.expressions.key_predicates import KeyCondition, key_condition
from partiql.engine.storage.keys import encode_key
from partiql.engine.tables.ranges import KeyRange, KeyTest, key_range
from partiql.engine.tables.schema import Index, KeyAttribute
from partiql.engine.values.model import Args, Value
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Path

Branch = tuple[KeyCondition, ...]
"""Conditions that all hold. Beyond DynamoDB's tests they have `in`, `like` and `exists`."""

_MAX_PRODUCT = 256
_MAX_COMBINATIONS = 250_000
_ANYTHING: list[Branch] = [()]


def cover(condition: Expr | None, names: tuple[str, ...]) -> list[Branch]:
    if isinstance(condition, nodes.Or):
        branches = [branch for term in condition.terms for branch in cover(term, names)]
        return branches if all(branches) else _ANYTHING
    if isinstance(condition, nodes.And):
        branches = _ANYTHING
        for term in condition.terms:
            own = cover(term, names)
            if min(len(own), len(branches)) == 1 or len(own) * len(branches) <= _MAX_PRODUCT:
                branches = [one + two for one, two in product(branches, own)]
        return branches
    found = condition and _leaf(condition)
    return [(found,)] if found and found.name in names else _ANYTHING


def _leaf(term: Expr) -> KeyCondition | None:
    match term:
        case nodes.In(Path(name, ()) | NotNull(Path(name, ())), choices) if is_fixed(choices):
            return KeyCondition(name, (("in", choices),))
        case nodes.Like(Path(name, ()), pattern, None, False) if is_fixed(pattern):
            return KeyCondition(name, (("like", pattern),))
        case nodes.Call("attribute_exists", (Path(name, ()),)) | nodes.Not(
            nodes.Is(Path(name, ()), "MISSING") | IsNull(Path(name, ())), 1
        ):
            return KeyCondition(name, (("exists", term),))
    return key_condition(term, is_fixed)


def _operators(branch: Branch, name: str) -> list[str]:
    return [test[0] for found in branch if found.name == name for test in found.tests]


def narrowed_by(branch: Branch, index: Index) -> tuple[int, bool]:
    """How many leading key attributes are given as values, and whether the next has a range."""
    for count, name in enumerate(index.key_names):
        operators = set(_operators(branch, name)) - {"exists"}
        if not operators & {"=", "in"}:
            return count, bool(operators)
    return len(index.key), False


def has_one_value(branches: list[Branch], name: str) -> bool:
    return len(branches) == 1 and "=" in _operators(branches[0], name)


def is_answered(term: Expr, used: tuple[str, ...]) -> bool:
    """Whether ranges on the `used` attributes hold only items that pass this conjunct."""
    found = _leaf(term)
    return found is not None and found.name in used and found.tests[0][0] != "like"


def equated_slots(branches: Sequence[Branch], index: Index) -> list[tuple[KeyAttribute, int]]:
    """The slot of each leading key attribute, if the cover is just one `=` on each of those."""
    slots = {}
    for found in branches[0] if len(branches) == 1 else ():
        value = found.tests[0][1]
        value = value.operand if isinstance(value, NotNull) else value  # no key is NULL
        if found.name in slots or not (found.is_equality and isinstance(value, nodes.Slot)):
            return []
        slots[found.name] = value.slot
    leading = index.key[: len(slots)]
    return [(a, slots[a.name]) for a in leading] if all(a.name in slots for a in leading) else []


def branch_ranges(branch: Branch, index: Index, args: Args) -> Iterator[KeyRange]:
    for equal, tests in branch_keys(branch, index, args):
        yield key_range(equal, tests)


def branch_keys(
    branch: Branch, index: Index, args: Args
) -> Iterator[tuple[tuple[Value, ...], list[KeyTest]]]:
    """Each run of leading key values, with the tests on the attribute after them."""
    fixed: list[list[Value]] = []
    tests: list[KeyTest] = []
    for attribute in index.key:
        values, tests = _resolve(branch, index, attribute, args)
        if values is None:
            break
        fixed.append(values)
        tests = []
    if prod(map(len, fixed)) > max(_MAX_COMBINATIONS, 0, *map(len, fixed)):
        raise ValidationException(
            f"The IN lists on the key combine into over {_MAX_COMBINATIONS:,} keys"
        ).at(None, "To make the second list a filter, write coalesce(sk) IN (...).")
    return ((equal, tests) for equal in product(*fixed))


def _resolve(
    branch: Branch, index: Index, attribute: KeyAttribute, args: Args
) -> tuple[list[Value] | None, list[KeyTest]]:
    """The values that an attribute may have or, if they are not listed, the tests on it."""
    choices: dict[bytes, Value] | None = None
    tests: list[KeyTest] = []
    for operator, expr in (
        t for found in branch if found.name == attribute.name for t in found.tests
    ):
        if operator == "exists":
            continue
        values = [v for v in _values(operator, expr, args) if v and attribute.type in v]
        if operator in ("=", "in"):
            own = {encode_key(v): v for v in values if index.can_hold(attribute, v)}
            choices = own if choices is None else {k: v for k, v in own.items() if k in choices}
        elif not values or (operator, attribute.type) in _NEVER:
            return [], []
        elif operator == "like":
            tests.append(("begins_with", {"S": re.split("[%_]", values[0]["S"], maxsplit=1)[0]}))
        else:
            tests.append((operator, values[0]))
    if choices is None:
        return None, tests
    if not tests:
        return list(choices.values()), []
    stem: Value = {"S": "any"}
    allowed = key_range([stem], tests)
    return [value for key, value in choices.items() if encode_key(stem) + key in allowed], []


_NEVER = {("begins_with", "N"), ("like", "N"), ("like", "B")}


def _values(operator: str, expr: Expr, args: Args) -> Sequence[Value | None]:
    if operator == "in":
        return choices_of(expr)({}, args)
    return [value_of(expr.operand if isinstance(expr, NotNull) else expr, args)]  # no key is NULL
