"""Sorting: in memory, in runs on file that are merged, or keeping only the first rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from heapq import merge
from itertools import chain, islice
from operator import itemgetter
from typing import Any, NamedTuple

from partiql.engine.executor.operators import (
    Batches,
    Operator,
    compile_count,
    exprs_text,
    in_batches,
)
from partiql.engine.executor.run import Run
from partiql.engine.executor.spill import (
    BATCH,
    Budget,
    Reservation,
    SpillFile,
    footprint,
)
from partiql.engine.expressions.bound import ColumnRef, Field
from partiql.engine.expressions.evaluate import Row
from partiql.engine.expressions.operators import ORDERED_WITH
from partiql.engine.values.model import Args
from partiql.engine.values.order import are_own_sort_keys, sort_key, sort_keys
from partiql.engine.values.plain import UNKNOWNS
from partiql.grammar.nodes import Expr
from partiql.grammar.statements import Ordering

_FEWEST_PIECES = 32
_GROUP_ROWS = 10
_RUN_SHARE = 8
"""A merge holds a piece of every run, so those pieces are this much smaller than others."""


class SortTerm(NamedTuple):
    place: int
    """The position of the sorted value in a row."""
    descending: bool = False
    nulls_first: bool = False


def sort_terms(terms: Sequence[Ordering], layout: list[Field]) -> list[SortTerm]:
    """The binder has made each term a column."""
    places = [layout.index(term.expr.field) for term in terms if isinstance(term.expr, ColumnRef)]
    pairs = zip(places, terms, strict=True)
    return [SortTerm(place, term.descending, bool(term.nulls_first)) for place, term in pairs]


def sorted_rows(rows: list[Row], terms: Sequence[SortTerm]) -> list[Row]:
    """Rows that tie keep their order, so sorting by each term, the last first, sorts by all."""
    groups = [rows]
    if len(terms) > 1 and len(rows) > BATCH and (few := _few_groups(rows, terms[0].place)):
        groups, terms = [few[key] for key in sorted(few, reverse=terms[0].descending)], terms[1:]
    for term in reversed(terms):
        pick = itemgetter(term.place)
        kinds = set(map(type, map(pick, rows)))
        if are_own_sort_keys(kinds):
            groups = [sorted(group, key=pick, reverse=term.descending) for group in groups]
        else:
            groups = [_sorted_by_keys(group, term, kinds - UNKNOWNS) for group in groups]
    return groups[0] if len(groups) == 1 else list(chain.from_iterable(groups))


def _sorted_by_keys(rows: list[Row], term: SortTerm, kinds: set[type]) -> list[Row]:
    nulls = [row for row in rows if type(row[term.place]) in UNKNOWNS]
    rows = [row for row in rows if type(row[term.place]) not in UNKNOWNS] if nulls else rows
    keys = sort_keys([row[term.place] for row in rows], kinds)
    order = sorted(range(len(rows)), key=keys.__getitem__, reverse=term.descending)
    rows = list(map(rows.__getitem__, order))
    return nulls + rows if term.nulls_first else rows + nulls


def _few_groups(rows: list[Row], place: int) -> dict[Any, list[Row]] | None:
    """The rows grouped by one column, or None unless that has few values, all text or all ints.

    Sorting each group, such as each buyer's orders, takes far fewer comparisons than one big sort.
    """
    groups: dict[Any, list[Row]] = defaultdict(list)
    kind = type(rows[0][place])
    for batch in in_batches(rows):
        values = [row[place] for row in batch]
        if kind not in (str, int) or set(map(type, values)) != {kind}:
            return None
        for value, row in zip(values, batch, strict=True):
            groups[value].append(row)
        if len(groups) > len(rows) // _GROUP_ROWS:
            return None
    return groups


class _Descending:
    __slots__ = ("key",)

    def __init__(self, key: Any) -> None:
        self.key = key

    def __eq__(self, other: Any) -> bool:
        return bool(self.key == other.key)

    def __lt__(self, other: _Descending) -> bool:
        return bool(other.key < self.key)


class Sorter:
    """Takes rows in batches, and gives them back in order."""

    def __init__(self, terms: Sequence[SortTerm], budget: Budget) -> None:
        self._terms = terms
        self._reservation = Reservation(budget)
        self._file: SpillFile | None = None
        self._runs = 0
        self.chunk_rows = BATCH
        """How many rows a merge may hold at once, going by their size."""
        self.rows: list[Row] = []

    def add(self, rows: list[Row]) -> None:
        if self.rows and not self._reservation.grow(size := footprint(rows)):
            self.chunk_rows = self._reservation.budget.rows_per_chunk(len(rows), size)
            self._write_run()
        self.rows += rows

    def keep_first(self, count: int) -> None:
        """Sort what is in memory, and drop all but its first rows."""
        self.rows = sorted_rows(self.rows, self._terms)[:count]
        self._reservation.release()
        self._reservation.grow(footprint(self.rows))

    def _write_run(self) -> None:
        self._file = self._file or SpillFile()
        # The merge holds a piece of every run at once, so even a short run has many pieces.
        size = max(1, min(self.chunk_rows // _RUN_SHARE, len(self.rows) // _FEWEST_PIECES))
        pieces = in_batches(sorted_rows(self.rows, self._terms), size)
        self._file.add((self._runs, piece) for piece in pieces)
        self.rows, self._runs = [], self._runs + 1
        self._reservation.release()

    def batches(self) -> Iterator[list[Row]]:
        if self._file is None:
            self.rows = sorted_rows(self.rows, self._terms)
            yield from in_batches(self.rows)
            return
        self._write_run()
        runs = [chain.from_iterable(self._file.find(number)) for number in range(self._runs)]
        merged = merge(*runs, key=self._merge_key)
        while rows := list(islice(merged, self.chunk_rows)):
            yield rows

    def _merge_key(self, row: Row) -> list[Any]:
        key: list[Any] = []
        for place, descending, nulls_first in self._terms:
            if type(value := row[place]) in UNKNOWNS:
                key += (-1 if nulls_first else 1, 0)
            else:
                key += (0, _Descending(sort_key(value)) if descending else sort_key(value))
        return key


class Sort(Operator):
    input: Operator
    terms: list[Ordering]

    @cached_property
    def _terms(self) -> list[SortTerm]:
        return sort_terms(self.terms, self.layout)

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        sorter = Sorter(self._terms, run.budget)
        for batch in self.input.rows(run):
            sorter.add(batch)
        yield from sorter.batches()

    def explain(self, args: Args) -> list[str]:
        return [f"{type(self).__name__} {exprs_text(self.terms, args)}"]


class TopN(Sort):
    """A sort of which a LIMIT above takes only the first rows."""

    limit: Expr
    offset: Expr | None

    @cached_property
    def _counts(self) -> list[Callable[[Args], int | None]]:
        return [compile_count("LIMIT", self.limit), compile_count("OFFSET", self.offset)]

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        if not (keep := self._counts[0](run)):
            yield from super().rows(run)
            return
        keep += self._counts[1](run) or 0
        sorter, first, last_kept = Sorter(self._terms, run.budget), self._terms[0], None
        for batch in self.input.rows(run):
            sorter.add(batch if last_kept is None else _not_after(batch, first, last_kept))
            if len(sorter.rows) >= max(2 * keep, 64):
                sorter.keep_first(keep)
                last_kept = sorter.rows[-1][first.place]
        yield from sorter.batches()


def _not_after(rows: list[Row], term: SortTerm, last: Any) -> list[Row]:
    """Leaves out rows that surely sort after the value `last`."""
    place, alike = term.place, ORDERED_WITH[type(last)]
    dropped = UNKNOWNS if alike and not term.nulls_first else ()
    if term.descending:
        return [
            r
            for r in rows
            if (r[place] >= last if type(r[place]) in alike else type(r[place]) not in dropped)
        ]
    return [
        r
        for r in rows
        if (r[place] <= last if type(r[place]) in alike else type(r[place]) not in dropped)
    ]
