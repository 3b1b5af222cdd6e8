"""Imports files: decides which table each goes to, creates it if need be, and loads it."""

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from partiql.engine.errors import (
    DuplicateItemException,
    DynamoDBError,
    Reason,
    SerializationException,
    ValidationException,
)
from partiql.engine.values.model import Item
from partiql.engine.values.validation import check_item
from partiql.formats.copying import Copy, layout
from partiql.formats.definitions import Attribute, key_definition
from partiql.formats.errors import ContentError, TransferError, counted, listed, shown
from partiql.formats.exporting import create_statement
from partiql.formats.files import Progress, Source, no_progress, refuse_database
from partiql.formats.model import Confirm, Connect, Database, Dataset, Json, Keys, Options
from partiql.formats.readers import is_export, read_export, read_file
from partiql.grammar.printer import value_to_sql

Tables = dict[str, list[Dataset]]


@dataclass(frozen=True)
class Imported:
    """What an import did to one table."""

    name: str
    count: int
    is_new: bool
    has_items: bool
    """False if the files held only its definition."""
    notes: list[str]
    """Choices of the readers that the user should hear of."""


def import_files(
    db: Database,
    names: Sequence[str],
    options: Options,
    connect: Connect,
    progress: Progress = no_progress,
    confirm: Confirm = lambda question: None,
) -> list[Imported]:
    """Import every file or, locally, none."""
    with ExitStack() as cleanup:
        try:
            files = [_read(db, name, options, progress, cleanup) for name in names]
        except OSError as error:
            name = error.filename or "the input"
            raise TransferError(f"cannot read {name}: {error.strerror}") from None
        destinations = [pair for datasets in files for pair in _name_tables(datasets, options)]
        if db.is_remote:
            return _load(db, destinations, partial(_load_remote, db, options, connect, confirm))
        with db.transaction():
            return _load(db, destinations, partial(_load_local, db, options, connect))


def _read(
    db: Database, name: str, options: Options, progress: Progress, cleanup: ExitStack
) -> list[Dataset]:
    def source_of(path: Path, name: str | None = None) -> Source:
        refuse_database(path, db.location)
        return Source(path, name or str(path), options.encoding, progress)

    path = Path(name)
    if name != "-" and is_export(path):
        return read_export(path, source_of, partial(read_file, options=options))
    if name == "-" or (path.exists() and not path.is_file()):
        # Readers make several passes, which a pipe does not allow.
        copy = Path(cleanup.enter_context(TemporaryDirectory()), "stdin")
        pipe = sys.stdin.buffer if name == "-" else cleanup.enter_context(path.open("rb"))
        with copy.open("wb") as out:
            shutil.copyfileobj(pipe, out)
        return read_file(source_of(copy, "<stdin>" if name == "-" else name), options)
    return read_file(source_of(path), options)


def _name_tables(datasets: list[Dataset], options: Options) -> list[tuple[str | None, Dataset]]:
    """The table for each of one file's datasets, where the file or `--table` names it."""
    distinct = {(dataset.table, dataset.resource) for dataset in datasets}
    unnamed = [dataset for dataset in datasets if dataset.definition and dataset.table is None]
    if options.table is None:
        if unnamed:
            pick = f" ({listed(d.resource or '' for d in unnamed)})" if unnamed[0].resource else ""
            raise TransferError(
                f"{unnamed[0].source.name} leaves a table's name to a variable{pick}; "
                "give it with --table"
            )
        return [(dataset.table, dataset) for dataset in datasets]
    if len(distinct) <= 1:
        return [(options.table, dataset) for dataset in datasets]
    if chosen := [each for each in datasets if options.table in (each.table, each.resource)]:
        return [(dataset.table or options.table, dataset) for dataset in chosen]
    if len(unnamed) == 1:
        return [(dataset.table or options.table, dataset) for dataset in datasets]
    raise TransferError(
        f"{datasets[0].source.name} holds several tables, so --table must pick one of them: "
        + listed(dataset.table or dataset.resource or "" for dataset in datasets)
    )


