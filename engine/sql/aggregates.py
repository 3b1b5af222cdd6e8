"""GROUP BY and the five aggregates. Each skips absent and NULL values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from decimal import Decimal
from functools import reduce

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.evaluate import compile_value
from partiql.engine.expressions.operators import number
from partiql.engine.sql.operators import Batches, Run, Step, in_batches
from partiql.engine.values.model import NULL, TRUE, Args, Item, Value, type_of
from partiql.engine.values.numbers import EXACT, ROUNDED
from partiql.engine.values.order import identity, sort_key
from partiql.grammar.nodes import Call, Constant, Expr, Star
from partiql.grammar.printer import to_sql


class _Total:
    """The running state of one aggregate in one group."""

    __slots__ = ("best", "call", "count", "seen", "sum")

    def __init__(self, call: Call) -> None:
        self.call = call
        self.count = 0
        self.sum = Decimal(0)
        self.best: list[Value] = []
        self.seen: set[Hashable] | None = set() if call.distinct else None

    def add(self, values: list[Value]) -> None:
        if self.seen is not None:
            fresh = {key: value for value in values if (key := identity(value)) not in self.seen}
            self.seen.update(fresh)
            values = list(fresh.values())
        self.count += len(values)
        name = self.call.name
        if name in ("sum", "avg"):
            try:
                self.sum = reduce(EXACT.add, [Decimal(value["N"]) for value in values], self.sum)
            except KeyError:
                tag = next(type_of(value) for value in values if "N" not in value)
                raise ValidationException(
                    f"{name.upper()} needs numbers, but met a value of type {tag}"
                ).at(self.call.span, "Convert with CAST, or keep to x IS NUMBER.") from None
        elif name != "count" and values:
            self.best = [(min if name == "min" else max)(self.best + values, key=sort_key)]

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
        keys = [compile_value(key, run.args) for key in self.keys.values()]
        operands = [compile_value(_operand(call), run.args) for call in self.calls.values()]
        groups: dict[Hashable, tuple[list[Value], list[_Total]]] = {}
        if not keys:
            groups[()] = [], list(map(_Total, self.calls.values()))

        for batch in self.input.rows(run):
            members: dict[tuple[Hashable, ...], list[Item]] = defaultdict(list)
            if keys:
                columns = [[identity(value or NULL) for value in map(key, batch)] for key in keys]
                for group, row in zip(zip(*columns, strict=True), batch, strict=True):
                    members[group].append(row)
            else:
                members[()] = batch
            for group, rows in members.items():
                if group not in groups:
                    values = [key(rows[0]) or NULL for key in keys]
                    groups[group] = values, list(map(_Total, self.calls.values()))
                for total, operand in zip(groups[group][1], operands, strict=True):
                    total.add([v for v in map(operand, rows) if v and "NULL" not in v])

        labels = [*self.keys, *self.calls]
        return in_batches(
            [
                dict(zip(labels, values + [total.result() for total in totals], strict=True))
                for values, totals in groups.values()
            ]
        )

    def explain(self, args: Args) -> list[str]:
        title = " ".join(["Aggregate", ", ".join(to_sql(c, args) for c in self.calls.values())])
        by = ", ".join(to_sql(key, args) for key in self.keys.values())
        return [title.strip(), *([f"group by: {by}"] if by else [])]


def _operand(call: Call) -> Expr:
    return Constant(TRUE) if isinstance(call.arguments[0], Star) else call.arguments[0]
