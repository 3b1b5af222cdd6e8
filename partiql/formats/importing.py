"""Imports files: decides which table each goes to, creates it if need be, and loads it."""

import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec import Struct

from partiql.engine.dynamodb.definitions import key_types
from partiql.engine.errors import DuplicateItemException, DynamoDBError, Reason, ValidationException
from partiql.engine.planner.ddl import create_table_sql
from partiql.engine.tables.backend import WriteListener
from partiql.engine.values.model import KEY_TYPES, Item
from partiql.engine.values.validation import CheckedItems
from partiql.formats import migration
from partiql.formats.copying import WAYS_TO_OVERWRITE, TableCopy, Written, layout, put_items
from partiql.formats.datasets import (
    Confirm,
    DatabaseLike,
    Dataset,
    Keys,
    SizedItem,
    TableDefinition,
    has_table,
)
from partiql.formats.definitions import key_definition
from partiql.formats.errors import ContentError, TransferError, UnusedParameterError, listed, shown
from partiql.formats.files import InputFile, ReadProgress, no_progress, plain_name, refuse_database
from partiql.formats.migration import save_stream_events
from partiql.formats.options import Options
from partiql.formats.readers import read_locations
from partiql.grammar.printer import value_to_sql

Connect = Callable[[Path | None], AbstractContextManager[DatabaseLike]]
_MAX_KEY_SHOWN = 200
_SAMPLE = 100


class User(NamedTuple):
    """How an import reaches the person who started it."""

    progress: ReadProgress = no_progress
    confirm: Confirm | None = None
    is_at_prompt: bool = False
    """Whether to ask before overwriting items of a local database too."""
    on_write: WriteListener | None = None


_NOBODY = User()


class Imported(Struct):
    """What an import has for one table, and what it did there."""

    name: str
    is_new: bool
    datasets: list[Dataset] = []
    changes: list[migration.MigrationStep] = []
    """To the definition of a table that exists."""
    written: Written = Written(0)
    notes: list[str] = []
    """The changes and the readers' choices, for the user."""


class ImportResult(dict[str, int]):
    """The number of items that each table got."""

    def __init__(self, tables: list[Imported]) -> None:
        super().__init__((table.name, table.written.items) for table in tables)
        self.warnings = [note for table in tables for note in table.notes]


def import_files(
    db: DatabaseLike, names: Sequence[str], options: Options, connect: Connect, user: User = _NOBODY
) -> list[Imported]:
    """Import every file or, locally, none. All questions come before the first write."""
    with ExitStack() as cleanup:
        source_of = partial(_source, db, options, user.progress, cleanup)
        tables = _by_table(db, list(read_locations(names, source_of)), options)
        for table in tables:
            _plan_changes(db, table, options, user.confirm)
        copy = None
        if db.is_remote or (user.is_at_prompt and options.overwrite):
            # Loading a scratch file first finds every fault, and the keys that are taken.
            folder = cleanup.enter_context(TemporaryDirectory())
            staged = cleanup.enter_context(connect(Path(folder, "staged.db")))
            _stage(db, staged, tables, options)
            confirm, names = user.confirm or (lambda question: None), [t.name for t in tables]
            copy = TableCopy(staged, db, names, options.overwrite, confirm, is_import=True)
        with nullcontext() if db.is_remote else db.transaction():
            for table in tables:
                lacking = _define(db, table)
                table.notes += [f"The endpoint has no {each}." for each in lacking]
                if not copy:
                    table.written = Loader(db, db, table, options, user.on_write).load()
            if copy:
                for table, written in zip(tables, copy.run(user.on_write).values(), strict=True):
                    table.written = written
    for table in tables:
        for source in (dataset.source for dataset in table.datasets if dataset.source.notes):
            table.notes.append(f"In {source.name}, {'; '.join(dict.fromkeys(source.notes))}.")
            source.notes.clear()
    return tables


