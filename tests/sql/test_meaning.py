"""The rules of docs/language.md, and times as values, each on statements that people type."""

import copy
import gzip
import json
import re
import time
import zlib
from decimal import Decimal
from itertools import permutations

import pytest

import partiql
from partiql import ValidationException

ABSENT = ...
NOON = "2026-03-01T12:00:00Z"


@pytest.fixture
def db():
    with partiql.connect() as database:
        yield database


def table(db, name, /, **columns):
    """Makes a table from columns. Its items have the `id` 1, 2, 3 and so on."""
    db.sql(f"CREATE TABLE {name} (id NUMBER PRIMARY KEY)")
    items = [
        {"id": number} | {k: v for k, v in zip(columns, row, strict=True) if v is not ABSENT}
        for number, row in enumerate(zip(*columns.values(), strict=True), 1)
    ]
    db.sql(f"INSERT INTO {name} VALUE ?", [items])


def rows(db, query, params=()):
    result = db.sql(query, params)
    found = list(result)
    return [tuple(row.get(name) for name in result.columns) for row in found]


def column(db, query, params=()):
    return [value for (value,) in rows(db, query, params)]


def value(db, expression, params=()):
    (row,) = db.sql(f"SELECT {expression} AS v", params)
    return row.get("v", ABSENT)


def ids(db, where="true", params=(), source="things"):
    return sorted(column(db, f"SELECT id FROM {source} WHERE {where}", params))


def stored(db, name, source="things"):
    return [item.get(name, ABSENT) for item in db.sql(f"SELECT * FROM {source} ORDER BY id")]


def contents(db):
    return {name: sorted(map(repr, db.sql(f"SELECT * FROM {name}"))) for name in db.table_names()}


def refusal(db, statement, params=()):
    """The error that the statement gives. It must have changed nothing."""
    before = contents(db)
    with pytest.raises(ValidationException) as caught:
        list(db.sql(statement, params))
    assert contents(db) == before
    return caught.value


def warnings(db, statement, params=()):
    result = db.sql(statement, params)
    list(result)
    return "\n".join(map(str, result.warnings))


def names_item(text, number):
    return re.search(rf"\bid\W+{number}\b", str(text)) is not None


# Rule 1: an absent attribute IS NULL


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("phone IS NULL", [2, 3]),
        ("phone IS NOT NULL", [1]),
        ("NOT (phone IS NULL)", [1]),
        ("phone IS MISSING", [3]),
        ("phone = NULL", [2]),
        ("phone IS DISTINCT FROM '555'", [2, 3]),
        ("id = 3 AND phone IS NULL", [3]),
    ],
)
def test_is_null_means_the_same_in_a_read_and_a_write(db, where, expected):
    table(db, "things", phone=["555", None, ABSENT])
    assert ids(db, where) == expected
    db.sql(f"UPDATE things SET seen = true WHERE {where}")
    assert ids(db, "seen") == expected
    db.sql(f"DELETE FROM things WHERE {where}")
    assert ids(db) == sorted({1, 2, 3} - set(expected))


def test_is_null_on_one_entity_of_a_single_table(db):
    table(db, "things", SK=["PROFILE"] * 3 + ["ORDER"], phone=["555", None, ABSENT, ABSENT])
    assert db.sql("DELETE FROM things WHERE SK = 'PROFILE' AND phone IS NULL").rowcount == 2
    assert ids(db) == [1, 4]


def test_a_backfill_guard_needs_no_item_to_have_the_attribute(db):
    table(db, "things", state=["a", "b"])
    backfill = "UPDATE things SET GSI2PK = 'S#' || state WHERE GSI2PK IS NULL"
    assert [db.sql(backfill).rowcount for _ in range(2)] == [2, 0]
    assert stored(db, "GSI2PK") == ["S#a", "S#b"]


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("total DESC, id", [4, 2, 5, 1, 3]),
        ("total DESC, id LIMIT 2", [4, 2]),
        ("total, id", [5, 2, 4, 1, 3]),
        ("total, id DESC", [5, 2, 4, 3, 1]),
        ("total * 2 DESC LIMIT 1", [4]),
        ("total DESC NULLS FIRST, id", [1, 3, 4, 2, 5]),
        ("row_number() OVER (ORDER BY total DESC, id)", [4, 2, 5, 1, 3]),
    ],
)
def test_null_and_absent_sort_last_in_both_directions(db, order, expected):
    table(db, "things", total=[ABSENT, 5, None, 9, 1])
    assert column(db, f"SELECT id FROM things ORDER BY {order}") == expected


def test_distinct_takes_null_and_absent_for_one(db):
    table(db, "things", x=[ABSENT, None, 1, True])
    assert len(rows(db, "SELECT DISTINCT x FROM things")) == 3
    assert len(rows(db, "SELECT x FROM things GROUP BY x")) == 3
    assert len(rows(db, "SELECT x FROM things UNION SELECT x FROM things")) == 3


