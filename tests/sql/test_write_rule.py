"""A write takes exactly the items that the same SELECT shows, or is refused.

The model here reads a condition in three ways: ours, with SQL's three values, and with DynamoDB's
IS NULL. A write must be refused if and only if we would take an item that one of the others leaves.
"""

import random
from contextlib import suppress

import pytest

import partiql

ABSENT = ...
UNMATCHED = {}
"""The item on the side of an outer join that has no match."""
READINGS = ("ours", "SQL", "DynamoDB")
VALUES = [ABSENT, None, 1, 1, 2, 2, "a", "b", True, False, [1]]


def compared(value, other, test):
    """None, for unknown, unless the two have one type and it has an order."""
    return test(value, other) if type(value) is type(other) and type(value) in (int, str) else None


def equal(value, other):
    return value == other if type(value) is type(other) and value not in (None, ABSENT) else None


def negation(truth):
    return None if truth is None else not truth


def conjunction(*truths):
    return False if False in truths else None if None in truths else True


def disjunction(*truths):
    return negation(conjunction(*map(negation, truths)))


TESTS = {
    "@ = 1": lambda v: equal(v, 1),
    "@ = 'a'": lambda v: equal(v, "a"),
    "@ < 2": lambda v: compared(v, 2, int.__lt__),
    "'b' <= @": lambda v: compared(v, "b", str.__ge__),
    "@ BETWEEN 2 AND 5": lambda v: compared(v, 2, int.__ge__),
    "@ IN (1, 3)": lambda v: equal(v, 1),
    "@ IN (2, 'a')": lambda v: disjunction(equal(v, 2), equal(v, "a")),
    "@ IN (SELECT 2)": lambda v: equal(v, 2),
    "(@, 1) IN (SELECT 2, 1 UNION SELECT NULL, 0)": lambda v: equal(v, 2),
    "(@, 1) IN (SELECT 2, NULL)": lambda v: conjunction(equal(v, 2), None),
    "@ LIKE 'a%'": lambda v: equal(v, "a"),
    "@ ILIKE 'B'": lambda v: equal(v, "b"),
    "begins_with(@, 'b')": lambda v: equal(v, "b"),
    "regexp_matches(@, '^a')": lambda v: equal(v, "a"),
    "@ * 2 > 2": lambda v: equal(v, 2),
    "upper(@) = 'A'": lambda v: equal(v, "a"),
    "@": lambda v: equal(v, True),
    "@ IS MISSING": lambda v: v is ABSENT,
    "attribute_exists(@)": lambda v: v is not ABSENT,
    "@ IS STRING": lambda v: type(v) is str,
    "@ IS DISTINCT FROM 1": lambda v: not equal(v, 1),
}


def condition(rng, depth=2):
    """Its text, with @ before each name, and its truth as a function of an item and a reading."""
    form = rng.choice(["test", "<>", "null"] + ["NOT", "AND", "OR", "CASE", "IS TRUE"] * depth)
    name = rng.choice("xy")

    def test(text, truth):
        def read(item, reading):
            found = truth(item.get(name, ABSENT))
            return found if reading == "SQL" else bool(found)

        return f"({text.replace('@', '@' + name)})", read

    def is_null(item, reading):
        is_enough = reading != "DynamoDB" or item is UNMATCHED
        return item.get(name, ABSENT) is None or (name not in item and is_enough)

    if form == "test":
        return test(*rng.choice(list(TESTS.items())))
    if form == "null":
        return f"@{name} IS NULL", is_null
    if form == "<>":
        same = test("", TESTS["@ = 1"])[1]
        return f"@{name} <> 1", lambda *given: negation(same(*given))
    (one, first), (two, second) = condition(rng, depth - 1), condition(rng, depth - 1)
    return {
        "NOT": (f"NOT ({one})", lambda *given: negation(first(*given))),
        "AND": (f"({one} AND {two})", lambda *given: conjunction(first(*given), second(*given))),
        "OR": (f"({one} OR {two})", lambda *given: disjunction(first(*given), second(*given))),
        "CASE": (f"CASE WHEN {one} THEN false ELSE true END", lambda *given: not first(*given)),
        "IS TRUE": (f"(({one}) IS TRUE)", lambda *given: first(*given) is True),
    }[form]


