import os
import threading
from datetime import date
from decimal import Decimal

import pandas
import pytest

import partiql
from partiql import dbapi


@pytest.fixture
def shop(db):
    db.sql(
        "CREATE TABLE shop (id NUMBER PRIMARY KEY, GLOBAL INDEX ranked (kind STRING, rank NUMBER))"
    )
    return db


def fill(db, count):
    db.sql("INSERT INTO shop VALUE ?", [[{"id": n, "kind": "a", "rank": n} for n in range(count)]])


def test_plain_values_come_back_as_they_went_in(shop):
    item = {
        "id": 10**37,
        "d": Decimal("0.1"),
        "b": b"\0",
        "t": True,
        "z": None,
        "l": [1, {"k": ""}],
    }
    item |= {"ss": {"a"}, "ns": {1, Decimal("2.5")}, "bs": {b""}}
    shop.sql("INSERT INTO shop VALUE ?", [item | {"f": 0.1}])
    (row,) = shop.sql("SELECT * FROM shop")
    assert row == item | {"f": Decimal("0.1")}
    assert type(row["id"]) is int and row["t"] is True


@pytest.mark.parametrize(
    "params",
    [[float("nan")], [set()], [{1, "a"}], [object()], [{1: 2}], ["\ud800"], "ab", {"a": 1}, []],
)
def test_bad_parameters_are_refused(params):
    with pytest.raises(partiql.DynamoDBError):
        partiql.connect().sql("SELECT ?", params)


def test_parameters_stand_in_lists_literals_and_limits(shop):
    fill(shop, 5)
    shop.sql("UPDATE shop SET extra = {'k': [?, 2]} WHERE id IN ?", ["x", {1, 3, 9}])
    result = shop.sql("SELECT VALUE extra.k FROM shop WHERE id IN ? LIMIT ?", [[3, 1, 0], 1])
    assert list(result) == [["x", 2]]
    assert result.plan.access == "key lookup shop"


def test_a_reserved_word_names_a_parameter_and_stays_a_keyword_in_a_map(shop):
    text = "SELECT VALUE {'a': NULL, 'b': :null, 'c': :value} LIMIT :limit"
    rows = shop.sql(text, {"null": 1, "value": 2, "limit": 3})
    assert list(rows) == [{"a": None, "b": 1, "c": 2}]


@pytest.mark.parametrize("order", ["", "ORDER BY rank"])
@pytest.mark.parametrize("taken", [0, 5, 1500, 3000])
def test_columns_asked_for_between_rows_are_complete_and_lose_no_row(shop, order, taken):
    fill(shop, 3000)
    for n in (3, 1400, 1600, 2999):
        shop.sql(f"UPDATE shop SET only_{n} = 1 WHERE id = ?", [n])
    result = shop.sql(f"SELECT * FROM shop {order}")
    rows = iter(result)
    ids = [next(rows)["id"] for _ in range(taken)]
    assert result.columns == ["id", "kind", "rank", "only_3", "only_1400", "only_1600", "only_2999"]
    assert result.rowcount == 3000
    assert ids + [row["id"] for row in rows] == list(range(3000))


def test_items_come_from_one_snapshot_even_into_a_load_of_their_own_table(shop):
    fill(shop, 3000)
    items = shop.items("shop")
    shop.sql("DELETE FROM shop WHERE id >= 2000")
    assert sum(1 for _ in items) == 3000
    later = ({"id": {"N": item["id"]["N"] + "0000.5"}} for item in shop.items("shop"))
    assert shop.load("shop", later) == 2000


def test_columns_and_rowcount_hold_before_and_after_reading(shop):
    shop.sql("INSERT INTO shop VALUE {'b': 1, 'id': 1}, {'id': 2, 'a': 1}")
    before, after = shop.sql("SELECT * FROM shop"), shop.sql("SELECT * FROM shop")
    assert (before.columns, before.rowcount) == (["id", "b", "a"], 2)
    assert list(before) == list(after)
    assert (after.columns, after.rowcount) == (["id", "b", "a"], 2)


