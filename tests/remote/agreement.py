"""Checks that an endpoint gives what a local database gives. Each leaves its tables behind."""

import random
import re

import partiql
from tests.sql.replay import outcome

KEYS = {
    "STRING": ["a", "ab", "abc", "b", "é", "\ud7ff", "\ud7ffx", "\ue000", "\U0010ffff"],
    "BINARY": [b"\x00", b"a", b"a\xff", b"a\xff\x01", b"b", b"\xff", b"\xff\xff"],
}
VALUES = [
    *("1", "2.50", "-3", "'a'", "'ab'", "''", "x'61'", "true", "NULL"),
    *("[1, 'a']", "[]", "{'k': 1}", "<<1, 2>>", "<<'a', 'b'>>"),
]
PATHS = ["a", "b", "a.k", "a[0]", '"size"', '"x.y"']
TESTS = [
    *(f"@ {symbol} $" for symbol in ("=", "<>", "<", ">=")),
    *("$ < @", "@ = @", "@ BETWEEN $ AND $", "@ IN ($, $)", "@ IN (@, $)", "@", "size(@) = 2"),
    *("@ IS MISSING", "@ IS NULL", "@ IS STRING", "@ IS INT", "attribute_type(@, 'L')"),
    *("begins_with(@, $)", "contains(@, $)", "@ LIKE 'a%'", "@ LIKE '%b'", "@ > 1 + 1"),
]
CHANGES = [
    *("SET @ = $", "SET c = @", "SET c = @ + 1", "SET c = @ * 2", "SET c = @ || 'x'"),
    *("SET c = if_not_exists(@, 0) + 1", "SET c = list_append(@, [1])", "REMOVE @"),
    *("SET a = set_add(a, <<3>>)", "SET b = set_delete(b, <<1, 2>>)", "SET a = b, b = a"),
]


def filled(rng, pattern):
    choices = {"@": PATHS, "$": VALUES}
    return "".join(rng.choice(choices[c]) if c in choices else c for c in pattern)


def condition(rng, tests):
    shape = rng.choice(["{}", "{}", "NOT {}", "{} AND {}", "{} OR {}", "NOT ({} OR NOT {})"])
    return shape.format(*(filled(rng, rng.choice(tests)) for _ in range(2)))


def mixed_statements(seed, count, tests=TESTS, changes=CHANGES):
    """Conditions and updates on attributes of every type."""
    rng, table = random.Random(seed), f"mixed{seed}"
    yield f"CREATE TABLE {table} (id NUMBER PRIMARY KEY)"
    values = [*VALUES, "MISSING"]
    rows = [
        f"({number}, {value}, {', '.join(rng.choices(values, k=3))})"
        for number, value in enumerate(values)
    ]
    yield f'INSERT INTO {table} (id, a, b, "size", "x.y") VALUES {", ".join(rows)}'
    for _ in range(count):
        column = rng.choice(["id", "id", "COUNT(*)"])
        yield f"SELECT {column} FROM {table} WHERE {condition(rng, tests)}"
    for _ in range(count):
        where = rng.choice(
            [f"id = {rng.randint(0, 16)}"] * 3 + [f"id IN (1, {rng.randint(2, 16)})"]
        )
        where += rng.choice(["", f" AND ({condition(rng, tests)})"])
        change = filled(rng, rng.choice(changes))
        if rng.random() < 0.05:
            yield f"DELETE FROM {table} WHERE {where} RETURNING ALL OLD *"
        else:
            yield f"UPDATE {table} {change} WHERE {where} RETURNING ALL NEW *"
    yield f"SELECT * FROM {table}"


def rests_on_other_items(statement, lines):
    """A local write of one item may be refused for the types in a sample of its table. A remote
    one takes no sample unless its own item gives a reason."""
    return re.search(r"WHERE id = \d+ AND", statement) and "in every item read" in lines[0]


def check_statements(db, statements):
    with partiql.connect() as local:
        for statement in statements:
            # An error that the endpoint raises has no position and no hint.
            ours = outcome(local, statement, hints=False)
            if not rests_on_other_items(statement, ours):
                assert outcome(db, statement, hints=False) == ours, statement


def check_key_ranges(db, kind, count, keys=None):
    """Ranges that DynamoDB cannot express as they are: open, merged, empty or too long."""
    rng, table, keys = random.Random(kind), f"ranges_{kind}", keys or KEYS[kind]
    bounds = [*keys, keys[0][:0], keys[1] * 1100]
    tests = ["sk > ?", "sk >= ?", "sk < ?", "sk <= ?", "sk = ?", *["begins_with(sk, ?)"] * 3]
    with partiql.connect() as local:
        for each in (db, local):
            each.sql(f"CREATE TABLE {table} (pk NUMBER, sk {kind}, PRIMARY KEY (pk, sk))")
            each.sql(f"INSERT INTO {table} VALUE ?", [[{"pk": 1, "sk": key} for key in keys]])
        for _ in range(count):
            shape = rng.choice(["{}", "{} AND {}", "{} OR {}", "{} AND {} OR {}"])
            source = f"FROM {table} WHERE pk = 1 AND ({shape.format(*rng.choices(tests, k=3))})"
            text = rng.choice([f"SELECT COUNT(*) {source}", f"SELECT sk {source} ORDER BY sk DESC"])
            params = rng.choices(bounds, k=text.count("?"))
            assert list(db.sql(text, params)) == list(local.sql(text, params)), (text, params)
