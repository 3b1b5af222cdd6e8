"""How DynamoDB splits a WHERE clause into keyed branches, or gives up and scans.

The rules were recorded on AWS in 2026.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

from partiql.engine.expressions.analysis import constant, is_written_value
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.expressions.key_predicates import (
    KeyCondition,
    WholeKey,
    key_condition,
    whole_key,
)
from partiql.engine.storage.keys import KeyTest
from partiql.engine.tables.schema import Index
from partiql.engine.values.model import Args
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Path, all_of

# A condition can split into exponentially many branches. DynamoDB refuses more than 50 keyed ones,
# so the list is cut off well past that.
_MAX_SPLITS = 1000


class Branch(NamedTuple):
    """A branch that is keyed, provided that its repeated conditions have equal values."""

    partition: list[KeyCondition]
    sort: list[KeyCondition]
    filter: Predicate
    key: WholeKey | None
    """Set if the branch is a get: it names one item of the table itself, and not of an index."""


def keyed_branches(where: Expr | None, index: Index) -> tuple[list[Branch], bool]:
    """The branches as written, up to the first that is not keyed, and whether all are keyed."""
    if where is None:
        return [], False
    branches: list[Branch] = []
    for terms in _split(where, index.key_names):
        if (branch := _branch(terms, index)) is None:
            return branches, False
        branches.append(branch)
    if len(branches) < _MAX_SPLITS:
        return branches, True
    # The list was cut short. The members of an IN split alike, so one of each shows the rest.
    samples = _split(where, index.key_names, most_members=1)
    return branches, all(_branch(terms, index) for terms in samples)


def is_keyed(where: Expr | None, index: Index, args: Args) -> bool:
    """Whether DynamoDB would read by key with these values, rather than scan."""
    branches, keyed = keyed_branches(where, index)
    conditions = (part for branch in branches for part in (branch.partition, branch.sort))
    return keyed and all(distinct_tests(part, args) is not None for part in conditions)


def distinct_tests(conditions: list[KeyCondition], args: Args) -> list[KeyTest] | None:
    """The tests of a condition that may be repeated; None if the conditions differ."""
    found: list[KeyTest] = []
    for condition in conditions:
        tests = [(symbol, constant(expr, args) or {}) for symbol, expr in condition.tests]
        if found and tests != found:
            return None
        found = tests
    return found


def _split(
    expr: Expr, keys: tuple[str, ...], most_members: int | None = None
) -> list[tuple[Expr, ...]]:
    splits: Iterator[tuple[Expr, ...]]
    match expr:
        case nodes.And(terms):
            parts = product(*[_split(term, keys, most_members) for term in terms])
            splits = (tuple([term for part in chosen for term in part]) for chosen in parts)
        case nodes.Or(terms) if _splits(expr, keys):
            splits = (branch for term in terms for branch in _split(term, keys, most_members))
        case nodes.In(Path(name, ()) as path, nodes.ListExpr(members) | nodes.BagExpr(members)) if (
            name in keys and all(map(is_written_value, members))
        ):
            splits = (
                (nodes.Compare("=", path, member, span=expr.span),)
                for member in members[:most_members]
            )
        case _:
            return [(expr,)]
    return list(islice(splits, _MAX_SPLITS))


def _splits(expr: Expr, keys: tuple[str, ...]) -> bool:
    if isinstance(expr, nodes.And | nodes.Or):
        return any(_splits(term, keys) for term in expr.terms)
    return not isinstance(expr, nodes.Not) and _is_on_key(expr, keys)


def _is_on_key(term: Expr, keys: tuple[str, ...]) -> bool:
    """Whether a predicate tests a key against values. A comparison with a path is a filter."""
    match term:
        case nodes.Not(operand) | nodes.In(operand) | nodes.Is(operand):
            return _is_on_key(operand, keys)
        case Path(name, ()):
            return name in keys
        case nodes.Compare(_, left, right):
            operands: tuple[Expr, ...] = (left, right)
        case nodes.Between(operand, low, high):
            operands = (operand, low, high)
        case nodes.Call(_, operands):
            pass
        case _:
            return False
    subjects = [operand for operand in operands if not is_written_value(operand)]
    return len(subjects) == 1 and _is_on_key(subjects[0], keys)


def _branch(terms: tuple[Expr, ...], index: Index) -> Branch | None:
    partition, sort, rest = [], [], []
    for term in terms:
        found = key_condition(term)
        if found and found.name == index.key_names[0] and found.is_equality:
            partition.append(found)
        elif found and found.name in index.key_names[1:]:
            sort.append(found)
        elif _is_on_key(term, index.key_names):
            return None
        else:
            rest.append(term)
    key = whole_key(all_of([*terms]), index.key_names) if index.name is None else None
    return Branch(partition, sort, Predicate(all_of(rest)), key) if partition else None
