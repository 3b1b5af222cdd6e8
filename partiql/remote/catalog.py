"""The endpoint's tables: their schemas, remembered briefly, and changes to them, awaited."""

from collections.abc import Callable
from itertools import count
from time import monotonic
from typing import NamedTuple

from msgspec.structs import replace

from partiql.engine.dynamodb.definitions import GLOBAL, table_from_description
from partiql.engine.errors import EndpointError, ResourceNotFoundException
from partiql.engine.tables.catalog import NOT_FOUND
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Json
from partiql.remote.client import Client
from partiql.remote.pacing import back_off

Progress = Callable[[str, str, int, int | None], object]
"""Told the activity (reading, writing or waiting), the table, the items done and their total."""

FRESH_SECONDS = 5.0
_CHANGING = ("CREATING", "UPDATING", "DELETING")
_PATIENCE = 8
"""DescribeTable is eventually consistent: for this many polls it may not show a change at all."""


class _Known(NamedTuple):
    table: Table
    size: int
    fresh_until: float


class Catalog:
    def __init__(self, client: Client, progress: Progress) -> None:
        self._client = client
        self._progress = progress
        self._known: dict[str, _Known] = {}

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
        known = self._known.get(name)
        if known and monotonic() < known.fresh_until:
            return known.table
        description = self._description(name)
        if description and description["TableStatus"] == "CREATING":
            description = self._await(name, bool)
        if not description or description["TableStatus"] == "DELETING":
            raise ResourceNotFoundException(NOT_FOUND)
        table = table_from_description(description)
        if known and _layout(known.table) == _layout(table):
            table = known.table
        size = description.get("TableSizeBytes", 0)
        self._known[name] = _Known(table, size, monotonic() + FRESH_SECONDS)
        return table

    def size(self, table: Table) -> int:
        """In bytes, as last described. DynamoDB counts only every six hours."""
        return self._known[table.name].size if table.name in self._known else 0

    def doubt(self) -> None:
        """A schema may have changed, so describe each table again before its next use."""
        for name, known in list(self._known.items()):
            self._known[name] = known._replace(fresh_until=0)

    def await_change(self, operation: str, request: Json) -> None:
        """Return once a CreateTable, UpdateTable or DeleteTable has taken full effect."""

        def shows_change(description: Json) -> bool:
            names = {index["IndexName"] for index in description.get(GLOBAL, ())}
            return bool(description) != (operation == "DeleteTable") and all(
                (change["IndexName"] in names) != (verb == "Delete")
                for update in request.get("GlobalSecondaryIndexUpdates", ())
                for verb, change in update.items()
            )

        try:
            self._await(request["TableName"], shows_change)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"{operation} was accepted, and carries on at the endpoint.")
            raise
        finally:
            self.doubt()

    def _await(self, name: str, is_done: Callable[[Json], bool]) -> Json:
        polls, unchanged = count(), count(1)
        while True:
            description = self._description(name)
            statuses = [index.get("IndexStatus") for index in description.get(GLOBAL, ())]
            if {description.get("TableStatus"), *statuses}.isdisjoint(_CHANGING):
                if is_done(description):
                    return description
                if next(unchanged) > _PATIENCE:
                    raise EndpointError(
                        f"The endpoint took a change to {name} but does not show it"
                    )
            self._progress("waiting", name, 0, None)
            back_off(next(polls))

    def _description(self, name: str) -> Json:
        """Empty if there is no such table."""
        try:
            description: Json = self._client.send("DescribeTable", {"TableName": name})["Table"]
        except ResourceNotFoundException:
            return {}
        return description


def _layout(table: Table) -> set[object]:
    return {replace(index, space="") for index in (table.primary, *table.indexes)}
