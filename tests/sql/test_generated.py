"""Random statements must give what SQLite and DuckDB give, however they are planned and run."""

from collections import Counter
from contextlib import closing

import pytest

import partiql
from partiql import dbapi
from partiql.engine.executor import spill
from partiql.engine.executor.operators import in_batches
from partiql.engine.executor.scan import Scan
from partiql.engine.planner.optimizer import PASSES
from partiql.grammar.tokens import quote_name
from partiql.server.listener import serve_in_background
from tests.sql import oracles
from tests.sql.generator import ExtendedGenerator, Generator


@pytest.fixture(scope="module")
def duck():
    with oracles.duck() as connection:
        yield connection


@pytest.fixture
def lite():
    with closing(oracles.sqlite()) as connection:
        yield connection


@pytest.fixture
def small_batches(monkeypatch):
    """Tables give three rows at a time, so that a small one takes the paths of a large one."""
    whole = Scan.rows

    def rows(*given):
        return (part for batch in whole(*given) for part in in_batches(batch, 3))

    monkeypatch.setattr(Scan, "rows", rows)


@pytest.mark.parametrize("seed", range(4))
def test_subqueries_and_joins_agree_with_sqlite(db, lite, seed):
    generator = Generator(seed)
    oracles.create_tables(generator.rng, db, lite, sizes=[5, 9, 14])
    found = [oracles.check_query(db, lite, generator.query(1 + n % 3)) for n in range(20)]
    assert any(found)


@pytest.mark.parametrize("seed", range(2))
def test_the_plan_as_written_gives_the_same(lite, seed):
    generator = Generator(seed)
    with partiql.connect() as db:
        oracles.create_tables(generator.rng, db, lite, sizes=[3, 4])
        oracles.turn_off(db, [improve.__name__ for improve in PASSES])
        for _ in range(20):
            oracles.check_query(db, lite, generator.query())
        assert "Lookup" not in str(db.sql("SELECT * FROM tb0 WHERE id = 1").plan)


@pytest.mark.parametrize("name", [improve.__name__ for improve in PASSES])
def test_no_pass_needs_another(lite, name):
    generator = Generator(name)
    with partiql.connect() as db:
        oracles.create_tables(generator.rng, db, lite, sizes=[3, 4])
        oracles.turn_off(db, [name])
        for _ in range(6):
            oracles.check_query(db, lite, generator.query())


def test_a_unique_key_does_not_settle_the_order_of_a_join(db):
    db.sql("CREATE TABLE bags (id NUMBER PRIMARY KEY)")
    db.sql("INSERT INTO bags VALUE {'id': 1, 'members': [2, 3, 1]}")
    rows = db.sql("SELECT VALUE m FROM bags b, b.members m ORDER BY b.id, m")
    assert list(rows) == [1, 2, 3]


@pytest.mark.parametrize("seed", range(4))
def test_times_of_every_form_agree_with_duckdb(duck, seed):
    with partiql.connect(memory_budget=10**9 if seed else 1) as db:
        oracles.check_times_against_duckdb(db, duck, seed)


@pytest.mark.parametrize("seed", range(3))
def test_the_extended_dialect_agrees_with_duckdb(db, duck, seed):
    oracles.check_against_duckdb(db, duck, seed)


@pytest.mark.parametrize("seed", range(8, 11))
def test_spilling_changes_no_result(small_batches, tmp_path, duck, seed):
    with partiql.connect(tmp_path / "test.db" if seed % 2 else None, memory_budget=1) as db:
        oracles.check_against_duckdb(db, duck, seed)


def test_a_remote_database_agrees_with_duckdb(duck):
    with (
        partiql.connect() as served,
        serve_in_background(served) as url,
        partiql.connect(url) as db,
    ):
        oracles.check_against_duckdb(db, duck, 10)
        oracles.check_times_against_duckdb(db, duck, 10, queries=12)
        # DynamoDB's begins_with minds the case, so this one cannot be left to the endpoint.
        db.sql("UPSERT INTO tb0 (id, s) VALUES (99, 'zed')")
        assert list(db.sql("SELECT VALUE id FROM tb0 WHERE s ILIKE 'Z%'")) == [99]


def test_most_generated_writes_are_carried_out(duck):
    generator, done = ExtendedGenerator(0), Counter()
    duck.execute("PRAGMA enable_optimizer")  # One of these joins would take it 15 seconds.
    with partiql.connect() as db:
        for _ in range(5):
            oracles.create_tables(generator.rng, db, duck, sizes=[14])
            done.update(oracles.check_write(db, duck, generator.write()) for _ in range(6))
    assert done[True] > 2 * done[False]


