"""Saving a store to a new database file."""

import os
import shutil
import sys
from contextlib import closing, suppress
from pathlib import Path

import apsw

from partiql.engine.storage.location import FILE_FAILURES, SIDE_FILES, Location
from partiql.engine.storage.sqlite import PRAGMAS, SCHEMA, SqliteWriter
from partiql.engine.storage.store import Store, entry_batches

_EXISTS = "it already exists, and overwriting was not asked for"


def save_store(store: Store, path: str, overwrite: bool) -> None:
    """Copy one state of the store. The file appears whole and durable, or not at all."""
    target = Location(path)
    target.check_place()
    if not overwrite and os.path.exists(target.path):
        raise target.refusal(_EXISTS)
    if obstacle := target.write_obstacle():
        raise target.read_only(obstacle)
    draft = os.path.join(target.folder, f".partiql-{os.urandom(8).hex()}")
    try:
        _write_draft(store, draft, target)
        _publish(draft, target, overwrite)
        _sync_folder(target.folder)
    except FileExistsError:
        raise target.refusal(_EXISTS) from None
    except FILE_FAILURES as error:
        raise target.failure(error) from error
    finally:
        _remove(draft, ("", *SIDE_FILES))


def _write_draft(store: Store, draft: str, target: Location) -> None:
    with closing(apsw.Connection(draft)) as connection:
        if os.path.exists(target.path):
            shutil.copymode(target.path, draft)  # A private file stays private.
        connection.execute(f"{PRAGMAS} PRAGMA journal_mode = OFF; BEGIN; {SCHEMA}").fetchall()
        with store.snapshot() as state:
            for space in sorted(state.spaces()):
                SqliteWriter(connection.cursor()).write(space, entry_batches(state, space))
        connection.execute("COMMIT; PRAGMA journal_mode = WAL").fetchall()


def _publish(draft: str, target: Location, overwrite: bool) -> None:
    # SQLite would replay a log that an earlier file of this name left behind into the new one.
    if not os.path.exists(target.path):
        _remove(target.path, SIDE_FILES)
        _create(draft, target.path)
    elif overwrite:
        _retire(target)
        os.replace(draft, target.path)
    else:
        raise FileExistsError


def _create(draft: str, path: str) -> None:
    """Give the draft a name. Unlike a plain rename, this fails if the name has just been taken."""
    try:
        os.link(draft, path)
    except FileExistsError:
        raise
    except OSError:
        # FAT and many network file systems have no hard links, so the name is reserved first.
        Path(path).touch(exist_ok=False)
        os.replace(draft, path)


def _retire(target: Location) -> None:
    """Move a file's log into it, and close it, since Windows replaces no open file. Refuse if it
    is open anywhere else."""
    connection = apsw.Connection(target.path, apsw.SQLITE_OPEN_READWRITE)
    try:
        with suppress(apsw.NotADBError, apsw.CorruptError):
            connection.execute("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE").fetchall()
        _remove(target.path, SIDE_FILES)
    except apsw.BusyError:
        raise target.refusal("it is open as a database, here or in another process") from None
    finally:
        connection.close()


def _remove(path: str, suffixes: tuple[str, ...]) -> None:
    for suffix in suffixes:
        Path(path + suffix).unlink(missing_ok=True)


def _sync_folder(folder: str) -> None:
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
