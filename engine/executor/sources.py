"""Where rows come from: a table of any database, or a file, behind one interface."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property
from itertools import chain, islice
from typing import Any, cast

from partiql.engine.errors import AccessDeniedException
from partiql.engine.executor.run import Outside, Run
from partiql.engine.storage.keys import decode_keys
from partiql.engine.storage.records import decode_record
from partiql.engine.tables.backend import Estimate, Stats
from partiql.engine.tables.chunks import Chunk
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.reads import SAMPLE_ITEMS
from partiql.engine.tables.schema import Index, Table, VectorIndex
from partiql.engine.values.model import Item
from partiql.engine.values.plain import load_item
from partiql.grammar.printer import value_to_sql
from partiql.grammar.tokens import quote_name

_PROFILE_SECONDS = 10
"""After a write, a large source keeps its old profile for this long, since sampling takes time."""
_MOST_PROFILES = 256


class Profile:
    """A sample of a source's items. It is a guess: a run checks what a plan took from it."""

    def __init__(self, items: list[Item], is_whole: bool) -> None:
        self.items = items
        self.is_whole = is_whole

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset().union(*self.items)

    @cached_property
    def plain(self) -> list[dict[str, Any]]:
        return list(map(load_item, self.items))


class Source:
    name: str
    """The name in messages and plans, such as `prod.orders` or `data.csv`."""
    table: Table | None = None
    index: Index | None = None
    """The index that the statement names."""
    vector_index: VectorIndex | None = None

    @property
    def own_index(self) -> Index | None:
        """The index that the statement names, or else the table's own order. A file has neither."""
        return self.index or (self.table.primary if self.table else None)

    @property
    def identity(self) -> Hashable:
        """The key under which this source's profile and kept columns are cached."""
        raise NotImplementedError

    def version(self, run: Run) -> Hashable | None:
        """A token that changes whenever the contents do. A remote table has none."""
        raise NotImplementedError

    def scan(self, run: Run, attributes: frozenset[str] | None) -> Iterator[Chunk]:
        """All the items of a file, or of a table that has a version. Their origins count from 1."""
        raise NotImplementedError

    def estimate(self, run: Run) -> Estimate:
        raise NotImplementedError

    def samples_freely(self, run: Run) -> bool:
        """False for a remote table, where a sample costs capacity."""
        return True

    def describe(self, run: Run, origin: Any) -> str:
        """Words for the item with this origin, such as `id = 7` or `item 12 of a.csv`."""
        raise NotImplementedError

    def _sample(self, run: Run) -> Profile:
        raise NotImplementedError

    def profile(self, run: Run) -> Profile:
        def sample() -> tuple[Profile, bool]:
            profile = self._sample(run)
            return profile, profile.is_whole

        return self._remembered(run, Profile, sample)  # type: ignore[no-any-return]

    def _without_index(self) -> Source:
        return self

    def _remembered(self, run: Run, kind: type, make: Callable[[], tuple[Any, bool]]) -> Any:
        """The cached profile or estimate, or else a new one from `make`.

        `make` also says whether the source is small. Then any write ends the cached value's use.
        """
        whole = self._without_index()
        known, key = run.workspace.profiles, (kind, whole.identity)
        version, now = whole.version(run), time.monotonic()
        if version is None and key in run.derived:  # One statement asks an endpoint only once.
            return run.derived[key]
        if entry := known.get(key):
            value, old_version, expiry = entry
            if now < expiry or (version is not None and version == old_version):
                return value
        value, is_small = make()
        run.derived[key] = value
        if len(known) > _MOST_PROFILES:
            known.clear()
        known[key] = value, version, now if is_small else now + _PROFILE_SECONDS
        return value