# Rule 3: which tests are DynamoDB's, and which SQL's


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("a <> 1", [2, 3, 4, 5]),
        ("a NOT IN (1, 7)", [2, 3, 4, 5]),
        ("NOT a > 1", [1, 3, 4, 5]),
        ("NOT begins_with(a, 'x')", [1, 2, 3, 4]),
        ("a <> b", [2, 5]),
        ("a = b", [1]),
        ("NOT (a = b)", [2, 5]),
        ("NOT (a > b)", [1]),
        ("NOT (a * 2 > 2)", [1]),
        ("a NOT IN (b, 7)", [2, 5]),
        ("a NOT BETWEEN b AND b", [2]),
        ("a <> (SELECT 1)", [2, 5]),
        ("a = (SELECT NULL)", []),
        ("CASE a WHEN b THEN true ELSE false END", [1]),
        ("a <> b OR id = 3", [2, 3, 5]),
        ("NOT (a = b AND id = 1)", [2, 3, 4, 5]),
        ("(a = b) IS NULL", [3, 4]),
        ("a IN (SELECT b FROM things)", [1]),
        ("a NOT IN (SELECT b FROM things)", [2, 5]),
    ],
)
def test_only_a_test_against_written_values_has_two_values(db, where, expected):
    table(db, "things", a=[1, 2, None, ABSENT, "x"], b=[1, 1, None, ABSENT, 1])
    assert ids(db, where) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("NULL AND true", None),
        ("NULL AND false", False),
        ("NULL OR true", True),
        ("NULL OR false", None),
        ("NOT (1 + NULL > 0)", None),
        ("starts_with(NULL, 'a')", None),
    ],
)
def test_unknown_is_shown_as_null(db, expression, expected):
    assert value(db, expression) is expected


def test_a_subquery_without_a_row_matches_nothing(db):
    table(db, "things", name=["root", "other", "docs"], parent=[None, ABSENT, 1])
    for test in ("=", "<>", "IN"):
        delete = (
            f"DELETE FROM things WHERE parent {test} (SELECT id FROM things WHERE name = 'trash')"
        )
        assert db.sql(delete).rowcount == 0


def test_neighbours_and_pairs_with_nulls(db):
    table(db, "things", sal=[1, 1, 2, None, 3], city=["a", "b", None, ABSENT, "a"])
    assert column(db, "SELECT id FROM things QUALIFY sal <> lag(sal) OVER (ORDER BY id)") == [3]
    pairs = """SELECT a.id AS x, b.id AS y FROM things a JOIN things b ON a.id < b.id
        WHERE a.city <> b.city"""
    assert sorted(rows(db, pairs)) == [(1, 2), (2, 5)]


# Rule 4: no write rests on a default


@pytest.mark.parametrize(
    ("where", "taken", "left"),
    [
        ("state <> 'done'", [2, 3, 4, 5, 6], [2]),
        ("kind = 'a' AND state <> 'done'", [2, 3, 4, 5], [2]),
        ("state <> 'done' AND kind = 'a'", [2, 3, 4, 5], [2]),
        ("id = 1 OR kind = 'a' AND state <> 'done'", [1, 2, 3, 4, 5], [1, 2]),
        ("NOT (state = 'done' OR kind = 'b')", [2, 3, 4, 5], [2]),
        ("state NOT IN ('done', 'lost')", [2, 3, 4, 5, 6], [2]),
        ("state NOT LIKE 'd%'", [2, 3, 4, 5, 6], [2]),
        ("NOT begins_with(state, 'd')", [2, 3, 4, 5, 6], [2]),
        ("NOT archived", [2, 3, 4, 5, 6], [2, 3]),
        ("state <> 'done' AND NOT archived", [2, 3, 4, 5, 6], [2]),
        ("id IN (SELECT s.id FROM things s WHERE s.state <> 'done')", [2, 3, 4, 5, 6], [2]),
        ("state <> 'done' -- all that is open\n", [2, 3, 4, 5, 6], [2]),
    ],
)
@pytest.mark.parametrize("write", ["DELETE FROM things", "UPDATE things\nSET kind = 'gone'"])
def test_the_two_statements_of_a_refusal_take_and_leave_the_items(db, write, where, taken, left):
    table(
        db,
        "things",
        kind=[*"aaaaab"],
        state=["done", "open", ABSENT, None, 7, ABSENT],
        archived=[True, False, False, ABSENT, None, ABSENT],
    )
    error = refusal(db, f"{write} WHERE {where}")
    for statement, expected in zip(error.hint.splitlines()[-2:], (taken, left), strict=True):
        with db.copy() as other:
            other.sql(statement)
            assert ids(other, "kind IN ('a', 'b')") == sorted({*range(1, 7)} - {*expected})


def test_a_refusal_counts_the_items_and_shows_one(db):
    table(db, "things", state=["open"] * 5 + [ABSENT] * 2)
    error = refusal(db, "DELETE FROM things WHERE state <> 'done'")
    assert "2 " in error.message and "state" in f"{error.message}{error.hint}"
    assert any(names_item(f"{error.message}{error.hint}", number) for number in (6, 7))


def test_a_read_warns_of_a_default_with_a_condition_that_leaves_the_items(db):
    table(db, "things", state=["done", "open", ABSENT, 7])
    warning = warnings(db, "SELECT * FROM things WHERE state <> 'done'")
    advised = re.search(r"write (\(.+\)) for", warning)[1]
    assert ids(db, advised) == [2]
    assert warnings(db, f"SELECT * FROM things WHERE {advised}") == ""


