"""The leaves of a plan: key lookup, query and scan."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.sql.key_cover import Branch, branch_keys, branch_ranges, sole_key
from partiql.engine.sql.operators import Batches, Run, Step
from partiql.engine.sql.with_args import compile_condition
from partiql.engine.tables.backend import Read
from partiql.engine.tables.ranges import KeyRange, merge_ranges
from partiql.engine.tables.schema import Index, Table
from partiql.engine.values.model import Args, Item
from partiql.grammar.nodes import Expr
from partiql.grammar.printer import LABEL, to_sql, value_to_sql
from partiql.grammar.tokens import quote_name

_SHOWN = 5
_LOOKUPS = 100

Done = set[Hashable] | None


class Access(Step):
    """Reads a table or index. As it stands, this is the scan."""

    table: Table
    index: Index
    filter: Expr | None = None
    attributes: frozenset[str] | None = None
    branches: Sequence[Branch] = ()
    fetch: bool = False
    reverse: bool = False
    in_order: bool = False
    """Whether its key order is the statement's ORDER BY."""

    @property
    def title(self) -> str:
        return "Scan" if self.index.name is None else "IndexScan"

    @property
    def summary(self) -> str:
        words = {"KeyLookup": "key lookup", "IndexQuery": "index query", "IndexScan": "index scan"}
        names = ".".join(filter(None, (self.table.name, self.index.name)))
        return f"{words.get(self.title, self.title.lower())} {names}"

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        return self.rows_for(run, [run.args], wanted)

    def rows_for(
        self, run: Run, bindings: Iterable[Args], wanted: int | None = None, done: Done = None
    ) -> Batches:
        """The items that any of several sets of arguments selects, each once.

        A query skips the ranges in `done`, and adds those that it reads.
        """
        return self._read(run, Predicate(self.filter), None, wanted)

    def _read(
        self, run: Run, matcher: Predicate, key_range: KeyRange | None, wanted: int | None
    ) -> Batches:
        read = Read(
            self.table,
            self.index,
            matcher,
            run.args,
            key_range,
            self.reverse,
            self.fetch,
            self.attributes,
            wanted,
            run.cutoff,
        )
        return run.source.read(read, run.stats)

    def explain(self, args: Args) -> list[str]:
        names = ".".join(map(quote_name, filter(None, (self.table.name, self.index.name))))
        lines = [f"{self.title} {names}"]
        keys = self._keys_as_written(args) if self._waits(args) else self._keys_text(args)
        lines += keys[:_SHOWN]
        if len(keys) > _SHOWN:
            lines.append(f"... and {len(keys) - _SHOWN:,} more")
        if self.fetch:
            lines.append("fetch: each item from the table, as the index lacks attributes")
        if self.filter:
            lines.append(f"filter: {to_sql(self.filter, args)}")
        if self.in_order:
            lines.append(f"order: by key{', backwards' * self.reverse}, so no sort is needed")
        return lines

    def _keys_text(self, args: Args) -> list[str]:
        return []

    def _waits(self, args: Args) -> bool:
        return bool(self.branches) and any(LABEL in value for value in args)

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


class Query(Access):
    @property
    def title(self) -> str:
        return "Query" if self.index.name is None else "IndexQuery"

    def rows_for(
        self, run: Run, bindings: Iterable[Args], wanted: int | None = None, done: Done = None
    ) -> Batches:
        ranges, matcher = self._ranges(bindings), Predicate(self.filter)
        for key_range in reversed(ranges) if self.reverse else ranges:
            if done is not None:
                if (bounds := (key_range.low, key_range.high)) in done:
                    continue
                done.add(bounds)
            yield from self._read(run, matcher, key_range, wanted)

    def _ranges(self, bindings: Iterable[Args]) -> list[KeyRange]:
        return merge_ranges(
            key_range
            for args in bindings
            for branch in self.branches
            for key_range in branch_ranges(branch, self.index, args)
        )

    def _keys_text(self, args: Args) -> list[str]:
        return [f"key: {_range_text(self.index, r)}" for r in self._ranges([args])] or _NO_KEY


class KeyLookup(Access, dict=True):
    @cached_property
    def _slots(self) -> list[tuple[str, int]]:
        return sole_key(self.branches, self.index)

    @property
    def title(self) -> str:
        return "KeyLookup"

    def rows_for(
        self, run: Run, bindings: Iterable[Args], wanted: int | None = None, done: Done = None
    ) -> Batches:
        keys = self._keys(bindings)
        test = compile_condition(self.filter, run.args) if self.filter else None
        names = None if self.attributes is None else self.attributes | Predicate(self.filter).names
        start, size = 0, min(wanted or _LOOKUPS, _LOOKUPS)
        while start < len(keys):
            items = run.source.lookup(self.table, keys[start : start + size], run.stats, names)
            yield list(filter(test, items)) if test else items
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
        if self._slots:
            return [{name: args[slot] for name, slot in self._slots}]
        return [
            dict(zip(self.index.key_names, values, strict=True))
            for branch in self.branches
            for values, _ in branch_keys(branch, self.index, args)
        ]

    def _keys_text(self, args: Args) -> list[str]:
        return [
            f"key: {_key_text(self.table.key_of(key))}" for key in self._keys([args])
        ] or _NO_KEY


_NO_KEY = ["key: none can match"]


def _key_text(key: Item) -> str:
    return " AND ".join(_test_text(name, "=", value_to_sql(value)) for name, value in key.items())


def _range_text(index: Index, key_range: KeyRange) -> str:
    parts = [_key_text(dict(zip(index.key_names, key_range.equal, strict=False)))]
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
