"""Subqueries inside expressions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain, compress, islice
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.executor.operators import Context, Operator, Row
from partiql.engine.executor.spill import Budget, Spool, Tally
from partiql.engine.expressions.bound import Choices, Deferred, Outer
from partiql.engine.expressions.evaluate import Getter, compile_value, make_map
from partiql.engine.expressions.operators import bounded
from partiql.engine.values.model import FALSE, NULL, TRUE, Item, Value
from partiql.engine.values.order import identity
from partiql.grammar.nodes import Expr

_REMEMBERED = 10_000
"""How many members the results of one correlated subquery may keep, for repeated outer values."""


class Subquery(Deferred, frozen=True):
    """A query as a value. It runs when a row needs it, once for each set of outer values."""

    use: str
    """How its rows become a value: one of the keys of `_USES`."""
    names: tuple[str, ...] | None
    """Its columns; None if the rows decide them."""
    number: int
    bindings: tuple[Expr, ...]
    """The values of the row at hand that it refers to."""
    slots: tuple[int, ...]
    """Where it expects them."""
    inherited: tuple[Outer, ...]
    """The slots that it refers to, and that a query further out sets."""
    plan: Any
    """The logical plan, until the planner puts an operator in its place."""

    def shown(self) -> str:
        return f"{'EXISTS ' * (self.use == 'exists')}(subquery {self.number})"

    def compile(self) -> Getter:
        getters = list(zip(self.slots, map(compile_value, self.bindings), strict=True))
        slots = [*self.slots, *(outer.slot for outer in self.inherited)]
        take, place = _USES[self.use], (Subquery, self.number)

        def run(row: Any, context: Any) -> Value:
            for slot, get in getters:
                context[slot] = get(row, context)
            key = tuple([(value := context[slot]) and identity(value) for slot in slots])
            results: _Results = context.derived.get(place) or context.derived.setdefault(
                place, _Results()
            )
            if (result := results.values.get(key)) is None:
                result = results.keep(key, take(self, self.plan, context))
            return result

        return run


class _Results:
    def __init__(self) -> None:
        self.values: dict[Hashable, Value] = {}
        self._size = 0

    def keep(self, key: Hashable, value: Value) -> Value:
        if self._size > _REMEMBERED:
            self.values, self._size = {}, 0
        self._size += 1 + len(value.get("L", ()))
        self.values[key] = value
        return value


def _items(plan: Operator, context: Context, most: int | None = None) -> list[Item]:
    return [item for (item,) in islice(chain.from_iterable(plan.rows(context, most)), most)]


def _only_column(subquery: Subquery, items: list[Item]) -> list[Value]:
    assert subquery.names
    return [item.get(subquery.names[0], NULL) for item in items]


def _scalar(subquery: Subquery, plan: Operator, context: Context) -> Value:
    first, *others = _only_column(subquery, _items(plan, context, 2)) or [NULL]
    if others:
        raise ValidationException("A subquery that stands for one value gave several rows").at(
            subquery.span, "For a list of them, write SELECT VALUE. For any one, add LIMIT 1."
        )
    return first


class SpooledChoices(Choices):
    def __init__(self, budget: Budget, batches: Iterable[list[Value]]) -> None:
        self.identities = seen = Tally(budget)
        distinct = (list(compress(some, seen.add(list(map(identity, some))))) for some in batches)
        self.spool = Spool(budget, distinct)

    def __len__(self) -> int:
        return len(self.spool)

    def __iter__(self) -> Iterator[Value]:
        return iter(self.spool)

    def __getitem__(self, index: Any) -> Any:
        return self.spool[index]


def _choices(subquery: Subquery, plan: Operator, context: Context) -> Value:
    """The right side of IN. A row of several columns is a list."""
    names = subquery.names or ()

    def values(batch: list[Row]) -> list[Value]:
        if len(names) == 1:
            return [item.get(names[0], NULL) for (item,) in batch]
        return [{"L": [item.get(name, NULL) for name in names]} for (item,) in batch]

    return {"L": SpooledChoices(context.budget, map(values, plan.rows(context)))}


def _pivoted(subquery: Subquery, plan: Operator, context: Context) -> Value:
    """As in the PartiQL standard, a pair whose name is no string is left out."""
    pairs = [
        (i["name"], i["value"])
        for i in _items(plan, context)
        if "S" in i.get("name", ()) and "value" in i
    ]
    return make_map([name for name, _ in pairs], [value for _, value in pairs])


_USES: dict[str, Callable[[Subquery, Operator, Context], Value]] = {
    "exists": lambda _, plan, context: TRUE if _items(plan, context, 1) else FALSE,
    "scalar": _scalar,
    "choices": _choices,
    "values": lambda own, plan, context: bounded({"L": _only_column(own, _items(plan, context))}),
    "maps": lambda _, plan, context: bounded({"L": [{"M": i} for i in _items(plan, context)]}),
    "pivot": _pivoted,
}
