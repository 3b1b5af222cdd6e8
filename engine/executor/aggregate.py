"""GROUP BY. Groups are found by hashing while they fit in memory, and after that by sorting.

A group first just collects its rows' arguments. They go to its accumulators many at a time, so
that `sum` and `min` run in C.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, compress, groupby, islice, repeat
from operator import itemgetter
from typing import Any

from partiql.engine.executor.operators import Batches, Operator, exprs_text, located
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
from partiql.engine.expressions.aggregates import AGGREGATES, Accumulator, Inputs
from partiql.engine.expressions.analysis import as_key, may_be_time
from partiql.engine.expressions.bound import Field, SetCall
from partiql.engine.expressions.compiler import Program
from partiql.engine.expressions.evaluate import Row
from partiql.engine.values.model import TRUE, Args
from partiql.engine.values.order import distinct_keys
from partiql.engine.values.plain import MISSING
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr
from partiql.grammar.statements import Ordering

GroupState = list[Any]
"""A tuple of its key values, and then its rows' arguments, one after another."""

_WAITING_ROWS = 128 * BATCH


class _InOrder(Accumulator):
    """For `array_agg(x ORDER BY y)` and quantiles: sorts a group's rows for the real
    accumulator."""

    def __init__(self, call: _AggregateCall, budget: Budget) -> None:
        self._call = call
        self._budget = budget
        self._rows: list[Row] = []
        self._sorter: Sorter | None = None
        """Only a large group gets a sorter. Most groups are small, and there may be very many."""

    def add(self, *columns: Inputs) -> None:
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


class _AggregateCall:
    """One aggregate. Its columns are its arguments, its ORDER BY, and its FILTER's verdict."""

    def __init__(self, call: SetCall) -> None:
        self.call = call
        self.aggregate = AGGREGATES[call.name]
        arguments = call.arguments or (nodes.Constant(TRUE),)  # COUNT(*) counts a constant.
        self.arity = len(arguments)
        self.is_timed = call.distinct and any(map(may_be_time, call.arguments))
        terms = [Ordering(call.arguments[0])] if self.aggregate.of_sorted else call.order_by
        first = 0 if self.aggregate.of_sorted else self.arity
        self.order = [
            SortTerm(first + n, term.descending, bool(term.nulls_first))
            for n, term in enumerate(terms)
        ]
        self.exprs = [*arguments, *(as_key(term.expr) for term in terms if first)]
        self.width = len(self.exprs) + bool(call.filter)

    def code(self, program: Program) -> list[str]:
        if not self.call.filter:
            return list(map(program.value, self.exprs))
        # The arguments may fail on the other rows, as when the filter rules out a division by zero.
        first, passes = program.held(program.truth(self.call.filter))
        return [first, *(f"({program.value(e)} if {passes} else None)" for e in self.exprs)]


class _Folder:
    """Turns what groups have collected into the state of one aggregate, and that into results."""

    def __init__(self, call: _AggregateCall, place: int, width: int, budget: Budget) -> None:
        self._call, self.span = call, call.call.span
        self._slices = [slice(n, None, width) for n in range(place, place + call.width)]
        self._budget = budget
        self._seen = Tally(budget)
        self.states: dict[Hashable, Accumulator] = {}

    def fold(self, key: Hashable, group: GroupState, is_last: bool = False) -> Accumulator:
        """Feed the arguments that a group has collected to its accumulator."""
        call, state = self._call, self.states.pop(key, None)
        columns: Any = [group[part] for part in self._slices]
        if call.call.filter:
            passes, *columns = columns
            columns = [list(compress(column, passes)) for column in columns]
        if call.call.distinct:
            keys = distinct_keys(columns[: call.arity], call.is_timed)
            if is_last and not state:  # Going backwards, each key ends up with its first place.
                places = dict(zip(reversed(keys), reversed(range(len(keys))), strict=True))
                columns = [[column[n] for n in sorted(places.values())] for column in columns]
            else:
                firsts = self._seen.add_new([(key, own) for own in keys])
                columns = [list(compress(column, firsts)) for column in columns]
        state = state or (_InOrder(call, self._budget) if call.order else call.aggregate.start())
        if columns[0]:
            state.add(*columns)
        if not is_last:
            self.states[key] = state
        return state

    def results(self, keys: Sequence[Hashable], groups: Sequence[GroupState]) -> Iterable[Any]:
        call, at_once = self._call.call, self._call.aggregate.at_once
        if at_once and not (self.states or call.filter or call.distinct or call.order_by):
            columns = list(map(itemgetter(self._slices[0]), groups))
            if all(columns) and (results := at_once(columns)) is not None:
                return results
        with located(call.span):
            return [state.result() for state in map(self.fold, keys, groups, repeat(True))]


