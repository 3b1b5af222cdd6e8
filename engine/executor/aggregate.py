"""GROUP BY. Groups are found by hashing while they fit in memory, and after that by sorting.

A group first just collects its rows' arguments. They go to its accumulators many at a time, so
that `sum` and `min` run in C.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import compress, groupby, islice
from operator import itemgetter
from typing import Any

from partiql.engine.errors import DynamoDBError
from partiql.engine.executor.operators import Batches, Operator, listed
from partiql.engine.executor.run import Run
from partiql.engine.executor.sort import Sorter, SortTerm, sorted_rows
from partiql.engine.executor.spill import (
    BATCH,
    Budget,
    Reservation,
    Spool,
    Tally,
    footprint,
    spelled,
)
from partiql.engine.expressions.aggregates import AGGREGATES, Accumulator, Values
from partiql.engine.expressions.analysis import as_key, may_be_time
from partiql.engine.expressions.bound import Field, SetCall
from partiql.engine.expressions.compiler import Program
from partiql.engine.expressions.evaluate import Row
from partiql.engine.values.model import Args
from partiql.engine.values.order import distinct_keys
from partiql.engine.values.plain import MISSING
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr
from partiql.grammar.statements import Ordering

Group = list[Any]
"""A tuple of its key values, its accumulators or None, and then its rows' arguments in a row."""

_FIRST = 2
_WAITING_ROWS = 128 * BATCH


class _InOrder(Accumulator):
    """Holds a group's rows back, and gives them to the real accumulator sorted."""

    def __init__(self, call: _Call, budget: Budget) -> None:
        self._call = call
        self._budget = budget
        self._rows: list[Row] = []
        self._sorter: Sorter | None = None
        """Only a large group gets one. Most are small, and there may be very many."""

    def add(self, *columns: Values) -> None:
        self._rows += zip(*columns, strict=True)
        if len(self._rows) > BATCH:
            self._sorter = self._sorter or Sorter(self._call.order, self._budget)
            self._sorter.add(self._rows)
            self._rows = []

    def held(self) -> Any:
        return self._rows

    def result(self) -> Any:
        call = self._call
        accumulator = call.aggregate.start_sorted(Spool(self._budget) if self._sorter else [])
        if self._sorter:
            self._sorter.add(self._rows)
        for rows in (
            self._sorter.batches() if self._sorter else [sorted_rows(self._rows, call.order)]
        ):
            if rows:
                accumulator.add(*list(zip(*rows, strict=True))[: call.arity])
        return accumulator.result()


class _Call:
    """One aggregate. Its columns are its arguments, its ORDER BY, and its FILTER's verdict."""

    def __init__(self, call: SetCall) -> None:
        self.call = call
        self.aggregate = AGGREGATES[call.name]
        self.arity = len(call.arguments)
        self.is_timed = call.distinct and any(map(may_be_time, call.arguments))
        terms = [Ordering(call.arguments[0])] if self.aggregate.of_sorted else call.order_by
        first = 0 if self.aggregate.of_sorted else self.arity
        self.order = [
            SortTerm(first + n, term.descending, bool(term.nulls_first))
            for n, term in enumerate(terms)
        ]
        self.exprs = [*call.arguments, *(as_key(term.expr) for term in terms if first)]
        self.width = len(self.exprs) + bool(call.filter)

    def code(self, program: Program) -> list[str]:
        if not self.call.filter:
            return list(map(program.value, self.exprs))
        # The arguments may fail on the other rows, as when the filter rules out a division by zero.
        first, passes = program.held(program.truth(self.call.filter))
        return [first, *(f"({program.value(e)} if {passes} else None)" for e in self.exprs)]


class _Groups:
    """Turns what groups have collected into the state of their aggregates, and that into rows."""

    def __init__(self, calls: list[_Call], budget: Budget) -> None:
        self._calls = calls
        self._budget = budget
        self.width = max(1, sum(call.width for call in calls))
        self._seen: dict[int, Tally] = {}

    def fold(self, key: Hashable, group: Group, is_last: bool = False) -> list[Any]:
        """Feed a group's arguments to its accumulators, and give those. COUNT(*) has an int."""
        is_only_part = is_last and group[1] is None
        states = group[1] = group[1] or list(map(self._start, self._calls))
        place, width = _FIRST, self.width
        for number, call in enumerate(self._calls):
            columns: Any = [group[n::width] for n in range(place, place + call.width)]
            place += call.width
            count = (len(group) - _FIRST) // width
            if call.call.filter:
                passes, *columns = columns
                columns = [list(compress(column, passes)) for column in columns]
                count = sum(map(bool, passes))
            if call.call.distinct:
                columns = self._distinct(number, key, columns, is_only_part)
            if not call.arity:
                states[number] += count
            elif count:
                try:
                    states[number].add(*columns)
                except DynamoDBError as error:
                    raise error.at(call.call.span) from None
        del group[_FIRST:]
        return states

    def _start(self, call: _Call) -> Any:
        if call.order:
            return _InOrder(call, self._budget)
        return call.aggregate.start() if call.arity else 0

    def _distinct(self, number: int, group: Hashable, columns: Any, is_only_part: bool) -> Any:
        call = self._calls[number]
        keys = distinct_keys(columns[: call.arity], call.is_timed)
        if is_only_part:
            places = sorted(
                dict(zip(reversed(keys), range(len(keys) - 1, -1, -1), strict=True)).values()
            )
            return [[column[place] for place in places] for column in columns]
        seen = self._seen.get(number) or self._seen.setdefault(number, Tally(self._budget))
        firsts = seen.add_new([(group, key) for key in keys])
        return [list(compress(column, firsts)) for column in columns]

    def row(self, key: Hashable, group: Group) -> Row:
        row = [None if value is MISSING else value for value in group[0]]
        for call, state in zip(self._calls, self.fold(key, group, True), strict=True):
            try:
                row.append(state.result() if call.arity else state)
            except DynamoDBError as error:
                raise error.at(call.call.span) from None
        return tuple(row)


