"""The operator of SUMMARIZE."""

from __future__ import annotations

from collections.abc import Iterator

from partiql.engine.executor.operators import VALUE, Batches, Context, Operator
from partiql.engine.expressions.evaluate import compile_column, compile_value
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Args, Item, Value
from partiql.grammar.nodes import Expr
from partiql.grammar.printer import to_sql


class Summary(Operator):
    input: Operator
    table: Table | None
    item: Expr
    by: Expr | None
    sample: int | None
    """How many items its input stops at, if the statement itself set no limit."""

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        from partiql.engine.executor.summarize import summarize

        items_of, count = compile_column(self.item), 0
        get = compile_value(self.by) if self.by else None
        groups: dict[int, Value | None] = {}

        def batches() -> Iterator[list[Item]]:
            nonlocal count
            for batch in self.input.rows(context):
                items = [
                    value.get("M", {VALUE: value})
                    for value in filter(None, items_of(batch, context))
                ]
                count += len(items)
                if get:
                    groups.clear()
                    groups.update(
                        (id(i), get(row, context)) for i, row in zip(items, batch, strict=True)
                    )
                yield items

        rows = summarize(batches(), self.table, (lambda item: groups[id(item)]) if get else None)
        if count == self.sample:
            context.notes.append(
                f"This describes a sample: the first {count:,} items. For all, add LIMIT ALL."
            )
        yield list(zip(rows))

    def explain(self, args: Args) -> list[str]:
        return [f"Summarize BY {to_sql(self.by, args)}" if self.by else "Summarize"]
