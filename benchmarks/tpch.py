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
from functools import partial
from importlib.resources import files
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import duckdb

import partiql
from benchmarks.measure import WrongAnswerError, timed
from benchmarks.questions import DUCKDB_SCHEMAS, PEERS, add_json_views, ask_duckdb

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
        add_json_views(duck, table, path)
    times = []
    print(f"| query, ms | first | later | {' | '.join(PEERS[1:])} |\n" + "| --- " * 5 + "|")
    for number, text in enumerate(json.loads((folder / "queries.json").read_text()), 1):
        for name in _OUTER_NAMES.get(number, "").split():
            text = re.sub(rf"\b{name.partition('.')[2]}\b", name, text)
        db = loaded.copy()  # A copy has kept no columns.
        jobs = [lambda: list(db.sql(text))] * 2  # noqa: B023
        jobs += [partial(ask_duckdb, duck, schema, text) for schema in DUCKDB_SCHEMAS] * 2
        seconds, answers = zip(*(timed(job, time.process_time) for job in jobs), strict=True)
        rows, again, expected, *_ = answers
        pairs = (
            zip(row.values(), own, strict=True) for row, own in zip(rows, expected, strict=True)
        )
        if rows != again or not all(_is_same(*pair) for row in pairs for pair in row):
            raise WrongAnswerError(f"query {number}")
        times.append([*seconds[:2], *map(min, seconds[2:4], seconds[4:])])
        print(f"| {number} | {' | '.join(f'{own * 1000:.0f}' for own in times[-1])} |")
    first, later, *theirs = map(geometric_mean, zip(*times, strict=True))
    print("All agree.")
    for peer, own in zip(PEERS[1:], theirs, strict=True):
        print(f"Geometric mean against {peer}: first {own / first:.2f}x, later {own / later:.2f}x")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
