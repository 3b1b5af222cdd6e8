"""The front door: `connect()` and the `Database` that it returns."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial, wraps
from inspect import getmembers, isfunction
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, Self, overload

from partiql.engine import errors
from partiql.engine.dynamodb.operations.registry import find_operation
from partiql.engine.execution import Execution
from partiql.engine.executor.run import MAIN, TEMP, Run, Workspace
from partiql.engine.executor.sources import TableSource
from partiql.engine.executor.spill import DEFAULT_BUDGET
from partiql.engine.explain import Preview, preview
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.planner.catalog import temporary_names
from partiql.engine.request import Parameters, read_request
from partiql.engine.session import execute
from partiql.engine.storage.blocks import TransactionBlock
from partiql.engine.storage.memory import MemoryStore
from partiql.engine.storage.transactions import DEFAULT_TIMEOUT, Ticket
from partiql.engine.tables.backend import Backend, Read, Stats, WriteListener
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Item, Json
from partiql.engine.values.validation import CheckedItems, check_item
from partiql.operations import Operations
from partiql.outside import Attachments, Files, Opener
from partiql.result import Result

if TYPE_CHECKING:
    from partiql.botocore_adapter.stubs import (  # type: ignore[attr-defined, unused-ignore]
        DynamoDBClient,
        DynamoDBServiceResource,
        DynamoDBStreamsClient,
    )
    from partiql.engine.dynamodb.simulation.interceptor import Interceptor
    from partiql.engine.dynamodb.simulation.simulation import Simulation
    from partiql.formats.importing import ImportResult
    from partiql.recording import RecordedCall


def connect(
    location: str | os.PathLike[str] | None = None,
    *,
    read_only: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    files: bool = False,
    memory_budget: int = DEFAULT_BUDGET,
    **remote_options: Any,
) -> Database:
    """Open a database: a new one in memory, a file, `dynamodb://REGION` or an http(s) endpoint.

    `timeout` is how many seconds a write waits for another writer. With `files`, statements may
    read `FROM 'file'`, COPY and ATTACH. Past `memory_budget` bytes, a statement works in temporary
    files.
    """
    if not isinstance(memory_budget, int) or memory_budget < 0:
        raise ValueError("memory_budget is a whole number of bytes, 0 or more")
    workspace = Workspace(memory_budget=memory_budget)
    opener = partial(_open_attached, read_only, timeout)
    database = partial(Database, workspace=workspace, files=files, opener=opener)
    name = None if location is None else os.fspath(location)
    if name is not None and "://" in name:
        from partiql.remote import open_remote

        remote = open_remote(name, read_only=read_only, **remote_options)
        return database(remote, remote.location)
    if remote_options:
        raise TypeError(f"{', '.join(remote_options)}: not an option of a local database")
    if name is None or name == ":memory:":
        if read_only:
            raise errors.StorageError("A new database in memory cannot be read-only")
        return database(LocalBackend(MemoryStore(timeout), find_operation), None)
    from partiql.engine.storage.file import FileStore

    store = FileStore(name, read_only=read_only, timeout=timeout)
    return database(LocalBackend(store, find_operation), name)


def _open_attached(all_read_only: bool, timeout: float, location: str, read_only: bool) -> Database:
    return connect(
        os.path.expanduser(location), read_only=read_only or all_read_only, timeout=timeout
    )


class Database(Operations):
    """DynamoDB's operations and the extended dialect on one database. Threads may share it."""

    exceptions = errors

    def __init__(
        self,
        backend: Backend,
        location: str | None,
        workspace: Workspace,
        files: bool = False,
        opener: Opener[Database] | None = None,
    ) -> None:
        self._backend = backend
        self._workspace = workspace
        opener = opener or partial(_open_attached, False, DEFAULT_TIMEOUT)
        self._attachments = Attachments(workspace, opener)
        if files:
            workspace.outside = Files(self._attachments, location)
        self._recorders: list[Callable[[RecordedCall], None]] = []
        self.location = location
        """The path or URL that was opened; None in memory."""

    def __repr__(self) -> str:
        return f"<partiql.Database {self.location or 'in memory'}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Roll back any open transaction and release the database, and those that ATTACH opened."""
        self._backend.close()
        self._attachments.close()
        self._workspace.attached.clear()

    @property
    def is_remote(self) -> bool:
        return not isinstance(self._backend, LocalBackend)

    @property
    def is_read_only(self) -> bool:
        return self._backend.is_read_only()

    def sql(
        self,
        text: str,
        params: Parameters = (),
        strict: bool = False,
        *,
        on_write: WriteListener | None = None,
    ) -> Result:
        """Run one statement of the extended dialect or, with `strict`, of DynamoDB's.

        `on_write(table, old, new)` hears of each item as it is written, even if it is rolled back.
        """
        run = Execution(read_request(text, params, strict), self._backend, self._workspace)
        if on_write:
            run.on_write = on_write
        if self._recorders and not strict:  # A strict statement is an ExecuteStatement.
            from partiql.recording import record_statement

            return record_statement(self._recorders, text, lambda: Result(execute(run)))
        return Result(execute(run))

    def preview(self, text: str, params: Parameters = (), strict: bool = False) -> Preview:
        """What a statement would do, without doing it."""
        request = read_request(text, params, strict)
        return preview(Execution(request, self._backend, self._workspace))

    def transaction(self) -> TransactionBlock[Database]:
        """For a `with` block or a function: commit its writes together, or none if it raises.

        The transaction belongs to this thread or task, and to the tasks started inside the block.
        Any other can join it through the `Database` that the `with` gives. Blocks nest.
        """
        return TransactionBlock(self._backend.transactions, partial(_Handle, self))

    @property
    def in_transaction(self) -> bool:
        """Whether this thread or task has a transaction open."""
        return self._backend.transactions.depth() > 0

    def snapshot(self) -> AbstractContextManager[Database]:
        """For a `with` block: a read-only database that stays as this one is now.

        A remote database has no snapshots, and gives itself.
        """
        if self.is_remote:
            return nullcontext(self)
        view = self._local("snapshot").snapshot()
        view.store.pin()
        return self._view(view)

    def copy(self, callbacks: bool = False) -> Database:
        """An independent database in memory. With `callbacks`, it has those of `on_change` too."""
        return self._sibling(self._local("copy").copy(callbacks), None)

    def restore(self, source: Database) -> None:
        """Make this database in memory hold what `source` holds. No callback is called."""
        backend = self._local("restore")
        if not isinstance(store := backend.store, MemoryStore):
            raise errors.ValidationException("restore() needs a writable database in memory")
        skipped = source._local("restore").clock.skipped
        with source.snapshot() as frozen:
            store.replace(frozen._local("restore").store)
        backend.clock.skipped = skipped
        backend.counts.clear()
        self._workspace.profiles.clear()

    def table_names(self) -> list[str]:
        return self._backend.table_names()

    def view_names(self) -> list[str]:
        return sorted(self._workspace.views)

    def temporary_names(self) -> list[str]:
        """The names of the temporary tables."""
        return temporary_names(self._workspace)

    def attach(self, name: str, database: Database) -> None:
        """Let statements name another database's tables, as `name.table`. You still close it."""
        if not isinstance(database, Database):
            raise TypeError("attach() takes a Database, as connect() returns it")
        self._attachments.add(name, database)

    def detach(self, name: str) -> None:
        self._attachments.remove(name)

    @property
    def attached(self) -> Mapping[str, Database]:
        return dict(self._attachments.databases)

    @property
    def opener(self) -> Opener[Database]:
        """What ATTACH calls, with the location and whether it is READ_ONLY, for the database."""
        return self._attachments.opener

    @opener.setter
    def opener(self, opener: Opener[Database]) -> None:
        self._attachments.opener = opener

    def locate(self, table: str) -> tuple[Database, str]:
        """The database that holds a table such as `prod.orders`, and the table's name there."""
        prefix, _, rest = table.partition(".")
        if rest and prefix in self._attachments.databases:
            return self._attachments.databases[prefix], rest
        name = rest if prefix == TEMP else table
        if name in self.temporary_names():
            return self._sibling(self._workspace.attached[TEMP], None), name
        return self, table

    def profile(self, table: str) -> list[Item]:
        """A sample of items from all over a table, in DynamoDB's JSON form. Do not change them."""
        database, name = self.locate(table)
        backend = database._backend
        source = TableSource(MAIN, backend.describe(name))
        return source.profile(Run((), backend, database._workspace)).items

    def schema(self, table: str) -> Table:
        """A table's keys and indexes. Unlike `describe_table`, this counts no items."""
        return self._backend.describe(table)

    def define(self, operation: str, request: Json) -> Json:
        """As `call`, for CreateTable, UpdateTable or DeleteTable, but it waits until a remote
        table has taken the change."""
        return self._backend.define(operation, request)

    def load(
        self,
        table: str,
        items: Iterable[Item] | CheckedItems,
        replace: bool = False,
        *,
        on_write: WriteListener | None = None,
    ) -> int:
        """Put many items, given in DynamoDB's JSON form, and return their number.

        Locally it is all or nothing. An item is checked before the next is taken, so an error
        concerns the last one. Without `replace`, a key that is taken is a DuplicateItemException.
        `on_write` is as in `sql`. With it, a remote load sends each item by itself.
        """
        checked = items.pairs if isinstance(items, CheckedItems) else map(check_item, items)
        return self._backend.load(table, checked, replace, on_write)

    def items(self, table: str) -> Iterator[Item]:
        """Every item of a table, in DynamoDB's JSON form, as `load` takes them.

        Like a statement's rows, they come from one snapshot of a local database.
        """
        snapshot = self._backend.snapshot()
        schema = snapshot.describe(table)

        def batches() -> Iterator[list[Item]]:
            with snapshot:
                scan = Read(schema, schema.primary, Predicate(None), ())
                yield from (chunk.items() for chunk in snapshot.read(scan, Stats()))

        return chain.from_iterable(batches())

    def import_files(
        self,
        *paths: str | os.PathLike[str],
        table: str | None = None,
        key: str | Sequence[str] | None = None,
        replace: bool = False,
        merge: bool = False,
        null: str | Sequence[str] = (),
        yes: bool = False,
        parameters: Mapping[str, object] | None = None,
    ) -> ImportResult:
        """Load templates, models and items as `partiql import` does: locally, all or nothing.

        `key` is `"pk,sk"` or `["pk", "sk:N"]`, and `parameters` fills in a template. `merge` sets
        only the file's attributes in an item that exists. `null` names CSV cells that mean NULL.
        `yes` lets a changed template drop an index or change a remote table. Returns the number of
        items that each table got, in a dict that also has `warnings`.
        """
        from partiql.formats.importing import ImportResult, import_files
        from partiql.formats.options import Options, parse_key

        given = {name: str(value) for name, value in (parameters or {}).items()}
        keys, marks = parse_key(key) if key else {}, (null,) if isinstance(null, str) else (*null,)
        options = Options(
            table, keys, replace=replace, merge=merge, null=marks, yes=yes, parameters=given
        )
        tables = import_files(self._unsimulated(), [os.fspath(p) for p in paths], options, connect)
        return ImportResult(tables)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Copy the database, as it is at one moment, to a new file."""
        from partiql.engine.storage.save import save_store

        save_store(self._local("save").store, os.fspath(path), overwrite)

    def expire(self) -> int:
        """Delete the items whose time to live has passed, and return their number."""
        from partiql.engine.dynamodb.operations.time_to_live import expire

        return expire(self._local("expire"))

    def on_change(
        self, table: str, callback: Callable[..., object], must_exist: bool = True
    ) -> Callable[[], None]:
        """Call `callback` with a Lambda-shaped stream event after each commit that changes the
        table through this object. Returns a function that ends the calls."""
        return self._local("on_change").feed.listen(table, callback, must_exist)

    @property
    def on_callback_error(self) -> Callable[[Exception], object] | None:
        """If set, it is given each exception of an `on_change` callback, in place of the log."""
        return self._local("on_change").feed.on_error

    @on_callback_error.setter
    def on_callback_error(self, handler: Callable[[Exception], object] | None) -> None:
        self._local("on_change").feed.on_error = handler

    def fail_next(
        self,
        operation: str,
        error: str | type[errors.DynamoDBError],
        times: int = 1,
        table: str | None = None,
        applied: bool = False,
        after: int = 0,
        key: Mapping[str, Any] | None = None,
    ) -> None:
        """Make the next calls of an operation, such as `PutItem`, fail with this error code.

        With `applied` the call takes effect first, as it can behind an InternalServerError.
        `after` lets that many calls pass first, and `key` picks the calls that reach one item.
        """
        code = error if isinstance(error, str) else error.__name__
        self._interceptor.fail_next(operation, code, times, table, applied, after, key)

    def simulate(self, **settings: float | None) -> AbstractContextManager[Simulation]:
        """For a `with` block: make DynamoDB's operations as difficult as they can be on AWS.

        Shares from 0 to 1: `throttle`, `unprocessed`, `conflicts`, `errors`, `lost_replies`.
        Seconds: `lag`, `delays`. Flags: `short_pages`, `shuffle`, `capacity`, `chaos`. And `seed`.
        """
        from partiql.engine.dynamodb.simulation.simulation import read_settings

        return self._interceptor.simulating(read_settings(settings))

    def pass_time(self, seconds: float) -> None:
        """In place of a sleep: move the clock of the time to live, tokens and simulations."""
        if not self.is_remote:
            self._local("pass_time").clock.pass_time(seconds)

    @contextmanager
    def record(
        self, on_call: Callable[[RecordedCall], object] | None = None
    ) -> Iterator[list[RecordedCall]]:
        """For a `with` block: a list that grows by each call, from any thread or client.

        `on_call` is given each call as it ends, in the thread that made it.
        """
        from partiql.recording import describe_operation

        calls: list[RecordedCall] = []

        def add(call: RecordedCall) -> None:
            calls.append(call)
            if on_call:
                on_call(call)

        with self._interceptor.observing(lambda t: add(describe_operation(t, self.preview))):
            self._recorders.append(add)
            try:
                yield calls
            finally:
                self._recorders.remove(add)

    @cached_property
    def _interceptor(self) -> Interceptor:
        from partiql.engine.dynamodb.simulation.interceptor import Interceptor

        return Interceptor(self._local("fail_next(), simulate() or record"))

    @overload
    def boto3_client(self, service: Literal["dynamodb"] = ...) -> DynamoDBClient: ...
    @overload
    def boto3_client(self, service: Literal["dynamodbstreams"]) -> DynamoDBStreamsClient: ...
    def boto3_client(self, service: str = "dynamodb") -> Any:
        """A real boto3 client that reaches this database without a socket."""
        from partiql.botocore_adapter.clients import make_client

        # A remote database does its own retries, with real delays.
        return make_client(self, service, retries=not self.is_remote)

    def boto3_resource(self) -> DynamoDBServiceResource:
        """A real boto3 resource that reaches this database without a socket."""
        from partiql.botocore_adapter.clients import make_resource

        resource: DynamoDBServiceResource = make_resource(self, retries=not self.is_remote)
        return resource

    def _unsimulated(self) -> Database:
        """The same data, for work that sets a test up and must not meet simulated faults."""
        if not (isinstance(self._backend, LocalBackend) and self._backend.interceptor):
            return self
        return self._view(self._backend.unmetered())

    def _sibling(self, backend: Backend, location: str | None) -> Database:
        """A `Database` on another backend, with this one's settings but not its views or caches."""
        workspace = Workspace(memory_budget=self._workspace.memory_budget)
        return Database(backend, location, workspace, bool(self._workspace.outside), self.opener)

    def _view(self, backend: Backend) -> Database:
        """The same data through another backend, such as a snapshot, with the views and
        attachments."""
        view = self._sibling(backend, self.location)
        view._workspace.kept = self._workspace.kept
        view._workspace.views.update(self._workspace.views)
        view._workspace.attached.update(self._workspace.attached)
        view._attachments.databases.update(self._attachments.databases)
        return view

    def _local(self, method: str) -> LocalBackend:
        if not isinstance(self._backend, LocalBackend):
            raise errors.ValidationException(f"{method}() needs a database in memory or on file")
        return self._backend


class _Handle(Database):
    """A database whose every call is made inside one transaction, whoever makes it."""

    __slots__ = ("_ticket",)

    def __init__(self, db: Database, ticket: Ticket) -> None:
        self.__dict__, self._ticket = db.__dict__, ticket

    def transaction(self) -> TransactionBlock[Database]:
        return TransactionBlock(self._backend.transactions, partial(_Handle, self), self._ticket)

    @property
    def in_transaction(self) -> bool:
        depth = self._ticket.run(self._backend.transactions.depth)
        return depth > 0 and not self._ticket.level.is_ended


def _with_ticket(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: _Handle, /, *arguments: Any, **named: Any) -> Any:
        return self._ticket.run(method, self, *arguments, **named)

    return call


# Wrapping the public methods in a loop means that a new one cannot be forgotten here.
for _name, _method in getmembers(Database, isfunction):
    if not _name.startswith("_") and _name not in vars(_Handle):
        setattr(_Handle, _name, _with_ticket(_method))
