"""DISTINCT, the set operations, and the common tables of WITH."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from itertools import chain, compress
from operator import not_
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.executor.aggregate import group_keys
from partiql.engine.executor.operators import Batches, Context, Operator, Row, listed
from partiql.engine.executor.spill import Spool, Tally, footprint
from partiql.engine.expressions.bound import Outer
from partiql.engine.expressions.evaluate import ColumnGetter, compile_column, once_per_run
from partiql.engine.values.model import Args
from partiql.engine.values.order import identities, identity
from partiql.grammar.nodes import Expr, Span
from partiql.grammar.tokens import quote_name

MAX_ROUNDS = 10_000
MAX_RECURSIVE_ROWS = 1_000_000
MAX_RECURSIVE_GB = 2


def row_keys(rows: list[Row], names: Sequence[str] | None) -> Sequence[Hashable]:
    """Equal for rows that are the same to a set operation, where an absent value is NULL.

    `names` are the columns, or None if the rows decide them.
    """
    if names is not None:
        return group_keys([[row[0].get(name) for row in rows] for name in names], len(rows))
    known = ({name: v for name, v in item.items() if "NULL" not in v} for (item,) in rows)
    return [identity({"M": item}) for item in known]


def _first_of_each(batches: Batches, keys_of: Callable[[list[Row]], Any], seen: Tally) -> Batches:
    for batch in filter(None, batches):
        yield list(compress(batch, seen.add(keys_of(batch))))


class Distinct(Operator):
    """SELECT DISTINCT. As in the PartiQL standard, it tells an absent value from NULL."""

    input: Operator
    names: Sequence[str] | None

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        return _first_of_each(self.input.rows(context, wanted), self._keys, Tally(context.budget))

    def _keys(self, rows: list[Row]) -> Sequence[Hashable]:
        if self.names is None:
            return [identity({"M": item}) for (item,) in rows]
        return identities([[row[0].get(name) for row in rows] for name in self.names], len(rows))

    def explain(self, args: Args) -> list[str]:
        return ["Distinct"]


class DistinctOn(Operator):
    input: Operator
    keys: list[Expr]

    @cached_property
    def _columns(self) -> list[ColumnGetter]:
        return list(map(compile_column, self.keys))

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        def keys_of(rows: list[Row]) -> Sequence[Hashable]:
            return group_keys([get(rows, context) for get in self._columns], len(rows))

        return _first_of_each(self.input.rows(context, wanted), keys_of, Tally(context.budget))

    def explain(self, args: Args) -> list[str]:
        return [f"DistinctOn {listed(self.keys, args)}"]


class SetOperation(Operator):
    operator: str
    keeps_duplicates: bool
    operands: list[Operator]
    names: Sequence[str] | None

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        batches: Batches
        if self.operator == "UNION":
            batches = chain.from_iterable(
                operand.rows(context, wanted) for operand in self.operands
            )
        else:
            batches = self.operands[0].rows(context)
            for operand in self.operands[1:]:
                batches = self._compared(batches, operand, context)
        if self.keeps_duplicates:
            return batches
        return _first_of_each(
            batches, lambda rows: row_keys(rows, self.names), Tally(context.budget)
        )

    def _compared(self, batches: Batches, other: Operator, context: Context) -> Batches:
        tally = Tally(context.budget)
        for batch in filter(None, other.rows(context)):
            tally.add(row_keys(batch, self.names))
        find = tally.take if self.keeps_duplicates else tally.holds
        for batch in batches:
            found = find(row_keys(batch, self.names))
            yield list(compress(batch, found if self.operator == "INTERSECT" else map(not_, found)))

    def explain(self, args: Args) -> list[str]:
        return [self.operator.title() + "All" * self.keeps_duplicates]


class Shared(Operator):
    """A common table that is used more than once. It is read once, and kept."""

    input: Operator
    name: str
    depends_on: Sequence[Outer]

    @cached_property
    def _spool(self) -> Callable[[Args], Spool[Row]]:
        def fill(context: Any) -> Spool[Row]:
            return Spool(context.budget, self.input.rows(context))

        return once_per_run(fill, *self.depends_on)

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        return self._spool(context).batches()

    def explain(self, args: Args) -> list[str]:
        return [f"Shared {quote_name(self.name)}"]


class Given(Operator):
    """Rows that another part of the plan supplies, such as a recursion's last round."""

    slot: int
    title: str

    def supply(self, context: Context, rows: Spool[Row]) -> None:
        # The slot gets a new value, which ends whatever was remembered of the earlier rows.
        context[self.slot] = {"N": str(int((context[self.slot] or {"N": "0"})["N"]) + 1)}
        context.derived[Given, self.slot] = rows

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        rows: Spool[Row] = context.derived[Given, self.slot]
        return rows.batches()

    def explain(self, args: Args) -> list[str]:
        return [self.title]


class Recursion(Operator):
    """Gives the rows of `start`, then runs `step` on the last round's rows until it finds none."""

    name: str
    start: Operator
    step: Operator
    keeps_duplicates: bool
    names: Sequence[str] | None
    slot: int
    span: Span

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        seen, batches, total = Tally(context.budget), self.start.rows(context), 0
        size = 0
        for number in range(MAX_ROUNDS + 2):
            if not self.keeps_duplicates:
                batches = _first_of_each(batches, lambda rows: row_keys(rows, self.names), seen)
            found: Spool[Row] = Spool(context.budget)
            for batch in batches:
                found.extend(batch)
                if (total := total + len(batch) * bool(number)) > MAX_RECURSIVE_ROWS:
                    raise self._endless(f"{MAX_RECURSIVE_ROWS:,} rows")
                if number and (size := size + footprint(batch)) > MAX_RECURSIVE_GB * 10**9:
                    raise self._endless(f"{MAX_RECURSIVE_GB} GB of rows")
                yield batch
            if not len(found):
                return
            Given(self.slot, "").supply(context, found)
            batches = self.step.rows(context)
        raise self._endless(f"{MAX_ROUNDS:,} rounds")

    def _endless(self, limit: str) -> ValidationException:
        return ValidationException(f"The recursion of {self.name} passed {limit}").at(
            self.span, "End it with a condition on its depth, or drop repeated rows with UNION."
        )

    def explain(self, args: Args) -> list[str]:
        return [
            f"Recursive{'UnionAll' if self.keeps_duplicates else 'Union'} {quote_name(self.name)}"
        ]
