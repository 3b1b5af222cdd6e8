"""Imports files: decides which table each goes to, creates it if need be, and loads it."""

import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import length_hint
from pathlib import Path
from tempfile import TemporaryDirectory

from partiql.engine.dynamodb.definitions import key_types
from partiql.engine.errors import (
    DuplicateItemException,
    DynamoDBError,
    Reason,
    ValidationException,
)
from partiql.engine.values.model import KEY_TYPES, Item, Json
from partiql.engine.values.validation import CheckedItems
from partiql.formats.copying import Copy, layout
from partiql.formats.datasets import (
    Batch,
    Confirm,
    Connect,
    Database,
    Dataset,
    Keys,
    Options,
    has_table,
)
from partiql.formats.definitions import Attribute, key_definition
from partiql.formats.errors import ContentError, TransferError, listed, shown
from partiql.formats.exporting import create_statement
from partiql.formats.files import Progress, Source, no_progress, read_errors, refuse_database
from partiql.formats.readers import read_file, read_path
from partiql.grammar.printer import value_to_sql

Tables = dict[str, list[Dataset]]

_ON_DEMAND = {"BillingMode": "PAY_PER_REQUEST"}
_MAX_KEY_SHOWN = 200
_SAMPLE = 100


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


class ImportResult(dict[str, int]):
    """The number of items that each table got."""

    def __init__(self, tables: list[Imported]) -> None:
        super().__init__((table.name, table.count) for table in tables)
        self.warnings = [note for table in tables for note in table.notes]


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
        with read_errors():
            files = [_read(db, name, options, progress, cleanup) for name in names]
        taken = {name for datasets in files for each in datasets for name in each.parameters}
        if unused := [name for name in options.parameters if name not in taken]:
            raise TransferError(f"no template of this import has the parameter {listed(unused)}")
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
    if name == "-" or (path.exists() and not (path.is_file() or path.is_dir())):
        # Readers make several passes, which a pipe does not allow.
        copy = Path(cleanup.enter_context(TemporaryDirectory()), "stdin")
        pipe = sys.stdin.buffer if name == "-" else cleanup.enter_context(path.open("rb"))
        with copy.open("wb") as out:
            shutil.copyfileobj(pipe, out)
        return read_file(source_of(copy, "<stdin>" if name == "-" else name), options)
    return read_path(path, options, source_of)


def _name_tables(datasets: list[Dataset], options: Options) -> list[tuple[str | None, Dataset]]:
    """The table for each of one file's datasets, where the file or `--table` names it."""
    distinct = {(dataset.table, dataset.resource) for dataset in datasets}
    unnamed = [dataset for dataset in datasets if dataset.definition and dataset.table is None]
    if options.table is None:
        return [(_own_name(dataset), dataset) for dataset in datasets]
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


def _own_name(dataset: Dataset) -> str | None:
    if dataset.table or not dataset.definition:
        return dataset.table
    if not dataset.resource:
        raise TransferError(f"{dataset.source.name} does not name its table; give --table")
    fix = "".join(f" --parameter {name}=VALUE" for name in dataset.name_waits_for) or " --table"
    dataset.notes.append(
        f"the name of {dataset.resource} is a variable, so it took its logical ID; to set it, "
        f"give{fix}"
    )
    return dataset.resource


def _load(
    db: Database,
    destinations: list[tuple[str | None, Dataset]],
    load: Callable[[Tables], dict[str, int]],
) -> list[Imported]:
    defined = {table for table, dataset in destinations if table and dataset.definition}
    by_table: Tables = {}
    for table, dataset in destinations:
        table = table or _default_table(db, dataset.source, defined)
        by_table.setdefault(table, []).append(dataset)
    existing = {table for table in by_table if has_table(db, table)}
    return [
        Imported(
            table,
            count,
            table not in existing,
            any(dataset.batches for dataset in by_table[table]),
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
    existing, counts = {table for table in tables if has_table(db, table)}, {}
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
            bare = [replace(d, batches=None, promised_items=None) for d in datasets if d.definition]
            if bare:
                Loader(db, table, options, connect).load(bare)
        copy.run()
    return counts


def _default_table(db: Database, source: Source, defined: set[str]) -> str:
    """The table named like the file or, if there is none, the one that came with the file."""
    path = source.path
    stem = Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem
    return next(iter(defined)) if len(defined) == 1 and not has_table(db, stem) else stem


class Loader:
    """Loads datasets into one table, creating it if need be, and explains a refused item."""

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
        self._exists = has_table(db, table)
        self._is_new = not self._exists

    def load(self, datasets: list[Dataset]) -> int:
        for dataset in datasets:
            if dataset.definition:
                with dataset.source.blamed():
                    self._define(dataset.definition, dataset.time_to_live)
        total = 0
        for dataset in datasets:
            with dataset.source.blamed():
                total += self._put(dataset)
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
        if dataset.batches is None:
            return 0
        keys = self._keys()
        batches = dataset.read(keys)
        if not self._exists:
            first = next(batches, None)
            if first is None and len(keys.types) < len(keys.primary):
                return 0
            item, dataset.source.line = (first.items[0], first.lines[0]) if first else ({}, 0)
            key = [_key_attribute(name, keys, item) for name in keys.primary]
            dataset.source.line = 0
            self._define(key_definition(key) | _ON_DEMAND)
            batches = chain([first] if first else [], batches)
        return self._put_batches(batches, dataset.source)

    def _put_batches(self, batches: Iterator[Batch], source: Source) -> int:
        batch, untaken = Batch([], [], []), iter(list[Item]())

        def checked() -> Iterator[Iterator[tuple[Item, int]]]:
            nonlocal batch, untaken
            for batch in batches:
                untaken = iter(batch.items)
                yield zip(untaken, batch.sizes, strict=True)

        try:
            items = CheckedItems(chain.from_iterable(checked()))
            return self._db.load(self._table, items, self._options.replace)
        except (DuplicateItemException, ValidationException) as error:
            if not batch.items:
                raise
            # An error concerns the last item that was taken.
            position = -1 - length_hint(untaken)
            item, source.line = batch.items[position], batch.lines[position]
            if isinstance(error, DuplicateItemException):
                raise self._duplicate(item, self._keys()) from None
            raise _explained(error, item, self._keys()) from None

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
        types = key_types(table)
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
    if kind not in KEY_TYPES:
        raise ContentError(f"a key must be a string, a number or binary, not {kind}", name)
    return Attribute(name, kind)


def _missing_key(name: str, item: Item) -> ContentError:
    return ContentError(f"the key is missing; this item has {listed(item) or 'nothing'}", name)


def _explained(error: DynamoDBError, item: Item, keys: Keys) -> ContentError:
    """DynamoDB's messages seldom name the attribute, so find the key that is at fault."""
    for name in keys.primary:
        if name not in item:
            return _missing_key(name, item)
    mistyped = (
        name for name, kind in keys.types.items() if name in item and not item[name].get(kind)
    )
    return ContentError(error.message, next(mistyped, None))
