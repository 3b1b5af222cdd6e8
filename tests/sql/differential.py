"""Random flat tables and queries, on which we must agree with SQLite.

An absent attribute is SQL's NULL. A test of an attribute against written values is never unknown,
so for SQLite it is wrapped to be false on NULL. Every other test is given to both as it is.
"""

import random
import sqlite3
from decimal import Decimal

NUMBERS = ["sk", "a", "b"]
TEXTS = ["pk", "s", "t"]
WORDS = ["a", "ab", "abc", "b", "B", "é", "日本"]
INDEXES = [
    "GLOBAL INDEX inverse (sk, pk)",
    "GLOBAL INDEX by_s (s STRING)",
    "GLOBAL INDEX by_s_a (s STRING, a NUMBER) PROJECT KEYS",
    "GLOBAL INDEX by_b_t (b NUMBER, t STRING) PROJECT (a)",
    "LOCAL INDEX by_a (pk, a NUMBER)",
    "LOCAL INDEX by_t (pk, t STRING) PROJECT KEYS",
]


def value_for(rng, column):
    return rng.randint(-2, 4) if column in NUMBERS else rng.choice(WORDS)


def literal_for(rng, column):
    return repr(value_for(rng, column))


def create(rng, db, lite, name):
    parts = ["pk STRING", "sk NUMBER", "PRIMARY KEY (pk, sk)", *rng.sample(INDEXES, 3)]
    db.sql(f"CREATE TABLE {name} ({', '.join(parts)})")
    lite.execute(f"CREATE TABLE {name} (pk, sk, a, b, s, t)")
    items = {}
    for _ in range(rng.choice([3, 25, 120])):
        present = [c for c in ("a", "b", "s", "t") if rng.random() < 0.7]
        item = {column: value_for(rng, column) for column in ("pk", "sk", *present)}
        items[item["pk"], item["sk"]] = item
    db.sql(f"INSERT INTO {name} VALUE ?", [list(items.values())])
    rows = [[item.get(c) for c in ("pk", "sk", "a", "b", "s", "t")] for item in items.values()]
    lite.executemany(f"INSERT INTO {name} VALUES (?, ?, ?, ?, ?, ?)", rows)


def predicate(rng, prefix):
    """One test, as (ours, SQLite's)."""
    column = rng.choice(["pk", "pk", "sk", *NUMBERS, *TEXTS])
    name, one, two = prefix + column, literal_for(rng, column), literal_for(rng, column)
    form = rng.choice(["=", "=", "=", "order", "<>", "in", "between", "missing", "kind", "sql"])
    if form == "sql":
        other = prefix + rng.choice(NUMBERS if column in NUMBERS else TEXTS)
        tests = [f"{name} <> {other}", f"{name} <= {other}", f"{name} IN ({other}, {one})"]
        tests += [f"{prefix}a + {prefix}b * 2 > 3", f"{name} IS NULL"]
        return (rng.choice(tests),) * 2
    if form == "<>":
        return f"{name} <> {one}", f"{name} IS NOT {one}"
    if form == "missing":
        word = rng.choice(["IS", "IS NOT"])
        return f"{name} {word} MISSING", f"{name} {word} NULL"
    ours = theirs = {
        "=": f"{name} = {one}",
        "order": f"{name} {rng.choice(['<', '<=', '>', '>='])} {one}",
        "in": f"{name} IN ({one}, {two})",
        "between": f"{name} BETWEEN {one} AND {two}",
        "kind": f"{one} < {name}" if column in NUMBERS else f"{name} LIKE 'a%c'",
    }[form]
    if form == "kind" and column in TEXTS and rng.random() < 0.6:
        ours, theirs = f"begins_with({name}, {one})", f"instr({name}, {one}) = 1"
    return ours, f"coalesce({theirs}, 0)"


def condition(rng, prefixes=("",), depth=2):
    form = rng.choice(["leaf", "AND", "AND", "AND", "OR", "NOT"]) if depth else "leaf"
    if form == "leaf":
        return predicate(rng, rng.choice(prefixes))
    parts = [condition(rng, prefixes, depth - 1) for _ in range(1 if form == "NOT" else 2)]
    if form == "NOT":
        return tuple(f"NOT ({side})" for side in parts[0])
    return tuple(f"({left} {form} {right})" for left, right in zip(*parts, strict=True))


