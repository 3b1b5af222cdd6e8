"""The leaves of a plan: a table's scan, query or key lookup, and the scan of a file."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property

from msgspec.structs import asdict, replace

from partiql.engine.errors import ValidationException
from partiql.engine.executor.key_ranges import Branch, branch_keys, branch_ranges, equated_slots
from partiql.engine.executor.operators import Batches, Context, FileReader, Operator, Records, Row
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.expressions import bound
from partiql.engine.expressions.evaluate import Getter, Predicate
from partiql.engine.storage.records import StoredItems
from partiql.engine.tables.backend import Cutoff, Read
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.ranges import KeyRange, key_range, merge_ranges
from partiql.engine.tables.schema import Index, KeyAttribute, Table
from partiql.engine.values.model import NULL, Args, Item
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Path, walk
from partiql.grammar.printer import to_sql, value_to_sql
from partiql.grammar.tokens import quote_name, quote_string

_SHOWN = 5
_LOOKUPS = 100
_FIRST_ITEMS = 16
_NO_KEY = ["key: none can match"]

Items = Iterator[list[Item]]


class Leaf(Operator, kw_only=True):
    """Reads the items of one source."""

    source: int = -1
    alias: str | None = None
    filter: Expr | None = None
    attributes: frozenset[str] | None = None
    """What the operators above look at; None for all."""

    @property
    def summary(self) -> str:
        """The access path in a few words."""
        raise NotImplementedError

    def items(self, context: Context, wanted: int | None = None) -> Items:
        raise NotImplementedError

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        return self.as_rows(context, self.items(context, wanted))

    def as_rows(self, context: Context, batches: Items) -> Batches:
        for items in batches:
            if items:
                context.first_batches.setdefault(self.source, items)
                yield list(zip(items))

    def _described(self, title: str, details: list[str], args: Args) -> list[str]:
        title += f" AS {quote_name(self.alias)}" if self.alias else ""
        return [title, *details, *([f"filter: {to_sql(self.filter, args)}"] if self.filter else [])]


class FileScan(Leaf):
    read: FileReader
    location: str

    @property
    def summary(self) -> str:
        return f"file {self.location}"

    @cached_property
    def _predicate(self) -> Predicate:
        return Predicate(self.filter)

    def items(self, context: Context, wanted: int | None = None) -> Items:
        predicate = self._predicate
        names = None if self.attributes is None else self.attributes | predicate.names
        for items in self.read(self.location, names, context.notes.append):
            context.stats.items_read += len(items)
            yield predicate.passing(items, context)

    def explain(self, args: Args) -> list[str]:
        return self._described(f"FileScan {quote_string(self.location)}", [], args)


class Scan(Leaf):
    """Reads all of a table or index. The other access paths narrow it by `branches`."""

    table: Table
    index: Index
    branches: Sequence[Branch] = ()
    fetch: bool = False
    reverse: bool = False
    in_order: bool = False
    """Whether its key order is the statement's ORDER BY."""
    qualifier: Path | None = None
    """A path that starts with the table's name, which no item may therefore have as a map."""
    condition: Expr | None = None
    """The filter together with what the branches answer, if a scan could take their place."""

    @property
    def title(self) -> str:
        return "Scan" if self.index.name is None else "IndexScan"

    @property
    def summary(self) -> str:
        words = {"KeyLookup": "key lookup", "IndexQuery": "index query", "IndexScan": "index scan"}
        names = ".".join(filter(None, (self.table.name, self.index.name)))
        return f"{words.get(self.title, self.title.lower())} {names}"

    @cached_property
    def predicate(self) -> Predicate:
        if self.qualifier and self.filter:
            # An item that makes the statement ambiguous must be seen, whether or not it matches.
            return Predicate(nodes.Or((nodes.Is(Path(self.qualifier.name), "STRUCT"), self.filter)))
        return Predicate(self.filter)

    @cached_property
    def key_slots(self) -> list[bound.Outer]:
        """The values of a join or an enclosing query that its keys are made from."""
        return [node for node in self._key_nodes() if isinstance(node, bound.Outer)]

    @cached_property
    def has_known_keys(self) -> bool:
        """Whether the statement's arguments alone decide which keys it reads."""
        return not any(isinstance(n, bound.Outer | bound.Deferred) for n in self._key_nodes())

    @cached_property
    def _equated(self) -> list[tuple[KeyAttribute, int]]:
        return equated_slots(self.branches, self.index)

    def _key_nodes(self) -> Iterator[nodes.Node]:
        return walk(*(expr for branch in self.branches for c in branch for _, expr in c.tests))

    @cached_property
    def _key_subqueries(self) -> list[Getter]:
        found = (n for n in self._key_nodes() if isinstance(n, Subquery) and n.use == "choices")
        return [subquery.compile() for subquery in found] if self.condition else []

    @cached_property
    def _whole_scan(self) -> Scan:
        return replace(Scan(**asdict(self)), branches=(), filter=self.condition)

    def for_run(self, context: Context) -> Scan:
        """Itself, or a scan if a subquery has given more keys than memory holds."""
        for get in self._key_subqueries:
            if (get({}, context) or {})["L"].spool.is_spilled:
                return self._whole_scan
        return self

    def items(self, context: Context, wanted: int | None = None) -> Items:
        return self.for_run(context).items_for(context, (context,), wanted)

    def items_for(
        self,
        context: Context,
        bindings: Iterable[Args],
        wanted: int | None = None,
        cutoff: Cutoff | None = None,
        done: set[Hashable] | None = None,
    ) -> Items:
        """The items that any of several sets of arguments selects, each once.

        A query skips the ranges in `done`, and adds those that it reads.
        """
        for one in self._ranges_in_order(bindings):
            if one and done is not None:
                if (bounds := (one.low, one.high)) in done:
                    continue
                done.add(bounds)
            yield from context.backend.read(self._read(context, one, wanted, cutoff), context.stats)

    def records(self, context: Context) -> Records | None:
        backend = context.backend
        if type(self) not in (Scan, Query) or not isinstance(backend, LocalBackend):
            return None
        # A filter decodes a part of each record, which may as well have all the attributes in use.
        is_decoded = self.qualifier or (self.filter and self.attributes is not None)
        return None if is_decoded else self.for_run(context)._records(backend, context)

    def _records(self, backend: LocalBackend, context: Context) -> Records:
        for one in self._ranges_in_order((context,)):
            for records in filter(
                None, backend.read_records(self._read(context, one), context.stats)
            ):
                if self.source not in context.first_batches:
                    first = StoredItems(records[:_FIRST_ITEMS], self.attributes)
                    context.first_batches[self.source] = first
                yield records

    def _ranges_in_order(self, bindings: Iterable[Args]) -> Sequence[KeyRange | None]:
        """None stands for the whole table or index."""
        return [None]

    def as_rows(self, context: Context, batches: Items) -> Batches:
        if self.qualifier:
            batches = (check_unambiguous(self.qualifier, items) for items in batches)
        return super().as_rows(context, batches)

    def _read(
        self,
        context: Context,
        key_range: KeyRange | None,
        wanted: int | None = None,
        cutoff: Cutoff | None = None,
    ) -> Read:
        return Read(
            self.table,
            self.index,
            self.predicate,
            context,
            key_range,
            self.reverse,
            self.fetch,
            self.attributes,
            wanted,
            cutoff,
        )

    def explain(self, args: Args) -> list[str]:
        keys = self._keys_text(args) if self.has_known_keys else self._keys_as_written(args)
        details = keys[:_SHOWN]
        if len(keys) > _SHOWN:
            details.append(f"... and {len(keys) - _SHOWN:,} more")
        if self.fetch:
            details.append("fetch: each item from the table, as the index lacks attributes")
        names = ".".join(map(quote_name, filter(None, (self.table.name, self.index.name))))
        lines = self._described(f"{self.title} {names}", details, args)
        if self.in_order:
            lines.append(f"order: by key{', backwards' * self.reverse}, so no sort is needed")
        return lines

    def _keys_text(self, args: Args) -> list[str]:
        return []

    def _keys_as_written(self, args: Args) -> list[str]:
        return [
            "key: "
            + " AND ".join(
                _test_text(found.name, operator, to_sql(expr, args))
                for found in branch
                for operator, expr in found.tests
                if operator != "exists"
            )
            for branch in self.branches
        ]


