"""Orders inner joins by estimated cost. Costs are counted in rows that pass through an operator."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from math import comb, prod

from partiql.engine.errors import DynamoDBError
from partiql.engine.executor.aggregate import Aggregate
from partiql.engine.executor.joins import READ_AHEAD, Join
from partiql.engine.executor.operators import Filter, OneRow, Operator, ValuesScan
from partiql.engine.executor.scan import Scan
from partiql.engine.executor.sources import Source
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.expressions.analysis import is_volatile
from partiql.engine.expressions.bound import ColumnRef, Outer, SqlCompare, SqlIn, fields_in
from partiql.engine.planner.access_paths import best_candidate
from partiql.engine.planner.scope import Binding, outer_values
from partiql.engine.tables.chunks import Chunk
from partiql.engine.values.order import hash_key
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, walk

_UNKNOWN_ROWS = 1000
_UNKNOWN_SHARE = 0.3
"""The share of rows that a condition is taken to keep, if no sample can tell."""
_SCANNED, _HASHED = 0.5, 2
"""What it costs to scan a row, and to put it in a hash table."""
_TRIFLE = 500
"""The joins stay in their written order unless another order saves more than this."""
_MOST_STARTS = 10


def order_joins(plan: Operator, binding: Binding) -> Operator:
    if not _is_inner(plan):
        return plan.with_inputs(partial(order_joins, binding=binding))
    terms: list[Expr] = []
    inputs = [order_joins(own, binding) for own in _flattened(plan, terms)]
    # Several outer values need only one row to be joined with, and it comes first.
    tables = [own for own in inputs if not isinstance(own, OneRow)]
    graph = _Graph([OneRow(), *tables] if len(tables) < len(inputs) else tables, terms, binding)
    first, *others = graph.best_order()
    joined, done = graph.inputs[first], {first}
    for number in others:
        joined = Join(left=joined, right=graph.inputs[number], terms=graph.joining(done, number))
        done.add(number)
    return joined if others or not terms else Filter(joined, terms)


def _is_inner(plan: Operator) -> bool:
    return type(plan) is Join and plan.kind == "INNER" and not is_volatile(*plan.terms)


def _flattened(plan: Operator, terms: list[Expr]) -> Iterator[Operator]:
    if isinstance(plan, Join) and _is_inner(plan):
        yield from _flattened(plan.left, terms)
        yield from _flattened(plan.right, terms)
        terms += plan.terms
    else:
        yield plan


class _Graph:
    """The inputs of some inner joins, by number, and the conditions between them."""

    def __init__(self, inputs: list[Operator], terms: list[Expr], binding: Binding) -> None:
        self.inputs = inputs
        self._binding = binding
        owners = {field: number for number, own in enumerate(inputs) for field in own.layout}
        self._terms = [(term, {owners[field] for field in fields_in(term)}) for term in terms]

    def _joining(self, done: set[int], number: int) -> Iterator[int]:
        for place, (_, needed) in enumerate(self._terms):
            if needed <= done | {number} and (number in needed or len(done) == 1):
                yield place

    def joining(self, done: set[int], number: int) -> list[Expr]:
        """The conditions that can first be tested when this input joins those that are done."""
        return [self._terms[place][0] for place in self._joining(done, number)]

    def best_order(self) -> list[int]:
        written = list(range(len(self.inputs)))
        # An input that changes with an outer value goes first, so that the others are hashed once.
        starts = [
            n for n, own in enumerate(self.inputs) if isinstance(own, OneRow) or outer_values(own)
        ]
        if len(written) <= 2 and starts:
            return sorted(written, key=lambda number: number != starts[0])
        self._rows = [estimated_rows(own, self._binding) for own in self.inputs]
        self._spreads = [self._spread(term) for term, _ in self._terms]
        starts = starts[:1] or sorted(written, key=self._rows.__getitem__)[:_MOST_STARTS]
        cost, order = min(map(self._greedy, starts))
        is_fine = 0 in starts and self._cost(written) <= 1.2 * cost + _TRIFLE
        adds_product = self._is_connected(order) and not self._is_connected(written)
        return written if is_fine and not adds_product else order

    def _is_connected(self, order: list[int]) -> bool:
        """Whether each input has a condition with those before it, so none is a cross product."""
        return all(self.joining(set(order[:n]), order[n]) for n in range(1, len(order)))

    def _greedy(self, start: int) -> tuple[float, list[int]]:
        order, rows = [start], self._rows[start]
        while len(order) < len(self.inputs):
            done = set(order)
            rest = [number for number in range(len(self.inputs)) if number not in done]
            tied = [number for number in rest if self.joining(done, number)] or rest
            rows, number = min((self._after(rows, done, number), number) for number in tied)
            order.append(number)
        return self._cost(order), order

    def _cost(self, order: list[int]) -> float:
        rows = self._rows[order[0]]
        cost = self._reading(order[0])
        for place, number in enumerate(order[1:], 1):
            done, own = set(order[:place]), self.inputs[number]
            places = [p for p in self._joining(done, number) if _is_equality(self._terms[p][0])]
            equalities = [self._terms[p][0] for p in places]
            hashed, after = self._rows[number], self._after(rows, done, number)
            if equalities and isinstance(own, Scan) and rows <= READ_AHEAD:
                # The pass `sieve_joins` will drop the items that fail the first equality.
                hashed *= min(1, rows / self._spreads[places[0]])
            joining = self._reading(number) + _HASHED * hashed
            if isinstance(own, Scan) and own.index and self._is_keyed(own, equalities):
                lookup = own.read.source.estimate(self._binding.run).lookup_cost
                joining = min(joining, rows * lookup * _SCANNED)
            is_hashed = any(map(_can_hash, self.joining(done, number)))
            cost += joining + rows * (1 if is_hashed else self._rows[number])
            rows = after
        return cost + rows

    def _reading(self, number: int) -> float:
        own = self.inputs[number]
        if not isinstance(own, Scan) or (own.index and best_candidate(own, self._binding).keyed):
            return self._rows[number]
        return _SCANNED * _items(own.read.source, self._binding)

    def _is_keyed(self, scan: Scan, equalities: list[Expr]) -> bool:
        given = [scan.read.with_paths(side) for term in equalities for side in nodes.children(term)]
        tests = [
            nodes.Compare("=", path, nodes.Missing()) for path in given if type(path) is nodes.Path
        ]
        return bool(tests) and best_candidate(scan, self._binding, tests).keyed

    def _after(self, rows: float, done: set[int], number: int) -> float:
        """About how many rows there are once this input has joined the `rows` so far."""
        spreads = [self._spreads[place] for place in self._joining(done, number)]
        own, own_rows = self.inputs[number], self._rows[number]
        items = _items(own.read.source, self._binding) if isinstance(own, Scan) else own_rows
        # Two equalities are seldom independent: together they are usually one composite key.
        return max(1, rows * own_rows / min(prod(spreads), max(items, *spreads, 1)))

    def _spread(self, term: Expr) -> float:
        """One in how many pairs of rows passes a condition."""
        if not _is_equality(term):
            return 1 / _UNKNOWN_SHARE
        sides = _attributes(nodes.children(term))
        counts = [_distinct_values(side, self._binding) for side in sides]
        keys = [count for count, is_key in counts if is_key]
        owners = next(needed for own, needed in self._terms if own is term)
        fewest = min((self._rows[number] for number in owners), default=1)
        return max(1, min(keys) if keys else max((count for count, _ in counts), default=fewest))


def _is_equality(term: Expr) -> bool:
    return type(term) is nodes.Same or (type(term) is SqlCompare and term.operator == "=")


def _can_hash(term: Expr) -> bool:
    """Whether a hash join can serve the condition: an equality, an IN, or an OR of those."""
    branches = map(nodes.conjuncts, term.terms if isinstance(term, nodes.Or) else [term])
    return all(any(_is_equality(t) or type(t) is SqlIn for t in branch) for branch in branches)


def _items(source: Source, binding: Binding) -> int:
    if source not in binding.sizes:
        binding.sizes[source] = source.estimate(binding.run).items
    return max(1, binding.sizes[source])


def _sample(source: Source, binding: Binding) -> Chunk:
    """The items of the source's profile. A remote table gives none, since they cost capacity."""
    items = source.profile(binding.run).items if source.samples_freely(binding.run) else []
    return Chunk(items, items)


