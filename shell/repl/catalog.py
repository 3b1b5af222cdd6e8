"""What completion knows of the database: tables, indexes, and attributes seen in a sample."""

from contextlib import suppress
from typing import Any

from partiql import DynamoDBError
from partiql.grammar.printer import TYPE_NOUNS
from partiql.grammar.tokens import quote_name
from partiql.shell.session import Shell

SAMPLE_ITEMS = 200
ANY_ELEMENT = None
"""The step of a path into a list."""

Path = tuple[str | None, ...]
Members = dict[str, str]
"""The names at one place in the items, each with a word on what it is."""

_SAMPLE_ELEMENTS = 10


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
        for item in db.sql(f"SELECT * FROM {quote_name(table)} LIMIT {SAMPLE_ITEMS}").items():
            _record({"M": item}, (), places)
        return places


def _record(value: dict[str, Any], path: Path, places: dict[Path, Members]) -> None:
    for name, member in value.get("M", {}).items():
        (tag,) = member
        places.setdefault(path, {}).setdefault(name, TYPE_NOUNS[tag])
        _record(member, (*path, name), places)
    for element in value.get("L", ())[:_SAMPLE_ELEMENTS]:
        _record(element, (*path, ANY_ELEMENT), places)