def query(rng, one, two):
    """A query as (ours, SQLite's, whether its order is total)."""
    form = rng.choice(["plain", "key order", "sorted", "distinct", "group", "join", "subquery"])
    where = condition(rng, ("x.", "y.") if form == "join" else ("",))
    column, other = rng.choice(NUMBERS + TEXTS), rng.choice(NUMBERS + TEXTS)
    window = rng.choice(["", "LIMIT 3", "LIMIT 2 OFFSET 1"])
    direction = rng.choice(["ASC NULLS LAST", "DESC NULLS FIRST", "ASC NULLS FIRST", "DESC"])
    join = rng.choice(["JOIN", "LEFT JOIN"])
    on = rng.choice(["y.pk = x.s AND y.sk = x.a", "y.pk = x.t", "y.s = x.s", "x.b = y.a + 1"])
    source = f"FROM {one} WHERE @"
    text = {
        "plain": f"SELECT pk, sk, {column} AS c, a - b AS d, upper(pk) = 'AB' AS e {source}",
        "key order": f"SELECT sk, s {source} ORDER BY pk {direction}, sk {direction} {window}",
        "sorted": f"SELECT pk, sk {source} ORDER BY {column} {direction}, pk, sk {window}",
        "distinct": f"SELECT DISTINCT {column} AS c, CASE WHEN a > 1 THEN s || t END AS d {source}",
        "group": f"SELECT {column} AS g, COUNT(*) AS n, COUNT(DISTINCT {other}) AS d, "
        f"SUM(a) AS total, AVG(b) AS mean, MIN({other}) AS low, MAX(t) AS high {source} "
        f"GROUP BY {column} HAVING COUNT(*) > {rng.randint(0, 1)}",
        "join": "SELECT x.pk AS c, x.sk AS d, y.pk AS e, y.b AS f "
        f"FROM {one} x {join} {two} y ON {on} WHERE @",
        "subquery": f"SELECT pk, sk FROM {two} WHERE {column} IN (SELECT {column} {source})",
    }[form]
    theirs = text.replace("@", where[1]).replace(
        direction, direction + " NULLS LAST" * (direction == "DESC")
    )
    return text.replace("@", where[0]), theirs, "ORDER BY" in text


def comparable(values):
    return tuple(round(float(v), 9) if isinstance(v, int | float | Decimal) else v for v in values)


def check_against_sqlite(db, seed, queries=40):
    """Creates two tables in `db`, and leaves them there."""
    rng, lite = random.Random(seed), sqlite3.connect(":memory:")
    lite.execute("PRAGMA case_sensitive_like = ON")
    one, two = f"one{seed}", f"two{seed}"
    create(rng, db, lite, one)
    create(rng, db, lite, two)
    for _ in range(queries):
        ours, theirs, ordered = query(rng, one, two)
        result = db.sql(ours)
        got = [comparable(row.get(name) for name in result.columns) for row in result]
        want = [comparable(row) for row in lite.execute(theirs)]
        if not ordered:
            got, want = sorted(got, key=repr), sorted(want, key=repr)
        assert got == want, f"{ours}\n{result.plan}"

    for verb in ("UPDATE {} SET b = coalesce(b, 0) + 1, s = 'b'", "DELETE FROM {}"):
        ours, theirs = condition(rng)
        statement = f"{verb.format(one)} WHERE pk = 'none' OR "  # so that it names no whole key
        try:
            count = db.sql(statement + ours).rowcount
        except db.exceptions.ValidationException as error:
            assert error.message.startswith("Nothing was changed")
        else:
            assert count == lite.execute(statement + theirs).rowcount, ours
    everything = f"SELECT pk, sk, b, s FROM {one} ORDER BY pk, sk"
    got = [comparable(row.get(c) for c in ("pk", "sk", "b", "s")) for row in db.sql(everything)]
    assert got == [comparable(row) for row in lite.execute(everything)]
    lite.close()
