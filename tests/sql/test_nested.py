"""The PartiQL standard's tools for nested data, against DuckDB's spellings of the same."""

import random

import pytest

from tests.sql import oracles

LINES = "(SELECT id, unnest(lines) AS l, generate_subscripts(lines, 1) - 1 AS i FROM carts)"
FEES = "(SELECT id, unnest(map_keys(fees)) AS k, unnest(map_values(fees)) AS v FROM carts)"
PAIRS = [
    ("SELECT id, lines[*].qty AS q FROM carts", "SELECT id, [l.qty FOR l IN lines] FROM carts"),
    (
        "SELECT COLL_SUM(lines[*].qty), COLL_MAX(c.fees.*), CARDINALITY(lines), "
        "COLL_COUNT(DISTINCT lines[*].sku) FROM carts c",
        "SELECT list_sum([l.qty FOR l IN lines]), list_max(map_values(fees)), len(lines), "
        "list_unique([l.sku FOR l IN lines]) FROM carts",
    ),
    (
        "SELECT id, i, l.sku FROM carts c, c.lines l AT i WHERE l.qty > $k",
        f"SELECT id, i, l.sku FROM {LINES} WHERE l.qty > $k",
    ),
    (
        "SELECT k, SUM(v) FROM carts c, UNPIVOT c.fees AS v AT k WHERE v <> $k GROUP BY k",
        f"SELECT k, sum(v) FROM {FEES} WHERE v <> $k GROUP BY k",
    ),
    (
        "SELECT id, (PIVOT v * $k AT k FROM UNPIVOT c.fees AS v AT k WHERE v > 1) FROM carts c",
        "SELECT id, map_from_entries([(e.key, e.value * $k) FOR e IN map_entries(fees) "
        "IF e.value > 1]) FROM carts",
    ),
    (
        "SELECT (SELECT l.sku, l.qty + c.id AS n FROM c.lines l WHERE l.qty >= $k) FROM carts c",
        "SELECT [{'sku': l.sku, 'n': l.qty + id} FOR l IN lines IF l.qty >= $k] FROM carts",
    ),
    (
        "SELECT sku, (SELECT VALUE m.c.id FROM g m WHERE m.l.qty > $k ORDER BY m.c.id) "
        "FROM carts c, c.lines l GROUP BY l.sku AS sku GROUP AS g",
        "SELECT l.sku, coalesce(list(id ORDER BY id) FILTER (l.qty > $k), []) "
        f"FROM {LINES} GROUP BY l.sku",
    ),
    (
        "SELECT id, n FROM carts LET size(lines) * $k AS n WHERE n > 2",
        "SELECT id, len(lines) * $k AS n FROM carts WHERE n > 2",
    ),
]


def random_cart(rng, number):
    lines = [{"sku": rng.choice("abc"), "qty": rng.randint(0, 4)} for _ in range(rng.randint(0, 4))]
    fees = {name: rng.randint(0, 4) for name in "xyz" if rng.random() < 0.6}
    return {"id": number, "lines": lines, "fees": fees}


@pytest.mark.parametrize("seed", range(3))
def test_nested_data_agrees_with_duckdb(db, seed):
    rng = random.Random(seed)
    carts = [random_cart(rng, number) for number in range(20)]
    db.sql("CREATE TABLE carts (id NUMBER PRIMARY KEY)")
    db.sql("INSERT INTO carts VALUE ?", [carts])
    with oracles.duck() as duck:
        duck.execute(
            "CREATE TABLE carts (id INT, lines STRUCT(sku TEXT, qty INT)[], fees MAP(TEXT, INT))"
        )
        rows = [(c["id"], c["lines"], [*c["fees"]], [*c["fees"].values()]) for c in carts]
        duck.executemany("INSERT INTO carts VALUES (?, ?, map(?, ?))", rows)
        for pair in PAIRS:
            number = str(rng.randint(1, 3))
            ours, theirs = (text.replace("$k", number) for text in pair)
            got = [tuple(row.values()) for row in db.sql(ours)]
            assert got and sorted(got, key=repr) == sorted(duck.sql(theirs).fetchall(), key=repr)
