"""Plans that must stay linear. The work is counted in items read and in Python calls."""

import random
import sys
from collections import Counter

import pytest

import partiql
from partiql.engine import execution
from partiql.grammar import parser


def shop(count):
    db = partiql.connect()
    for table in ("people", "orders"):
        db.sql(f"CREATE TABLE {table} (id NUMBER PRIMARY KEY)")
    db.sql("INSERT INTO people VALUE ?", [[{"id": n, "code": n} for n in range(count)]])
    db.sql("UPDATE people SET bought = [id, id + 1]")
    db.sql("INSERT INTO orders VALUE ?", [[{"id": n, "buyer": n * 2} for n in range(count)]])
    return db


def calls_of(db, text):
    count = 0

    def note(*_):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        result = db.sql(text)
        assert result.rowcount
    finally:
        sys.setprofile(None)
    return count + result.stats.items_read


@pytest.mark.parametrize(
    "text",
    [
        "SELECT * FROM people p WHERE NOT EXISTS (SELECT * FROM orders WHERE buyer = p.id)",
        "SELECT * FROM orders o WHERE NOT EXISTS (SELECT * FROM people p WHERE p.id = o.buyer)",
        "SELECT (SELECT COUNT(*) FROM orders WHERE buyer = p.code) AS n FROM people p",
        "SELECT * FROM people p WHERE 0 NOT IN (SELECT o.id FROM orders o WHERE o.buyer = p.id)",
        "UPDATE people SET t = CASE WHEN id IN (SELECT buyer FROM orders) THEN 1 ELSE 0 END",
        "SELECT * FROM people WHERE code IN (SELECT buyer FROM orders) ORDER BY code LIMIT 3",
        "SELECT * FROM people p JOIN orders o ON o.id = p.id AND p.code IN (SELECT id FROM orders)",
        "DELETE FROM people p WHERE NOT EXISTS (SELECT * FROM orders WHERE buyer = p.code)",
        "UPDATE people p SET n = o.id FROM orders o WHERE o.buyer = p.code",
        "SELECT * FROM people p JOIN orders o ON o.buyer IS NOT DISTINCT FROM p.code",
        "SELECT * FROM people p LEFT JOIN orders o ON o.id IN p.bought",
        "SELECT * FROM orders o JOIN people p ON o.buyer = ANY(p.bought)",
        "SELECT * FROM people p JOIN orders o ON o.buyer IN (p.id, p.code + 1)",
        "SELECT * FROM people p WHERE EXISTS (SELECT * FROM orders WHERE buyer IN p.bought)",
        "SELECT * FROM orders o LEFT JOIN people p ON o.id IN p.bought",
        "SELECT * FROM people p JOIN orders o ON o.buyer = p.code OR (o.id = p.id AND o.buyer > 1)",
        "WITH c AS (SELECT buyer, id FROM orders)"
        " SELECT * FROM c a WHERE id >= (SELECT MAX(id) FROM c b WHERE b.buyer = a.buyer)",
        "WITH c AS (SELECT buyer, COUNT(*) AS n FROM orders GROUP BY buyer)"
        " SELECT (SELECT n FROM c WHERE c.buyer = p.code) AS n FROM people p",
        "SELECT * FROM orders o WHERE EXISTS (SELECT * FROM people p, p.bought b WHERE b = o.id)",
        "SELECT * FROM people p WHERE EXISTS (SELECT * FROM"
        " (SELECT abs(id) AS n FROM orders o WHERE o.buyer = p.code) s WHERE s.n <= p.id)",
        "SELECT MAX(id) OVER (ORDER BY code ROWS 500 PRECEDING) FROM people",
    ],
)
def test_four_times_the_items_take_about_four_times_the_work(text):
    calls_of(shop(5), text)
    assert calls_of(shop(400), text) < 5 * calls_of(shop(100), text)


VALUES = [1, 2, "1", None, [1, 1, 2], [None, "1", [1]], [1], {1, 2}, [], {"a": 1}]


def _is_in(value, choices):
    members = choices if isinstance(choices, list | set) else []
    return value is not None and value in list(members)


