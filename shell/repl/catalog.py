"""What completion knows of the database: tables, indexes, and attributes seen in a sample."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from partiql import Database, DynamoDBError, Item, Table
from partiql.grammar.printer import TYPE_NOUNS
from partiql.shell.session import Shell

SAMPLE_ITEMS = 200
ANY_ELEMENT = None
"""The step of a path into a list."""

Path = tuple[str | None, ...]
Members = dict[str, str]
"""The names at one place in the items, each with a word on what it is."""

_SAMPLE_ELEMENTS = 10
_LOCAL_PAGES = 25
_label_of = re.compile(r"[^\d#|:]{0,40}.?", re.DOTALL).findall


class Catalog:
    """Answers with nothing where the database refuses: typing must never raise an error."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._samples: dict[str, dict[Path, Members]] = {}
        self._tables: list[str] | None = None
        self._sampled_at = shell.changes

    def tables(self) -> list[str]:
        """A remote database is not asked again at every key, even if it refused."""
        self._forget_if_changed()
        if self._tables is None or not self._shell.db.is_remote:
            self._tables = []
            with suppress(DynamoDBError):
                self._tables = self._shell.db.table_names()
        return self._tables

    def indexes(self, table: str) -> list[str]:
        if table not in self.tables():
            return []
        try:
            return [index.name for index in self._shell.db.schema(table).all_indexes if index.name]
        except DynamoDBError:
            return []

    def members(self, table: str, path: Path = ()) -> Members:
        """The table's attributes, keys first, or the members of the map at `path`."""
        if table not in self.tables():
            return {}
        if table not in self._samples:
            self._samples[table] = {}
            with suppress(DynamoDBError):
                self._samples[table] = self._sample(table)
        return self._samples[table].get(path, {})

    def _forget_if_changed(self) -> None:
        if self._sampled_at != self._shell.changes:
            self._samples, self._tables, self._sampled_at = {}, None, self._shell.changes

    def _sample(self, table: str) -> dict[Path, Members]:
        db = self._shell.db
        schema = db.schema(table)
        keys = {key.name: "partition key" for key in schema.primary.partition}
        keys |= {key.name: "sort key" for key in schema.primary.sort}
        for index in schema.indexes:
            keys |= {name: "index key" for name in index.key_names if name not in keys}
        places: dict[Path, Members] = {(): keys}
        for item in _spread_items(db, schema):
            _record({"M": item}, (), places)
        return places


def _spread_items(db: Database, table: Table) -> Iterator[Item]:
    """A local table is in key order, so its first items may all be of one entity. After each page
    this skips the remaining keys with the same label, as from `ORDER#17` to beyond `ORDER#…`."""
    request: dict[str, Any] = {"TableName": table.name, "Limit": SAMPLE_ITEMS}
    partition, sort = table.primary.key_names[0], table.primary.key_names[-1]
    for _ in range(1 if db.is_remote else _LOCAL_PAGES):
        page = db.scan(**request)
        yield from page["Items"]
        if not (last := page.get("LastEvaluatedKey")):
            return
        name = sort if page["Items"][0][partition] == last[partition] else partition
        if "S" not in last[name]:
            return
        beyond = _label_of(last[name]["S"])[0] + "\U0010ffff"
        request["ExclusiveStartKey"] = last | {name: {"S": beyond}}


def _record(value: dict[str, Any], path: Path, places: dict[Path, Members]) -> None:
    for name, member in value.get("M", {}).items():
        (tag,) = member
        places.setdefault(path, {}).setdefault(name, TYPE_NOUNS[tag])
        _record(member, (*path, name), places)
    for element in value.get("L", ())[:_SAMPLE_ELEMENTS]:
        _record(element, (*path, ANY_ELEMENT), places)
