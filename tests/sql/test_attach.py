"""Attached databases, temporary tables, views, and the statements that copy or change a table."""

import json
import re
from pathlib import Path

import pytest

import partiql
from partiql.engine.errors import DynamoDBError

ORDERS = [
    {"id": 1, "state": "open", "total": 5},
    {"id": 2, "state": "done", "total": 20},
    {"id": 3, "state": "open", "total": 30},
]


def fill(db, orders=ORDERS):
    db.sql("CREATE TABLE orders (id NUMBER PRIMARY KEY, GLOBAL INDEX by_state (state STRING))")
    for order in orders:
        db.sql("INSERT INTO orders VALUE ?", [order])
    return db


def rows(db, text):
    return list(db.sql(text))


def values(db, text):
    return [value for row in db.sql(text) for value in row.values()]


def refusal(db, text, params=()):
    with pytest.raises(DynamoDBError) as caught:
        list(db.sql(text, params))
    return f"{caught.value.message} {caught.value.hint}"


@pytest.fixture
def db(tmp_path, monkeypatch):
    """Orders in memory, and two others in staging.db."""
    monkeypatch.chdir(tmp_path)
    with partiql.connect("staging.db") as staging:
        fill(staging, [{"id": 3, "state": "done", "total": 31}, {"id": 4, "state": "open"}])
    with partiql.connect(files=True) as database:
        yield fill(database)


@pytest.fixture
def both(db):
    assert db.sql("ATTACH 'staging.db' AS staging").kind == "ATTACH"
    return db


def test_the_manual_runs(db):
    Path("staging.db").unlink()
    page = (Path(__file__).parents[2] / "docs/databases.md").read_text("utf-8")
    script = "".join(re.findall(r"^```sql\n(.*?)^```", page, re.M | re.S))
    answers = [rows(db, text) for text in script.split(";") if text.strip()]
    assert [len(answer) for answer in answers if answer] == [2, 2, 1]


# ATTACH


def test_a_join_across_databases(both):
    text = "SELECT a.total AS ours, b.total FROM orders a JOIN staging.orders b USING (id)"
    assert rows(both, text) == [{"ours": 30, "total": 31}]
    assert values(both, "SELECT id FROM staging.orders.by_state WHERE state = 'open'") == [4]
    assert values(both, "SELECT orders.total FROM staging.orders WHERE id = 3") == [31]


def test_writes_reach_the_attached_database_alone(both):
    both.sql("INSERT INTO staging.orders SELECT * FROM orders WHERE id < 3")
    both.sql("INSERT INTO staging.orders VALUE {'id': 9}")
    both.sql("UPDATE staging.orders SET total = 0 WHERE id = 1")
    both.sql("DELETE FROM staging.orders WHERE state = 'done'")
    with partiql.connect("staging.db") as staging:
        assert values(staging, "SELECT id FROM orders ORDER BY id") == [1, 4, 9]
        assert values(staging, "SELECT total FROM orders WHERE id = 1") == [0]
    assert rows(both, "SELECT * FROM orders ORDER BY id") == ORDERS


def test_a_failed_write_to_an_attached_database_leaves_nothing(both):
    refusal(both, "INSERT INTO staging.orders SELECT * FROM orders ORDER BY id")
    assert values(both, "SELECT id FROM staging.orders ORDER BY id") == [3, 4]


def test_definitions_reach_the_attached_database(both):
    both.sql("CREATE TABLE staging.big AS SELECT * FROM orders WHERE total > 10")
    both.sql("CREATE INDEX by_total ON staging.big (total NUMBER)")
    assert [row["name"] for row in both.sql("DESCRIBE staging.big")] == ["big", "by_total"]
    both.sql("DROP INDEX by_total ON staging.big")
    assert "by_total" not in values(both, "SHOW CREATE TABLE staging.big")[0]
    both.sql("DROP TABLE staging.orders")
    both.sql("DROP TABLE IF EXISTS staging.orders")
    assert values(both, "SHOW TABLES") == ["orders", "staging.big"]
    assert values(both, "SELECT id FROM staging.big ORDER BY id") == [2, 3]


WRITES = [
    "DELETE FROM staging.orders",
    "DELETE FROM staging.orders WHERE id = 3",
    "INSERT INTO staging.orders VALUE {'id': 9}",
    "TRUNCATE staging.orders",
    "DROP TABLE staging.orders",
    "CREATE TABLE staging.other AS SELECT * FROM orders",
    "ALTER TABLE staging.orders SET (ttl = 'at')",
]


