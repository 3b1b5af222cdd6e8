"""Statements over far more data than the budget hold only a part of it at a time."""

import tracemalloc

import pytest

import partiql

COUNT, LENGTH = 4000, 10_000
DATA = COUNT * LENGTH
BUDGET = DATA // 40


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    with partiql.connect(tmp_path_factory.mktemp("memory") / "a.db", memory_budget=BUDGET) as db:
        db.sql("CREATE TABLE docs (id NUMBER PRIMARY KEY)")
        items = [{"id": n, "ts": n, "doc": str(n).ljust(LENGTH)} for n in range(COUNT)]
        db.sql("INSERT INTO docs VALUE ?", [items])
        yield db


@pytest.mark.parametrize(
    "query",
    [
        "SELECT max_by(doc, ts) AS doc FROM docs GROUP BY id",
        "SELECT max_by(d, ts).doc AS doc FROM docs d GROUP BY id",
        "SELECT MAX(doc) AS doc FROM docs GROUP BY id",
        "SELECT array_agg(doc)[0] AS doc FROM docs GROUP BY id",
        "SELECT (SELECT doc FROM docs WHERE id = d.ts) AS doc FROM docs d",
        "SELECT (SELECT VALUE doc FROM docs WHERE id = d.ts)[0] AS doc FROM docs d",
        "SELECT DISTINCT doc FROM docs",
        "SELECT doc FROM docs ORDER BY ts DESC",
        "SELECT b.doc FROM docs a LEFT JOIN docs b ON a.ts = b.ts",
        "SELECT b.doc FROM docs a LEFT JOIN docs b ON a.ts = b.id",
        "SELECT doc FROM docs QUALIFY rank() OVER (ORDER BY ts) > 0",
        "SELECT doc FROM docs QUALIFY rank() OVER (PARTITION BY ts ORDER BY id) = 1",
    ],
)
def test_large_values_are_not_all_held(db, query):
    tracemalloc.start()
    try:
        total = list(db.sql(f"SELECT VALUE SUM(length(doc)) FROM ({query}) q"))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert total == [DATA]
    assert peak < DATA // 3
