"""Joins. They differ only in how they find a row's candidates on the other side."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from heapq import merge
from itertools import accumulate, chain, count, groupby, repeat
from operator import itemgetter
from typing import Any

from msgspec import Struct

from partiql.engine.executor.operators import Batches, Operator, condition_text
from partiql.engine.executor.run import Run
from partiql.engine.executor.scan import KeyQuery, Sought
from partiql.engine.executor.spill import BATCH, HashTable, Spool
from partiql.engine.expressions.bound import VALUE, Field
from partiql.engine.expressions.compiler import Program
from partiql.engine.expressions.evaluate import (
    OverBatch,
    Row,
    compile_column,
    compile_join_keys,
    compile_rows,
    once_per_run,
    remembered,
)
from partiql.engine.expressions.operators import is_unknown, members_of
from partiql.engine.values.model import Args
from partiql.engine.values.order import hash_key, hash_keys, sort_key
from partiql.engine.values.plain import MISSING
from partiql.grammar.nodes import Expr
from partiql.grammar.printer import to_sql
from partiql.grammar.tokens import quote_name

Candidates = Iterable[Iterable[Row] | None]
"""For each row of a batch, the rows of the other side that it may match."""
WithTables = Iterator[tuple[list[Row], HashTable[Row]]]

READ_AHEAD = 32 * BATCH
"""How many rows of the left side a join may hold, to learn which keys it needs of the right."""
_NUMBER = Field()
"""In a RIGHT or FULL join, each row of the right side is numbered, so that matches can be noted."""
_KEY_TEXTS = {"has": "{1} IN {0}", "in": "{0} IN {1}"}
_serial_numbers = count()
_LOWEST, _HIGHEST = (-1,), (99,)
"""These sort before and after every `sort_key`, and stand for the open end of an interval."""


class Pairing(Operator, kw_only=True):
    """Extends each row of `left` by those of its candidates that pass `terms`."""

    left: Operator
    kind: str = "INNER"
    """Or LEFT, RIGHT or FULL."""
    terms: list[Expr] = []  # noqa: RUF012
    output: list[Field] | None = None

    def added(self) -> list[Field]:
        """The fields of a candidate."""
        raise NotImplementedError

    def fields(self) -> list[Field]:
        return [*self.left.layout, *self.added()] if self.output is None else self.output

    @cached_property
    def _pair(self) -> Callable[..., Batches]:
        own, added = self.left.layout, self.added()
        added = [*added, _NUMBER] if self.kind in ("RIGHT", "FULL") else added
        program = Program([*own, *added], yields=True)
        test = " and ".join(map(program.truth, self.terms)) or "True"
        emit = f"found.append({program.variables(self.layout)})"
        keeps_unmatched = self.kind in ("LEFT", "FULL")
        body = [
            "found = []",
            f"for {program.variables(own)}, others in zip(rows, candidates):",
            " is_unmatched = True" if keeps_unmatched else " pass",
            f" for {program.variables(added)} in others or ():",
            f"  if {test}:",
            f"   {emit}",
            *["   is_unmatched = False"] * keeps_unmatched,
            *([f"   matched[{program.variable(_NUMBER)}] = 1"] if _NUMBER in added else []),
            "   if len(found) >= most:",
            "    yield found",
            "    found = []",
        ]
        if keeps_unmatched:
            body += [" if is_unmatched:", f"  {program.variables(added)} = padding", f"  {emit}"]
        padding = f"padding = (MISSING,) * {len(added):d}"
        return program.function(
            "rows, candidates, args, most, matched", padding, *body, "yield found"
        )

    def _described(self, title: str, args: Args) -> list[str]:
        title = title if self.kind == "INNER" else self.kind.title() + title
        return [title, *([f"filter: {condition_text(self.terms, args)}"] if self.terms else [])]


class Unnest(Pairing, kw_only=True):
    """A row for each member of a value, with its position. `form` is Unnest or Unpivot."""

    value: Expr
    alias: str
    form: str
    member: Field
    position: Field

    def added(self) -> list[Field]:
        return [self.position, self.member]

    @cached_property
    def _values(self) -> OverBatch:
        return compile_column(self.value, self.left.layout)

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        members = _unnested if self.form == "Unnest" else _unpivoted
        for batch in self.left.rows(run, wanted):
            yield from self._pair(batch, map(members, self._values(batch, run)), run, BATCH, None)

    def explain(self, args: Args) -> list[str]:
        title = f"{self.form} {to_sql(self.value, args)} AS {quote_name(self.alias)}"
        return self._described(title, args)


def unnested_members(value: Any) -> list[Any]:
    """Any value but a list or a set counts as one member, and NULL as none."""
    if (members := members_of(value)) is None:
        return [] if is_unknown(value) else [value]
    return members


def _unnested(value: Any) -> Iterable[Row]:
    return enumerate(unnested_members(value))


def _unpivoted(value: Any) -> Iterable[Row]:
    """As in the PartiQL standard, any value but a map counts as the one member `_1`."""
    return value.items() if type(value) is dict else [] if value is MISSING else [(VALUE, value)]


class LateralJoin(Pairing, kw_only=True):
    """Runs a subquery again for each row, with `slots` set to that row's `bindings`."""

    right: Operator
    bindings: list[Expr]
    slots: Sequence[int]

    def added(self) -> list[Field]:
        return self.right.layout

    @cached_property
    def _bindings(self) -> OverBatch:
        return compile_rows(self.bindings, self.left.layout)

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        def candidates(values: Row) -> Iterator[Row]:
            for slot, value in zip(self.slots, values, strict=True):
                run[slot] = value
            return chain.from_iterable(self.right.rows(run))

        for batch in self.left.rows(run, wanted):
            yield from self._pair(
                batch, map(candidates, self._bindings(batch, run)), run, BATCH, None
            )

    def explain(self, args: Args) -> list[str]:
        return self._described("LateralJoin", args)