@pytest.mark.parametrize(
    ("write", "query"),
    [
        ("INSERT INTO copies SELECT id FROM things WHERE $", "SELECT id FROM copies WHERE id > 1"),
        ("CREATE TABLE made AS SELECT id FROM things WHERE $", "SELECT id FROM made"),
        (
            "WITH live AS (SELECT id FROM things WHERE $) UPSERT INTO copies SELECT id FROM live",
            "SELECT id FROM copies WHERE id > 1",
        ),
        (
            "INSERT INTO things SELECT id FROM things ON CONFLICT DO UPDATE SET n = 1 WHERE $",
            "SELECT id FROM things WHERE n = 1",
        ),
        (
            "UPDATE things SET n = c.n FROM copies c WHERE c.n <= things.id AND $ RETURNING id",
            "SELECT id FROM things WHERE n = 1",
        ),
    ],
)
def test_the_two_statements_for_other_kinds_of_write(db, write, query):
    table(db, "things", state=["done", "open", ABSENT])
    table(db, "copies", n=[1])
    error = refusal(db, write.replace("$", "state <> 'done'"))
    for statement, expected in zip(error.hint.splitlines()[-2:], ([2, 3], [2]), strict=True):
        with db.copy() as other:
            other.sql(statement)
            assert sorted(column(other, query)) == expected


def test_the_statements_of_a_refusal_need_no_parameters(db):
    table(db, "things", state=["it's done", "open", ABSENT])
    error = refusal(db, "DELETE FROM things WHERE state <> ?", ["it's done"])
    takes, leaves = error.hint.splitlines()[-2:]
    assert [db.sql(leaves).rowcount, db.sql(takes).rowcount, ids(db)] == [1, 1, [1]]


def test_a_default_may_not_decide_a_value(db):
    table(db, "things", state=["done", "open", ABSENT])
    error = refusal(db, "UPDATE things SET due = CASE WHEN state <> 'done' THEN 1 ELSE 0 END")
    for statement, last in zip(error.hint.splitlines()[-2:], (1, 0), strict=True):
        db.sql(statement)
        assert stored(db, "due") == [0, 1, last]


@pytest.mark.parametrize(
    ("where", "remaining"),
    [
        ("kind = 'a' AND state <> 'done'", [1, 3]),
        ("state IS DISTINCT FROM 'done'", [1]),
        ("state <> 'done' OR kind = 'b'", [1]),
        ("attribute_not_exists(state)", [1, 2]),
        ("id = 3 AND state <> 'done'", [1, 2]),
    ],
)
def test_a_write_that_rests_on_no_default_goes_ahead(db, where, remaining):
    table(db, "things", kind=[*"aab"], state=["done", "open", ABSENT])
    db.sql(f"DELETE FROM things WHERE {where}")
    assert ids(db) == remaining


# Rule 5: names that SQL would bind differently


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE things SET points = coalesce(Points, 0) + 1",
        "UPDATE things SET points = if_not_exists(Points, 0) + 1",
        "UPDATE things SET points = CASE WHEN Points IS NULL THEN 1 ELSE points + 1 END",
        "DELETE FROM things WHERE Points IS NULL",
        "SELECT coalesce(Points, 0) FROM things",
        "SELECT id FROM things ORDER BY Points",
        "SELECT count(*) FROM things GROUP BY Points",
        "SELECT points * 2 AS twice FROM things WHERE twice > 1",
        "SELECT id FROM things WHERE EXISTS (SELECT * FROM other WHERE score = points)",
        "INSERT INTO things VALUE {'id': 1} ON CONFLICT DO UPDATE SET n = coalesce(Points, 0)",
    ],
)
def test_a_name_that_sql_would_bind_is_refused(db, statement):
    table(db, "things", points=[5, 7])
    table(db, "other", score=[5])
    error = refusal(db, statement)
    assert re.search("points|twice", f"{error.message}{error.hint}")


@pytest.mark.parametrize("excluded", ["excluded", "EXCLUDED", "Excluded"])
def test_excluded_takes_any_case(db, excluded):
    table(db, "things", qty=[1, 9])
    db.sql(f"""INSERT INTO things (id, qty) VALUES (1, 5), (2, 5)
        ON CONFLICT DO UPDATE SET qty = greatest({excluded}.qty, qty)""")
    assert stored(db, "qty") == [5, 9]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE ord SET total = 0 FROM ord o JOIN cus c ON c.id = o.buyer WHERE c.tier = 2",
        "UPDATE ord SET total = 0 FROM cus c WHERE c.tier > 0",
        "DELETE FROM ord USING ord o WHERE o.id = 1",
        "DELETE FROM ord USING cus",
    ],
)
def test_a_source_must_be_tied_to_the_target(db, statement):
    table(db, "ord", buyer=[1, 2], total=[5, 7])
    table(db, "cus", tier=[1, 2])
    refusal(db, statement)