@pytest.mark.parametrize("write", WRITES)
def test_read_only_covers_an_attached_database(db, write):
    db.sql("ATTACH 'staging.db' AS staging (READ_ONLY)")
    assert "read-only" in refusal(db, write)
    db.save("main.db")
    with partiql.connect("main.db", read_only=True, files=True) as reader:
        reader.sql("ATTACH 'staging.db' AS staging")
        assert "read-only" in refusal(reader, write)


@pytest.mark.parametrize("write", WRITES)
def test_a_transaction_writes_to_one_database(both, write):
    with both.transaction():
        both.sql("UPSERT INTO orders SELECT * FROM staging.orders")
        assert "one database" in refusal(both, write)
    assert values(both, "SELECT id FROM staging.orders ORDER BY id") == [3, 4]


def staged(db):
    return [(db.schema(name), list(db.items(name))) for name in db.table_names()]


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
@pytest.mark.parametrize("write", WRITES)
def test_that_database_may_be_an_attached_one(both, write, end):
    with partiql.connect("staging.db") as reader:
        before = staged(reader)
        both.sql("BEGIN")
        both.sql(write)
        assert staged(both.attached["staging"]) != before == staged(reader)
        for second in "DELETE FROM orders WHERE id = 1", "CREATE TEMP TABLE t AS SELECT 1 AS n":
            assert "writes to one database" in refusal(both, second)
        assert "COMMIT or ROLLBACK first" in refusal(both, "DETACH staging")
        both.sql(end)
        assert (staged(reader) == before) == (end == "ROLLBACK")
    assert rows(both, "SELECT * FROM orders ORDER BY id") == ORDERS
    both.sql("DETACH staging")


def test_a_transaction_reads_what_it_wrote_to_an_attached_database(both):
    with both.transaction() as tx:
        for n in range(5, 8):
            tx.sql("INSERT INTO staging.orders VALUE {'id': ?}", [n])
            assert values(tx, "SELECT count(*) FROM staging.orders") == [n - 2]
        assert values(tx, "DESCRIBE orders")
    assert values(both, "SELECT count(*) FROM staging.orders") == [5]


def test_a_write_that_failed_does_not_choose_the_database(both):
    with both.transaction():
        assert "Duplicate" in refusal(both, "INSERT INTO staging.orders VALUE {'id': 3}")
        assert "Duplicate" in refusal(both, "INSERT INTO orders VALUE {'id': 3}")
        both.sql("CREATE TEMP TABLE t AS SELECT 1 AS n")
    assert values(both, "SELECT n FROM t") == [1]


def test_a_rollback_brings_back_the_temporary_table_that_hid_another(db):
    count = "SELECT count(*) FROM orders"
    db.sql("CREATE TEMP TABLE orders AS SELECT 1 AS id")
    db.sql("BEGIN")
    db.sql("DROP TABLE orders")
    assert values(db, count) == [3]
    db.sql("ROLLBACK")
    assert values(db, count) == [1]


def test_a_name_follows_what_is_attached_now(both):
    count = "SELECT count(*) FROM staging.orders"
    assert values(both, count) == [2]
    opened = both.attached["staging"]
    both.sql("DETACH staging")
    refusal(both, count)
    refusal(opened, "SELECT * FROM orders")
    other = fill(partiql.connect())
    both.attach("staging", other)
    assert values(both, count) == [3]
    assert both.locate("staging.orders") == (other, "orders")
    both.close()
    assert other.table_names() == ["orders"]


def test_a_name_is_a_table_or_a_database(both):
    assert "name of a table" in refusal(both, "ATTACH 'new.db' AS orders")
    assert "already attached" in refusal(both, "ATTACH 'new.db' AS staging")
    assert "temporary" in refusal(both, "ATTACH 'new.db' AS temp")
    assert not Path("new.db").exists()
    assert "attached database" in refusal(both, "CREATE TABLE staging LIKE orders")
    assert "are staging" in refusal(both, "DETACH stage")
    both.attach("orders", partiql.connect())
    assert "both a table and" in refusal(both, "SELECT * FROM orders.by_state")


@pytest.mark.parametrize("text", ["ATTACH 'new.db' AS other", "COPY orders TO 'new.csv'"])
def test_files_are_reached_only_if_allowed(db, text):
    assert "files=True" in refusal(fill(partiql.connect()), text)
    assert not list(Path().glob("new.*"))


def test_attach_opens_through_the_opener(db):
    asked = []
    db.opener = lambda *given: asked.append(given) or fill(partiql.connect())
    db.sql("ATTACH 'anywhere' AS other (READ_ONLY)")
    assert asked == [("anywhere", True)]
    assert len(db.profile("other.orders")) == 3


# Temporary tables