class Join(Pairing, kw_only=True):
    """Reads the right side once, and matches on the keys. With none, every pair is tried."""

    right: Operator
    depends_on: Sequence[int] = ()
    """The slots that the right side reads. While they stay the same, it is not read again, so a
    correlated subquery that starts with this join reads its table once."""
    left_keys: list[Expr] = []  # noqa: RUF012
    right_keys: list[Expr] = []  # noqa: RUF012
    key_tests: Sequence[str] = ()
    """For each pair of keys, "=", "same" for IS NOT DISTINCT FROM, "has" if the left one is a list
    with the right one among its members, or "in" for the reverse."""
    by_any_key: bool = False
    """Whether one pair of keys is enough to find a candidate, as for `a.email = b.email OR
    a.phone = b.phone`. Only then may keys be lists."""
    sieve: int | None = None
    """If set, the scan on the right drops each item whose value for this key no left row has."""

    def added(self) -> list[Field]:
        return self.right.layout

    @cached_property
    def _left_keys(self) -> OverBatch:
        return self._compile_keys(self.left_keys, "has", self.left.layout)

    @cached_property
    def _right_keys(self) -> OverBatch:
        return self._compile_keys(self.right_keys, "in", self.right.layout)

    def _compile_keys(self, keys: list[Expr], of_list: str, layout: list[Field]) -> OverBatch:
        if self.by_any_key:
            return _compile_all_keys(keys, [test == of_list for test in self.key_tests], layout)
        return compile_join_keys(keys, [test == "same" for test in self.key_tests], layout)

    def _fill(self, table: HashTable[Row], batches: Batches, run: Run, numbers: Any = None) -> Any:
        for batch in filter(None, batches):
            keys = self._right_keys(batch, run)
            rows = [(*row, next(numbers)) for row in batch] if numbers else batch
            if self.by_any_key:  # A row goes under all its keys, with a number for `_each_once`.
                numbered = zip(keys, zip(_serial_numbers, rows, strict=False), strict=True)
                keys, rows = [*chain.from_iterable(keys)], [r for own, r in numbered for _ in own]
            table.add(keys, rows)
        return table

    def _candidates(self, table: HashTable[Row], batch: list[Row], run: Run) -> Candidates:
        keys, find = self._left_keys(batch, run), table.find
        return (_each_once(map(find, own)) for own in keys) if self.by_any_key else map(find, keys)

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        if self.kind in ("RIGHT", "FULL"):
            yield from self._rows_with_unmatched(run)
            return
        batches, only = filter(None, self.left.rows(run, wanted)), None
        if self.sieve is not None and wanted is None:
            batches, only = self._read_ahead(batches, self.sieve, run)
        for batch, table in self._with_tables(batches, only, run):
            candidates = self._candidates(table, batch, run)
            yield from self._pair(batch, candidates, run, table.batch_size, None)

    def _read_ahead(self, batches: Batches, key: int, run: Run) -> tuple[Any, Sought | None]:
        """The left side's rows and, if they are few enough to hold, their values of a key."""
        held: Spool[Row] = Spool(run.budget)
        left, right = (keys[key].field for keys in (self.left_keys, self.right_keys))  # type: ignore[attr-defined]
        for batch in batches:
            held.extend(batch)
            if len(held) > READ_AHEAD or held.is_spilled:
                return chain(held.batches(), batches), None
        values = list(map(itemgetter(self.left.layout.index(left)), held))
        return held.batches(), Sought(right.path, set(hash_keys([values], len(values))))

    def _with_tables(self, batches: Batches, only: Sought | None, run: Run) -> WithTables:
        """Each batch of the left side, with a table in which its matches are."""
        return self._with_table_of(self.right, batches, only, run)

    def _with_table_of(self, right: Any, batches: Any, only: Sought | None, run: Run) -> WithTables:
        def fill() -> Any:
            rows = right.rows(run, None, only) if only else right.rows(run)
            return self._fill(HashTable(run.budget), rows, run)

        if first := next(batches, None):  # Without a row on the left, the right is never read.
            table = fill() if only else remembered(run, self, self.depends_on, fill)
            yield from zip(chain([first], batches), repeat(table))

    def _rows_with_unmatched(self, run: Run) -> Batches:
        others = Spool(run.budget, self.right.rows(run))
        table = self._fill(HashTable(run.budget), others.batches(), run, count())
        matched = bytearray(len(others))
        for batch in filter(None, self.left.rows(run)):
            candidates = self._candidates(table, batch, run)
            yield from self._pair(batch, candidates, run, table.batch_size, matched)
        flags, added = iter(matched), self.right.layout
        places = [added.index(field) if field in added else None for field in self.layout]
        for batch in others.batches():
            unmatched = [row for row in batch if not next(flags)]
            yield [tuple([MISSING if n is None else row[n] for n in places]) for row in unmatched]

    def explain(self, args: Args) -> list[str]:
        on = (" OR " if self.by_any_key else " AND ").join(
            _KEY_TEXTS.get(test, "{1} = {0}").format(to_sql(left, args), to_sql(right, args))
            for left, test, right in zip(self.left_keys, self.key_tests, self.right_keys)  # noqa: B905
        )
        title = type(self).__name__
        if type(self) is Join:
            title = "HashJoin" if on else "NestedLoopJoin"
        return self._described(f"{title} ON {on}" if on else title, args)


