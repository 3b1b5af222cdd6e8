"""Statements that are long, deep or endless get an answer or a refusal, and soon."""

import pytest

import partiql
from partiql.engine.executor import sets


def nested(count, pattern, text):
    for _ in range(count):
        text = pattern.replace("$", text)
    return text


def chained(count, pattern, ending):
    tables = (f"c{n + 1} AS ({pattern.replace('$', f'c{n}')})" for n in range(count))
    return f"WITH c0 AS (SELECT id FROM few), {', '.join(tables)} {ending} c{count}"


def recursion(start, step):
    return f"WITH RECURSIVE r(v) AS (SELECT {start} UNION ALL SELECT {step}) SELECT count(*) FROM r"


ANSWERED = {
    "derived tables": nested(60, "SELECT * FROM ($)", "SELECT id FROM few"),
    "subqueries": nested(40, "SELECT id FROM few WHERE id NOT IN ($)", "SELECT id FROM few"),
    "a long union": " UNION ".join(f"SELECT {n % 3} AS id" for n in range(500)),
    "a chain of WITH": chained(100, "SELECT id FROM $", "SELECT * FROM"),
    "each joined twice": chained(40, "SELECT id FROM $ a JOIN $ b USING (id)", "SELECT * FROM"),
    "each united twice": chained(40, "SELECT * FROM $ UNION SELECT * FROM $", "SELECT * FROM"),
    "backtracking": "SELECT * FROM few WHERE NOT regexp_matches(repeat('a', 999) || id, '^(a+)+$')",
    "negations in CASE": "SELECT id FROM few WHERE "
    + nested(25, "(id <> 7 AND CASE WHEN $ THEN true END)", "true"),
    "a far frame": "SELECT id FROM few QUALIFY count(*) OVER (ORDER BY id ROWS 1e99 PRECEDING) > 0",
}
REFUSED = {
    "10,000 rounds": recursion("1", "v + 1 FROM r"),
    "longer than": recursion("'a'", "v || v FROM r"),
    "250,000 values": recursion("[1]", "[v, v] FROM r"),
    "levels deep": recursion("[1]", "[v] FROM r"),
    "nested too deeply": nested(500, "SELECT * FROM ($)", "SELECT id FROM few"),
    "at most 100 sources": "SELECT 1 FROM " + ", ".join(f"few t{n}" for n in range(101)),
    "comparison of rows": f"SELECT {nested(25, '((id, $) IN ((1, 2), (3, 4)))', 'id')} FROM few",
    "needs a number": f"DELETE FROM few WHERE NOT {nested(25, '($ BETWEEN 1 AND 2)', 'id')}",
}


@pytest.fixture
def few():
    with partiql.connect() as db:
        db.sql("CREATE TABLE few (id NUMBER PRIMARY KEY)")
        db.sql("INSERT INTO few (id) VALUES (0), (1), (2)")
        yield db


@pytest.mark.parametrize("case", ANSWERED)
def test_answered(few, case):
    result = few.sql(ANSWERED[case])
    assert sorted(row["id"] for row in result) == [0, 1, 2]
    assert result.warnings == []
    assert str(result.plan)


@pytest.mark.parametrize("reason", REFUSED)
def test_refused(few, reason):
    with pytest.raises(partiql.ValidationException, match=reason):
        list(few.sql(REFUSED[reason]))


@pytest.mark.parametrize(
    ("limit", "value", "reason"),
    [("MAX_RECURSIVE_ROWS", 1000, "1,000 rows"), ("MAX_RECURSIVE_GB", 0.001, "GB of rows")],
)
def test_a_recursion_that_widens_is_stopped(few, monkeypatch, limit, value, reason):
    monkeypatch.setattr(sets, limit, value)
    with pytest.raises(partiql.ValidationException, match=reason):
        list(few.sql(recursion("1", "v FROM r, few")))
