"""The operators that add a source's item to each row."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, count, islice
from typing import Any, NamedTuple

from partiql.engine.executor.operators import VALUE, Batches, Context, Operator, Row
from partiql.engine.executor.scan import KeyLookup, Scan
from partiql.engine.executor.spill import BATCH, HashTable, Spool
from partiql.engine.expressions.bound import UNMATCHED, Outer
from partiql.engine.expressions.evaluate import (
    ColumnGetter,
    Getter,
    Test,
    compile_column,
    compile_condition,
    compile_value,
    once_per_run,
)
from partiql.engine.values.model import NULL, Args, Item, Value, members_of
from partiql.engine.values.order import identities
from partiql.grammar.nodes import Expr
from partiql.grammar.printer import to_sql
from partiql.grammar.tokens import quote_name

POSITION = "_2"
"""The name under which an unnested member's item holds what AT names."""

_NO_MATCH = (UNMATCHED,)


class Join(Operator):
    input: Operator
    kind: str
    """INNER, LEFT, RIGHT or FULL."""
    condition: Expr | None

    @cached_property
    def _test(self) -> Test | None:
        return compile_condition(self.condition) if self.condition else None

    def _joined(
        self,
        context: Context,
        pairs: Iterable[tuple[Row, Iterable[Row]]],
        batch_size: int = BATCH,
        on_match: Callable[[Any], object] | None = None,
    ) -> Batches:
        """Extend each row by those of its candidates that pass the condition."""
        test, keeps_unmatched = self._test, self.kind in ("LEFT", "FULL")
        batch: list[Row] = []
        for row, candidates in pairs:
            is_matched = False
            for candidate in candidates:
                joined = row + candidate
                if test is None or test(joined, context):
                    is_matched = True
                    batch.append(on_match(joined) if on_match else joined)  # type: ignore[arg-type]
                    if len(batch) >= batch_size:
                        yield batch
                        batch = []
            if keeps_unmatched and not is_matched:
                batch.append(row + _NO_MATCH)
        yield batch

    def _described(self, title: str, args: Args) -> list[str]:
        title = title if self.kind == "INNER" else self.kind.title() + title
        return [title, *([f"filter: {to_sql(self.condition, args)}"] if self.condition else [])]


class Unnest(Join):
    """A row for each member of a value. `form` is Unnest, Unpivot, or Let for the value itself."""

    value: Expr
    alias: str
    form: str

    @cached_property
    def _get(self) -> Getter:
        return compile_value(self.value)

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        get, members = self._get, _MEMBERS[self.form]
        for batch in self.input.rows(context, wanted):
            yield from self._joined(context, ((r, zip(members(get(r, context)))) for r in batch))

    def explain(self, args: Args) -> list[str]:
        title = f"{self.form} {to_sql(self.value, args)} AS {quote_name(self.alias)}"
        return self._described(title, args)


def _unnested(value: Value | None) -> Iterator[Item]:
    """Any value but a list or a set counts as one member, and NULL as none."""
    if (members := members_of(value)) is None:
        members = [value] if value and value != NULL else []
    return ({VALUE: member, POSITION: {"N": str(n)}} for n, member in enumerate(members))


def _unpivoted(value: Value | None) -> Iterator[Item]:
    """As in the PartiQL standard, any value but a map counts as the one member `_1`."""
    members = value.get("M", {VALUE: value}) if value else {}
    return ({VALUE: member, POSITION: {"S": name}} for name, member in members.items())


_MEMBERS: dict[str, Callable[[Value | None], Iterable[Item]]] = {
    "Unnest": _unnested,
    "Unpivot": _unpivoted,
    "Let": lambda value: [{VALUE: value} if value else {}],
}


class LateralJoin(Join):
    """Runs a subquery again for each row, with `slots` set to that row's `bindings`."""

    other: Operator
    bindings: list[Expr]
    slots: list[int]

    @cached_property
    def _getters(self) -> list[tuple[int, Getter]]:
        return list(zip(self.slots, map(compile_value, self.bindings), strict=True))

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        def candidates(row: Row) -> Iterator[Row]:
            for slot, get in self._getters:
                context[slot] = get(row, context)
            return chain.from_iterable(self.other.rows(context))

        for batch in self.input.rows(context, wanted):
            yield from self._joined(context, ((row, candidates(row)) for row in batch))

    def explain(self, args: Args) -> list[str]:
        return self._described("LateralJoin", args)


class _Probes(NamedTuple):
    """What a batch of rows looks for on the other side: the values, and their keys."""

    columns: list[list[Value | None]]
    keys: Sequence[Hashable]
    counts: list[int] | None = None
    """How many of them belong to each row; None for one each."""


