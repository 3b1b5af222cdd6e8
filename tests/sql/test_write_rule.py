"""A write takes exactly the items that the same SELECT shows, and none by default, or is refused.

The model here reads a condition in two ways. For an absent, NULL or mistyped value, a test of
DynamoDB's kind is false as we read it, and unknown as SQL does. An item matches by default if we
would take it and SQL would not.
"""

import random
from collections import Counter
from contextlib import suppress

import pytest

import partiql

ABSENT = ...
UNMATCHED = {}
"""The item on the side of an outer join that has no match."""
READINGS = ("ours", "SQL")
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


def differs_in_sql(value, other):
    """In SQL's kind of test, values of two types are simply unequal."""
    return None if value in (None, ABSENT) else not equal(value, other)


DYNAMODB_TESTS = {
    "@ = 1": lambda v: equal(v, 1),
    "@ = 'a'": lambda v: equal(v, "a"),
    "@ < 2": lambda v: compared(v, 2, int.__lt__),
    "'b' <= @": lambda v: compared(v, "b", str.__ge__),
    "@ BETWEEN 2 AND 5": lambda v: compared(v, 2, int.__ge__),
    "@ IN (1, 3)": lambda v: equal(v, 1),
    "@ IN (2, 'a')": lambda v: v in (2, "a") if type(v) in (int, str) else None,
    "@ LIKE 'a%'": lambda v: equal(v, "a"),
    "@ ILIKE 'B'": lambda v: equal(v, "b"),
    "begins_with(@, 'b')": lambda v: equal(v, "b"),
    "@": lambda v: equal(v, True),
}
OTHER_TESTS = {
    "@ IN (SELECT 2 UNION SELECT NULL)": lambda v: negation(differs_in_sql(v, 2)),
    "@ <> (SELECT 2)": lambda v: differs_in_sql(v, 2),
    "@ = (SELECT 2 WHERE false)": lambda v: None,
    "regexp_matches(@, '^a')": lambda v: equal(v, "a"),
    "@ * 2 > 2": lambda v: equal(v, 2),
    "upper(@) = 'A'": lambda v: equal(v, "a"),
    "@ IS NULL": lambda v: v in (None, ABSENT),
    "@ IS MISSING": lambda v: v is ABSENT,
    "attribute_exists(@)": lambda v: v is not ABSENT,
    "@ IS STRING": lambda v: type(v) is str,
    "@ IS DISTINCT FROM 1": lambda v: not equal(v, 1),
}


def condition(rng, depth=2):
    """Its text, with @ before each name, and its truth as a function of an item and a reading."""
    connectives = ["NOT", "NOT", "NOT", "AND", "AND", "OR", "OR", "CASE", "IS TRUE"]
    form = rng.choice(["dynamodb", "dynamodb", "other", "<>"] + connectives * min(depth, 1))
    name = rng.choice("xy")

    def test(text, truth):
        def read(item, reading):
            found = truth(item.get(name, ABSENT))
            return bool(found) if reading == "ours" and text in DYNAMODB_TESTS else found

        return f"({text.replace('@', '@' + name)})", read

    if form in ("dynamodb", "other"):
        tests = DYNAMODB_TESTS if form == "dynamodb" else OTHER_TESTS
        return test(*rng.choice(list(tests.items())))
    if form == "<>":
        same = test("@ = 1", DYNAMODB_TESTS["@ = 1"])[1]
        return f"@{name} <> 1", lambda *given: negation(same(*given))
    (one, first), (two, second) = condition(rng, depth - 1), condition(rng, depth - 1)
    return {
        "NOT": (f"NOT ({one})", lambda *given: negation(first(*given))),
        "AND": (f"({one} AND {two})", lambda *given: conjunction(first(*given), second(*given))),
        "OR": (f"({one} OR {two})", lambda *given: disjunction(first(*given), second(*given))),
        "CASE": (f"CASE WHEN {one} THEN false ELSE true END", lambda *given: not first(*given)),
        "IS TRUE": (f"(({one}) IS TRUE)", lambda item, _: first(item, "ours") is True),
    }[form]


def holds(truth, own, other):
    return truth(own) is True