def test_a_tied_source_or_one_of_one_row_is_taken(db):
    table(db, "things", buyer=[1, 2], total=[5, 7])
    table(db, "cus", tier=[1, 2])
    db.sql("UPDATE things SET total = 0 FROM cus c WHERE c.id = things.buyer AND c.tier = 2")
    db.sql("UPDATE things SET total = total + m.top FROM (SELECT max(tier) AS top FROM cus) m")
    assert stored(db, "total") == [7, 2]


# Rule 6: slips


@pytest.fixture
def shop(db):
    """Item 2 has its price as text."""
    table(db, "things", kind=[*"aba"], price=[10, "50", 30], qty=[1, 2, 3], state=[*"xyz"])
    return db


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT SUM(price) FROM things",
        "SELECT SUM(price * qty) FROM things",
        "SELECT AVG(round(price) + 1) FROM things",
        "SELECT SUM(price * qty) OVER () FROM things",
        "UPDATE things SET price = price * 2",
        "UPDATE things SET cost = coalesce(price * qty, 0)",
        "UPSERT INTO things SELECT * REPLACE (price + 1 AS price) FROM things",
        "CREATE TABLE made AS SELECT id, price * qty AS cost FROM things",
        "DELETE FROM things WHERE (price * 2) IS NULL",
    ],
)
def test_a_refusal_names_the_item_and_says_is_text(shop, statement):
    error = refusal(shop, statement)
    assert "price is text" in error.message and names_item(error.message, 2)


def test_plus_on_text_removes_no_attribute(shop):
    error = refusal(
        shop, "UPSERT INTO things SELECT * REPLACE (state + '-old' AS state) FROM things"
    )
    assert "is text" in error.message


@pytest.mark.parametrize(
    "query",
    [
        "SELECT price * 2 FROM things",
        "SELECT round(price) FROM things",
        "SELECT cardinality(price) FROM things WHERE id = 2",
        "SELECT id FROM things WHERE price > 20",
        "SELECT id FROM things WHERE price > qty",
        "SELECT id FROM things ORDER BY price",
        "SELECT max(price) FROM things",
    ],
)
def test_a_read_warns_of_a_slip_with_one_key(shop, query):
    warning = warnings(shop, query)
    assert "price" in warning and "text" in warning and names_item(warning, 2)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id FROM things WHERE price > 20 AND kind = 'a'",
        "SELECT SUM(price * qty) FROM things WHERE kind = 'a'",
        "SELECT SUM(price * qty) FILTER (WHERE kind = 'a') FROM things",
        "SELECT coalesce(note, '') FROM things WHERE note IS MISSING AND attribute_not_exists(x)",
    ],
)
def test_other_items_and_guarded_names_are_no_slips(shop, query):
    assert warnings(shop, query) == ""


def test_a_name_that_no_item_has_and_types_that_never_agree(shop):
    assert "stat" in warnings(shop, "SELECT id FROM things WHERE stat = 'x'")
    assert "qty" in warnings(shop, "SELECT id FROM things WHERE qty = '1'")


@pytest.mark.parametrize(
    "where", ["stat IS NULL", "id NOT IN (SELECT s.qtty FROM things s)", "qty <> '1'"]
)
def test_a_slip_that_could_widen_a_write_stops_it(shop, where):
    refusal(shop, f"DELETE FROM things WHERE {where}")


@pytest.mark.parametrize(("where", "left"), [("price > 20", [1, 2]), ("stat = 'x'", [1, 2, 3])])
def test_a_slip_that_can_only_narrow_a_write_gives_a_warning(shop, where, left):
    assert warnings(shop, f"DELETE FROM things WHERE {where}")
    assert ids(shop) == left


def test_setting_an_attribute_to_its_own_absent_value_leaves_it(db):
    table(db, "things", note=["a", ABSENT])
    db.sql("UPDATE things SET note = CASE WHEN id = 1 THEN 'b' ELSE note END")
    assert stored(db, "note") == ["b", ABSENT]


@pytest.mark.parametrize("expression", ["CAST(x AS INT)", "year(x)", "from_json(x)"])
def test_an_error_about_one_item_names_it(db, expression):
    table(db, "things", x=[None, "soon", ABSENT])
    error = refusal(db, f"SELECT {expression} FROM things")
    assert re.search(r"\bx\b", error.message) and names_item(error.message, 2)


@pytest.mark.parametrize(
    "token", ["uuid()", "(SELECT uuid() WHERE u.tier = 1)", "(SELECT random() WHERE u.tier = 1)"]
)
def test_each_item_gets_its_own_random_value(db, token):
    table(db, "things", tier=[1] * 5)
    db.sql(f"UPDATE things u SET token = {token}")
    assert len(set(stored(db, "token"))) == 5


# Times


@pytest.fixture
def days(db):
    """Item 1 is in February in UTC. Items 2 to 4 are on 1 March, and item 5 is on 3 March."""
    forms = ["2026-03-01T01:00:00+09:00", "2026-03-01", NOON, 1772366400, "2026-03-03 08:00:00"]
    table(db, "things", t=forms)
    return db