def _fold(entries: Collection[tuple[Hashable, GroupState]], folders: list[_Folder]) -> None:
    for folder in folders:
        with located(folder.span):
            for key, group in entries:
                folder.fold(key, group)
    for _, group in entries:
        del group[1:]


def _merged(late: Sorter, folders: list[_Folder]) -> Iterator[tuple[Hashable, GroupState]]:
    """Puts together the groups that found no room in memory, from their rows in key order."""
    for text, parts in groupby(chain.from_iterable(late.batches()), itemgetter(0)):
        key, group = (MISSING, text), next(parts)[1]  # No group in memory has such a key.
        for _, part in parts:  # noqa: B031
            group += part[1:]
            if len(group) > BATCH:
                _fold([(key, group)], folders)
        yield key, group


class Aggregate(Operator):
    """The output has the keys, then the number of the grouping set, if any, and then the calls."""

    input: Operator
    keys: list[Expr]
    calls: list[SetCall]
    output: list[Field]
    sets: Sequence[frozenset[int]] | None = None
    """For ROLLUP and its like: which keys each grouping has. The others are NULL there."""

    def fields(self) -> list[Field]:
        return self.output

    @cached_property
    def _calls(self) -> list[_AggregateCall]:
        return list(map(_AggregateCall, self.calls))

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
        codes = [code for call in self._calls for code in call.code(program)]
        return program.function(
            "rows, args, groups, overflow",
            "find = groups.get",
            f"for {program.row} in rows:",
            f" if (group := find(key := {key})) is None:",
            f"  group = [{values}]",
            "  if overflow is None: groups[key] = group",
            "  else: overflow.append((key, group))",
            f" group.append({codes[0]})" if len(codes) == 1 else f" group += [{', '.join(codes)}]",
        )

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        *places, end = accumulate([1, *(call.width for call in self._calls)])
        folders = list(map(_Folder, self._calls, places, repeat(end - 1), repeat(run.budget)))
        groups: dict[Hashable, GroupState] = {}
        # `waiting` counts the rows that no accumulator has seen. Once memory is full, the rows of
        # new groups go to the sorter `late`.
        memory, late, waiting = Reservation(run.budget), None, 0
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
                _fold(groups.items(), folders)
                waiting = 0
                memory.release()
                keys = islice(groups, 0, None, len(groups) // 64 + 1)
                sample = [[groups[key], *(f.states[key] for f in folders)] for key in keys]
                if not memory.grow(2 * footprint(sample, len(groups))):
                    late = late or Sorter([SortTerm(0)], run.budget)
        entries = chain((groups or self._totals()).items(), _merged(late, folders) if late else ())
        while some := list(islice(entries, late.chunk_rows if late else BATCH)):
            names, members = zip(*some, strict=True)
            labels = zip(*map(itemgetter(0), members), strict=True)
            columns = [[None if value is MISSING else value for value in own] for own in labels]
            results = [folder.results(names, members) for folder in folders]
            yield list(zip(*columns, *results, strict=True)) or [()]

    def _totals(self) -> dict[Hashable, GroupState]:
        """A grouping without keys has its one row even if there is no input."""
        if self.sets is None:
            return {} if self.keys else {(): [()]}
        return {n: [(*[None] * len(self.keys), n)] for n, own in enumerate(self.sets) if not own}

    def explain(self, args: Args) -> list[str]:
        lines = [f"Aggregate {exprs_text(self.calls, args)}".strip()]
        if self.sets is not None:
            sets = (f"({exprs_text((self.keys[n] for n in sorted(s)), args)})" for s in self.sets)
            return [*lines, f"grouping sets: {', '.join(sets)}"]
        return [*lines, f"group by: {exprs_text(self.keys, args)}"] if self.keys else lines
