"""Turns a logical query into operators."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from partiql.engine.executor import sets
from partiql.engine.executor.aggregate import Aggregate
from partiql.engine.executor.operators import (
    VALUE,
    Filter,
    Limit,
    Operator,
    Project,
    Values,
)
from partiql.engine.executor.scan import Leaf, Scan
from partiql.engine.executor.sort import Sort
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.executor.window import Window
from partiql.engine.expressions.bound import Column, Written
from partiql.engine.planner import logical
from partiql.engine.planner.access_paths import TableRead
from partiql.engine.planner.join_order import JoinPlanner, Layout
from partiql.engine.planner.logical import Block, Query
from partiql.engine.planner.scope import Environment
from partiql.grammar import nodes
from partiql.grammar.nodes import Path, map_children


class QueryPlanner:
    """With `optimizes` off, tables are scanned and joined as written. Any plan must agree."""

    def __init__(self, environment: Environment, for_write: bool, optimizes: bool = True) -> None:
        self.environment = environment
        self.for_write = for_write
        self.optimizes = optimizes
        self.leaves: dict[int, Leaf] = {}
        self.reads: list[TableRead] = []
        self.subqueries: dict[int, Operator] = {}
        self._shared: dict[Query, Operator] = {}

    def plan(self, query: Query) -> Operator:
        names = None if query.is_open else query.names
        match query:
            case Block():
                return self._block(query)
            case logical.Listed(rows=rows):
                return Values([self.located(row, []) for row in rows])
            case logical.Combined():
                operands = list(map(self.plan, query.operands))
                return sets.SetOperation(query.operator, query.keeps_duplicates, operands, names)
            case logical.Common(uses=1):
                return self.plan(query.query)
            case logical.Common():
                if query not in self._shared:
                    outer = list(query.outer.values())
                    self._shared[query] = sets.Shared(self.plan(query.query), query.name, outer)
                return self._shared[query]
            case logical.LastRound():
                return sets.Given(query.slot, f"LastRound {query.name}")
        assert isinstance(query, logical.Recursive)
        last, start, step = query.last_round, self.plan(query.start), self.plan(query.step)
        return sets.Recursion(
            last.name, start, step, query.keeps_duplicates, names, last.slot, query.span
        )

    def located(self, expr: Any, layout: Layout | None) -> Any:
        """An expression for rows whose items are of these sources. Without any, it is for the
        items of its one source, as a table's filter is."""
        if isinstance(expr, Column):
            if layout is None:
                return Path(str(expr.steps[0]), expr.steps[1:], span=expr.span)
            return replace(expr, position=layout.index(expr.source))
        if expr is None:
            return None
        expr = map_children(expr, self.located, layout)
        if isinstance(expr, Subquery):
            if expr.number not in self.subqueries:
                self.subqueries[expr.number] = self.plan(expr.plan)
            return replace(expr, plan=self.subqueries[expr.number])
        return expr

    def _block(self, block: Block) -> Operator:
        operator, layout = JoinPlanner(self, block).plan()
        scan = operator.input if isinstance(operator, Filter) else operator
        is_sorted = isinstance(scan, Scan) and scan.in_order

        def located(exprs: Any) -> Any:
            return [self.located(expr, layout) for expr in exprs]

        if grouping := block.grouping:
            operator = Aggregate(operator, located(grouping.keys), located(grouping.calls))
            layout = [grouping.number]
        if block.having:
            operator = Filter(operator, self.located(block.having, layout))
        for window in block.windows:
            partition, order_by = tuple(located(window.partition)), tuple(located(window.order_by))
            operator = Window(operator, partition, order_by, located(window.calls))
            layout = [*layout, window.number]
        if block.qualify:
            operator = Filter(operator, self.located(block.qualify, layout))
        if block.order_by and not is_sorted:
            operator = Sort(operator, located(block.order_by), block.is_top)
        if block.distinct_on:
            operator = sets.DistinctOn(operator, located(block.distinct_on))
        if not self._is_whole_item(block, layout):
            outputs = [replace(o, expr=self.located(o.expr, layout)) for o in block.outputs]
            operator = Project(operator, outputs, block.is_stored)
        if block.is_value:
            value = Column(-1, (VALUE,), Written(Path(VALUE)), 0)
            operator = Filter(operator, nodes.Not(nodes.Is(value, "MISSING")))
        if block.distinct:
            operator = sets.Distinct(operator, None if block.is_open else block.names)
        if block.limit or block.offset:
            operator = Limit(
                operator, self.located(block.limit, []), self.located(block.offset, [])
            )
        return operator

    def _is_whole_item(self, block: Block, layout: Layout) -> bool:
        """Whether the select list is just the item of the one source, as with `SELECT *`."""
        (first, *others) = block.outputs
        is_star = first.spreads and not first.excluded and not others
        return (
            is_star
            and len(layout) == 1
            and first.expr == Column(layout[0], (), Written(first.expr))
        )