def test_a_temporary_table_needs_no_key(db):
    db.sql("CREATE TEMP TABLE t AS SELECT state FROM orders")
    db.sql("INSERT INTO t VALUE {'state': 'open'}")
    db.sql("INSERT INTO temp.t SELECT state FROM orders WHERE id = 2")
    assert values(db, "SELECT * FROM t ORDER BY state") == ["done"] * 2 + ["open"] * 3
    assert db.sql("UPDATE t SET n = 1 WHERE state = 'open'").rowcount == 3
    assert rows(db, "DELETE FROM t WHERE state = 'done' RETURNING *") == [{"state": "done"}] * 2
    assert rows(db, "SELECT DISTINCT * FROM t") == [{"state": "open", "n": 1}]
    db.sql("COPY t TO 't.csv'")
    assert "#" not in Path("t.csv").read_text() + str(rows(db, "SUMMARIZE t"))
    assert (db.table_names(), values(db, "SHOW TABLES")) == (["orders"], ["orders", "temp.t"])


def test_a_temporary_table_is_shown_as_it_was_made(db):
    db.sql("CREATE TEMP TABLE t AS SELECT state FROM orders")
    assert rows(db, "DESCRIBE t") == [{"name": "t", "kind": "table"}]
    assert values(db, "SHOW CREATE TABLE t") == ["CREATE TEMP TABLE t"]
    assert db.sql("SELECT stat FROM t").warnings[0].startswith("No item read from temp.t has")
    assert "has no key" in refusal(db, "CREATE TABLE kept LIKE t")


def test_a_temporary_table_hides_a_table_until_it_is_dropped(db):
    count = "SELECT count(*) FROM orders"
    make = "CREATE TEMP TABLE orders AS SELECT * FROM orders WHERE id = 1"
    for _ in range(2):
        db.preview(make)
        assert values(db, count) == [3]
        db.sql(make)
        assert values(db, count) == [1]
        db.sql("DELETE FROM orders WHERE id = 2")
        db.sql("DROP TABLE orders")
    assert values(db, count) == [3]


def test_a_read_only_connection_has_temporary_tables_of_its_own(db):
    with partiql.connect("staging.db", read_only=True) as reader:
        assert reader.sql("CREATE TEMP TABLE kept LIKE orders").kind == "CREATE TEMP TABLE"
        reader.sql("INSERT INTO kept SELECT * FROM orders")
        assert values(reader, "SELECT id FROM kept.by_state WHERE state = 'open'") == [4]
        with partiql.connect("staging.db") as other:
            refusal(other, "SELECT * FROM kept")


def test_a_snapshot_knows_the_names_and_a_copy_does_not(both):
    both.sql("CREATE VIEW every AS SELECT id FROM orders UNION SELECT id FROM staging.orders")
    with both.snapshot() as frozen:
        both.sql("DELETE FROM orders")
        assert values(frozen, "SELECT count(*) FROM every") == [4]
    assert values(both, "SELECT count(*) FROM every") == [2]
    assert values(both.copy(), "SHOW TABLES") == ["orders"]


# Views


def test_views_of_one_shape_keep_their_own_values(db):
    for state, ids in (("open", [1, 3]), ("done", [2])):
        db.sql(f"CREATE OR REPLACE VIEW chosen AS SELECT * FROM orders WHERE state = '{state}'")
        assert values(db, "SELECT id FROM chosen WHERE total > 1 ORDER BY id") == ids
    db.sql("CREATE VIEW IF NOT EXISTS chosen AS SELECT 1")
    db.sql("CREATE VIEW sums (n) AS SELECT sum(total) FROM chosen")
    assert rows(db, "SELECT * FROM sums") == [{"n": 20}]
    assert db.view_names() == ["chosen", "sums"]
    db.sql("DROP VIEW sums")
    db.sql("DROP VIEW IF EXISTS sums")
    refusal(db, "SELECT * FROM sums")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("DELETE FROM seen", "is a view"),
        ("UPDATE seen SET a = 1 WHERE id = 1", "is a view"),
        ("INSERT INTO seen VALUE {'id': 7}", "is a view"),
        ("DROP TABLE seen", "DROP VIEW seen"),
        ("CREATE TABLE seen LIKE orders", "is a view"),
        ("CREATE VIEW seen AS SELECT 1", "OR REPLACE"),
        ("CREATE VIEW orders AS SELECT 1", "name of a table"),
        ("DROP VIEW orders", "no view"),
    ],
)
def test_what_a_view_refuses(db, text, words):
    db.sql("CREATE VIEW seen AS SELECT * FROM orders")
    assert words in refusal(db, text)
    assert db.view_names() == ["seen"]
    assert rows(db, "SELECT * FROM seen ORDER BY id") == ORDERS