@pytest.mark.parametrize("kind", ["INNER", "LEFT", "RIGHT", "FULL"])
@pytest.mark.parametrize(
    ("condition", "matches"),
    [
        ("b.x IN a.x", lambda a, b: _is_in(b.get("x"), a.get("x"))),
        ("a.x IN b.x", lambda a, b: _is_in(a.get("x"), b.get("x"))),
        (
            "a.id = b.id + 1 OR a.id IN b.x OR b.id IN a.x",
            lambda a, b: (
                a["id"] == b["id"] + 1 or _is_in(a["id"], b.get("x")) or _is_in(b["id"], a.get("x"))
            ),
        ),
        ("b.id IN a.x", lambda a, b: _is_in(b["id"], a.get("x"))),
        ("b.id IN (a.x, a.id, 2)", lambda a, b: _is_in(b["id"], [a.get("x"), a["id"], 2])),
        (
            "b.id IN a.x AND b.id = a.id - 2",
            lambda a, b: _is_in(b["id"], a.get("x")) and b["id"] == a["id"] - 2,
        ),
        ("b.x IS NOT DISTINCT FROM a.x", lambda a, b: a.get("x") == b.get("x")),
    ],
)
def test_a_hashed_join_takes_the_pairs_that_its_condition_does(db, kind, condition, matches):
    items = [{"id": n, "x": x} for n, x in enumerate(VALUES)] + [{"id": 99}]
    db.sql("CREATE TABLE mixed (id NUMBER PRIMARY KEY)")
    db.sql("INSERT INTO mixed VALUE ?", [items])
    pairs = [(a["id"], b["id"]) for a in items for b in items if matches(a, b)]
    left, right = ({item["id"] for item in items} - set(side) for side in zip(*pairs, strict=True))
    pairs += [(n, None) for n in left if kind in ("LEFT", "FULL")]
    pairs += [(None, n) for n in right if kind in ("RIGHT", "FULL")]
    result = db.sql(
        f"SELECT a.id AS one, b.id AS two FROM mixed a {kind} JOIN mixed b ON {condition}"
    )
    assert Counter((row.get("one"), row.get("two")) for row in result) == Counter(pairs)
    assert "NestedLoopJoin" not in str(result.plan)


def test_a_chain_of_sixty_tables_is_joined_along_its_conditions():
    db, numbers = partiql.connect(), list(range(60))
    for n in numbers:
        db.sql(f"CREATE TABLE tab{n} (id NUMBER PRIMARY KEY)")
        rows = [{"id": i, f"a{n}": i, f"b{n}": (i + 1) % 10} for i in range(10)]
        db.sql(f"INSERT INTO tab{n} VALUE ?", [rows])
    links = [f"tab{n}.b{n} = tab{n + 1}.a{n + 1}" for n in numbers[:-1]]
    for parts in (numbers, links):
        random.Random(1).shuffle(parts)
    tables = ", ".join(f"tab{n}" for n in numbers)
    result = db.sql(f"SELECT a0, a59 FROM {tables} WHERE {' AND '.join(links)} ORDER BY a0")
    assert list(result) == [{"a0": i, "a59": (i + 59) % 10} for i in range(10)]
    assert "NestedLoopJoin" not in str(result.plan)


@pytest.mark.parametrize(
    "text",
    ["UPDATE people SET code = code * 2 WHERE id = 1", "SELECT absent FROM people LIMIT 1"],
)
def test_a_statement_that_dynamodb_refuses_is_not_parsed_for_each_run(text, monkeypatch):
    db = shop(5)
    db.sql(text)
    monkeypatch.delattr(parser, "parse")
    assert db.sql(text).rowcount == 1


def test_a_strict_statement_keeps_a_plan_of_its_own_for_its_warnings(monkeypatch):
    db, text = shop(5), "SELECT people.code FROM people WHERE id = 1"
    assert db.sql(text, strict=True).warnings == ["No item read from people has people.code."]
    assert list(db.sql(text)) == [{"code": 1}]
    monkeypatch.delattr(execution, "PreparedStatement")
    result = db.sql(text, strict=True)
    assert list(result) == [{}] and result.warnings