def fails(truth, own, other):
    return truth(own) is False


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
    "m.id IN (SELECT id FROM (SELECT o.id, ($ OR false) = false AS n FROM other o) WHERE n)": (
        other_fails
    ),
    "NOT CASE WHEN m.id > 0 THEN ($ OR false) END": fails,
    "false = ($ OR false)": fails,
    "NOT (SELECT $ OR false)": fails,
    "m.id IN (SELECT id FROM (SELECT o.id, $ OR false AS ok FROM other o) WHERE ok = false)": (
        other_fails
    ),
    "m.id IN (SELECT o.id FROM other o GROUP BY o.id HAVING NOT bool_or($ OR false))": other_fails,
    "m.id IN (SELECT o.id FROM other o LET ($) AS ok WHERE ok = true)": other_holds,
    "m.id IN (SELECT o.id FROM other o GROUP BY o.id HAVING count_if($ OR false) > 0)": other_holds,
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
    where = place.replace("$", text.replace("@", "m." if PLACES[place] in (holds, fails) else "o."))
    others = {item["id"]: item for item in tables["other"]}

    def chosen(reading):
        return {
            item["id"]
            for item in tables["mine"]
            if PLACES[place](lambda i: truth(i, reading), item, others.get(item["id"], UNMATCHED))
        }

    ours, by_sql = map(chosen, READINGS)
    write, taken = rng.choice(list(WRITES.items()))
    write = write.replace("$", where)
    case = f"{write}\n{tables}"
    # A read warns of a default only where the test and its negation are in one condition.
    is_doubted = True
    with suppress(partiql.ValidationException):  # a name that no item has, but an outer one does
        shown = db.sql(f"SELECT VALUE m.id FROM mine m WHERE {where}")
        assert set(shown) == ours, case
        assert ours <= by_sql or shown.warnings or PLACES[place] in (fails, other_fails), case
        is_doubted = any("by default" not in warning for warning in shown.warnings)
    try:
        db.sql(write)
    except partiql.ValidationException as error:
        refusal = error
    else:
        assert ours <= by_sql, case
        assert set(db.sql(taken)) == ours, case
        return "written" if ours else "no match"

    case += f"\n{refusal.message}\n{refusal.hint}"
    assert contents(db) == tables, case
    if "by default" not in refusal.message:
        assert is_doubted, case
        return "slip"
    # In a subquery or a CASE, a default is counted even where the outcome does not hang on it.
    is_direct = PLACES[place] is holds and "CASE" not in text
    assert not (is_direct and ours <= by_sql), case
    taking, leaving = (
        taken_by(db, tables, line, taken, case) for line in refusal.hint.splitlines()[1:]
    )
    assert taking == ours, case
    assert leaving == ours & by_sql if is_direct else leaving.isdisjoint(ours - by_sql), case
    return "refused"


def taken_by(db, tables, write, taken, case):
    load(db, tables)
    try:
        db.sql(write)
    except partiql.ValidationException as error:
        pytest.fail(f"The hint does not run: {error}\n{case}")
    return set(db.sql(taken))


@pytest.mark.parametrize("place", PLACES)
def test_a_write_takes_nothing_by_default_and_both_statements_of_its_hint_run(place):
    rng = random.Random(place)
    with partiql.connect() as db:
        outcomes = Counter(check_write(db, rng, place) for _ in range(100 if place == "$" else 8))
        while not outcomes["written"] and outcomes.total() < 60:
            outcomes[check_write(db, rng, place)] += 1
    assert outcomes["written"]
    assert outcomes["refused"] > 10 or place != "$"


@pytest.mark.parametrize("test", ["(x = 1) = ?", "(x = 1)::INT = 0", "(x = 1) = (id = 9)"])
def test_a_test_that_is_compared_as_a_value_may_be_a_default(test):
    db = partiql.connect()
    db.sql("CREATE TABLE few (id NUMBER PRIMARY KEY)")
    db.sql("INSERT INTO few VALUE [{'id': 1, 'x': 1}, {'id': 2, 'x': 2}, {'id': 3}]")
    with pytest.raises(partiql.ValidationException, match="only by default, such as id = 3"):
        db.sql(f"DELETE FROM few WHERE {test}", [False] * test.count("?"))
    assert db.sql("SELECT id FROM few").rowcount == 3