@pytest.mark.parametrize(
    ("where", "params", "expected"),
    [
        ("date_trunc('month', t) NOT IN ?", [["2026-03-01"]], [1]),
        ("date_trunc('month', t) IN ('2026-02-01', '2026-04-01')", [], [1]),
        ("NOT list_contains(?, date_trunc('month', t))", [["2026-03-01"]], [1]),
        ("list_has_any([date_trunc('month', t)], ?)", [["2026-02-01"]], [1]),
        ("NOT contains(?, date_trunc('month', t))", [["2026-03-01"]], [1]),
        ("date_trunc('month', t) <> ?", ["2026-03-01"], [1]),
        ("date_trunc('month', t) IN (SELECT DATE '2026-02-01')", [], [1]),
        ("t < date_trunc('month', DATE '2026-03-15')", [], [1]),
        ("t = TIMESTAMP '2026-03-01 12:00'", [], [3, 4]),
        ("t BETWEEN DATE '2026-03-01' AND DATE '2026-03-02'", [], [2, 3, 4]),
        ("t >= (SELECT max(date_trunc('day', s.t)) FROM things s)", [], [5]),
        ("CASE date(t) WHEN '2026-03-03T00:00:00Z' THEN true ELSE false END", [], [5]),
    ],
)
def test_a_time_compares_as_an_instant(days, where, params, expected):
    assert ids(days, where, params) == expected
    days.sql(f"DELETE FROM things WHERE {where}", params)
    assert ids(days) == sorted({*range(1, 6)} - {*expected})


def test_a_calendar_joins_on_instants(days):
    counts = """SELECT g.day, count(e.id) AS n
        FROM generate_series(DATE '2026-03-01', DATE '2026-03-03', INTERVAL 1 DAY) g(day)
        LEFT JOIN things e ON date_trunc('day', e.t) = g.day GROUP BY g.day ORDER BY g.day"""
    assert rows(days, counts) == [("2026-03-01", 3), ("2026-03-02", 0), ("2026-03-03", 1)]


@pytest.mark.parametrize(
    "source",
    [
        "SELECT DATE '2026-03-03' AS d UNION SELECT TIMESTAMP '2026-03-03 00:00'",
        "SELECT CASE WHEN true THEN DATE '2026-03-03' END AS d",
        "SELECT coalesce(NULL, DATE '2026-03-03') AS d",
        "SELECT greatest(DATE '2026-03-03', '2026-03-02T10:00:00Z') AS d",
        "SELECT lag(date(t)) OVER (ORDER BY id DESC) AS d FROM things QUALIFY id = 4",
        "SELECT max(date(t)) AS d FROM things",
        "SELECT unnest([DATE '2026-03-03']) AS d",
        "SELECT '2026-03-03' AS d",
    ],
)
@pytest.mark.parametrize("on", ["USING (d)", "ON a.d = b.d", "ON a.d <= b.d AND a.d >= b.d"])
def test_a_time_keeps_its_type_through_every_clause(days, source, on):
    join = f"(SELECT id, date_trunc('day', t) AS d FROM things) a JOIN ({source}) b {on}"
    assert column(days, f"SELECT a.id FROM {join}") == [5]


def test_a_time_and_its_text_are_not_distinct(db):
    table(db, "things", day=["2026-03-01", None])
    day = "coalesce(day, DATE '2026-03-01')"
    assert column(db, f"SELECT count(DISTINCT {day}) FROM things") == [1]
    assert column(db, f"SELECT count(DISTINCT {day}) OVER () FROM things") == [1, 1]
    assert column(db, f"SELECT count(*) FROM things GROUP BY {day}") == [2]
    assert column(db, f"SELECT DISTINCT {day} FROM things") == ["2026-03-01"]


@pytest.mark.parametrize("start", ["now()", "current_timestamp", "current_date"])
def test_the_last_week_in_text_and_in_epoch_seconds(db, clock, start):
    seconds = [clock.seconds - 86_400 * n for n in (1, 9)]
    texts = [time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(s)) for s in seconds]
    table(db, "things", createdAt=seconds + texts)
    assert ids(db, f"createdAt > {start} - INTERVAL '7 days'") == [1, 3]


def test_now_is_epoch_seconds_in_an_item_and_in_arithmetic(db, clock):
    table(db, "things", x=[1])
    db.sql("UPDATE things SET a = now(), b = now() + 60, c = now() + INTERVAL 1 DAY")
    assert rows(db, "SELECT a - now() AS a, b - a AS b, c - a AS c FROM things") == [
        (0, 60, 86_400)
    ]
    assert stored(db, "a") == [clock.seconds]


def test_milliseconds_beside_a_time_are_refused_with_a_hint_that_works(db):
    table(db, "things", ms=[1772366400250])
    assert "epoch_ms" in refusal(db, "DELETE FROM things WHERE ms > DATE '2026-03-01'").hint
    assert ids(db, "epoch_ms(ms) > DATE '2026-03-01'") == [1]


def test_times_sort_as_instants_and_stored_texts_as_text(db):
    table(db, "things", ms=[1772366400250, 1772366400000], a=["2026-03-01T13:00+09:00", NOON])
    assert column(db, "SELECT id FROM things ORDER BY epoch_ms(ms)") == [2, 1]
    assert column(db, "SELECT max(epoch_ms(ms)) FROM things") == ["2026-03-01T12:00:00.250Z"]
    assert column(db, "SELECT id FROM things ORDER BY a") == [2, 1]
    assert column(db, "SELECT id FROM things ORDER BY a::TIMESTAMP") == [1, 2]


