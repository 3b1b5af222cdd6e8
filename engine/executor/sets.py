"""DISTINCT, the set operations, and the common tables of WITH."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain, compress
from operator import not_
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.executor.operators import Batches, Operator, exprs_text
from partiql.engine.executor.run import Run
from partiql.engine.executor.spill import Spool, Tally, footprint
from partiql.engine.expressions.analysis import as_key
from partiql.engine.expressions.bound import Applied, Field, Outer, column
from partiql.engine.expressions.evaluate import OverBatch, Row, compile_keys, remembered
from partiql.engine.values.model import Args
from partiql.grammar.nodes import Expr, Span
from partiql.grammar.tokens import quote_name

MAX_ROUNDS = 10_000
MAX_RECURSIVE_ROWS = 1_000_000
MAX_RECURSIVE_GB = 2


def _first_of_each(batches: Batches, keys_of: OverBatch, run: Run, seen: Tally) -> Batches:
    for batch in filter(None, batches):
        yield list(compress(batch, seen.add_new(keys_of(batch, run))))


class WithoutNulls(Applied, frozen=True):
    def shown(self) -> Expr:
        return self.operands[0]

    def function(self) -> Callable[..., Any]:
        return lambda run, row: {name: value for name, value in row.items() if value is not None}


def row_key(value: Expr, is_row_map: bool) -> Expr:
    """What tells rows apart. In the map of a `*`, as in columns, NULL and absent are the same."""
    return WithoutNulls((value,)) if is_row_map else as_key(value)


class Distinct(Operator):
    """Keeps the first row for each value of the keys."""

    input: Operator
    keys: list[Expr]
    title: str = "Distinct"

    @cached_property
    def _keys(self) -> OverBatch:
        return compile_keys(self.keys, self.layout)

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        return _first_of_each(self.input.rows(run, wanted), self._keys, run, Tally(run.budget))

    def explain(self, args: Args) -> list[str]:
        if self.title == "Distinct":
            return [self.title]
        return [f"{self.title} {exprs_text(self.keys, args)}"]


class _OfWholeRows(Operator, kw_only=True):
    """An operator that compares whole rows. Its inputs' columns become its fields by position."""

    output: list[Field]
    is_open: bool
    """Whether the rows come from `SELECT *`, and so have one column that holds a map."""
    keeps_duplicates: bool

    def fields(self) -> list[Field]:
        return self.output

    @cached_property
    def _keys(self) -> OverBatch:
        return compile_keys([row_key(column(f), self.is_open) for f in self.output], self.output)


class SetOperator(_OfWholeRows, kw_only=True):
    operator: str
    operands: list[Operator]

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        batches: Batches
        if self.operator == "UNION":
            batches = chain.from_iterable(operand.rows(run, wanted) for operand in self.operands)
        else:
            batches = self.operands[0].rows(run)
            for operand in self.operands[1:]:
                batches = self._compared(batches, operand, run)
        if self.keeps_duplicates:
            return batches
        return _first_of_each(batches, self._keys, run, Tally(run.budget))

    def _compared(self, batches: Batches, other: Operator, run: Run) -> Batches:
        tally = Tally(run.budget)
        for batch in filter(None, other.rows(run)):
            (tally.add if self.keeps_duplicates else tally.add_new)(self._keys(batch, run))
        for batch in batches:
            find = tally.take if self.keeps_duplicates else tally.__contains__
            found = map(find, self._keys(batch, run))
            yield list(compress(batch, found if self.operator == "INTERSECT" else map(not_, found)))

    def explain(self, args: Args) -> list[str]:
        return [self.operator.title() + "All" * self.keeps_duplicates]


class Shared(Operator):
    """One use of a common table that has several. The table is read once, and kept."""

    number: int
    name: str
    output: list[Field]
    depends_on: list[Outer]

    def fields(self) -> list[Field]:
        return self.output

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        def fill() -> Spool[Row]:
            return Spool(run.budget, run.subplans[self.number].rows(run))

        slots = [outer.slot for outer in self.depends_on]
        return remembered(run, (Shared, self.number), slots, fill).batches()

    def explain(self, args: Args) -> list[str]:
        return [f"Shared {quote_name(self.name)} (subquery {self.number})"]


class Given(Operator):
    """Rows that another part of the plan puts in a slot, such as a recursion's last round."""

    rows_slot: Outer
    output: list[Field]
    title: str

    def fields(self) -> list[Field]:
        return self.output

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        rows: Spool[Row] = run[self.rows_slot.slot]
        return rows.batches()

    def explain(self, args: Args) -> list[str]:
        return [self.title]


class Recursion(_OfWholeRows, kw_only=True):
    """Gives the rows of `start`, then runs `step` on the last round's rows until it finds none."""

    name: str
    start: Operator
    step: Operator
    slots: Sequence[int]
    """The one slot from which `step` reads the rows of the last round."""
    span: Span

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        seen, batches, total, size = Tally(run.budget), self.start.rows(run), 0, 0
        for number in range(MAX_ROUNDS + 2):
            if not self.keeps_duplicates:
                batches = _first_of_each(batches, self._keys, run, seen)
            found: Spool[Row] = Spool(run.budget)
            for batch in batches:
                found.extend(batch)
                if (total := total + len(batch) * bool(number)) > MAX_RECURSIVE_ROWS:
                    raise self._endless(f"{MAX_RECURSIVE_ROWS:,} rows")
                if number and (size := size + footprint(batch)) > MAX_RECURSIVE_GB * 10**9:
                    raise self._endless(f"{MAX_RECURSIVE_GB} GB of rows")
                yield batch
            if not len(found):
                return
            run[self.slots[0]] = found
            batches = self.step.rows(run)
        raise self._endless(f"{MAX_ROUNDS:,} rounds")

    def _endless(self, limit: str) -> ValidationException:
        return ValidationException(f"The recursion of {self.name} passed {limit}").at(
            self.span, "End it with a condition on its depth, or drop repeated rows with UNION."
        )

    def explain(self, args: Args) -> list[str]:
        return [
            f"Recursive{'UnionAll' if self.keeps_duplicates else 'Union'} {quote_name(self.name)}"
        ]
