"""The same random tables in a database of ours and in another engine, and the comparison."""

import sqlite3
from decimal import Decimal

import duckdb

import partiql
from tests.sql.generator import (
    COLUMNS,
    EVENT_KEYS,
    KEYS,
    STORED_TIMES,
    ExtendedGenerator,
    TimeGenerator,
    ours,
    random_event,
    random_items,
    theirs,
)


def sqlite():
    connection = sqlite3.connect(":memory:")
    connection.execute("PRAGMA case_sensitive_like = ON")
    return connection


def duck():
    """Its optimizer is off, since that changes a few answers, as of EXISTS over an outer join."""
    connection = duckdb.connect(config={"threads": 1})
    return connection.execute("SET TimeZone = 'UTC'; PRAGMA disable_optimizer")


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


def create_events(rng, db, oracle):
    columns = ", ".join(f"{name} TIMESTAMP" for name in STORED_TIMES)
    for table, key in EVENT_KEYS.items():
        events = [random_event(rng, table, number) for number in range(12)]
        db.sql(f"DROP TABLE IF EXISTS {table}")
        db.sql(f"CREATE TABLE {table} ({key})")
        db.sql(f"INSERT INTO {table} VALUE ?", [[item for item, _ in events]])
        rows = ", ".join(
            repr((item["id"], item["n"], *(m and f"{m:%Y-%m-%d %H:%M:%S.%f}" for m in moments)))
            for item, moments in events
        )
        oracle.execute(f"CREATE OR REPLACE TABLE {table} (id INT, n INT, {columns})")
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


def check_write(db, oracle, text):
    """Returns whether it was carried out. If it is refused, nothing may change."""
    try:
        run(db, text)
    except partiql.ConditionalCheckFailedException:  # It names a whole key, and does not match.
        is_done = False
    except partiql.ValidationException as error:
        assert error.message.startswith("Nothing was changed"), f"{ours(text)}\n{error}"
        is_done = False
    else:
        oracle.execute(theirs(text))
        is_done = True
    for table in {"tb0", "made"} & set(db.table_names()):
        rows = (map(row.get, COLUMNS) for row in db.sql(f"SELECT * FROM {table}"))
        want = oracle.execute(f"SELECT id, a, b, s FROM {table}").fetchall()
        assert comparable(rows) == comparable(want), ours(text)
    for side in (db.sql, oracle.execute):
        side("DROP TABLE IF EXISTS made")
    return is_done


def check_against_duckdb(db, oracle, seed, queries=12, writes=4):
    generator = ExtendedGenerator(seed)
    create_tables(generator.rng, db, oracle)
    for number in range(queries):
        check_query(db, oracle, generator.query(1 + number % 2))
    for _ in range(writes):
        check_write(db, oracle, generator.write())


def check_times_against_duckdb(db, oracle, seed, queries=25):
    generator = TimeGenerator(seed)
    create_events(generator.rng, db, oracle)
    found = [check_query(db, oracle, generator.query(number % 3)) for number in range(queries)]
    assert any(found)


def turn_off(db, passes):
    """From now on, plan without the optimizer's passes of these names."""
    db._workspace.passes_off = frozenset(passes)
    db._workspace.plans.clear()
