"""GROUP BY. Groups are found by hashing while they fit in memory, and after that by sorting."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress, islice, repeat
from operator import not_
from typing import Any

from partiql.engine.errors import DynamoDBError
from partiql.engine.executor.operators import (
    Batches,
    Context,
    Operator,
    Row,
    in_batches,
    listed,
    plain_names,
)
from partiql.engine.executor.sort import Columns, Sorter, sorted_places
from partiql.engine.executor.spill import BATCH, Budget, Reservation, Spool, Tally, footprint
from partiql.engine.expressions.aggregates import AGGREGATES, Accumulator
from partiql.engine.expressions.bound import SetCall
from partiql.engine.expressions.evaluate import ColumnGetter, compile_column, compile_condition
from partiql.engine.storage.records import decode_columns
from partiql.engine.values.model import NULL, TRUE, Args, Value
from partiql.engine.values.order import identities, identity
from partiql.grammar.nodes import Expr
from partiql.grammar.statements import Ordering

_NULL_KEY = identity(NULL)
_NO_KEY = object()
_ACCUMULATOR_BYTES = 200
_WAITING_BATCHES = 4

Group = tuple[Sequence[Value | None], list[Accumulator]]
"""A group's key values, and the state of each aggregate."""


def group_keys(columns: Columns, length: int) -> Sequence[Hashable]:
    """Equal for the rows of one group. As PartiQL specifies, an absent key joins NULL's group."""
    return identities(columns, length, _NULL_KEY)


class _InOrder(Accumulator):
    """Holds a group's rows back, and gives them to the real accumulator sorted."""

    _sorter: Sorter | None = None
    """Only a large group gets one. Most are small, and there may be very many."""

    def __init__(self, operands: _Operands, budget: Budget) -> None:
        self._operands = operands
        self._budget = budget
        self._columns: Columns = [[] for _ in operands.exprs]

    def add(self, *columns: Sequence[Value | None]) -> None:
        for held, column in zip(self._columns, columns, strict=True):
            held += column
        if len(self._columns[0]) > BATCH:
            self._hand_over()

    def result(self) -> Value:
        aggregate, order = self._operands.aggregate, self._operands.order
        if self._sorter is None:
            places = sorted_places(order, self._columns[-len(order) :], len(self._columns[0]))
            arguments = [[column[p] for p in places] for column in self._columns[: -len(order)]]
            accumulator = aggregate.start_sorted([])
            accumulator.add(*arguments)
        else:
            accumulator = aggregate.start_sorted(Spool(self._budget))
            for rows in self._hand_over().rows_in_order():
                accumulator.add(*_transposed(rows))
        return accumulator.result()

    def _hand_over(self) -> Sorter:
        order, columns = self._operands.order, self._columns
        self._sorter = self._sorter or Sorter(order, self._budget)
        self._sorter.add(_transposed(columns[: -len(order)]), columns[-len(order) :])
        self._columns = [[] for _ in columns]
        return self._sorter


class _Operands:
    """The columns of one aggregate: its FILTER's verdict, its arguments and its ORDER BY."""

    def __init__(self, call: SetCall) -> None:
        self.call = call
        self.aggregate = AGGREGATES[call.name]
        self.order = [Ordering(call.arguments[0])] if self.aggregate.of_sorted else call.order_by
        self.exprs = (*call.arguments, *(term.expr for term in self.order))
        self.width = len(self.exprs) + bool(call.filter)
        self._test = compile_condition(call.filter) if call.filter else None
        self._getters = list(map(compile_column, self.exprs))

    def columns(self, rows: list[Row], context: Context) -> Columns:
        if (test := self._test) is None:
            return [get(rows, context) for get in self._getters]
        # The arguments may fail on the other rows, as when the filter rules out a division by zero.
        passes = [TRUE if test(row, context) else None for row in rows]
        kept = list(compress(rows, passes))
        found = (iter(get(kept, context)) for get in self._getters)
        return [passes, *([one and next(values) for one in passes] for values in found)]

    def start(self, budget: Budget) -> Accumulator:
        return _InOrder(self, budget) if self.order else self.aggregate.start()