def test_a_view_is_checked_at_each_use_so_that_a_start_up_file_suits_any_database(db):
    db.sql("CREATE VIEW other AS SELECT * FROM ordres")
    assert "Did you mean orders" in refusal(db, "SELECT * FROM other")
    db.sql("CREATE OR REPLACE VIEW other AS SELECT * FROM other")
    assert "refers to itself" in refusal(db, "SELECT * FROM other")


def test_a_view_has_no_parameters(db):
    assert "parameters" in refusal(db, "CREATE VIEW one AS SELECT * FROM orders WHERE id = ?", [1])


# LIKE, ALTER, TRUNCATE, LIMIT and COPY


def test_like_copies_every_kind_of_index(db):
    db.sql(
        "CREATE TABLE model (PRIMARY KEY (pk STRING, sk BINARY), "
        "LOCAL INDEX near (pk, n NUMBER) PROJECT KEYS, "
        "GLOBAL INDEX wide ((a STRING, b STRING), n) PROJECT (c), "
        "VECTOR INDEX alike (v VECTOR(2)) USING COSINE PARTITION BY (a) FILTER (b))"
    )
    db.sql("CREATE TABLE other LIKE model")
    assert rows(db, "DESCRIBE other")[1:] == rows(db, "DESCRIBE model")[1:]
    assert db.schema("other").primary.key == db.schema("model").primary.key


def test_alter_sets_changes_and_ends_the_time_to_live_and_the_stream(db):
    def settings():
        ttl = db.describe_time_to_live(TableName="orders")["TimeToLiveDescription"]
        stream = db.schema("orders").stream
        return ttl.get("AttributeName"), stream and stream.view_type

    for ttl, view in (("a", "KEYS_ONLY"), ("a", "KEYS_ONLY"), ("b", "NEW_IMAGE")):
        db.sql(f"ALTER TABLE orders SET (ttl = '{ttl}', stream = '{view}')")
        assert settings() == (ttl, view)
    for wrong in ("stream = 'ALL'", "size = 1", "ttl = 'c'", "stream = true"):
        refusal(db, f"ALTER TABLE orders SET (ttl = NULL, {wrong})")
        assert settings() == ("b", "NEW_IMAGE")
    db.sql("ALTER TABLE orders SET (ttl = NULL, stream = NULL)")
    assert settings() == (None, None)


def test_limit_and_truncate(db):
    assert db.sql("UPDATE orders SET seen = true WHERE state = 'open' LIMIT 1").rowcount == 1
    assert db.sql("DELETE FROM orders WHERE seen IS MISSING LIMIT 1").rowcount == 1
    assert db.sql("TRUNCATE orders").rowcount == 2
    assert rows(db, "SELECT * FROM orders.by_state") == []


def test_copy_advises_in_its_own_words(db):
    db.sql("UPDATE orders SET tags = <<'a'>> WHERE id = 1")
    advised = re.findall(r"\(format => .*?\)", refusal(db, "COPY orders TO 'a.json'"))
    for option, tags in zip(advised, ({"a"}, ["a"]), strict=True):
        db.sql(f"COPY orders TO 'a.json' {option}")
        assert values(db, "SELECT tags FROM 'a.json' WHERE id = 1") == [tags]


def test_copy_writes_by_the_name_and_the_options(both):
    assert both.sql("COPY orders TO 'orders.csv' (bom => true)").rowcount == 3
    assert Path("orders.csv").read_text("utf-8").startswith("\ufeffid,")
    assert rows(both, "SELECT * FROM 'orders.csv' ORDER BY id") == ORDERS
    both.sql("COPY (SELECT total FROM staging.orders WHERE id = 3) TO 'a' (format => 'jsonl')")
    assert json.loads(Path("a").read_text()) == {"total": 31}
    assert "bom and" in refusal(both, "COPY orders TO 'b.csv' (header => true)")
    assert "database" in refusal(both, "COPY orders TO 'staging.db' (format => 'csv')")
    assert values(both, "SELECT count(*) FROM staging.orders") == [2]


@pytest.mark.parametrize("statement", ["SELECT * FROM t", "DELETE FROM t WHERE total > 10"])
def test_a_plan_gives_a_short_temporary_name_as_it_was_written(db, statement):
    db.sql("CREATE TEMP TABLE t AS SELECT total FROM orders")
    plan = str(rows(db, f"EXPLAIN {statement}"))
    assert re.search(r'temp"?\.t\b', plan)
    assert "t--" not in plan


def test_short_temporary_names_stay_apart(both):
    for name in ("t", "t-", "t--"):
        both.sql(f"CREATE TEMP TABLE \"{name}\" AS SELECT '{name}' AS name")
    assert both.temporary_names() == ["t", "t-", "t--"]
    assert values(both, "SELECT name FROM t") == ["t"]
