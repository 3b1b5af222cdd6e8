"""Seeded orders of eight attributes, whose values vary in length, nesting, type and script."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from random import Random
from typing import Any

import partiql

Row = dict[str, Any]

ATTRIBUTES = ("pk", "sk", "kind", "price", "paid", "tags", "address", "note")
KINDS, PRICES = 100, 10_000
FRACTIONS = (0, 0, 0.25, 0.5)
"""Floats add these exactly, so SQLite's sums equal our decimal ones."""
INDEX_KEYS = (("kind", "price"), ("price",), ("sk", "pk"), ("pk", "price"), ("kind", "sk"))
WORDS = (
    "gift",
    "side door",
    "fragile",
    "ring twice",
    "Zürich",
    'the "blue" one',
    "置き配希望",
    "東京都",
)


@dataclass(frozen=True)
class Dataset:
    size: int
    partition: int = 100
    indexes: int = 0
    padding: int = 0
    """Characters added to each note."""
    tiny: bool = False

    def row(self, n: int, version: int = 0) -> Row:
        pick = Random(n << 8 | version)
        # The multipliers scatter the keys, so that items do not arrive in key order.
        row: Row = {
            "pk": f"user#{n // self.partition * 2654435761 % 2**32:08x}",
            "sk": f"order#{n % self.partition * 7919 % 10**7:07}",
            "kind": f"kind-{pick.randrange(KINDS)}",
            "price": pick.randrange(PRICES) + pick.choice(FRACTIONS),
            "paid": pick.random() < 0.7,
        }
        if self.tiny:
            return row | {"tags": [], "address": {}, "note": ""}
        address: Row = {"city": f"City {pick.randrange(300)}", "zip": pick.randrange(99999)}
        if pick.random() < 0.3:
            address["geo"] = {"lat": pick.randrange(9000) / 100, "checked": None}
        note = ", ".join(pick.choices(WORDS, k=pick.randrange(1, 9))) + "." * self.padding
        row |= {"tags": pick.sample(WORDS, pick.randrange(4)), "address": address, "note": note}
        return dict(reversed(row.items())) if pick.random() < 0.1 else row

    @cached_property
    def lines(self) -> list[str]:
        """Kept as text, which the garbage collector never has to walk."""
        return [to_json(self.row(n)) for n in range(self.size)]

    def rows(self) -> Iterator[Row]:
        return map(json.loads, self.lines)

    def definition(self, table: str = "app") -> str:
        indexes = "".join(
            f", GLOBAL INDEX by_{'_'.join(key)} ({', '.join(key)})"
            for key in INDEX_KEYS[: self.indexes]
        )
        columns = "pk STRING, sk STRING" + (", kind STRING, price NUMBER" if indexes else "")
        return f"CREATE TABLE {table} ({columns}, PRIMARY KEY (pk, sk){indexes})"

    def fill(self, db: partiql.Database, table: str = "app") -> partiql.Database:
        db.sql(self.definition(table))
        db.load(table, map(to_item, self.rows()))
        return db


CREATE_TABLE: Row = {
    "TableName": "app",
    "KeySchema": [
        {"AttributeName": "pk", "KeyType": "HASH"},
        {"AttributeName": "sk", "KeyType": "RANGE"},
    ],
    "AttributeDefinitions": [{"AttributeName": n, "AttributeType": "S"} for n in ("pk", "sk")],
    "BillingMode": "PAY_PER_REQUEST",
}

to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def to_item(row: Row) -> Row:
    return {name: partiql.from_python(value) for name, value in row.items()}


def key_of(row: Row) -> Row:
    return to_item({"pk": row["pk"], "sk": row["sk"]})


def comparable(row: Row) -> str:
    """One spelling for a row, whether its fractions are floats or decimals."""
    exact = json.loads(json.dumps(row, default=float), parse_float=_whole_or_float)
    return json.dumps(exact, sort_keys=True)


def _whole_or_float(text: str) -> float:
    return int(Decimal(text)) if float(text).is_integer() else float(text)


def literal(value: Any) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    return json.dumps(value)


def with_literals(statement: str, parameters: list[Any]) -> str:
    first, *pieces = statement.split("?")
    return first + "".join(literal(p) + piece for p, piece in zip(parameters, pieces, strict=True))