class Aggregate(Operator):
    """Its fields are the keys, then the number of the grouping set, if any, and then the calls."""

    input: Operator
    keys: list[Expr]
    calls: list[SetCall]
    output: list[Field]
    sets: Sequence[frozenset[int]] | None = None
    """For ROLLUP and its like: which keys each grouping has. The others are NULL there."""

    def fields(self) -> list[Field]:
        return self.output

    @cached_property
    def _calls(self) -> list[_Call]:
        return list(map(_Call, self.calls))

    @cached_property
    def _collectors(self) -> list[Callable[..., None]]:
        if self.sets is None:
            return [self._collector(self.keys, True)]
        return [
            self._collector(self._keys_of(number), not number) for number in range(len(self.sets))
        ]

    def _keys_of(self, number: int) -> list[Expr]:
        assert self.sets is not None
        own = [k if n in self.sets[number] else nodes.Missing() for n, k in enumerate(self.keys)]
        return [*own, nodes.Constant({"N": str(number)})]

    def _collector(self, keys: list[Expr], reports: bool) -> Callable[..., None]:
        """The loop that adds each row's arguments to its group, or else to `overflow`."""
        program = Program(self.input.layout, reports)
        named = list(map(program.named, keys))
        hashed = [
            program.key_of(*pair, is_timed=as_key(key) is not key)
            for key, pair in zip(keys, named, strict=True)
        ]
        key = hashed[0] if len(keys) == 1 else f"({''.join(code + ', ' for code in hashed)})"
        values = f"({''.join(name + ', ' for _, name in named)})"
        codes = [code for call in self._calls for code in call.code(program)] or ["None"]
        arguments = f"({', '.join(codes)},)"
        return program.function(
            "rows, args, groups, overflow",
            "find = groups.get",
            f"for {program.row} in rows:",
            f" if (group := find(key := {key})) is None:",
            f"  group = [{values}, None]",
            "  if overflow is None: groups[key] = group",
            "  else: overflow.append((key, group))",
            f" group.append({codes[0]})" if len(codes) == 1 else f" group += {arguments}",
        )

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        folder, memory = _Groups(self._calls, run.budget), Reservation(run.budget)
        groups: dict[Hashable, Group] = {}
        late: Sorter | None = None
        waiting = 0
        for batch in filter(None, self.input.rows(run)):
            overflow: Any = [] if late else None
            count = len(groups)
            for collect in self._collectors:
                collect(batch, run, groups, overflow)
            if late and overflow:
                late.add([(spelled(key), group) for key, group in overflow])
            waiting += len(batch)
            # The first batch is not measured, since most subqueries have no other.
            size = footprint(batch) + 300 * (len(groups) - count) if count else 0
            is_full = size and not memory.grow(size) and waiting > len(groups) // 8
            if is_full or waiting > _WAITING_ROWS + 8 * len(groups):
                for key, group in groups.items():
                    folder.fold(key, group)
                waiting = 0
                memory.release()
                sample = list(islice(groups.values(), 0, None, len(groups) // 64 + 1))
                if not memory.grow(2 * footprint(sample, len(groups))):
                    late = late or Sorter([SortTerm(0)], run.budget)
        rows = (folder.row(key, group) for key, group in self._with_totals(groups, late, folder))
        while batch := list(islice(rows, late.chunk_rows if late else BATCH)):
            yield batch

    def _with_totals(
        self, groups: dict[Hashable, Group], late: Sorter | None, folder: _Groups
    ) -> Iterator[tuple[Hashable, Group]]:
        """A grouping without keys has its one row even if there is no input."""
        if not groups and self.sets is None and not self.keys:
            yield (), [(), None]
        for number, own in enumerate(() if groups else self.sets or ()):
            if not own:
                yield number, [(*[None] * len(self.keys), number), None]
        yield from groups.items()
        entries = (entry for batch in (late.batches() if late else ()) for entry in batch)
        for key, parts in groupby(entries, itemgetter(0)):
            group = next(parts)[1]
            for _, part in parts:  # noqa: B031
                group += part[_FIRST:]
                if len(group) > BATCH:
                    folder.fold(key, group)
            yield key, group

    def explain(self, args: Args) -> list[str]:
        lines = [f"Aggregate {listed(self.calls, args)}".strip()]
        if self.sets is not None:
            sets = (f"({listed((self.keys[n] for n in sorted(s)), args)})" for s in self.sets)
            return [*lines, f"grouping sets: {', '.join(sets)}"]
        return lines + [f"group by: {listed(self.keys, args)}"] * bool(self.keys)