def test_a_limit_stops_the_read_and_results_stream(shop):
    fill(shop, 5000)
    limited, everything = shop.sql("SELECT id FROM shop LIMIT 3"), shop.sql("SELECT id FROM shop")
    assert (len(list(limited)), limited.stats.items_read) == (3, 3)
    assert next(everything) == {"id": 0} and everything.stats.items_read < 5000
    top = shop.sql("SELECT VALUE id FROM shop ORDER BY -rank LIMIT 2 OFFSET 1")
    assert (
        list(top)
        == [row["id"] for row in shop.sql("SELECT id FROM shop ORDER BY -rank LIMIT 2 OFFSET 1")]
        == [4998, 4997]
    )


@pytest.mark.parametrize(
    ("query", "step"),
    [
        ("FROM shop WHERE kind = 'a' AND rank >= 0", 1100.5),
        ("FROM shop.ranked", 1100.5),
        ("FROM shop.ranked WHERE kind = 'a' ORDER BY rank DESC", -1100.5),
    ],
)
def test_an_item_that_is_moved_ahead_in_an_index_is_met_once(shop, query, step):
    fill(shop, 2500)
    seen = []
    with shop.transaction():
        for row in shop.sql(f"SELECT id {query}"):
            seen.append(row["id"])
            shop.sql("UPDATE shop SET rank = rank + ? WHERE id = ?", [step, row["id"]])
    assert sorted(seen) == list(range(2500))


@pytest.mark.parametrize(("order", "step"), [("ASC", 2500), ("DESC", -2500)])
def test_inserting_ahead_of_a_read_ends(shop, order, step):
    fill(shop, 2500)
    with shop.transaction():
        for row in shop.sql(f"SELECT id FROM shop ORDER BY id {order} LIMIT 9000"):
            shop.sql("INSERT INTO shop (id) VALUES (?)", [row["id"] + step])
    assert list(shop.sql("SELECT VALUE COUNT(*) FROM shop")) == [5000]


def test_a_join_reads_a_large_partition_once(shop):
    fill(shop, 3000)
    shop.sql("CREATE INDEX by_kind ON shop (kind)")
    shop.sql("UPDATE shop SET twin = id")
    join = "SELECT VALUE COUNT(*) FROM shop a JOIN shop b ON b.kind = a.kind AND b.twin = a.id"
    result = shop.sql(join)
    assert "LookupJoin" in str(result.plan)
    assert (list(result), result.stats.items_read) == ([3000], 6000)


def test_a_block_whose_transaction_was_ended_inside_it_fails(shop):
    with pytest.raises(partiql.ValidationException), shop.transaction():
        shop.sql("ROLLBACK")


def test_a_result_that_fails_part_way_never_looks_complete(shop):
    fill(shop, 3000)
    shop.sql("UPDATE shop SET zero = 0 WHERE id = 2999")
    result = shop.sql("SELECT 1 / zero FROM shop")
    for _ in range(2):
        with pytest.raises(partiql.ValidationException):
            list(result)


def test_a_transaction_is_hidden_from_other_threads_and_nests(shop):
    counts = []

    def count():
        counts.extend(shop.sql("SELECT VALUE COUNT(*) FROM shop"))

    with shop.transaction():
        fill(shop, 2)
        with pytest.raises(ZeroDivisionError), shop.transaction():
            shop.sql("DELETE FROM shop")
            raise ZeroDivisionError
        count()
        reader = threading.Thread(target=count)
        reader.start()
        reader.join()
    count()
    assert counts == [2, 0, 2]