def _distinct_values(side: ColumnRef, binding: Binding) -> tuple[float, bool]:
    """About how many values an attribute has, and whether it is its table's whole key."""
    source, path = side.field.read.source, side.field.path or ()
    items = _items(source, binding)
    if source.table and source.table.primary.key_names == path:
        return items, True
    if not (values := _sample(source, binding).columns([path])[0]) or not path:
        return items * _UNKNOWN_SHARE, False
    # Neighbours in the sample often share a value, as the lines of one order do. Other repeats are
    # chance, as with birthdays: 240 items of 5,000 buyers hold about 6 pairs with the same buyer.
    apart = Counter(key for key, _ in groupby(map(hash_key, values)))
    share, pairs = len(apart) / len(values), sum(comb(count, 2) for count in apart.values())
    if share < _UNKNOWN_SHARE:
        return len(apart), False
    return min(share * items, comb(apart.total(), 2) / pairs if pairs > 1 else items), False


def estimated_rows(plan: Operator, binding: Binding) -> float:
    if isinstance(plan, Scan):
        return max(1, _items(plan.read.source, binding) * _share_passing(plan, binding))
    if isinstance(plan, OneRow) or (isinstance(plan, Aggregate) and not plan.keys):
        return 1
    if isinstance(plan, ValuesScan):
        return len(plan.exprs)
    rows = max((estimated_rows(own, binding) for own in plan.inputs()), default=_UNKNOWN_ROWS)
    if isinstance(plan, Aggregate) and len(keys := _attributes(plan.keys)) == len(plan.keys):
        return min(rows, prod(_distinct_values(key, binding)[0] for key in keys))
    return max(1, rows * _UNKNOWN_SHARE) if isinstance(plan, Filter | Aggregate) else rows


def _attributes(exprs: Iterable[nodes.Node]) -> list[ColumnRef]:
    """Those of the expressions that are just an attribute of a source, which has a sample."""
    return [expr for expr in exprs if type(expr) is ColumnRef and expr.field.read]


def _share_passing(scan: Scan, binding: Binding) -> float:
    if not scan.terms:
        return 1
    if scan.index and (best := best_candidate(scan, binding)).is_lookup:
        return len(best.branches) / _items(scan.read.source, binding)
    known = [t for t in scan.terms if not any(isinstance(n, Outer | Subquery) for n in walk(t))]
    if known and (sample := _sample(scan.read.source, binding)).stored:
        with suppress(DynamoDBError):  # The run raises it, if it meets such an item.
            count = len(Scan(scan.read, known, []).rows_of(binding.run.quietly(), sample))
            share = max(count, 0.3) / len(sample.stored)  # A sample can miss the few that pass.
            return share * _UNKNOWN_SHARE ** (len(scan.terms) - len(known))
    is_keyed = scan.index and best_candidate(scan, binding).keyed
    return 1 / _UNKNOWN_ROWS if is_keyed else _UNKNOWN_SHARE ** len(scan.terms)
