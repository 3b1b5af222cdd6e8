"""The leaves of a plan: the scan of a source, and the narrower ways to read a table."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from functools import cached_property, partial
from itertools import chain, compress, repeat
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from partiql.engine.errors import ValidationException, refuse
from partiql.engine.executor.kept import KeptColumn, KeptSource
from partiql.engine.executor.key_ranges import Branch, KeyFinder
from partiql.engine.executor.operators import Batches, Operator, compile_count, condition_text
from partiql.engine.executor.run import Run
from partiql.engine.executor.sources import Source, TableSource, key_text
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.expressions import bound
from partiql.engine.expressions.analysis import may_fail
from partiql.engine.expressions.bound import Field, fields_in
from partiql.engine.expressions.evaluate import Predicate, Row, Selection, compile_fixed
from partiql.engine.storage.keys import KeyRange, key_range, merge_ranges
from partiql.engine.tables.backend import Backend, Read, Stats
from partiql.engine.tables.chunks import Chunk, Steps, joined
from partiql.engine.tables.schema import Index, Table, VectorIndex
from partiql.engine.tables.vectors import Search
from partiql.engine.values.distances import vector_of
from partiql.engine.values.model import Args, Item
from partiql.engine.values.order import OWN_KEYS
from partiql.engine.values.plain import UNKNOWNS, MissingType, load_item
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, Path, all_of, rewrite, walk
from partiql.grammar.printer import to_sql, value_to_sql
from partiql.grammar.tokens import quote_name, quote_string

_SHOWN = 5
_SHOWN_CHARACTERS = 60
_LOOKUPS, _REQUESTS = 100, 16
"""So few are never worth the time that it takes to compare their cost with that of a scan."""
_EXAMPLES = 16
_KEPT_GAIN = 8
"""About how many times as fast a scan is if its columns are kept."""
_SIFTED = OWN_KEYS | UNKNOWNS
"""The types that can be looked up in `Sought.values` as they are. A list or a boolean cannot."""
_NO_KEY = ["key: none can match"]
_EVERYTHING = Predicate(None)


class ProfileGuard(Struct):
    """A guess that the binder took from a profile, which the scan checks on each item.

    Say `total` was bound to `orders` since the sample of `people` had none. A `total` in `people`
    then raises the error for an ambiguous name. With `only_maps`, only a map there does.
    """

    field: Field
    error: Callable[[], ValidationException]
    only_maps: bool = False

    def check(self, types: set[type]) -> None:
        if dict in types if self.only_maps else types - {MissingType}:
            raise self.error()


class Sought(Struct):
    """The values that a join can match at one path. A scan may leave out the other items."""

    path: Steps
    values: Set[Hashable]


class SourceRead:
    """One mention of a source in a statement, with the fields that its names have asked for."""

    def __init__(self, source: Source, alias: str | None) -> None:
        self.source = source
        self.alias = alias
        """The alias for EXPLAIN to show, if the statement needs one."""
        self.origin = Field()
        self.origin.describe = source.describe
        self.attributes: dict[Steps, Field] = {}
        self.guards: list[ProfileGuard] = []
        self.watched: list[Field] = []
        """Fields that are read only to warn of a misspelt name, as in `* EXCLUDE (totl)`."""
        self.target: Field | None = None
        """For a write: the stored item, which need only have the attributes in use."""
        self.target_names: frozenset[str] = frozenset()
        self.keeps_to_index = False
        """Whether attributes that a named index lacks count as absent, as in DynamoDB's scan."""
        self.notes: list[str] = []
        """Why a vector index that has the wanted order is not used."""

    @property
    def needs_fetch(self) -> bool:
        """Whether the statement uses an attribute that the index it names does not hold."""
        table, index = self.source.table, self.source.index
        names = [str(path[0]) for path in self.attributes if path]
        return bool(table and index and not self.keeps_to_index and table.unprojected(index, names))

    def field(self, path: Steps) -> Field:
        if path not in self.attributes:
            field = self.attributes[path] = Field(path=path, origin=self.origin)
            field.read = self
            key = self.source.table.primary.key if self.source.table else ()
            field.key_type = next((a.type for a in key if (a.name,) == path), None)
        return self.attributes[path]

    def with_paths(self, expr: Any) -> Any:
        """The expression with paths in place of this source's fields, to run on a wire item."""

        def as_path(node: Node) -> Path | None:
            path = isinstance(node, bound.ColumnRef) and node.field.read is self and node.field.path
            return Path(str(path[0]), path[1:], span=node.span) if path else None

        return rewrite(expr, as_path)


