"""TPC-H's 22 queries at scale 0.01, in memory, beside one thread of DuckDB on JSON lines.

Run `python -m benchmarks.tpch FOLDER`. An empty folder is first filled with the data and the
queries, which needs the package duckdb-extension-tpch and the version of DuckDB that it is for.
"""

import json
import math
import re
import sys
import time
from datetime import date
from decimal import Decimal
from importlib.resources import files
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import duckdb

import partiql
from benchmarks.measure import WrongAnswerError, timed

KEYS = {
    "lineitem": ("l_orderkey", "l_linenumber"),
    "orders": ("o_orderkey",),
    "customer": ("c_custkey",),
    "part": ("p_partkey",),
    "partsupp": ("ps_partkey", "ps_suppkey"),
    "supplier": ("s_suppkey",),
    "nation": ("n_nationkey",),
    "region": ("r_regionkey",),
}
# A subquery must name an outer query's attribute with its table.
_OUTER_NAMES = {2: "part.p_partkey", 4: "orders.o_orderkey", 17: "part.p_partkey"}
_OUTER_NAMES |= {20: "partsupp.ps_partkey partsupp.ps_suppkey", 22: "customer.c_custkey"}


def generate(folder: Path) -> None:
    (extension,) = Path(str(files("duckdb_extension_tpch"))).glob("**/*.duckdb_extension")
    duck = duckdb.connect()
    duck.load_extension(str(extension))
    duck.execute("CALL dbgen(sf = 0.01)")
    folder.mkdir(exist_ok=True)
    for table in KEYS:
        duck.execute(f"COPY {table} TO ?", [str(folder / f"{table}.jsonl")])
    queries = [text for _, text in duck.execute("FROM tpch_queries()").fetchall()]
    (folder / "queries.json").write_text(json.dumps(queries))


def _is_same(ours: Any, theirs: Any) -> bool:
    if isinstance(theirs, float | int | Decimal) and ours is not None:
        return math.isclose(ours, theirs, rel_tol=1e-9)
    return bool(ours == (str(theirs) if isinstance(theirs, date) else theirs))


def main(folder: Path) -> None:
    if not (folder / "queries.json").exists():
        generate(folder)
    loaded, duck = partiql.connect(), duckdb.connect(config={"threads": 1})
    for table, key in KEYS.items():
        path, typed = folder / f"{table}.jsonl", ", ".join(f"{name} NUMBER" for name in key)
        loaded.sql(f"CREATE TABLE {table} ({typed}, PRIMARY KEY ({', '.join(key)}))")
        items = [json.loads(line, parse_float=Decimal) for line in path.read_text().splitlines()]
        loaded.sql(f"INSERT INTO {table} VALUE ?", [items])
        duck.read_json(str(path)).create_view(table)
    ratios = []
    for number, text in enumerate(json.loads((folder / "queries.json").read_text()), 1):
        for name in _OUTER_NAMES.get(number, "").split():
            text = re.sub(rf"\b{name.partition('.')[2]}\b", name, text)
        db = loaded.copy()  # A copy has kept no columns.
        jobs = [lambda: list(db.sql(text))] * 2 + [lambda: duck.execute(text).fetchall()] * 2  # noqa: B023
        (first, rows), (later, again), (one, _), (two, expected) = (
            timed(job, time.process_time) for job in jobs
        )
        pairs = (
            zip(row.values(), own, strict=True) for row, own in zip(rows, expected, strict=True)
        )
        if rows != again or not all(_is_same(*pair) for row in pairs for pair in row):
            raise WrongAnswerError(f"query {number}")
        ratios.append((min(one, two) / first, min(one, two) / later))
        print(f"{number:2}: first {ratios[-1][0]:.2f}x, later {ratios[-1][1]:.2f}x")
    first, later = map(geometric_mean, zip(*ratios, strict=True))
    print(f"All agree. Geometric mean: first {first:.2f}x, later {later:.2f}x")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
