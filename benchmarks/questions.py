"""Ordinary questions about a database file, beside sqlite3 on JSON and DuckDB on JSON lines.

Run `python -m benchmarks.questions [ITEMS]`. A first question finds no decoded columns; a later one
finds those that the same question left. All three engines must give the same rows.
"""

import json
import sqlite3
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from random import Random
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

import partiql

QUESTIONS = {
    "filter, group, sum": "SELECT state, sum(total * qty) AS s FROM t WHERE qty > 2 GROUP BY state",
    "many groups": "SELECT buyer, count(*) AS n, sum(qty) AS s FROM t GROUP BY buyer",
    "computed filter": "SELECT id FROM t WHERE total * qty > 4000 AND lower(city) = 'oslo'",
    "top ten": "SELECT id, total FROM t ORDER BY total DESC, id LIMIT 10",
    "distinct": "SELECT DISTINCT city, state FROM t",
    "window": "SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY buyer"
    " ORDER BY total DESC, id) AS place FROM t) ranked WHERE place = 1",
    "join": "SELECT count(*) AS n FROM t JOIN (SELECT buyer AS who, max(total) AS most FROM t"
    " GROUP BY buyer) best ON buyer = who AND total = most",
}
PEERS = ("`sqlite3`", "DuckDB", "DuckDB, types given")
DUCKDB_SCHEMAS = ("detected", "given")
_NAMES = ("id", "buyer", "state", "city", "total", "qty")


def orders(count: int) -> Iterator[dict[str, Any]]:
    random = Random(1)
    for number in range(count):
        yield {
            "id": f"ORDER#{number:07}",
            "buyer": f"USER#{random.randrange(count // 20 + 1)}",
            "state": random.choice(["new", "paid", "sent", "lost"]),
            "city": random.choice(["Oslo", "Lima", "Pune", "Kyiv", "Riga"]),
            "total": random.randrange(100_000) / 100,
            "qty": random.randrange(1, 9),
            "placed": f"2026-{random.randrange(1, 13):02}-{random.randrange(1, 29):02}T10:00:00Z",
            "tags": random.sample(["gift", "bulk", "rush", "web"], 2),
            "address": {
                "street": f"{random.randrange(200)} High Street",
                "zip": f"{number % 9999}",
            },
        }


def add_json_views(duck: Any, name: str, path: Path) -> None:
    """One view is what `FROM 'file.jsonl'` does, which detects the file's types for each query. The
    other has the types that were detected once, as if the user had written them out."""
    types = duck.execute("DESCRIBE FROM read_json(?)", [str(path)]).fetchall()
    columns = ", ".join(f"{column}: '{kind}'" for column, kind, *_ in types)
    given = f", columns = {{{columns}}}, format = 'newline_delimited'"
    for schema, options in zip(DUCKDB_SCHEMAS, ("", given), strict=True):
        duck.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        duck.execute(f"CREATE VIEW {schema}.{name} AS FROM read_json('{path}'{options})")


def ask_duckdb(duck: Any, schema: str, text: str) -> list[Any]:
    return duck.execute(f"SET schema = '{schema}'; {text}").fetchall()


def _timed(ask: Callable[[], Iterable[Any]]) -> tuple[float, list[tuple[Any, ...]]]:
    started = time.process_time()
    rows = list(ask())
    seconds = time.process_time() - started
    values = (row.values() if isinstance(row, dict) else row for row in rows)
    return seconds, sorted(
        tuple(v if isinstance(v, str) else round(float(v), 2) for v in row) for row in values
    )


def measure(folder: Path, count: int, rounds: int = 3) -> Iterator[tuple[str, list[float]]]:
    """For each question, the best CPU seconds of: ours first, ours later, and the three PEERS."""
    items, ours, lines = list(orders(count)), folder / "orders.db", folder / "orders.jsonl"
    with partiql.connect(ours) as db:
        db.sql("CREATE TABLE orders (id STRING PRIMARY KEY)")
        db.sql("INSERT INTO orders VALUE ?", [items])
    lines.write_text("".join(json.dumps(item) + "\n" for item in items))
    lite, duck = sqlite3.connect(folder / "orders.sqlite"), duckdb.connect(config={"threads": 1})
    lite.execute("CREATE TABLE docs (id TEXT PRIMARY KEY, doc TEXT)")
    lite.executemany("INSERT INTO docs VALUES (?, ?)", ((i["id"], json.dumps(i)) for i in items))
    columns = ", ".join(f"json_extract(doc, '$.{name}') AS {name}" for name in _NAMES[1:])
    lite.execute(f"CREATE VIEW orders AS SELECT id, {columns} FROM docs")
    lite.commit()
    add_json_views(duck, "orders", lines)
    del items
    for name, question in QUESTIONS.items():
        text, runs = question.replace("FROM t", "FROM orders"), []
        for _ in range(rounds):
            with partiql.connect(ours) as db:
                asks = [partial(db.sql, text)] * 2 + [partial(lite.execute, text)]
                asks += [partial(ask_duckdb, duck, schema, text) for schema in DUCKDB_SCHEMAS]
                runs.append(list(map(_timed, asks)))
        if any(rows != runs[0][0][1] for _, rows in runs[0]):
            raise SystemExit(f"The engines disagree on: {name}")
        yield name, [min(seconds for seconds, _ in own) for own in zip(*runs, strict=True)]
    lite.close()


def main(count: int) -> None:
    print(f"| question, ms | first | later | {' | '.join(PEERS)} |\n" + "| --- " * 6 + "|")
    with TemporaryDirectory() as folder:
        results = dict(measure(Path(folder), count))
    for name, times in results.items():
        print(f"| {name} | {' | '.join(f'{seconds * 1000:.0f}' for seconds in times)} |")
    for own, label in enumerate(("first", "later")):
        for place, peer in enumerate(PEERS, 2):
            ratio = geometric_mean(times[place] / times[own] for times in results.values())
            print(f"{label}: {ratio:.2f}x {peer}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
