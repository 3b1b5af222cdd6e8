"""Saving a store to a new database file."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import apsw

from partiql.engine.storage.layout import PUT, SCHEMA, SETTINGS
from partiql.engine.storage.location import FAILURES, SIDE_FILES, Location
from partiql.engine.storage.store import Store, entries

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
    except FAILURES as error:
        raise target.failure(error) from error
    finally:
        _remove(draft, ("", *SIDE_FILES))


def _write_draft(store: Store, draft: str, target: Location) -> None:
    with closing(apsw.Connection(draft)) as connection:
        if os.path.exists(target.path):
            shutil.copymode(target.path, draft)  # A private file stays private.
        connection.execute(f"{SETTINGS} PRAGMA journal_mode = OFF; BEGIN; {SCHEMA}").fetchall()
        with store.snapshot:
            for space in sorted(store.spaces()):
                connection.executemany(PUT, ((space, *entry) for entry in entries(store, space)))
        connection.execute("COMMIT; PRAGMA journal_mode = WAL").fetchall()


def _publish(draft: str, target: Location, overwrite: bool) -> None:
    # SQLite would replay a log that an earlier file of this name left behind into the new one.
    if not os.path.exists(target.path):
        _remove(target.path, SIDE_FILES)
        os.link(draft, target.path)  # Unlike a rename, this fails if the name has just been taken.
    elif overwrite:
        with _sole_use(target):
            _remove(target.path, SIDE_FILES)
            os.replace(draft, target.path)
    else:
        raise FileExistsError


@contextmanager
def _sole_use(target: Location) -> Iterator[None]:
    """Keep everyone out of a file, having moved its log into it. Refuse if it is open anywhere."""
    with closing(apsw.Connection(target.path, apsw.SQLITE_OPEN_READWRITE)) as connection:
        try:
            with suppress(apsw.NotADBError, apsw.CorruptError):
                connection.execute("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE").fetchall()
        except apsw.BusyError:
            raise target.refusal("it is open as a database, here or in another process") from None
        yield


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