def holds(truth, own, other):
    return truth(own) is True


def other_holds(truth, own, other):
    return other is not UNMATCHED and truth(other) is True


def other_fails(truth, own, other):
    return other is not UNMATCHED and truth(other) is False


def no_other_holds(truth, own, other):
    return not other_holds(truth, own, other)


def group_holds(truth, own, other):
    """An absent key of a group is NULL."""
    return other is not UNMATCHED and truth({"x": None, "y": None} | other) is True


def padded_holds(truth, own, other):
    return truth(other) is True


OUTER = "FROM mine p LEFT JOIN other o ON o.id = p.id"
# Conditions on `mine m`. The random one stands for $. In a subquery it is of `other o`.
PLACES = {
    "$": holds,
    "($ OR random() < 0)": holds,
    "m.id IN (SELECT o.id FROM other o WHERE $)": other_holds,
    "m.id NOT IN (SELECT o.id FROM other o WHERE $)": no_other_holds,
    "EXISTS (SELECT * FROM other o WHERE o.id = m.id AND $)": other_holds,
    "NOT EXISTS (SELECT * FROM other o WHERE o.id = m.id AND $)": no_other_holds,
    "(SELECT count(*) FILTER (WHERE $) FROM other o WHERE o.id = m.id) = 0": no_other_holds,
    "m.id IN (SELECT id FROM mine EXCEPT SELECT o.id FROM other o WHERE $)": no_other_holds,
    "m.id IN (SELECT o.id FROM (SELECT id, x, y FROM other) o WHERE $)": other_holds,
    "m.id IN (WITH c AS (SELECT * FROM other) SELECT o.id FROM c o WHERE $)": other_holds,
    "m.id IN (SELECT id FROM (SELECT o.id, $ AS ok FROM other o) WHERE ok = true)": other_holds,
    "m.id IN (SELECT id FROM (SELECT o.id, ($) = false AS n FROM other o) WHERE n)": other_fails,
    "m.id IN (SELECT o.id FROM other o LET ($) AS ok WHERE ok = true)": other_holds,
    "m.id IN (SELECT o.id FROM other o GROUP BY o.id HAVING count_if($) > 0)": other_holds,
    "m.id IN (SELECT o.id FROM other o GROUP BY o.id HAVING $)": group_holds,
    "m.id IN (SELECT o.id FROM other o QUALIFY count(*) OVER () > 0 AND $)": other_holds,
    f"m.id IN (SELECT p.id {OUTER} AND $ WHERE o.id IS NULL)": no_other_holds,
    f"m.id IN (SELECT p.id {OUTER} GROUP BY p.id HAVING count(o.id) FILTER (WHERE $) = 0)": (
        no_other_holds
    ),
    f"m.id IN (SELECT id FROM (SELECT p.id, $ AS ok, count(o.x) {OUTER} GROUP BY 1, 2) WHERE ok)": (
        padded_holds
    ),
    f"m.id IN (SELECT p.id {OUTER}, LATERAL (SELECT 1 AS one WHERE $) l)": padded_holds,
    f"m.id IN (SELECT p.id {OUTER} WHERE $)": padded_holds,
    f"m.id IN (SELECT o.id FROM (SELECT p.id, o.x, o.y {OUTER}) o WHERE $)": padded_holds,
    f"m.id IN (SELECT o.id FROM (SELECT p.id, o.* EXCLUDE (id) {OUTER}) o WHERE $)": padded_holds,
    f"m.id IN (SELECT p.id {OUTER} WHERE EXISTS (SELECT 1 WHERE $))": padded_holds,
}
TAKEN = "SELECT VALUE id FROM {} WHERE taken = 1"
# Each write, and a query for the ids that it took.
WRITES = {
    "DELETE FROM mine m WHERE $": "SELECT VALUE id FROM whole EXCEPT SELECT id FROM mine",
    "UPDATE mine m SET taken = 1 WHERE $": TAKEN.format("mine"),
    "UPDATE mine m SET taken = 1 FROM whole w WHERE w.id = m.id AND $": TAKEN.format("mine"),
    "DELETE FROM whole w USING mine m WHERE w.id = m.id AND $": (
        "SELECT VALUE id FROM mine WHERE id NOT IN (SELECT id FROM whole)"
    ),
    "UPSERT INTO whole SELECT m.id, 1 AS taken FROM mine m WHERE $": TAKEN.format("whole"),
    "INSERT INTO whole SELECT -m.id AS id FROM mine m WHERE $": (
        "SELECT VALUE -id FROM whole WHERE id < 0"
    ),
    "INSERT INTO mine AS m SELECT id FROM whole ON CONFLICT DO UPDATE SET taken = 1 WHERE $": (
        TAKEN.format("mine")
    ),
    "CREATE TABLE made AS SELECT m.id FROM mine m WHERE $": "SELECT VALUE id FROM made",
}


