"""The endpoint's tables: their schemas, which are cached briefly, and waiting for DDL."""

import time
from collections.abc import Callable
from itertools import count
from threading import local
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from partiql.engine.dynamodb.definitions import (
    online_indexes,
    table_from_description,
    updated_indexes,
)
from partiql.engine.errors import EndpointError, ResourceNotFoundException, ValidationException
from partiql.engine.tables.schema import NOT_FOUND, Table
from partiql.engine.values.model import Json
from partiql.remote.client import Client
from partiql.remote.rate_limit import back_off

T = TypeVar("T")

FRESH_SECONDS = 5.0
SCHEMA_CHANGED = "A table was replaced or changed while the statement ran"
_CHANGING = ("CREATING", "UPDATING", "DELETING")
_PATIENCE = 8
"""DescribeTable is eventually consistent: for this many polls it may not show a change at all."""


class _CachedTable(NamedTuple):
    table: Table
    description: Json
    fresh_until: float


class _PlannedSchemas(local):
    """The schemas that this thread's statement was planned with."""

    def __init__(self) -> None:
        self.schemas: dict[str, Table] | None = None
        """None outside a statement, where the cache is not used."""
        self.unconfirmed: dict[str, Table] = {}
        """The cached schemas that no reply has yet shown to be right."""


class RemoteCatalog:
    """A statement is planned with cached schemas, which someone may have changed since.

    The endpoint refuses a request that has the wrong keys, so most mistakes show. But a planner
    sends nothing for a key of the wrong type, and would give an empty answer. So a statement that
    fails, or that never reached one of its tables, has its schemas checked and may run again.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._entries: dict[str, _CachedTable] = {}
        self._statement = _PlannedSchemas()

    def table_names(self) -> list[str]:
        names: list[str] = []
        request: Json = {}
        while True:
            response = self._client.send("ListTables", request)
            names += response["TableNames"]
            if "LastEvaluatedTableName" not in response:
                return sorted(names)
            request = {"ExclusiveStartTableName": response["LastEvaluatedTableName"]}

    def describe(self, name: str) -> Table:
        statement, entry = self._statement, self._entries.get(name)
        if statement.schemas is None:
            return self._fetch(name)
        if entry is None or time.monotonic() >= entry.fresh_until:
            table = self._fetch(name)
        elif name in statement.schemas:
            table = entry.table
        else:
            table = statement.unconfirmed[name] = entry.table
        statement.schemas.setdefault(name, table)
        return table

    def with_current_schema(
        self,
        work: Callable[[], T],
        may_repeat: Callable[[], bool] = lambda: True,
        verify: bool = True,
    ) -> T:
        """Do a statement's work, and again if it turns out to have relied on a stale schema.

        Without `verify`, the schemas are checked only if the work fails. That saves a request
        where the work only makes a warning or a hint.
        """
        statement = self._statement
        outer = statement.schemas, statement.unconfirmed
        if outer[0] is not None and not verify:
            return work()
        schemas: dict[str, Table] = {}
        try:
            statement.schemas, statement.unconfirmed = schemas, {}
            try:
                result = work()
                if verify:
                    self.check_unconfirmed()
                return result
            except (ResourceNotFoundException, ValidationException):
                if not (may_repeat() and self._has_any_changed(schemas)):
                    raise
            self.invalidate()
            statement.schemas, statement.unconfirmed = {}, {}
            return work()
        finally:
            statement.schemas, statement.unconfirmed = outer

    def confirm(self, name: str) -> None:
        """Spare this table its check: a request is being sent that fails if the schema is wrong."""
        self._statement.unconfirmed.pop(name, None)

    def confirm_all(self) -> None:
        """Spare every check, for a forwarded request, which does not rely on our schemas."""
        self._statement.unconfirmed.clear()

    def check_unconfirmed(self) -> None:
        """Describe the unconfirmed tables again, and raise if one has changed."""
        unconfirmed, self._statement.unconfirmed = self._statement.unconfirmed, {}
        if self._has_any_changed(unconfirmed):
            raise ValidationException(SCHEMA_CHANGED)

    def size(self, table: Table) -> tuple[int, int]:
        """A table's bytes and items, as last described. DynamoDB counts them every six hours."""
        description = self._entries[table.name].description
        return description.get("TableSizeBytes", 0), description.get("ItemCount", 0)

    def invalidate(self) -> None:
        """Describe each table again before its next use."""
        for name, entry in list(self._entries.items()):
            self._entries[name] = entry._replace(fresh_until=0)

    def await_deletion(self, name: str) -> bool:
        """Whether a name that was in use is now free. If its table is being deleted, wait."""
        description = self._description(name)
        if description.get("TableStatus") in ("CREATING", "DELETING"):
            description = self._await(name, lambda description: True)
        return not description

    def await_change(self, operation: str, request: Json) -> None:
        """Return once a CreateTable, UpdateTable or DeleteTable has taken full effect."""
        added, dropped = (updated_indexes(request, verb) for verb in ("Create", "Delete"))

        def shows_change(description: Json) -> bool:
            names = {index["IndexName"] for index in online_indexes(description)}
            exists = bool(description) != (operation == "DeleteTable")
            return exists and names.issuperset(added) and names.isdisjoint(dropped)

        try:
            self._await(request["TableName"], shows_change)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"{operation} was accepted, and carries on at the endpoint.")
            raise
        finally:
            self.invalidate()

    def _fetch(self, name: str) -> Table:
        """Describe a table now. An unchanged one keeps its object, and so its cached plans."""
        entry = self._entries.get(name)
        description = self._description(name)
        if description and description["TableStatus"] == "CREATING":
            description = self._await(name, bool)
        if not description or description["TableStatus"] == "DELETING":
            if entry:
                self.invalidate()
            raise ResourceNotFoundException(NOT_FOUND)
        table = table_from_description(description)
        # Requests must use the name that was asked for. It may be the ARN of another account's
        # table, whose short name would reach a table of ours.
        space = description.get("TableArn", name)
        table = replace(table, name=name, primary=replace(table.primary, space=space))
        if entry and _layout(entry.table) == _layout(table):
            table = entry.table
        self._entries[name] = _CachedTable(table, description, time.monotonic() + FRESH_SECONDS)
        return table

    def _has_any_changed(self, tables: dict[str, Table]) -> bool:
        try:
            return any(self._fetch(name) is not table for name, table in tables.items())
        except ResourceNotFoundException:
            return True

    def _await(self, name: str, is_done: Callable[[Json], bool]) -> Json:
        """Poll until the table and its indexes are at rest, and `is_done` is true."""
        polls, unchanged = count(), count(1)
        while True:
            description = self._description(name)
            statuses = [index.get("IndexStatus") for index in online_indexes(description)]
            if {description.get("TableStatus"), *statuses}.isdisjoint(_CHANGING):
                if is_done(description):
                    return description
                if next(unchanged) > _PATIENCE:
                    raise EndpointError(
                        f"The endpoint took a change to {name} but does not show it"
                    )
            self._client.progress("waiting", name, 0, None)
            back_off(next(polls))

    def _description(self, name: str) -> Json:
        """Empty if there is no such table."""
        try:
            description: Json = self._client.send("DescribeTable", {"TableName": name})["Table"]
        except ResourceNotFoundException:
            return {}
        return description


def _layout(table: Table) -> set[object]:
    """The keys and indexes, which are all of a table that a plan depends on."""
    return {replace(index, space="") for index in (table.primary, *table.all_indexes)}
