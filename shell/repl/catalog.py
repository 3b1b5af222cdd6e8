"""What completion knows of the database: tables, indexes, and attributes seen in a sample."""

from contextlib import suppress
from typing import Any

from partiql import DynamoDBError
from partiql.grammar.printer import TYPE_NOUNS
from partiql.shell.safeguards import reaches_remote
from partiql.shell.session import Shell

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
        self._sampled_at = self._state()

    def tables(self) -> list[str]:
        """With views and `prod.orders`. A remote database is asked once, even if it refuses."""
        self._forget_if_changed()
        db = self._shell.db
        if self._tables is None or not reaches_remote(db):
            self._tables = [*db.view_names(), *db.temporary_names()]
            others = {f"{name}.": each for name, each in db.attached.items()}
            for prefix, each in {"": db, **others}.items():
                with suppress(DynamoDBError):
                    self._tables += [prefix + name for name in each.table_names()]
        return self._tables

    def after_dot(self, name: str) -> Members:
        """The tables of an attached database, or the indexes of a table."""
        if name in self._shell.db.attached:
            own = (table for table in self.tables() if table.startswith(f"{name}."))
            return {table.removeprefix(f"{name}."): "table" for table in own}
        return dict.fromkeys(self.indexes(name), "index")

    def first_names(self) -> Members:
        """What may follow FROM."""
        attached = self._shell.db.attached
        own = (name for name in self.tables() if name.partition(".")[0] not in attached)
        return dict.fromkeys(own, "table") | dict.fromkeys(attached, "database")

    def indexes(self, table: str) -> list[str]:
        if table not in self.tables():
            return []
        db, name = self._shell.db.locate(table)
        try:
            return [index.name for index in db.schema(name).all_indexes if index.name]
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
        if self._sampled_at != (now := self._state()):
            self._samples, self._tables, self._sampled_at = {}, None, now

    def _state(self) -> tuple[object, ...]:
        db = self._shell.db
        return self._shell.changes, db.attached, db.view_names(), db.temporary_names()

    def _sample(self, table: str) -> dict[Path, Members]:
        db, own_name = self._shell.db.locate(table)
        schema = db.schema(own_name)
        keys = {key.name: "partition key" for key in schema.primary.partition}
        keys |= {key.name: "sort key" for key in schema.primary.sort}
        for index in schema.indexes:
            keys |= {name: "index key" for name in index.key_names if name not in keys}
        places: dict[Path, Members] = {(): keys}
        for item in self._shell.db.profile(table):
            _record({"M": item}, (), places)
        return places


def _record(value: dict[str, Any], path: Path, places: dict[Path, Members]) -> None:
    for name, member in value.get("M", {}).items():
        (tag,) = member
        places.setdefault(path, {}).setdefault(name, TYPE_NOUNS[tag])
        _record(member, (*path, name), places)
    for element in value.get("L", ())[:_SAMPLE_ELEMENTS]:
        _record(element, (*path, ANY_ELEMENT), places)
