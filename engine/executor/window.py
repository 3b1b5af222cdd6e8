"""Window functions: sorts the rows, and hands each partition to the functions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from operator import add
from typing import Any

from partiql.engine.errors import DynamoDBError
from partiql.engine.executor.operators import Batches, Operator, exprs_text
from partiql.engine.executor.run import Run
from partiql.engine.executor.sort import Sorter, sort_terms
from partiql.engine.executor.spill import BATCH, Spool, footprint
from partiql.engine.expressions import windows
from partiql.engine.expressions.analysis import may_be_time
from partiql.engine.expressions.bound import Field, SetCall
from partiql.engine.expressions.evaluate import (
    OverBatch,
    Row,
    compile_column,
    compile_fixed,
)
from partiql.engine.values.model import TRUE, Args
from partiql.engine.values.order import hash_keys
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr
from partiql.grammar.statements import Ordering

_PartitionRows = list[Row] | Spool[Row]
"""A partition. Only one that spans several batches is spooled."""


class _WindowCall:
    def __init__(self, call: SetCall, layout: list[Field]) -> None:
        self._call = call
        self._function = windows.window_function(call.name, call.ignore_nulls)
        self._is_timed = call.distinct and any(map(may_be_time, call.arguments))
        operands = [*call.arguments]
        if call.name == "count" and not operands:  # COUNT(*) counts a constant.
            operands = [nodes.Constant(TRUE)]
        if test := call.filter:  # An argument may fail on the rows that the filter leaves out.
            operands = [*(nodes.Case(None, (test,), (e,), None) for e in operands), test]
        self._operands = [compile_column(expr, layout) for expr in operands]

    def frame(self, args: Args) -> windows.Extent:
        if not (frame := self._call.over and self._call.over.frame):
            return windows.DEFAULT_FRAME
        sides: Any = frame.start, frame.end
        edges = (
            windows.Edge(side.kind, compile_fixed(side.offset or nodes.Missing())(args))
            for side in sides
        )
        return windows.Extent(frame.unit, *edges)  # type: ignore[arg-type]

    def values(
        self, rows: _PartitionRows, order: Any, frame: windows.Extent, run: Run
    ) -> Iterator[Any]:
        call, columns = self._call, [_column(get, rows, run) for get in self._operands]
        included = [value is True for value in columns.pop()] if call.filter else None
        options = call.distinct, call.ignore_nulls, self._is_timed
        try:
            yield from self._function(
                windows.Partition(len(rows), columns, order, frame, included, *options)
            )
        except DynamoDBError as error:
            raise error.at(call.span) from None


def _column(compute: OverBatch, rows: _PartitionRows, run: Run) -> Any:
    if isinstance(rows, list):
        return compute(rows, run)
    values = Spool(run.budget, (compute(batch, run) for batch in rows.batches()))
    return values if values.is_spilled else list(values)  # A list is much quicker to index.


class WindowAggregate(Operator):
    """Adds a field for each of `calls`. They share one sort, whose terms are columns."""

    input: Operator
    partition: list[Expr]
    order_by: list[Ordering]
    calls: list[SetCall]
    added: list[Field]

    def fields(self) -> list[Field]:
        return [*self.input.layout, *self.added]

    @cached_property
    def _calls(self) -> list[_WindowCall]:
        return [_WindowCall(call, self.input.layout) for call in self.calls]

    @cached_property
    def _order(self) -> list[tuple[OverBatch, bool]]:
        return [(compile_column(t.expr, self.input.layout), t.descending) for t in self.order_by]

    @cached_property
    def _partition(self) -> list[OverBatch]:
        return [compile_column(expr, self.input.layout) for expr in self.partition]

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        def order() -> list[tuple[Any, bool]]:
            return [(_column(get, rows, run), descending) for get, descending in self._order]

        calls = [(call, call.frame(run)) for call in self._calls]
        batch: list[Row] = []
        for rows in self._partitions(run):
            added = zip(*[call.values(rows, order, frame, run) for call, frame in calls])  # noqa: B905
            # A spooled partition's rows may be large, so they go on in the spool's own batches.
            for some in [rows] if isinstance(rows, list) else rows.batches():
                if not batch:
                    enough = run.budget.rows_per_chunk(len(some), footprint(some))
                batch += map(add, some, added)
                if some is not rows or len(batch) >= enough:
                    yield batch
                    batch = []
        yield batch

    def _sorted(self, run: Run) -> Batches:
        batches = filter(None, self.input.rows(run))
        if not (terms := [*map(Ordering, self.partition), *self.order_by]):
            return batches
        sorter = Sorter(sort_terms(terms, self.input.layout), run.budget)
        for batch in batches:
            sorter.add(batch)
        return sorter.batches()

    def _partitions(self, run: Run) -> Iterator[_PartitionRows]:
        held: _PartitionRows = []
        held_key: object = None
        for rows in self._sorted(run):
            start, columns = 0, [get(rows, run) for get in self._partition]
            for key, peers in groupby(hash_keys(columns, len(rows))):
                piece = rows[start : (start := start + len(list(peers)))]
                if held and key != held_key:
                    yield held
                    held = []
                if isinstance(held, list) and len(held) >= min(len(rows), BATCH):
                    held = Spool(run.budget, [held])
                held.extend(piece)
                held_key = key
        if held:
            yield held

    def explain(self, args: Args) -> list[str]:
        return [f"Window {exprs_text(self.calls, args)}"]
