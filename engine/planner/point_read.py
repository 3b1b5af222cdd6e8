"""The quick way for a SELECT that names one key and nothing else. It needs no snapshot."""

from __future__ import annotations

from partiql.engine.dynamodb.prepared_get import PreparedGet
from partiql.engine.executor.operators import Operator, Project
from partiql.engine.executor.run import Run
from partiql.engine.executor.scan import KeyLookup
from partiql.engine.expressions.bound import ColumnRef, RowOf
from partiql.engine.expressions.evaluate import Row, compile_for_item
from partiql.engine.tables.local import LocalBackend
from partiql.grammar import nodes


class PointRead:
    def __init__(self, scan: KeyLookup, slots: list[int], columns: RowOf | None) -> None:
        self._get = PreparedGet(scan.table, slots)
        self._row = compile_for_item(columns) if columns else None

    def rows(self, run: Run) -> list[Row] | None:
        """None if the key is unusual, and needs the general way."""
        backend: LocalBackend = run.backend  # type: ignore[assignment]
        if not (key := self._get.key(run)):
            return None
        if not (item := backend.reader.get(backend.store, self._get.table, key, run.stats)[1]):
            return []
        if self._row is None:
            return [(item,)]
        run.unscanned = [item]
        return [self._row(item, run)]


def point_read(plan: Operator, is_whole_item: bool) -> PointRead | None:
    """For a plan that gives the stored item or some of its attributes, as DynamoDB could."""
    if not (isinstance(plan, Project) and type(scan := plan.input) is KeyLookup):
        return None
    slots = [e.slot for _, e in scan.finder.equated if type(e) in (nodes.Parameter, nodes.Literal)]  # type: ignore[attr-defined]
    if scan.terms or scan.read.guards or len(slots) < len(scan.table.primary.key):
        return None
    if is_whole_item:
        return PointRead(scan, slots, None)
    if not all(type(expr) is ColumnRef and expr.field.path for expr in plan.exprs):
        return None
    return PointRead(scan, slots, scan.read.with_paths(RowOf(tuple(plan.exprs))))