def _source(
    db: DatabaseLike, options: Options, progress: ReadProgress, cleanup: ExitStack, path: Path
) -> InputFile:
    name = "<stdin>" if str(path) == "-" else str(path)
    if name == "<stdin>" or (path.exists() and not path.is_file()):
        # Readers make several passes, which a pipe does not allow.
        pipe = sys.stdin.buffer if name == "<stdin>" else cleanup.enter_context(path.open("rb"))
        path = Path(cleanup.enter_context(TemporaryDirectory()), "stdin")
        with path.open("wb") as out:
            shutil.copyfileobj(pipe, out)
    refuse_database(path, db.location)
    return InputFile(path, name, options, progress)


def _by_table(db: DatabaseLike, files: list[list[Dataset]], options: Options) -> list[Imported]:
    taken = {name for datasets in files for each in datasets for name in each.parameters}
    if unused := [name for name in options.parameters if name not in taken]:
        raise UnusedParameterError(unused)
    destinations = [pair for datasets in files for pair in _name_tables(datasets, options)]
    defined = {name for name, dataset in destinations if name and dataset.definition}
    tables: dict[str, Imported] = {}
    for name, dataset in destinations:
        if not name:  # The table named like the file or, failing that, the one that came with it.
            name = plain_name(dataset.source.path).stem
            name = min(defined) if len(defined) == 1 and not has_table(db, name) else name
        if name not in tables:
            tables[name] = Imported(name, not has_table(db, name))
        tables[name].datasets.append(dataset)
    return list(tables.values())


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
    fix = "".join(f" --parameter {name}=VALUE" for name in dataset.name_parameters) or " --table"
    dataset.source.note(
        f"the name of {dataset.resource} is a variable, so it took its logical ID; to set it, "
        f"give{fix}"
    )
    return dataset.resource


def _plan_changes(
    db: DatabaseLike, table: Imported, options: Options, confirm: Confirm | None
) -> None:
    first = None
    for dataset in table.datasets:
        if dataset.definition:
            with dataset.source.locating_errors(), _creating(table.name):
                wanted = layout(migration.schema_of(table.name, dataset.definition))
                if not (first or table.is_new):
                    table.changes = migration.needed_steps(db, table.name, dataset.definition)
                if wanted != (first := first or wanted):
                    raise ContentError(f"an earlier file gives {table.name} other keys or indexes")
    if not table.changes:
        return
    changes = f"the table {table.name}: {'; '.join(change.text for change in table.changes)}"
    if db.is_remote or any(change.drops_index for change in table.changes):
        if confirm:
            confirm(f"Change {changes}?")
        elif not options.yes:
            raise TransferError(f"this would change {changes}; pass yes=True to allow it")
    table.notes.append(f"Changed {changes}.")


def _stage(
    db: DatabaseLike, staged: DatabaseLike, tables: list[Imported], options: Options
) -> None:
    with staged.transaction():
        for table in tables:
            _define(staged, Imported(table.name, True, table.datasets))
            if not (table.is_new or has_table(staged, table.name)):
                staged.sql(create_table_sql(db.schema(table.name)))
            Loader(staged, staged if table.is_new else db, table, options).load()


def _define(db: DatabaseLike, table: Imported) -> list[str]:
    """Create or change the table, if a file defines it. Returns what the endpoint cannot do."""
    dataset = next((each for each in table.datasets if each.definition), None)
    if not (dataset and dataset.definition):
        return []
    with nullcontext() if db.is_remote else dataset.source.locating_errors():
        later = migration.create(db, table.name, dataset.definition) if table.is_new else []
        if dataset.stream_events is not None:
            save_stream_events(db, table.name, dataset.stream_events)
        return migration.apply(db, table.name, later + table.changes)


@contextmanager
def _creating(table: str) -> Iterator[None]:
    try:
        yield
    except ValidationException as error:
        fix = "; choose a name with --table" if error.reason is Reason.TABLE_NAME else ""
        raise ContentError(f"cannot create the table {shown(table)}: {error}{fix}") from None


