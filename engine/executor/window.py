"""Window functions: sorts the rows, and hands each partition to the functions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import groupby, islice
from typing import Any

from partiql.engine.errors import DynamoDBError
from partiql.engine.executor.operators import Batches, Operator, listed
from partiql.engine.executor.run import Run
from partiql.engine.executor.sort import Sorter, sort_terms
from partiql.engine.executor.spill import BATCH, Spool, footprint
from partiql.engine.expressions import windows
from partiql.engine.expressions.analysis import may_be_time
from partiql.engine.expressions.bound import Field, SetCall
from partiql.engine.expressions.evaluate import OverBatch, Row, compile_column, compile_fixed
from partiql.engine.values.model import TRUE, Args
from partiql.engine.values.order import hash_keys
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr
from partiql.grammar.statements import FrameBound, Ordering

_Partition = list[Any]
"""Its rows, then its ORDER BY columns, then those of every call. Each is a list or a spool."""


class Window(Operator):
    """Adds a field for each of `calls`. They share one sort, whose terms are columns."""

    input: Operator
    partition: list[Expr]
    order_by: list[Ordering]
    calls: list[SetCall]
    added: list[Field]

    def fields(self) -> list[Field]:
        return [*self.input.layout, *self.added]

    @cached_property
    def _columns(self) -> list[OverBatch]:
        exprs = [*self.partition, *(term.expr for term in self.order_by)]
        exprs += [expr for call in self.calls for expr in _operands(call)]
        return [compile_column(expr, self.input.layout) for expr in exprs]

    @cached_property
    def _extents(self) -> list[Callable[[Args], windows.Extent | None]]:
        return list(map(_compile_extent, self.calls))

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        extents = [extent(run) for extent in self._extents]
        batch: list[Row] = []
        for partition in self._partitions(run):
            rows, results = partition[0], self._evaluate(partition, extents)
            # A spooled partition's rows may be large, so they go on in the spool's own batches.
            for some in [rows] if type(rows) is list else rows.batches():
                if not batch:
                    enough = run.budget.rows_per_chunk(len(some), footprint(some))
                batch += map(tuple.__add__, some, islice(results, len(some)))
                if type(rows) is not list or len(batch) >= enough:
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

    def _partitions(self, run: Run) -> Iterator[_Partition]:
        """A small one stays in lists. One that spans many batches is spooled."""
        count = len(self.partition)
        held: _Partition = []
        held_key: object = None
        for rows in self._sorted(run):
            columns = [get(rows, run) for get in self._columns]
            whole, start = [rows, *columns[count:]], 0
            for key, peers in groupby(hash_keys(columns[:count], len(rows))):
                stop = start + len(list(peers))
                piece = [column[start:stop] for column in whole]
                if held and key == held_key:
                    if type(held[0]) is list and len(held[0]) >= min(len(rows), BATCH):
                        held = [Spool(run.budget, [column]) for column in held]
                    for kept, column in zip(held, piece, strict=True):
                        kept.extend(column)
                else:
                    if held:
                        yield held
                    held, held_key = piece, key
                start = stop
        if held:
            yield held

    def _evaluate(self, partition: _Partition, extents: list[Any]) -> Iterator[Row]:
        rows, *rest = partition
        # Lists are much quicker to index than spools.
        columns = iter([c if type(c) is list or c.is_spilled else list(c) for c in rest])
        order = [(next(columns), term.descending) for term in self.order_by]
        results = []
        for call, extent in zip(self.calls, extents, strict=True):
            own = list(islice(columns, len(_operands(call))))
            included = [value is True for value in own.pop()] if call.filter else None
            results.append(_located(call, own, order, extent, len(rows), included))
        return zip(*results, strict=True)

    def explain(self, args: Args) -> list[str]:
        return [f"Window {listed(self.calls, args)}"]


def _operands(call: SetCall) -> list[Expr]:
    counted = [nodes.Constant(TRUE)] if call.name == "count" and not call.arguments else []
    if not call.filter:
        return [*call.arguments, *counted]
    guarded = (nodes.Case(None, (call.filter,), (e,), None) for e in (*call.arguments, *counted))
    return [*guarded, call.filter]


def _located(
    call: SetCall, columns: Any, order: Any, extent: Any, length: int, included: list[bool] | None
) -> Iterator[Any]:
    try:
        yield from windows.evaluate_window(
            call.name,
            columns,
            order,
            extent,
            length,
            distinct=call.distinct,
            included=included,
            ignore_nulls=call.ignore_nulls,
            is_timed=call.distinct and any(map(may_be_time, call.arguments)),
        )
    except DynamoDBError as error:
        raise error.at(call.span) from None


def _compile_extent(call: SetCall) -> Callable[[Args], windows.Extent | None]:
    if not (frame := call.over and call.over.frame):
        return lambda args: None

    def edge(side: FrameBound) -> Callable[[Args], windows.Edge]:
        offset = compile_fixed(side.offset or nodes.Missing())
        return lambda args: windows.Edge(side.kind, offset(args))  # type: ignore[arg-type]

    start, end = edge(frame.start), edge(frame.end)
    return lambda args: windows.Extent(frame.unit, start(args), end(args))  # type: ignore[arg-type]