def _compile_all_keys(exprs: list[Expr], are_lists: list[bool], layout: list[Field]) -> OverBatch:
    """A function that gives each row a set of keys: one for each value, or member of a list."""
    compute = compile_rows(exprs, layout)

    def keys_of(row: Row) -> set[Hashable]:
        return {
            (place, hash_key(member))
            for place, value in enumerate(row)
            for member in (members_of(value) or () if are_lists[place] else (value,))
            if not is_unknown(member)
        }

    return lambda rows, run: list(map(keys_of, compute(rows, run)))


def _each_once(found: Iterable[Iterable[Any] | None]) -> Iterator[Row]:
    """Merges the numbered rows that were found under several keys."""
    merged = merge(*filter(None, found), key=itemgetter(0))
    return (next(copies)[1] for _, copies in groupby(merged, itemgetter(0)))


class RangeJoin(Join, kw_only=True):
    """A join on BETWEEN or `<`, by binary search.

    In `e.at BETWEEN s.start AND s.stop`, each `s` spans an interval and each `e` a point. With `<`,
    an interval is open at one end. A row's candidates are the rows whose interval meets its own.
    """

    ends: tuple[Expr | None, Expr | None, Expr | None, Expr | None]
    """The low and the high end on the left, and then on the right."""

    @cached_property
    def _ends(self) -> list[Callable[[list[Row], Run], list[Any]]]:
        def compiled(expr: Expr | None, side: Operator, open_end: Any) -> Any:
            if expr is None:
                return lambda rows, run: [open_end] * len(rows)
            values = compile_column(expr, side.layout, reports=False)
            return lambda rows, run: list(map(sort_key, values(rows, run)))

        sides = (self.left, self.left, self.right, self.right)
        return list(map(compiled, self.ends, sides, (_LOWEST, _HIGHEST) * 2))

    @cached_property
    def _indexes(self) -> Callable[[Run], dict[Hashable, Any]]:
        return once_per_run(lambda run: {}, self.depends_on)

    def _candidates(self, table: HashTable[Row], batch: list[Row], run: Run) -> Candidates:
        if table.is_spilled:
            yield from super()._candidates(table, batch, run)
            return
        indexes, (lows, highs) = self._indexes(run), (end(batch, run) for end in self._ends[:2])
        for key, low, high in zip(self._left_keys(batch, run), lows, highs, strict=True):
            if key not in indexes:
                indexes[key] = self._index(table.in_memory.get(key, []), run)
            rows, starts, reach = indexes[key]
            yield rows[bisect_left(reach, low) : bisect_right(starts, high)]

    def _index(self, rows: list[Row], run: Run) -> tuple[list[Row], list[Any], list[Any]]:
        """The rows by their low ends, those ends, and the highest end of any row so far."""
        ends = (end(rows, run) for end in self._ends[2:])
        entries = sorted(zip(*ends, rows, strict=True), key=itemgetter(0, 1))
        reach = list(accumulate(map(itemgetter(1), entries), max))
        return list(map(itemgetter(2), entries)), list(map(itemgetter(0), entries)), reach