def test_a_time_on_a_sort_key_is_a_range_that_misses_no_offset(db):
    db.sql("CREATE TABLE log (p NUMBER, t STRING, PRIMARY KEY (p, t))")
    inside = ["2026-02-28T20:00:00-05:00", "2026-03-01", "2026-03-02T08:00:00+09:00"]
    outside = ["2026-03-01T08:00:00+09:00", *(f"{year}-06-01" for year in range(2000, 2050))]
    db.sql("INSERT INTO log VALUE ?", [[{"p": 1, "t": t} for t in inside + outside]])
    result = db.sql(
        "SELECT VALUE t FROM log WHERE p = 1 AND t >= DATE '2026-03-01' AND t < DATE '2026-03-02'"
    )
    assert list(result) == inside
    assert result.stats.items_read < 10


# Functions and syntax


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'n' || 1 + 2", "n3"),
        ("1 + 2 || 3 * 4", "312"),
        ("'a' || 'b' = 'ab'", True),
        ("concat('a', NULL, 1)", "a1"),
        ("'a' || NULL", None),
        ("TIMESTAMP '2026-03-01 21:00' AT TIME ZONE 'Asia/Tokyo'", NOON),
        ("'2026-03-01 21:00'::TIMESTAMP AT TIME ZONE 'Asia/Tokyo'", NOON),
        ("TIMESTAMPTZ '2026-03-01 12:00' AT TIME ZONE 'Asia/Tokyo'", "2026-03-01T21:00:00"),
        (f"'{NOON}' AT TIME ZONE 'Asia/Tokyo' AT TIME ZONE 'Asia/Tokyo'", NOON),
        (f"to_char('{NOON}', 'SSSS IDDD WW DY FF3')", "43200 063 09 SUN 000"),
        (f"to_char('{NOON}', 'MONTH|FMMonth|Day|')", "MARCH    |March|Sunday   |"),
        ("[to_date('69', 'YY'), to_date('70', 'YY')]", ["2069-01-01", "1970-01-01"]),
        ("""json_extract('{"a/b": [7], "": 1}', '/a~1b/0')""", 7),
        ("""json_extract('{"a": 7, "": 1}', '$.a')""", 7),
        ("""'{"a": {"b": [7]}}' -> 'a' -> 'b' -> 0""", 7),
        ("{'a': {'b': 7}} -> 'a' ->> 'b'", "7"),
        ("['abc' ~ 'b', 'abc' ~ '^b', 'abc' !~ 'B', 'abc' ~* 'B']", [True, False, True, True]),
        (f"TIMESTAMP '2026-03-02 14:30' - TIMESTAMP '{NOON}'", "1 day 02:30:00"),
        (f"'2026-03-01T13:00:00Z' - '{NOON}' > INTERVAL 59 MINUTES", True),
        (f"epoch('2026-03-01T13:00:00Z' - '{NOON}')", 3600),
        ("DATE '2026-03-01' - DATE '2026-02-01'", 28),
        ("3 > ALL (SELECT x FROM [1, 2] x)", True),
        ("2 > ALL (SELECT x FROM [1, 2] x)", False),
        ("3 > ALL (SELECT x FROM [1, NULL] x)", None),
        ("3 > ALL (SELECT 9 WHERE false)", True),
        ("[2 = ANY (SELECT 2), 2 = ANY ([1, 3]), 2 < SOME ([1, 3])]", [True, False, True]),
        ("to_set(['b', 'a', 'b', NULL])", {"a", "b"}),
        ("map_merge({'a': 1, 'b': 1}, NULL, {'b': 2})", {"a": 1, "b": 2}),
    ],
)
def test_expressions(db, expression, expected):
    assert value(db, expression) == expected


@pytest.mark.parametrize("operator", ["=", "<>", "<", ">="])
@pytest.mark.parametrize(
    ("subject", "members"),
    [
        ("1", ["'a'", "0", "2"]),
        (
            "DATE '2026-03-01'",
            ["'2026-03-01'", "DATE '2026-03-01'", "TIMESTAMP '2026-03-02 00:00'"],
        ),
        ("DATE '2026-03-01'", ["'soon'", "'2026-03-02'"]),
        ("'2026-03-01T01:00+02:00'", ["'2026-03-01T00:00Z'", "DATE '2026-03-01'", "'2026-03-01'"]),
        ("DATE '2026-03-01'", ["true", "DATE '2026-03-02'"]),
        ("'2026-03-01'", ["1772323200", "DATE '2026-03-02'"]),
        ("'soon'", ["'later'", "DATE '2026-03-02'"]),
        ("'24 hours'", ["INTERVAL '1 day'", "INTERVAL '2 days'"]),
        ("INTERVAL '3 days'", ["'10 days'", "'24 hours'", "'3 days'", "[]"]),
    ],
)
def test_any_and_all_are_an_or_and_an_and_in_whatever_order(db, operator, subject, members):
    for quantifier, connective in (("ANY", " OR "), ("ALL", " AND ")):
        tests = (f"coalesce({subject}) {operator} {member}" for member in members)
        expected = value(db, f"({connective.join(tests)})")
        for order in permutations(members):
            test = f"coalesce({subject}) {operator} {quantifier} ([{', '.join(order)}])"
            assert value(db, test) is expected, test