class Loader(Struct):
    """Loads items into one table, which `--key` may create, and explains a refused item."""

    db: DatabaseLike
    original: DatabaseLike
    """The database with the table's present items, where `db` is a scratch file with an empty table
    of the same keys."""
    table: Imported
    options: Options
    on_write: WriteListener | None = None

    def load(self) -> Written:
        written = []
        for dataset in self.table.datasets:
            with dataset.source.locating_errors():
                written.append(self._put(dataset) if dataset.content else Written(0))
        if not has_table(self.db, self.table.name):
            raise TransferError(
                f"{self.table.datasets[0].source.name}: it holds no item to take the key's types "
                "from; give them, as in --key id:S"
            )
        return Written(*map(sum, zip(*written, strict=True)))

    def _put(self, dataset: Dataset) -> Written:
        keys, source = self._keys(), dataset.source
        content = dataset.read(keys)
        item: Item | None = None
        if not has_table(self.db, self.table.name):
            first = list(islice(content, 1))
            if not first and len(keys.types) < len(keys.primary):
                return Written(0)
            key = [(n, keys.types.get(n) or _key_type(n, first[0][0])) for n in keys.primary]
            line, source.line = source.line, 0
            with _creating(self.table.name):
                migration.create(self.db, self.table.name, TableDefinition(key_definition(key)))
            content, source.line = chain(first, content), line

        def remembering() -> Iterator[SizedItem]:
            """A load checks each item before it takes the next, so an error is about `item`."""
            nonlocal item
            for pair in content:
                item = pair[0]
                yield pair

        try:
            items = CheckedItems(remembering())
            return put_items(self.db, self.table.name, items, self.options.overwrite, self.on_write)
        except (DuplicateItemException, ValidationException) as error:
            if item is None:
                raise
            if isinstance(error, DuplicateItemException):
                raise _duplicate(item, keys, self.table.is_new) from None
            raise _explained(error, item, self._keys()) from None

    def _keys(self) -> Keys:
        asked = self.options.key
        if not has_table(self.db, self.table.name):
            if not asked:
                raise ContentError(
                    f"there is no table {shown(self.table.name)}; create it with --key PK[,SK], "
                    "or name another with --table"
                )
            return Keys(tuple(asked), {name: kind for name, kind in asked.items() if kind})
        table = self.db.schema(self.table.name)
        types = key_types(table)
        keys = Keys(table.primary.key_names, types, self._sampled_names)
        if asked and not _agrees(asked, keys):
            actual = ",".join(f"{name}:{types[name]}" for name in keys.primary)
            raise ContentError(
                f"--key does not match the key of {self.table.name}, which is {actual}"
            )
        return keys

    def _sampled_names(self) -> Iterator[str]:
        return chain.from_iterable(
            self.original.call("Scan", {"TableName": self.table.name, "Limit": _SAMPLE})["Items"]
        )


def _duplicate(item: Item, keys: Keys, is_new: bool) -> ContentError:
    key = ", ".join(f"{name} = {value_to_sql(item[name])}" for name in keys.primary)
    where = "earlier in the import" if is_new else "in the table, or earlier in the import"
    return ContentError(
        f"duplicate key: {key[:_MAX_KEY_SHOWN]} is already {where}; {WAYS_TO_OVERWRITE}"
    )


def _agrees(asked: Mapping[str, str | None], keys: Keys) -> bool:
    return tuple(asked) == keys.primary and all(
        kind in (None, keys.types[name]) for name, kind in asked.items()
    )


def _key_type(name: str, item: Item) -> str:
    if name not in item:
        raise _missing_key(name, item)
    (kind,) = item[name]
    if kind not in KEY_TYPES:
        raise ContentError(f"a key must be a string, a number or binary, not {kind}", name)
    return kind


def _missing_key(name: str, item: Item) -> ContentError:
    return ContentError(f"the key is missing; this item has {listed(item) or 'nothing'}", name)


def _explained(error: DynamoDBError, item: Item, keys: Keys) -> ContentError:
    """DynamoDB's messages seldom name the attribute, so find the key that is at fault."""
    for name in keys.primary:
        if name not in item:
            return _missing_key(name, item)
    for name, kind in keys.types.items():
        if name in item and not item[name].get(kind):
            return ContentError(error.message, name)
    return ContentError(error.message, None)