class TableSource(Source):
    table: Table

    def __init__(self, database: str, table: Table) -> None:
        self.database = database
        self.table = table
        self.name = f"{database}.{table.name}" if database else table.name

    def to_sql(self, index: str | None = None, quote: Callable[[str], str] = quote_name) -> str:
        """The table or one of its indexes as a statement names it, such as `prod."my-app".GSI1`."""
        return ".".join(map(quote, filter(None, (self.database, self.table.name, index))))

    @property
    def identity(self) -> Hashable:
        return self.database, (self.index or self.table.primary).space

    def version(self, run: Run) -> Hashable | None:
        return run.backend_of(self.database).version(self.index or self.table.primary)

    def _without_index(self) -> Source:
        return TableSource(self.database, self.table) if self.index else self

    def scan(self, run: Run, attributes: frozenset[str] | None) -> Iterator[Chunk]:
        return _numbered(self._records(run, run.stats))

    def _records(self, run: Run, stats: Stats) -> Iterator[list[bytes]]:
        backend = cast(LocalBackend, run.backend_of(self.database))
        return backend.scan(self.index or self.table.primary, stats)

    def estimate(self, run: Run) -> Estimate:
        def measure() -> tuple[Estimate, bool]:
            estimate = run.backend_of(self.database).estimate(self.table)
            return estimate, estimate.items <= SAMPLE_ITEMS

        return self._remembered(run, Estimate, measure)  # type: ignore[no-any-return]

    def _sample(self, run: Run) -> Profile:
        try:
            return Profile(*run.backend_of(self.database).sample(self.table))
        except AccessDeniedException:  # Without the right to scan, nothing can be told.
            return Profile([], False)

    def samples_freely(self, run: Run) -> bool:
        return run.backend_of(self.database).samples_freely

    def describe(self, run: Run, origin: Any) -> str:
        table = self.table
        if type(origin) is int:  # A full scan is quicker without keys, so we look for this one.
            records = chain.from_iterable(self._records(run, Stats()))
            if not (origin := tuple(islice(records, origin - 1, origin))):
                return "a key that the statement has deleted"
        if isinstance(origin, bytes):  # an encoded key, from a query of the table
            key = table.primary.key
            values = decode_keys(origin, [attribute.type for attribute in key])
            origin = {attribute.name: value for attribute, value in zip(key, values, strict=True)}
        if type(origin) is tuple:  # a record, from a query of an index or the search above
            origin = decode_record(origin[0])[1]
        return key_text(table.key_of(origin))


class FileSource(Source):
    def __init__(self, outside: Outside, location: str, options: Mapping[str, Any]) -> None:
        self._outside = outside
        self.name = location
        self._options = options

    @property
    def identity(self) -> Hashable:
        return self.name, repr(sorted(self._options.items()))

    def version(self, run: Run) -> Hashable | None:
        return self._outside.version(self.name)

    def estimate(self, run: Run) -> Estimate:
        profile = self.profile(run)
        length = len(repr(profile.items[:20])) // 2 // max(len(profile.items[:20]), 1)
        guess = self._outside.size(self.name) // max(length, 1)
        return Estimate(len(profile.items) if profile.is_whole else max(guess, SAMPLE_ITEMS))

    def _sample(self, run: Run) -> Profile:
        chunks = self._outside.read(self.name, None, lambda note: None, self._options)
        items = list(islice((item for chunk in chunks for item in chunk.stored), SAMPLE_ITEMS + 1))
        return Profile(items[:SAMPLE_ITEMS], len(items) <= SAMPLE_ITEMS)

    def scan(self, run: Run, attributes: frozenset[str] | None) -> Iterator[Chunk]:
        for chunk in self._outside.read(self.name, attributes, run.notes.append, self._options):
            run.stats.items_read += len(chunk.origins)
            yield chunk

    def describe(self, run: Run, origin: Any) -> str:
        return f"item {origin:,} of {self.name}"


def _numbered(batches: Iterator[list[Any]]) -> Iterator[Chunk]:
    count = 0
    for items in batches:
        yield Chunk(items, range(count + 1, (count := count + len(items)) + 1))


def key_text(key: Item) -> str:
    return " AND ".join(f"{quote_name(name)} = {value_to_sql(v)}" for name, v in key.items())