def test_a_member_that_is_no_time_is_named_in_a_warning(db):
    table(db, "things", due=["2026-03-01", "2026-03-02"])
    statement = "SELECT id FROM things WHERE due::DATE IN ['2026-03-01', 'soon']"
    assert len(rows(db, statement)) == 1
    assert warnings(db, statement).startswith("['2026-03-01', 'soon'] holds text, but")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT s FROM spans WHERE p = 1 AND s = INTERVAL '1 day'", ["1 day", "24 hours"]),
        ("SELECT s FROM spans WHERE p = 1 AND s > INTERVAL '2 days'", ["10 days", "3 days"]),
        ("SELECT s FROM spans WHERE s IN (SELECT INTERVAL '1 day')", ["1 day", "24 hours"]),
        ("SELECT s FROM (SELECT INTERVAL '72 hours' AS d) w JOIN spans ON s = d", ["3 days"]),
        ("SELECT s FROM (SELECT 1 AS n, INTERVAL '1 day' AS d) w JOIN spans ON p = n AND s = d",
            ["1 day", "24 hours"]),
    ],
)  # fmt: skip
def test_stored_text_beside_an_interval_is_one_in_keys_and_joins_too(db, query, expected):
    db.sql("CREATE TABLE spans (p NUMBER, s STRING, PRIMARY KEY (p, s))")
    texts = "1 day", "24 hours", "3 days", "10 days"
    db.sql("INSERT INTO spans VALUE ?", [[{"p": 1, "s": text} for text in texts]])
    assert sorted(column(db, query)) == expected


def test_an_angle_beyond_a_float_is_refused(db):
    assert "not defined" in refusal(db, "SELECT radians(1e125 * 1e125 * 1e125)").message


@pytest.mark.parametrize("template", ["J", "CC", "YYY", "DDth", "HH24 o'clock", "RM"])
def test_a_template_that_we_cannot_write_is_refused(db, template):
    assert "template" in refusal(db, f"SELECT to_char('{NOON}', ?)", [template]).message


@pytest.mark.parametrize(
    "layout",
    [
        *("%Y-%m-%d %H:%M:%S", "%y %j %I %p", "%G-%V-%u %H", "%Y %U %w %H", "%Y %W %a %H"),
        *("%A %-d %B %Y %T.%f %z", "%d %b %Y %X.%g %Z", "%c.%n", "%x %H%%", "%F %H %q", "%s"),
    ],
)
def test_every_directive_can_be_read_back(db, layout):
    assert value(db, "strptime(strftime(?, ?), ?)", [NOON, layout, layout]) == NOON


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="The zone cannot be set here")
def test_strptime_ignores_the_zone_of_the_machine(db):
    read = "try_strptime(?, '%d %B %Y %H %Z')"
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", "JST-9")
            time.tzset()
            assert value(db, read, ["1 March 2026 12 UTC"]) == NOON
            assert value(db, read, ["1 March 2026 21 Asia/Tokyo"]) == NOON
            assert value(db, read, ["1 March 2026 21 JST"]) is None
    finally:
        time.tzset()


@pytest.mark.parametrize(
    ("name", "pack"), [("gunzip", gzip.compress), ("zlib_decompress", zlib.compress)]
)
def test_unpacking_has_a_limit(db, name, pack):
    assert value(db, f"{name}(?) -> 'é'", [pack('{"é": 1}'.encode())]) == 1
    assert value(db, f"{name}(?)", [pack(b"\xff")]) == b"\xff"
    assert "at most" in refusal(db, f"SELECT {name}(?)", [pack(bytes(5_000_000))]).message
    assert "damaged" in refusal(db, f"SELECT {name}(?)", [pack(b"abc")[:-3]]).message


BY_BOTH = [("x", 1, 1, 0), ("x", 2, 2, 0), (None, 1, 4, 0)]
BY_A = [("x", None, 3, 1), (None, None, 4, 1)]
BY_B = [(None, 1, 5, 2), (None, 2, 2, 2)]
TOTAL = [(None, None, 7, 3)]


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ("ROLLUP (a, b)", BY_BOTH + BY_A + TOTAL),
        ("CUBE (a, b)", BY_BOTH + BY_A + BY_B + TOTAL),
        ("GROUPING SETS ((a, b), b, ())", BY_BOTH + BY_B + TOTAL),
        ("a, ROLLUP (b)", BY_BOTH + BY_A),
    ],
)
def test_grouping_sets(db, groups, expected):
    table(db, "things", a=["x", "x", ABSENT], b=[1, 2, 1], n=[1, 2, 4])
    query = f"SELECT a, b, sum(n), grouping(a, b) FROM things GROUP BY {groups} ORDER BY 4, 1, 2"
    assert rows(db, query) == expected


def test_a_rollup_of_no_rows_still_has_its_total(db):
    table(db, "things", a=[1])
    assert rows(db, "SELECT a, count(*) FROM things WHERE a > 1 GROUP BY ROLLUP (a)") == [(None, 0)]