class HashJoin(Join):
    """Reads the other side once, and matches on the equalities. With none, every pair is tried."""

    other: Operator
    own_keys: list[Expr]
    other_keys: list[Expr]
    by_members: bool = False
    """Whether its one own key is a list of distinct values, each of which is looked for."""
    width: int = 0
    """How many items a row of the input has."""
    depends_on: Sequence[Outer] = ()
    """The slots that the other side reads. While they stay the same, it is not read again, so a
    correlated subquery that starts with this join reads its table once."""

    @cached_property
    def _own_columns(self) -> list[ColumnGetter]:
        return list(map(compile_column, self.own_keys))

    @cached_property
    def _other_columns(self) -> list[ColumnGetter]:
        return list(map(compile_column, self.other_keys))

    @cached_property
    def _table(self) -> Callable[[Args], HashTable[Row]]:
        def build(context: Any) -> HashTable[Row]:
            return self._fill(HashTable(context.budget), self.other.rows(context), context)

        return once_per_run(build, *self.depends_on)

    def _fill(self, table: HashTable[Row], batches: Batches, context: Context) -> HashTable[Row]:
        for batch in filter(None, batches):
            table.add(
                _join_keys([get(batch, context) for get in self._other_columns], len(batch)), batch
            )
        return table

    def _probe(
        self,
        context: Context,
        table: HashTable[Row],
        batch: list[Row],
        probes: _Probes,
        on_match: Callable[[Any], object] | None = None,
    ) -> Batches:
        found: Iterator[Iterable[Row]] = map(table.find, probes.keys)
        if probes.counts is not None:
            each = found
            found = (chain.from_iterable(islice(each, n)) for n in probes.counts)
        return self._joined(context, zip(batch, found, strict=True), table.batch_size, on_match)

    def _probes(self, batch: list[Row], context: Context) -> _Probes:
        columns = [get(batch, context) for get in self._own_columns]
        if not self.by_members:
            return _Probes(columns, _join_keys(columns, len(batch)))
        lists = [members_of(value) or () for value in columns[0]]
        columns = [list(chain.from_iterable(lists))]
        return _Probes(columns, _join_keys(columns, len(columns[0])), list(map(len, lists)))

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        if self.kind in ("RIGHT", "FULL"):
            yield from self._rows_with_unmatched(context)
            return
        for batch in filter(None, self.input.rows(context, wanted)):
            yield from self._probe(
                context, self._table(context), batch, self._probes(batch, context)
            )

    def _rows_with_unmatched(self, context: Context) -> Batches:
        """Each row of the other side carries its number, until a match has ticked that off."""
        others = Spool(context.budget, self.other.rows(context))
        numbers = count()
        numbered: Any = ([(*row, next(numbers)) for row in batch] for batch in others.batches())
        table = self._fill(HashTable(context.budget), numbered, context)
        matched = bytearray(len(others))

        def tick_off(joined: Any) -> Row:
            matched[joined[-1]] = True
            return joined[:-1]  # type: ignore[no-any-return]

        for batch in filter(None, self.input.rows(context)):
            yield from self._probe(context, table, batch, self._probes(batch, context), tick_off)
        flags, padding = iter(matched), _NO_MATCH * self.width
        for batch in others.batches():
            yield [padding + row for row in batch if not next(flags)]

    def explain(self, args: Args) -> list[str]:
        pairs = zip(self.other_keys, self.own_keys, strict=True)
        test = " IN " if self.by_members else " = "
        on = " AND ".join(to_sql(other, args) + test + to_sql(own, args) for other, own in pairs)
        return self._described(f"{type(self).__name__} ON {on}" if on else "NestedLoopJoin", args)


class LookupJoin(HashJoin):
    """For each batch of rows, reads only the keys or ranges of the other side that they name."""

    slots: Sequence[int] = ()

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        access = self.other
        assert isinstance(access, Scan)
        # Many batches can name one large range, so ranges are kept. With several branches,
        # those of two batches might overlap.
        keeps_ranges = not isinstance(access, KeyLookup) and len(access.branches) == 1
        table: HashTable[Row] = HashTable(context.budget)
        done: set[Hashable] = set()
        for batch in filter(None, self.input.rows(context, wanted)):
            if not keeps_ranges or len(done) > 10 * BATCH:
                table, done = HashTable(context.budget), set()
            probes = self._probes(batch, context)
            distinct = dict(zip(probes.keys, zip(*probes.columns, strict=True), strict=True))
            distinct.pop(None, None)
            found = access.items_for(context, self._bindings(context, distinct.values()), done=done)
            self._fill(table, access.as_rows(context, found), context)
            yield from self._probe(context, table, batch, probes)

    def _bindings(
        self, context: Context, keys: Iterable[tuple[Value | None, ...]]
    ) -> Iterator[Args]:
        for values in keys:
            for slot, value in zip(self.slots, values, strict=True):
                context[slot] = value
            yield context


def _join_keys(columns: list[list[Value | None]], length: int) -> Sequence[Hashable]:
    """None for a row with an absent value, since that equals nothing."""
    keys = identities(columns, length)
    if len(columns) < 2:
        return keys
    return [None if None in key else key for key in keys]  # type: ignore[operator]
