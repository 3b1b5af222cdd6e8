"""The store on file: SQLite as an ordered B-tree with a write-ahead log."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from threading import local
from typing import Any, cast

import apsw

from partiql.engine.errors import StorageError
from partiql.engine.storage.layout import PUT
from partiql.engine.storage.location import FAILURES, Location
from partiql.engine.storage.sessions import DatabaseFile, Session
from partiql.engine.storage.store import DEFAULT_TIMEOUT, NO_TRANSACTION, Batch

BATCH_BYTES = 1024 * 1024

_GET = "SELECT value FROM entries WHERE space = ? AND key = ?"
_DELETE = "DELETE FROM entries WHERE space = ? AND key = ?"
_DROP = "DELETE FROM entries WHERE space = ?"
_RANGE = {
    (is_bounded, reverse): "SELECT key, value FROM entries WHERE space = ? AND key >= ?"
    f"{' AND key < ?' * is_bounded} ORDER BY key{' DESC' * reverse}"
    for is_bounded in (False, True)
    for reverse in (False, True)
}
# One seek for each space, where DISTINCT might read every key.
_SPACES = """
    WITH RECURSIVE found(name) AS (
        SELECT min(space) FROM entries
        UNION ALL
        SELECT (SELECT min(space) FROM entries WHERE space > name) FROM found WHERE name NOT NULL
    )
    SELECT name FROM found WHERE name NOT NULL
"""


class _ThisThread(local):
    def __init__(self, file: DatabaseFile) -> None:
        self.session = Session(file)


class _Snapshot:
    """An open blob keeps SQLite's read transaction open, so each `with` opens one.

    `with` fetches `__exit__` before its block. Handing it the blob's own, which is written in C,
    leaves no moment at which Ctrl-C could strand the thread in an old state.
    """

    def __init__(self, thread: _ThisThread) -> None:
        self._thread = thread

    def __enter__(self) -> None:
        pass

    @property
    def __exit__(self) -> Callable[..., bool | None]:
        session = self._thread.session
        try:
            with session.lock:
                connection = session.ready().connection
                return connection.blob_open("main", "sqlite_schema", "type", 1, False).__exit__
        except FAILURES as error:
            raise session.file.failure(error) from error


class FileStore:
    def __init__(
        self, path: str, read_only: bool = False, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        try:
            self._file = DatabaseFile(path, read_only, timeout)
        except OSError as error:
            raise Location(path).failure(error) from error
        self._thread = _ThisThread(self._file)
        self.snapshot = cast(AbstractContextManager[object], _Snapshot(self._thread))
        self._check_usable()

    def get(self, space: str, key: bytes) -> bytes | None:
        value: bytes | None = self._run(_GET, (space, key))
        return value

    def range(self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int) -> Batch:
        session = self._thread.session
        bounds = (space, low) if high is None else (space, low, high)
        keys: list[bytes] = []
        values: list[bytes] = []
        room = BATCH_BYTES
        try:
            with session.lock:
                rows: Any = session.ready().connection.cursor()
                try:
                    for key, value in rows.execute(_RANGE[high is not None, reverse], bounds):
                        if room <= 0 or not limit:
                            return keys, values, True
                        keys.append(key)
                        values.append(value)
                        room -= len(value)
                        limit -= 1
                finally:
                    rows.close(True)  # An unfinished statement would keep later reads stale.
        except FAILURES as error:
            raise self._file.failure(error) from error
        return keys, values, False

    def put(self, space: str, key: bytes, value: bytes) -> None:
        self._write(PUT, (space, key, value))

    def delete(self, space: str, key: bytes) -> None:
        self._write(_DELETE, (space, key))

    def drop(self, space: str) -> None:
        self._write(_DROP, (space,))

    def spaces(self) -> list[str]:
        names = self._run(_SPACES)
        return [names] if isinstance(names, str) else names or []

    def depth(self) -> int:
        return self._thread.session.depth

    # `depth` changes where an interruption on either side leaves something that `rollback`
    # can undo. A savepoint that is left over is harmless: the next of its name hides it.

    def begin(self) -> None:
        file, session = self._file, self._thread.session
        if session.depth:
            self._run(f"SAVEPOINT level{session.depth}")
            session.depth += 1
            return
        if file.why_read_only and not file.closed:
            raise file.location.read_only(file.why_read_only)
        if file.turns.wanted:
            file.turns.give_way()
        try:
            with session.lock:
                cursor = session.ready()
                file.check_identity()
                # A deferred transaction would fail at once, not wait, if another wrote first.
                cursor.execute("BEGIN IMMEDIATE")
                session.depth = 1
                session.ready()  # The store may have been closed during the wait.
        except BaseException as error:
            self.rollback(0)
            if isinstance(error, FAILURES):
                raise file.failure(error) from error
            raise

    def commit(self) -> None:
        session = self._thread.session
        if session.depth > 1:
            self._check_usable()
            session.depth -= 1
            self._run(f"RELEASE level{session.depth}")
            return
        try:
            self._write("COMMIT", ())
        finally:
            self.rollback(0)

    def rollback(self, depth: int) -> None:
        session = self._thread.session
        with session.lock:
            cursor = session.cursor
            try:
                if cursor and cursor.connection.in_transaction:
                    if not depth:
                        cursor.execute("ROLLBACK")
                    elif depth < session.depth:
                        _undo_level(cursor, session, depth)
            except FAILURES as error:
                raise self._file.failure(error) from error
            session.depth = min(session.depth, depth)

    def close(self) -> None:
        # Other threads keep their depth, so that their commits fail and do not pass as empty.
        self._file.close()
        self.rollback(0)

    def _check_usable(self) -> None:
        self._run("")

    def _write(self, statement: str, values: tuple[Any, ...]) -> None:
        if not self._thread.session.depth and not self._file.closed:
            raise StorageError(NO_TRANSACTION)
        self._run(statement, values)

    def _run(self, statement: str, values: tuple[Any, ...] = ()) -> Any:
        """No rows as None, one value as itself, several as a list."""
        session = self._thread.session
        try:
            with session.lock:
                cursor = session.ready()
                try:
                    return cursor.execute(statement, values).get
                except BaseException:
                    cursor.execute("")  # Ends a statement that was left at its first row.
                    raise
        except FAILURES as error:
            raise self._file.failure(error) from error


def _undo_level(cursor: apsw.Cursor, session: Session, depth: int) -> None:
    try:
        cursor.execute(f"ROLLBACK TO level{depth}")
    except apsw.Error:
        cursor.execute("ROLLBACK")  # Writes that cannot be undone alone must not be committed.
        raise
    session.depth = depth
    cursor.execute(f"RELEASE level{depth}")