def _load(
    db: Database,
    destinations: list[tuple[str | None, Dataset]],
    load: Callable[[Tables], dict[str, int]],
) -> list[Imported]:
    existing = set(db.table_names())
    defined = {table for table, dataset in destinations if table and dataset.definition}
    by_table: Tables = {}
    for table, dataset in destinations:
        table = table or _default_table(dataset.source, existing, defined)
        by_table.setdefault(table, []).append(dataset)

    return [
        Imported(
            table,
            count,
            table not in existing,
            any(dataset.items for dataset in by_table[table]),
            [f"In {d.source.name}, {'; '.join(d.notes)}." for d in by_table[table] if d.notes],
        )
        for table, count in load(by_table).items()
    ]


def _load_local(db: Database, options: Options, connect: Connect, tables: Tables) -> dict[str, int]:
    return {table: Loader(db, table, options, connect).load(tables[table]) for table in tables}


def _load_remote(
    db: Database, options: Options, connect: Connect, confirm: Confirm, tables: Tables
) -> dict[str, int]:
    """Nothing can be taken back there, so all goes to a file first, which finds every fault."""
    existing, counts = set(db.table_names()), {}
    with TemporaryDirectory() as folder, connect(Path(folder, "staged.db")) as staged:
        with staged.transaction():
            for table, datasets in tables.items():
                if table in existing:
                    staged.sql(create_statement(db, db.schema(table)))
                original = db if table in existing else None
                counts[table] = Loader(staged, table, options, connect, original).load(datasets)
        copy = Copy(staged, db, list(tables), options.replace, confirm)
        for table, datasets in tables.items():
            # A copy brings keys and indexes; a definition has capacity, a stream and more.
            bare = [replace(d, items=None, promised_items=None) for d in datasets if d.definition]
            if bare:
                Loader(db, table, options, connect).load(bare)
        copy.run()
    return counts


def _default_table(source: Source, existing: set[str], defined: set[str]) -> str:
    """The table named like the file or, if there is none, the one that came with the file."""
    path = source.path
    stem = Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem
    return next(iter(defined)) if len(defined) == 1 and stem not in existing else stem


_ON_DEMAND = {"BillingMode": "PAY_PER_REQUEST"}
_KEY_TYPES = ("S", "N", "B")
_MAX_KEY_SHOWN = 200
_SAMPLE = 100