class Scan(Operator):
    """Reads all of a source or an index. The other access paths narrow it by `branches`."""

    read: SourceRead
    terms: list[Expr] = []  # noqa: RUF012
    """The conditions that each row is tested for."""
    output: list[Field] | None = None
    """The fields of the rows that go up the plan; None for all."""
    index: Index | None = None
    answered: list[Expr] = []  # noqa: RUF012
    """Conditions that need no test, since every item in the key ranges meets them."""
    branches: Sequence[Branch] = ()
    fetch: bool = False
    reverse: bool = False
    in_order: bool = False
    """Whether the plan relies on getting the items in key order, in place of a sort."""

    title = "Scan"

    @property
    def table(self) -> Table:
        assert self.read.source.table
        return self.read.source.table

    @cached_property
    def table_source(self) -> TableSource:
        assert isinstance(self.read.source, TableSource)
        return self.read.source

    def backend(self, run: Run) -> Backend:
        return run.backend_of(self.table_source.database)

    def fields(self) -> list[Field]:
        read = self.read
        everything = [*read.attributes.values(), *filter(None, [read.target]), read.origin]
        return everything if self.output is None else self.output

    def expressions(self) -> list[Node]:
        return [*self.answered, *self.terms, *self._key_exprs()]

    def _key_exprs(self) -> list[Expr]:
        return [e for b in self.branches for found in b for op, e in found.tests if op != "exists"]

    @cached_property
    def loaded(self) -> list[Field]:
        """The fields to decode: the output first, then those that conditions and checks need."""
        read = self.read
        checked = [*read.watched, *(guard.field for guard in read.guards)]
        origin = [read.origin] if may_fail(*self.terms) else []
        return list(dict.fromkeys([*self.layout, *fields_in(*self.terms), *checked, *origin]))

    @cached_property
    def attributes(self) -> frozenset[str] | None:
        """The top-level attributes to decode; None for whole items."""
        if self.read.attributes.get(()) in self.loaded:
            return None
        names = (str(field.path[0]) for field in self.loaded if field.path)
        return self.read.target_names.union(names)

    @cached_property
    def _select(self) -> Selection | None:
        return Selection(self.terms, self.loaded, self.layout) if self.terms else None

    @cached_property
    def whole_scan(self) -> Scan:
        """The plain scan that gives the same rows."""
        terms = [*self.answered, *self.terms]
        if not self.in_order:
            return Scan(self.read, terms, self.output, self.read.source.own_index)
        return Scan(
            self.read, terms, self.output, self.index, fetch=self.fetch, reverse=self.reverse
        )

    @cached_property
    def fetches(self) -> bool:
        return self.fetch or self.read.needs_fetch

    @cached_property
    def _paths(self) -> list[Steps]:
        return [field.path for field in self.loaded if field.path is not None]

    def rows(self, run: Run, wanted: int | None = None, only: Sought | None = None) -> Batches:
        # After losing a race, a remote write tests its condition again on just the changed item.
        if self.read.target and (given := run.derived.get(self.read)) is not None:
            return self.whole_scan.rows_in(run, [Chunk(given, given)])
        return self._own_rows(run, wanted, only)

    def _own_rows(self, run: Run, wanted: int | None, only: Sought | None) -> Batches:
        source = self.read.source
        is_plain = self.index is source.own_index and not (self.fetches or self.reverse)
        if is_plain and not self.read.target and (version := source.version(run)) is not None:
            kept = run.workspace.kept.find(source.identity, version)
            if kept.has(self._paths):
                run.notes.extend(kept.notes)
                return self.rows_in(run, kept.chunks(self._paths, run.stats, Stats()), only)
            if wanted is None:  # Otherwise the caller stops early, and wants small batches.
                return self.rows_in(run, self._keeping(run, kept), only)
        return self.rows_in(run, self._chunks(run, None, wanted), only)

    def rows_in(self, run: Run, chunks: Iterable[Chunk], only: Sought | None = None) -> Batches:
        return (self.rows_of(run, chunk, only) for chunk in chunks if chunk.origins)

    def rows_of(self, run: Run, chunk: Chunk, only: Sought | None = None) -> list[Row]:
        found = iter(chunk.columns(self._paths))
        columns = [chunk.origins if field.path is None else next(found) for field in self.loaded]
        for guard in self.read.guards:
            guard.check(chunk.types[guard.field.path or ()])
        for field in self.loaded:
            if field.path:
                run.findings.observe(field, chunk.types[field.path], partial(_examples, chunk))
        columns = columns if self._select else columns[: len(self.layout)]
        rows: Iterable[Row] = zip(*columns) if columns else repeat((), len(chunk.origins))  # noqa: B905
        if only and chunk.types[only.path] <= _SIFTED:
            rows = compress(rows, map(only.values.__contains__, chunk.decoded[only.path]))
        return self._select(rows, run) if self._select else list(rows)

    def _keeping(self, run: Run, kept: KeptSource) -> Iterator[Chunk]:
        """A full scan that decodes the columns which are not kept, and at its end keeps them."""
        source, cache = self.read.source, run.workspace.kept
        # The plan's other scans of this source will then find their columns kept too.
        twins = [scan for scan in run.scans if scan.read.source.identity == source.identity]
        scans = [self, *(scan for scan in twins if type(scan) is Scan)]
        paths = list(dict.fromkeys(path for scan in scans for path in scan._paths))
        names = None if () in paths else frozenset(str(path[0]) for path in paths)
        new = {path: KeptColumn() for path in paths if path not in kept.columns}
        cost, notes, room = Stats(), len(run.notes), cache.limit // 2 - kept.size
        fits, before = True, replace(run.stats)
        for chunk in source.scan(run, names):
            cost.items_read += run.stats.items_read - before.items_read
            cost.read_units += run.stats.read_units - before.read_units
            kept.fill(chunk, paths).columns(paths)
            for path, column in new.items():
                column.add(chunk, path)
            if sum(column.size for column in new.values()) > room:
                fits, new = False, {}
            yield chunk
            # In a self-join, the other side may have read and kept the whole table meanwhile.
            if (latest := cache.find(source.identity, kept.version)).has(self._paths):
                yield from latest.chunks(self._paths, run.stats, cost)
                return
            before = replace(run.stats)  # The statement may also have read other sources.
        if fits and source.version(run) == kept.version:
            for column in new.values():
                column.values = tuple(column.values)
            columns = cache.find(source.identity, kept.version).columns | new
            given = list(dict.fromkeys(kept.notes + run.notes[notes:]))
            cache.keep(source.identity, KeptSource(kept.version, columns, cost, given))

    def _chunks(self, run: Run, keys: KeyRange | None, wanted: int | None) -> Iterator[Chunk]:
        source = self.read.source
        if not isinstance(source, TableSource):
            return source.scan(run, self.attributes)
        assert self.index
        backend = self.backend(run)
        predicate = self._filter if backend.takes_filters else _EVERYTHING
        fields = self.table, self.index, predicate, run, keys, self.reverse, self.fetches
        only_counts = not (self.layout or self.read.guards or self.read.watched or self.read.target)
        return backend.read(Read(*fields, self.attributes, wanted, only_counts), run.stats)

    @cached_property
    def _filter(self) -> Predicate:
        """The terms on paths, for a backend to apply. An item that fails a guard passes them, since
        it must arrive to raise the guard's error."""
        paths = (Path(str((guard.field.path or "")[0])) for guard in self.read.guards)
        guarded = [nodes.Call("attribute_exists", (path,)) for path in paths]
        terms = map(self.read.with_paths, self.terms)
        return Predicate(all_of([nodes.Or((t, *guarded)) if guarded else t for t in terms]))

    @property
    def summary(self) -> str:
        """The access path in a few words."""
        if self.index is None:
            return f"file {self.read.source.name}"
        words = {"KeyLookup": "key lookup"}.get(self.title, self.title.lower())
        names = filter(None, (self.read.source.name, self.index.name))
        return f"{'index ' if self.index.name else ''}{words} {'.'.join(names)}"

    def explain(self, args: Args) -> list[str]:
        source = self.read.source
        if not isinstance(source, TableSource):
            return self._described(f"FileScan {quote_string(source.name)}", [], args)
        is_known = not any(isinstance(n, bound.Outer | Subquery) for n in walk(*self._key_exprs()))
        keys = self._keys_text(args) if is_known else self._keys_as_written(args)
        details = keys[:_SHOWN]
        if len(keys) > _SHOWN:
            details.append(f"... and {len(keys) - _SHOWN:,} more")
        if self.fetches:
            details.append("fetch: each item from the table, as the index lacks attributes")
        index = self.index.name if self.index else None
        title = f"{'Index' if index else ''}{self.title} {source.to_sql(index)}"
        lines = self._described(title, details, args)
        if self.in_order:
            order = "by key, backwards" if self.reverse else "by key"
            lines.append(f"order: {order}, so no sort is needed")
        return lines

    def _described(self, title: str, details: list[str], args: Args) -> list[str]:
        title += f" AS {quote_name(self.read.alias)}" if self.read.alias else ""
        terms = list(map(self.read.with_paths, self.terms))
        return [title, *details, *([f"filter: {condition_text(terms, args)}"] if terms else [])]

    def _keys_text(self, args: Args) -> list[str]:
        return []

    def _keys_as_written(self, args: Args) -> list[str]:
        symbols = {"after": ">=", "before": "<=", "row": "in"}
        return [
            "key: "
            + " AND ".join(
                _test_text(found.name, symbols.get(operator, operator), to_sql(expr, args))
                for found in branch
                for operator, expr in found.tests
                if operator != "exists"
            )
            for branch in self.branches
        ]


