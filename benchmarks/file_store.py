"""A database file beside hand-written sqlite3 + json: `python -m benchmarks.file_store`.

Both sides use the same SQLite settings and take turns, round by round. Times are by the clock,
since a commit mostly waits for the disk; the best round counts.
"""

import argparse
import json
import random
import sqlite3
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import partiql
from partiql.engine.stores.layout import SETTINGS

Row = dict[str, Any]
PARTITION = 100
ROUNDS = 7
PUT = "INSERT INTO app VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET item = excluded.item"


def make_row(n: int, version: int = 0) -> Row:
    return {
        "pk": f"users#{n // PARTITION:06}",
        "sk": f"orders#{n % PARTITION:04}",
        "price": n * 7919 % 1000,
        "version": version,
        "paid": n % 3 == 0,
        "tags": ["gift", "fragile", f"lot-{n % 50}"],
        "address": {"city": f"City {n % 300}", "zip": f"{n % 99991:05}"},
        "note": f"Order {n} goes to the side door, unless the shop is open",
    }


def to_item(row: Row) -> Row:
    return {name: partiql.from_python(value) for name, value in row.items()}


class ByHand:
    def __init__(self, path: Path) -> None:
        self.db = sqlite3.connect(path, isolation_level=None)
        self.db.executescript(
            f"PRAGMA journal_mode = WAL; {SETTINGS}"
            "CREATE TABLE app (pk TEXT, sk TEXT, item TEXT, PRIMARY KEY (pk, sk))"
        )

    def get(self, row: Row) -> list[Row]:
        select = "SELECT item FROM app WHERE pk = ? AND sk = ?"
        return [json.loads(self.db.execute(select, (row["pk"], row["sk"])).fetchone()[0])]

    def query(self, row: Row) -> list[Row]:
        found = self.db.execute("SELECT item FROM app WHERE pk = ? ORDER BY sk", (row["pk"],))
        return [json.loads(item) for (item,) in found]

    def scan(self, row: Row) -> list[Row]:
        select = "SELECT item FROM app WHERE json_extract(item, '$.price') < ? ORDER BY pk, sk"
        return [json.loads(item) for (item,) in self.db.execute(select, (10,))]

    def put(self, row: Row) -> list[Row]:
        self.db.execute(PUT, (row["pk"], row["sk"], json.dumps(row)))
        return []

    def load(self, rows: list[Row]) -> None:
        self.db.execute("BEGIN IMMEDIATE")
        self.db.executemany(PUT, ((row["pk"], row["sk"], json.dumps(row)) for row in rows))
        self.db.execute("COMMIT")

    def close(self) -> None:
        self.db.close()


class Ours:
    def __init__(self, path: Path) -> None:
        self.db = partiql.connect(path)
        self.db.sql("CREATE TABLE app (pk STRING, sk STRING, PRIMARY KEY (pk, sk))")

    def get(self, item: Row) -> list[Row]:
        return [self.db.get_item(TableName="app", Key={"pk": item["pk"], "sk": item["sk"]})["Item"]]

    def select(self, item: Row) -> list[Row]:
        select = "SELECT * FROM app WHERE pk = ? AND sk = ?"
        return self.db.execute_statement(select, [item["pk"], item["sk"]])["Items"]

    def query(self, item: Row) -> list[Row]:
        return self.db.execute_statement("SELECT * FROM app WHERE pk = ?", [item["pk"]])["Items"]

    def scan(self, item: Row) -> list[Row]:
        items: list[Row] = []
        resume: Row = {}
        while True:
            page = self.db.execute_statement("SELECT * FROM app WHERE price < 10", **resume)
            items += page["Items"]
            if "NextToken" not in page:
                return items
            resume = {"NextToken": page["NextToken"]}

    def put(self, item: Row) -> list[Row]:
        self.db.put_item(TableName="app", Item=item)
        return []

    def load(self, items: list[Row]) -> None:
        self.db.load("app", items, replace=True)

    def close(self) -> None:
        self.db.close()


def timed(work: Callable[[Any], object], inputs: Sequence[Any]) -> float:
    start = time.perf_counter()
    for one in inputs:
        work(one)
    return time.perf_counter() - start


def check_equal(items: list[Row], rows: list[Row]) -> None:
    if list(map(partiql.item_to_python, items)) != rows:
        raise SystemExit("The answers differ")


def report(name: str, seconds: list[tuple[float, float]], calls: int) -> None:
    ours, theirs = (min(side) / calls * 1e6 for side in zip(*seconds, strict=True))
    print(f"{name:<24}{ours:>12.1f}{theirs:>12.1f}{ours / theirs:>12.2f}")


def compare(ours: Ours, theirs: ByHand, size: int) -> None:
    print(f"{f'{size:,} items':<24}{'partiql µs':>12}{'by hand µs':>12}{'time ratio':>12}")
    rows = list(map(make_row, range(size)))
    loading = timed(ours.load, [list(map(to_item, rows))]), timed(theirs.load, [rows])
    report("bulk load, per item", [loading], size)
    pick = random.Random(0)
    for name, our_work, their_work, calls in (
        ("put_item, committed", ours.put, theirs.put, 200),
        ("get_item", ours.get, theirs.get, 3000),
        ("point SELECT", ours.select, theirs.get, 3000),
        (f"{PARTITION}-item query", ours.query, theirs.query, 100),
        ("scan, 1% matching", ours.scan, theirs.scan, 1),
    ):
        seconds = []
        for version in range(1, ROUNDS + 1):
            rows = [make_row(pick.randrange(size), version) for _ in range(calls)]
            items = list(map(to_item, rows))
            seconds.append((timed(our_work, items), timed(their_work, rows)))
            for item, row in zip(items, rows, strict=True):
                if our_work == ours.put:
                    check_equal(ours.get(item), theirs.get(row))
                else:
                    check_equal(our_work(item), their_work(row))
        report(name, seconds, calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=100_000)
    size = parser.parse_args().items
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Ours(Path(folder, "ours.db"))) as ours,
        closing(ByHand(Path(folder, "by_hand.db"))) as theirs,
    ):
        compare(ours, theirs, size)


if __name__ == "__main__":
    main()