class Loader:
    def __init__(
        self,
        db: Database,
        table: str,
        options: Options,
        connect: Connect,
        original: Database | None = None,
    ) -> None:
        """`original` has the table's present items, if `db` has only an empty likeness of it."""
        self._db = db
        self._connect = connect
        self._original = original or db
        self._table = table
        self._options = options
        self._exists = table in db.table_names()
        self._is_new = not self._exists
        self._last: Item | None = None

    def load(self, datasets: list[Dataset]) -> int:
        for dataset in datasets:
            if dataset.definition:
                with dataset.source.blamed():
                    self._define(dataset.definition, dataset.time_to_live)
        total = 0
        for dataset in datasets:
            with dataset.source.blamed():
                loaded = self._put(dataset)
                if dataset.promised_items not in (None, loaded):
                    dataset.source.line = 0
                    raise ContentError(
                        f"it has {counted(loaded, 'item')}, but the manifest says "
                        f"{dataset.promised_items:,}"
                    )
            total += loaded
        if not self._exists:
            with datasets[0].source.blamed():
                raise ContentError(
                    "it holds no item to take the key's types from; give them, as in --key id:S"
                )
        return total

    def _define(self, definition: Json, time_to_live: str | None = None) -> None:
        request = {"TableName": self._table, **definition}
        if self._exists:
            # Built the same way, so that only real differences show.
            with self._connect(None) as scratch:
                scratch.call("CreateTable", request)
                wanted = scratch.schema(self._table)
            if layout(wanted) != layout(self._db.schema(self._table)):
                raise ContentError(
                    f"the table {self._table} exists with other keys or indexes; drop it, or "
                    "choose another name with --table"
                )
            return
        try:
            self._db.call("CreateTable", request)
        except ValidationException as error:
            fix = "; choose a name with --table" if error.reason is Reason.TABLE_NAME else ""
            raise ContentError(
                f"cannot create the table {shown(self._table)}: {error.message}{fix}"
            ) from None
        self._exists = True
        self._db.schema(self._table)  # This waits until a remote table is ready.
        if time_to_live:
            expiry = {"Enabled": True, "AttributeName": time_to_live}
            self._db.call(
                "UpdateTimeToLive", {"TableName": self._table, "TimeToLiveSpecification": expiry}
            )

    def _put(self, dataset: Dataset) -> int:
        if dataset.items is None:
            return 0
        keys = self._keys()
        items = iter(dataset.items(keys))
        if not self._exists:
            first = next(items, None)
            if first is None and len(keys.types) < len(keys.primary):
                return 0
            key = [_key_attribute(name, keys, first or {}) for name in keys.primary]
            line, dataset.source.line = dataset.source.line, 0
            self._define(key_definition(key) | _ON_DEMAND)
            dataset.source.line = line
            items = chain([] if first is None else [first], items)
        self._last = None
        try:
            return self._db.load(self._table, self._watched(items), self._options.replace)
        except DuplicateItemException:
            raise self._duplicate(self._last or {}, keys) from None
        except (ValidationException, SerializationException) as error:
            if self._last is None:
                raise
            raise _explained(error, self._last, self._keys()) from None

    def _watched(self, items: Iterable[Item]) -> Iterator[Item]:
        for self._last in items:
            yield self._last

    def _keys(self) -> Keys:
        asked = self._options.key
        if not self._exists:
            if not asked:
                raise ContentError(
                    f"there is no table {shown(self._table)}; create it with --key PK[,SK], "
                    "or name another with --table"
                )
            return Keys(tuple(asked), {name: kind for name, kind in asked.items() if kind})
        table = self._db.schema(self._table)
        types = {
            key.name: key.type for index in (table.primary, *table.indexes) for key in index.key
        }
        keys = Keys(table.primary.key_names, types, self._sampled_names)
        if asked and not _agrees(asked, keys):
            actual = ",".join(f"{name}:{types[name]}" for name in keys.primary)
            raise ContentError(f"--key does not match the key of {self._table}, which is {actual}")
        return keys

    def _sampled_names(self) -> Iterator[str]:
        return chain.from_iterable(
            self._original.call("Scan", {"TableName": self._table, "Limit": _SAMPLE})["Items"]
        )

    def _duplicate(self, item: Item, keys: Keys) -> ContentError:
        key = ", ".join(f"{name} = {value_to_sql(item[name])}" for name in keys.primary)
        where = (
            "earlier in the import" if self._is_new else "in the table, or earlier in the import"
        )
        return ContentError(
            f"duplicate key: {key[:_MAX_KEY_SHOWN]} is already {where}; "
            "with --replace, the last item with a key wins"
        )


def _agrees(asked: Mapping[str, str | None], keys: Keys) -> bool:
    return tuple(asked) == keys.primary and all(
        kind in (None, keys.types[name]) for name, kind in asked.items()
    )


def _key_attribute(name: str, keys: Keys, item: Item) -> Attribute:
    if name in keys.types:
        return Attribute(name, keys.types[name])
    if name not in item:
        raise _missing_key(name, item)
    (kind,) = item[name]
    if kind not in _KEY_TYPES:
        raise ContentError(f"a key must be a string, a number or binary, not {kind}", name)
    return Attribute(name, kind)


def _missing_key(name: str, item: Item) -> ContentError:
    return ContentError(f"the key is missing; this item has {listed(item) or 'nothing'}", name)


def _explained(error: DynamoDBError, item: Item, keys: Keys) -> ContentError:
    """DynamoDB's messages seldom name the attribute, so find the one that is refused alone."""
    for name in keys.primary:
        if name not in item:
            return _missing_key(name, item)
    for name, value in item.items():
        try:
            check_item({name: value})
        except DynamoDBError as refusal:
            return ContentError(refusal.message, name)
    mistyped = (
        name for name, kind in keys.types.items() if name in item and not item[name].get(kind)
    )
    return ContentError(error.message, next(mistyped, None))