def random_tables(rng):
    values = rng.sample(VALUES, rng.randint(2, 5))

    def item(number):
        pairs = {"id": number, "x": rng.choice(values), "y": rng.choice(values)}
        return {name: value for name, value in pairs.items() if value is not ABSENT}

    ids = range(1, rng.randint(3, 6))
    return {
        "mine": [item(number) for number in ids],
        "other": [item(number) for number in ids[1:]],
        "whole": [{"id": number} for number in ids],
    }


def load(db, tables):
    db.sql("DROP TABLE IF EXISTS made")
    for name, items in tables.items():
        db.sql(f"CREATE TABLE IF NOT EXISTS {name} (id NUMBER PRIMARY KEY)")
        db.sql(f"DELETE FROM {name}")
        db.sql(f"INSERT INTO {name} VALUE ?", [items])


def contents(db):
    return {name: list(db.sql(f"SELECT * FROM {name} ORDER BY id")) for name in db.table_names()}


def check_write(db, rng, place):
    """Returns what became of the write."""
    tables, (text, truth) = random_tables(rng), condition(rng)
    load(db, tables)
    where = place.replace("$", text.replace("@", "m." if PLACES[place] is holds else "o."))
    others = {item["id"]: item for item in tables["other"]}

    def chosen(reading):
        return {
            item["id"]
            for item in tables["mine"]
            if PLACES[place](lambda i: truth(i, reading), item, others.get(item["id"], UNMATCHED))
        }

    ours, by_sql, by_dynamodb = map(chosen, READINGS)
    write, taken = rng.choice(list(WRITES.items()))
    write = write.replace("$", where)
    case = f"{write}\n{tables}"
    has_slip = True
    with suppress(partiql.ValidationException):  # a name that no item has, but an outer one does
        shown = db.sql(f"SELECT VALUE m.id FROM mine m WHERE {where}")
        assert set(shown) == ours, case
        has_slip = bool(shown.warnings)
    try:
        db.sql(write)
    except partiql.ValidationException as error:
        assert contents(db) == tables, case
        assert has_slip or not ours <= by_sql & by_dynamodb, f"{case}\n{error}"
        return "slip" if has_slip else "refused"
    assert ours <= by_sql & by_dynamodb, case
    assert set(db.sql(taken)) == ours, case
    return "written" if ours else "no match"


@pytest.mark.parametrize("place", PLACES)
def test_a_write_takes_what_all_readings_agree_on_or_nothing(place):
    rng = random.Random(place)
    with partiql.connect() as db:
        outcomes = {check_write(db, rng, place) for _ in range(100 if place == "$" else 15)}
    assert "written" in outcomes
    assert "refused" in outcomes or place != "$"