def _examples(chunk: Chunk) -> list[Any]:
    """A few of a chunk's items, in which a warning can look for a similar name."""
    return list(map(load_item, Chunk(chunk.stored[:_EXAMPLES], ()).items()))


class KeyQuery(Scan):
    title = "Query"

    @cached_property
    def finder(self) -> KeyFinder:
        assert self.index
        return KeyFinder(self.branches, self.index)

    @cached_property
    def _key_subqueries(self) -> list[Expr]:
        found = (node for node in walk(*self._key_exprs()) if isinstance(node, Subquery))
        return [subquery for subquery in found if subquery.use == "choices"]

    def _own_rows(self, run: Run, wanted: int | None, only: Sought | None) -> Batches:
        for subquery in self._key_subqueries:
            choices = self.finder.value(subquery, run).values
            if choices.is_spilled or self.are_too_many(len(choices), run):
                return self.whole_scan.rows(run, wanted, only)
        return self.rows_in(run, self.chunks_for(run, [run], wanted), only)

    def are_too_many(self, count: int, run: Run) -> bool:
        """Whether one scan is cheaper than reading this many keys or ranges."""
        source, backend = self.read.source, self.backend(run)
        # Each range of a remote table is a request, where a hundred keys go in one.
        is_cheap = backend.is_exact or isinstance(self, KeyLookup)
        if count <= (_LOOKUPS if is_cheap else _REQUESTS):
            return False
        if self.in_order and not backend.scans_in_order:
            return False
        estimate = source.estimate(run)
        is_kept = run.workspace.kept.find(source.identity, source.version(run)).columns
        return count * estimate.lookup_cost * (_KEPT_GAIN if is_kept else 1) > estimate.items

    def chunks_for(self, run: Run, bindings: Iterable[Args], wanted: int | None) -> Iterator[Chunk]:
        """The items in the key ranges, each once. A join gives one set of arguments for
        each key."""
        ranges = self._ranges(bindings)[:: -1 if self.reverse else 1]
        chunks = chain.from_iterable(self._chunks(run, keys, wanted) for keys in ranges)
        return joined(chunks) if len(ranges) > 1 and wanted is None else chunks

    def _ranges(self, bindings: Iterable[Args]) -> list[KeyRange]:
        ranges = [key_range(*found) for args in bindings for found in self.finder.keys(args)]
        is_one = len(ranges) == 1 and ranges[0].low < ranges[0].high
        return ranges if is_one else merge_ranges(ranges)

    def _keys_text(self, args: Args) -> list[str]:
        assert self.index
        return [f"key: {_range_text(self.index, r)}" for r in self._ranges([args])] or _NO_KEY


