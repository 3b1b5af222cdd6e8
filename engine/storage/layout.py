"""The SQLite file: its format, its one table, and the settings that make commits durable."""

import os
from collections.abc import Callable

import apsw

from partiql.engine.storage.location import OpenLocation

APPLICATION_ID = int.from_bytes(b"PtQL")
FORMAT_VERSION = 2
"""The newest version that can be read. A file has the oldest version that can hold its contents."""

LOG_BYTES = 8 * 1024 * 1024
"""SQLite starts the log again at about half of this, unless readers are in its way."""

# SQLite's own temporary files would hold one statement's undo log, and could fill another disk.
SETTINGS = f"""
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA cache_size = -16384;
    PRAGMA journal_size_limit = {LOG_BYTES};
    PRAGMA temp_store = MEMORY;
    PRAGMA trusted_schema = OFF;
"""

# With a rowid, a search compares keys only; WITHOUT ROWID would load each large value on its way.
SCHEMA = f"""
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = 1;
    CREATE TABLE entries (
        space TEXT NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL, UNIQUE (space, key)
    ) STRICT;
"""


def prepare(connection: apsw.Connection, location: OpenLocation, wait: Callable[[], bool]) -> None:
    """Give an empty file the layout, and refuse any other that lacks it before changing it."""
    connection.set_busy_handler(lambda tries: wait())
    while True:
        try:
            connection.execute(SETTINGS).fetchall()
            _prepare(connection, location)
            break
        except apsw.BusyError:
            # SQLite does not wait for a change of journal mode, when first opens race.
            if connection.in_transaction or not wait():
                raise
    connection.set_busy_handler(None)  # Later, the pool waits by itself, without a lock.


def _prepare(connection: apsw.Connection, location: OpenLocation) -> None:
    writable = not location.why_read_only
    if writable and not connection.pragma("page_count"):
        connection.execute("BEGIN IMMEDIATE")
        # Another process may have won the race. SQLite also takes a file of one byte for empty.
        is_empty = not os.path.getsize(location.path)
        connection.execute(f"{SCHEMA} COMMIT" if is_empty else "ROLLBACK")
    connection.execute("BEGIN")
    _check(connection, location)
    connection.execute("COMMIT")
    if writable and connection.pragma("journal_mode", "wal") != "wal":
        raise location.refusal("its file system cannot hold a write-ahead log")
    connection.pragma("schema_version")  # The first read with a log marks the file as in use.


def _check(connection: apsw.Connection, location: OpenLocation) -> None:
    if connection.pragma("application_id") != APPLICATION_ID:
        if connection.pragma("page_count"):
            raise location.refusal("it is another program's SQLite file, not a partiql database")
        raise location.refusal("it is not a partiql database")
    version = connection.pragma("user_version")
    if not 1 <= version <= FORMAT_VERSION:
        raise location.refusal(
            f"it has format version {version}, and this partiql reads 1 to {FORMAT_VERSION}"
            + (". Upgrade partiql" if version > FORMAT_VERSION else "")
        )
    # SQLite does not notice a file that is cut within its last page. While there is a log, such a
    # page may be half way through a checkpoint, and is no fault.
    if not location.log_size() and os.path.getsize(location.path) % connection.pragma("page_size"):
        raise apsw.CorruptError