LARGE = {
    "sort": "SELECT id, a, b, s FROM tb0 ORDER BY s DESC NULLS LAST, a NULLS FIRST, id LIMIT 9999",
    "group": "SELECT id, sum(a) AS a, max(b) AS b, min(s) AS s FROM (SELECT id, a, b, s FROM tb0 "
    "UNION ALL SELECT id + 1100, a, b, s FROM tb1) GROUP BY 1",
    "group of lists": "SELECT b AS id, median(a) AS a, count(DISTINCT s) AS b, "
    "string_agg(s, '' ORDER BY id) AS s FROM tb0 GROUP BY 1",
    "one large group": "SELECT quantile_disc(id, 0.9) AS id, median(a) AS a, "
    "last(b ORDER BY s NULLS LAST, id) AS b, median(s) AS s FROM tb0",
    "in": "SELECT id, a, b, s FROM tb0 WHERE id + 1 IN (SELECT id * 3 FROM tb1)",
    "key in": "SELECT * FROM tb0 WHERE id IN (SELECT id * 3 FROM tb1) AND id > 9 ORDER BY id DESC",
    "first of key in": "SELECT id, a, b, s FROM tb0 WHERE id IN (SELECT id * 3 FROM tb1) "
    "ORDER BY a NULLS LAST, id LIMIT 5",
    "distinct": "SELECT DISTINCT id % 1100 AS id, 1 AS a, 2 AS b, 's' AS s FROM tb0",
    "window": "SELECT id, sum(a) OVER (ORDER BY id ROWS BETWEEN 1100 PRECEDING AND 2 FOLLOWING) "
    "AS a, rank() OVER (PARTITION BY id % 2 ORDER BY b) AS b, s FROM tb0",
    "except": "SELECT 0 AS id, a, b, s FROM tb0 EXCEPT ALL SELECT 0, a, b, s FROM tb1",
    "intersect": "SELECT 0 AS id, a, b, s FROM tb0 INTERSECT SELECT 0, a, b, s FROM tb1",
    "hash join": "SELECT x.id, y.a, y.b, x.s FROM tb0 x FULL JOIN tb1 y ON x.b = y.b AND x.s = y.s",
    "subquery": "SELECT id, (SELECT count(*) FROM tb1 y WHERE y.a + y.id = x.id) AS a, b, s "
    "FROM tb0 x WHERE NOT EXISTS (SELECT 1 FROM tb2 z WHERE z.id = x.b AND z.a > 2)",
    "common table": "WITH c AS (SELECT id, a, b, s FROM tb0) "
    "SELECT x.id, y.a, x.b, y.s FROM c x JOIN c y ON y.id = x.b",
}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Tables of more than two batches, with no memory to hold one."""
    path = tmp_path_factory.mktemp("large") / "test.db"
    with partiql.connect(path, memory_budget=1) as db, oracles.duck() as duck:
        oracles.create_tables(Generator(0).rng, db, duck, sizes=[2 * spill.BATCH + 100])
        yield db, duck


@pytest.fixture
def spills(monkeypatch):
    """A list that grows whenever something goes to a temporary file."""
    seen = []
    add = spill.SpillFile.add
    monkeypatch.setattr(spill.SpillFile, "add", lambda *args: seen.append(add(*args)))
    return seen


@pytest.mark.parametrize("operator", LARGE)
def test_each_operator_spills_and_agrees(large, spills, operator):
    assert oracles.check_query(*large, LARGE[operator])
    assert spills


def test_a_write_of_many_items_spills_and_agrees(large, spills):
    assert oracles.check_write(*large, "UPDATE tb0 SET a = a + 1 WHERE a >= -2 AND NOT a > 3")
    assert spills


@pytest.mark.parametrize(("budget", "items_read"), [(10**9, 100), (1, 300)])
@pytest.mark.parametrize("key", ["id", "id, n"])
@pytest.mark.parametrize("rest", ["", "ORDER BY id DESC", "ORDER BY n DESC LIMIT 1000"])
def test_keys_that_do_not_fit_in_memory_are_found_by_a_scan(budget, items_read, key, rest):
    with partiql.connect(memory_budget=budget) as db:
        db.sql(f"CREATE TABLE numbers PRIMARY KEY ({key}) AS SELECT n AS id, n FROM range(300) n")
        rows = db.sql(f"SELECT * FROM numbers WHERE id IN (SELECT n * 3 FROM range(100) n) {rest}")
        assert [row["id"] for row in rows] == sorted(range(0, 300, 3), reverse=bool(rest))
        assert rows.stats.items_read == items_read


def test_a_cursor_spills_to_learn_its_columns(tmp_path, spills):
    with closing(dbapi.connect(tmp_path / "test.db", memory_budget=1)) as connection:
        cursor = connection.cursor()
        cursor.execute("CREATE TABLE wide (id NUMBER PRIMARY KEY)")
        cursor.execute("INSERT INTO wide SELECT n AS id FROM range(2100) n")
        cursor.execute("UPDATE wide SET late = 1 WHERE id = 2099")
        spills.clear()
        cursor.execute("SELECT * FROM wide")
        assert [column[0] for column in cursor.description] == ["id", "late"]
        assert sorted(cursor.fetchall()) == [(n, 1 if n == 2099 else None) for n in range(2100)]
    assert spills


@pytest.mark.parametrize("budget", [1, 10**9])
@pytest.mark.parametrize("name", ["plain", 'a"quote', "back\\slash", "é\n"])
def test_wide_items_sort_and_group_by_any_name(tmp_path, name, budget):
    items = [{"id": n, name: n * 7 % 550, "padding": "x" * 1100} for n in range(spill.BATCH + 76)]
    with partiql.connect(tmp_path / "test.db", memory_budget=budget) as db:
        db.sql("CREATE TABLE wide (id NUMBER PRIMARY KEY)")
        db.sql("INSERT INTO wide VALUE ?", [items])
        quoted = quote_name(name)
        ordered = sorted(items, key=lambda item: (-item[name], item["id"]))
        assert list(db.sql(f"SELECT * FROM wide ORDER BY {quoted} DESC, id")) == ordered
        groups = db.sql(f"SELECT {quoted} AS k, count(*) AS n FROM wide GROUP BY 1")
        assert {row["k"]: row["n"] for row in groups} == Counter(item[name] for item in items)