class KeyLookup(KeyQuery):
    title = "KeyLookup"

    def chunks_for(self, run: Run, bindings: Iterable[Args], wanted: int | None) -> Iterator[Chunk]:
        keys = self._keys(bindings)
        backend = self.backend(run)
        start, size = 0, min(wanted or _LOOKUPS, _LOOKUPS)
        while start < len(keys):
            items = backend.lookup(
                self.table, keys[start : start + size], run.stats, self.attributes
            )
            yield Chunk(items, items)
            start, size = start + size, min(size * 4, _LOOKUPS)

    def _keys(self, bindings: Iterable[Args]) -> list[Item]:
        """The valid keys, each once, in order."""
        primary, found = self.table.primary, {}
        for args in bindings:
            for values, _ in self.finder.keys(args):
                key = dict(zip(primary.key_names, values, strict=True))
                if (position := primary.encode(key)) is not None:
                    found[position] = key
        return [found[position] for position in sorted(found, reverse=self.reverse)]

    def _keys_text(self, args: Args) -> list[str]:
        return [f"key: {key_text(key)}" for key in self._keys([args])] or _NO_KEY


class VectorSearch(Scan, kw_only=True):
    """Asks a vector index for the candidates of `ORDER BY distance LIMIT n`.

    The sort above still decides the order and the ties, from the table's own exact numbers.
    `branches` choose the partitions of the vector index.
    """

    vector_index: VectorIndex
    vector: Expr
    counts: tuple[bound.Opaque, ...]
    """The LIMIT and the OFFSET, whose sum is the number of candidates needed."""
    fallback: bound.Opaque
    """The scan to use if the search finds too few. None if FROM names the vector index."""
    takes_unindexed: bool
    """Whether the query also wants items without a vector. Those sort last."""

    title = "VectorSearch"

    @property
    def summary(self) -> str:
        return f"vector search {self.read.source.name}.{self.vector_index.name}"

    @cached_property
    def _compiled(self) -> tuple[Any, ...]:
        counts = [compile_count("LIMIT", count.value) for count in self.counts]
        predicate = Predicate(all_of(list(map(self.read.with_paths, self.terms))))
        return (
            counts,
            compile_fixed(self.vector),
            predicate,
            KeyFinder(self.branches, self.vector_index),
        )

    def _own_rows(self, run: Run, wanted: int | None, only: Sought | None) -> Batches:
        (limit, offset), get_vector, predicate, finder = self._compiled
        index, vector, count = self.vector_index, vector_of(get_vector(run)), limit(run)
        if count and vector and len(vector) == index.dimensions:
            count += offset(run) or 0
            backend = self.backend(run)
            quiet, found = run.quietly(), {}
            names = index.key_names
            keys = (dict(zip(names, values, strict=True)) for values, _ in finder.keys(run))
            for partition in {index.encode(key): key for key in keys}.values():
                search = Search(self.table, index, partition, vector, count, predicate, quiet)
                for item in backend.nearest(search, run.stats, self.attributes):
                    found[self.table.position(self.table.primary, item)] = item
            if len(found) >= count or not self.takes_unindexed:
                items = [found[key] for key in sorted(found)]
                return self.rows_in(run, [Chunk(items, items)])
        if self.fallback.value is None:
            needed = f"a list of {index.dimensions} numbers" if count else "a LIMIT"
            raise refuse(f"A search of {index.name} needs {needed}", self.vector.span)
        return self.fallback.value.rows(run)  # type: ignore[no-any-return]

    def explain(self, args: Args) -> list[str]:
        index, vector = self.vector_index, to_sql(self.vector, args)
        if len(vector) > _SHOWN_CHARACTERS:
            vector = f"{vector[:_SHOWN_CHARACTERS]}..."
        details = [f"nearest: {quote_name(index.attribute)} to {vector}, by {index.distance}"]
        title = f"VectorSearch {self.table_source.to_sql(index.name)}"
        lines = self._described(title, details, args)
        if self.fallback.value and self.takes_unindexed:
            lines.append(f"if it finds too few: {self.fallback.value.summary}")
        return lines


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