class _Lookups(Struct):
    found: HashTable[Row]
    keys: set[Hashable] | None
    """The keys that have been looked up; None once the join has turned to a scan."""


class LookupJoin(Join, kw_only=True):
    """Reads only the keys or ranges of the right side that the left rows name.

    Once those prove to be so many that a scan is cheaper, it goes on as a plain hash join.
    """

    slots: Sequence[int | None]
    """For each join key, the slot that hands its value to the lookup. None if it is only
    compared."""

    @cached_property
    def _key_values(self) -> OverBatch:
        """The values that the right side takes in its slots."""
        pairs = zip(self.left_keys, self.slots, strict=True)
        return compile_rows([key for key, slot in pairs if slot is not None], self.left.layout)

    @cached_property
    def _progress(self) -> Callable[[Run], _Lookups]:
        return once_per_run(lambda run: _Lookups(HashTable(run.budget), set()), self.depends_on)

    def _with_tables(self, batches: Batches, only: Sought | None, run: Run) -> WithTables:
        access, progress = self.right, self._progress(run)
        assert isinstance(access, KeyQuery)
        for batch in batches:
            if progress.keys is not None:
                new = self._new_keys(batch, progress.keys, run)
                progress.keys.update(new)
                count = max(len(progress.keys), len(only.values) if only else 0)
                if run.derived.get(access.read) is None and not access.are_too_many(count, run):
                    self._look_up(access, new.values(), progress.found, run)
                    yield batch, progress.found
                    continue
                progress.keys, progress.found = None, HashTable(run.budget)
            yield from self._with_table_of(access.whole_scan, chain([batch], batches), only, run)

    def _new_keys(self, batch: list[Row], done: set[Hashable], run: Run) -> dict[Hashable, Row]:
        rows = self._key_values(batch, run)
        if self.by_any_key:  # It has one key, which is a list.
            rows = [(member,) for (value,) in rows for member in members_of(value) or ()]
        keys = hash_keys(list(zip(*rows, strict=True)), len(rows))
        return {key: row for key, row in zip(keys, rows, strict=True) if key not in done}

    def _look_up(
        self, access: KeyQuery, keys: Iterable[Row], found: HashTable[Row], run: Run
    ) -> None:
        def bindings() -> Iterator[Run]:
            for key in keys:
                for slot, value in zip(slots, key, strict=True):
                    run[slot] = value
                yield run

        slots = [slot for slot in self.slots if slot is not None]
        self._fill(found, access.rows_in(run, access.chunks_for(run, bindings(), None)), run)