@pytest.mark.parametrize(
    "condition",
    [
        "x <> 1",
        "(x <> 1)::INT = 0",
        "CASE WHEN x <> 1 THEN false ELSE true END",
        "id IN (SELECT id FROM (SELECT id, x = 1 AS ok FROM few) s WHERE NOT ok)",
        "id IN (SELECT id FROM (SELECT id, x <> 1 AS ok FROM few) s WHERE ok::INT = 0)",
    ],
)
def test_a_hint_says_which_statement_leaves_the_items_only_if_it_does(condition):
    db = partiql.connect()
    db.sql("CREATE TABLE few (id NUMBER PRIMARY KEY)")
    db.sql("INSERT INTO few VALUE [{'id': 1, 'x': 1}, {'id': 2, 'x': 2}, {'id': 3}]")
    with pytest.raises(partiql.ValidationException) as refusal:
        db.sql(f"DELETE FROM few WHERE {condition} RETURNING id")
    words, *statements = refusal.value.hint.splitlines()
    takes = [{"id": 3} in list(db.copy().sql(statement)) for statement in statements]
    assert sorted(takes) == [False, True]
    assert ("the second leaves them" in words) == takes[0]


@pytest.mark.parametrize(
    ("query", "written"),
    [
        ("SELECT id FROM (SELECT id, x <> 1 AS ok FROM few) s WHERE NOT ok", 1),
        ("SELECT id FROM (SELECT id, nope AS unused FROM few) s", 3),
        ("SELECT id FROM few ORDER BY abs(nope)", 3),
        ("SELECT id FROM few ORDER BY abs(nope) LIMIT 1", None),
        ("SELECT * FROM (SELECT id, nope AS stored FROM few) s", None),
        ("SELECT * EXCLUDE (nope) FROM few", None),
        ("SELECT id FROM few EXCEPT SELECT id FROM few WHERE nope = 1", None),
        ("SELECT id FROM few WHERE id NOT IN (SELECT a.id FROM few a JOIN few b USING (z))", None),
        ("WITH c AS (SELECT * FROM few WHERE z = 1) SELECT id FROM c UNION SELECT id FROM c", 0),
    ],
)
def test_a_mistake_is_judged_by_what_the_write_does_with_the_value(query, written):
    db = partiql.connect()
    db.sql("CREATE TABLE few (id NUMBER PRIMARY KEY)")
    db.sql("CREATE TABLE other (id NUMBER PRIMARY KEY)")
    db.sql("INSERT INTO few VALUE [{'id': 1, 'x': 1}, {'id': 2, 'x': 2}, {'id': 3}]")
    if written is None:
        with pytest.raises(partiql.ValidationException, match="No item read"):
            db.sql(f"INSERT INTO other {query}")
    else:
        assert db.sql(f"INSERT INTO other {query}").rowcount == written


@pytest.mark.parametrize(
    ("rest", "written"),
    [
        ("FROM rates r WHERE r.rate = 5", 0),
        ("FROM (SELECT * FROM rates) r WHERE r.rate = 5 LIMIT 1", 0),
        ("FROM rates r WHERE r.name = 'a'", 2),
        ("FROM (SELECT rate FROM rates WHERE rate = 5) r", 2),
        ("FROM rates r, rates s WHERE r.name = 'a' AND s.rate > few.id", 2),
    ],
)
def test_an_untied_source_is_judged_by_its_own_rows_and_not_by_what_happens_to_match(rest, written):
    db = partiql.connect()
    db.sql("CREATE TABLE few (id NUMBER PRIMARY KEY)")
    db.sql("CREATE TABLE rates (name STRING PRIMARY KEY)")
    db.sql("INSERT INTO few VALUE [{'id': 1}, {'id': 2}]")
    db.sql("INSERT INTO rates VALUE [{'name': 'a', 'rate': 5}, {'name': 'b', 'rate': 6}]")
    statement = f"UPDATE few SET total = r.rate {rest}"
    if written:
        db.sql(statement)
    else:
        with pytest.raises(partiql.ValidationException, match="No condition ties r to few"):
            db.sql(statement)
    assert db.sql("SELECT id FROM few WHERE total = 5").rowcount == written