class Query(Scan):
    @property
    def title(self) -> str:
        return "Query" if self.index.name is None else "IndexQuery"

    def _ranges_in_order(self, bindings: Iterable[Args]) -> list[KeyRange]:
        return self._ranges(bindings)[:: -1 if self.reverse else 1]

    def _ranges(self, bindings: Iterable[Args]) -> list[KeyRange]:
        ranges: list[KeyRange] = []
        for args in bindings:
            if not self._equated:
                ranges += (
                    r for branch in self.branches for r in branch_ranges(branch, self.index, args)
                )
            elif all(
                args[slot] and self.index.can_hold(a, args[slot]) for a, slot in self._equated
            ):
                ranges.append(key_range([args[slot] for _, slot in self._equated]))
        return (
            merge_ranges(ranges) if len(ranges) != 1 or ranges[0].low >= ranges[0].high else ranges
        )

    def _keys_text(self, args: Args) -> list[str]:
        return [f"key: {_range_text(self.index, r)}" for r in self._ranges([args])] or _NO_KEY


class KeyLookup(Scan):
    @property
    def title(self) -> str:
        return "KeyLookup"

    def items_for(
        self,
        context: Context,
        bindings: Iterable[Args],
        wanted: int | None = None,
        cutoff: Cutoff | None = None,
        done: set[Hashable] | None = None,
    ) -> Items:
        keys = self._keys(bindings)
        start, size = 0, min(wanted or _LOOKUPS, _LOOKUPS)
        while start < len(keys):
            items = context.backend.lookup(
                self.table, keys[start : start + size], context.stats, self._names
            )
            yield self.predicate.passing(items, context)
            start, size = start + size, min(size * 4, _LOOKUPS)

    def _keys(self, bindings: Iterable[Args]) -> list[Item]:
        """The valid keys, each once, in order."""
        found = {}
        for args in bindings:
            for key in self._candidates(args):
                if (position := self.index.encode(key)) is not None:
                    found[position] = key
        return [found[position] for position in sorted(found, reverse=self.reverse)]

    def _candidates(self, args: Args) -> list[Item]:
        if self._equated:
            return [{attribute.name: args[slot] or NULL for attribute, slot in self._equated}]
        return [
            dict(zip(self.index.key_names, values, strict=True))
            for branch in self.branches
            for values, _ in branch_keys(branch, self.index, args)
        ]

    @cached_property
    def _names(self) -> frozenset[str] | None:
        return None if self.attributes is None else self.attributes | self.predicate.names

    def _keys_text(self, args: Args) -> list[str]:
        return [f"key: {key_text(key)}" for key in self._keys([args])] or _NO_KEY


