"""What a write must pass once it has chosen its items: no slip, and no match by default."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain
from typing import Any

from partiql.engine.errors import refuse
from partiql.engine.executor.operators import Context, Operator, Row
from partiql.engine.executor.scan import key_text
from partiql.engine.executor.spill import Spool, Tally
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.executor.writes import Chosen, Rematch
from partiql.engine.expressions.bound import Column
from partiql.engine.expressions.evaluate import Test
from partiql.engine.expressions.paths import follow
from partiql.engine.planner import logical
from partiql.engine.planner.readings import Reading
from partiql.engine.planner.slips import SlipCheck
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import NULL, Item
from partiql.engine.values.order import identity
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, walk
from partiql.grammar.printer import to_sql, value_to_sql

Doubt = Callable[[Context, Table, Spool[Chosen]], Iterator[Item]]
"""Gives the chosen items that some other reading of the statement would leave alone."""


class WriteCheck:
    """`slips` must be set before it is called. It needs the leaves that planning finds."""

    slips: SlipCheck

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self.doubts: list[Doubt] = []
        self.target = -1
        """The number of the source whose items are chosen, if they are a table's own."""

    @property
    def judges_items(self) -> bool:
        return bool(self.doubts)

    def is_needed(self, context: Context) -> bool:
        """For a write that names its key. If DynamoDB accepts it, no slip can stop it."""
        return self.judges_items or (
            self.slips.may_refuse_write and not context.dynamodb_accepted()
        )

    def __call__(self, context: Context, table: Table, chosen: Spool[Chosen]) -> None:
        if not (self.doubts or self.slips.may_refuse_write):
            return
        slips = self.slips.slips(context)
        context.warnings = [slip.message for slip in slips]
        stops = [
            slip
            for slip in sorted(slips, key=lambda slip: not slip.is_refused)
            if slip.is_refused or slip.is_never_written or (len(chosen) and not slip.is_harmless)
        ]
        if stops and context.dynamodb_accepts():
            stops = []
        sentences = [slip.message for slip in stops[:1]]
        doubted = chain.from_iterable(doubt(context, table, chosen) for doubt in self.doubts)
        if len(chosen) and (first := next(doubted, None)) is not None:
            key = key_text({name: first[name] for name in table.primary.key_names if name in first})
            count = f"{1 + sum(1 for _ in doubted):,} of {len(chosen):,}"
            sentences.append(
                f"{count} items would match only by default, such as {key}{self._why(first)}"
            )
        if sentences:
            span = stops[0].span if stops else self._tests()[0].span
            raise refuse(" ".join(["Nothing was changed.", *sentences]), span)

    def _tests(self) -> list[Expr]:
        return [test for test, _ in (*self._reading.negated, *self._reading.null_tests)]

    def _why(self, item: Item) -> str:
        """What is the matter with one such item, and the spellings that settle it."""
        parts = list(walk(*self._tests()))
        listed = (part.plan for part in parts if isinstance(part, Subquery))
        members = [
            o.expr for plan in listed if isinstance(plan, logical.Block) for o in plan.outputs
        ]
        parts += members
        columns = [part for part in parts if isinstance(part, Column) and part.steps]
        values = [(c, follow({"M": item}, c.steps)) for c in columns if c.source == self.target]
        elsewhere = [column for column in columns if column.source != self.target]
        absent = [column for column, value in values if value is None]
        nulls = [column for column, value in values if value == NULL]
        if absent:
            return f", which has no {to_sql(absent[0])}. {_settle(absent[0])}"
        if nulls:
            name = to_sql(nulls[0])
            return (
                f", whose {name} is NULL. To take such items, add OR {name} = NULL OR {name} IS "
                f"MISSING. To leave them, add AND {name} IS NOT NULL."
            )
        if elsewhere or not values:
            reason = ": a negated test, or IS NULL, met an absent, NULL or mistyped value."
            if elsewhere and elsewhere[0] in members:
                return f"{reason} In the subquery, keep to {to_sql(elsewhere[0])} IS NOT NULL."
            return f"{reason} {_settle(elsewhere[0])}" if elsewhere else reason
        (column, value), name = values[0], to_sql(values[0][0])
        if nodes.Constant(NULL) in parts:
            return f": in SQL, nothing differs from NULL. Write {name} IS NOT NULL."
        other_type = "NUMBER" if value and "S" in value else "STRING"
        return (
            f", whose {name} is {value_to_sql(value or NULL)[:40]}, which the test cannot compare. "
            f"Test its type as well, as in AND {name} IS {other_type}. "
            + _settle(column, "items without it")
        )


def _settle(column: Column, items: str = "such items") -> str:
    name = to_sql(column)
    return (
        f"To take {items}, add OR {name} IS MISSING. To leave them, add AND {name} IS NOT MISSING."
    )


def items_that_others_leave(
    others: list[Rematch], context: Context, table: Table, chosen: Spool[Chosen]
) -> Iterator[Item]:
    aside = context.aside()
    items: Spool[Row] = Spool(aside.budget, ([one[:1] for one in b] for b in chosen.batches()))
    return _lacking(table, chosen.batches(), (other.among(items, aside) for other in others), aside)


def rows_that_others_lack(
    ours: Operator, others: list[Operator], context: Context, table: Table, chosen: Spool[Chosen]
) -> Iterator[Item]:
    aside = context.aside()
    return _lacking(table, ours.rows(aside), (other.rows(aside) for other in others), aside)


def conflicts_that_others_leave(
    others: list[Test], context: Context, table: Table, chosen: Spool[Chosen]
) -> Iterator[Item]:
    aside, updates = context.aside(), (one for one in chosen if len(one) == 3)
    return (old for old, _, new in updates if not all(test((old, new), aside) for test in others))


def _lacking(
    table: Table, ours: Iterable[list[Any]], others: Iterable[Iterable[list[Any]]], context: Context
) -> Iterator[Item]:
    """Our items whose keys one of the others lacks. Each entry of a batch starts with its item."""

    def keys(batch: list[Any]) -> list[Hashable]:
        names = table.primary.key_names
        return [tuple([identity(entry[0].get(name, NULL)) for name in names]) for entry in batch]

    tallies = []
    for other in others:
        tallies.append(tally := Tally(context.budget))
        for batch in filter(None, other):
            tally.add(keys(batch))
    for batch in ours:
        agreed = zip(*(tally.take(keys(batch)) for tally in tallies), strict=True)
        yield from (entry[0] for entry, found in zip(batch, agreed, strict=True) if not all(found))
