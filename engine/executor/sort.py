"""Sorting: in memory, in runs on file that are merged, or keeping only the first rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from heapq import merge
from itertools import islice
from typing import Any

from partiql.engine.executor.nearest import VectorSearch
from partiql.engine.executor.operators import (
    Batches,
    Context,
    Operator,
    Records,
    in_batches,
    plain_names,
    rows_of,
)
from partiql.engine.executor.scan import Scan
from partiql.engine.executor.spill import (
    BATCH,
    VALUE_BYTES,
    Budget,
    Reservation,
    SpillFile,
    footprint,
    rows_per_chunk,
)
from partiql.engine.expressions.bound import Column
from partiql.engine.expressions.evaluate import ColumnGetter, Predicate, compile_column
from partiql.engine.storage.records import (
    decode_columns,
    decode_in_pieces,
)
from partiql.engine.tables.backend import Cutoff
from partiql.engine.values.model import Args, Value
from partiql.engine.values.order import bare_keys, sort_key, sort_keys
from partiql.grammar.nodes import Compare, Constant, Not, Path, all_of, conjuncts
from partiql.grammar.printer import to_sql
from partiql.grammar.statements import Ordering

Columns = list[list[Value | None]]
"""For each sort term, its value in each row."""

_RUN_SHARE = 8
"""A merge holds a piece of every run, so those pieces are this much smaller than others."""
_PIECE = 128


def sorted_places(terms: Sequence[Ordering], columns: Columns, length: int) -> list[int]:
    """The positions of the rows, in order. Rows that tie keep theirs."""
    places = list(range(length))
    for term, column in zip(reversed(terms), reversed(columns), strict=True):
        if (keys := bare_keys(column)) is not None:
            places.sort(key=keys.__getitem__, reverse=term.descending)
            continue
        following = iter(sort_keys([value for value in column if value and "NULL" not in value]))
        keys = [next(following) if v and "NULL" not in v else None for v in column]
        nulls = [place for place in places if keys[place] is None]
        places = [place for place in places if keys[place] is not None]
        places.sort(key=keys.__getitem__, reverse=term.descending)
        places = nulls + places if nulls_first(term) else places + nulls
    return places


def nulls_first(term: Ordering) -> bool:
    return term.descending if term.nulls_first is None else term.nulls_first


class _Descending:
    __slots__ = ("key",)

    def __init__(self, key: Any) -> None:
        self.key = key

    def __eq__(self, other: Any) -> bool:
        return bool(self.key == other.key)

    def __lt__(self, other: _Descending) -> bool:
        return bool(other.key < self.key)


class Sorter:
    """Takes rows with their sort values, and gives both back in order."""

    def __init__(self, terms: Sequence[Ordering], budget: Budget) -> None:
        self._terms = terms
        self._reservation = Reservation(budget)
        self._file = SpillFile()
        self._runs: list[list[int]] = []
        self._chunk_rows = BATCH
        self.rows: list[Any] = []
        self.columns: Columns = [[] for _ in terms]

    def add(self, rows: list[Any], columns: Columns, size: int = 0) -> None:
        """A row may be anything that can be pickled. `size` is their footprint, if it is known."""
        if self.rows and not self._reservation.grow(size := size or footprint(rows)):
            self._chunk_rows = rows_per_chunk(len(self.rows), self._reservation.size - size)
            self._write_run()
        self.rows += rows
        for held, column in zip(self.columns, columns, strict=True):
            held += column

    def keep_first(self, count: int | None = None) -> None:
        """Sort what is in memory, and drop all but its first rows."""
        places = sorted_places(self._terms, self.columns, len(self.rows))[:count]
        if len(places) < len(self.rows):
            kept = self._reservation.size * len(places) // len(self.rows)
            self._reservation.release()
            self._reservation.grow(kept)
        self.rows = list(map(self.rows.__getitem__, places))
        self.columns = [list(map(column.__getitem__, places)) for column in self.columns]

    def _write_run(self) -> None:
        self.keep_first()
        entries = zip(self.rows, *self.columns, strict=True)
        size = max(1, self._chunk_rows // _RUN_SHARE)
        chunks = iter(lambda: list(islice(entries, size)), [])
        self._runs.append(list(map(self._file.write, chunks)))
        self.rows, self.columns = [], [[] for _ in self._terms]
        self._reservation.release()

    def rows_in_order(self) -> Iterator[list[Any]]:
        """As `batches`, without the sort values."""
        if self._runs:
            return (rows for rows, _ in self.batches())
        places = sorted_places(self._terms, self.columns, len(self.rows))
        return (list(map(self.rows.__getitem__, some)) for some in in_batches(places))

    def batches(self) -> Iterator[tuple[list[Any], Columns]]:
        if not self._runs:
            self.keep_first()
            for start in range(0, len(self.rows), BATCH):
                part = slice(start, start + BATCH)
                yield self.rows[part], [column[part] for column in self.columns]
            return
        self._write_run()
        runs = [(e for position in run for e in self._file.read(position)) for run in self._runs]
        merged = merge(*runs, key=self._merge_key)
        while entries := list(islice(merged, self._chunk_rows)):
            rows, *columns = map(list, zip(*entries, strict=True))
            yield rows, columns

    def _merge_key(self, entry: tuple[Any, ...]) -> list[Any]:
        key: list[Any] = []
        for term, value in zip(self._terms, entry[1:], strict=True):
            if not value or "NULL" in value:
                key += (-1 if nulls_first(term) else 1, 0)
            else:
                key += (0, _Descending(sort_key(value)) if term.descending else sort_key(value))
        return key


class Sort(Operator):
    input: Operator
    terms: list[Ordering]
    top: bool = False
    """Whether a Limit above takes its rows one for one, so that only the first need be kept."""

    @cached_property
    def _columns(self) -> list[ColumnGetter]:
        return [compile_column(term.expr) for term in self.terms]

    @cached_property
    def _names(self) -> tuple[str, ...] | None:
        """The attributes that it sorts by, if it can take them from the records of a scan."""
        is_above_scan = isinstance(self.input, Scan) and not self.top
        return plain_names(term.expr for term in self.terms) if is_above_scan else None

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        if ordered := self.records(context):
            return (list(zip(piece)) for some in ordered for piece in decode_in_pieces(some))
        used = self.input.attributes if isinstance(self.input, Scan) else None
        if self._names and used is not None and (batches := self.input.records(context)):
            return _sort_columns(Sorter(self.terms, context.budget), batches, self._names, used)
        return self._sort_rows(wanted if self.top else None, context)

    def records(self, context: Context) -> Records | None:
        """Whole items are held as records, which are smaller, and which the collector ignores."""
        is_whole = isinstance(self.input, Scan) and self.input.attributes is None
        if self._names and is_whole and (batches := self.input.records(context)):
            return _sort_records(Sorter(self.terms, context.budget), batches, self._names)
        return None

    def _sort_rows(self, keep: int | None, context: Context) -> Batches:
        sorter, cutoff, scan = Sorter(self.terms, context.budget), Cutoff(), self.input
        enough = max(2 * (keep or 0), 64)
        if isinstance(scan, VectorSearch):
            batches = scan.rows(context, keep)
        elif keep and isinstance(scan, Scan):
            scan = scan.for_run(context)
            # A small first batch sets the cutoff early, but remotely it would cost a request.
            first = enough if context.backend.is_local else None
            batches = scan.as_rows(context, scan.items_for(context, (context,), first, cutoff))
        else:
            batches = self.input.rows(context)
        for batch in filter(None, batches):
            sorter.add(batch, [get(batch, context) for get in self._columns])
            if keep and len(sorter.rows) >= enough:
                sorter.keep_first(keep)
                cutoff.predicate = self._not_after(scan, sorter.columns[0][-1])
        yield from sorter.rows_in_order()

    def _not_after(self, scan: Operator, last: Value | None) -> Predicate | None:
        """What the scan below must pass, of the items that might come before the last one kept."""
        term = self.terms[0]
        if not (last and isinstance(scan, Scan) and isinstance(term.expr, Column)):
            return None
        if scan.qualifier or not term.expr.steps:
            return None
        path = Path(str(term.expr.steps[0]), term.expr.steps[1:])
        after = Compare("<" if term.descending else ">", path, Constant(last))
        return Predicate(all_of([*conjuncts(scan.filter), Not(after)]))

    def explain(self, args: Args) -> list[str]:
        return [
            f"{'TopN' if self.top else 'Sort'} {', '.join(to_sql(t, args) for t in self.terms)}"
        ]


def _sort_records(sorter: Sorter, batches: Records, terms: tuple[str, ...]) -> Records:
    for records in batches:
        size = 2 * sum(map(len, records)) + VALUE_BYTES * len(terms) * len(records)
        sorter.add(records, decode_columns(records, terms), size)
    yield from sorter.rows_in_order()


def _sort_columns(
    sorter: Sorter, batches: Records, terms: tuple[str, ...], used: frozenset[str]
) -> Batches:
    """A few attributes of each item are held as a tuple of their values."""
    names = (*terms, *sorted(used.difference(terms)))
    for records in batches:
        columns = decode_columns(records, names)
        sorter.add(list(zip(*columns, strict=True)), columns[: len(terms)])
    for rows in sorter.rows_in_order():
        for piece in in_batches(rows, _PIECE):
            yield rows_of(zip(names, zip(*piece, strict=True), strict=True), len(piece))
