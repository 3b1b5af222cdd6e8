"""The plans that a user would expect, and that a kept plan is made again once it is out of date."""

import pytest

import partiql


def table(db, name, items, key="id NUMBER PRIMARY KEY"):
    db.sql(f"CREATE TABLE {name} ({key})")
    db.sql(f"INSERT INTO {name} VALUE ?", [items])


def plan_of(db, text):
    return "\n".join(row["plan"] for row in db.sql(f"EXPLAIN {text}"))


@pytest.fixture(scope="module")
def shop():
    db = partiql.connect()
    for name, attribute in (("aaa", "x"), ("bbb", "y"), ("ccc", "z")):
        table(db, name, [{"id": n, attribute: n} for n in range(300)])
    items = [{"PK": n // 2, "SK": n % 2, "GSI1PK": f"g{n}", "GSI1SK": "s"} for n in range(2000)]
    index = "GLOBAL INDEX GSI1 (GSI1PK STRING, GSI1SK STRING)"
    table(db, "app", items, f"PK NUMBER, SK NUMBER, PRIMARY KEY (PK, SK), {index}")
    return db


def test_a_filter_on_a_bare_name_is_tested_in_its_tables_scan(shop):
    text = "SELECT x, y, z FROM aaa, bbb, ccc WHERE x IN (1, 2) AND y = 3 AND z = 4"
    lines = [line.strip(" │├└─") for line in plan_of(shop, text).splitlines()]
    for name, test in (("aaa", "x IN"), ("bbb", "y = 3"), ("ccc", "z = 4")):
        assert lines[lines.index(f"Scan {name}") + 1].startswith(f"filter: {test}")
    assert sorted(row["x"] for row in shop.sql(text)) == [1, 2]


def test_two_files_are_hashed_on_bare_names(tmp_path):
    one, two = tmp_path / "one.csv", tmp_path / "two.csv"
    one.write_text("x\n1\n2\n")
    two.write_text("y\n2\n3\n")
    result = partiql.connect(files=True).sql(f"SELECT x, y FROM '{one}' JOIN '{two}' ON x = y")
    assert list(result) == [{"x": 2, "y": 2}] and "HashJoin" in str(result.plan)


def test_a_join_hashes_the_groups_and_not_the_table_that_they_come_from(db):
    table(db, "orders", [{"id": n, "buyer": n * 7919 % 1000, "total": n} for n in range(20_000)])
    text = (
        "SELECT id FROM (SELECT buyer AS who, max(total) AS most FROM orders GROUP BY buyer) best"
        " JOIN orders ON buyer = who AND total = most"
    )
    operators = [line.split()[0] for line in plan_of(db, text).splitlines()[:4]]
    assert operators == ["Project", "HashJoin", "Scan", "Aggregate"]
    assert db.sql(text).rowcount == 1000


def test_a_bare_name_does_not_make_a_keyed_join_scan(shop):
    result = shop.sql("SELECT x, y FROM aaa a JOIN bbb b ON b.id = a.id WHERE a.id = 7")
    assert list(result) == [{"x": 7, "y": 7}] and result.stats.items_read == 2


def test_an_item_that_the_profile_missed_makes_a_bare_name_ambiguous():
    db = partiql.connect()
    table(db, "aaa", [{"id": n, "x": n} for n in range(3)])
    table(db, "bbb", [{"id": n} for n in range(1000)])
    text = "SELECT COUNT(x) AS n FROM aaa a JOIN bbb b ON a.id = b.id % 3"
    assert list(db.sql(text)) == [{"n": 1000}]
    db.sql("UPDATE bbb SET x = 1 WHERE id = 501")
    with pytest.raises(partiql.ValidationException, match="ambiguous"):
        list(db.sql(text))


STARS = [
    "(SELECT * FROM bbb) s",
    "(SELECT upper('a') AS u, * EXCLUDE (x) FROM bbb) s",
    "(SELECT DISTINCT * FROM (SELECT * FROM bbb LIMIT 2000) b) s",
    "(SELECT * FROM bbb WHERE bid < 9 UNION ALL SELECT * FROM bbb WHERE bid >= 9) s",
    "(SELECT b.*, r.* FROM bbb b, (SELECT 1 AS one) r) s",
    "(WITH c AS (SELECT * FROM bbb) SELECT * FROM c WHERE EXISTS (SELECT 1 FROM c)) s",
]


@pytest.mark.parametrize("source", STARS)
def test_a_bare_name_under_a_star_is_found_by_the_profile_and_checked_by_the_scan(source):
    db = partiql.connect()
    table(db, "aaa", [{"id": n, "ref": n % 7} for n in range(20)])
    table(db, "bbb", [{"bid": n} for n in range(1000)], "bid NUMBER PRIMARY KEY")
    text = f"SELECT id, bid FROM aaa, {source} WHERE ref = bid ORDER BY id"
    result = db.sql(text)
    assert list(result) == [{"id": n, "bid": n % 7} for n in range(20)]
    assert "NestedLoopJoin ON" not in str(result.plan) and "Join ON " in str(result.plan)
    db.sql("UPDATE bbb SET ref = 1 WHERE bid = 3")
    with pytest.raises(partiql.ValidationException, match="ambiguous"):
        list(db.sql(text))


@pytest.mark.parametrize("name", ["t", "temp.tt", "prod.orders"])
def test_the_advice_for_a_temporary_or_attached_table_runs(name):
    db = partiql.connect()
    db.attach("prod", partiql.connect())
    db.sql(f"CREATE {'TEMP' * (name == 't')} TABLE {name} (id NUMBER PRIMARY KEY)")
    db.sql(f"INSERT INTO {name} VALUE {{'id': 1, 's': 'a'}}")
    advice = plan_of(db, f"SELECT id FROM {name} WHERE s = 'a'").splitlines()[-1]
    create, source = advice.partition("scan: ")[2].removesuffix(".").split("; then write ")
    db.sql(create)
    assert list(db.sql(f"SELECT id {source} WHERE s = 'a'")) == [{"id": 1}] and "-" not in advice


@pytest.mark.parametrize(
    "text",
    [
        "CREATE TEMP TABLE t (id NUMBER PRIMARY KEY)",
        "CREATE TEMP TABLE t AS SELECT 1 AS id",
        "SELECT * FROM t.nope",
        "SELECT * FROM temp.u",
        "SELECT t.id FROM t other",
        "DROP TABLE temp.u",
        "DROP INDEX nope ON t",
    ],
)
def test_an_error_shows_a_short_temporary_name_as_it_was_given(text):
    db = partiql.connect()
    db.sql("CREATE TEMP TABLE t (id NUMBER PRIMARY KEY)")
    db.sql("INSERT INTO t VALUE {'id': 1}")
    with pytest.raises(partiql.DynamoDBError) as error:
        list(db.sql(text))
    assert "--" not in f"{error.value.message} {error.value.hint}"


@pytest.mark.parametrize(
    ("condition", "method", "count"),
    [
        ("(x = y AND x < 5) OR (y > 297 AND x = y)", "HashJoin", 7),
        ("(x = y AND x < 5) OR (y > 297 AND y = x)", "HashJoin", 7),
        ("y BETWEEN x AND x + 1", "RangeJoin", 599),
        ("x BETWEEN y AND y + 1", "RangeJoin", 599),
        ("x >= y AND x < y + 2", "RangeJoin", 599),
    ],
)
def test_a_join_does_not_try_every_pair(shop, condition, method, count):
    result = shop.sql(f"SELECT COUNT(*) AS n FROM aaa, bbb WHERE {condition}")
    assert list(result) == [{"n": count}] and method in str(result.plan)


@pytest.mark.parametrize(("partitions", "items_read"), [(5, 10), (900, 2000)])
@pytest.mark.parametrize(
    "text",
    [
        "SELECT SK FROM range(?) n LEFT JOIN app ON PK = n",
        "SELECT SK FROM app WHERE PK IN (SELECT VALUE n FROM range(?) n)",
    ],
)
def test_few_partitions_are_queried_and_many_are_scanned(shop, text, partitions, items_read):
    result = shop.sql(text, [partitions])
    assert len(list(result)) == 2 * partitions and result.stats.items_read == items_read


def test_whole_keys_from_a_subquery_are_looked_up(shop):
    result = shop.sql("SELECT PK, SK FROM app WHERE (PK, SK) IN (SELECT n, n % 2 FROM range(3) n)")
    assert [(row["PK"], row["SK"]) for row in result] == [(0, 0), (1, 1), (2, 0)]
    assert result.stats.items_read == 3


def test_an_index_that_exists_is_advised_before_a_new_one(shop):
    plan = plan_of(shop, "SELECT * FROM app WHERE GSI1PK = 'g7'")
    assert 'FROM "app"."GSI1"' in plan and "CREATE INDEX" not in plan
    result = shop.sql("""SELECT VALUE PK FROM "app"."GSI1" WHERE GSI1PK = 'g7'""")
    assert list(result) == [3] and result.stats.items_read == 1


@pytest.mark.parametrize(
    "text",
    [
        "SELECT v FROM app WHERE id = 1",
        "SELECT v FROM app WHERE id IN (1, 2)",
        "SELECT v FROM app",
        "SELECT b.v FROM range(2) n JOIN app b ON b.id = n",
        "SELECT (SELECT v FROM app WHERE id = 1) AS v",
        "UPDATE app SET n = 1 WHERE id = 1 RETURNING v",
        "UPDATE app SET n = 1 WHERE id > 0 RETURNING v",
    ],
)
@pytest.mark.parametrize("key", ["id NUMBER PRIMARY KEY", "v STRING PRIMARY KEY"])
def test_a_table_that_was_dropped_and_made_again(db, text, key):
    table(db, "app", [{"id": 1, "v": "old"}])
    for _ in range(2):
        assert list(db.sql(text)) == [{"v": "old"}]
    db.sql("DROP TABLE app")
    table(db, "app", [{"id": 1, "v": "new"}], key)
    assert list(db.sql(text)) == [{"v": "new"}]
    db.sql("DROP TABLE app")
    with pytest.raises(partiql.ResourceNotFoundException):
        db.sql(text)


@pytest.mark.parametrize("text", ["SELECT v FROM app WHERE id = 1", "SELECT v FROM app"])
def test_a_table_that_another_connection_made_again(tmp_path, text):
    with partiql.connect(tmp_path / "a.db") as db, partiql.connect(tmp_path / "a.db") as other:
        table(db, "app", [{"id": 1, "v": "old"}])
        for _ in range(2):
            assert list(db.sql(text)) == [{"v": "old"}]
        other.sql("DROP TABLE app")
        table(other, "app", [{"id": 1, "v": "new"}], "v STRING PRIMARY KEY")
        assert list(db.sql(text)) == [{"v": "new"}]


def test_a_table_that_was_made_again_after_a_rollback(db):
    text = "SELECT v FROM app WHERE id = 1"
    db.sql("BEGIN")
    table(db, "app", [{"id": 1, "v": "old"}])
    for _ in range(2):
        assert list(db.sql(text)) == [{"v": "old"}]
    db.sql("ROLLBACK")
    table(
        db, "app", [{"n": 1, "v": "other"}, {"n": 2, "id": 1, "v": "new"}], "n NUMBER PRIMARY KEY"
    )
    assert list(db.sql(text)) == [{"v": "new"}]


def test_a_dropped_index_is_no_longer_read(db):
    table(db, "app", [{"id": 1, "v": "a"}], "id NUMBER PRIMARY KEY, GLOBAL INDEX by_v (v STRING)")
    text = "SELECT VALUE id FROM app WHERE v = 'a'"
    assert "by_v" in str(db.sql(text).plan)
    db.sql("DROP INDEX by_v ON app")
    assert list(db.sql(text)) == [1]


def test_a_bare_name_follows_its_attribute_to_the_other_table(db):
    table(db, "aaa", [{"id": 1, "x": "a"}])
    table(db, "bbb", [{"id": 1}])
    text = "SELECT VALUE x FROM aaa, bbb"
    assert list(db.sql(text)) == ["a"]
    db.sql("UPDATE aaa REMOVE x")
    db.sql("UPDATE bbb SET x = 'b'")
    assert list(db.sql(text)) == ["b"]


def test_joins_are_ordered_again_once_a_table_has_grown():
    db = partiql.connect()
    table(db, "aaa", [{"id": 0, "to_b": 0}])
    table(db, "bbb", [{"id": n, "to_a": n} for n in range(3)])
    text = "SELECT b.id FROM aaa a JOIN bbb b ON a.id = b.to_a"
    assert db.sql(text).rowcount == 1
    db.sql("INSERT INTO aaa SELECT n AS id FROM range(1, 3000) n")
    result = db.sql(text)
    assert len(list(result)) == 3 and result.stats.items_read == 6
