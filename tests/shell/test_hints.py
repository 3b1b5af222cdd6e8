"""A hint that is followed must help."""

import pytest

TABLES = """
CREATE TABLE orders (id STRING PRIMARY KEY);
CREATE TABLE "orders.new" (id STRING PRIMARY KEY);
INSERT INTO orders VALUE [{'id': 'a', 'state': 'paid', 'note': ''}, {'id': 'b', 'note': 'x'}];
"""


@pytest.mark.parametrize(
    ("statement", "hint"),
    [
        ("SELECT * FROM orders.new", '"orders.new"'),
        ("SELECT * FROM shop.orders.new", '"shop.orders.new"'),
        ("DELETE FROM orders.v2 WHERE id = 'a'", '"orders.v2"'),
        ("INSERT INTO orders.v2 VALUE {'id': 'a'}", '"orders.v2"'),
        ("SELECT * FROM orders.jsonl", "'orders.jsonl'"),
        ('SELECT * FROM "orders.csv.gz"', "'orders.csv.gz'"),
        ("SELECT * FROM data/my-orders.csv", "'data/my-orders.csv'"),
    ],
)
def test_a_name_is_shown_with_the_quotes_that_it_needs(run, statement, hint):
    assert run("-c", TABLES + statement).err.endswith(f"quotes: {hint}.\n")


def test_a_word_is_not_suggested_for_itself(run):
    result = run("-c", "CREATE TABLE orders (id STRING PARTITION KEY)")
    assert result.status == 1 and "Did you mean" not in result.err


@pytest.mark.parametrize(
    ("condition", "is_advised"),
    [("state = 'paid'", True), ("state = ''", False), ("note = 'x'", False)],
)
def test_no_index_is_advised_for_empty_text(run, condition, is_advised):
    plan = run("-c", f"{TABLES} EXPLAIN SELECT * FROM orders WHERE {condition}").out
    assert ("CREATE INDEX" in plan) == is_advised


@pytest.mark.parametrize(
    "query", ["SELECT state FROM orders", "SELECT max(state) state FROM orders"]
)
def test_the_way_to_describe_a_query_works(run, query):
    assert "Use SUMMARIZE (SELECT ...)." in run("-c", f"{TABLES} DESCRIBE {query}").err
    rows = run("--format", "jsonl", "-c", f"{TABLES} SUMMARIZE ({query})").rows
    assert [row["items"] for row in rows if row["attribute"] == "state"] == [1]
    assert run("--strict", "-c", f"SUMMARIZE ({query})").status == 1
