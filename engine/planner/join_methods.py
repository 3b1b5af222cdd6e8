"""Chooses how each join finds its matches: by hashing, by intervals, or by the keys of a table."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from msgspec.structs import asdict, replace

from partiql.engine.executor.joins import Join, LookupJoin, RangeJoin
from partiql.engine.executor.operators import Operator
from partiql.engine.executor.scan import Scan
from partiql.engine.expressions import bound
from partiql.engine.expressions.analysis import is_volatile, may_be_time, may_fail
from partiql.engine.expressions.operators import MIRRORED
from partiql.engine.planner.access_paths import best_candidate
from partiql.engine.planner.scope import Binding, outer_values
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Path, conjuncts, walk

_LISTS = (bound.ColumnRef, bound.Outer, nodes.ListExpr)
"""The right sides of IN whose members a join can hash, as in `b.id IN a.friends`."""


def choose_joins(plan: Operator, binding: Binding) -> Operator:
    plan = plan.with_inputs(partial(choose_joins, binding=binding))
    if type(plan) is not Join:
        return plan
    join = _with_keys(plan)
    return _by_lookup(join, binding) or _by_range(join) or join


def _across(join: Join, term: Expr) -> Iterator[tuple[Expr, str, Expr]]:
    """What a term says in the form: a value of the left side, an operator, a value of the right."""
    match term:
        case bound.SqlCompare(symbol, one, two) if symbol != "<>":
            tests = [(one, symbol, two), (two, MIRRORED[symbol], one)]
        case nodes.Same(one, two):
            tests = [(one, "same", two), (two, "same", one)]
        case bound.SqlBetween(one, low, high):
            tests = [(one, ">=", low), (low, "<=", one), (one, "<=", high), (high, ">=", one)]
        case bound.SqlIn(one, choices, False) if type(choices) in _LISTS:
            tests = [(choices, "has", one), (one, "in", choices)]
        case _:
            tests = []
    for left, symbol, right in () if is_volatile(term) else tests:
        own, other = bound.fields_in(left), bound.fields_in(right)
        is_left = set(join.left.layout).issuperset(own) and (own or has_outer_value(left))
        is_right = other and set(join.right.layout).issuperset(other) and not has_outer_value(right)
        if is_left and is_right:
            yield left, symbol, right


def has_outer_value(expr: Expr) -> bool:
    return any(type(node) is bound.Outer for node in walk(expr))


def _with_keys(join: Join) -> Join:
    keys: list[tuple[Expr, str, Expr]] = []
    rest = []
    for term in join.terms:
        key = next((test for test in _across(join, term) if test[1] in ("=", "same")), None)
        if key and _has_time(*key[::2]):
            # Text is hashed as the time that it spells. The term stays too, since two spellings of
            # one instant have the same hash but are not equal as text.
            left, right = (bound.Instant(side, "join", span=side.span) for side in key[::2])
            keys.append((left, key[1], right))
            rest.append(term)
        elif key:
            keys.append(key)
        else:
            rest.append(term)
    alternatives = [] if keys else next(filter(None, (_alternatives(join, t) for t in rest)), [])
    keys = keys or alternatives
    return replace(
        join,
        terms=rest,
        left_keys=[left for left, _, _ in keys],
        key_tests=[symbol for _, symbol, _ in keys],
        right_keys=[right for _, _, right in keys],
        by_any_key=bool(alternatives),
    )


def _alternatives(join: Join, term: Expr) -> list[tuple[Expr, str, Expr]]:
    """A key for an IN, or one for each branch of an OR. Nothing, if some branch has none."""

    def keys_in(branch: Expr) -> Iterator[tuple[Expr, str, Expr]]:
        for place, part in enumerate(conjuncts(branch)):
            for left, symbol, right in _across(join, part):
                is_guarded = place and may_fail(left, right)  # as `1 / n` is after `n <> 0 AND`
                if symbol in ("=", "has", "in") and not (is_guarded or _has_time(left, right)):
                    yield left, symbol, right

    branches = term.terms if isinstance(term, nodes.Or) else [term]
    keys = [key for branch in branches for key in islice(keys_in(branch), 1)]
    return keys if len(keys) == len(branches) else []


def _has_time(*sides: Expr) -> bool:
    return any(map(may_be_time, sides))


def _by_range(join: Join) -> Join | None:
    ends: list[Any] = [None] * 4
    for left, symbol, right in (test for term in join.terms for test in _across(join, term)):
        if symbol[0] in "<>" and not _has_time(left, right):
            own, other = (0, 3) if symbol[0] == "<" else (1, 2)
            ends[own], ends[other] = left, right
    is_bounded = all(ends) if join.left_keys else any(ends)
    if join.by_any_key or join.kind in ("RIGHT", "FULL") or not is_bounded:
        return None
    return RangeJoin(**asdict(join), ends=tuple(ends))


def _by_lookup(join: Join, binding: Binding) -> Join | None:
    """A lookup join, if the join's keys fit a key of the table. It turns to a scan if they
    are many."""
    scan = join.right
    if not (type(scan) is Scan and scan.index and join.kind in ("INNER", "LEFT")):
        return None
    if join.by_any_key and join.key_tests != ["has"]:
        return None
    given: dict[str, tuple[int, bound.Outer]] = {}
    for place, path in enumerate(map(scan.read.with_paths, join.right_keys)):
        is_attribute = type(path) is Path and not path.steps
        if is_attribute and join.key_tests[place] != "same" and path.name not in given:
            given[path.name] = place, binding.new_slot(join.left_keys[place])
    tests = {name: nodes.Compare("=", Path(name), slot) for name, (_, slot) in given.items()}
    best = best_candidate(scan, binding, list(tests.values()))
    used = [name for name in best.used if name in given]
    if not used or best_candidate(scan, binding).is_lookup:
        return None
    access = best_candidate(scan, binding, [tests[name] for name in used]).access()
    slots = {place: slot.slot for place, slot in map(given.__getitem__, used)}
    members: dict[str, Any] = asdict(join) | {"right": access}
    return LookupJoin(**members, slots=[slots.get(place) for place in range(len(join.left_keys))])


def sieve_joins(plan: Operator, binding: Binding) -> Operator:
    """A scan that is to be hashed drops the items whose key no row on the left side has.

    A join that runs again for each outer row is left alone, since it keeps its whole table.
    """
    plan = plan.with_inputs(partial(sieve_joins, binding=binding))
    if not (isinstance(plan, Join) and type(plan) in (Join, LookupJoin)):
        return plan
    if not isinstance(plan.right, Scan) or plan.by_any_key or outer_values(plan):
        return plan
    for number, (left, right) in enumerate(zip(plan.left_keys, plan.right_keys, strict=True)):
        is_attribute = type(right) is bound.ColumnRef and right.field.path
        if type(left) is bound.ColumnRef and is_attribute and plan.key_tests[number] == "=":
            return replace(plan, sieve=number)
    return plan


def note_dependencies(plan: Operator) -> Operator:
    """Tell each join which outer values its right side reads.

    This is not one of the passes, since a plan without it would reuse a stale hash table.
    """
    plan = plan.with_inputs(note_dependencies)
    if isinstance(plan, Join):
        own, read = getattr(plan, "slots", ()), outer_values(plan.right)
        plan.depends_on = [outer.slot for outer in read if outer.slot not in own]
    return plan
