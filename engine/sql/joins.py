"""Steps over several sources. Their rows map each alias to that source's item or value."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from partiql.engine.sql.access import Access, KeyLookup
from partiql.engine.sql.operators import BATCH, Batches, Run, Step
from partiql.engine.sql.with_args import Getter, compile_condition, compile_value
from partiql.engine.values.model import NULL, Args, Item, members_of
from partiql.engine.values.order import identity
from partiql.grammar.nodes import Expr
from partiql.grammar.printer import to_sql
from partiql.grammar.tokens import quote_name

Partners = Callable[[Item], Iterable[Item]]
"""For a row, the bindings that might extend it."""
Table = dict[Hashable, list[Item]]

_KEPT = 10_000


class Bind(Step):
    """Puts each item under its alias."""

    input: Step
    alias: str

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        batches = self.input.rows(run, wanted)
        return ([{self.alias: {"M": item}} for item in batch] for batch in batches)

    def explain(self, args: Args) -> list[str]:
        return _aliased(self.input.explain(args), self.alias)

    def inputs(self) -> list[Step]:
        return self.input.inputs()


def _aliased(lines: list[str], alias: str) -> list[str]:
    name = quote_name(alias)
    return lines if lines[0].endswith(f" {name}") else [f"{lines[0]} AS {name}", *lines[1:]]


class _Extend(Step):
    input: Step
    alias: str
    outer: bool
    condition: Expr | None

    def _extend(self, run: Run, batch: list[Item], partners: Partners) -> Batches:
        test = compile_condition(self.condition, run.args) if self.condition else None
        extended: list[Item] = []
        for row in batch:
            matched = False
            for binding in partners(row):
                joined = row | binding
                if test is None or test(joined):
                    matched = True
                    extended.append(joined)
                    if len(extended) >= BATCH:
                        yield extended
                        extended = []
            if self.outer and not matched:
                extended.append(row)
        yield extended

    def _details(self, args: Args) -> list[str]:
        return [f"filter: {to_sql(self.condition, args)}"] if self.condition else []


class Unnest(_Extend):
    """A row for each member of a list or set. Any other value counts as one, and NULL as none."""

    collection: Expr
    position: str | None

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        get = compile_value(self.collection, run.args)

        def partners(row: Item) -> Iterator[Item]:
            value = get(row) or NULL
            if (members := members_of(value)) is None:
                members = [] if value == NULL else [value]
            for number, member in enumerate(members):
                place = {self.position: {"N": str(number)}} if self.position else {}
                yield {self.alias: member, **place}

        for batch in self.input.rows(run, wanted):
            yield from self._extend(run, batch, partners)

    def explain(self, args: Args) -> list[str]:
        title = f"{'Left' * self.outer}Unnest {to_sql(self.collection, args)}"
        return [f"{title} AS {quote_name(self.alias)}", *self._details(args)]


class HashJoin(_Extend):
    """Reads the other side once, and matches on the equalities. With none, every pair is tried."""

    other: Bind
    own_keys: list[Expr]
    other_keys: list[Expr]

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        partners = None
        for batch in filter(None, self.input.rows(run, wanted)):
            partners = partners or self._hash(run, self.other.rows(run), defaultdict(list))
            yield from self._extend(run, batch, partners)

    def _hash(self, run: Run, batches: Batches, table: Table) -> Partners:
        own = [compile_value(key, run.args) for key in self.own_keys]
        other = [compile_value(key, run.args) for key in self.other_keys]
        for batch in batches:
            for binding in batch:
                table[_join_key(other, binding)].append(binding)
        table.pop(None, None)
        return lambda row: table.get(_join_key(own, row), ())

    def explain(self, args: Args) -> list[str]:
        pairs = zip(self.other_keys, self.own_keys, strict=True)
        on = " AND ".join(f"{to_sql(other, args)} = {to_sql(own, args)}" for other, own in pairs)
        title = f"{type(self).__name__} ON {on}" if on else "NestedLoopJoin"
        return ["Left" * self.outer + title, *self._details(args)]


class LookupJoin(HashJoin):
    """For each batch of rows, reads only the keys or ranges of the other side that they name."""

    slots: list[int]

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        access = self.other.input
        assert isinstance(access, Access)
        own = [compile_value(key, run.args) for key in self.own_keys]
        # Many batches can name one large range, so ranges are kept, up to a bound. With several
        # branches, those of two batches might overlap.
        table: Table = defaultdict(list)
        done: set[Hashable] = set()
        for batch in filter(None, self.input.rows(run, wanted)):
            if len(done) > _KEPT or isinstance(access, KeyLookup) or len(access.branches) > 1:
                table.clear()
                done.clear()
            distinct = {_join_key(own, row): row for row in batch}
            distinct.pop(None, None)
            bindings = (self._bound(run, own, row) for row in distinct.values())
            found = access.rows_for(run, bindings, done=done)
            bound = ([{self.alias: {"M": item}} for item in items] for items in found)
            yield from self._extend(run, batch, self._hash(run, bound, table))

    def _bound(self, run: Run, own: list[Getter], row: Item) -> Args:
        args = run.args.copy()
        for slot, get in zip(self.slots, own, strict=True):
            args[slot] = get(row) or NULL
        return args


def _join_key(getters: list[Getter], row: Item) -> Hashable:
    """None if a value is absent, since that equals nothing."""
    key = tuple([identity(value) for get in getters if (value := get(row))])
    return key if len(key) == len(getters) else None
