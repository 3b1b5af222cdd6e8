"""GROUP BY and the five aggregates. Each skips absent and NULL values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from decimal import Decimal, DecimalException
from functools import partial, reduce
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.operators import number
from partiql.engine.sql.operators import Batches, Run, Step, in_batches
from partiql.engine.sql.with_args import compile_column
from partiql.engine.values.model import NULL, TRUE, Args, Value, type_of
from partiql.engine.values.numbers import EXACT, OVERFLOW, ROUNDED
from partiql.engine.values.order import identities, identity, sort_key
from partiql.grammar.nodes import Call, Constant, Expr, Star
from partiql.grammar.printer import to_sql

_WAITING = 4096
_NULL_GROUP = identity(NULL)


class _Total:
    """The running state of one aggregate in one group."""

    __slots__ = ("best", "call", "count", "seen", "sum")

    def __init__(self, call: Call) -> None:
        self.call = call
        self.count = 0
        self.sum = Decimal(0)
        self.best: list[Value] = []
        self.seen: set[Hashable] | None = set() if call.distinct else None

    def add(self, given: list[Value | None]) -> None:
        name = self.call.name
        is_sum = name in ("sum", "avg")
        if is_sum and self.seen is None and self._add_numbers(given):
            return
        values = [value for value in given if value and "NULL" not in value]
        if self.seen is not None:
            fresh = {key: value for value in values if (key := identity(value)) not in self.seen}
            self.seen.update(fresh)
            values = list(fresh.values())
        if not is_sum:
            self.count += len(values)
            if name != "count" and values:
                self.best = [(min if name == "min" else max)(self.best + values, key=sort_key)]
        elif not self._add_numbers(values):
            tag = next(type_of(value) for value in values if "N" not in value)
            raise ValidationException(
                f"{name.upper()} needs numbers, but met a value of type {tag}"
            ).at(self.call.span, "Convert with CAST, or keep to x IS NUMBER.")

    def _add_numbers(self, values: list[Any]) -> bool:
        """Add them all or, if one is no number, none."""
        try:
            self.sum = _sum(self.sum, [value["N"] for value in values])
        except (KeyError, TypeError):
            return False
        except DecimalException:
            raise ValidationException(OVERFLOW) from None
        self.count += len(values)
        return True

    def result(self) -> Value:
        if self.call.name == "count":
            return {"N": str(self.count)}
        if self.call.name in ("min", "max") or not self.count:
            return self.best[0] if self.best else NULL
        if self.call.name == "sum":
            return number(EXACT.plus, self.sum)
        return number(ROUNDED.divide, self.sum, self.count)


class Aggregate(Step):
    """Gives a row a group, with each key and aggregate under its label.

    As PartiQL specifies, an absent key joins the group of NULL.
    """

    input: Step
    keys: dict[str, Expr]
    calls: dict[str, Call]

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        keys = [compile_column(key, run.args) for key in self.keys.values()]
        operands = [compile_column(_operand(call), run.args) for call in self.calls.values()]
        totals = [defaultdict[Hashable, _Total](partial(_Total, c)) for c in self.calls.values()]
        groups: dict[Hashable, Sequence[Value | None]] = {} if keys else {(): ()}
        # Values wait by group, and are added many at a time.
        waiting = [defaultdict[Hashable, list[Value | None]](list) for _ in operands]

        def add_waiting() -> None:
            for by_group, own in zip(waiting, totals, strict=True):
                for group, values in by_group.items():
                    own[group].add(values)
                by_group.clear()

        batches = self.input.rows(run)

        def take_batch() -> int | None:
            if (batch := next(batches, None)) is None:
                return None
            columns = [key(batch) for key in keys]
            found = identities(columns, len(batch), _NULL_GROUP)
            if columns and not groups.keys() >= set(found):
                groups.update(zip(found, zip(*columns, strict=True), strict=True))
            for by_group, operand in zip(waiting, operands, strict=True):
                for group, value in zip(found, operand(batch), strict=True):
                    by_group[group].append(value)
            return len(batch)

        count = 0
        for taken in iter(take_batch, None):
            if (count := count + taken) >= _WAITING:
                count = 0
                add_waiting()
        add_waiting()

        labels = [*self.keys, *self.calls]
        rows = (
            [value or NULL for value in values] + [own[group].result() for own in totals]
            for group, values in groups.items()
        )
        return in_batches([dict(zip(labels, row, strict=True)) for row in rows])

    def explain(self, args: Args) -> list[str]:
        title = " ".join(["Aggregate", ", ".join(to_sql(c, args) for c in self.calls.values())])
        by = ", ".join(to_sql(key, args) for key in self.keys.values())
        return [title.strip(), *([f"group by: {by}"] if by else [])]


def _sum(start: Decimal, texts: list[str]) -> Decimal:
    try:
        return EXACT.add(start, sum(map(int, texts)))  # whole numbers add faster
    except ValueError:
        return reduce(EXACT.add, map(Decimal, texts), start)


def _operand(call: Call) -> Expr:
    return Constant(TRUE) if isinstance(call.arguments[0], Star) else call.arguments[0]
