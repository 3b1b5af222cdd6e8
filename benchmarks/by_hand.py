"""The yardstick: sqlite3 holding each item as JSON text under its key, as one would by hand."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import Any, Self

import msgspec

import partiql
from benchmarks.data import INDEX_KEYS, Dataset, Row, to_item, to_json

INSERT = "INSERT INTO app VALUES (?, ?, ?)"
PUT = f"{INSERT} ON CONFLICT DO UPDATE SET item = excluded.item"
WHERE_KEY = "WHERE pk = ? AND sk = ?"
GET = f"SELECT item FROM app {WHERE_KEY}"
DELETE = f"DELETE FROM app {WHERE_KEY}"

Entry = tuple[str, str, Row]


class ByHand:
    """Holds plain JSON. On a file, it has the journal and durability settings that partiql has."""

    name = "sqlite3, plain JSON"
    fields = (
        ("kind", "json_extract(item, '$.kind')"),
        ("price", "json_extract(item, '$.price')"),
    )

    def __init__(self, data: Dataset, path: Path | None = None) -> None:
        self.loads: Callable[[str], Row] = json.loads
        self.dumps: Callable[[Any], str] = to_json
        self.db = sqlite3.connect(path or ":memory:", isolation_level=None)
        if path:
            # Imported late, since a baseline's worker loads this module too, and may lack it.
            from partiql.engine.storage.sqlite import PRAGMAS

            self.name += ", on file"
            self.db.executescript(f"PRAGMA journal_mode = WAL; {PRAGMAS}")
        # SQLite's manual advises WITHOUT ROWID for small rows only.
        layout = "" if data.padding else "WITHOUT ROWID"
        self.db.execute(f"CREATE TABLE app (pk TEXT, sk TEXT, item, PRIMARY KEY (pk, sk)) {layout}")
        for number, key in enumerate(INDEX_KEYS[: data.indexes]):
            columns = ", ".join(dict(self.fields).get(name, name) for name in key)
            self.db.execute(f"CREATE INDEX index_{number} ON app ({columns})")

    def with_msgspec(self) -> Self:
        """The same table, read and written with the JSON library that partiql itself uses."""
        twin, encode = copy(self), msgspec.json.Encoder().encode
        twin.name += ", msgspec"
        twin.loads, twin.dumps = msgspec.json.Decoder().decode, lambda row: encode(row).decode()
        return twin

    def close(self) -> None:
        self.db.close()

    def encode(self, row: Row) -> Row:
        return row

    def decode(self, stored: Row) -> Row:
        return stored

    def entry(self, row: Row) -> Entry:
        return row["pk"], row["sk"], self.encode(row)

    def spell(self, template: str) -> str:
        """Fill in `{kind}` and `{price}`, which depend on the form of the JSON."""
        return template.format_map(dict(self.fields))

    def items(self, select: str, parameters: Sequence[Any]) -> list[Row]:
        loads = self.loads
        return [loads(item) for (item,) in self.db.execute(select, parameters)]

    def columns(self, select: str, parameters: Sequence[Any]) -> list[Row]:
        cursor = self.db.execute(select, parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, values, strict=True)) for values in cursor]

    def put(self, statement: str, pk: str, sk: str, item: Row) -> None:
        self.db.execute(statement, (pk, sk, self.dumps(item)))

    def put_many(self, entries: Iterable[Entry]) -> None:
        self.run_many(PUT, ((pk, sk, self.dumps(item)) for pk, sk, item in entries))

    def run_many(self, statement: str, parameters: Iterable[Sequence[Any]]) -> None:
        self.db.execute("BEGIN IMMEDIATE")
        self.db.executemany(statement, parameters)
        self.db.execute("COMMIT")

    def look_up(self, row: Row) -> list[Row]:
        return list(map(self.decode, self.items(GET, (row["pk"], row["sk"]))))

    def store(self, rows: Iterable[Row]) -> Self:
        self.put_many(map(self.entry, rows))
        return self

    def remove(self, rows: Iterable[Row]) -> None:
        self.run_many(DELETE, ((row["pk"], row["sk"]) for row in rows))


class TypedByHand(ByHand):
    """Holds DynamoDB's JSON, which is what the low-level calls take and return."""

    name = "sqlite3, DynamoDB JSON"
    fields = (
        ("kind", "json_extract(item, '$.kind.S')"),
        ("price", "CAST(json_extract(item, '$.price.N') AS NUMERIC)"),
    )

    def encode(self, row: Row) -> Row:
        return to_item(row)

    def decode(self, stored: Row) -> Row:
        return partiql.item_to_python(stored)
