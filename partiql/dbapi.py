"""A PEP 249 interface over `db.sql()`, for pandas and other tools that expect one."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any, Self, TypeVar

from partiql import database
from partiql.engine import errors
from partiql.engine.expressions.bound import VALUE
from partiql.engine.planner.plan import is_read
from partiql.engine.request import Parameters
from partiql.engine.result import WRITES
from partiql.engine.statement_cache import lookup
from partiql.engine.storage.transactions import Session
from partiql.engine.values.plain import item_to_python
from partiql.grammar.nodes import Node
from partiql.grammar.statements import Control, Delete, Insert, Update, With
from partiql.result import Result

apilevel = "2.0"
threadsafety = 1
paramstyle = "qmark"

FetchedRow = tuple[Any, ...]
T = TypeVar("T")


class Warning(Exception): ...


class Error(Exception):
    """Its `__cause__` is the DynamoDBError, if there was one."""


class InterfaceError(Error): ...


class DatabaseError(Error): ...


class DataError(DatabaseError): ...


class OperationalError(DatabaseError): ...


class IntegrityError(DatabaseError): ...


class InternalError(DatabaseError): ...


class ProgrammingError(DatabaseError): ...


class NotSupportedError(DatabaseError): ...


_ERRORS: dict[type[errors.DynamoDBError], type[Error]] = {
    errors.ValidationException: ProgrammingError,
    errors.ResourceNotFoundException: ProgrammingError,
    errors.ResourceInUseException: ProgrammingError,
    errors.SerializationException: DataError,
    errors.DuplicateItemException: IntegrityError,
    errors.ConditionalCheckFailedException: IntegrityError,
    errors.TransactionCanceledException: IntegrityError,
    errors.UnknownOperationException: NotSupportedError,
    errors.InternalServerError: InternalError,
}

# Items have no schema, so no column has a type. Dates and times are stored as ISO 8601 text.
STRING, BINARY, NUMBER, DATETIME, ROWID = "STRING", "BINARY", "NUMBER", "DATETIME", "ROWID"
Binary, Date, Time, Timestamp = bytes, datetime.date, datetime.time, datetime.datetime
DateFromTicks, TimestampFromTicks = Date.fromtimestamp, Timestamp.fromtimestamp


def TimeFromTicks(ticks: float) -> datetime.time:
    return TimestampFromTicks(ticks).time()


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except errors.DynamoDBError as error:
        kind = _ERRORS.get(type(error), OperationalError)
        raise kind("\n".join(filter(None, (error.message, error.hint)))) from error


def connect(target: Any = None, *, autocommit: bool = False, **options: Any) -> Connection:
    """Connect to a `Database`, or to whatever `partiql.connect()` opens."""
    if isinstance(target, database.Database):
        return Connection(target, autocommit, owned=False)
    autocommit = autocommit or options.get("read_only", False)  # There is no write to guard.
    with _translated():
        return Connection(database.connect(target, **options), autocommit, owned=True)


class Connection:
    """The first write opens a transaction, unless `autocommit`. A `with` block commits it.

    On a remote database the first read does too. The transaction belongs to this connection
    alone, and not to the thread that uses it.
    """

    def __init__(self, db: database.Database, autocommit: bool, owned: bool) -> None:
        self._db: database.Database | None = db
        self._owned = owned
        self.autocommit = autocommit
        self._session = Session()
        self._has_only_read = False
        """Whether a read opened the transaction, and no write has followed. DDL can then run."""

    @property
    def db(self) -> database.Database:
        if self._db is None:
            raise InterfaceError("The connection is closed")
        return self._db

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._end("ROLLBACK" if kind else "COMMIT")

    def cursor(self) -> Cursor:
        return Cursor(self)

    def execute(self, operation: str, parameters: Parameters = ()) -> Cursor:
        return self.cursor().execute(operation, parameters)

    def commit(self) -> None:
        self._end("COMMIT")

    def rollback(self) -> None:
        self._end("ROLLBACK")

    def close(self) -> None:
        if self._db is not None:
            self.rollback()
            if self._owned:
                self._db.close()
            self._db = None

    def run(self, statement: Node, work: Callable[[], T]) -> T:
        """A transaction that the `Database` already has is joined, and left to its owner."""
        db, session = self.db, self._session
        writes = isinstance(statement, Insert | Update | Delete | With) and not is_read(statement)
        # A remote transaction locks nothing, so it can start early, and guard what is read.
        reads_remotely = db.is_remote and is_read(statement)
        needs_transaction = not self.autocommit and (writes or reads_remotely)
        if not self._has_transaction():
            self._has_only_read = False
            if db.in_transaction:
                return work()
            if needs_transaction:
                session.run(lambda: db.sql("BEGIN"))
                self._has_only_read = True
        elif self._has_only_read:
            if isinstance(statement, Control) and statement.verb == "BEGIN":
                self.rollback()
                self._has_only_read = False
            elif db.in_transaction or not (needs_transaction or isinstance(statement, Control)):
                return work()
        self._has_only_read &= not writes
        return session.run(work)

    def _has_transaction(self) -> bool:
        return self._session.run(lambda: self.db.in_transaction)

    def _end(self, verb: str) -> None:
        if self._has_transaction():
            with _translated():
                self._session.run(lambda: self.db.sql(verb))


class Cursor:
    """Rows are tuples, with None for an absent value as for NULL."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.arraysize = 1
        self.description: list[FetchedRow] | None = None
        self.rowcount = -1
        self._rows: Iterator[FetchedRow] | None = None
        self._closed = False
        self._result: Result | None = None
        self._messages: list[tuple[type[Warning], Warning]] = []

    @property
    def messages(self) -> list[tuple[type[Warning], Warning]]:
        """The last statement's warnings, as pairs of a class and an instance."""
        if self._result is not None:
            self._messages = [(Warning, Warning(text)) for text in self._result.warnings]
        return self._messages

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> FetchedRow:
        return next(iter(self._fetch(1)))

    def execute(self, operation: str, parameters: Parameters = ()) -> Self:
        db = self._open_database()
        self.description, self.rowcount, self._rows = None, -1, None
        self._result, self._messages = None, []
        with _translated():
            statement = lookup(operation, extended=True)[0].statement
            if isinstance(parameters, list | tuple):
                parameters = list(map(_as_value, parameters))
            elif isinstance(parameters, Mapping):
                parameters = {name: _as_value(value) for name, value in parameters.items()}
            result = self.connection.run(statement, lambda: db.sql(operation, parameters))
            columns = result.columns or ([VALUE] if result.open_columns else [])
        self._result = result
        if result.kind in WRITES:
            self.rowcount = result.rowcount
        if columns:
            self.description = [(name, None, None, None, None, None, None) for name in columns]
            self._rows = (tuple(map(item_to_python(item).get, columns)) for item in result.items())
        return self

    def executemany(self, operation: str, seq_of_parameters: Iterable[Parameters]) -> Self:
        self.rowcount = sum(max(self.execute(operation, p).rowcount, 0) for p in seq_of_parameters)
        return self

    def fetchone(self) -> FetchedRow | None:
        return next(self, None)

    def fetchmany(self, size: int | None = None) -> list[FetchedRow]:
        return self._fetch(self.arraysize if size is None else size)

    def fetchall(self) -> list[FetchedRow]:
        return self._fetch(None)

    def setinputsizes(self, sizes: object) -> None:
        """PEP 249 lets this do nothing."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """PEP 249 lets this do nothing."""

    def close(self) -> None:
        self._rows, self._result, self._closed = None, None, True

    def _open_database(self) -> database.Database:
        if self._closed:
            raise InterfaceError("The cursor is closed")
        return self.connection.db

    def _fetch(self, count: int | None) -> list[FetchedRow]:
        self._open_database()
        if self._rows is None:
            raise InterfaceError("There are no rows to fetch")
        with _translated():
            return list(islice(self._rows, count))


def _as_value(parameter: Any) -> Any:
    return parameter.isoformat() if isinstance(parameter, Date | Time) else parameter