class _Groups:
    """The groups that are in memory.

    An accumulator is quick with many values at once, so each group's values wait for some batches.
    """

    def __init__(self, operands: list[_Operands], context: Context) -> None:
        self._operands = operands
        self._budget = context.budget
        self._seen = Tally(context.budget)
        self._waiting = [defaultdict[Hashable, list[Any]](list) for _ in operands]
        self._batches = 0
        self.states: dict[Hashable, Group] = {}

    def open(self, keys: Sequence[Hashable], columns: Columns) -> int:
        """Add the groups that are new, and return the memory that they take."""
        if self.states.keys() >= set(keys):
            return 0
        values = zip(*columns, strict=True) if columns else [()] * len(keys)
        new = {key: own for key, own in zip(keys, values, strict=True) if key not in self.states}
        for key, own in new.items():
            self.states[key] = own, [operands.start(self._budget) for operands in self._operands]
        return footprint(list(new.values())) + len(new) * len(self._operands) * _ACCUMULATOR_BYTES

    def add(self, all_keys: Sequence[Hashable], all_columns: Columns) -> None:
        following = iter(all_columns)
        for number, operands in enumerate(self._operands):
            keys, waiting = all_keys, self._waiting[number]
            columns = list(islice(following, operands.width))
            if operands.call.filter:
                passes = columns.pop(0)
                keys = list(compress(keys, passes))
                columns = [list(compress(column, passes)) for column in columns]
            columns = columns or [[TRUE] * len(keys)]
            values: Iterable[Any] = columns[0] if len(columns) == 1 else zip(*columns, strict=True)
            if operands.call.distinct and keys:
                own = group_keys(columns[: len(operands.call.arguments)], len(keys))
                firsts = self._seen.add(list(zip(repeat(number), keys, own)))
                values, keys = compress(values, firsts), list(compress(keys, firsts))
            if len(self.states) == 1 and keys:
                waiting[keys[0]] += values
            else:
                deque(map(list.append, map(waiting.__getitem__, keys), values), maxlen=0)
        self._batches += 1
        if self._batches % _WAITING_BATCHES == 0:
            self._accumulate()

    def _accumulate(self) -> None:
        for number, operands in enumerate(self._operands):
            waiting = self._waiting[number]
            try:
                for key, values in waiting.items():
                    columns = zip(*values, strict=True) if len(operands.exprs) > 1 else [values]
                    self.states[key][1][number].add(*columns)
            except DynamoDBError as error:
                raise error.at(operands.call.span) from None
            waiting.clear()

    def take(self, unfinished: Hashable = _NO_KEY) -> list[Group]:
        """Remove and return the groups, but for one that may still grow."""
        self._accumulate()
        states = self.states
        self.states = {unfinished: states.pop(unfinished)} if unfinished in states else {}
        return list(states.values())


class Aggregate(Operator):
    """Gives a row for each group, whose one item has `key 0`, `key 1`, ..., `call 0`, ..."""

    input: Operator
    keys: list[Expr]
    calls: list[SetCall]

    @cached_property
    def _key_columns(self) -> list[ColumnGetter]:
        return list(map(compile_column, self.keys))

    @cached_property
    def _operands(self) -> list[_Operands]:
        return list(map(_Operands, self.calls))

    @cached_property
    def _attributes(self) -> tuple[str, ...] | None:
        """The names of its columns, if each is just an attribute."""
        exprs = [*self.keys, *(expr for operands in self._operands for expr in operands.exprs)]
        return None if any(call.filter for call in self.calls) else plain_names(exprs)

    def _columns(self, context: Context) -> Iterator[tuple[int, Columns]]:
        """For each batch, its length, and the columns of the keys and then of each aggregate."""
        names = self._attributes
        if names is not None and (batches := self.input.records(context)):
            yield from ((len(records), decode_columns(records, names)) for records in batches)
            return
        for rows in filter(None, self.input.rows(context)):
            keys = [get(rows, context) for get in self._key_columns]
            yield (
                len(rows),
                keys + [c for own in self._operands for c in own.columns(rows, context)],
            )

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        batches, has_room, width = self._columns(context), True, len(self.keys)
        if self.keys and any(c.order_by or AGGREGATES[c.name].keeps_values for c in self.calls):
            # Such a group grows with its rows, so only sorting can keep few in memory at once.
            spool = Spool(context.budget, (_transposed(columns) for _, columns in batches))
            batches = ((len(rows), _transposed(rows)) for rows in spool.batches() if rows)
            has_room = not spool.is_spilled

        groups, reservation = _Groups(self._operands, context), Reservation(context.budget)
        if not self.keys:
            groups.open([()], [])
        overflow = Sorter([Ordering(key) for key in self.keys], context.budget)
        for length, columns in batches:
            keys = group_keys(columns[:width], length)
            if has_room:
                has_room = reservation.grow(groups.open(keys, columns[:width]))
            elif not all(is_open := [key in groups.states for key in keys]):
                is_new = list(map(not_, is_open))
                new = [list(compress(column, is_new)) for column in columns]
                overflow.add(_transposed(new), new[:width])
                columns = [list(compress(column, is_open)) for column in columns]
                keys = list(compress(keys, is_open))
            groups.add(keys, columns[width:])
        yield from self._results(groups.take())

        reservation.release()
        for rows, columns in overflow.batches():
            keys = group_keys(columns, len(rows))
            groups.open(keys, columns)
            groups.add(keys, _transposed(rows)[width:])
            yield from self._results(groups.take(unfinished=keys[-1]))
        yield from self._results(groups.take())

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


def _transposed(table: Sequence[Sequence[Value | None]]) -> list[Any]:
    """Columns as rows, or rows as columns."""
    return list(zip(*table, strict=True))
