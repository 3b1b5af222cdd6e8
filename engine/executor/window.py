"""Window functions: sorts the rows, and hands each partition to the functions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, groupby, islice
from typing import Any

from partiql.engine.errors import DynamoDBError
from partiql.engine.executor.aggregate import group_keys
from partiql.engine.executor.operators import Batches, Context, Operator, Row, listed
from partiql.engine.executor.sort import Sorter
from partiql.engine.executor.spill import BATCH, Spool
from partiql.engine.expressions import windows
from partiql.engine.expressions.bound import SetCall
from partiql.engine.expressions.evaluate import ColumnGetter, compile_column, value_of
from partiql.engine.values.model import TRUE, Args, Value
from partiql.grammar.nodes import Constant, Expr
from partiql.grammar.statements import FrameBound, Ordering

_Partition = list[Any]
"""Its rows, then its ORDER BY columns, then those of every call. Each is a list or a spool."""


class Window(Operator):
    """Adds an item that numbers the results of `calls` from 0. They share one sort."""

    input: Operator
    partition: tuple[Expr, ...]
    order_by: tuple[Ordering, ...]
    calls: list[SetCall]

    @cached_property
    def _terms(self) -> list[Ordering]:
        return [*map(Ordering, self.partition), *self.order_by]

    @cached_property
    def _sort_columns(self) -> list[ColumnGetter]:
        return [compile_column(term.expr) for term in self._terms]

    @cached_property
    def _call_columns(self) -> list[ColumnGetter]:
        return [compile_column(expr) for call in self.calls for expr in _operands(call)]

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        frames = [_frame(call, context) for call in self.calls]
        names = list(map(str, range(len(self.calls))))
        batch: list[Row] = []
        for partition in self._partitions(context):
            rows, results = partition[0], self._evaluate(partition, frames)
            # A spooled partition's rows may be large, so they go on in the spool's own batches.
            for some in rows.batches() if isinstance(rows, Spool) else [rows]:
                found = zip(some, islice(results, len(some)), strict=True)
                batch += [(*row, dict(zip(names, values, strict=True))) for row, values in found]
                if isinstance(rows, Spool) or len(batch) >= BATCH // 8:
                    yield batch
                    batch = []
        yield batch

    def _sorted(self, context: Context) -> Iterator[tuple[list[Row], list[Any]]]:
        batches = filter(None, self.input.rows(context))
        if not self._terms:
            return ((batch, []) for batch in batches)
        sorter = Sorter(self._terms, context.budget)
        for batch in batches:
            sorter.add(batch, [get(batch, context) for get in self._sort_columns])
        return sorter.batches()

    def _partitions(self, context: Context) -> Iterator[_Partition]:
        """One that lies within a batch stays in lists. One that spans batches is spooled."""
        count = len(self.partition)
        held: _Partition = []
        held_key: object = None
        for rows, columns in self._sorted(context):
            whole = [rows, *columns[count:], *(get(rows, context) for get in self._call_columns)]
            start = 0
            for key, run in groupby(group_keys(columns[:count], len(rows))):
                stop = start + len(list(run))
                piece = [column[start:stop] for column in whole]
                if held and key == held_key:
                    if not isinstance(held[0], Spool):
                        held = [Spool(context.budget, [column]) for column in held]
                    for spool, column in zip(held, piece, strict=True):
                        spool.extend(column)
                else:
                    if held:
                        yield held
                    held, held_key = piece, key
                start = stop
        if held:
            yield held

    def _evaluate(
        self, partition: _Partition, frames: list[windows.Frame | None]
    ) -> Iterator[tuple[Value, ...]]:
        rows, *rest = partition
        # Lists are much quicker to index than spools.
        columns = (c if type(c) is list or c.is_spilled else list(c) for c in rest)
        order = [(next(columns), term.descending) for term in self.order_by]
        results = []
        for call, frame in zip(self.calls, frames, strict=True):
            own = list(islice(columns, len(_operands(call))))
            included = [value == TRUE for value in own.pop()] if call.filter else None
            results.append(_located(call, own, order, frame, len(rows), included))
        return zip(*results, strict=True)

    def explain(self, args: Args) -> list[str]:
        return [f"Window {listed(self.calls, args)}"]


def _operands(call: SetCall) -> list[Expr]:
    counted = [Constant(TRUE)] if call.name == "count" and not call.arguments else []
    return list(chain(call.arguments, counted, filter(None, [call.filter])))


def _located(
    call: SetCall, columns: Any, order: Any, frame: Any, length: int, included: list[bool] | None
) -> Iterator[Value]:
    try:
        yield from windows.evaluate_window(
            call.name,
            columns,
            order,
            frame,
            length,
            distinct=call.distinct,
            included=included,
            ignore_nulls=call.ignore_nulls,
        )
    except DynamoDBError as error:
        raise error.at(call.span) from None


def _frame(call: SetCall, args: Args) -> windows.Frame | None:
    def bound(written: FrameBound) -> windows.Bound:
        kind: Any = written.kind
        return windows.Bound(kind, written.offset and value_of(written.offset, args))  # type: ignore[arg-type]

    if not (frame := call.over and call.over.frame):
        return None
    unit: Any = frame.unit
    return windows.Frame(unit, bound(frame.start), bound(frame.end))