class Get(KeyLookup):
    """A lookup whose arguments are the values of one key."""

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        yield self.row(context)

    def row(self, context: Context) -> list[Row]:
        """Its one row, or none."""
        key = {}
        for attribute, slot in self._equated:
            key[attribute.name] = context[slot] or NULL
        try:
            items = context.backend.lookup(self.table, [key], context.stats, self._names)
        except ValidationException:
            if self.index.encode(key) is not None:
                raise
            items = []  # No item can have such a key.
        if self.qualifier:
            check_unambiguous(self.qualifier, items)
        if self.filter:
            items = self.predicate.passing(items, context)
        if not items:
            return []
        context.first_batches[self.source] = items
        return [(items[0],)]


def check_unambiguous(qualifier: Path, items: list[Item]) -> list[Item]:
    """Refuse `orders.state` once an item of `orders` turns out to have a map of that name."""
    name = qualifier.name
    if any("M" in item.get(name, ()) for item in items):
        written = to_sql(qualifier)
        raise ValidationException(
            f"{written} is ambiguous: {name} is the table, and a map in one of its items"
        ).at(
            qualifier.span,
            f"Give the table an alias. With AS t, write t.{written} for the map's member, or "
            f"{to_sql(Path('t', qualifier.steps))} for the attribute.",
        )
    return items


def key_text(key: Item) -> str:
    return " AND ".join(_test_text(name, "=", value_to_sql(value)) for name, value in key.items())


def _range_text(index: Index, key_range: KeyRange) -> str:
    parts = [key_text(dict(zip(index.key_names, key_range.equal, strict=False)))]
    lower, upper = key_range.lower, key_range.upper
    if lower and lower != upper and lower[0] == "begins_with":
        lower = (">=", lower[1])
    for test in (lower, upper if upper != lower else None):
        if test:
            text = _test_text(index.key_names[len(key_range.equal)], test[0], value_to_sql(test[1]))
            is_open_prefix = test[0] == "begins_with" and lower != upper
            parts.append(f"up to the last with {text}" if is_open_prefix else text)
    return " AND ".join(parts)


def _test_text(name: str, operator: str, value: str) -> str:
    if operator == "begins_with":
        return f"begins_with({quote_name(name)}, {value})"
    return f"{quote_name(name)} {operator.upper()} {value}"
