"""The optimizer: a list of named passes, each a function from a plan to one with the same rows.

A pass names the operators that it may cross, so a new operator is safe until a pass learns of it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from partiql.engine.executor.aggregate import Aggregate
from partiql.engine.executor.joins import Join, Pairing, Unnest
from partiql.engine.executor.operators import (
    Audit,
    Extend,
    Filter,
    Limit,
    OneRow,
    Operator,
    Project,
    operators_in,
)
from partiql.engine.executor.scan import Scan
from partiql.engine.executor.sets import Distinct, SetOperator
from partiql.engine.executor.sort import Sort, TopN
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.executor.window import WindowAggregate
from partiql.engine.expressions.analysis import is_volatile, may_fail
from partiql.engine.expressions.bound import Audited, ColumnRef, Field, fields_in
from partiql.engine.planner.access_paths import best_candidate, choose_access_paths, drop_sorts
from partiql.engine.planner.join_methods import (
    choose_joins,
    has_outer_value,
    note_dependencies,
    sieve_joins,
)
from partiql.engine.planner.join_order import order_joins
from partiql.engine.planner.nearest import check_searches, choose_searches
from partiql.engine.planner.scope import Binding, outer_values
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, children, conjuncts, rewrite, walk


def factor_ors(plan: Operator, binding: Binding) -> Operator:
    """`(a AND b) OR (a AND c)` becomes `a AND (b OR c)`, so that `a` can join or be a key."""
    plan = plan.with_inputs(partial(factor_ors, binding=binding))
    if isinstance(plan, Filter | Pairing):
        return replace(plan, terms=[part for term in plan.terms for part in _factored(term)])
    return plan


def _factored(term: Expr) -> list[Expr]:
    if not isinstance(term, nodes.Or) or is_volatile(term):
        return [term]
    branches = list(map(conjuncts, term.terms))
    common = [part for part in branches[0] if all(_has(branch, part) for branch in branches)]
    rests = [tuple(part for part in branch if not _has(common, part)) for branch in branches]
    if not all(rests):
        return common
    rest = _either(rests) if common else term
    reads = dict.fromkeys(field.read for field in fields_in(rest))
    for read in filter(None, reads) if len(reads) > 1 else ():
        # What each branch asks of one source can filter that source before the join.
        own = [tuple(part for part in parts if _is_safely_of(read, part)) for parts in rests]
        common += [_either(own)] if all(own) else []
    return [*common, rest]


def _has(terms: Collection[Expr], term: Expr) -> bool:
    """Whether a term is among `terms`, where `a = b` counts as `b = a`."""
    if isinstance(term, nodes.Compare) and term.operator == "=" and term not in terms:
        term = replace(term, left=term.right, right=term.left)
    return term in terms


def _either(branches: list[tuple[Expr, ...]]) -> Expr:
    return nodes.Or(tuple(nodes.And(parts) if parts[1:] else parts[0] for parts in branches))


def _is_safely_of(read: object, term: Expr) -> bool:
    """A term that can slip is not repeated, or its slips would count twice."""
    return {field.read for field in fields_in(term)} == {read} and not may_fail(term)


def unnest_early(plan: Operator, binding: Binding) -> Operator:
    """In `FROM a, b, a.tags t WHERE t = b.id`, `a` is unnested first, so that `t` can join."""
    plan = plan.with_inputs(partial(unnest_early, binding=binding))
    if not (isinstance(plan, Extend) and isinstance(unnest := plan.input, Unnest)):
        return plan
    join = unnest.left
    if not (type(join) is Join and join.kind == "INNER") or join.terms or unnest.terms:
        return plan
    early = replace(plan, input=replace(unnest, left=join.left))
    available = {*join.left.layout, *unnest.added()}
    needed = fields_in(unnest.value, *plan.expressions())
    if is_volatile(unnest.value) or not available.issuperset(needed):
        return plan
    return replace(join, left=unnest_early(early, binding))


def push_filters(plan: Operator, binding: Binding) -> Operator:
    """Tests each condition as early as its fields allow."""
    return _pushed(plan, [])


def _pushed(plan: Operator, terms: list[Expr]) -> Operator:
    """The plan, without the rows that fail `terms`."""
    if isinstance(plan, Filter):
        movable, staying = _divided(plan.terms, _can_move)
        return _filtered(_pushed(plan.input, [*movable, *terms]), staying)
    if isinstance(plan, Scan):
        return replace(plan, terms=[*plan.terms, *terms])
    if isinstance(plan, Extend) and not plan.added:
        return _pushed(plan.input, terms)
    if isinstance(plan, Extend | Sort | Audit):
        below, above = _divided(terms, partial(_is_over, plan.input))
        return _filtered(replace(plan, input=_pushed(plan.input, below)), above)
    if isinstance(plan, Pairing) and plan.kind in ("INNER", "LEFT"):
        return _pushed_into_join(plan, terms)
    if isinstance(plan, SetOperator) and plan.operator == "UNION" and plan.keeps_duplicates:
        return _pushed_into_union(plan, terms)
    if isinstance(plan, Aggregate | WindowAggregate | Distinct):
        return _pushed_into_groups(plan, terms)
    return _filtered(plan.with_inputs(partial(_pushed, terms=[])), terms)


def _pushed_into_join(join: Pairing, terms: list[Expr]) -> Operator:
    own, staying = _divided(join.terms, _can_move)
    if join.kind == "INNER":
        left, own = _divided([*own, *terms], partial(_is_over, join.left))
        above: list[Expr] = []
    else:  # ON never removes a row of the left side, and WHERE must see the padded rows.
        left, above = _divided(terms, partial(_is_over, join.left))
    right: list[Expr] = []
    if isinstance(join, Join):
        right, own = _divided(own, partial(_is_over, join.right))
    pushed = join.with_inputs(lambda side: _pushed(side, left if side is join.left else right))
    return _filtered(replace(pushed, terms=[*own, *staying]), above)


def _pushed_into_union(union: SetOperator, terms: list[Expr]) -> Operator:
    sides = [side for side in union.operands if isinstance(side, Project)]
    columns = [dict(zip(union.output, side.exprs, strict=True)) for side in sides]

    def is_passed_on(term: Expr) -> bool:
        return all(type(own[field]) is ColumnRef for own in columns for field in fields_in(term))

    below, above = _divided(terms, is_passed_on)
    operands: list[Operator] = [
        replace(side, input=_pushed(side.input, [_restated(term, own) for term in below]))
        for side, own in zip(sides, columns, strict=True)
    ]
    return _filtered(replace(union, operands=operands), above)


def _pushed_into_groups(
    plan: Aggregate | WindowAggregate | Distinct, terms: list[Expr]
) -> Operator:
    """A test of the keys alone keeps or drops whole groups, so it can come before the grouping."""
    if isinstance(plan, Aggregate):
        keys = dict(zip(plan.output, plan.keys, strict=False)) if plan.sets is None else {}
    else:
        exprs = plan.partition if isinstance(plan, WindowAggregate) else plan.keys
        keys = {expr.field: expr for expr in exprs if type(expr) is ColumnRef}
    has_padding = any(isinstance(o, Pairing) and o.kind != "INNER" for o in operators_in(plan))

    def picks_groups(term: Expr) -> bool:
        tested: list[Any] = [keys.get(field) for field in fields_in(term)]
        if {type(key) for key in tested} != {ColumnRef}:
            return False
        # NULL and absent values form one group, which a test such as IS MISSING would split.
        are_present = not has_padding and all(key.field.key_type for key in tested)
        return are_present or _compares_with_literals(term)

    below, above = _divided(terms, picks_groups)
    inner = _pushed(plan.input, [_restated(term, keys) for term in below])
    return _filtered(replace(plan, input=inner), above)


def _compares_with_literals(term: Expr) -> bool:
    """As `day > '2026'` or `n IN (1, 2)`. Such a test treats NULL and an absent value alike."""
    return isinstance(term, nodes.Compare | nodes.Between | nodes.In) and all(
        type(node) in (ColumnRef, nodes.Literal, nodes.ListExpr) for node in walk(*children(term))
    )


def _restated(term: Expr, sources: dict[Field, Expr]) -> Expr:
    """The term, with each column replaced by the expression that it comes from."""
    return rewrite(term, lambda node: sources[node.field] if type(node) is ColumnRef else None)  # type: ignore[no-any-return]


def _can_move(term: Expr) -> bool:
    """A correlated subquery is slow, so it stays above the joins, which leave it fewer rows."""
    return not is_volatile(term) and not any(
        isinstance(node, Audited) or (isinstance(node, Subquery) and fields_in(node))
        for node in walk(term)
    )


def _is_over(plan: Operator, term: Expr) -> bool:
    return set(plan.layout).issuperset(fields_in(term))


def _divided(terms: Iterable[Expr], test: Callable[[Expr], bool]) -> tuple[list[Expr], list[Expr]]:
    passing: list[Expr] = []
    failing: list[Expr] = []
    for term in terms:
        (passing if test(term) else failing).append(term)
    return passing, failing


def _filtered(plan: Operator, terms: list[Expr]) -> Operator:
    return Filter(plan, terms) if terms else plan


def decorrelate(plan: Operator, binding: Binding, is_limited: bool = False) -> Operator:
    """In a subquery, a test of an outer value becomes a join, whose other side is read only once.

    Under a LIMIT, a read by key or a vector search stays, since it needs only its first items.
    """
    if isinstance(plan, Scan | Filter) or (isinstance(plan, Unnest) and plan.kind == "INNER"):
        movable, staying = _divided(plan.terms, _can_move)
        outer, own = _divided(movable, has_outer_value)
        rest = _filtered(plan.input, own) if type(plan) is Filter else replace(plan, terms=own)
        if outer and _is_steady(rest) and not _is_read_by_key(plan, binding, is_limited):
            return _filtered(Join(left=OneRow(), right=rest, terms=outer), staying)
    is_limited = isinstance(plan, Limit) or (is_limited and not isinstance(plan, Aggregate))
    return plan.with_inputs(partial(decorrelate, binding=binding, is_limited=is_limited))


def _is_read_by_key(scan: Operator, binding: Binding, is_limited: bool) -> bool:
    if not isinstance(scan, Scan):
        return False
    if is_limited and scan.index:
        return bool(scan.table.vector_indexes) or best_candidate(scan, binding).keyed
    return bool(scan.read.source.vector_index)


def _is_steady(plan: Operator) -> bool:
    """Whether the plan gives the same rows for each outer row."""
    exprs = [expr for operator in operators_in(plan) for expr in operator.expressions()]
    return not outer_values(plan) and not is_volatile(*exprs)


def prune_columns(plan: Operator, binding: Binding) -> Operator:
    """Each operator gives only the fields that one above it uses."""
    return _pruned(plan, plan.layout)


def _pruned(plan: Operator, needed: list[Field]) -> Operator:
    available = set(plan.layout)
    needed = [field for field in dict.fromkeys(needed) if field in available]
    if isinstance(plan, Scan):
        return replace(plan, output=needed)
    if isinstance(plan, Extend):
        if not (added := [field for field in plan.added if field in needed]):
            return _pruned(plan.input, needed)
        plan = Extend(plan.input, added, [field for field in needed if field not in added])
    elif isinstance(plan, Pairing):
        plan = replace(plan, output=needed)
    elif not isinstance(
        plan, Project | Aggregate | Filter | Audit | Limit | Sort | Distinct | WindowAggregate
    ):
        return plan.with_inputs(lambda own: _pruned(own, own.layout))
    exprs = plan.expressions()
    named = exprs if isinstance(plan, Audit) else filter(may_fail, exprs)
    origins = [field.origin for field in fields_in(*named) if field.origin]
    return plan.with_inputs(partial(_pruned, needed=[*needed, *fields_in(*exprs), *origins]))


def make_top_n(plan: Operator, binding: Binding) -> Operator:
    """A sort under a LIMIT keeps only the rows that can still be among the first."""
    plan = plan.with_inputs(partial(make_top_n, binding=binding))
    if isinstance(plan, Limit) and plan.limit and type(sort := plan.input) is Sort:
        return replace(plan, input=TopN(sort.input, sort.terms, plan.limit, plan.offset))
    return plan


PASSES: list[Callable[[Operator, Binding], Operator]] = [
    factor_ors,
    unnest_early,
    push_filters,
    decorrelate,
    order_joins,
    prune_columns,
    choose_joins,
    choose_access_paths,
    choose_searches,
    sieve_joins,
    drop_sorts,
    make_top_n,
]


def optimize(plan: Operator, binding: Binding, without: Collection[str] = ()) -> Operator:
    """`without` names passes to leave out. The rows must be the same whichever those are."""
    if any(source.vector_index for source in binding.tables):
        without = ()  # A vector index cannot be read at all but by a search.
    for improve in PASSES:
        if improve.__name__ not in without:
            plan = improve(plan, binding)
    check_searches(plan)
    return note_dependencies(plan)