def test_threads_lose_no_update(shop):
    fill(shop, 1)

    def increment():
        for _ in range(25):
            shop.execute_statement("UPDATE shop SET rank = rank + 1 WHERE id = 0")

    threads = [threading.Thread(target=increment) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert list(shop.sql("SELECT VALUE rank FROM shop.ranked")) == [100]


def test_nothing_returned_is_shared(shop):
    fill(shop, 1)
    update = "UPDATE shop SET t = true, s = 'x' WHERE id = 0 RETURNING ALL NEW *"
    for _ in range(2):
        for row in (shop.execute_statement(update)["Items"][0], next(shop.sql(update).items())):
            assert (row["t"], row["s"]) == ({"BOOL": True}, {"S": "x"})
            row["t"].clear()
            row["s"].clear()


@pytest.mark.parametrize(
    ("query", "is_long"),
    [
        ("SELECT * FROM shop LIMIT 5", False),
        ("SELECT abs(rank) FROM shop LIMIT 5 OFFSET 5", False),
        ("SELECT * FROM everything LIMIT 5", False),
        ("SUMMARIZE shop LIMIT 100", False),
        ("SELECT * FROM shop LIMIT 5 OFFSET 50000", True),
        ("SELECT * FROM shop WHERE rank = 7 LIMIT 5", True),
        ("SELECT * FROM rare LIMIT 5", True),
        ("SELECT * FROM shop EXCEPT SELECT * FROM shop LIMIT 5", True),
        ("SELECT * FROM shop ORDER BY rank LIMIT 5", True),
    ],
)
def test_a_preview_knows_whether_a_limit_ends_its_scan_early(shop, query, is_long):
    shop.sql("CREATE VIEW everything AS SELECT * FROM shop")
    shop.sql("CREATE VIEW rare AS SELECT * FROM shop WHERE rank = 7")
    preview = shop.preview(query)
    assert ({*preview.scans}, {*preview.long_scans}) == ({"shop"}, {"shop"} if is_long else set())


def test_preview_and_explain_analyze_write_nothing(shop):
    fill(shop, 4)
    preview = shop.preview("DELETE FROM shop WHERE rank > ?", [0])
    assert (preview.kind, preview.table, preview.whole_key, preview.count()) == (
        "DELETE",
        "shop",
        False,
        3,
    )
    assert shop.preview("DROP TABLE shop").count() == 4
    lines = [row["plan"] for row in shop.sql("EXPLAIN ANALYZE DELETE FROM shop WHERE id > 1")]
    assert any("items read: 4, items that would be written: 2" in line for line in lines)
    lines = [row["plan"] for row in shop.sql("EXPLAIN ANALYZE SELECT * FROM shop WHERE id = 1")]
    assert any("items read: 1, items returned: 1, capacity units: 1," in line for line in lines)
    assert shop.sql("SELECT * FROM shop").rowcount == 4


def test_strict_refuses_what_dynamodb_refuses_and_fetches_every_page(shop):
    fill(shop, 30)
    for text in (
        "SELECT * FROM shop LIMIT 1",
        "DELETE FROM shop",
        "UPSERT INTO shop VALUE {'id': 1}",
        "BEGIN",
    ):
        with pytest.raises(partiql.ValidationException) as refusal:
            shop.sql(text, strict=True)
        assert refusal.value.hint
    keys = ", ".join(map(str, range(25)))
    assert shop.sql(f"SELECT id FROM shop WHERE id IN [{keys}]", strict=True).rowcount == 25
    assert (
        shop.sql("SELECT * FROM shop WHERE kind = 'a' AND rank = 1", strict=True).plan.access
        == "scan shop"
    )
    assert (
        shop.sql("SELECT * FROM shop LIMIT 1")
        .plan.refusal()
        .message.startswith("Unsupported clause")
    )


def test_a_quoted_question_mark_gets_its_hint(shop):
    for strict in (False, True):
        with pytest.raises(partiql.ValidationException) as refusal:
            shop.sql("INSERT INTO shop VALUE {'id': 1, 'kind': '?'}", ["a"], strict)
        assert "bare ?" in refusal.value.hint


def test_the_modules_own_functions_use_the_default_database():
    partiql.default_database().sql("CREATE TABLE by_default (id STRING PRIMARY KEY)")
    partiql.execute_statement("INSERT INTO by_default VALUE {'id': ?}", [{"S": "a"}])
    assert list(partiql.default_database().sql("SELECT * FROM by_default")) == [{"id": "a"}]
    assert partiql.connect().table_names() == []


def test_dbapi_commits_rolls_back_and_translates_errors(shop):
    connection = dbapi.connect(shop)
    cursor = connection.cursor()
    cursor.executemany(
        "INSERT INTO shop (id, day) VALUES (?, ?)", [(1, date(2027, 1, 2)), (2, None)]
    )
    assert (cursor.rowcount, cursor.description) == (2, None)
    connection.commit()
    cursor.execute("DELETE FROM shop")
    connection.rollback()
    cursor.execute("SELECT id, day, nothing_here FROM shop")
    assert (cursor.fetchone(), cursor.fetchall()) == ((1, "2027-01-02", None), [(2, None, None)])
    with pytest.raises(dbapi.IntegrityError):
        cursor.execute("INSERT INTO shop (id) VALUES (1)")
    connection.close()
    assert not shop.in_transaction
    with pytest.raises(dbapi.InterfaceError):
        cursor.execute("SELECT 1")


@pytest.mark.filterwarnings("ignore:pandas only supports SQLAlchemy")
def test_pandas_reads_it(shop):
    fill(shop, 3)
    frame = pandas.read_sql("SELECT * FROM shop WHERE id > ?", dbapi.connect(shop), params=[0])
    assert frame.to_dict("list") == {"id": [1, 2], "kind": ["a", "a"], "rank": [1, 2]}


def test_dbapi_ends_only_its_own_transaction(shop):
    with shop.transaction():
        fill(shop, 1)
        connection = dbapi.connect(shop)
        connection.execute("DELETE FROM shop WHERE id = 5")
        connection.close()
        assert shop.in_transaction
    assert shop.sql("SELECT * FROM shop").rowcount == 1


def test_a_long_or_matches_what_its_terms_match(db):
    db.sql("CREATE TABLE pairs (a NUMBER, b NUMBER, PRIMARY KEY (a, b))")
    rows = [{"a": n // 5, "b": n % 5, "m": {"x": [n % 7]}} for n in range(60)]
    rows += [{"a": 20, "b": 0, "v": None}, {"a": 21, "b": 0, "v": "1"}, {"a": 22, "b": 0, "v": 1}]
    db.sql("INSERT INTO pairs VALUE ?", [rows])
    terms = ["a = 1 AND b = 2", "b = 3 AND a = 1", "a = 2 AND b > 3", "a = 3 AND a = 4", "5 = a"]
    terms += [
        "m.x[0] = 6 AND a = 1.0",
        "m = {'x': [0]} AND a > 8",
        "v = NULL",
        "v = 1",
        "b = a + 4",
    ]

    def keys(condition):
        return {(row["a"], row["b"]) for row in db.sql(f"SELECT * FROM pairs WHERE {condition}")}

    expected = set().union(*map(keys, terms))
    assert 10 < len(expected) < 30
    assert keys(" OR ".join(terms)) == expected
    assert keys(f"NOT ({' OR '.join(terms)})") == keys("TRUE") - expected


def test_a_closed_result_never_looks_complete(db):
    db.sql("CREATE TABLE many (id NUMBER PRIMARY KEY)")
    db.sql("INSERT INTO many SELECT n AS id FROM range(3000) n")
    with db.sql("SELECT id FROM many") as result:
        assert next(result) == {"id": 0}
    with pytest.raises(partiql.ValidationException, match="The result is closed"):
        list(result)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="it counts descriptors there")
def test_unfinished_results_of_many_states_hold_few_descriptors(tmp_path):
    with partiql.connect(tmp_path / "many.db") as db:
        db.sql("CREATE TABLE many (id NUMBER PRIMARY KEY)")
        db.sql("INSERT INTO many SELECT n AS id FROM range(1100) n")
        before, results = len(os.listdir("/dev/fd")), []
        for number in range(125):
            results.append(db.sql("SELECT id FROM many"))
            db.sql("INSERT INTO many VALUE {'id': ?}", [2000 + number])
        assert len(os.listdir("/dev/fd")) - before < 125
        assert [len(list(result)) for result in results] == list(range(1100, 1225))
