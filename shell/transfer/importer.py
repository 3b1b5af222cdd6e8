"""Reads files, decides which table each goes to, and loads them together."""

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import partiql
from partiql.shell.render.terminal import counted
from partiql.shell.transfer.copying import Confirm, Copy
from partiql.shell.transfer.datasets import Dataset, Options
from partiql.shell.transfer.dumps import create_statement
from partiql.shell.transfer.errors import TransferError, listed
from partiql.shell.transfer.formats import read_file
from partiql.shell.transfer.guard import refuse_database
from partiql.shell.transfer.loading import Loader
from partiql.shell.transfer.s3_exports import is_export, read_export
from partiql.shell.transfer.sources import Progress, Source

Tables = dict[str, list[Dataset]]


def import_files(
    db: partiql.Database,
    names: Sequence[str],
    options: Options,
    progress: Progress,
    confirm: Confirm,
) -> str:
    """Import every file or, locally, none. Returns a summary."""
    with ExitStack() as cleanup:
        files = [_read(db, name, options, progress, cleanup) for name in names]
        destinations = [pair for datasets in files for pair in _name_tables(datasets, options)]
        if db.is_remote:
            return _load(db, destinations, partial(_load_remote, db, options, confirm))
        with db.transaction():
            return _load(db, destinations, partial(_load_local, db, options))


def _read(
    db: partiql.Database, name: str, options: Options, progress: Progress, cleanup: ExitStack
) -> list[Dataset]:
    def source_of(path: Path, name: str | None = None) -> Source:
        refuse_database(path, db)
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
    db: partiql.Database,
    destinations: list[tuple[str | None, Dataset]],
    load: Callable[[Tables], dict[str, int]],
) -> str:
    existing = set(db.table_names())
    defined = {table for table, dataset in destinations if table and dataset.definition}
    by_table: Tables = {}
    for table, dataset in destinations:
        table = table or _default_table(dataset.source, existing, defined)
        by_table.setdefault(table, []).append(dataset)

    sentences: list[str] = []
    for table, count in load(by_table).items():
        sentences.extend(_summary(table, table not in existing, count, by_table[table]))
    return " ".join(sentences) or "There was nothing to import."


def _load_local(db: partiql.Database, options: Options, tables: Tables) -> dict[str, int]:
    return {table: Loader(db, table, options).load(tables[table]) for table in tables}


def _load_remote(
    db: partiql.Database, options: Options, confirm: Confirm, tables: Tables
) -> dict[str, int]:
    """Nothing can be taken back there, so all goes to a file first, which finds every fault."""
    existing, counts = set(db.table_names()), {}
    with TemporaryDirectory() as folder, partiql.connect(Path(folder, "staged.db")) as staged:
        with staged.transaction():
            for table, datasets in tables.items():
                if table in existing:
                    staged.sql(create_statement(db, db.schema(table)))
                original = db if table in existing else None
                counts[table] = Loader(staged, table, options, original).load(datasets)
        copy = Copy(staged, db, list(tables), options.replace, confirm)
        for table, datasets in tables.items():
            # A copy brings keys and indexes; a definition has capacity, a stream and more.
            bare = [replace(d, items=None, promised_items=None) for d in datasets if d.definition]
            if bare:
                Loader(db, table, options).load(bare)
        copy.run()
    return counts


def _default_table(source: Source, existing: set[str], defined: set[str]) -> str:
    """The table named like the file or, if there is none, the one that came with the file."""
    path = source.path
    stem = Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem
    return next(iter(defined)) if len(defined) == 1 and stem not in existing else stem


def _summary(table: str, is_new: bool, count: int, datasets: list[Dataset]) -> Iterator[str]:
    if any(dataset.items for dataset in datasets):
        where = f"the new table {table}" if is_new else table
        yield f"Imported {counted(count, 'item')} into {where}."
    else:
        yield f"Created the table {table}." if is_new else f"The table {table} already exists."
    for dataset in datasets:
        if dataset.notes:
            yield f"In {dataset.source.name}, {'; '.join(dataset.notes)}."
