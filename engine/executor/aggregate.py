"""GROUP BY. Groups are found by hashing while they fit in memory, and after that by sorting."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

from partiql.engine.errors import DynamoDBError
from partiql.engine.executor.operators import Batches, Context, Operator, Row, in_batches, listed
from partiql.engine.executor.sort import Columns, Sorter, sorted_places
from partiql.engine.executor.spill import Reservation, Spool, Tally, footprint
from partiql.engine.expressions.aggregates import AGGREGATES, Accumulator
from partiql.engine.expressions.bound import SetCall
from partiql.engine.expressions.evaluate import ColumnGetter, compile_column, compile_condition
from partiql.engine.values.model import NULL, TRUE, Args, Value
from partiql.engine.values.order import identities, identity
from partiql.grammar.nodes import Expr
from partiql.grammar.statements import Ordering

_NULL_KEY = identity(NULL)
_ACCUMULATOR_BYTES = 200

Group = tuple[Sequence[Value | None], list[Accumulator]]
"""A group's key values, and the state of each aggregate."""


def group_keys(columns: Columns, length: int) -> Sequence[Hashable]:
    """Equal for the rows of one group. As PartiQL specifies, an absent key joins NULL's group."""
    return identities(columns, length, _NULL_KEY)


class _InOrder(Accumulator):
    """Holds a group's rows back, and gives them to the real accumulator sorted."""

    def __init__(self, call: SetCall) -> None:
        self._call = call
        self._columns: Columns = [[] for _ in (*call.arguments, *call.order_by)]

    def add(self, *columns: Sequence[Value | None]) -> None:
        for held, column in zip(self._columns, columns, strict=True):
            held += column

    def result(self) -> Value:
        count = len(self._call.arguments)
        places = sorted_places(self._call.order_by, self._columns[count:], len(self._columns[0]))
        accumulator = AGGREGATES[self._call.name].start()
        accumulator.add(*([column[p] for p in places] for column in self._columns[:count]))
        return accumulator.result()


class _Feeder:
    """Takes one aggregate's arguments from a group's rows, after its FILTER and DISTINCT."""

    def __init__(self, call: SetCall) -> None:
        self.call = call
        self._test = compile_condition(call.filter) if call.filter else None
        self._columns = [
            compile_column(e) for e in (*call.arguments, *(t.expr for t in call.order_by))
        ]

    def start(self) -> Accumulator:
        return _InOrder(self.call) if self.call.order_by else AGGREGATES[self.call.name].start()

    def feed(
        self, state: Accumulator, rows: list[Row], context: Context, group: Hashable, seen: Tally
    ) -> None:
        if test := self._test:
            rows = [row for row in rows if test(row, context)]
        columns: list[Any] = [get(rows, context) for get in self._columns] or [[TRUE] * len(rows)]
        if self.call.distinct and rows:
            keys = group_keys(columns[: len(self.call.arguments)], len(rows))
            firsts = seen.add([(id(self), group, key) for key in keys])
            columns = [list(compress(column, firsts)) for column in columns]
        try:
            state.add(*columns)
        except DynamoDBError as error:
            raise error.at(self.call.span) from None


class Aggregate(Operator):
    """Gives a row for each group. Its one item has `key 0`, `key 1`, ... and `call 0`, `call 1`, ..."""

    input: Operator
    keys: list[Expr]
    calls: list[SetCall]

    @cached_property
    def _key_columns(self) -> list[ColumnGetter]:
        return list(map(compile_column, self.keys))

    @cached_property
    def _feeders(self) -> list[_Feeder]:
        return list(map(_Feeder, self.calls))

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        batches: Batches = filter(None, self.input.rows(context))
        has_room = True
        if self.keys and any(c.order_by or AGGREGATES[c.name].keeps_values for c in self.calls):
            # Such a group grows with its rows, so only sorting can keep few in memory at once.
            spool = Spool(context.budget, batches)
            batches, has_room = spool.batches(), not spool.is_spilled

        groups: dict[Hashable, Group] = {} if self.keys else {(): self._new_group(())}
        seen, reservation = Tally(context.budget), Reservation(context.budget)
        overflow = Sorter([Ordering(key) for key in self.keys], context.budget)
        for batch in batches:
            columns = [get(batch, context) for get in self._key_columns]
            keys = group_keys(columns, len(batch))
            if has_room:
                has_room = reservation.grow(self._open_groups(groups, keys, columns))
            elif any(left_out := [key not in groups for key in keys]):
                overflow.add(
                    list(compress(batch, left_out)), [list(compress(c, left_out)) for c in columns]
                )
            self._feed(groups, batch, keys, context, seen)
        yield from self._results(list(groups.values()))

        groups = {}
        reservation.release()
        for batch, columns in overflow.batches():
            keys = group_keys(columns, len(batch))
            self._open_groups(groups, keys, columns)
            self._feed(groups, batch, keys, context, seen)
            unfinished = {keys[-1]: groups.pop(keys[-1])}
            yield from self._results(list(groups.values()))
            groups = unfinished
        yield from self._results(list(groups.values()))

    def _new_group(self, values: Sequence[Value | None]) -> Group:
        return values, [feeder.start() for feeder in self._feeders]

    def _open_groups(
        self, groups: dict[Hashable, Group], keys: Sequence[Hashable], columns: Columns
    ) -> int:
        """Add the groups that are new, and return the memory that they take."""
        if groups.keys() >= set(keys):
            return 0
        pairs = zip(keys, zip(*columns, strict=True), strict=True)
        new = {key: values for key, values in pairs if key not in groups}
        groups.update(zip(new, map(self._new_group, new.values()), strict=True))
        return footprint(list(new.values())) + len(new) * len(self.calls) * _ACCUMULATOR_BYTES

    def _feed(
        self,
        groups: dict[Hashable, Group],
        batch: list[Row],
        keys: Sequence[Hashable],
        context: Context,
        seen: Tally,
    ) -> None:
        by_group: dict[Hashable, list[Row]] = defaultdict(list)
        if not self.keys:
            by_group[()] = batch
        elif self.calls:
            for key, row in zip(keys, batch, strict=True):
                by_group[key].append(row)
        for key, rows in by_group.items():
            if group := groups.get(key):
                for feeder, state in zip(self._feeders, group[1], strict=True):
                    feeder.feed(state, rows, context, key, seen)

    def _results(self, groups: list[Group]) -> Iterator[list[Row]]:
        names = [f"key {n}" for n in range(len(self.keys))] + [
            f"call {n}" for n in range(len(self.calls))
        ]
        for some in in_batches(groups):
            rows = (
                [v or NULL for v in keys] + [s.result() for s in states] for keys, states in some
            )
            yield [(dict(zip(names, row, strict=True)),) for row in rows]

    def explain(self, args: Args) -> list[str]:
        title = f"Aggregate {listed(self.calls, args)}".strip()
        return [title, *([f"group by: {listed(self.keys, args)}"] if self.keys else [])]
