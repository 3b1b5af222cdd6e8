"""The same random tables in a database of ours and in another engine, and the comparison."""

import sqlite3
from decimal import Decimal

import duckdb

from tests.sql.generator import COLUMNS, KEYS, ExtendedGenerator, ours, random_items, theirs


def sqlite():
    connection = sqlite3.connect(":memory:")
    connection.execute("PRAGMA case_sensitive_like = ON")
    return connection


def duck():
    return duckdb.connect(config={"threads": 1}).execute("SET TimeZone = 'UTC'")


def create_tables(rng, db, oracle, sizes=(0, 4, 9, 9, 14, 14)):
    for table, key in KEYS.items():
        items = random_items(rng, table, rng.choice(sizes))
        db.sql(f"DROP TABLE IF EXISTS {table}")
        db.sql(f"CREATE TABLE {table} ({key})")
        db.sql(f"INSERT INTO {table} VALUE ?", [items])
        oracle.execute(f"DROP TABLE IF EXISTS {table}")
        oracle.execute(f"CREATE TABLE {table} (id INT PRIMARY KEY, a INT, b INT, s TEXT)")
        rows = ", ".join(repr(tuple(map(item.get, COLUMNS))) for item in items)
        if rows:
            oracle.execute(f"INSERT INTO {table} VALUES {rows.replace('None', 'NULL')}")


def comparable(rows, is_ordered=False):
    def plain(value):
        return round(float(value), 6) + 0 if isinstance(value, int | float | Decimal) else value

    listed = [tuple(map(plain, row)) for row in rows]
    return listed if is_ordered else sorted(listed, key=repr)


def is_ordered(text):
    """Whether the outermost query ends in a LIMIT, which the generator puts after a total order."""
    return "LIMIT" in text.rpartition(")")[2]


def run(db, text):
    return db.sql(ours(text), ExtendedGenerator.PARAMETERS if "⟦:" in text else None)


def check_query(db, oracle, text):
    want = comparable(oracle.execute(theirs(text)).fetchall(), is_ordered(text))
    got = comparable((map(row.get, COLUMNS) for row in run(db, text)), is_ordered(text))
    assert got == want, ours(text)
    return got