def test_unnest_in_the_select_list(db):
    table(db, "things", tags=[["a", "b"], [], ABSENT, {"c"}])
    query = "SELECT id, upper(unnest(tags)) AS tag FROM things ORDER BY id, tag"
    assert rows(db, query) == [(1, "A"), (1, "B"), (4, "C")]
    assert rows(db, "SELECT unnest([1, 2]), unnest(['a'])") == [(1, "a"), (2, None)]


def test_a_sum_of_booleans_counts_the_true(db):
    table(db, "things", n=[1, 2, 3, 4], paid=[True, False, ABSENT, True])
    assert rows(db, "SELECT sum(paid), sum(n > 1), avg(n > 1) FROM things") == [
        (2, 3, Decimal("0.75"))
    ]


def test_using_sample(db):
    table(db, "things", n=range(100))
    samples = [column(db, "SELECT id FROM things USING SAMPLE 10") for _ in range(2)]
    assert [len(set(sample)) for sample in samples] == [10, 10]
    assert set(samples[0]) != set(samples[1])
    assert len(column(db, "SELECT id FROM things USING SAMPLE 500 ROWS")) == 100


# What a user gives or gets is only data


@pytest.mark.parametrize(
    "text",
    [
        *("1/0", "') or 1/0 or ('", '"] + [1/0] + ["', "x\n1/0", "{1/0}", "\\", "%s", "#"),
        *("args", "report", "item", "row", "c0", "k0", "None", "lambda", "__class__", "def "),
    ],
)
def test_names_and_values_that_look_like_python_stay_data(db, text):
    name, literal = '"{}"'.format(text.replace('"', '""')), "'{}'".format(text.replace("'", "''"))
    table(db, "things", **{text: [text, "other"], "m": [{text: text}, {}]})
    found = db.sql(
        f"""SELECT {name} || {literal} AS {name}, m.{name} AS a, m[{literal}] AS b,
            {{{literal}: ?}} AS c, CASE {name} WHEN {literal} THEN 1 END AS d
        FROM things
        WHERE {name} = {literal} AND {name} IN (?, 'z') AND contains({name}, {literal})""",
        [text, text],
    )
    assert list(found) == [{text: text * 2, "a": text, "b": text, "c": {text: text}, "d": 1}]
    grouped = f"SELECT a.{name} FROM things a JOIN things b USING ({name}) GROUP BY a.{name}"
    assert sorted(column(db, grouped)) == sorted([text, "other"])
    db.sql(f"UPDATE things SET {name} = {name} || {literal} WHERE m.{name} = {literal}")
    assert stored(db, text) == [text * 2, "other"]
    reply = db.scan(
        TableName="things",
        FilterExpression="m.#n = :v",
        ExpressionAttributeNames={"#n": text},
        ExpressionAttributeValues={":v": {"S": text}},
    )
    assert reply["Count"] == 1


def spoil(container):
    """Changes every list, map and set in it, in place."""
    if isinstance(container, dict | list):
        for member in list(container.values() if isinstance(container, dict) else container):
            spoil(member)
    if isinstance(container, dict | list | set):
        container.clear()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM things",
        "SELECT * FROM things WHERE id = 1",
        "SELECT m, l, s, yes FROM things ORDER BY yes, id",
        "SELECT VALUE m FROM things",
        "SELECT array_agg(m) AS ms, first(l) AS l FROM things",
        "SELECT [1, {'a': true}] AS l, <<1>> AS s, yes = true AS b, NULL AS n FROM things",
        "SELECT * FROM 'FILE'",
        "SELECT m, yes FROM 'FILE'",
        "UPDATE things SET l = [[true]] RETURNING ALL NEW *",
    ],
)
@pytest.mark.parametrize("form", ["plain", "wire"])
def test_editing_a_returned_row_changes_nothing_in_the_engine(tmp_path, query, form):
    item = {"m": {"a": [True, None]}, "l": [[True]], "yes": True, "no": None}
    (file := tmp_path / "items.jsonl").write_text(json.dumps(item))
    query = query.replace("FILE", str(file))
    with partiql.connect(files=True) as db:
        table(db, "things", s=[{1, 2}] * 2, **{name: [own] * 2 for name, own in item.items()})

        def read():
            result = db.sql(query)
            return list(result if form == "plain" else result.items())

        expected = copy.deepcopy(read())
        for _ in range(3):  # Later runs use the cached plan and the kept columns.
            found = read()
            assert found == expected
            spoil(found)
        assert (value(db, "true"), value(db, "NULL")) == (True, None)


@pytest.mark.parametrize("over", ["", " OVER ()"])
def test_every_distinct_aggregate_takes_a_time_and_its_text_for_one(over):
    days = "SELECT '2026-03-01' AS d UNION ALL SELECT DATE '2026-03-01' UNION ALL SELECT 'soon'"
    calls = f"array_agg(DISTINCT d){over} AS days, count(DISTINCT d){over} AS n"
    row = next(partiql.connect().sql(f"SELECT {calls} FROM ({days}) t"))
    assert row == {"days": ["2026-03-01", "soon"], "n": 2}
